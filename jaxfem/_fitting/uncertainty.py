"""Standard errors and correlations from the Jacobian at the minimum."""

from typing import NamedTuple

import numpy as np

from .problem import LeastSquares, Point

_NO_EFFECT = 1e-100  # stands for a sensitivity of 0, so that it can divide


class Covariance(NamedTuple):
    """The matrix (JᵀJ)⁻¹, held as the SVD of J with its columns scaled to length 1.

    Kept in factors, it stays small for many unknowns and exact where some nearly cancel.
    """

    directions: np.ndarray  # rows; 0 where the data do not see them
    singular: np.ndarray
    sensitivities: np.ndarray
    accuracy: float

    @classmethod
    def of(cls, jacobian: np.ndarray, accuracy: float) -> "Covariance":
        sensitivities = np.maximum(np.linalg.norm(jacobian, axis=0), _NO_EFFECT)
        _, singular, directions = np.linalg.svd(jacobian / sensitivities, full_matrices=False)
        seen = singular > accuracy * singular[0]
        return cls(directions * seen[:, None], np.where(seen, singular, 1), sensitivities, accuracy)

    def standard_errors(self) -> np.ndarray:
        return self._errors(self.directions, np.ones(len(self.sensitivities))) / self.sensitivities

    def propagate(self, gradients: np.ndarray) -> np.ndarray:
        """Return the standard errors of derived quantities, from a row of derivatives for each."""
        scaled = gradients / self.sensitivities
        return self._errors(self.directions @ scaled.T, (scaled**2).sum(1))

    def correlation(self) -> np.ndarray:
        factor = self.directions / self.singular[:, None]
        is_finite = self.standard_errors() < np.inf
        factor = factor / np.where(is_finite, np.linalg.norm(factor, axis=0), np.nan)
        correlation = np.clip(factor.T @ factor, -1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation

    def _errors(self, seen: np.ndarray, squared_lengths: np.ndarray) -> np.ndarray:
        """Return errors from gradients' projections, infinite where the data miss part of one."""
        unseen = (seen**2).sum(0) < (1 - self.accuracy) * squared_lengths
        return np.where(unseen, np.inf, np.linalg.norm(seen / self.singular[:, None], axis=0))


class Uncertainty(NamedTuple):
    """The linearised errors. An unknown on its bound has its own, but adds to no other's."""

    free: Covariance
    held: Covariance  # with the unknowns `on_bound` held there
    on_bound: np.ndarray
    noise: float  # the root of the rise in cost at one standard error
    freedom: int  # degrees of freedom

    @classmethod
    def at(cls, problem: LeastSquares, point: Point) -> "Uncertainty":
        """Factorise the Jacobian at the minimum, and estimate the noise unless it is known."""
        objective, unknowns, jacobian = problem.objective, problem.unknowns, point.jacobian
        freedom, variance = round(problem.freedom(point)), 1.0
        if objective.is_robust:
            factor, variance = objective.robust_corrections(point.predicted, freedom)
            is_data = np.arange(len(jacobian)) < problem.num_data
            jacobian = jacobian * np.where(is_data, np.sqrt(factor), 1)[:, None]
        elif not objective.is_noise_known:
            variance = (objective.misfit(point.predicted) ** 2).sum() / max(freedom, 1)
        noise = float(np.sqrt(variance)) if freedom or objective.is_noise_known else np.inf
        held = free = Covariance.of(jacobian, problem.accuracy)
        on_bound = (point.values <= unknowns.lower) | (point.values >= unknowns.upper)
        on_bound &= _times(noise, free.standard_errors()) < unknowns.upper - unknowns.lower
        if on_bound.any():
            held = Covariance.of(jacobian * ~on_bound, problem.accuracy)
        return cls(free, held, on_bound, noise, freedom)

    def standard_errors(self) -> np.ndarray:
        errors = np.where(self.on_bound, self.free.standard_errors(), self.held.standard_errors())
        return _times(self.noise, errors)

    def propagate(self, gradients: np.ndarray) -> np.ndarray:
        """Return the standard errors of derived quantities, from a row of derivatives for each."""
        free, held = self.free.propagate(gradients), self.held.propagate(gradients)
        return _times(self.noise, np.where(gradients[:, self.on_bound].any(1), free, held))

    def correlation(self) -> np.ndarray:
        is_finite = np.isfinite(self.standard_errors())
        is_apart = (self.on_bound | self.on_bound[:, None]) & is_finite & is_finite[:, None]
        return np.where(is_apart, np.eye(len(is_finite)), self.held.correlation())

    def covariance(self) -> np.ndarray:
        errors = self.standard_errors()
        return self.correlation() * errors * errors[:, None]


def _times(noise: float, errors: np.ndarray) -> np.ndarray:
    """Scale errors by the noise. Those of 0 and ∞ stay, whatever it is."""
    return errors * np.where((errors > 0) & (errors < np.inf), noise, 1)
