"""Profile likelihood: how far one unknown can move, with the others refitted, until the cost rises.

The root τ of that rise, in standard errors, is nearly linear in the unknown. So Newton's method on
τ finds an end of the interval in one or two solves, unless the errors are far from linear.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .coordinates import choose_coordinates
from .problem import LeastSquares, Point
from .trust_region import TrustRegion, bounded_step
from .uncertainty import Uncertainty

_ROOT_TOLERANCE = 0.04  # of τ, relative; a last Newton step then takes no solve
_COST_TOLERANCE = 0.02  # of the rise at the end
_FLAT = 0.05  # a τ below which its slope is lost in the error of the minimum
_MOST_STEPS, _MOST_FAILURES = 40, 4
# An end counts as open beyond these distances: in a logarithm, and in a linear unknown's scale.
_FAR_LOGARITHM, _FAR = 15, 1e4


class ProfilePoint(NamedTuple):
    """The best fit for one value of an unknown."""

    point: Point
    x: float  # the unknown's coordinate, times the side
    root: float  # τ
    slope: float  # dτ/dx


class Profiler:
    """The profiles of a problem whose unknowns start at its minimum, up to τ = `reach`."""

    def __init__(self, problem: LeastSquares, best: Point, uncertainty: Uncertainty, reach: float):
        self._problem, self._best, self._reach = problem, best, reach
        self._variance = uncertainty.noise**2
        widths = reach * uncertainty.noise * uncertainty.free.standard_errors()
        alone = reach * uncertainty.noise / uncertainty.free.sensitivities
        # In a flat valley the standard error says nothing of how far the fit may really go.
        sizes = np.fmax(abs(best.values), np.minimum(widths, np.where(alone < 1e50, 10 * alone, 0)))
        self._coordinates = choose_coordinates(problem.unknowns, sizes, 0, best.sensitivities)
        self._strides = widths / self._coordinates.slopes(best.values)
        self.inside: list[Point] = []  # every point that was found to fit well enough
        self.has_failed = False  # whether an end was left open since predict fails before it

    def is_inside(self, point: Point) -> bool:
        return point.cost - self._best.cost <= self._reach**2 * self._variance

    def end(self, index: int, side: int, others: Sequence[Point] = ()) -> tuple[float, Point]:
        """Return the lower (side −1) or upper (+1) end, and the outermost good point on the way.

        A profile may miss a better valley. So each of `others` that fits well is tried at the end.
        """
        x = side * self._coordinates.of(self._best.values)[index]
        stride = min(self._strides[index], 1)
        end, last = self._follow(ProfilePoint(self._best, x, 0, 0), index, side, x + stride)
        for other in filter(self.is_inside, others):
            if end < self._bound(index, side):
                x = side * self._coordinates.of(other.values)[index]
                origin, target = ProfilePoint(other, x, 0, 0), max(end, x)
                found = self._refit(origin, index, side, target)
                if found is not None and found.root < (1 - _ROOT_TOLERANCE) * self._reach:
                    end, last = self._follow(found, index, side, target + stride / 4)
        if end >= self._bound(index, side):
            unknowns = self._problem.unknowns
            return (unknowns.upper if side > 0 else unknowns.lower)[index], last
        return self._value(index, side * end), last

    def _bound(self, index: int, side: int) -> float:
        return side * self._coordinates.bounds()[side > 0][index]

    def _value(self, index: int, x: float) -> float:
        with np.errstate(over="ignore"):
            return float(self._coordinates.values(np.full(len(self._strides), x))[index])

    def _follow(self, inner: ProfilePoint, index: int, side: int, x: float) -> tuple[float, Point]:
        """Go outwards from a point inside, first to `x`, and return where τ crosses `reach`."""
        origin, outer, failures = inner.x, np.inf, 0
        far = _FAR_LOGARITHM if self._coordinates.logarithmic[index] else _FAR
        limit = min(self._bound(index, side), origin + far)
        for _ in range(_MOST_STEPS):
            if inner.x >= limit:
                return np.inf, inner.point
            x, newton = min(x, limit), np.nan
            if (found := self._refit(inner, index, side, x)) is None:
                if (failures := failures + 1) > _MOST_FAILURES:
                    break
                outer = x
            else:
                miss = self._reach - found.root
                newton = x + miss / found.slope if found.slope > 0 else np.inf
                is_near = abs(newton - x) < 2 * _ROOT_TOLERANCE * (x - origin)
                inner, outer = (found, outer) if miss > 0 else (inner, x)
                if abs(miss) < _ROOT_TOLERANCE * self._reach and is_near:
                    return newton, found.point
            if outer - inner.x < 1e-3 * (inner.x - origin):
                if found is not None and inner.slope * (outer - inner.x) > self._reach - inner.root:
                    return outer, inner.point
                outer = np.inf  # that refit began too far off, and was stuck
                newton = inner.x + (self._reach - inner.root) / max(inner.slope, 1e-300)
            if outer == np.inf:
                x = min(newton, inner.x + (1.5 if far < _FAR else 4) * (inner.x - origin))
            else:
                margin = 0.02 * (outer - inner.x)
                x = newton if inner.x + margin < newton < outer - margin else (inner.x + outer) / 2
        self.has_failed = True
        return np.inf, inner.point

    def _refit(self, near: ProfilePoint, index: int, side: int, x: float) -> ProfilePoint | None:
        """Minimise with one unknown held, from the tangent at a known point."""
        value = self._problem.rounded(np.array(self._value(index, side * x)))
        coordinates = self._coordinates.holding(index, float(value))
        shift = side * (x - near.x)
        lifted = near.point.residuals + self._coordinates.jacobian(near.point)[:, index] * shift
        step = self._step(near.point, lifted, index, 2 * np.clip(abs(shift), 1, _FAR_LOGARITHM))
        values = np.where(
            np.arange(len(step)) == index, value, self._coordinates.moved(near.point.values, step)
        )
        if (point := self._problem.attempt(values)) is None:
            return None
        region, limit = TrustRegion(point, coordinates), self._reach**2 * self._variance
        for _ in range(_MOST_STEPS):
            point, jacobian = region.point, self._coordinates.jacobian(region.point)
            left = point.residuals + jacobian @ self._step(point, point.residuals, index, 1)
            rise = point.cost - self._best.cost
            if point.cost - left @ left <= max(_COST_TOLERANCE * limit, 0.05 * (rise - limit)):
                break
            if (values := region.propose()) is None:
                left = point.residuals
                break
            region.tell(self._problem.attempt(values))
        else:
            left = point.residuals
        if self.is_inside(point):
            self.inside.append(point)
        root = np.sqrt(max(left @ left - self._best.cost, 0) / self._variance)
        gradient = side * left @ self._coordinates.jacobian(point)[:, index]
        return ProfilePoint(
            point, x, root, gradient / (self._variance * root) if root > _FLAT else 0
        )

    def _step(self, point: Point, residuals: np.ndarray, held: int, radius: float) -> np.ndarray:
        x, is_free = self._coordinates.of(point.values), np.arange(len(point.values)) != held
        lower, upper = (np.where(is_free, bound - x, 0) for bound in self._coordinates.bounds())
        return bounded_step(self._coordinates.jacobian(point), residuals, lower, upper, radius)
