"""Draw a fit beside its data, with its confidence band and residuals."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .._fitting import FitResult, checked_observed, flat, shaped_like
from .._io import FlowCurve, Measurements
from .._rheology import ViscosityLaw
from . import _comparison as comparison
from ._axes import Axes, legend, new_axes
from ._comparison import DataSet, Predictions, spans_decades

_DOTS: dict[str, Any] = {"fmt": "o", "markersize": 4, "markerfacecolor": "none", "elinewidth": 0.7}
_GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 0.6, "zorder": 1}
_SIZE = 5.5, 4.8
_NAME_WIDTH, _NAME_LINES = 36, 4


def fit(
    result: FitResult,
    observed: FlowCurve | Measurements | PyTree = None,
    *,
    predict: Callable[..., PyTree] | None = None,
    sigma: PyTree | None = None,
    x: PyTree | None = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """Draw a fit with its confidence intervals at `level`, and its residuals in axes beneath.

    A `FlowCurve`, or a dictionary of them, is drawn log–log with the fitted law. Other data are
    drawn against `x` with the curve `predict(params, x)` or, without `x`, against
    `predict(params)`. By default, data and predictions are the fit's own, and nothing is solved.
    With `sigma`, residuals are in units of it. Fits with a `label` can share `ax`, and their data.
    """
    if not isinstance(result, FitResult):
        raise TypeError(f"result must be what jaxfem.fit returns, not a {type(result).__name__}.")
    is_curve = lambda node: isinstance(node, FlowCurve)
    curves = [each for each in jax.tree.leaves(observed, is_curve) if is_curve(each)]
    letters = observed.quantity if isinstance(observed, Measurements) else None
    if curves:
        x = jax.tree.map(lambda curve: curve.shear_rate, observed, is_leaf=is_curve)
        observed = jax.tree.map(lambda curve: curve.viscosity, observed, is_leaf=is_curve)
    elif isinstance(observed, Measurements):
        observed, sigma, x = observed.value, observed.sigma if sigma is None else sigma, None
    elif observed is None:
        observed, sigma = _own_data(result, sigma)
    x = comparison.checked_x(x)
    known, more = _predicted(result, observed, predict, x, level, is_flow_curve=bool(curves))
    sets = comparison.at_data(known, observed, sigma)
    if x is not None:
        sets = comparison.along_curves(sets, known, x, more, logarithmic=bool(curves))
    if letters is not None:
        sets = [sets[0].part(letter, letters == letter) for letter in dict.fromkeys(letters)]
    if curves:
        sets[0] = sets[0]._replace(name=sets[0].name or curves[0].name)
    sets = [each.part(each.name, ~np.isnan(each.observed)) for each in sets]

    ax = ax or new_axes(_SIZE)
    below = _residual_axes(ax)
    is_relative = _set_axes(ax, below, sets, bool(curves), with_sigma=sigma is not None)
    for each in filter(lambda each: len(each.x), sets):
        scale = each.predicted[0] / 100 if is_relative else each.sigma
        name = label and (f"{label}, {each.name}" if len(sets) > 1 else str(label))
        _draw(ax, below, each, scale, sigma is not None, name)
    _add_legend(ax, level)
    return ax


def _named_axes(name: str) -> Axes:
    """Return axes for a fit, in place of what the figure of that name has shown so far."""
    return new_axes(_SIZE, name)


def _own_data(result: FitResult, sigma: PyTree | None) -> tuple[PyTree, PyTree | None]:
    """Return what was fitted, with the fit's `sigma` unless another is given."""
    observed, objective = result._analysis.record.observed, result._analysis.problem.objective
    if sigma is None and objective.is_noise_known and objective.weights.ndim == 1:
        own = np.ones(flat(observed).size)
        own[objective.rows] = 1 / objective.weights
        return observed, shaped_like(observed, own)
    return observed, sigma


def _predicted(
    result: FitResult, observed: PyTree, predict: Any, x: PyTree, level: Any, is_flow_curve: bool
) -> tuple[Predictions, Callable[[PyTree], Predictions] | None]:
    """Return the predictions for the data, and a function for those at other x if there is one."""
    if predict is None and is_flow_curve and isinstance(result.params, ViscosityLaw):
        at = lambda x: comparison.law_predictions(result, x, level)
        return at(x), at
    if predict is None and not is_flow_curve and _is_fitted(result, observed):
        return comparison.fitted_predictions(result, level), None
    checked = _checked_predict(predict, ["params"] if x is None else ["params", "x"])
    if x is None:
        return comparison.predictions(result, checked, level), None
    at = lambda x: comparison.predictions(result, lambda params: checked(params, x), level)
    return at(x), at


def _is_fitted(result: FitResult, observed: PyTree) -> bool:
    own = result._analysis.record.observed
    try:
        return np.array_equal(flat(checked_observed(own, observed)), flat(own), equal_nan=True)
    except ValueError:
        return False


