"""Arithmetic on a line of numbers that a kernel holds in registers."""

from collections.abc import Iterable

import numpy as np

from ..thread_block import Lane

Line = list[Lane]


def total(terms: Iterable[Lane]) -> Lane:
    """Add up terms, skipping those that are the constant 0."""
    kept = [term for term in terms if not (isinstance(term, float) and term == 0)]
    return sum(kept[1:], kept[0]) if kept else 0.0


def contract(matrix: np.ndarray, line: Line) -> Line:
    """Multiply a line by a constant matrix, in half the products if the matrix is symmetric.

    The symmetry is about the centre, up to a sign, as it is for symmetric nodes and points.
    """
    rows, size = matrix.shape
    if np.count_nonzero(matrix) >= rows * size // 2 + rows + size:
        for sign in 1, -1:
            if np.allclose(matrix[::-1, ::-1], sign * matrix, 0, 1e-13 * abs(matrix).max()):
                return _even_odd_product(matrix, line, sign)
    return _product(matrix, line)


def _product(matrix: np.ndarray, line: Line) -> Line:
    products = lambda row: zip(row.tolist(), line, strict=True)
    return [total(v if m == 1 else v * m for m, v in products(row) if m) for row in matrix]


def _even_odd_product(matrix: np.ndarray, line: Line, sign: int) -> Line:
    """Multiply by the even–odd decomposition: the lower rows' results mirror the upper rows'."""
    rows, half = len(matrix), len(line) // 2
    upper = ((matrix + sign * matrix[::-1, ::-1]) / 2)[: rows - rows // 2]
    left, middle, right = upper[:, :half], upper[:, half:-half], upper[:, ::-1][:, :half]
    pairs = [(line[i], line[-1 - i]) for i in range(half)]
    even = _product(np.c_[(left + right) / 2, middle], [a + b for a, b in pairs] + line[half:-half])
    odd = _product((left - right) / 2, [a - b for a, b in pairs])
    parts = list(zip(even, odd, strict=True))
    lower = [e - o if sign > 0 else o - e for e, o in parts[: rows // 2]]
    return [*map(total, parts), *lower[::-1]]
