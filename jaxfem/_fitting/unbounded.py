"""The cost as a function of unbounded, dimensionless variables, as Optax needs it."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .coordinates import Coordinates
from .model import FlatPrediction, Model
from .objective import Objective
from .problem import LeastSquares, Point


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


class UnboundedCost(eqx.Module):
    """The ratio of the cost to its starting value. A smaller `step_scale` shortens the steps."""

    predict: FlatPrediction
    objective: Objective
    coordinates: Coordinates
    transform: _BoundsTransform
    unit: Array
    step_scale: Array

    @classmethod
    def of(
        cls,
        problem: LeastSquares,
        model: Model,
        start: Point,
        coordinates: Coordinates,
        margin: float = 0.01,
    ) -> tuple["UnboundedCost", Array]:
        """Return the cost, and the variables to start from, a `margin` inside the bounds."""
        transform = _BoundsTransform.between(*coordinates.bounds())
        z = transform.to_unbounded(coordinates.inside(start.values, margin))
        parts = coordinates, transform, np.sqrt(start.cost) or 1.0, 1.0, z
        *fields, z = jax.tree.map(lambda array: jnp.asarray(array, problem.unknowns.dtype), parts)
        return cls(model.function, problem.objective.on_device(model.dtype), *fields), z

    @eqx.filter_jit
    def values(self, z: Array) -> Array:
        return self.coordinates.values(self.transform.to_bounded(self.step_scale * z), jnp)

    def residuals(self, z: Array) -> Array:
        predicted = self.predict(values := self.values(z))[self.objective.rows]
        return self.objective.residuals(values, predicted, jnp)

    def __call__(self, z: Array) -> Array:
        return jnp.sum((self.residuals(z) / self.unit) ** 2).astype(z.dtype)
