"""Point location finds the cells that hold given points, and their reference coordinates.

A walk from the nearest cell centre settles most points. Those near faces, and any that it misses,
are tried in every cell that `candidates.py` proposes.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import scipy

from .._basis import tensor_values
from .._tracing import on_device
from .candidates import Slack, batch_size, candidates, middle_tangents
from .forest import Forest, on_faces
from .geometry import adjugate
from .probes import Probes

_REACH = 1e-3  # a point may lie beyond a face by this share of the cell's extent across it

_WALK_STEPS = 8  # from cell to cell, before a point is left to the full search

# By degree, how far a curved face may be off the true wall, as a share of its bulge.
_WALL_ERROR = {1: 1e-1, 2: 1e-1, 3: 1e-2, 4: 1e-3}


def _mapped(
    offsets: np.ndarray, degree: int, xi: np.ndarray, slope: int | None = None
) -> np.ndarray:
    """Evaluate each cell's map at its `xi`, or its derivative along the axis `slope`."""
    return (tensor_values(degree, xi, slope)[:, None] @ offsets)[:, 0]


def _jacobian(offsets: np.ndarray, degree: int, xi: np.ndarray) -> np.ndarray:
    jacobian = np.stack([_mapped(offsets, degree, xi, slope) for slope in range(xi.shape[1])], -1)
    jacobian[np.linalg.det(jacobian) == 0] = np.eye(xi.shape[1])
    return jacobian


def _invert_map(offsets: np.ndarray, degree: int) -> np.ndarray:
    """Find the points' reference coordinates by Newton's method, clipped to their cells.

    `offsets` are the positions of each cell's nodes relative to its point.
    """
    count, _, dim = offsets.shape
    xi, active = np.zeros((count, dim)), np.arange(count)
    for _ in range(40):
        own, before = offsets[active], xi[active]
        jacobian = _jacobian(own, degree, before)
        step = np.linalg.solve(jacobian, _mapped(own, degree, before)[..., None])[..., 0]
        xi[active] = np.clip(before - step, -1, 1)
        active = active[abs(xi[active] - before).max(1) > 1e-10]
        if not len(active):
            break
    return xi


def _within_reach(
    offsets: np.ndarray, degree: int, xi: np.ndarray, wall_error: np.ndarray, rounding: np.ndarray
) -> np.ndarray:
    """Return whether each point is near enough to its cell, normal to every nearer face."""
    count, dim = xi.shape
    gap, near = _mapped(offsets, degree, xi), np.ones(count, bool)
    normals, _ = adjugate(list(_jacobian(offsets, degree, xi).transpose(1, 2, 0)))
    for axis in range(dim):
        normal = np.stack(normals[axis], 1)  # its length cancels
        heights = np.einsum("hnd,hd->hn", offsets, normal)
        faces = 2 * (dim * np.arange(count) + axis) + (xi[:, axis] > 0)
        bulge = np.ptp(on_faces(heights, faces, dim, degree), axis=1)
        reach = _REACH * np.ptp(heights, axis=1) + wall_error * bulge
        near &= abs((gap * normal).sum(1)) <= reach + (rounding * abs(normal)).sum(1)
    return near


