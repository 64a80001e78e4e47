"""This is the interface between multigrid and the smoother of its finest level."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array

from .._operators import Constraints, WeakForm
from .cycle import CHEBYSHEV, Polynomial

# A Runge–Kutta step in pseudo-time, which is stable with any convection.
RUNGE_KUTTA = tuple(2.3 / stage for stage in (4, 3, 2, 1))


class Smoothing(NamedTuple):
    """These settings smooth the assembled levels: the first of them, and all the others."""

    first: Polynomial = CHEBYSHEV
    others: Polynomial = CHEBYSHEV
    multiplier_weight: float = 1.0

    @classmethod
    def of_saddle(
        cls, repeats: int, stages: tuple[float, ...] = RUNGE_KUTTA, multiplier_weight: float = 1.0
    ) -> "Smoothing":
        """Repeat the stages `repeats` times on the first level, and twice on the cheaper ones."""
        return cls(Polynomial(stages, repeats), Polynomial(stages, 2), multiplier_weight)


class Smoother(eqx.Module):
    """A smoother provides one relaxation, and the polynomial in which the cycle applies it."""

    polynomial: eqx.AbstractVar[Polynomial]
    below: eqx.AbstractVar[Smoothing]  # what suits this smoother on the assembled levels

    @abc.abstractmethod
    def prepare(self, operator: WeakForm, constraints: Constraints) -> Any:
        """Compute what `relax` needs, for a linear form."""

    @abc.abstractmethod
    def relax(self, prepared: Any, constraints: Constraints, residual: Array) -> Array:
        """Turn a residual into a correction, scaled so that the eigenvalues end near 1."""
