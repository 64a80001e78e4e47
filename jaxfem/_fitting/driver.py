"""Fit any pytree of parameters to measurements."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .._checks import is_count
from .._tracing import is_concrete
from .analysis import Analysis, Record, in_rows
from .convergence import acceptable_decrement, decrement, draw_back_runaways, settle_on_bounds
from .history import History
from .model import Model
from .objective import Objective
from .observations import checked_observed
from .problem import LeastSquares, Point
from .result import FitResult, Params
from .search import ranked, search_from_all
from .unknowns import Bounds, Unknowns, checked_fixed

if TYPE_CHECKING:
    from optax import GradientTransformation

# Beyond either, a fit by Optax forms no Jacobian. Beyond ten times the second, none can.
_MOST_UNKNOWNS, _MOST_ENTRIES = 30_000, 10**8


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
    bounds: Bounds | None = None,
    loss: Literal["squares", "huber", "cauchy"] = "squares",
    covariance: PyTree | None = None,
    priors: Mapping[str, tuple[Any, Any]] | None = None,
    starts: int = 1,
) -> FitResult[Params]:
    """Find the parameters for which `predict(params)` is nearest to `observed`.

    Every number in `initial` is varied, within its declared range, unless `fixed` names its field
    or key. `bounds` maps such names to narrower ranges, and `priors` to pairs (mean, std).
    Several data sets are a pytree of arrays, and NaN marks a gap. `sigma` or `covariance` states
    the noise; without them it is estimated. The losses "huber" and "cauchy" resist outliers.

    The method is a trust region of up to 200 steps, or any Optax `optimizer` for up to 10,000. It
    searches from `initial` and `starts` − 1 other points. A step at which `predict` fails or gives
    NaN is rejected. A fit that does not converge raises, or with `throw=False` returns its best
    point. Whatever ends a fit early, Ctrl-C too, carries that point as its `result`.
    """
    if max_steps is None:
        max_steps = 200 if optimizer is None else 10_000
    _check_options(optimizer, max_steps, starts)
    if callable(observed):
        raise TypeError("The order is fit(predict, initial, observed): the data come third.")
    _check_concrete((initial, observed, sigma, covariance))
    fixed = checked_fixed(fixed)
    unknowns = Unknowns(initial, fixed, bounds)
    model = Model(predict, unknowns)
    _check_concrete(model.function)
    observed = checked_observed(model.shapes, observed)
    objective = Objective.of(observed, sigma, covariance, unknowns.priors(priors), loss)
    problem = _pose(model, objective, unknowns, has_optimizer=optimizer is not None)

    with (
        _progress_bar(progress) as bar,
        _keeping_best(history := History(max_steps, bar), unknowns),
    ):
        problem, ends, converged = _minimise(problem, model, optimizer, starts, history)
    result = _result(problem, ends, observed, converged, history.steps, fixed)
    result._analysis.model = model
    if throw and not converged:
        error = RuntimeError(
            f"The fit did not converge in {history.steps} steps; χ² is {result.chi_squared:.6g}. "
            f"{history.advice()} With throw=False the best point so far is returned."
        )
        vars(error)["result"] = result
        raise error
    if jax.process_count() > 1:
        _ = result._analysis.intervals  # every process must join their solves, though one prints
    return result


def _pose(
    model: Model, objective: Objective, unknowns: Unknowns, has_optimizer: bool
) -> LeastSquares:
    data, count, priors = len(objective.rows), len(unknowns.start), len(objective.priors.indices)
    if not has_optimizer and data + priors < count:
        raise ValueError(
            f"There are fewer measurements ({data}) than unknowns ({count}). Add measurements or "
            "priors, or hold some parameters in `fixed`."
        )
    if not has_optimizer and data * count > 10 * _MOST_ENTRIES:
        raise ValueError(
            f"The Jacobian of {data:,} measurements by {count:,} unknowns is too large. Pass an "
            "`optimizer` such as optax.lbfgs(), which needs none."
        )
    if objective.needs_scale and not objective.is_noise_known and data <= count:
        raise ValueError(
            "Priors and robust losses depend on the noise, and no measurement is left over to "
            "estimate it from. Give `sigma`."
        )
    has_jacobian = not has_optimizer or (count <= _MOST_UNKNOWNS and data * count <= _MOST_ENTRIES)
    eps = max(unknowns.eps, float(jnp.finfo(model.dtype).eps))
    linearise = in_rows(model, objective, has_jacobian)
    return LeastSquares(linearise, objective, unknowns, eps, has_jacobian)


def _minimise(
    problem: LeastSquares, model: Model, optimizer: Any, starts: int, history: History
) -> tuple[LeastSquares, list[Point], bool]:
    """Return the problem at its final scale, each start's end, and whether the best converged."""
    start, remaining = problem.start(), decrement
    history.best = start.values, start.cost
    if optimizer is None:
        rows = problem.objective.rows
        batch = lambda values: [each[:, rows] for each in model.linearise_batch(values)]
        ends = search_from_all(problem, start, starts, batch, history)
    else:
        from .descent import OptaxSearch  # Optax is slow to import

        search = OptaxSearch(problem, model, start, optimizer)
        ends = search.from_all(starts, history)
        remaining = decrement if problem.has_jacobian else search.decrement
    problem, (best, *others) = ranked(ends)
    converged = bool(remaining(problem, best) <= acceptable_decrement(problem, best.cost))
    if problem.has_jacobian:
        best = settle_on_bounds(problem, draw_back_runaways(problem, best), start)
    return problem, [best, *others], converged


