"""The last level of multigrid, which every device solves whole."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._mesh.layout import Layout
from .nodal import NodalMatrix


class Factors(eqx.Module):
    """Of a matrix that is shifted, since it may be singular."""

    lu: Array
    permutation: Array
    scales: Array
    layout: Layout = eqx.field(static=True)

    def __init__(self, matrix: NodalMatrix, weights: Array, layout: Layout):
        """`weights` (nodes, components) are about the inverse of its diagonal."""
        weights = layout.collect(weights).ravel()
        self.scales, self.layout = jnp.sqrt(abs(weights)), layout
        shift = jnp.finfo(weights.dtype).eps ** 0.6 * jnp.where(weights < 0, -1, 1)
        scaled = self.scales[:, None] * matrix.dense(layout) * self.scales[None]
        self.lu, _, self.permutation = lax.linalg.lu(scaled + jnp.diag(shift))

    def solve(self, b: Float[Array, "nodes components"]) -> Array:
        x = (self.scales * self.layout.collect(b).ravel())[self.permutation]
        for lower in True, False:
            x = lax.linalg.triangular_solve(
                self.lu, x, left_side=True, lower=lower, unit_diagonal=lower
            )
        x, devices = (self.scales * x).reshape(-1, b.shape[1]), self.layout.devices
        return devices.put(x, self.layout.rows, len(b)) if devices else x
