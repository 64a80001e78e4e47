"""For cells with straight edges, a kernel computes the geometry rather than reading it."""

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._basis import Rule, contract_all
from .._devices import Devices
from .geometry import Geometry, Tabulated, adjugate, tabulate

_MEAN_AND_SLOPE = np.array([[0.5, 0.5], [-0.5, 0.5]])


class Multilinear(Geometry):
    """This geometry stores 25 numbers for a hexahedron, where a table stores 13 for each point."""

    terms: Float[Array, "cells corners dim"]  # x = terms · (1, ξ, η, ξη, …)
    signs: Float[Array, " cells"]  # of the determinant; 0 for padding, and NaN if tangled
    vertices: Float[Array, "cells corners dim"]
    devices: Devices = eqx.field(static=True)

    @property
    def count(self) -> int:
        return len(self.terms)

    @property
    def dtype(self) -> np.dtype:
        return self.terms.dtype

    def tabulated(self) -> Tabulated:
        return tabulate(self.vertices, 1, self.rule, None, self.signs != 0, self.devices)


def worth_computing(dim: int, points: int) -> bool:
    """Return whether a kernel should compute the geometry at so many quadrature points.

    That takes longer to compile, gains nothing in 2D, and is unmeasured on a TPU.
    """
    return dim == 3 and points >= 2**20 and jax.default_backend() != "tpu"


def multilinear_at(
    terms: Float[Array, "corners dim"], sign: Array, *places: Float[Array, " 2"]
) -> tuple[Array, Array, Array]:
    """Return x, ∂ξ/∂x and the weight at a point, from its ξ and weight along each axis."""
    xi, weights = zip(*places, strict=True)
    position = functools.partial(_position, terms)
    columns = jax.jacfwd(position)(xi)
    rows, determinant = adjugate([[c[i] for c in columns] for i in range(len(xi))])
    weight = functools.reduce(jnp.multiply, weights, sign) * determinant
    return position(xi), jnp.array(rows) * (1 / determinant), weight


def _position(terms: Array, xi: Sequence[Array]) -> Array:
    """Evaluate the map by Horner's rule, so that points along the last axis share most steps."""
    for coordinate in xi:
        pairs = terms.reshape(-1, 2, len(xi))
        terms = pairs[:, 0] + coordinate * pairs[:, 1]
    return terms[0]


@functools.partial(jax.jit, static_argnames=("rule", "devices"))
def multilinear(vertices: Array, rule: Rule, real: Array | None, devices: Devices) -> Multilinear:
    """Compute the monomial coefficients and the orientation of each cell's map."""
    dim = vertices.shape[2]

    def in_part(vertices: Array, volumes: Array) -> tuple[Array, Array]:
        local = vertices - vertices[:, :1]  # keeps digits when the mesh is far from the origin
        terms = contract_all([_MEAN_AND_SLOPE] * dim, local.swapaxes(1, 2), -1).swapaxes(1, 2)
        _, middle = adjugate([[terms[:, 2**axis, i] for axis in range(dim)] for i in range(dim)])
        return terms.at[:, 0].add(vertices[:, 0]), jnp.sign(middle) * jnp.sign(volumes)

    volumes = tabulate(vertices, 1, rule, None, real, devices).weights.sum(1)
    terms, signs = devices.map(in_part, vertices, volumes)
    return Multilinear(None, (rule.points,) * dim, rule, terms, signs, vertices, devices)
