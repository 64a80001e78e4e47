"""The basis of a discontinuous space: polynomials in physical coordinates, cell by cell."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._basis import gauss, lattice
from .._mesh import Mesh


@functools.cache
def mode_orders(dim: int, degree: int) -> np.ndarray:
    """Return each mode's order along each direction. The first mode is the constant 1."""
    orders = lattice(*[degree + 1] * dim)
    return orders[orders.sum(1) <= degree]


def cell_frames(mesh: Mesh) -> Float[Array, "cells dim+1 dim"]:
    """Return each cell's centre, followed by the rows of its inverse Jacobian there."""
    middle = mesh._geometry(gauss(1))
    return jnp.concatenate([middle.x[:, None, :, 0], middle.inverse[..., 0]], 1)


def modal_value(coefficients: Array, frame: Array, x: Array, degree: int) -> Array:
    """Evaluate products of Legendre polynomials, in coordinates that run over about [-1, 1]."""
    s = (frame[1:] * (x - frame[0])[None]).sum(1)
    legendre = [jnp.ones_like(s), s]
    for k in range(1, degree):
        legendre.append(((2 * k + 1) * s * legendre[k] - k * legendre[k - 1]) / (k + 1))
    factors = jnp.stack(legendre)
    product = lambda orders: math.prod(factors[k, axis] for axis, k in enumerate(orders))
    modes = jnp.stack([product(orders) for orders in mode_orders(len(x), degree).tolist()])
    return jnp.tensordot(modes, coefficients, 1, precision="highest")
