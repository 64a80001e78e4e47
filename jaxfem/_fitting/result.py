"""The result of a fit, with its standard errors and its printed summary."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._summary import summarise
from .._tracing import float_array
from . import summary, tables
from .analysis import Analysis, Record
from .model import Model
from .observations import flat, matched_parts, shaped_like
from .unknowns import Unknowns
from .verdicts import ParameterVerdict

Params = TypeVar("Params")


class FitResult(eqx.Module, Generic[Params]):
    """The parameters that `fit` found, and how far to trust them. Printing gives a summary.

    Attributes:
        params: The best parameters, shaped like `initial`.
        std: Their linearised standard errors, shaped likewise: 0 for a fixed parameter, and
            infinite for one that the data say nothing about. `interval` is more trustworthy.
        converged: False only if `fit` was given `throw=False`.
        chi_squared: The sum of the squared residuals, each divided by its sigma if given.
        steps: How many the optimiser took.
    """

    params: Params
    std: Params
    converged: bool
    chi_squared: float
    steps: int
    _record: Record | None = None
    _fixed: tuple[str, ...] = eqx.field(static=True, default=())

    @functools.cached_property
    def _analysis(self) -> Analysis:
        """Being no field, this keeps `predict` out of the pytree."""
        if self._record is None:
            raise ValueError("This result has only its parameters, since its fit did not finish.")
        return Analysis(self._record, self.params, self._fixed, bool(self.converged))

    @property
    def names(self) -> tuple[str, ...]:
        """The free parameters, such as "blood.n" or "weights[2]", as `covariance` orders them."""
        return Unknowns(self.params, self._fixed).names

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The names of the parameters that the data do not determine."""
        names, verdicts = self.names, self._analysis.verdicts
        return tuple(names[i] for i in np.flatnonzero(verdicts == ParameterVerdict.NOT_DETERMINED))

    @property
    def covariance(self) -> Float[np.ndarray, "free free"]:
        """The covariance matrix of the parameters in `names`.

        Where a standard error is infinite, so is the diagonal, and the rest is NaN.
        """
        return self._analysis.uncertainty.covariance()

    @property
    def correlation(self) -> Float[np.ndarray, "free free"]:
        """The correlation matrix of the parameters in `names`.

        Where a standard error is infinite, the entries off the diagonal are NaN.
        """
        return self._analysis.uncertainty.correlation()

    @property
    def residuals(self) -> PyTree:
        """Predicted less observed, shaped like `observed`, with NaN at its gaps."""
        record = self._analysis.record
        residuals = flat(record.observed)
        residuals[record.objective.rows] = record.predicted - record.objective.observed
        return shaped_like(record.observed, residuals)

    @property
    def systematic(self) -> bool:
        """Whether the residuals run in waves that noise would not make, as under a wrong model."""
        return self._analysis.wave_correlation > 0

    @property
    def aic(self) -> float:
        """Akaike's information criterion, 2k − 2 ln L. An estimated noise counts among the k."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, k ln m − 2 ln L, for m measurements."""
        return self._criterion(np.log(self._analysis.problem.num_data))

    def _criterion(self, penalty: float) -> float:
        objective, point = self._analysis.problem.objective, self._analysis.point
        count = len(point.values) + (not objective.is_noise_known)
        with np.errstate(all="ignore"):
            return float(penalty * count - 2 * objective.log_likelihood(point.predicted))

    @property
    def log_likelihood(self) -> Callable[[Params], Array]:
        """The JAX function from parameters to the logarithm of the measurements' density.

        It is −∞ outside the ranges and bounds, and where a solve fails. It has no priors. Without
        `sigma`, the noise takes its most likely value.
        """
        return self._analysis.log_likelihood

    def interval(self, name: str, level: float = 0.95) -> tuple[Any, Any]:
        """Return the ends of a parameter's confidence interval, by profile likelihood.

        They keep to its range, so one may be 0 or infinite. For an array they are arrays.
        """
        ends = self._analysis.interval(self._analysis.problem.unknowns.places(name), level)
        low, high = np.moveaxis(ends, -1, 0)
        return (low, high) if low.ndim else (float(low), float(high))

    def propagate(self, f: Callable[[Params], PyTree]) -> tuple[PyTree, PyTree]:
        """Return `f(params)`, any pytree of arrays, and its standard error to first order.

        The error is finite for all that the data determine, even if single parameters are not.
        """
        uncertainty, unknowns = self._analysis.uncertainty, self._analysis.problem.unknowns
        model = Model(lambda params: jax.tree.map(float_array, f(params)), unknowns)
        values, jacobian = model.linearise(unknowns.start)
        typed = lambda array, like: jnp.asarray(array.astype(like.dtype))
        shaped = lambda vector: jax.tree.map(typed, shaped_like(model.shapes, vector), model.shapes)
        return shaped(values), shaped(uncertainty.propagate(jacobian))

    def shift(self, other_predict: Callable[[Params], PyTree], relative: bool = False) -> Params:
        """Return how far the parameters would move under another model, such as a finer mesh.

        That is evaluated once, and its difference from `predict` taken as constant. With `relative`
        the shifts are in standard errors.
        """
        analysis, unknowns = self._analysis, self._analysis.problem.unknowns
        other = Model(other_predict, unknowns)
        for shape, given, name in matched_parts(analysis.record.observed, other.shapes, "result"):
            if getattr(given, "shape", None) != shape:
                raise ValueError(
                    f"other_predict's {name} must have the shape {shape}, as predict's."
                )
        moves = analysis.refitted(other) - unknowns.start
        if relative:
            with np.errstate(divide="ignore"):
                moves /= np.where(moves, analysis.uncertainty.standard_errors(), 1)
        return unknowns.zero_filled(moves)

    def coverage_factor(self, level: float = 0.95) -> float:
        """Return how many standard errors a linear interval at `level` reaches to either side.

        It is Student's t where the noise was estimated from the residuals.
        """
        return self._analysis.coverage_factor(level)

    def _summary(self) -> list[tables.TextOrTable]:
        analysis, outcome = self._analysis, "converged" if self.converged else "did NOT converge"
        freedom = max(round(analysis.problem.freedom(analysis.point)), 0)
        return [
            f"The fit {outcome} in {self.steps} steps. Chi-squared is {self.chi_squared:.6g}, "
            f"with {freedom} degrees of freedom.",
            summary.parameter_table(self.params, self.std, analysis),
            *summary.remarks_on_parameters(analysis),
            *summary.remarks_on_data(analysis, self.chi_squared, freedom),
        ]

    def _has_summary(self) -> bool:
        """Return False for a result that was built by hand, traced or stacked with others."""
        return self._record is not None and isinstance(self.steps, int)

    def __repr__(self) -> str:
        return tables.as_text(self._summary()) if self._has_summary() else summarise(self)

    def _repr_html_(self) -> str | None:
        return tables.as_html(self._summary()) if self._has_summary() else None
