"""Decide whether a point is the minimum, by the same test for every optimiser."""

from typing import Any

import numpy as np

from .coordinates import coordinates_at
from .problem import LeastSquares, Point

_PLATEAU = 2  # the distance, in logarithms, from which a flat direction counts as a plateau


def decrement(problem: LeastSquares, point: Point) -> float:
    """Return the Newton decrement: how far a Gauss–Newton step would lower χ².

    The step keeps to the bounds, and changes a logarithmic unknown by no more than its own size,
    so the decrement vanishes also where the best value is on a bound or at infinity.
    """
    unknowns, sensitivities = problem.unknowns, point.sensitivities
    far = problem.eps**-0.4 * np.sqrt(point.cost) / np.where(sensitivities, sensitivities, 1)
    downhill = np.where(point.residuals @ point.jacobian > 0, unknowns.lower, unknowns.upper)
    reach = np.minimum(far, abs(downhill - point.values))
    size = np.where(unknowns.logarithmic, point.values - unknowns.origin, np.inf)
    basis, singular, _ = np.linalg.svd(point.jacobian * np.minimum(reach, size), False)
    wanted = abs(point.residuals @ basis)
    removed = np.minimum(wanted, singular) * (singular > 10 * problem.eps * singular[0])
    return float(removed @ (2 * wanted - removed))


def negligible_decrement(problem: LeastSquares, cost: float, tolerance: float) -> float:
    """Return the fall in χ² from a step of `tolerance` standard errors, or from rounding."""
    count = len(problem.unknowns.start)
    variance = cost / max(problem.num_data - count, 1)
    if not problem.has_jacobian:  # each of so many unknowns may take that step
        variance = cost * min(count / problem.num_data, 1) + problem.objective.is_noise_known
    return tolerance**2 * variance + (problem.eps**0.8 * problem.data_norm) ** 2


def cost_error(problem: LeastSquares, cost: float) -> float:
    """Return the change in χ² that the prediction's own error can hide."""
    error = problem.accuracy * problem.data_norm
    return error * (2 * np.sqrt(cost) + error)


def acceptable_decrement(problem: LeastSquares, cost: float) -> float:
    """Return the decrement that may remain when an optimiser can get no further."""
    return negligible_decrement(problem, cost, 0.1) + cost_error(problem, cost)


def settle_on_bounds(problem: LeastSquares, point: Point, start: Point) -> Point:
    """Put unknowns on the bounds that they have all but reached; optimisers stay inside."""
    unknowns = problem.unknowns
    _, scale, _, lower, upper = coordinates_at(unknowns, start)
    bound = np.where(point.values - lower < upper - point.values, lower, upper)
    room = abs(bound - point.values)
    near = room < 1e-3 * np.where(unknowns.logarithmic, point.values - unknowns.origin, scale)
    effect = np.where(near, room, 0) * point.sensitivities
    unseen = negligible_decrement(problem, point.cost, 0.01) + cost_error(problem, 0)
    near &= effect**2 <= unseen
    values = np.where(near, bound, point.values)
    return problem.point(values, *point.extrapolate(values))


def _scales(problem: LeastSquares, point: Point) -> tuple[np.ndarray, ...]:
    """Return which unknowns vary by their logarithm, their sizes, and the way back to the start."""
    unknowns = problem.unknowns
    scales = unknowns.logarithmic & (np.minimum(unknowns.start, point.values) > unknowns.origin)
    sizes, first = ((values - unknowns.origin)[scales] for values in (point.values, unknowns.start))
    return scales, sizes, np.log(first) - np.log(sizes)


def _stretched(problem: LeastSquares, point: Point, scales: np.ndarray, way: Any) -> np.ndarray:
    """Return the values with the logarithms of some `scales` moved."""
    unknowns, values = problem.unknowns, point.values.copy()
    values[scales] = unknowns.origin[scales] + (values - unknowns.origin)[scales] * np.exp(way)
    return np.clip(values, unknowns.lower, unknowns.upper)


def off_the_plateau(problem: LeastSquares, point: Point) -> np.ndarray | None:
    """Return a new start for a search that has overshot onto a plateau, if it would gain by one.

    The residuals still pull back from there, but no single step gains enough to show it.
    """
    scales, sizes, way = _scales(problem, point)
    if np.linalg.norm(way) < _PLATEAU:
        return None
    unknowns, sensitivities = problem.unknowns, point.sensitivities
    is_inside = (unknowns.lower < point.values) & (point.values < unknowns.upper)
    others = (point.jacobian / np.where(sensitivities, sensitivities, 1))[:, ~scales & is_inside]
    own = point.jacobian[:, scales] * sizes
    basis, singular, directions = np.linalg.svd(
        own - others @ np.linalg.lstsq(others, own)[0], False
    )
    pull, direction = -point.residuals @ basis[:, -1], directions[-1]
    distance, ratio = np.sign(pull) * direction @ way, abs(pull) / (singular[-1] + 1e-300)
    is_gain = pull**2 > negligible_decrement(problem, point.cost, 0.1)
    if not (is_gain and distance > _PLATEAU and ratio > np.exp(_PLATEAU)):
        return None
    # On the way back the effect grows exponentially, typically as the square of a scale.
    length = min(np.log(ratio) / 2, distance)
    return _stretched(problem, point, scales, np.sign(pull) * length * direction)


def draw_back_runaways(problem: LeastSquares, point: Point) -> Point:
    """Move scales whose best value is 0 or infinite towards the start, while χ² stays the same.

    Far out, rounding hides what they do, and the other parameters would look too certain.
    """
    scales, sizes, way = _scales(problem, point)
    _, singular, directions = np.linalg.svd(point.jacobian[:, scales] * sizes, False)
    flat = directions[singular < problem.accuracy * problem.data_norm]
    way = flat.T @ (flat @ way)
    limit = point.cost + negligible_decrement(problem, point.cost, 0.03)
    while np.linalg.norm(way) > _PLATEAU:
        trial = problem.attempt(_stretched(problem, point, scales, way := way / 2))
        point = trial if trial is not None and trial.cost <= limit else point
    return point
