"""Levenberg and Marquardt's method, as a trust region within bounds.

It proposes points and is told their results, so several searches can share one batch of solves.
"""

import numpy as np

from .coordinates import Coordinates
from .problem import Point

_SMALLEST_RADIUS = 1e-14
_NEAR_BOUND = 0.11  # from further off, a step goes nine tenths of the way: slopes may vanish there
_LONGEST_LOG_STEP = 4


def _damped_step(jacobian: np.ndarray, residuals: np.ndarray, radius: float) -> np.ndarray:
    """Minimise the linearised residuals over the steps that are no longer than `radius`."""
    basis, singular, directions = np.linalg.svd(jacobian, full_matrices=False)
    seen = singular > 1e-15 * len(residuals) * singular[0]
    if not seen.any() or not radius > 0:
        return np.zeros(jacobian.shape[1])
    relative, damping = singular[seen] / singular[0], 0.0
    pull = -(residuals @ basis[:, seen]) * relative / singular[0]
    for _ in range(30):  # Newton's method on the reciprocal length, which is nearly linear
        step = pull / (relative**2 + damping)
        if (length := np.linalg.norm(step)) <= 1.01 * radius:
            break
        damping += (length / radius - 1) / ((step / length) ** 2 / (relative**2 + damping)).sum()
    return (pull / (relative**2 + damping)) @ directions[seen]


def bounded_step(
    jacobian: np.ndarray, residuals: np.ndarray, lower: np.ndarray, upper: np.ndarray, radius: float
) -> np.ndarray:
    """Return a damped step between `lower` and `upper`. An unknown that meets one stays there."""
    gradient, step = residuals @ jacobian, np.zeros(len(lower))
    free = np.where(gradient > 0, lower < 0, upper > 0)
    candidates = [step]
    while free.any():
        step, held = step.copy(), step * ~free
        room = np.sqrt(max(radius**2 - held @ held, 0))
        step[free] = _damped_step(jacobian[:, free], residuals + jacobian @ held, room)
        inside = (lower <= step) & (step <= upper)
        candidates.append(step := np.clip(step, lower, upper))
        free &= inside & ~inside.all()
    return min(candidates, key=lambda step: np.linalg.norm(residuals + jacobian @ step))


class _Curvature:
    """A secant estimate of Σ rᵢ ∇²rᵢ, which Gauss and Newton leave out of the Hessian.

    Without it, a fit with large residuals converges slowly. The update is that of Dennis, Gay and
    Welsch (1981).
    """

    def __init__(self, count: int):
        self.matrix, self.is_trusted = np.zeros((count, count)), False

    def judge(self, step: np.ndarray, plain_gain: float, gain: float) -> None:
        """Trust the estimate only while it foretells the gain better than none."""
        surprise = plain_gain - gain
        self.is_trusted = abs(surprise - step @ self.matrix @ step) < 0.5 * abs(surprise)

    def update(self, step: np.ndarray, own: np.ndarray, whole: np.ndarray) -> None:
        """Take the change of the gradient over a step: this term's `own`, and the `whole`."""
        if (along := whole @ step) > 0:
            self.matrix *= min(abs(step @ own) / (abs(step @ self.matrix @ step) + 1e-300), 1)
            error, way = own - self.matrix @ step, whole / along
            error -= (error @ step) / 2 * way
            self.matrix += np.outer(error, way) + np.outer(way, error)

    def added_to(self, jacobian: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return a Jacobian and residuals with the same gradient, and the corrected Hessian."""
        basis, singular, directions = np.linalg.svd(jacobian, full_matrices=False)
        inverse = directions / np.maximum(singular, 1e-7 * singular[0] + 1e-150)[:, None]
        relative, axes = np.linalg.eigh(inverse @ self.matrix @ inverse.T)
        roots = np.sqrt(np.maximum(1 + relative, 0.1))
        return (roots * axes).T * singular @ directions, residuals @ basis @ axes / roots


class TrustRegion:
    """A search for the minimum, which always holds its best `point`."""

    def __init__(self, point: Point, coordinates: Coordinates):
        self.point, self.coordinates, self._radius = point, coordinates, 1.0
        self._curvature = _Curvature(len(point.values))
        self._step, self._length, self._expected = np.zeros(len(point.values)), 0.0, 0.0

    def _limits(self) -> list[np.ndarray]:
        most = np.where(self.coordinates.logarithmic, _LONGEST_LOG_STEP, np.inf)
        rooms = (
            each - self.coordinates.of(self.point.values) for each in self.coordinates.bounds()
        )
        return [np.clip(np.where(abs(r) > _NEAR_BOUND, 0.9 * r, r), -most, most) for r in rooms]

    def propose(self) -> np.ndarray | None:
        """Return the values to try next, or None if no step can lower the cost."""
        point, coordinates = self.point, self.coordinates
        jacobian, residuals = coordinates.jacobian(point), point.residuals
        if self._curvature.is_trusted:
            jacobian, residuals = self._curvature.added_to(jacobian, residuals)
        # A magnitude that has outgrown its scale takes steps relative to its size.
        is_magnitude = ~coordinates.logarithmic & (coordinates.lower >= 0)
        sizes = np.where(is_magnitude, np.fmax(coordinates.of(point.values), 1), 1)
        lower, upper = (each / sizes for each in self._limits())
        while self._radius > _SMALLEST_RADIUS:
            step = bounded_step(jacobian * sizes, residuals, lower, upper, self._radius)
            self._step, self._length = step * sizes, float(np.linalg.norm(step))
            self._expected = _gain(jacobian, residuals, self._step)
            if self._expected > 0:
                values = coordinates.moved(point.values, self._step)
                return None if (values == point.values).all() else values
            self._radius /= 4
        return None

    def tell(self, trial: Point | None) -> bool:
        """Take the result at the proposed values, or None for a failure. Return if it is better."""
        gain = -np.inf if trial is None else self.point.cost - trial.cost
        agreement = gain / self._expected
        if agreement < 0.25:
            self._radius = self._length / (4 if gain <= 0 else 2)
        elif agreement > 0.75:
            self._radius = max(
                self._radius, self._length * (2 if abs(agreement - 1) > 1e-3 else 16)
            )
        if trial is not None and abs(gain) < 0.2 * self.point.cost:
            self._learn(trial, gain)
        if trial is None or gain <= 0:
            return False
        self.point = trial
        return True

    def _learn(self, trial: Point, gain: float) -> None:
        before, after = map(self.coordinates.jacobian, (self.point, trial))
        self._curvature.judge(self._step, _gain(before, self.point.residuals, self._step), gain)
        whole = trial.residuals @ after - self.point.residuals @ before
        self._curvature.update(self._step, trial.residuals @ (after - before), whole)


def _gain(jacobian: np.ndarray, residuals: np.ndarray, step: np.ndarray) -> float:
    """Return how far a step lowers the cost of the linearised problem."""
    change = jacobian @ step
    return float(-change @ (2 * residuals + change))
