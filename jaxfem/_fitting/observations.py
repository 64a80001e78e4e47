"""Check measurements and their noise against the prediction, and lay them out like it."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import PyTree

from .._devices import on_host

Shape = tuple[int, ...]


def _children(node: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    return {jax.tree_util.keystr(path): child for path, child in pairs if path}


def matched_parts(shapes: PyTree, given: PyTree, name: str) -> Iterator[tuple[Shape, Any, str]]:
    """Yield each predicted array's shape, the part of `given` that belongs to it, and its name."""
    if hasattr(shapes, "shape"):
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
        yield from matched_parts(child, parts[key], name + key)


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


def _mismatch(array: np.ndarray, shape: Shape, name: str) -> ValueError:
    return ValueError(f"{name} has shape {array.shape}, but the prediction has shape {shape}.")


def _observed(shape: Shape, given: Any, name: str) -> np.ndarray:
    array = _numbers(given, name)
    _require(~np.isinf(array), array, name, "finite, or NaN for a gap")
    if array.shape not in (shape, ()):
        raise _mismatch(array, shape, name)
    return np.array(np.broadcast_to(array, shape))


def checked_observed(shapes: PyTree, observed: PyTree) -> PyTree:
    """Return `observed` as float64 arrays, grouped like a prediction with these `shapes`."""
    if not sum(leaf.size for leaf in jax.tree.leaves(shapes)):
        raise ValueError("predict returned no numbers.")
    parts = [_observed(*each) for each in matched_parts(shapes, observed, "observed")]
    if all(np.isnan(part).all() for part in parts):
        raise ValueError("Every number in `observed` is NaN, which marks a gap.")
    return jax.tree.structure(shapes).unflatten(parts)


def flat(tree: PyTree) -> np.ndarray:
    """Join the arrays of a pytree into one vector."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def shaped_like(tree: PyTree, vector: np.ndarray) -> PyTree:
    """Undo `flat`."""
    leaves, structure = jax.tree.flatten(tree)
    parts = np.split(vector, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return structure.unflatten([p.reshape(x.shape) for p, x in zip(parts, leaves, strict=True)])


def checked_sigma(observed: PyTree, sigma: PyTree) -> np.ndarray:
    """Return a standard deviation for each entry of `flat(observed)`. At a gap it may be NaN."""

    def part(values: np.ndarray, given: Any, name: str) -> np.ndarray:
        array = _numbers(given, name)
        try:
            spread = np.broadcast_to(array, values.shape)
        except ValueError:
            raise _mismatch(array, values.shape, name) from None
        is_unused = np.isnan(values) if array.shape == values.shape else False
        _require(np.isfinite(array) & (array > 0) | is_unused, array, name, "positive and finite")
        return spread

    pairs = zip(jax.tree.leaves(observed), matched_parts(observed, sigma, "sigma"), strict=True)
    return flat([part(values, given, name) for values, (_, given, name) in pairs])


def _square(given: Any, size: int, name: str) -> np.ndarray:
    matrix = _numbers(given, name)
    if matrix.shape != (size, size):
        raise ValueError(
            f"{name} must have a row and a column for each of the {size} observed numbers, not the "
            f"shape {matrix.shape}."
        )
    return matrix


def whitening(observed: PyTree, covariance: PyTree, rows: np.ndarray) -> np.ndarray:
    """Return the inverse Cholesky factor of some `rows` of one matrix, or of one for each part."""
    if hasattr(covariance, "shape"):
        matrix = _square(covariance, flat(observed).size, "covariance")
    else:
        parts = matched_parts(observed, covariance, "covariance")
        blocks = [_square(given, int(np.prod(shape)), name) for shape, given, name in parts]
        matrix = scipy.linalg.block_diag(*blocks)
    matrix = matrix[np.ix_(rows, rows)]
    sizes = np.sqrt(abs(np.diag(matrix)))
    if not (abs(matrix - matrix.T) <= 1e-6 * np.outer(sizes, sizes)).all():
        raise ValueError("covariance must be finite and symmetric.")
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(
            "covariance must be positive definite. If it is nearly singular, add each "
            "measurement's own noise to its diagonal."
        ) from None
    return scipy.linalg.solve_triangular(factor, np.eye(len(rows)), lower=True)
