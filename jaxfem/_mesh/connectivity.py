"""A mesh is connected from cells that are given by their vertices, in any orientation."""

from collections.abc import Mapping

import jax
import numpy as np

from .._basis import lattice
from .forest import Forest, Links, corner_nodes, root_level, side_corners
from .mesh import Mesh
from .topology import Topology
from .validity import orientations, reject_tangled


def _hashes(columns: list[np.ndarray]) -> np.ndarray:
    result = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        result += column
        result *= 0x5851F42D4C957F2D
    return result


def first_alike(*parts: np.ndarray) -> list[np.ndarray]:
    """Return, for each row of the parts, the first of all rows with its entries in any order."""
    columns = [np.concatenate([part[:, i] for part in parts]) for i in range(parts[0].shape[1])]
    for end in range(1, len(columns)):  # sorts each row
        for i in range(end, 0, -1):
            low, high = columns[i - 1 : i + 1]
            columns[i - 1], columns[i] = np.minimum(low, high), np.maximum(low, high, out=high)
    # Sorting hashes that end in their row's index is several times faster than sorting rows.
    count = len(columns[0])
    mask, keys = 2 ** count.bit_length() - 1, _hashes(columns)
    keys &= ~mask
    keys |= np.arange(count)
    keys.sort()
    order, opens = (keys & mask).astype(np.min_scalar_type(-count - 1)), np.ones(count, bool)
    keys &= ~mask
    opens[1:] = keys[1:] != keys[:-1]
    first = np.empty_like(order)
    first[order] = order[opens][opens.cumsum(dtype=order.dtype) - 1]
    later = np.flatnonzero(first != np.arange(count, dtype=first.dtype))
    earlier = first[later].astype(int)
    clash = later[np.any([column[later] != column[earlier] for column in columns], axis=0)]
    rows = np.stack([column[clash] for column in columns], 1)
    _, places, inverse = np.unique(rows, return_index=True, return_inverse=True, axis=0)
    first[clash] = clash[places][inverse.ravel()]
    return np.split(first, np.cumsum([len(part) for part in parts])[:-1])


def _link(faces: np.ndarray, pairs: np.ndarray, dim: int) -> Links:
    """Return the links between these pairs of faces, with corners matched by vertex number."""
    first, second = (faces.take(side, axis=0).T.copy() for side in pairs.T)
    cells = pairs // (2 * dim)
    corners = side_corners(dim).astype(np.int8).take(pairs - 2 * dim * cells, axis=0)
    own = corners[:, 1].T.copy()
    corners[:, 1] = sum(c * (first == v) for c, v in zip(own, second, strict=True)).T  # pyright: ignore[reportAttributeAccessIssue]
    return Links(cells, corners, np.zeros(len(pairs), bool))


def _overlapping(links: Links, dim: int) -> np.ndarray:
    """Mark the links whose two cells lie on the same side of their face."""
    # Whether `dim` corners turn left or right about the centre of their cell.
    turns = np.sign(np.linalg.det(lattice(*[2] * dim)[lattice(*[2**dim] * dim)] - 0.5))
    corners = sum(links.corners[..., i].astype(np.int16) << dim * i for i in range(dim))
    handedness = turns.astype(np.int8)[corners]
    return handedness[:, 0] == handedness[:, 1]


def _mirrored(by_node: np.ndarray, chosen: np.ndarray, size: int) -> np.ndarray:
    """Reverse the first axis of the chosen cells, which have `size` nodes along it."""
    if chosen.any():
        backwards = np.arange(by_node.shape[1]).reshape(-1, size)[:, ::-1].ravel()
        by_node = by_node.copy()
        by_node[chosen] = by_node[chosen].take(backwards, axis=1)
    return by_node


def connect(
    cell_nodes: np.ndarray,
    vertices: np.ndarray,
    boundaries: Mapping[str, np.ndarray],
    labels: np.ndarray | None = None,
    alike: int = 1,
) -> Mesh:
    """Build a mesh from each cell's Gauss–Lobatto nodes (cells, nodes, dim) and vertex numbers.

    Both run x fastest. `boundaries` gives the vertex numbers of named faces; those inside the
    mesh are no boundary, and are left out. `labels` are the numbers that messages call cells by.
    Each run of `alike` cells is known to be turned the same way, so only its first is checked.
    """
    count, per_cell, dim = cell_nodes.shape
    degree = round(per_cell ** (1 / dim)) - 1
    advice = "Mend the mesh there; in Gmsh, try smaller cells or Mesh.HighOrderOptimize = 2."
    signs = orientations(cell_nodes[::alike], degree).repeat(alike)
    reject_tangled(signs == 0, cell_nodes, advice, labels)
    cell_nodes = _mirrored(cell_nodes, signs < 0, degree + 1)
    faces = _mirrored(vertices, signs < 0, 2).take(side_corners(dim), axis=1)
    faces = faces.reshape(count * 2 * dim, -1)

    first, *named = first_alike(faces, *boundaries.values())
    later = np.flatnonzero(first != np.arange(len(faces), dtype=first.dtype))
    pairs = np.stack([first[later], later], 1)
    partners = np.bincount(pairs.ravel(), minlength=len(faces))
    reject_tangled((partners > 1).reshape(count, -1).any(1), cell_nodes, advice, labels)
    links = _link(faces, pairs, dim)
    folds = np.bincount(links.cells[_overlapping(links, dim)].ravel(), minlength=count)
    reject_tangled((folds > 0) & (folds == folds.max()), cell_nodes, advice, labels)

    found = {}
    for name, listed in zip(boundaries, named, strict=True):
        sides = np.unique(listed[listed < len(faces)]).astype(int)
        if len(outer := sides[partners[sides] == 0]):
            found[name] = outer
    corners = cell_nodes if degree == 1 else cell_nodes[:, corner_nodes(dim, degree)]
    forest = Forest.from_root(root_level(dim, count, links), corners)
    with jax.ensure_compile_time_eval():  # as `on_device`, but without a second copy
        return Mesh(jax.device_put(cell_nodes), degree, Topology(forest, found))
