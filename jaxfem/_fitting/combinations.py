"""Name what the data do determine of parameters that trade off against each other."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .uncertainty import Uncertainty

_SHARPER = 5  # how much narrower than its loosest parameter a combination must be
_NEGLIGIBLE = 0.02  # a weight, relative to the largest
_MOST_PARAMETERS = 8


class _Combination(NamedTuple):
    """A weighted sum of some parameters, or of their logarithms."""

    members: np.ndarray
    weights: np.ndarray
    is_product: bool

    def at(self, values: np.ndarray) -> np.ndarray:
        own = values[..., self.members]
        with np.errstate(all="ignore"):
            return (np.log(own) if self.is_product else own) @ self.weights

    def text(self, names: Sequence[str], values: np.ndarray, error: float) -> str:
        pairs = [
            (str(names[i]), weight)
            for i, weight in zip(self.members.tolist(), self.weights, strict=True)
        ]
        if self.is_product:
            power = lambda weight: "" if f"{weight:.3g}" == "1" else f"^{weight:.3g}"
            formula = " * ".join(name + power(weight) for name, weight in pairs)
            value = np.exp(self.at(values))
            return f"{formula} = {value:.4g} +- {error * value:.2g}"
        factor = lambda weight: "" if f"{abs(weight):.3g}" == "1" else f"{abs(weight):.3g} * "
        terms = " ".join(f"{'+-'[int(w < 0)]} {factor(w)}{name}" for name, w in pairs)
        return f"{terms[2:]} = {self.at(values):.4g} +- {error:.2g}"


def _sharp_directions(
    jacobian: np.ndarray, loose: np.ndarray, sizes: np.ndarray, noise: float
) -> np.ndarray:
    """Return rows of weights on the loose unknowns' relative changes, which the data determine."""
    own, others = jacobian[:, loose] * sizes, np.delete(jacobian, loose, axis=1)
    others = others / np.maximum(np.linalg.norm(others, axis=0), 1e-300)
    own = own - others @ np.linalg.lstsq(others, own)[0]
    _, singular, directions = np.linalg.svd(own, full_matrices=False)
    rows = directions[(singular > 2 * noise) & (singular > _SHARPER * singular[-1])]
    # In reduced echelon form, separate groups of parameters come apart.
    for row in range(len(rows)):
        pivot = np.argmax(abs(rows[row]) > 0.3 * abs(rows[row]).max())
        rows[row] /= rows[row, pivot]
        rows -= np.outer(rows[:, pivot] * (np.arange(len(rows)) != row), rows[row])
    return rows


def combinations(
    names: Sequence[str],
    values: np.ndarray,
    jacobian: np.ndarray,
    uncertainty: Uncertainty,
    loose: np.ndarray,
    valley: np.ndarray,
) -> Iterator[str]:
    """Yield each determined combination of the `loose` unknowns, as a product or a sum.

    It takes the form that varies less over `valley`, whose rows are other values that fit.
    """
    loose = loose[values[loose] != 0]
    if not 1 < len(loose) <= _MOST_PARAMETERS:
        return
    for row in _sharp_directions(jacobian, loose, values[loose], uncertainty.noise):
        kept = abs(row) > _NEGLIGIBLE * abs(row).max()
        members, powers = loose[kept], row[kept] / row[kept][0]
        first, gradient = values[members[0]], np.zeros((1, len(values)))
        gradient[0, loose] = row / row[kept][0] / values[loose]
        error = uncertainty.propagate(gradient)[0]
        product = _Combination(members, powers, True)
        total = _Combination(members, powers * first / values[members], False)
        spread = lambda each: np.median(abs(each.at(valley) - each.at(values)))
        if len(members) > 1 and np.isfinite(error):
            if spread(product) <= spread(total) / abs(first):
                yield product.text(names, values, error)
            else:
                yield total.text(names, values, error * abs(first))
