"""Gmsh's element types, and the order of their nodes."""

import functools
from typing import NamedTuple

import numpy as np

# The numbers of the complete types of each dimension, from order 1 upwards.
_TYPES = (
    (15,),
    (1, 8, 26, 27, 28, 62, 63, 64, 65, 66),
    (3, 10, 36, 37, 38, 47, 48, 49, 50, 51),
    (5, 12, 92, 93, 94, 95, 96, 97, 98),
)
_INCOMPLETE = {16, 17, 39, 40, 41, *range(57, 62), *range(99, 106)}
_SIMPLICES = {2, 4, 9, 11, *range(20, 26), *range(29, 34), *range(42, 47), *range(71, 76)}

_CORNERS = np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))])
# Each edge or face, as the corner that it starts from and those that its own axes point to.
_EDGES_AND_FACES = (
    "",
    "",
    "01 12 23 30",
    "01 03 04 12 15 23 26 37 45 47 56 67 031 014 043 125 236 457",
)


class Shape(NamedTuple):
    dim: int
    order: int

    @property
    def num_nodes(self) -> int:
        return (self.order + 1) ** self.dim


def shape_of(element_type: int) -> Shape:
    for dim, types in enumerate(_TYPES):
        if element_type in types:
            return Shape(dim, types.index(element_type) + 1)
    if element_type in _INCOMPLETE:
        raise ValueError(
            "It holds incomplete cells, which lack inner nodes (such as those of 8 or 20 nodes). "
            "In Gmsh, set Mesh.SecondOrderIncomplete = 0 and mesh again."
        )
    held = "triangles or tetrahedra" if element_type in _SIMPLICES else "prisms, pyramids or others"
    raise ValueError(
        f"It holds {held} (element type {element_type}), but cells must be lines, quadrilaterals "
        "or hexahedra. In Gmsh, set Mesh.SubdivisionAlgorithm = 1 (all quadrilaterals) or 2 "
        "(all hexahedra) and mesh again."
    )


def _positions(dim: int, order: int) -> np.ndarray:
    """The multi-index of each node: corners, then inside edges, faces and the cell, recursively."""
    if order <= 0:
        return np.zeros((int(order == 0), dim), int)
    corners = _CORNERS[: 2**dim, :dim]
    parts = [order * corners]
    for part in _EDGES_AND_FACES[dim].split():
        origin, *ends = corners[list(map(int, part))]
        parts.append(order * origin + _inner_positions(len(ends), order) @ (ends - origin))
    return np.concatenate([*parts, _inner_positions(dim, order)])


def _inner_positions(dim: int, order: int) -> np.ndarray:
    return np.arange(1, order)[:, None] if dim == 1 else 1 + _positions(dim, order - 2)


@functools.cache
def x_fastest(shape: Shape) -> np.ndarray:
    """The permutation that sorts an element's nodes, first direction fastest."""
    return np.lexsort(_positions(*shape).T) if shape.dim else np.zeros(1, int)
