"""The broad phase of point location pairs points with the few cells that may hold them.

Each cell is bounded by slabs, or pairs of planes: some parallel to its faces, and some across the
axes. Those stay tight on stretched cells. The cell descends a tree of bounding boxes around the
points, into the boxes that meet all its slabs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from .._basis import nodes, tensor_values
from .geometry import adjugate

_BRANCHES = 4
_ENTRIES_AT_ONCE = 2**18


class Slack(NamedTuple):
    """These tolerances say, for each cell, how far outside it a point may lie."""

    share: np.ndarray  # of the cell's extent in that direction
    most: np.ndarray  # a distance that limits the share
    noise: np.ndarray  # a distance on top of that


class _Boxes(NamedTuple):
    """Each axis-aligned box is given by its centre and half its extents."""

    centres: np.ndarray
    radii: np.ndarray


class _Slabs(NamedTuple):
    """A slab holds the points whose height along its normal is within a radius of its middle."""

    normals: np.ndarray  # (cells, slabs, dim)
    middles: np.ndarray  # (cells, slabs)
    radii: np.ndarray

    def meet(self, cells: np.ndarray, boxes: _Boxes) -> np.ndarray:
        """Return whether each box meets all slabs of its cell."""
        normals = self.normals[cells]
        gaps = abs(np.einsum("hsd,hd->hs", normals, boxes.centres) - self.middles[cells])
        reach = self.radii[cells] + np.einsum("hsd,hd->hs", abs(normals), boxes.radii)
        return (gaps <= reach).all(1)


def batch_size(cell_nodes: np.ndarray) -> int:
    """Return how many cells to work on at once."""
    return max(_ENTRIES_AT_ONCE // cell_nodes[0].size, 2**10)


def middle_tangents(cell_nodes: np.ndarray, degree: int) -> np.ndarray:
    """Return ∂x/∂ξ in the middle of each cell, shaped (cells, ξ, x)."""
    dim = cell_nodes.shape[2]
    slopes = [tensor_values(degree, np.zeros((1, dim)), axis) for axis in range(dim)]
    return np.concatenate(slopes) @ cell_nodes


def _control_points(cell_nodes: np.ndarray, degree: int) -> np.ndarray:
    """Return each cell's Bézier control points, whose convex hull holds even a curved cell."""
    t, k = (np.array(nodes(degree))[:, None] + 1) / 2, np.arange(degree + 1)
    from_nodes = np.linalg.inv(scipy.special.comb(degree, k) * t**k * (1 - t) ** (degree - k))
    dim, origins = cell_nodes.shape[2], cell_nodes[:, :1]
    points = cell_nodes - origins
    for axis in range(dim):
        points = from_nodes @ points.reshape(-1, degree + 1, (degree + 1) ** axis * dim)
    return origins + points.reshape(cell_nodes.shape)


def _slabs(hulls: np.ndarray, tangents: np.ndarray, slack: Slack) -> _Slabs:
    count, dim, _ = tangents.shape
    rows, _ = adjugate(list(tangents.transpose(2, 1, 0)))
    normals = np.stack([np.stack([np.broadcast_to(n, count) for n in row], 1) for row in rows], 1)
    normals = normals / np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-300)
    normals = np.concatenate([normals, np.broadcast_to(np.eye(dim), normals.shape)], 1)
    heights = np.ascontiguousarray((normals @ hulls.swapaxes(1, 2)).transpose(2, 0, 1))
    low, high = heights.min(0), heights.max(0)
    share, most, noise = (each[:, None] for each in slack)
    radii = (high - low) / 2 + np.minimum(share * (high - low), most) + noise
    return _Slabs(normals, (low + high) / 2, radii)


def _box_tree(x: np.ndarray) -> list[_Boxes]:
    """Return bounding boxes of ever longer runs of points, from each point alone to all."""
    low, high, levels = x, x, [_Boxes(x, np.zeros_like(x))]
    while len(low) > 1:
        starts = np.arange(0, len(low), _BRANCHES)
        low, high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
        levels.append(_Boxes((low + high) / 2, (high - low) / 2))
    return levels


def _descend(slabs: _Slabs, tree: list[_Boxes], most: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the pairs of cells and points that meet, testing at most `most` pairs at once."""
    count = len(slabs.normals)
    waiting = [(len(tree) - 1, np.arange(count), np.zeros(count, int))]
    while waiting:
        level, cells, boxes = waiting.pop()
        if len(cells) > most:
            waiting.append((level, cells[most:], boxes[most:]))
            cells, boxes = cells[:most], boxes[:most]
        met = slabs.meet(cells, _Boxes(*(array[boxes] for array in tree[level])))
        cells, boxes = cells[met], boxes[met]
        if level == 0:
            yield cells, boxes
        elif len(cells):
            children = (_BRANCHES * boxes[:, None] + np.arange(_BRANCHES)).ravel()
            real = children < len(tree[level - 1].centres)
            waiting.append((level - 1, cells.repeat(_BRANCHES)[real], children[real]))


def candidates(
    cell_nodes: np.ndarray, degree: int, x: np.ndarray, slack: Slack
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield cells, and points that they may hold, in batches of a bounded size."""
    if not len(x):
        return
    count, _, dim = cell_nodes.shape
    tangents = middle_tangents(cell_nodes, degree)
    # The boxes take the mean direction and shape of the cells, so that few meet each cell.
    shapes = (tangents / np.linalg.norm(tangents, axis=(1, 2), keepdims=True)).reshape(-1, dim)
    squares, axes = np.linalg.eigh(shapes.T @ shapes)
    x = x @ axes
    order = scipy.spatial.KDTree(x / np.sqrt(np.maximum(squares, 1e-14)), _BRANCHES).indices
    tree, most = _box_tree(x[order]), batch_size(cell_nodes)
    for start in range(0, count, most):
        some = slice(start, start + most)
        own = Slack(*(each[some] for each in slack))
        slabs = _slabs(_control_points(cell_nodes[some], degree) @ axes, tangents[some] @ axes, own)
        for cells, points in _descend(slabs, tree, most):
            yield start + cells, order[points]
