"""Standard errors and correlations from the Jacobian at the minimum."""

from typing import NamedTuple

import numpy as np

from .problem import LeastSquares, Point

_NO_EFFECT = 1e-100  # stands for a sensitivity of 0, so that it can divide


class Uncertainty(NamedTuple):
    """The covariance noise² (JᵀJ)⁻¹, held as the SVD of J with its columns scaled to length 1.

    Kept in factors, it stays small for many unknowns and exact where some nearly cancel.
    """

    directions: np.ndarray  # rows; 0 where the data do not see them
    singular: np.ndarray
    sensitivities: np.ndarray
    noise: float
    freedom: int  # degrees of freedom
    accuracy: float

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

    def covariance(self) -> np.ndarray:
        errors = self.standard_errors()
        return self.correlation() * errors * errors[:, None]

    def _errors(self, seen: np.ndarray, squared_lengths: np.ndarray) -> np.ndarray:
        """Return errors from gradients' projections, infinite where the data miss part of one."""
        errors = np.linalg.norm(seen / self.singular[:, None], axis=0)
        errors *= np.where(errors, self.noise, 0)
        unseen = (seen**2).sum(0) < (1 - self.accuracy) * squared_lengths
        return np.where(unseen, np.inf, errors)


def estimate_uncertainty(problem: LeastSquares, point: Point, estimate_noise: bool) -> Uncertainty:
    """Factorise the Jacobian at `point`. The noise is 1 unless estimated from the residuals."""
    sensitivities = np.maximum(point.sensitivities, _NO_EFFECT)
    _, singular, directions = np.linalg.svd(point.jacobian / sensitivities, full_matrices=False)
    seen = singular > problem.accuracy * singular[0]
    freedom, noise = problem.num_data - int(seen.sum()), 1.0
    if estimate_noise:
        noise = float(np.sqrt(point.chi_squared / freedom)) if freedom else np.inf
    factors = directions * seen[:, None], np.where(seen, singular, 1), sensitivities
    return Uncertainty(*factors, noise, freedom, problem.accuracy)
