"""Fit any pytree of parameters to measurements."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

import equinox as eqx
from jaxtyping import PyTree
from tqdm import tqdm

from .._tracing import is_concrete
from . import trust_region
from .convergence import acceptable, decrement, settle_on_bounds
from .history import History
from .problem import Point, Problem
from .uncertainty import standard_errors
from .unknowns import Unknowns

if TYPE_CHECKING:
    from optax import GradientTransformation

Params = TypeVar("Params")


class FitResult(eqx.Module, Generic[Params]):
    """The best parameters and their standard errors, both shaped like `initial`.

    An error is 0 for a fixed parameter, and infinite for one that the data do not determine.
    `chi_squared` is the sum of the squared residuals, each divided by its sigma if given.
    """

    params: Params
    std: Params
    converged: bool
    chi_squared: float
    steps: int


def fit(
    predict: Callable[[Params], PyTree],
    initial: Params,
    observed: PyTree,
    sigma: PyTree | None = None,
    fixed: str | Iterable[str] = (),
    optimizer: "GradientTransformation | None" = None,
    *,
    throw: bool = True,
    max_steps: int | None = None,
    progress: bool = False,
) -> FitResult[Params]:
    """Find the parameters for which `predict(params)` is nearest to `observed`.

    Every number in `initial` is varied, within its declared range, unless `fixed` names its field
    or key. A given `sigma` is absolute; without it the noise is estimated from the residuals.
    The method is a trust region of up to 200 steps, or any Optax `optimizer` for up to 10,000.
    A step at which `predict` fails or gives NaN is rejected. A fit that does not converge raises,
    or with `throw=False` returns the best point that it found.
    """
    if max_steps is None:
        max_steps = 200 if optimizer is None else 10_000
    _check_options(optimizer, max_steps)
    _check_concrete((initial, observed, sigma))
    unknowns = Unknowns(initial, fixed)
    problem = Problem(predict, unknowns, observed, 1.0 if sigma is None else sigma)
    _check_concrete(problem.residuals)
    if optimizer is None and problem.num_data < len(unknowns.start):
        raise ValueError(
            f"There are fewer measurements ({problem.num_data}) than unknowns "
            f"({len(unknowns.start)}). Add measurements, or hold some parameters in `fixed`."
        )
    with tqdm(desc="fit", unit=" steps", disable=not progress) as bar:
        history = History(max_steps, bar)
        start = problem.start()
        point = _minimise(problem, start, history, optimizer)
    converged = bool(decrement(problem, point) <= acceptable(problem, point.chi_squared))
    if throw and not converged:
        raise RuntimeError(
            f"The fit did not converge in {history.steps} steps; χ² is {point.chi_squared:.6g}. "
            f"{history.advice()} With throw=False the best point so far is returned."
        )
    point = settle_on_bounds(problem, point, start)
    std = unknowns.spread(standard_errors(problem, point, estimate_noise=sigma is None))
    return FitResult(
        unknowns.params(point.values), std, converged, point.chi_squared, history.steps
    )


def _minimise(
    problem: Problem, start: Point, history: History, optimizer: "GradientTransformation | None"
) -> Point:
    if optimizer is None:
        return trust_region.minimise(problem, start, history)
    from . import descent  # Optax is slow to import

    return descent.minimise(problem, start, history, optimizer)


def _check_options(optimizer: object, max_steps: int) -> None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be None or an Optax optimiser such as optax.adam(0.05), "
            f"not {optimizer!r}."
        )
    if not max_steps >= 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps!r}.")


def _check_concrete(values: PyTree) -> None:
    if not is_concrete(values):
        raise ValueError("fit runs from Python, so call it outside jit, vmap and grad.")
