"""The result of a fit, with its standard errors and its printed summary."""

from collections.abc import Callable
from typing import Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from .._summary import summarise
from .._tracing import Snapshot, float_array
from . import summary
from .problem import Residuals, linearise
from .unknowns import Unknowns
from .verdicts import ParameterVerdict

Params = TypeVar("Params")


class FitResult(eqx.Module, Generic[Params]):
    """The parameters that `fit` found, and how far to trust them. Printing gives a summary.

    Attributes:
        params: The best parameters, shaped like `initial`.
        std: Their standard errors, shaped likewise: 0 for a fixed parameter, and infinite for one
            that the data say nothing about.
        converged: False only if `fit` was given `throw=False`.
        chi_squared: The sum of the squared residuals, each divided by its sigma if given.
        steps: How many the optimiser took.
    """

    params: Params
    std: Params
    converged: bool
    chi_squared: float
    steps: int
    _findings: summary.Findings = eqx.field(default=None)
    _fixed: tuple[str, ...] = eqx.field(static=True, default=())

    @property
    def names(self) -> tuple[str, ...]:
        """The free parameters, such as "blood.n" or "weights[2]", as `covariance` orders them."""
        return Unknowns(self.params, self._fixed).names

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The names of the parameters that the data do not determine."""
        verdicts = self._verdicts()
        return tuple(name for name in verdicts if verdicts[name] == ParameterVerdict.NOT_DETERMINED)

    @property
    def covariance(self) -> Float[np.ndarray, "free free"]:
        """The covariance matrix of the parameters in `names`.

        Where a standard error is infinite, so is the diagonal, and the rest is NaN.
        """
        return self._findings.uncertainty.covariance()

    @property
    def correlation(self) -> Float[np.ndarray, "free free"]:
        """The correlation matrix of the parameters in `names`.

        Where a standard error is infinite, the entries off the diagonal are NaN.
        """
        return self._findings.uncertainty.correlation()

    def propagate(self, f: Callable[[Params], PyTree]) -> tuple[PyTree, PyTree]:
        """Return `f(params)`, any pytree of arrays, and its standard error to first order.

        The error is finite for all that the data determine, even if single parameters are not.
        """
        unknowns = Unknowns(self.params, self._fixed)
        values = jnp.asarray(unknowns.start, unknowns.dtype)
        traced = Snapshot(lambda x: jax.tree.map(float_array, f(unknowns.params(x))), values)
        shapes = jax.eval_shape(traced.__call__, values)
        zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))
        result, jacobian = linearise(Residuals(traced, zeros, zeros + 1), values)
        errors = self._findings.uncertainty.propagate(np.asarray(jacobian, float))
        return unravel(result), unravel(jnp.asarray(errors, result.dtype))

    def coverage_factor(self, level: float = 0.95) -> float:
        """Return how many standard errors a confidence interval at `level` reaches to either side.

        It is Student's t where the noise was estimated from the residuals.
        """
        from scipy.special import ndtri, stdtrit

        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        freedom, tail = max(self._findings.uncertainty.freedom, 1), (1 + level) / 2
        return float(stdtrit(freedom, tail) if self._findings.noise_is_estimated else ndtri(tail))

    def _verdicts(self) -> dict[str, ParameterVerdict]:
        verdicts = map(ParameterVerdict, self._findings.verdicts.tolist())
        return dict(zip(self.names, verdicts, strict=True))

    def _summary(self) -> list[summary.TextOrTable]:
        findings, verdicts = self._findings, self._verdicts()
        outcome = "converged" if self.converged else "did NOT converge"
        return [
            f"The fit {outcome} in {self.steps} steps. Chi-squared is {self.chi_squared:.6g}, "
            f"with {findings.uncertainty.freedom} degrees of freedom.",
            summary.parameter_table(self.params, self.std, verdicts),
            *summary.remarks_on_parameters(verdicts, findings.uncertainty),
            *summary.remarks_on_data(findings, self.chi_squared),
        ]

    def _has_summary(self) -> bool:
        """Return False for a result that was built by hand, traced or stacked with others."""
        return self._findings is not None and isinstance(self.steps, int)

    def __repr__(self) -> str:
        return summary.as_text(self._summary()) if self._has_summary() else summarise(self)

    def _repr_html_(self) -> str | None:
        return summary.as_html(self._summary()) if self._has_summary() else None
