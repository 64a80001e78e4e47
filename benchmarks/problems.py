"""The mesh and fields that the operator benchmarks share."""

import math

import jax
import jax.numpy as jnp

import jaxfem as jf


def deform(x):
    return x + 0.05 * jnp.sin(3 * jnp.roll(x, 1))


def deformed_cube(points, per_direction):
    """Trilinear cells, with at least so many points if each has `per_direction` along an edge."""
    return jf.box([math.ceil(points ** (1 / 3) / per_direction)] * 3).transform(deform)


def random_field(space, seed=0):
    return jax.random.normal(jax.random.key(seed), space.shape)
