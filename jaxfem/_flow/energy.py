"""The equation of the field "T", which is the temperature in excess of a datum.

A melt conducts so little heat that no mesh resolves all its layers. Two fluxes keep the solution
from oscillating there. Both conserve energy, and vanish where the mesh does resolve it.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._mesh import adjugate
from .._solvers import Accumulation, Cutoff
from .heat import Heat

_LIMITING = 0.12  # the limiter's diffusivity at the tolerated undershoot, over that of upwinding


class Energy(eqx.Module):
    """What the point function needs to know of the temperature."""

    heat: Heat
    datum: Array
    coldest: Array  # the bound of the maximum principle, from the datum; −∞ if there is none
    tolerance: Cutoff  # the undershoot of that bound at which the limiter sets in
    accumulation: Accumulation
    metric: Any  # a `PerPoint` of ∂ξ/∂x
    place: Any  # a `PerPoint` of ξ
    is_free: Any  # a `PerPoint`, which is 0 where the nearest node has a given temperature
    degree: int = eqx.field(static=True)

    def terms(self, excess: Array, slope: Array, v: Array, heating: Array) -> tuple[Array, Array]:
        """Return the source and the flux, where friction gives the `heating`."""
        heat, degree = self.heat, self.degree
        wind = heat._capacity * v
        heating = heating if heat.viscous_heating else jnp.zeros_like(heating)
        convection = slope @ wind
        # The squared rates at which convection, and it with conduction, even out a cell.
        carried = degree**2 * jnp.sum((self.metric @ wind) ** 2)
        total = carried + (3 * degree**2 * heat.conductivity * jnp.sum(self.metric**2)) ** 2
        unbalanced, rate = -heating, carried * lax.rsqrt(total) / degree
        if self.accumulation.value is not None and self.accumulation.slope is not None:
            unbalanced, rate = unbalanced + self.accumulation.value, rate + self.accumulation.slope
        # Streamline upwinding (SUPG). It lacks the conduction, so it must fade where that matters.
        upwind = carried / total * lax.rsqrt(total) * wind
        flux = heat.conductivity * slope + upwind * convection + upwind * unbalanced
        return convection - heating, flux + self._limiting_flux(excess, slope, rate)

    def _limiting_flux(self, excess: Array, slope: Array, rate: Array) -> Array:
        """Diffuse wherever the temperature heads below its bound within the cell.

        Near a side, its slope is followed to that side. Further off, it is followed 1/degree of the
        way, which gives a mean of the polynomial's Bernstein coefficients. So the diffusion acts on
        the steep part of a layer, which causes the dip.
        """
        rows, determinant = adjugate(list(self.metric))
        axes = jnp.array(rows) / determinant
        along = slope @ axes
        distance = 1 + jnp.where(along > 0, self.place, -self.place)
        reach = distance * (1 - (1 - 1 / self.degree) * jnp.minimum(distance, 1))
        dip = jnp.maximum(self.coldest - excess + abs(along) @ reach, 0) / self.tolerance.value
        # Beside a given cold temperature, diffusion would deepen the dip that calls for it.
        return axes @ (_LIMITING * self.is_free * rate * dip**3 / (1 + dip**2) * along)

    def buoyancy(self, excess: Array) -> Array | float:
        """Return the force beyond that at the datum, which counts as a body force."""
        force = self.heat.buoyancy
        return 0 if force is None else force(self.datum + excess) - force(self.datum)
