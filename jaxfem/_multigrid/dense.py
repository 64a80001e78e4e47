"""Inverses of a batch of dense matrices, and their products with vectors."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def inverses(matrices: Float[Array, "count n n"]) -> Float[Array, "count n n"]:
    # A batched LAPACK call can starve a small thread pool.
    one_by_one = lambda matrices: lax.map(jnp.linalg.inv, matrices)
    return lax.platform_dependent(matrices, cpu=one_by_one, default=jnp.linalg.inv)


def products(matrices: Float[Array, "count m n"], vectors: Float[Array, "count n"]) -> Array:
    return (matrices * vectors[:, None]).sum(2)
