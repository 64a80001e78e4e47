"""From a field's coefficients in each cell to its values at quadrature points, and back."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._mesh import Geometry, interpolate
from .modes import modal_value, mode_orders


def nodal_at_points(by_cell: Array, degree: int, geometry: Geometry) -> tuple[Array, Array]:
    """Return the values and gradients of a continuous field, each (cells, points, ...)."""
    at = lambda slope: interpolate(by_cell, degree, geometry.points, slope)
    inverse = geometry.inverse if by_cell.ndim == 2 else geometry.inverse[:, None]
    terms = [at(r)[..., None, :] * inverse[..., r, :, :] for r in range(len(geometry.points))]
    return jnp.moveaxis(at(None), -1, 1), jnp.moveaxis(sum(terms[1:], terms[0]), -1, 1)


def modal_at_points(by_cell: Array, frames: Array, degree: int, x: Array) -> tuple[Array, Array]:
    """Return those of a discontinuous field, at the positions `x` (cells, points, dim)."""
    value = lambda modes, frame, x: modal_value(modes, frame, x, degree)
    everywhere = lambda f: jax.vmap(jax.vmap(f, (None, None, 0)))(by_cell, frames, x)
    return everywhere(value), everywhere(jax.jacfwd(value, 2))


def project(degree: int, frames: Array, x: Array, weights: Array, values: Array) -> Array:
    """Return each cell's modes that fit values at the points `x` best, in the L² norm."""

    def in_cell(frame: Array, x: Array, weights: Array, values: Array) -> Array:
        identity = jnp.eye(len(mode_orders(x.shape[1], degree)), dtype=x.dtype)
        modes = jax.vmap(lambda x: modal_value(identity, frame, x, degree))(x)
        dot = lambda right: jnp.tensordot(modes.T * weights[None], right, 1, precision="highest")
        return jnp.linalg.solve(dot(modes), dot(values))

    # A batched LAPACK call can starve a small thread pool.
    return jax.lax.map(lambda each: in_cell(*each), (frames, x, weights, values))
