"""Check measurements against the prediction, and lay them out like it."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .._devices import on_host


def _children(node: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    return {jax.tree_util.keystr(path): child for path, child in pairs if path}


def _matched_parts(
    shapes: PyTree, given: PyTree, name: str
) -> Iterator[tuple[tuple[int, ...], Any, str]]:
    """Yield each predicted array's shape, the part of `given` that belongs to it, and its name."""
    if isinstance(shapes, jax.ShapeDtypeStruct):
        yield shapes.shape, given, name
        return
    expected, parts = _children(shapes), _children(given)
    if not parts and np.ndim(given) == 0:
        parts = dict.fromkeys(expected, given)
    if set(parts) != set(expected):
        raise ValueError(
            f"{name} must have the prediction's parts, {', '.join(expected)}, "
            f"but it {'has ' + ', '.join(parts) if parts else 'is one array'}."
        )
    for key, child in expected.items():
        yield from _matched_parts(child, parts[key], name + key)


def _numbers(given: Any, name: str) -> np.ndarray:
    try:
        return np.ma.filled(np.ma.asarray(on_host(given), float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be an array of numbers, as the prediction is: {error}"
        ) from None


def _require(good: np.ndarray, array: np.ndarray, name: str, demand: str) -> None:
    if not good.all():
        index = [int(i) for i in np.unravel_index(good.argmin(), good.shape)]
        value = f"{array[tuple(index)]:g}".replace("nan", "NaN")
        raise ValueError(f"{name}{index or ''} is {value}, but must be {demand}.")


def _mismatch(array: np.ndarray, shape: tuple[int, ...], name: str) -> ValueError:
    return ValueError(f"{name} has shape {array.shape}, but the prediction has shape {shape}.")


def _observed(shape: tuple[int, ...], given: Any, name: str) -> np.ndarray:
    array = _numbers(given, name)
    _require(np.isfinite(array), array, name, "finite; leave out what was not measured")
    if array.shape not in (shape, ()):
        raise _mismatch(array, shape, name)
    return np.broadcast_to(array, shape).ravel()


def _sigma(shape: tuple[int, ...], given: Any, name: str) -> np.ndarray:
    array = _numbers(given, name)
    _require(np.isfinite(array) & (array > 0), array, name, "positive and finite")
    try:
        return np.broadcast_to(array, shape).ravel()
    except ValueError:
        raise _mismatch(array, shape, name) from None


def flatten(shapes: PyTree, observed: PyTree, sigma: PyTree) -> tuple[np.ndarray, np.ndarray]:
    """Return `observed` and `sigma` as vectors, ordered like a prediction with these `shapes`."""
    if not sum(leaf.size for leaf in jax.tree.leaves(shapes)):
        raise ValueError("predict returned no numbers.")
    return (
        np.concatenate([_observed(*pair) for pair in _matched_parts(shapes, observed, "observed")]),
        np.concatenate([_sigma(*pair) for pair in _matched_parts(shapes, sigma, "sigma")]),
    )
