"""Rules for what `jnp.linalg.det`, `inv` and `solve` use. Pivoting and sorting become selects."""

import itertools
from typing import Any

import numpy as np

from ..dispatch import Unsupported
from .arrays import StepArrays


def _check_square(a: np.ndarray) -> None:
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise Unsupported("the point function factorises matrices that are stacked or not square")


def lu(arrays: StepArrays, a: np.ndarray) -> list[np.ndarray]:
    """Return the LU factors with partial pivoting, the pivots and the permutation."""
    _check_square(a)
    op, size = arrays.op, len(a)
    rows, pivots = np.c_[a, arrays.constants(np.arange(size))], arrays.constants(np.arange(size))
    for k in range(size):
        largest = op("abs", rows[k, k])
        for i in range(k + 1, size):
            pivots[k] = op("select", op("gt", op("abs", rows[i, k]), largest), i, pivots[k])
            largest = op("max", op("abs", rows[i, k]), largest)
        for i in range(k + 1, size):
            rows[[k, i]] = op("select", op("eq", pivots[k], i), rows[[i, k]], rows[[k, i]])
        pivot = op("select", op("eq", rows[k, k], 0), 1, rows[k, k])
        rows[k + 1 :, k] = op("div", rows[k + 1 :, k], pivot)
        update = op("mul", rows[k + 1 :, k, None], rows[k, k + 1 : size])
        rows[k + 1 :, k + 1 : size] = op("sub", rows[k + 1 :, k + 1 : size], update)
    return [rows[:, :size], pivots, rows[:, size]]


def triangular_solve(
    arrays: StepArrays, a: np.ndarray, b: np.ndarray, **options: Any
) -> np.ndarray:
    _check_square(a)
    op, left = arrays.op, options["left_side"]
    transposed = options["transpose_a"] == left
    a, x = a.T if transposed else a, (b if left else b.T).copy()
    order = list(range(len(a)))[:: 1 if options["lower"] != transposed else -1]
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = op("sub", x[i], op("mul", a[i, j], x[j]))
        if not options["unit_diagonal"]:
            x[i] = op("mul", x[i], op("div", 1, a[i, i]))
    return x if left else x.T


def sort(arrays: StepArrays, *xs: np.ndarray, dimension: int, num_keys: int, **_: Any) -> list:
    """Sort by the first operand, with a bubble sort, which is stable."""
    if num_keys != 1:
        raise Unsupported("the point function sorts by several keys")
    rows = np.moveaxis(np.stack(xs, -1), dimension, 0).copy()
    for j in (j for end in range(len(rows), 1, -1) for j in range(1, end)):
        swap = arrays.op("lt", rows[j, ..., :1], rows[j - 1, ..., :1])
        rows[[j - 1, j]] = arrays.op("select", swap, rows[[j, j - 1]], rows[[j - 1, j]])
    return list(np.unstack(np.moveaxis(rows, 0, dimension), axis=-1))


def cumprod(arrays: StepArrays, x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    step = -1 if reverse else 1
    factors = map(np.asarray, np.moveaxis(x, axis, 0)[::step])
    products = list(itertools.accumulate(factors, lambda a, b: arrays.op("mul", a, b)))
    return np.stack(products[::step], axis)


LINALG: dict[str, Any] = {rule.__name__: rule for rule in (lu, triangular_solve, sort, cumprod)}
