"""Invert batches of dense matrices."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def _by_lapack(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Invert A by the LU factors of [A, I], which hold L⁻¹P, so no row permutation is compiled."""
    # LAPACK takes columns, so the transposes need no copies.
    beside = jnp.concatenate([matrix, jnp.eye(len(matrix), dtype=matrix.dtype)]).T
    upper, rest = jnp.split(lax.linalg.lu(beside)[0], 2, 1)
    return lax.linalg.triangular_solve(upper, rest, left_side=True).T


def inverses(matrices: Float[Array, "count n n"]) -> Float[Array, "count n n"]:
    """Invert each matrix by LU with partial pivoting."""
    # A batched LAPACK call can starve a small thread pool.
    one_by_one = functools.partial(lax.map, _by_lapack)
    return lax.platform_dependent(matrices, cpu=one_by_one, default=jnp.linalg.inv)
