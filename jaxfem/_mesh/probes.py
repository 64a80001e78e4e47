"""Probes are points with fixed reference coordinates, so they move with their mesh."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._basis import nodes
from .._summary import Facts, Summarised, readable
from .forest import Forest


def interpolate_at(by_node: Array, degree: int, xi: Float[Array, "hits dim"]) -> Array:
    """Interpolate each of some cells' nodal values (hits, nodes, ...) to a point of its own."""
    support = np.array(nodes(degree), by_node.dtype)
    same = np.eye(degree + 1, dtype=bool)
    gaps = np.where(same, 1, support[:, None] - support)
    for along in xi.T.astype(by_node.dtype):
        factors = (along[:, None, None] - support[None, None]) / gaps[None]
        table = jnp.where(same[None], 1, factors).prod(-1)
        shape = len(along), by_node.shape[1] // (degree + 1), degree + 1, *by_node.shape[2:]
        by_node = jnp.einsum("hn,hrn...->hr...", table, by_node.reshape(shape), precision="highest")
    return by_node[:, 0]


class Probes(Summarised):
    """Probes are points fixed in the cells of a mesh, which `mesh.locate` returns.

    A point on a face or vertex has a hit in every cell around it, and takes their mean.
    """

    _points: Int[Array, " hits"]  # `count` for one that only pads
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
        """Interpolate the nodal values (hits, nodes, ...) of each hit's cell to its point."""
        return interpolate_at(by_node, degree, self._xi)

    def _average(self, by_hit: Array) -> Array:
        """Average the values of each point's hits."""
        total = jax.ops.segment_sum(by_hit, self._points, len(self))
        return total * self._shares.astype(total.dtype).reshape(-1, *[1] * (total.ndim - 1))
