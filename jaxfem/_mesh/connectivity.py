"""Build a mesh from cells that are given by their vertices, in any orientation."""

from collections.abc import Mapping

import numpy as np

from .._basis.polynomials import lattice
from .._tracing import on_device
from .forest import Forest, Links, link_sides, root_level, side_corners
from .mesh import Mesh, Topology
from .validity import orientations, reject_tangled


def _group(faces: np.ndarray) -> np.ndarray:
    """A number for each face (faces, vertices), the same for those with the same vertices."""
    keys = np.sort(faces, axis=1)
    order = np.lexsort(keys.T)
    groups = np.empty(len(faces), int)
    groups[order] = np.r_[0, np.cumsum(np.diff(keys[order], axis=0).any(1))]
    return groups


def _link(vertices: np.ndarray, pairs: np.ndarray, dim: int) -> Links:
    cells, sides = np.divmod(pairs, 2 * dim)
    corners = side_corners(dim).astype(np.int8)[sides]
    first, second = (np.take_along_axis(vertices[cells[:, i]], corners[:, i], 1) for i in (0, 1))
    match = (first[:, :, None] == second[:, None]).argmax(2)
    corners[:, 1] = np.take_along_axis(corners[:, 1], match, 1)
    return Links(cells, corners, np.zeros(len(pairs), bool))


def _overlapping(links: Links, dim: int) -> np.ndarray:
    """The links whose two cells lie on the same side of their face."""
    bits, sides = lattice(*[2] * dim), link_sides(links, dim)
    outward = np.eye(dim)[sides // 2] * (2 * (sides % 2) - 1)[..., None]
    edges = [bits[links.corners[..., 2**a]] - bits[links.corners[..., 0]] for a in range(dim - 1)]
    handedness = np.linalg.det(np.stack([outward, *edges], -1))
    return handedness.prod(1) > 0


def connect(
    cell_nodes: np.ndarray,
    vertices: np.ndarray,
    boundaries: Mapping[str, np.ndarray],
    labels: np.ndarray | None = None,
) -> Mesh:
    """A mesh from each cell's Gauss–Lobatto nodes (cells, nodes, dim) and vertex numbers.

    Both run x fastest. `boundaries` gives the vertex numbers of named faces; those inside the
    mesh are no boundary, and are left out. `labels` are the numbers that messages call cells by.
    """
    count, per_cell, dim = cell_nodes.shape
    degree = round(per_cell ** (1 / dim)) - 1
    advice = "Mend the mesh there; in Gmsh, try smaller cells or Mesh.HighOrderOptimize = 2."
    signs = orientations(cell_nodes, degree)
    reject_tangled(signs == 0, cell_nodes, advice, labels)
    mirror = lambda array, size: array.reshape(count, -1, size, *array.shape[2:])[
        :, :, ::-1
    ].reshape(array.shape)
    cell_nodes = np.where(signs[:, None, None] < 0, mirror(cell_nodes, degree + 1), cell_nodes)
    vertices = np.where(signs[:, None] < 0, mirror(vertices, 2), vertices)

    own = vertices[:, side_corners(dim)].reshape(count * 2 * dim, -1)
    lists = [own, *boundaries.values()]
    groups, *named = np.split(
        _group(np.concatenate(lists)), np.cumsum([len(a) for a in lists])[:-1]
    )
    sharing = np.bincount(groups)[groups]
    reject_tangled((sharing > 2).reshape(count, -1).any(1), cell_nodes, advice, labels)
    shared = np.flatnonzero(sharing == 2)
    links = _link(vertices, shared[np.argsort(groups[shared], kind="stable")].reshape(-1, 2), dim)
    folds = np.bincount(links.cells[_overlapping(links, dim)].ravel(), minlength=count)
    reject_tangled((folds > 0) & (folds == folds.max()), cell_nodes, advice, labels)

    outer = np.flatnonzero(sharing == 1)
    found = {
        name: outer[np.isin(groups[outer], g)] for name, g in zip(boundaries, named, strict=True)
    }
    forest = Forest.from_root(root_level(dim, count, links))
    topology = Topology(forest, {name: faces for name, faces in found.items() if len(faces)})
    return Mesh(on_device(cell_nodes), degree, topology)
