"""Dimensionless coordinates for the unknowns, in which a step of 1 is large but sensible."""

from typing import Any, NamedTuple

import numpy as np

from .problem import Point
from .unknowns import Unknowns


class Coordinates(NamedTuple):
    """The map from x to values: origin + scale x, or origin + scale exp(x − 1) if logarithmic."""

    origin: np.ndarray
    scale: np.ndarray
    logarithmic: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def values(self, x: Any, xp: Any = np) -> Any:
        stretched = xp.where(self.logarithmic, xp.exp(xp.where(self.logarithmic, x - 1, 0)), x)
        values = self.origin + self.scale * stretched
        values = xp.where(values < self.lower, self.lower, values)  # clip halves slopes at a tie
        return xp.where(values > self.upper, self.upper, values)

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of each value by its coordinate."""
        return np.where(self.logarithmic, values - self.origin, self.scale)

    def jacobian(self, point: Point) -> np.ndarray:
        """Return the residuals' derivatives by the coordinates."""
        return point.jacobian * self.slopes(point.values)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return the coordinates of `values`."""
        ratio = (values - self.origin) / self.scale
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.logarithmic, 1 + np.log(ratio), ratio)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.of(self.lower), self.of(self.upper)

    def moved(self, values: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return the values after a step in the coordinates. One that meets a bound is on it."""
        stretched = np.where(self.logarithmic, np.expm1(np.where(self.logarithmic, step, 0)), step)
        moved, x = values + self.slopes(values) * stretched, self.of(values)
        lower, upper = ((bound - x) * (1 - 1e-12) for bound in self.bounds())
        moved = np.select([step <= lower, step >= upper], [self.lower, self.upper], moved)
        return np.clip(moved, self.lower, self.upper)

    def inside(self, values: np.ndarray, share: float = 0.01) -> np.ndarray:
        """Return the coordinates of `values`, moved off the bounds, where slopes often vanish."""
        lower, upper = self.bounds()
        margin = share * np.minimum(upper - lower, 1)
        return np.clip(self.of(values), lower + margin, upper - margin)

    def holding(self, index: int, value: float) -> "Coordinates":
        """Return the coordinates with the bounds of one unknown closed around a value."""
        is_held = np.arange(len(self.lower)) == index
        lower, upper = (np.where(is_held, value, each) for each in (self.lower, self.upper))
        return self._replace(lower=lower, upper=upper)


def choose_coordinates(
    unknowns: Unknowns, sizes: np.ndarray, cost: float, sensitivities: np.ndarray
) -> Coordinates:
    """Scale each unknown by its size, or where that is as good as 0, by its effect on the cost."""
    lower, upper = unknowns.lower, unknowns.upper
    effective = np.sqrt(cost) / np.where(sensitivities, sensitivities, np.inf)
    scale = np.where(sizes < 1e-6 * effective, np.clip(effective, sizes, np.fmax(sizes, 1)), sizes)
    scale = np.where(sizes > 0, scale, np.where(effective > 0, effective, 1))
    scale = np.minimum(scale, upper - lower)
    logarithmic = unknowns.logarithmic & (unknowns.start > unknowns.origin)
    origin = np.where(logarithmic, unknowns.origin, 0)
    scale = np.where(logarithmic, unknowns.start - origin, scale)
    return Coordinates(origin, scale, logarithmic, lower, upper)


def coordinates_at(unknowns: Unknowns, start: Point) -> Coordinates:
    """Return the coordinates for a search from `start`."""
    return choose_coordinates(unknowns, abs(start.values), start.cost, start.sensitivities)
