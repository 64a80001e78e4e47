"""A mesh as the plain data that `save` writes. Their meaning is fixed by the format's version."""

from typing import Any

import numpy as np

from .forest import Forest, Links, root_level
from .mesh import Mesh
from .topology import Topology


def mesh_parts(mesh: Mesh) -> dict[str, Any]:
    mesh = mesh.whole()
    topology, forest = mesh._topology, mesh._topology.forest
    return {
        "nodes": mesh.nodes,
        "degree": mesh.degree,
        "links": forest.levels[0].links._asdict(),
        "split": list(forest.split),
        "outline": forest.outline,
        "origin": np.frombuffer(forest.origin, np.uint8),
        "boundaries": topology.boundaries,
        "regions": topology.regions,
        "is_revolved": topology.is_revolved,
    }


def mesh_from(parts: dict[str, Any]) -> Mesh:
    nodes, split = parts["nodes"], tuple(parts["split"])
    levels = [root_level(nodes.shape[-1], len(split[0]), Links(**parts["links"]))]
    for marked in split[:-1]:
        levels.append(levels[-1].children(marked))
    forest = Forest(tuple(levels), split, parts["outline"], parts["origin"].tobytes())
    topology = Topology(forest, parts["boundaries"], parts["regions"], parts["is_revolved"])
    return Mesh(nodes, parts["degree"], topology)