def _result(
    problem: LeastSquares,
    ends: list[Point],
    observed: PyTree,
    converged: bool,
    steps: int,
    fixed: tuple[str, ...],
) -> FitResult:
    best, unknowns, objective = ends[0], problem.unknowns, problem.objective
    params, rises = unknowns.params(best.values), np.array([end.cost - best.cost for end in ends])
    minima, limits = np.array([end.values for end in ends]), (unknowns.lower, unknowns.upper)
    record = Record(observed, objective, *best[1:3], *limits, problem.eps, rises, minima)
    analysis = Analysis(record, params, fixed, converged)
    errors = analysis.uncertainty.standard_errors() if problem.has_jacobian else np.nan * minima[0]
    chi_squared = float(np.sum(objective.misfit(best.predicted) ** 2))
    std = unknowns.zero_filled(errors)
    result = FitResult(params, std, converged, chi_squared, steps, record, fixed)
    vars(result)["_analysis"] = analysis
    return result


@contextlib.contextmanager
def _keeping_best(history: History, unknowns: Unknowns) -> Iterator[None]:
    """Give an exception the best point so far, as a result without errors."""
    try:
        yield
    except BaseException as error:
        if history.best is not None:
            values, cost = history.best
            std = unknowns.zero_filled(np.nan * values)
            result = FitResult(unknowns.params(values), std, False, cost, history.steps)
            vars(error)["result"] = result
            error.add_note(
                "The best point so far is this exception's `result`; in a notebook, that is "
                f"sys.last_value.result. A new fit can start from its params.\n{result}"
            )
        raise


def _progress_bar(is_shown: bool) -> Any:
    if not is_shown:
        return contextlib.nullcontext()
    from tqdm import tqdm

    return tqdm(desc="fit", unit=" steps")


def _check_options(optimizer: object, max_steps: int, starts: int) -> None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be None or an Optax optimiser such as optax.adam(0.05), "
            f"not {optimizer!r}."
        )
    if not max_steps >= 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps!r}.")
    if not is_count(starts, 1):
        raise ValueError(f"starts must be a positive integer, not {starts!r}.")


def _check_concrete(values: PyTree) -> None:
    if not is_concrete(values):
        raise ValueError("fit runs from Python, so call it outside jit, vmap and grad.")
