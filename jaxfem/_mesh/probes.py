"""Find the cells that hold given points."""

from typing import Literal

import equinox as eqx
import jax
import numpy as np
import scipy
from jax import numpy as jnp
from jaxtyping import Array, Float, Int

from .._basis.polynomials import nodes, tensor_values
from .._summary import Facts, Summarised, readable
from .._tracing import on_device
from .forest import Forest

# Cells only approximate a curved wall, so this share of a cell's size outside still counts as in.
_REACH = 1e-3


class Probes(Summarised):
    """Points fixed in the cells of a mesh, from `mesh.locate`.

    A point on a face or vertex has a hit in every cell around it, and takes their mean.
    """

    _points: Int[Array, " hits"]
    _cells: Int[Array, " hits"]
    _xi: Float[Array, "hits dim"]
    _shares: Float[Array, " count"]  # 1 / hits, or NaN outside the mesh
    _forest: Forest = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self._shares)

    def _facts(self) -> Facts:
        shape, shares = getattr(self._shares, "shape", ()), readable(self._shares)
        outside = None if shares is None else int(np.isnan(shares).sum()) or None
        return {"count": shape[-1] if shape else None, "dim": self._forest.dim, "outside": outside}

    def _interpolate(self, by_node: Array, degree: int) -> Array:
        """From the nodal values (hits, nodes, ...) of the cells that were hit, to (hits, ...)."""
        support = np.array(nodes(degree), by_node.dtype)
        same = np.eye(degree + 1, dtype=bool)
        gaps = np.where(same, 1, support[:, None] - support)
        for xi in self._xi.T.astype(by_node.dtype):
            factors = (xi[:, None, None] - support[None, None]) / gaps[None]
            table = jnp.where(same[None], 1, factors).prod(-1)
            shape = len(xi), by_node.shape[1] // (degree + 1), degree + 1, *by_node.shape[2:]
            by_node = jnp.einsum(
                "hn,hrn...->hr...", table, by_node.reshape(shape), precision="highest"
            )
        return by_node[:, 0]

    def _average(self, by_hit: Array) -> Array:
        total = jax.ops.segment_sum(by_hit, self._points, len(self))
        return total * self._shares.astype(total.dtype).reshape(-1, *[1] * (total.ndim - 1))


def _invert(cell_nodes: np.ndarray, degree: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method on each cell's map, kept inside it: the place, and the distance left."""
    xi, active = np.zeros_like(x), np.arange(len(x))
    offsets = cell_nodes - x[:, None]
    at = lambda hits, slope=None: np.einsum(
        "hn,hnd->hd", tensor_values(degree, xi[hits], slope), offsets[hits]
    )
    for _ in range(40):
        jacobian = np.stack([at(active, slope) for slope in range(x.shape[1])], -1)
        flat = np.linalg.det(jacobian) == 0
        jacobian[flat] = np.eye(x.shape[1])
        step = np.linalg.solve(jacobian, at(active)[..., None])[..., 0]
        before = xi[active]
        xi[active] = np.clip(before - step, -1, 1)
        active = active[abs(xi[active] - before).max(1) > 1e-12]
    return xi, np.linalg.norm(at(slice(None)), axis=1)


def locate(
    forest: Forest,
    cell_nodes: np.ndarray,
    degree: int,
    x: np.ndarray,
    outside: Literal["raise", "nan"],
) -> Probes:
    dtype, cell_nodes = cell_nodes.dtype, cell_nodes.astype(float)
    low, high = cell_nodes.min(1), cell_nodes.max(1)
    centres, sizes = (low + high) / 2, np.linalg.norm(high - low, axis=1)
    # Curved cells bulge beyond their nodes.
    near = scipy.spatial.KDTree(x).query_ball_point(centres, 0.65 * sizes)
    cells = np.repeat(np.arange(len(near)), [len(found) for found in near])
    points = np.fromiter((point for found in near for point in found), int, len(cells))
    margin = 0.65 * (high - low) + _REACH * sizes[:, None]
    boxed = (abs(x[points] - centres[cells]) <= margin[cells]).all(1)
    cells, points = cells[boxed], points[boxed]

    xi, miss = _invert(cell_nodes[cells], degree, x[points])
    least = np.full(len(x), np.inf)
    np.minimum.at(least, points, miss)
    noise = 1e-9 * sizes[cells] + 4 * np.finfo(dtype).eps * abs(centres[cells]).max(1, initial=0)
    hit = (miss <= _REACH * sizes[cells] + noise) & (miss <= least[points] + noise)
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
