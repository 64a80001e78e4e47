"""Compute what the figure of a fit shows: data, predictions and their confidence intervals."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .._fitting import FitResult, flatten

_CURVE_POINTS = 200


class DataSet(NamedTuple):
    """A set pairs data with predictions, whose rows are the value and its confidence limits."""

    name: str
    x: np.ndarray
    observed: np.ndarray
    sigma: np.ndarray
    predicted: np.ndarray
    curve: tuple[np.ndarray, np.ndarray] | None = None  # a finer x, and the prediction there

    def part(self, name: str, rows: np.ndarray) -> "DataSet":
        return DataSet(
            name, self.x[rows], self.observed[rows], self.sigma[rows], self.predicted[:, rows]
        )


def at_data(
    result: FitResult,
    predict: Callable[[Any], PyTree],
    observed: PyTree,
    sigma: PyTree | None,
    level: float | None,
) -> list[DataSet]:
    """Return a data set for each array that `predict` gives, with the observations as its `x`."""
    shapes, parts = _intervals(result, predict, level, logarithmic=False)
    paths = [path for path, _ in jax.tree.leaves_with_path(shapes)]
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]
    ends = np.cumsum([part.shape[1] for part in parts])[:-1]
    flat = flatten(shapes, observed, 1 if sigma is None else sigma)
    values, sigmas = (np.split(each, ends) for each in flat)
    return list(map(DataSet, names, values, values, sigmas, parts))


def along_curves(
    result: FitResult,
    predict: Callable[[Any, PyTree], PyTree],
    x: PyTree,
    observed: PyTree,
    sigma: PyTree | None,
    level: float | None,
    logarithmic: bool,
) -> list[DataSet]:
    """Return a data set for each array in `x`, with the predicted curve on a finer grid."""
    is_numbers = lambda x: isinstance(x, list | tuple) and all(isinstance(n, Real) for n in x)
    x = jax.tree.map(lambda each: np.asarray(each, float), x, is_leaf=is_numbers)
    sets = at_data(result, lambda params: predict(params, x), observed, sigma, None)
    if [each.shape for each in jax.tree.leaves(x)] != [each.observed.shape for each in sets]:
        raise ValueError("x must have one number for each observed value, in 1D arrays.")
    fine = jax.tree.map(lambda each: _curve_points(each.min(), each.max(), logarithmic), x)
    _, curves = _intervals(result, lambda params: predict(params, fine), level, logarithmic)
    rows = zip(sets, jax.tree.leaves(x), jax.tree.leaves(fine), curves, strict=True)
    return [each._replace(x=coarse, curve=(line, curve)) for each, coarse, line, curve in rows]


def _curve_points(low: float, high: float, logarithmic: bool) -> np.ndarray:
    """Return points for a curve, spaced geometrically if they span decades, to suit a log axis."""
    geometric = logarithmic or 0 < 10 * low < high
    return (np.geomspace if geometric else np.linspace)(low, high, _CURVE_POINTS)


def _intervals(
    result: FitResult, f: Callable[[Any], PyTree], level: float | None, logarithmic: bool
) -> tuple[PyTree, list[np.ndarray]]:
    """Return the shapes of `f`, and its values with their confidence limits at `level`."""
    if level is None:
        values = jax.tree.map(jnp.asarray, f(result.params))
        errors, factor = jax.tree.map(np.zeros_like, values), 1
    else:
        (values, errors), factor = result.propagate(f), result.coverage_factor(level)
    # On a logarithmic axis the limits are symmetric in the logarithm, and so stay positive.
    parts = []
    for value, error in zip(*map(jax.tree.leaves, (values, errors)), strict=True):
        value, reach = np.ravel(value).astype(float), factor * np.ravel(error).astype(float)
        # What the data do not determine reaches off the figure.
        if logarithmic:
            ratio = np.exp(np.minimum(reach / value, 50))
            parts.append(np.stack([value, value / ratio, value * ratio]))
        else:
            reach = np.minimum(reach, 1e3 * (abs(value).max() or 1))
            parts.append(np.stack([value, value - reach, value + reach]))
    return jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), values), parts
