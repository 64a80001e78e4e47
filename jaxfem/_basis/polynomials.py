"""Nodes, quadrature rules and Lagrange polynomials on [-1, 1], in NumPy."""

import functools
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from .._checks import is_count

MAX_DEGREE = 15
MAX_POINTS = 32

Quadrature = Literal["gauss", "lobatto"] | int


class Rule(NamedTuple):
    """A one-dimensional quadrature rule. It holds tuples, so that it can be a static field."""

    points: tuple[float, ...]
    weights: tuple[float, ...]


def _symmetric_rule(points: np.ndarray, weights: np.ndarray) -> Rule:
    points, weights = (points - points[::-1]) / 2, (weights + weights[::-1]) / 2
    return Rule(tuple(points.tolist()), tuple(weights.tolist()))


@functools.cache
def gauss(count: int) -> Rule:
    """Return the Gauss–Legendre rule with `count` points."""
    return _symmetric_rule(*legendre.leggauss(count))


@functools.cache
def lobatto(count: int) -> Rule:
    """Return the Gauss–Lobatto rule with `count` points, which include both ends."""
    top = legendre.Legendre.basis(count - 1)
    inner = np.sort(top.deriv().roots().real)
    inner -= top.deriv()(inner) / top.deriv(2)(inner)  # eigenvalues alone lose a digit or two
    points = np.r_[-1.0, inner, 1.0]
    return _symmetric_rule(points, 2 / (count * (count - 1) * top(points) ** 2))


def nodes(degree: int) -> tuple[float, ...]:
    """Return the Gauss–Lobatto points that support the Lagrange basis of a degree."""
    return lobatto(degree + 1).points


def checked_degree(degree: int, least: int = 1) -> int:
    if not is_count(degree, least, MAX_DEGREE):
        raise ValueError(f"degree must be an integer from {least} to {MAX_DEGREE}, not {degree!r}.")
    return int(degree)


def select_rule(quadrature: Quadrature, degree: int) -> Rule:
    """Return the rule that a user's `quadrature` argument means at this degree."""
    if quadrature == "gauss":
        return gauss(degree + 1)
    if quadrature == "lobatto":
        return lobatto(max(degree, 1) + 1)
    if is_count(quadrature, 1, MAX_POINTS):
        return gauss(int(quadrature))
    raise ValueError(
        f"quadrature must be 'gauss', 'lobatto' or a number of Gauss points from 1 to "
        f"{MAX_POINTS}, not {quadrature!r}."
    )


def lagrange(support: ArrayLike, x: ArrayLike) -> np.ndarray:
    """Return the Lagrange basis on `support` at `x`, shaped (x, support) and exact at a node."""
    support, x = np.asarray(support), np.asarray(x)
    same = np.eye(len(support), dtype=bool)
    gaps = np.where(same, 1, support[:, None] - support)
    return np.where(same, 1, (x[..., None, None] - support) / gaps).prod(-1)


def lagrange_slopes(support: ArrayLike, x: ArrayLike) -> np.ndarray:
    """Return the derivatives of the Lagrange basis on `support` at `x`, shaped (x, support)."""
    support = np.asarray(support)
    gaps = support[:, None] - support + np.eye(len(support))
    products = gaps.prod(1)
    at_support = products[:, None] / products / gaps
    at_support -= np.diag(at_support.sum(1))
    slopes = lagrange(support, x) @ at_support
    return np.where(abs(slopes) < 1e-13, 0, slopes)  # kernels skip exact zeros


def lattice(*sizes: int) -> np.ndarray:
    """Return every multi-index below `sizes`, shaped (count, dim), the first direction fastest."""
    return np.indices(sizes[::-1]).reshape(len(sizes), int(np.prod(sizes)))[::-1].T


def tensor_values(degree: int, xi: np.ndarray, slope: int | None = None) -> np.ndarray:
    """Tabulate the Q_k basis, or its derivative along `slope`, at points shaped (count, dim)."""
    table = np.ones((len(xi), 1))
    for axis in range(xi.shape[1]):
        factor = (lagrange_slopes if axis == slope else lagrange)(nodes(degree), xi[:, axis])
        table = (factor[:, :, None] * table[:, None]).reshape(len(xi), (degree + 1) ** (axis + 1))
    return table
