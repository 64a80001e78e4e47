"""Curved meshes are built from structured blocks. Points of a plane are complex numbers."""

from collections.abc import Callable

import numpy as np

from .._basis import lattice, nodes
from .._checks import is_count
from .connectivity import connect
from .forest import corner_nodes, side_corners
from .mesh import Mesh
from .size import check_size

DEGREE = 4  # of the cells' maps


def block(counts: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the two coordinates (cells, nodes) of a block of cells that fills the unit square."""
    within = (np.array(nodes(DEGREE))[lattice(DEGREE + 1, DEGREE + 1)] + 1) / 2
    share = (lattice(*counts)[:, None] + within) / counts
    return share[..., 0], share[..., 1]


def plane(section: np.ndarray) -> np.ndarray:
    """Turn complex points into pairs of coordinates."""
    return np.stack([np.real(section), np.imag(section)], -1)


def extrude(section: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the nodes of the hexahedra that a plane section sweeps between these heights."""
    z = levels[:-1, None] + np.diff(levels)[:, None] * (np.array(nodes(DEGREE)) + 1) / 2
    cell_nodes = np.empty((len(z), len(section), DEGREE + 1, section.shape[1], 3))
    cell_nodes[..., :2], cell_nodes[..., 2] = plane(section)[:, None], z[:, None, :, None]
    return cell_nodes.reshape(len(z) * len(section), -1, 3)


def check_level(level: int, cells: int, dim: int) -> None:
    """Raise unless so many cells can be refined `level` times."""
    if not is_count(level, 0):
        raise ValueError(f"level must be an integer, 0 or more, not {level!r}.")
    advice = f"Lower level={level}: each level has {2**dim} times the cells of the one before."
    check_size(cells * 2 ** (dim * min(int(level), 100)), dim, DEGREE, advice)


def weld(
    cell_nodes: np.ndarray, level: int, **boundaries: Callable[[np.ndarray], np.ndarray]
) -> Mesh:
    """Join cells whose corners coincide, then refine `level` times.

    A boundary holds the faces whose corners all pass its test.
    """
    dim = cell_nodes.shape[-1]
    check_level(level, len(cell_nodes), dim)
    corners = cell_nodes[:, corner_nodes(dim, DEGREE)]
    keys = np.round(corners * 1e7 + 0.123).astype(int).reshape(-1, dim)  # never half-way
    vertices = np.unique(keys, axis=0, return_inverse=True)[1].reshape(len(corners), -1)
    x, faces = corners[:, side_corners(dim)], vertices[:, side_corners(dim)]
    mesh = connect(cell_nodes, vertices, {n: faces[on(x).all(2)] for n, on in boundaries.items()})
    for _ in range(level):
        mesh = mesh.refine()
    return mesh
