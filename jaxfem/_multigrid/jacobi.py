"""The polynomial Jacobi smoother stores only one weight for each unknown."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._operators import Constraints, Fields, WeakForm, flatten
from .._space import Space, multipliers
from .cycle import Polynomial, eigenvalue_bound, reciprocal
from .preconditioner import act, zeros
from .saddle import with_schur_mass
from .smoother import Smoother, Smoothing


def jacobi_weights(
    operator: WeakForm, release: Callable[[Array], Array], dtype: jnp.dtype, factor: Any = 1
) -> Fields:
    """Return the inverse diagonal, divided by a bound on the relaxed operator's eigenvalues.

    A multiplier has no diagonal, so it gets `factor` over that of a mass matrix which approximates
    its Schur complement. `release` removes the constrained components of a vector.
    """
    spaces, flags = operator.spaces, multipliers(operator.spaces)
    diagonals = with_schur_mass(operator).lumped_diagonal(zeros(operator, dtype))
    primal, dual = [], []
    for space, diagonal, is_multiplier in zip(spaces, diagonals, flags, strict=True):
        if any(flags) and not is_multiplier and diagonal.ndim > 1:
            # One weight for a node's components commutes with an oblique constraint.
            diagonal = jnp.broadcast_to(diagonal.mean(1, keepdims=True), diagonal.shape)
        # A continuous mass matrix is up to 1.5 times its diagonal, along each axis.
        spread = 1 if space.discontinuous else 1.5**space.mesh.dim
        primal.append(reciprocal(diagonal) * (not is_multiplier))
        dual.append(reciprocal(diagonal) * (is_multiplier * factor / spread))
    weights = flatten(spaces, primal)
    bound = eigenvalue_bound(lambda v: release(weights * act(operator, v)), weights)
    return tuple(own / bound + mass for own, mass in zip(primal, dual, strict=True))


def _on_ellipse(parts: int, repeats: int) -> Smoothing:
    """Place roots on an ellipse from 0 to 1, whose half-height is 1 / `parts`."""
    angles = 2 * np.pi * np.arange(1, parts) / parts
    roots = (1 - np.cos(angles)) / 2 + 1j / parts * np.sin(angles)
    polynomial = Polynomial.with_roots(roots)._replace(repeats=repeats)
    return Smoothing(polynomial, polynomial, 1.32 / float(np.sum(1 / roots).real))


class Jacobi(Smoother):
    """Point Jacobi in a polynomial is the faster smoother on cells that are little stretched.

    A definite problem takes Chebyshev's polynomial. A relaxed saddle point has eigenvalues that
    fill an ellipse, on which its polynomial has its roots. Distorted cells add small eigenvalues.
    Those take more roots on a thinner ellipse, but convection moves eigenvalues outside it. So
    unless the problem is symmetric, each level takes that only where it finds convection weak.
    If it is symmetric, still more roots on the finest level save cycles on the assembled ones.
    """

    finest: Smoothing = eqx.field(static=True)
    below: Smoothing = eqx.field(static=True)

    def __init__(self, spaces: Sequence[Space], symmetric: bool, distorted: bool):
        self.finest = self.below = Smoothing()
        if not any(multipliers(spaces)):
            return
        repeats = max(max(space.degree for space in spaces) - 1, 1)
        thin = _on_ellipse(9 if distorted else 5, repeats)
        # The assembled levels' weights for a multiplier are some five times the inverse mass.
        alike = Smoothing.of_saddle(1, thin.first.stages, thin.multiplier_weight / 5)
        self.finest, self.below = thin, alike
        if symmetric and distorted and repeats == 1:
            self.finest = thin._replace(longer=_on_ellipse(13, 1))
        if not symmetric:
            self.finest = _on_ellipse(5, repeats)._replace(diffusive=thin if distorted else None)
            self.below = Smoothing.of_saddle(1)._replace(diffusive=alike if distorted else None)

    def prepare(self, operator: WeakForm, constraints: Constraints, weight: Any) -> Fields:
        return jacobi_weights(operator, constraints.release, constraints.lift.dtype, weight)

    def relax(
        self,
        prepared: Fields,
        spaces: tuple[Space, ...],
        constraints: Constraints,
        residual: Fields,
    ) -> Fields:
        return tuple(map(jnp.multiply, prepared, residual))
