"""Cut pyramids into tetrahedra, and their neighbours as far as they must follow.

A pyramid has four edges at its top, so it cannot be split into a hexahedron at each corner. Its
base is cut into triangles instead. The cut runs straight through a hexahedron, which becomes four
prisms. A prism that it reaches, or a hexahedron in which cuts cross, becomes tetrahedra.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from .._mesh import HEXAHEDRON, PRISM, PYRAMID, TETRAHEDRON, TRIANGLE, Shape, first_alike
from .blocks import ElementBlock, rows_by_tag
from .node_orders import complete_element, sides

# The corners around each quadrilateral side. A hexahedron's come in matching pairs.
_QUADRILATERALS = {
    shape: np.array([list(map(int, side)) for side in listed.split()], int).reshape(-1, 4)
    for shape, listed in {
        TETRAHEDRON: "",
        PYRAMID: "0123",
        PRISM: "0143 1254 2035",
        HEXAHEDRON: "0374 1265 0154 3267 0123 4567",
    }.items()
}


def without_pyramids(
    points: np.ndarray, cells: list[ElementBlock], faces: list[ElementBlock]
) -> tuple[np.ndarray, list[ElementBlock], list[ElementBlock]]:
    """Return the points, cells and named faces, with each that is cut replaced by its pieces."""
    quadrilaterals = [block for block in faces if len(block.element.corners) == 4]
    listed = [b.nodes[:, _QUADRILATERALS[b.element.shape]].reshape(-1, 4) for b in cells]
    listed += [block.corners for block in quadrilaterals]
    numbers, corners = first_alike(*listed), np.concatenate(listed)
    of_cells = [n.reshape(len(b.nodes), -1) for n, b in zip(numbers, cells, strict=False)]
    by_shape = {shape: np.zeros((0, len(own)), int) for shape, own in _QUADRILATERALS.items()}
    for block, own in zip(cells, of_cells, strict=True):
        by_shape[block.element.shape] = np.vstack([by_shape[block.element.shape], own])
    cut = _cut_faces(by_shape, len(corners))
    # A face is cut into a fan about a pivot: its lowest corner, or a new point at its centre.
    centred = cut & _need_centres(by_shape, cut, points[corners])
    pivots = np.where(centred, len(points) + np.arange(len(corners)), corners.min(1))
    points, pieces = np.vstack([points, np.zeros((len(corners), 3))]), []
    for block, own in zip(cells, of_cells, strict=True):
        points, new = _cut_cells(points, block, cut[own], centred[own], pivots[own])
        pieces += new
    named = [block for block in faces if len(block.element.corners) == 3]
    for block, own in zip(quadrilaterals, numbers[len(cells) :], strict=True):
        named += _cut_named_faces(block, cut[own], pivots[own])
    return points, [block for block in pieces if len(block.nodes)], named


def _cut_faces(by_shape: dict[Shape, np.ndarray], count: int) -> np.ndarray:
    """Return a mask of the quadrilaterals to cut, given the numbers of those of each cell."""
    prisms, hexahedra = by_shape[PRISM], by_shape[HEXAHEDRON]
    pairs = np.vstack([prisms[:, :2], prisms[:, 1:], hexahedra.reshape(-1, 2)])
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    _, chains = scipy.sparse.csgraph.connected_components(graph, directed=False)
    cut, crossing = np.zeros(count, bool), chains[hexahedra[:, ::2]]
    reached = chains[by_shape[PYRAMID]]
    while len(reached):
        cut[reached] = True
        reached = crossing[cut[crossing].sum(1) == 2]
    return cut[chains]


def _need_centres(by_shape: dict[Shape, np.ndarray], cut: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Mark the faces to cut about their centre. A diagonal changes the volume at a warped one."""
    warp = np.linalg.norm(x[:, 0] - x[:, 1] + x[:, 2] - x[:, 3], axis=1)
    needed = warp > 1e-9 * np.linalg.norm(x[:, 2] - x[:, 0], axis=1)
    needed &= np.bincount(by_shape[PRISM].ravel(), minlength=len(x)) < 2
    needed[by_shape[HEXAHEDRON][cut[by_shape[HEXAHEDRON]].sum(1) == 2]] = True
    return needed


