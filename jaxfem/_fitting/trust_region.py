"""Minimise with SciPy's trust region reflective method, which keeps to bounds."""

import contextlib

import numpy as np
from scipy.optimize import least_squares

from .convergence import chi_squared_error, decrement, negligible_decrement
from .coordinates import choose_coordinates
from .history import History
from .problem import LeastSquares, Point

_TOLERANCE = 1e-4  # standard errors


class _Finished(Exception):
    """The signal to leave SciPy's loop, whose own tests depend on units and stop later."""


class _ScipyCallbacks:
    """The residual and Jacobian functions that SciPy calls, which share one evaluation."""

    def __init__(self, problem: LeastSquares, start: Point, history: History):
        self.problem, self.history = problem, history
        self.coordinates = choose_coordinates(problem.unknowns, start, abs(start.values))
        # SciPy's first radius is the norm of its start, which must therefore not be tiny.
        first = self.coordinates.inside(start.values)
        self.shift = np.where(abs(first) < 0.5, 1 - first, 0)
        self.first = first + self.shift
        self.unit = np.sqrt(start.chi_squared) or 1.0
        self.last, self.best = start, None

    def residuals(self, x: np.ndarray) -> np.ndarray:
        values = self.coordinates.values(x - self.shift)
        is_known = np.allclose(values, self.last.values, 4 * self.problem.eps, 0)
        point = self.last if is_known and self.best is None else self._step(values)
        improved = point is not None and (
            self.best is None or point.chi_squared < self.best.chi_squared
        )
        self.best = point if improved else self.best
        if self.best is None or self.history.exhausted or self._has_converged(self.best, improved):
            raise _Finished
        if point is None:
            return np.full(self.problem.num_data + len(x), np.nan)  # SciPy then shortens its step
        self.last = point
        return np.r_[point.residuals / self.unit, np.zeros(len(x))]

    def jacobian(self, _: np.ndarray) -> np.ndarray:
        """Return the Jacobian, padded to full rank, or SciPy would stretch steps to the radius."""
        jacobian = self.last.jacobian * self.coordinates.slopes(self.last.values) / self.unit
        norms = np.linalg.norm(jacobian, axis=0)
        norms = np.where(norms, norms, norms.max() or 1)
        is_deficient = np.linalg.matrix_rank(jacobian / norms) < len(norms)
        return np.vstack([jacobian, np.diag(1e-6 * norms * is_deficient)])

    def _step(self, values: np.ndarray) -> Point | None:
        point = self.problem.attempt(values)
        lowest = min(p.chi_squared for p in (point, self.best or self.last) if p is not None)
        self.history.record(lowest, failed=point is None)
        return point

    def _has_converged(self, best: Point, improved: bool) -> bool:
        enough = negligible_decrement(self.problem, best.chi_squared, _TOLERANCE)
        if not improved:
            enough += chi_squared_error(self.problem, best.chi_squared)
        return decrement(self.problem, best) <= enough


def minimise(problem: LeastSquares, start: Point, history: History) -> Point:
    """Return the best point that the trust region method finds from `start`."""
    search = _ScipyCallbacks(problem, start, history)
    lower, upper = search.coordinates.bounds()
    with contextlib.suppress(_Finished), np.errstate(all="ignore"):
        least_squares(
            search.residuals,
            search.first,
            search.jacobian,  # pyright: ignore[reportArgumentType]
            (lower + search.shift, upper + search.shift),
            ftol=None,  # pyright: ignore[reportArgumentType]
            xtol=2 * problem.eps,
            gtol=None,  # pyright: ignore[reportArgumentType]
            max_nfev=np.iinfo(int).max,
        )
    return search.best or start
