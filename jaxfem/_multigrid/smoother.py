"""This is the interface between multigrid and the smoother of its finest level."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._operators import Constraints, Fields, WeakForm
from .._space import Space
from .cycle import CHEBYSHEV, EitherPolynomial, Polynomial

# A Runge–Kutta step in pseudo-time, which is stable with any convection.
RUNGE_KUTTA = tuple(2.3 / stage for stage in (4, 3, 2, 1))


class Smoothing(NamedTuple):
    """These settings smooth some levels: the first of them, and all the others."""

    first: Polynomial = CHEBYSHEV
    others: Polynomial = CHEBYSHEV
    multiplier_weight: float = 1.0
    diffusive: "Smoothing | None" = None  # takes over on a level whose convection proves weak
    longer: "Smoothing | None" = None  # for the finest level above assembled ones

    def on_level(self, index: int, is_diffusive: Array) -> tuple[Any, Any]:
        """Return the polynomial and the multipliers' weight for one level."""
        polynomial = self.others if index else self.first
        if self.diffusive is None:
            return polynomial, self.multiplier_weight
        better, weight = self.diffusive.on_level(index, is_diffusive)
        weight = jnp.where(is_diffusive, weight, self.multiplier_weight)
        return EitherPolynomial(is_diffusive, better, polynomial), weight

    @classmethod
    def of_saddle(
        cls, repeats: int, stages: tuple[float, ...] = RUNGE_KUTTA, multiplier_weight: float = 1.0
    ) -> "Smoothing":
        """Repeat the stages `repeats` times on the first level, and twice on the cheaper ones."""
        return cls(Polynomial(stages, repeats), Polynomial(stages, 2), multiplier_weight)


class Smoother(eqx.Module):
    """A smoother provides one relaxation, and the polynomial in which the cycle applies it."""

    finest: eqx.AbstractVar[Smoothing]  # for its own level
    below: eqx.AbstractVar[Smoothing]  # what suits this smoother on the assembled levels

    @abc.abstractmethod
    def prepare(self, operator: WeakForm, constraints: Constraints, weight: Any) -> Any:
        """Compute what `relax` needs, for a linear form and the multipliers' weight."""

    @abc.abstractmethod
    def relax(
        self, prepared: Any, spaces: tuple[Space, ...], constraints: Constraints, residual: Fields
    ) -> Fields:
        """Turn a residual into a correction, scaled so that the eigenvalues end near 1."""