def _cut_cells(
    points: np.ndarray,
    block: ElementBlock,
    cut: np.ndarray,
    centred: np.ndarray,
    pivots: np.ndarray,
) -> tuple[np.ndarray, list[ElementBlock]]:
    """Return the extended points, and the block's whole cells followed by the others' pieces."""
    parent, whole = block.element, ~cut.any(1)
    blocks = [ElementBlock(parent, block.nodes[whole], block.labels[whole], {})]
    if whole.all():
        return points, blocks
    # A piece's corners are among the cell's corners, its quadrilaterals' centres and its own.
    vertices = np.c_[block.corners, pivots, len(points) + np.arange(len(whole))]
    centres = parent.corners[_QUADRILATERALS[parent.shape]].mean(1)
    xi = np.vstack([parent.corners, centres, parent.corners.mean(0)])
    points = np.vstack([points, np.zeros((len(whole), 3))])
    for shape, pieces in (PRISM, _prisms(cut)), (TETRAHEDRON, _tetrahedra(block, cut, centred)):
        if not len(table := np.vstack([np.zeros((0, 7 if shape == PRISM else 5), int), *pieces])):
            continue
        rows, places = np.split(table[np.argsort(table[:, 0], kind="stable")], [1], axis=1)
        element, parents = complete_element(shape, parent.order), rows[:, 0]
        weights = complete_element(shape, 1).interpolation(element.positions / element.order)
        x = np.empty((len(rows), element.num_nodes, 3))
        for own in rows_by_tag(places @ len(xi) ** np.arange(places.shape[1])).values():
            within = parent.interpolation(weights @ xi[places[own[0]]])
            x[own] = within @ points[block.nodes[parents[own]]]
        # Only corners join cells, so the other nodes need not be shared.
        corners, others = vertices[rows, places], x[:, places.shape[1] :]
        is_new = places >= len(parent.corners)
        points[corners[is_new]] = x[:, : places.shape[1]][is_new]
        numbers = len(points) + np.arange(others.size // 3).reshape(others.shape[:2])
        points = np.vstack([points, others.reshape(-1, 3)])
        blocks.append(ElementBlock(element, np.c_[corners, numbers], block.labels[parents], {}))
    return points, blocks


def _prisms(cut: np.ndarray) -> Iterator[np.ndarray]:
    """Yield rows of the index of a hexahedron that is cut one way, and the corners of a prism."""
    for side in range(0, 6, 2) if cut.shape[1] == 6 else ():
        rows = np.flatnonzero(cut[:, side] & (cut.sum(1) == 2))
        ends = _QUADRILATERALS[HEXAHEDRON][side : side + 2]
        for edge in [0, 1], [1, 2], [2, 3], [3, 0]:
            places = np.c_[[8 + side, 9 + side], ends[:, edge]].ravel()
            yield np.c_[rows, np.tile(places, (len(rows), 1))]


def _tetrahedra(block: ElementBlock, cut: np.ndarray, centred: np.ndarray) -> Iterator[np.ndarray]:
    """Yield rows of the index of a cell that is cut all round, and a tetrahedron's corners."""
    shape, count = block.element.shape, len(block.element.corners)
    rows = np.flatnonzero(cut.all(1))
    corners, centred = block.corners[rows], centred[rows]
    apex = np.where(centred.any(1), count + cut.shape[1], corners.argmin(1))
    apex = np.full(len(rows), 4) if shape == PYRAMID else apex
    triangles = [np.array(side) for side in sides(shape) if len(side) == 3]
    for index, side in enumerate([*_QUADRILATERALS[shape], *triangles]):
        pivot = side[corners[:, side].argmin(1)]
        if len(side) == 4:
            pivot = np.where(centred[:, index], count + index, pivot)
        for edge in np.c_[side, np.roll(side, 1)]:
            solid = ~np.isin(apex, side) & ~np.isin(pivot, edge)
            yield np.c_[rows, apex, pivot, np.tile(edge, (len(rows), 1))][solid]


def _cut_named_faces(
    block: ElementBlock, cut: np.ndarray, pivots: np.ndarray
) -> Iterator[ElementBlock]:
    triangle = complete_element(TRIANGLE, 1)
    for name, members in block.groups.items():
        rows = np.arange(len(cut))[members]
        yield block.side([0, 1, 2, 3], rows[~cut[rows]]).named(name)
        for edge in [0, 1], [1, 2], [2, 3], [3, 0]:
            own = rows[cut[rows] & (block.nodes[rows][:, edge] != pivots[rows, None]).all(1)]
            nodes = np.c_[pivots[own], block.nodes[own][:, edge]]
            yield ElementBlock(triangle, nodes, block.labels[own], {}).named(name)