def _walk(
    cell_nodes: np.ndarray, degree: int, x: np.ndarray, margin: float
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield cells, points, coordinates and residuals for most points `margin` inside a cell.

    No box tells thin curved layers apart, but a wrong layer shows how far away the right one is.
    """
    centres = (tensor_values(degree, np.zeros((1, x.shape[1]))) @ cell_nodes)[:, 0]
    tree, most = scipy.spatial.KDTree(centres, balanced_tree=False), batch_size(cell_nodes)
    for start in range(0, len(x), most):
        points = np.arange(start, min(start + most, len(x)))
        cells = np.asarray(tree.query(x[points])[1])
        for _ in range(_WALK_STEPS):
            offsets = cell_nodes[cells] - x[points, None]
            xi = _invert_map(offsets, degree)
            gap = _mapped(offsets, degree, xi)
            inverse = np.linalg.inv(_jacobian(offsets, degree, xi))
            miss = np.linalg.norm(gap, axis=1)
            depth = (1 - abs(xi)) / np.linalg.norm(inverse, axis=2)
            inside = (depth > margin).all(1) & (miss < margin / 4)
            yield cells[inside], points[inside], xi[inside], miss[inside]
            beyond = xi - np.einsum("had,hd->ha", inverse, gap)
            stride = np.where(abs(beyond) > 1 + _REACH, beyond + np.sign(beyond) / 2, 0)
            moves = np.einsum("ha,had->hd", stride, middle_tangents(cell_nodes[cells], degree))
            following = np.asarray(tree.query(centres[cells] + moves)[1])
            going = ~inside & (following != cells)
            cells, points = following[going], points[going]
            if not len(points):
                break


def find_hits(
    forest: Forest, cell_nodes: np.ndarray, degree: int, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair of a point and a cell that holds it, with the reference coordinates."""
    dtype, cell_nodes = cell_nodes.dtype, cell_nodes.astype(float)
    low, high = cell_nodes.min(1), cell_nodes.max(1)
    sizes = np.linalg.norm(high - low, axis=1)
    rounding = 4 * np.finfo(dtype).eps * np.maximum(-low, high)
    noise = 1e-9 * sizes + rounding.max(1)
    # Splitting a face quarters its bulge, but brings it no nearer to the true wall.
    wall_error = _WALL_ERROR[min(degree, 4)] * 4.0**forest.depths

    def near_enough(cells: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
        offsets = cell_nodes[cells] - x[points, None]
        xi = _invert_map(offsets, degree)
        miss = np.linalg.norm(_mapped(offsets, degree, xi), axis=1)
        near = miss <= _REACH * sizes[cells] + noise[cells]
        own = cells[near]
        near[near.nonzero()] = _within_reach(
            offsets[near], degree, xi[near], wall_error[own], rounding[own]
        )
        return cells[near], points[near], xi[near], miss[near]

    batches = [near_enough(*np.zeros((2, 0), int)), *_walk(cell_nodes, degree, x, 4 * noise.max())]
    rest = np.delete(np.arange(len(x)), np.concatenate([batch[1] for batch in batches]))
    # Along the normal at its end, a face bulges four times as far as along that in its middle.
    slack = Slack(4 * (_REACH + wall_error), _REACH * sizes, 2 * noise)
    pairs = candidates(cell_nodes, degree, x[rest], slack)
    batches += [near_enough(cells, rest[points]) for cells, points in pairs]
    cells, points, xi, miss = map(np.concatenate, zip(*batches, strict=True))
    least = np.full(len(x), np.inf)
    np.minimum.at(least, points, miss)
    hit = miss <= least[points] + noise[cells]
    return points[hit], cells[hit], xi[hit].astype(dtype)


def locate(
    forest: Forest,
    cell_nodes: np.ndarray,
    degree: int,
    x: np.ndarray,
    outside: Literal["raise", "nan"],
) -> Probes:
    """Return probes at the points `x`, each with all the cells that hold it."""
    points, cells, xi = find_hits(forest, cell_nodes, degree, x)
    hits = np.bincount(points, minlength=len(x))
    if outside == "raise" and not hits.all():
        first, low, high = hits.argmin(), cell_nodes.min((0, 1)), cell_nodes.max((0, 1))
        raise ValueError(
            f"Point {first}, at {x[first].tolist()}, is outside the mesh ({(hits == 0).sum()} of "
            f"{len(x)} points are). The mesh spans {low.tolist()} to {high.tolist()}."
            " Check the units, or pass outside='nan'."
        )
    shares = 1 / np.where(hits > 0, hits, np.nan)
    arrays = points, cells, xi, shares.astype(xi.dtype)
    return Probes(*map(on_device, arrays), forest)  # pyright: ignore[reportCallIssue]
