"""Find the cells that hold given points."""

from typing import Literal

import numpy as np
import scipy

from .._basis.polynomials import tensor_values
from .._tracing import on_device
from .forest import Forest, on_faces
from .geometry import adjugate
from .probes import Probes

_REACH = 1e-3  # a point may lie beyond a face by this share of the cell's extent across it

# By degree, how far a curved face may be off the true wall, as a share of its bulge.
_WALL_ERROR = {1: 1e-1, 2: 1e-1, 3: 1e-2, 4: 1e-3}


def _at(offsets: np.ndarray, degree: int, xi: np.ndarray, slope: int | None = None) -> np.ndarray:
    return np.einsum("hn,hnd->hd", tensor_values(degree, xi, slope), offsets)


def _jacobian(offsets: np.ndarray, degree: int, xi: np.ndarray) -> np.ndarray:
    return np.stack([_at(offsets, degree, xi, slope) for slope in range(xi.shape[1])], -1)


def _invert(offsets: np.ndarray, degree: int) -> np.ndarray:
    """Newton's method, kept inside each cell, from its nodes' offsets from the point."""
    count, _, dim = offsets.shape
    xi, active = np.zeros((count, dim)), np.arange(count)
    for _ in range(40):
        own, before = offsets[active], xi[active]
        jacobian = _jacobian(own, degree, before)
        jacobian[np.linalg.det(jacobian) == 0] = np.eye(dim)
        step = np.linalg.solve(jacobian, _at(own, degree, before)[..., None])[..., 0]
        xi[active] = np.clip(before - step, -1, 1)
        active = active[abs(xi[active] - before).max(1) > 1e-12]
    return xi


def _within_reach(
    offsets: np.ndarray, degree: int, xi: np.ndarray, depths: np.ndarray, rounding: np.ndarray
) -> np.ndarray:
    """Whether each point is near enough to its cell, along the normal of every nearer face."""
    count, dim = xi.shape
    gap, near = _at(offsets, degree, xi), np.ones(count, bool)
    # Splitting a face quarters its bulge, but brings it no nearer to the true wall.
    wall_error = _WALL_ERROR[min(degree, 4)] * 4.0**depths
    normals, _ = adjugate(list(_jacobian(offsets, degree, xi).transpose(1, 2, 0)))
    for axis in range(dim):
        normal = np.stack(normals[axis], 1)  # its length cancels
        heights = np.einsum("hnd,hd->hn", offsets, normal)
        faces = 2 * (dim * np.arange(count) + axis) + (xi[:, axis] > 0)
        bulge = np.ptp(on_faces(heights, faces, dim, degree), axis=1)
        reach = _REACH * np.ptp(heights, axis=1) + wall_error * bulge
        near &= abs((gap * normal).sum(1)) <= reach + (rounding * abs(normal)).sum(1)
    return near


def _candidates(low: np.ndarray, high: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a cell, whose nodes lie between `low` and `high`, and a point that it may hold."""
    centres, sizes = (low + high) / 2, np.linalg.norm(high - low, axis=1)
    # Curved cells bulge beyond their nodes.
    near = scipy.spatial.KDTree(x).query_ball_point(centres, 0.65 * sizes)
    cells = np.repeat(np.arange(len(near)), [len(found) for found in near])
    points = np.fromiter((point for found in near for point in found), int, len(cells))
    margin = 0.65 * (high - low) + _REACH * sizes[:, None]
    boxed = (abs(x[points] - centres[cells]) <= margin[cells]).all(1)
    return cells[boxed], points[boxed]


def locate(
    forest: Forest,
    cell_nodes: np.ndarray,
    degree: int,
    x: np.ndarray,
    outside: Literal["raise", "nan"],
) -> Probes:
    dtype, cell_nodes = cell_nodes.dtype, cell_nodes.astype(float)
    low, high = cell_nodes.min(1), cell_nodes.max(1)
    cells, points = _candidates(low, high, x)
    offsets = cell_nodes[cells] - x[points, None]
    xi = _invert(offsets, degree)

    miss = np.linalg.norm(_at(offsets, degree, xi), axis=1)
    sizes = np.linalg.norm((high - low)[cells], axis=1)
    rounding = 4 * np.finfo(dtype).eps * np.maximum(-low, high)[cells]
    noise = 1e-9 * sizes + rounding.max(1)
    hit = miss <= _REACH * sizes + noise
    depths = forest.depths[cells[hit]]
    hit[hit.nonzero()] = _within_reach(offsets[hit], degree, xi[hit], depths, rounding[hit])
    least = np.full(len(x), np.inf)
    np.minimum.at(least, points[hit], miss[hit])
    hit &= miss <= least[points] + noise

    hits = np.bincount(points[hit], minlength=len(x))
    if outside == "raise" and not hits.all():
        first = hits.argmin()
        raise ValueError(
            f"Point {first}, at {x[first].tolist()}, is outside the mesh ({(hits == 0).sum()} of "
            f"{len(x)} points are). The mesh spans {low.min(0).tolist()} to {high.max(0).tolist()}."
            " Check the units, or pass outside='nan'."
        )
    shares = 1 / np.where(hits > 0, hits, np.nan)
    arrays = points[hit], cells[hit], xi[hit].astype(dtype), shares.astype(dtype)
    return Probes(*map(on_device, arrays), forest)  # pyright: ignore[reportCallIssue]
