"""Define the elements of Gmsh and VTK by the order in which they list their nodes.

Both list the corners, then the nodes inside each edge, each face and the cell.
"""

import functools
from typing import Literal

import numpy as np

from .._basis import lattice
from .._mesh import (
    HEXAHEDRON,
    LINE,
    POINT,
    PRISM,
    PYRAMID,
    QUADRILATERAL,
    TETRAHEDRON,
    TRIANGLE,
    Element,
    Shape,
)

Convention = Literal["gmsh", "vtk"]

_CORNERS = {
    POINT: "",
    LINE: "0 1",
    TRIANGLE: "00 10 01",
    QUADRILATERAL: "00 10 11 01",
    TETRAHEDRON: "000 100 010 001",
    PYRAMID: "000 100 110 010 001",
    PRISM: "000 100 010 001 101 011",
    HEXAHEDRON: "000 100 110 010 001 101 111 011",
}
_PLANE = {POINT: "", LINE: "", TRIANGLE: "01 12 20", QUADRILATERAL: "01 12 23 30"}
# The corners around each edge and face. VTK's are used up to order 2.
_EDGES_AND_FACES = {
    "gmsh": {
        **_PLANE,
        TETRAHEDRON: "01 12 20 30 32 31 021 013 032 312",
        PYRAMID: "01 03 04 12 14 23 24 34 014 304 124 234 0321",
        PRISM: "01 02 03 12 14 25 34 35 45 021 345 0143 0352 1254",
        HEXAHEDRON: "01 03 04 12 15 23 26 37 45 47 56 67 0321 0154 0473 1265 2376 4567",
    },
    "vtk": {
        **_PLANE,
        TETRAHEDRON: "01 12 20 03 13 23",
        PYRAMID: "01 12 23 30 04 14 24 34 0321",
        PRISM: "01 12 20 34 45 53 03 14 25 0143 1254 2035",
        HEXAHEDRON: "01 12 23 30 45 56 67 74 04 15 26 37 0473 1265 0154 3267 0321 4567",
    },
}
_FACE_SHAPES = {1: POINT, 2: LINE, 3: TRIANGLE, 4: QUADRILATERAL}

# Gmsh's numbers of the complete elements from order 1, and of the incomplete ones from order 2.
_COMPLETE = {
    POINT: (15,),
    LINE: (1, 8, 26, 27, 28, *range(62, 67)),
    TRIANGLE: (2, 9, 21, 23, 25, *range(42, 47)),
    QUADRILATERAL: (3, 10, 36, 37, 38, *range(47, 52)),
    TETRAHEDRON: (4, 11, 29, 30, 31, *range(71, 76)),
    PYRAMID: (7, 14, *range(118, 125)),
    PRISM: (6, 13, 90, 91, *range(106, 111)),
    HEXAHEDRON: (5, 12, *range(92, 99)),
}
_INCOMPLETE = {
    QUADRILATERAL: (16, 39, 40, 41, *range(57, 62)),
    PYRAMID: (19,),
    PRISM: (18,),
    HEXAHEDRON: (17, *range(99, 106)),
}
_OTHER_INCOMPLETE = {20, 22, 24, 32, 33, 137, *range(52, 57), *range(79, 84), *range(111, 118)}
_OTHER_INCOMPLETE |= {*range(125, 132)}

_VTK_SHAPES = {
    "vertex": POINT,
    "line": LINE,
    "triangle": TRIANGLE,
    "quad": QUADRILATERAL,
    "tetra": TETRAHEDRON,
    "pyramid": PYRAMID,
    "wedge": PRISM,
    "hexahedron": HEXAHEDRON,
}
# A Lagrange cell's corners, edges, faces and inside. Each has a sign for each direction: at
# the lower end, at the upper end, or between. The hexahedron's is that of file version 1.0.
_LAGRANGE_PARTS = (
    "",
    "- + o",
    "-- +- ++ -+ o- +o o+ -o oo",
    "--- +-- ++- -+- --+ +-+ +++ -++ o-- +o- o+- -o- o-+ +o+ o++ -o+ --o +-o -+o ++o "
    "-oo +oo o-o o+o oo- oo+ ooo",
)


@functools.cache
def gmsh_element(number: int) -> Element | None:
    for types, first, complete in (_COMPLETE, 1, True), (_INCOMPLETE, 2, False):
        for shape, numbers in types.items():
            if number in numbers:
                return _element("gmsh", shape, first + numbers.index(number), complete)
    return None


def gmsh_element_with(shape: Shape, num_nodes: int) -> Element | None:
    known = filter(None, map(gmsh_element, _COMPLETE[shape] + _INCOMPLETE.get(shape, ())))
    return next((element for element in known if element.num_nodes == num_nodes), None)


