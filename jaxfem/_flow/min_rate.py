"""Choose the `min_rate` of a law that has none, from the flow itself and in its units."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._operators.coefficients import PerPoint
from .._operators.operator import Operator
from .._operators.weak_form import Fields
from .._solvers.continuation import Regularisation
from .._space.surface import face_geometry, face_normals
from .equations import Fluid
from .gradients import safe_root, shear_rate
from .traced_law import TracedLaw

# The least that is resolved: of the stress beyond the yield stress, as a share of the driving one,
# and of the strain in a time step.
_FAINTEST_STRESS, _LEAST_STRAIN = 1e-4, 1e-14


def _rates_at(law: TracedLaw, stresses: Array) -> Array:
    """The shear rates at which the law's stress exceeds that at rest by so much."""
    reach = 0.35 * math.log(jnp.finfo(stresses.dtype).max)
    stress = jax.vmap(lambda log_rate: law(jnp.exp(2 * log_rate)) * jnp.exp(log_rate))
    lowest = jnp.full_like(stresses, -reach)
    wanted = stress(lowest) + stresses

    def halve(step: Array, low: Array) -> Array:
        middle = low + reach * jnp.exp2(-step.astype(low.dtype))
        return jnp.where(stress(middle) < wanted, middle, low)

    return jnp.exp(lax.fori_loop(0, jnp.finfo(stresses.dtype).nmant, halve, lowest))


def _driving_force(operator: Operator, fluid: Fluid) -> Array:
    """The sum of the magnitudes of all forces beyond those on fluid at rest."""
    weights, force = operator._geometry.weights, fluid.body_force
    total = jnp.zeros((), weights.dtype)
    if force is not None:
        force = force.array if isinstance(force, PerPoint) else force[None, None]
        total += (weights * jnp.linalg.norm(force - fluid.datum.slope[None, None], axis=2)).sum()
    for name, opening in fluid.openings.items():
        geometry = operator._boundary[name][0]
        traction = lambda x, n: opening._traction(name, x, n, fluid.datum.at(x))  # noqa: B023
        tractions = jax.vmap(jax.vmap(traction, 1))(geometry.x, face_normals(geometry))
        total += (geometry.weights * jnp.linalg.norm(tractions, axis=2)).sum()
    return total


class RateScales(NamedTuple):
    """What the data say of a flow's shear rates before it is solved."""

    width: Array  # the volume over the boundary's area
    typical: Array
    least: Array  # the `min_rate` of a fluid that does not yield

    @classmethod
    def of(cls, operator: Operator, fluid: Fluid, lift: Array) -> "RateScales":
        space, volume = operator._spaces[0], operator._geometry.weights.sum()
        faces, dim = space.mesh._topology.outer_faces, space.mesh.dim
        area = face_geometry(space, faces).weights.sum() if len(faces) else volume ** (1 - 1 / dim)
        stress = (_driving_force(operator, fluid) / area).astype(lift.dtype)
        driven, faintest = _rates_at(fluid.law, jnp.stack([stress, _FAINTEST_STRESS * stress]))
        width = (volume / area).astype(lift.dtype)
        least = jnp.maximum(fluid.law.share * faintest, jnp.finfo(lift.dtype).tiny ** 0.45)
        return cls(width, driven, least).with_velocity(lift)

    def with_velocity(self, v: Array) -> "RateScales":
        """For a flow that has these speeds, or starts from them."""
        return self._replace(typical=self.typical + abs(lax.stop_gradient(v)).max() / self.width)

    def in_step(self, rate: Array) -> "RateScales":
        """`rate` is about 1/dt."""
        least = jnp.maximum(self.least, _LEAST_STRAIN * lax.stop_gradient(rate))
        return self._replace(typical=self.typical + least, least=least)

    def regularisation(self, operator: Operator, fluid: Fluid) -> Regularisation:
        space, geometry, share = operator._spaces[0], operator._geometry, fluid.law.share
        # A rigid motion shears by its rounding.
        noise = 0.1 * float(jnp.finfo(self.width.dtype).eps) ** 0.5

        def at_point(v: Array, grad_v: Array, x: Array) -> Array:
            rate = shear_rate(fluid, fluid.gradient(v, grad_v, x))
            return share * rate + noise * safe_root((v**2).sum()) / self.width

        def needed(fields: Fields) -> Array:
            weights = geometry.weights / geometry.weights.sum()
            mean = (weights * space._sample(at_point, fields[0], geometry)).sum()
            return self.least + mean.astype(self.least.dtype)

        def for_guess(fields: Fields) -> Array:
            """A guess that hardly moves says nothing of the rates to come."""
            own = needed(fields)
            return jnp.where(own > 10 * self.least, own, self.typical)

        return Regularisation(self.typical, needed, for_guess, share)
