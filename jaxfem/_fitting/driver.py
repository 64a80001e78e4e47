"""Fit any pytree of parameters to measurements."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import PyTree

from .._tracing import is_concrete
from .convergence import acceptable_decrement, decrement, draw_back_runaways, settle_on_bounds
from .history import History
from .problem import LeastSquares, Point
from .result import FitResult, Params
from .summary import Findings
from .uncertainty import estimate_uncertainty
from .unknowns import Bounds, Unknowns
from .verdicts import judge

if TYPE_CHECKING:
    from optax import GradientTransformation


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
) -> FitResult[Params]:
    """Find the parameters for which `predict(params)` is nearest to `observed`.

    Every number in `initial` is varied, within its declared range, unless `fixed` names its field
    or key; `bounds` maps such names to narrower ranges. Several data sets are a pytree of arrays.
    A given `sigma` is absolute; without it the noise is estimated from the residuals.
    The method is a trust region of up to 200 steps, or any Optax `optimizer` for up to 10,000.
    A step at which `predict` fails or gives NaN is rejected. A fit that does not converge raises,
    or with `throw=False` returns the best point that it found.
    """
    from tqdm import tqdm

    if max_steps is None:
        max_steps = 200 if optimizer is None else 10_000
    _check_options(optimizer, max_steps)
    if isinstance(fixed, Mapping):
        raise TypeError("fixed takes names, not a dictionary. Set their values in `initial`.")
    if callable(observed):
        raise TypeError("The order is fit(predict, initial, observed): the data come third.")
    _check_concrete((initial, observed, sigma))
    fixed = (fixed,) if isinstance(fixed, str) else tuple(map(str, fixed))
    unknowns = Unknowns(initial, fixed, bounds)
    problem = LeastSquares(predict, unknowns, observed, 1.0 if sigma is None else sigma)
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
    converged = bool(decrement(problem, point) <= acceptable_decrement(problem, point.chi_squared))
    if throw and not converged:
        raise RuntimeError(
            f"The fit did not converge in {history.steps} steps; χ² is {point.chi_squared:.6g}. "
            f"{history.advice()} With throw=False the best point so far is returned."
        )
    point = settle_on_bounds(problem, draw_back_runaways(problem, point, start), start)
    findings = _assess(problem, point, estimate_noise=sigma is None)
    params = unknowns.params(point.values)
    std = unknowns.zero_filled(findings.uncertainty.standard_errors())
    return FitResult(params, std, converged, point.chi_squared, history.steps, findings, fixed)


def _assess(problem: LeastSquares, point: Point, estimate_noise: bool) -> Findings:
    uncertainty = estimate_uncertainty(problem, point, estimate_noise)
    names, sizes = zip(*problem.parts, strict=True)
    parts = zip(names, np.split(point.residuals, np.cumsum(sizes)[:-1]), strict=True)
    data_sets = [{name: (len(part), float(part @ part))} for name, part in parts]
    verdicts = judge(problem.unknowns, point.values, uncertainty)
    return Findings(uncertainty, verdicts, data_sets, estimate_noise)


def _minimise(
    problem: LeastSquares,
    start: Point,
    history: History,
    optimizer: "GradientTransformation | None",
) -> Point:
    if optimizer is None:
        from . import trust_region  # SciPy's optimisers and Optax are slow to import

        return trust_region.minimise(problem, start, history)
    from . import descent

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