def _set_axes(
    ax: Axes, below: Axes, sets: list[DataSet], are_curves: bool, with_sigma: bool
) -> bool:
    """Name and scale the axes, and return whether the residuals are to be relative."""
    x, has_curve = np.concatenate([each.x for each in sets]), sets[0].curve is not None
    y = np.concatenate([values for each in sets for values in (each.observed, each.predicted[0])])
    is_log_y = are_curves or spans_decades(y)
    if are_curves or (spans_decades(x) if has_curve else is_log_y):
        ax.set_xscale("log")
    if is_log_y:
        ax.set_yscale("log")
    names = ("x", "y") if has_curve else ("observed", "predicted")
    names = ("shear rate (1/s)", "viscosity (Pa·s)") if are_curves else names
    below.set_xlabel(names[0])
    ax.set_ylabel(names[1])
    below.set_ylabel("residual" + (" / σ" if with_sigma else " (%)" if is_log_y else ""))
    return is_log_y and not with_sigma


def _checked_predict(predict: Any, arguments: list[str]) -> Callable[..., PyTree]:
    try:
        inspect.signature(predict).bind(*arguments)
    except TypeError:
        raise TypeError(
            f"Pass predict({', '.join(arguments)}), which gives the values that were observed."
        ) from None
    return predict


def _residual_axes(ax: Axes) -> Axes:
    """Return the axes for residuals, which take the lowest quarter of `ax` on the first call."""
    place = ax.get_subplotspec()
    if place is None:
        raise ValueError("ax must be a subplot, as from plt.subplots, to make room for residuals.")
    for other in ax.get_shared_x_axes().get_siblings(ax):
        if other.get_label() == "residuals" and other.get_gridspec() is ax.get_gridspec():
            return other
    rows = place.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.06)
    ax.set_subplotspec(rows[0])
    ax.tick_params("x", which="both", labelbottom=False)
    below = ax.figure.add_subplot(rows[1], sharex=ax, label="residuals")
    below.axhline(0, **_GUIDE)
    return below


def _is_drawn(ax: Axes, data: DataSet) -> bool:
    points = np.c_[data.x, data.observed]
    return any(np.array_equal(each[0].get_xydata(), points) for each in ax.containers)


def _draw(
    ax: Axes, below: Axes, data: DataSet, scale: np.ndarray, with_sigma: bool, label: str | None
) -> None:
    from matplotlib.collections import LineCollection, PolyCollection

    colour, (fitted, low, high) = f"C{len(below.containers)}", data.predicted
    dots: dict[str, Any] = {**_DOTS, "color": colour, "label": data.name or "data"}
    # Intervals set no limits, since they may be vast.
    if data.curve is None:
        dots["label"] = label or dots["label"]
        ax.errorbar(data.x, fitted, **dots)
        bars = np.stack([np.c_[data.x, low], np.c_[data.x, high]], 1)
        ax.add_collection(LineCollection(list(bars), color=colour, alpha=0.5), autolim=False)
        ax.plot(*[[data.x.min(), data.x.max()]] * 2, **_GUIDE)
    else:
        line, (curve, low, high) = data.curve
        if not _is_drawn(ax, data):
            # Data that several laws may share take none's colour.
            shared: Any = dots | {"color": "0.2"} if label and not ax.containers else dots
            ax.errorbar(data.x, data.observed, data.sigma if with_sigma else None, **shared)
        ax.plot(line, curve, color=colour, linewidth=1.2, label=label or "fit", gid="fit")
        band = np.r_[np.c_[line, low], np.c_[line, high][::-1]]
        ax.add_collection(PolyCollection([band], color=colour, alpha=0.25, lw=0), autolim=False)
    below.errorbar(data.x, (data.observed - fitted) / scale, **dots)
    reach = 1.15 * np.abs(below.dataLim.intervaly).max() or 1
    below.set_ylim(-reach, reach)


def _wrapped(name: str) -> str:
    if len(name) <= _NAME_WIDTH:
        return name
    return textwrap.fill(name, _NAME_WIDTH, max_lines=_NAME_LINES, placeholder=" …")


def _add_legend(ax: Axes, level: float | None) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    lines = [line for line in ax.lines if line.get_gid() == "fit"]
    colour = "C0" if max(len(ax.containers), len(lines)) == 1 else "0.3"
    named = [*ax.containers, *(line for line in lines if line.get_label() != "fit")]
    entries: list[tuple[Any, str]] = [(each, _wrapped(str(each.get_label()))) for each in named]
    if any(line.get_label() == "fit" for line in lines):
        entries.append((Line2D([], [], color=colour, linewidth=1.2), "fit"))
    if level is not None:
        bar = Line2D([], [], color=colour, alpha=0.5, marker="|", ms=10, mew=1.5, linestyle="")
        band = Patch(color=colour, alpha=0.25, linewidth=0)
        entries.append((band if lines else bar, f"{100 * level:g}% confidence"))
    is_short = max(len(name) for _, name in entries) < _NAME_WIDTH / 2
    columns = len(entries) // 9 + 1 if is_short else 1
    legend(ax, *zip(*entries, strict=True), fontsize="small", ncols=columns)