@functools.cache
def vtk_elements() -> dict[str, Element]:
    """Return VTK's elements of order 1 and 2 by meshio's names, such as `quad` and `quad8`."""
    elements = {}
    for name, shape in _VTK_SHAPES.items():
        elements[name] = _element("vtk", shape, 1, True)
        for complete in (False, True) if shape else ():
            element = _element("vtk", shape, 2, complete)
            elements[f"{name}{element.num_nodes}"] = element
    return elements


@functools.cache
def reordered_element(shape: Shape, num_nodes: int, centres: str | None) -> Element | None:
    """Return an element of order 1 or 2, with nodes at these corners' `centres` or as in VTK."""
    fitting = (e for e in vtk_elements().values() if (e.shape, e.num_nodes) == (shape, num_nodes))
    element = next(fitting, None)
    if element and element.order == 2 and centres:
        corners = 2 * element.corners
        further = [corners[list(map(int, part))].mean(0) for part in centres.split()]
        return Element(shape, 2, np.vstack([corners, *further])[:num_nodes].astype(int))
    return element


@functools.cache
def lagrange_element(shape: Shape, num_nodes: int, revised: bool) -> Element | None:
    """Return a Lagrange cell of VTK's. The `revised` hexahedron of VTK 9 swaps two edges."""
    if max(shape) > 1:
        alike = gmsh_element_with(shape, num_nodes) if shape == TRIANGLE else None
        return alike or reordered_element(shape, num_nodes, None)
    for order in range(1, 11):
        if num_nodes == (order + 1) ** (dim := len(shape)):
            positions = lattice(*[order + 1] * dim)[lagrange_order(dim, order)]
            if revised and dim == 3:
                edges = slice(8 + 10 * (order - 1), 8 + 12 * (order - 1))
                positions[edges] = np.roll(positions[edges], order - 1, axis=0)
            return Element(shape, order, positions)
    return None


@functools.cache
def lagrange_order(dim: int, degree: int) -> np.ndarray:
    """Return the permutation from a grid that runs x fastest to VTK's order of nodes."""
    parts, signs = _LAGRANGE_PARTS[dim].split(" "), "-" + "o" * (degree - 1) + "+"
    ranks = [parts.index("".join(signs[i] for i in node)) for node in lattice(*[degree + 1] * dim)]
    return np.argsort(ranks, kind="stable")


def linear_face(num_corners: int) -> Element:
    return _element("vtk", _FACE_SHAPES[num_corners], 1, True)


def complete_element(shape: Shape, order: int) -> Element:
    return _element("gmsh", shape, order, True)


def sides(shape: Shape) -> list[list[int]]:
    """Return the corners around each side of a cell."""
    parts = (_EDGES_AND_FACES["gmsh"][shape] or "0 1").split()
    return [list(map(int, p)) for p in parts if linear_face(len(p)).dim == sum(shape) - 1]


def unsupported(kind: int | str, label: int | str) -> ValueError:
    """Return the error for an element of this Gmsh type, or of this name in another format."""
    if kind in _OTHER_INCOMPLETE:
        return ValueError(
            f"Element {label} (type {kind}) lacks the inner nodes of its order. "
            "In Gmsh, set Mesh.SecondOrderIncomplete = 0 and mesh again."
        )
    return ValueError(
        f"Element {label} has type {kind}, which cannot be read. Cells must be lines, triangles, "
        "quadrilaterals, tetrahedra, pyramids, prisms or hexahedra. For high order, use Gmsh's "
        "MSH 4.1."
    )


@functools.cache
def _element(convention: Convention, shape: Shape, order: int, complete: bool) -> Element:
    return Element(shape, order, _positions(convention, shape, order, complete))


def _positions(convention: Convention, shape: Shape, order: int, complete: bool) -> np.ndarray:
    if order <= 0 or shape == POINT:
        return np.zeros((int(order >= 0), sum(shape)), int)
    corners = np.array([list(map(int, corner)) for corner in _CORNERS[shape].split()])
    parts = [order * corners]
    for part in _EDGES_AND_FACES[convention][shape].split():
        if complete or len(part) == 2:
            origin, *others = corners[list(map(int, part))]
            inner = _inner_positions(_FACE_SHAPES[len(part)], order)
            axes = np.array([others[0], others[-1]][: inner.shape[1]]) - origin
            parts.append(order * origin + inner @ axes)
    if complete or shape == LINE:
        parts.append(_inner_positions(shape, order))
    return np.concatenate(parts)


def _inner_positions(shape: Shape, order: int) -> np.ndarray:
    """Return the interior nodes, which Gmsh lists as a smaller element of the same shape."""
    if shape == LINE:
        return np.arange(1, order)[:, None]
    if shape == PRISM:
        across = _inner_positions(TRIANGLE, order)
        up = 1 + _positions("gmsh", LINE, order - 2, True)
        return np.c_[np.repeat(across, len(up), axis=0), np.tile(up, (len(across), 1))]
    smaller = order - (3 if shape == PYRAMID else shape[0] + 1)
    return 1 + _positions("gmsh", shape, smaller, True)
