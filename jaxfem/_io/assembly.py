"""Make a mesh from blocks of elements, whichever format they came in."""

import numpy as np
import scipy

from .._mesh import PYRAMID, Element, Mesh, connect, piece_nodes, piece_vertices
from .blocks import ElementBlock, top_dimension
from .pyramids import without_pyramids

_NOT_FLAT = {
    1: "It has no cells, only lines that are not along the x axis, such as element {}. Gmsh saves "
    "only what is in a physical group: add a Physical Surface (in 3D, a Physical Volume) for the "
    "domain, or set Mesh.SaveAll = 1, and mesh in 2D or 3D.",
    2: "Its cells form a surface in 3D, but a 2D mesh must lie at constant z; element {} does not. "
    "If it is the boundary of a volume, add a Physical Volume in Gmsh, or set Mesh.SaveAll = 1, "
    "and mesh in 3D.",
}


def assemble(points: np.ndarray, blocks: list[ElementBlock]) -> Mesh:
    """Make cells of the elements of highest dimension, and boundaries and regions of groups."""
    cells = _merged_cells(blocks)
    dim = cells[0].element.dim
    points = _flatten(points, cells, dim)
    labels, regions = np.concatenate([block.labels for block in cells]), _joined_groups(cells)
    # Labels pass to a cell's pieces, so an index in their place tells each piece's parent.
    indices = np.split(np.arange(len(labels)), np.cumsum([len(b.labels) for b in cells])[:-1])
    cells = [block._replace(labels=own) for block, own in zip(cells, indices, strict=True)]
    if any(block.element.shape == PYRAMID for block in cells):
        named = [block for block in blocks if block.element.dim == 2 and block.groups]
        points, cells, blocks = without_pyramids(points, cells, named)
    # Where one cell is split, all must be, to meet along whole faces.
    split = any(max(block.element.shape) > 1 for block in cells)
    faces: dict[tuple[str, Element], list[np.ndarray]] = {}
    for element, nodes, _, groups in blocks:
        for name, rows in groups.items() if element.dim == dim - 1 else ():
            faces.setdefault((name, element), []).append(nodes[rows])
    faces = {key: parts for key, parts in faces.items() if split or 2 not in key[1].shape}
    parts = [(element, np.concatenate(nodes)) for (_, element), nodes in faces.items()]
    vertices = piece_vertices([block[:2] for block in cells] + parts, split)
    boundaries: dict[str, np.ndarray] = {}
    for (name, _), own in zip(faces, vertices[len(cells) :], strict=True):
        boundaries[name] = np.concatenate([boundaries.get(name, own[:0]), own])
    cell_nodes = [piece_nodes(b.element, points.take(b.nodes, axis=0), split) for b in cells]
    straight_simplices = split and all(b.element.num_nodes == dim + 1 for b in cells)
    parents = [b.labels.repeat(len(b.element.corners) if split else 1) for b in cells]
    parents = np.concatenate(parents)
    mesh = connect(
        cell_nodes[0] if len(cells) == 1 else np.concatenate(cell_nodes),
        np.concatenate(vertices[: len(cells)]),
        boundaries,
        labels[parents],
        alike=dim + 1 if straight_simplices else 1,
    )
    return mesh._with_topology(regions=_pieces_of(regions, parents)) if regions else mesh


def _joined_groups(blocks: list[ElementBlock]) -> dict[str, np.ndarray]:
    """Return the rows of each group, counted through all the blocks."""
    groups: dict[str, list[np.ndarray]] = {}
    start = 0
    for block in blocks:
        numbers = start + np.arange(len(block.nodes))
        for name, rows in block.groups.items():
            groups.setdefault(name, []).append(numbers[rows])
        start += len(numbers)
    return {name: np.concatenate(parts) for name, parts in groups.items()}


def _pieces_of(regions: dict[str, np.ndarray], parents: np.ndarray) -> dict[str, np.ndarray]:
    """Return the sorted pieces of each region that has any, given the parent of each piece."""
    count, found = len(parents), {}
    children = scipy.sparse.csr_array((np.ones(count, bool), (parents, np.arange(count))))
    for name, cells in regions.items():
        if len(cells):
            pieces = np.sort(children[cells].indices).astype(int)
            found[name] = pieces[np.diff(pieces, prepend=-1) > 0]  # a set may list a cell twice
    return found


def _merged_cells(blocks: list[ElementBlock]) -> list[ElementBlock]:
    """Merge the elements of the highest dimension into one block for each type, and check them."""
    if not (dim := top_dimension(blocks)):
        raise ValueError(
            "It has no cells. In Gmsh, put the domain in a physical group, or set "
            "Mesh.SaveAll = 1, and generate the mesh before saving it."
        )
    by_type: dict[Element, list[ElementBlock]] = {}
    for block in blocks:
        if block.element.dim == dim and len(block.nodes):
            by_type.setdefault(block.element, []).append(block)
    cells = []
    for element, parts in by_type.items():
        nodes = np.concatenate([block.nodes for block in parts])
        labels = np.concatenate([block.labels for block in parts])
        cells.append(ElementBlock(element, nodes, labels, _joined_groups(parts)))
        if element.order != cells[0].element.order:
            raise ValueError(
                f"Elements {cells[0].labels[0]} and {labels[0]} differ in order. "
                "In Gmsh, set Mesh.ElementOrder and mesh again."
            )
        corners = np.sort(nodes[:, : len(element.corners)], axis=1)
        if len(collapsed := labels[(corners[:, 1:] == corners[:, :-1]).any(1)]):
            raise ValueError(
                f"Element {collapsed[0]} has the same node at two corners. Save a collapsed cell "
                "as the triangle, prism or tetrahedron that it is, as Gmsh does."
            )
    return cells


def _flatten(points: np.ndarray, cells: list[ElementBlock], dim: int) -> np.ndarray:
    """Drop the coordinates beyond `dim`, which must be constant."""
    if points.shape[1] < dim:
        raise ValueError(f"Its cells are {dim}D, but its points only {points.shape[1]}D.")
    used = np.zeros(len(points), bool)
    for block in cells:
        used[block.nodes] = True
    slack = 1e-6 * np.ptp(points[used], axis=0).max()  # CAD kernels leave such noise
    off = (abs(points - points[used.argmax()])[:, dim:] > slack).any(1)
    for block in cells:
        if len(labels := block.labels[off[block.nodes].any(1)]):
            raise ValueError(_NOT_FLAT[dim].format(labels[0]))
    return points[:, :dim]
