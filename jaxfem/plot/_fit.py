"""Draw a fit beside its data, with its confidence band and residuals."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .._fitting import FitResult
from .._io import FlowCurve, Measurements
from .._rheology import ViscosityLaw
from ._axes import Axes, legend, new_axes
from ._comparison import DataSet, along_curves, at_data

_DOTS: dict[str, Any] = {"fmt": "o", "markersize": 4, "markerfacecolor": "none", "elinewidth": 0.7}
_GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 0.6, "zorder": 1}


def fit(
    result: FitResult,
    observed: FlowCurve | Measurements | PyTree,
    *,
    predict: Callable[..., PyTree] | None = None,
    sigma: PyTree | None = None,
    x: PyTree | None = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fit with its confidence intervals at `level`, and its residuals in axes beneath.

    A `FlowCurve`, or a dictionary of them, is drawn log–log with the fitted law. Other data are
    drawn against `x` with the curve `predict(params, x)` or, without `x`, against the
    `predict(params)` that was fitted. With `sigma`, residuals are in units of it.
    """
    if not isinstance(result, FitResult):
        raise TypeError(f"result must be what jaxfem.fit returns, not a {type(result).__name__}.")
    is_curve = lambda node: isinstance(node, FlowCurve)
    curves = [each for each in jax.tree.leaves(observed, is_curve) if is_curve(each)]
    if curves:
        x = jax.tree.map(lambda curve: curve.shear_rate, observed, is_leaf=is_curve)
        observed = jax.tree.map(lambda curve: curve.viscosity, observed, is_leaf=is_curve)
        if isinstance(result.params, ViscosityLaw):
            predict = predict or jax.tree.map
    predict = _checked_predict(predict, ["params"] if x is None else ["params", "x"])

    if isinstance(observed, Measurements):
        sigma = observed.sigma if sigma is None else sigma
        (whole,) = at_data(result, predict, observed.value, sigma, level)
        rows = {letter: observed.quantity == letter for letter in dict.fromkeys(observed.quantity)}
        sets = [whole.part(letter, mask) for letter, mask in rows.items()]
    elif x is None:
        sets = at_data(result, predict, observed, sigma, level)
    else:
        sets = along_curves(result, predict, x, observed, sigma, level, logarithmic=bool(curves))

    ax = ax or new_axes((5.5, 4.8))
    below = _residual_axes(ax)
    if curves:
        ax.set(xscale="log", yscale="log", ylabel="viscosity (Pa·s)")
        below.set_xlabel("shear rate (1/s)")
        sets[0] = sets[0]._replace(name=sets[0].name or curves[0].name)
    else:
        ax.set_ylabel("predicted" if x is None else "y")
        below.set_xlabel("observed" if x is None else "x")
    unit = " / σ" if sigma is not None else " (%)" if curves else ""
    below.set_ylabel(f"residual{unit}")
    for each in sets:
        percent = each.predicted[0] / 100
        scale = percent if curves and sigma is None else each.sigma
        _draw(ax, below, each, scale, with_sigma=sigma is not None)
    _add_legend(ax, level, sets[0].curve is not None)
    return ax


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


def _draw(ax: Axes, below: Axes, data: DataSet, scale: np.ndarray, with_sigma: bool) -> None:
    from matplotlib.collections import LineCollection, PolyCollection

    colour, (fitted, low, high) = f"C{len(ax.containers)}", data.predicted
    dots = {**_DOTS, "color": colour, "label": data.name or "data"}
    # Intervals set no limits, since they may be vast.
    if data.curve is None:
        ax.errorbar(data.x, fitted, **dots)
        bars = np.stack([np.c_[data.x, low], np.c_[data.x, high]], 1)
        ax.add_collection(LineCollection(list(bars), color=colour, alpha=0.5), autolim=False)
        ax.axline((data.x[0], data.x[0]), slope=1, **_GUIDE)
    else:
        line, (curve, low, high) = data.curve
        ax.errorbar(data.x, data.observed, data.sigma if with_sigma else None, **dots)
        ax.plot(line, curve, color=colour, linewidth=1.2)
        band = np.r_[np.c_[line, low], np.c_[line, high][::-1]]
        ax.add_collection(PolyCollection([band], color=colour, alpha=0.25, lw=0), autolim=False)
    below.errorbar(data.x, (data.observed - fitted) / scale, **dots)
    reach = 1.15 * np.abs(below.dataLim.intervaly).max() or 1
    below.set_ylim(-reach, reach)


def _add_legend(ax: Axes, level: float | None, has_curve: bool) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    colour = "C0" if len(ax.containers) == 1 else "0.3"
    entries: list[tuple[Any, Any]] = [(each, each.get_label()) for each in ax.containers]
    if has_curve:
        entries.append((Line2D([], [], color=colour, linewidth=1.2), "fit"))
    if level is not None:
        bar = Line2D([], [], color=colour, alpha=0.5, marker="|", ms=10, mew=1.5, linestyle="")
        band = Patch(color=colour, alpha=0.25, linewidth=0)
        entries.append((band if has_curve else bar, f"{100 * level:g}% confidence"))
    legend(ax, *zip(*entries, strict=True), fontsize="small", ncols=len(entries) // 9 + 1)
