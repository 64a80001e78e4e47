"""Decide whether a point is the minimum, by the same test for every optimiser."""

import numpy as np

from .coordinates import choose_coordinates
from .problem import LeastSquares, Point


def decrement(problem: LeastSquares, point: Point) -> float:
    """Return the Newton decrement: how far a Gauss–Newton step would lower χ².

    The step keeps to the bounds, and changes a logarithmic unknown by no more than its own size,
    so the decrement vanishes also where the best value is on a bound or at infinity.
    """
    unknowns, sensitivities = problem.unknowns, point.sensitivities
    far = problem.eps**-0.4 * np.sqrt(point.chi_squared) / np.where(sensitivities, sensitivities, 1)
    downhill = np.where(point.residuals @ point.jacobian > 0, unknowns.lower, unknowns.upper)
    reach = np.minimum(far, abs(downhill - point.values))
    size = np.where(unknowns.logarithmic, point.values - unknowns.origin, np.inf)
    basis, singular, _ = np.linalg.svd(point.jacobian * np.minimum(reach, size), False)
    wanted = abs(point.residuals @ basis)
    removed = np.minimum(wanted, singular) * (singular > 10 * problem.eps * singular[0])
    return float(removed @ (2 * wanted - removed))


def negligible_decrement(problem: LeastSquares, chi_squared: float, tolerance: float) -> float:
    """Return the fall in χ² from a step of `tolerance` standard errors, or from rounding."""
    variance = chi_squared / max(problem.num_data - len(problem.unknowns.start), 1)
    return tolerance**2 * variance + (problem.eps**0.8 * problem.data_norm) ** 2


def chi_squared_error(problem: LeastSquares, chi_squared: float) -> float:
    """Return the change in χ² that the prediction's own error can hide."""
    error = problem.accuracy * problem.data_norm
    return error * (2 * np.sqrt(chi_squared) + error)


def acceptable_decrement(problem: LeastSquares, chi_squared: float) -> float:
    """Return the decrement that may remain when an optimiser can get no further."""
    return negligible_decrement(problem, chi_squared, 0.1) + chi_squared_error(problem, chi_squared)


def settle_on_bounds(problem: LeastSquares, point: Point, start: Point) -> Point:
    """Put unknowns on the bounds that they have all but reached; optimisers stay inside."""
    unknowns = problem.unknowns
    _, scale, _, lower, upper = choose_coordinates(unknowns, start, abs(start.values))
    bound = np.where(point.values - lower < upper - point.values, lower, upper)
    room = abs(bound - point.values)
    near = room < 1e-3 * np.where(unknowns.logarithmic, point.values - unknowns.origin, scale)
    effect = np.where(near, room, 0) * point.sensitivities
    unseen = negligible_decrement(problem, point.chi_squared, 0.01) + chi_squared_error(problem, 0)
    near &= effect**2 <= unseen
    values = np.where(near, bound, point.values)
    return Point(values, point.residuals + point.jacobian @ (values - point.values), point.jacobian)


def draw_back_runaways(problem: LeastSquares, point: Point, start: Point) -> Point:
    """Move scales whose best value is 0 or infinite towards the start, while χ² stays the same.

    Far out, rounding hides what they do, and the other parameters would look too certain.
    """
    unknowns = problem.unknowns
    scales = unknowns.logarithmic & (np.minimum(start.values, point.values) > unknowns.origin)
    sizes, first = ((p.values - unknowns.origin)[scales] for p in (point, start))
    _, singular, directions = np.linalg.svd(point.jacobian[:, scales] * sizes, False)
    flat = directions[singular < problem.accuracy * problem.data_norm]
    way = flat.T @ (flat @ (np.log(first) - np.log(sizes)))
    limit = point.chi_squared + negligible_decrement(problem, point.chi_squared, 0.03)
    while np.linalg.norm(way) > 2:
        way, values = way / 2, point.values.copy()
        values[scales] = unknowns.origin[scales] + (values - unknowns.origin)[scales] * np.exp(way)
        trial = problem.attempt(np.clip(values, unknowns.lower, unknowns.upper))
        point = trial if trial is not None and trial.chi_squared <= limit else point
    return point
