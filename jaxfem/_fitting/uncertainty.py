"""Standard errors from the Jacobian at the minimum."""

import numpy as np

from .problem import Point, Problem


def standard_errors(problem: Problem, point: Point, estimate_noise: bool) -> np.ndarray:
    """The roots of the diagonal of (JᵀJ)⁻¹; infinite for what the data do not determine."""
    norms = np.where(point.sensitivities, point.sensitivities, 1)
    _, singular, directions = np.linalg.svd(point.jacobian / norms, full_matrices=False)
    rank = int((singular > problem.accuracy * singular[0]).sum())
    singular, directions = singular[:rank], directions[:rank]
    determined = (directions**2).sum(0) > 1 - problem.accuracy
    errors = np.linalg.norm(directions / singular[:, None], axis=0) / norms
    if estimate_noise:
        freedom = problem.num_data - rank
        determined &= freedom > 0
        errors *= np.sqrt(point.chi_squared / max(freedom, 1))
    return np.where(determined, errors, np.inf)
