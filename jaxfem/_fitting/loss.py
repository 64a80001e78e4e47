"""χ² as a function of unbounded, dimensionless variables, as Optax needs it."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .coordinates import Coordinates, choose_coordinates
from .problem import LeastSquares, Point, Residuals


class _BoundsTransform(NamedTuple):
    """A smooth map of all real numbers into the bounds; clipping would mislead line searches.

    It turns round at a bound, so that a minimum there becomes an ordinary one.
    """

    edge: np.ndarray
    inwards: np.ndarray  # ±1, or 0 without a bound
    width: np.ndarray  # 0 without a second bound

    @classmethod
    def between(cls, lower: np.ndarray, upper: np.ndarray) -> "_BoundsTransform":
        finite = [np.isfinite(lower), np.isfinite(upper)]
        width = np.where(finite[0] & finite[1], upper - lower, 0)
        return cls(np.select(finite, [lower, upper]), np.select(finite, [1.0, -1.0]), width)

    def to_bounded(self, z: Array) -> Array:
        two_sided = self.width * jnp.sin(z / jnp.sqrt(jnp.where(self.width, self.width, 1))) ** 2
        depth = jnp.where(self.width, two_sided, z**2 / (1 + jnp.sqrt(1 + z**2)))
        return jnp.where(self.inwards, self.edge + self.inwards * depth, z)

    def to_unbounded(self, x: np.ndarray) -> np.ndarray:
        depth = self.inwards * (x - self.edge)
        share = depth / np.where(self.width, self.width, np.inf)
        two_sided = np.sqrt(self.width) * np.arcsin(np.sqrt(share))
        bounded = np.where(self.width, two_sided, np.sqrt(depth * (depth + 2)))
        return np.where(self.inwards, bounded, x)


class Loss(eqx.Module):
    """The ratio of χ² to its starting value. A smaller `step_scale` shortens the steps."""

    residuals: Residuals
    coordinates: Coordinates
    transform: _BoundsTransform
    unit: Array
    step_scale: Array

    @eqx.filter_jit
    def values(self, z: Array) -> Array:
        return self.coordinates.values(self.transform.to_bounded(self.step_scale * z), jnp)

    def __call__(self, z: Array) -> Array:
        return jnp.sum((self.residuals(self.values(z)) / self.unit) ** 2).astype(z.dtype)


def build_loss(problem: LeastSquares, start: Point) -> tuple[Loss, Array]:
    """Return the loss, and the variables to start from."""
    unknowns = problem.unknowns
    coordinates = choose_coordinates(unknowns, start, unknowns.typical)
    transform = _BoundsTransform.between(*coordinates.bounds())
    z = transform.to_unbounded(coordinates.inside(start.values))
    parts = coordinates, transform, np.sqrt(start.chi_squared) or 1.0, 1.0, z
    *fields, z = jax.tree.map(lambda array: jnp.asarray(array, unknowns.dtype), parts)
    return Loss(problem.residuals, *fields), z
