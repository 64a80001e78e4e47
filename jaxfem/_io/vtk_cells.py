"""Turn VTK's arrays of cells, from either of its formats, into blocks with groups."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._mesh import HEXAHEDRON, LINE, PRISM, PYRAMID, QUADRILATERAL, TETRAHEDRON, TRIANGLE, Element
from .blocks import (
    ElementBlock,
    RawMesh,
    checked_points,
    grouped_by_tags,
    indexed_block,
    rows_by_tag,
    top_dimension,
)
from .node_orders import gmsh_element_with, lagrange_element, unsupported, vtk_elements

POLY_LINE, POLYGON, PIXEL, VOXEL = 4, 7, 8, 11
REGION_PREFIX = "region:"  # starts the name of the array that marks the cells of a region

_NAMES = {1: "vertex", 3: "line", 5: "triangle", 9: "quad", 10: "tetra", 12: "hexahedron"}
_NAMES |= {13: "wedge", 14: "pyramid", 21: "line3", 22: "triangle6", 23: "quad8", 24: "tetra10"}
_NAMES |= {25: "hexahedron20", 26: "wedge15", 27: "pyramid13", 28: "quad9", 29: "hexahedron27"}
_NAMES |= {32: "wedge18"}
_LAGRANGE = {35: LINE, 68: LINE, 69: TRIANGLE, 70: QUADRILATERAL, 71: TETRAHEDRON}
_LAGRANGE |= {72: HEXAHEDRON, 73: PRISM, 74: PYRAMID}
_ORDINARY = {(POLY_LINE, 2): 3, (POLYGON, 3): 5, (POLYGON, 4): 9}
_REFUSED = {6: "triangle strip", POLYGON: "polygon", 42: "polyhedron"}
_DUPLICATE_OR_HIDDEN = 1 | 32  # bits of vtkGhostType


class CellArrays(NamedTuple):
    types: np.ndarray
    offsets: np.ndarray  # where each cell starts in `connectivity`, and where the last ends
    connectivity: np.ndarray


def joined_cells(lists: Sequence[CellArrays]) -> CellArrays:
    """Concatenate lists of cells that share their points."""
    sizes = np.concatenate([np.diff(own.offsets.astype(int)) for own in lists])
    types, _, connectivity = map(np.concatenate, zip(*lists, strict=True))
    return CellArrays(types, np.r_[0, sizes.cumsum()], connectivity)


def vtk_cell(kind: int) -> Element | None:
    """Return the element of a VTK cell type that has a fixed number of nodes, or else None."""
    return vtk_elements().get(_NAMES.get(kind, ""))


def vtk_mesh(points: np.ndarray, cells: CellArrays, data: Mapping[str, np.ndarray]) -> RawMesh:
    """Return the points and blocks of a grid. Cells are labelled by their index, from 0."""
    points, (types, offsets, connectivity) = checked_points(points), (a.astype(int) for a in cells)
    sizes = np.diff(offsets)
    if len(sizes) != len(types) or (sizes < 0).any() or offsets[-1] > len(connectivity):
        raise ValueError("Its cells' types, offsets and nodes do not agree. Export it again.")
    data = {n: v for n, v in data.items() if v.dtype.kind in "iu" and v.shape == types.shape}
    ghosts = data.get("vtkGhostType", 0 * types) & _DUPLICATE_OR_HIDDEN > 0
    data = {name: values for name, values in data.items() if not name.startswith("vtk")}
    blocks = []
    for key, rows in rows_by_tag(np.where(ghosts | (types <= 0), 0, sizes * 256 + types)).items():
        size, kind = divmod(key, 256)
        if size and kind != 2:  # clouds of vertices
            nodes = connectivity[offsets[rows, None] + np.arange(size)]
            blocks.append(_block(kind, nodes, rows, points))
    blocks.sort(key=lambda block: block.labels[0])
    return points, _grouped(blocks, data, len(types))


def _grouped(
    blocks: list[ElementBlock], data: dict[str, np.ndarray], count: int
) -> list[ElementBlock]:
    """Group the elements by the masks that `write_vtu` writes, or else by their integer tags."""
    dim, on_faces = top_dimension(blocks), np.ones(count, int)
    for block in blocks:
        on_faces[block.labels] = block.element.dim < dim
    masks = {name: v for name, v in data.items() if v.dtype == np.uint8 and v.max(initial=0) == 1}
    boundaries = {name: v for name, v in masks.items() if (v <= on_faces).all()}
    regions = {
        name.removeprefix(REGION_PREFIX): values
        for name, values in masks.items()
        if name.startswith(REGION_PREFIX) and name not in boundaries
    }
    if not boundaries:
        tags = {name: values for name, values in data.items() if not name.startswith(REGION_PREFIX)}
        blocks = grouped_by_tags(
            blocks, [{n: v[b.labels] for n, v in tags.items()} for b in blocks]
        )
    for index, block in enumerate(blocks):
        if named := {dim: regions, dim - 1: boundaries}.get(block.element.dim):
            groups = {name: np.flatnonzero(mask[block.labels]) for name, mask in named.items()}
            blocks[index] = block._replace(groups=groups)
    return blocks


def _block(kind: int, nodes: np.ndarray, labels: np.ndarray, points: np.ndarray) -> ElementBlock:
    size = nodes.shape[1]
    if (kind, size) in ((PIXEL, 4), (VOXEL, 8)):  # their corners run x fastest
        kind, nodes = kind + 1, nodes[:, [0, 1, 3, 2, 4, 5, 7, 6][:size]]
    element = vtk_cell(_ORDINARY.get((kind, size), kind))
    if kind in _LAGRANGE:
        element = lagrange_element(_LAGRANGE[kind], size, False)
    elif element and element.order == 1 and size != element.num_nodes:
        element = gmsh_element_with(element.shape, size)  # as Gmsh saves those that VTK lacks
    if not element or element.num_nodes != size:
        raise unsupported(_REFUSED.get(kind, f"{kind} with {size} nodes"), labels[0])
    block = indexed_block(element, nodes, labels, len(points))
    if _LAGRANGE.get(kind) == HEXAHEDRON and size > 8 and _is_revised(block, points):
        return block._replace(element=lagrange_element(HEXAHEDRON, size, True))
    return block


def _is_revised(block: ElementBlock, points: np.ndarray) -> bool:
    """Tell whether the last two edges are swapped, as in VTK 9. The stated version may be wrong."""
    edges = [8 + edge * (block.element.order - 1) for edge in (10, 11)]
    x = points[block.nodes[:, [*edges, 2, 3]]]
    return np.sign(((x[:, 0] - x[:, 1]) * (x[:, 2] - x[:, 3])).sum(1)).sum() > 0
