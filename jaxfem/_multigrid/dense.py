"""Inverses of a batch of dense matrices, and their products with vectors."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def _unpivoted(matrix: Float[Array, "... n n"]) -> tuple[Array, Array]:
    """The inverse but for the order of its rows, and the exchanges that give this order."""
    # LAPACK takes columns, so the transpose needs no copy.
    factors, exchanges, _ = lax.linalg.lu(matrix.mT)
    x = jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
    for lower in True, False:
        x = lax.linalg.triangular_solve(factors, x, left_side=True, lower=lower, unit_diagonal=lower)
    return x.mT, exchanges


def inverses(matrices: Float[Array, "count n n"]) -> Float[Array, "count n n"]:
    """Invert by LU with partial pivoting."""
    # A batched LAPACK call can starve a small thread pool.
    one_by_one = lambda matrices: lax.map(_unpivoted, matrices)
    rows, exchanges = lax.platform_dependent(matrices, cpu=one_by_one, default=_unpivoted)
    order = lax.linalg.lu_pivots_to_permutation(exchanges, matrices.shape[-1])
    return jnp.take_along_axis(rows, jnp.argsort(order)[..., None], 1, mode="promise_in_bounds")


def products(matrices: Float[Array, "count m n"], vectors: Float[Array, "count n"]) -> Array:
    return (matrices * vectors[:, None]).sum(2)
