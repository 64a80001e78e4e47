"""The explicit scheme, on arrays of one precision, with lengths in cells and time in seconds."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._kernels import Backend, Slabs, reduce_links
from ._limits import Rates
from ._links import LinkEnd, gain, open_voltage_drop
from ._poisson import solve_poisson


class MaskedValue(NamedTuple):
    """A boundary condition: a mask of cells, and the value that is prescribed in them."""

    where: Array  # 0 or 1
    value: Array | None


class Solute(NamedTuple):
    """One species in the scheme's units, with its boundary conditions merged into masks."""

    diffusivity: Array
    valency: Array | None
    flux: MaskedValue | None  # walls too
    density: MaskedValue | None


class Scheme(eqx.Module):
    """The arrays of a transport problem, and its forward Euler step.

    Potentials are in thermal voltages, and charges in moles of elementary charges per m³.
    """

    solutes: list[Solute]
    walls: Array | None  # the cells that are closed to every species
    velocity: Array | None
    electric_field: Array | None
    applied_potential: Array | None
    fixed_charge: Array | None
    coupling: Array | None  # the negative Laplacian of the potential, per charge
    backend: Backend = eqx.field(static=True)
    slabs: Slabs | None = eqx.field(static=True)

    def potential(self, densities: list[Array]) -> Array | None:
        """Return the applied potential plus that of the charges, or None if there is neither."""
        if self.coupling is None:
            return self.applied_potential
        charge = jnp.zeros_like(densities[0])
        if self.fixed_charge is not None:
            charge += self.fixed_charge
        for solute, density in zip(self.solutes, densities, strict=True):
            if solute.valency is not None:
                charge += solute.valency * density
        induced = solve_poisson(self.coupling * charge, self.slabs)
        return induced if self.applied_potential is None else induced + self.applied_potential

    def step(self, densities: list[Array], potential: Array | None, dt: Array) -> list[Array]:
        pairs = zip(self.solutes, densities, strict=True)
        return [self._move(solute, density, potential, dt) for solute, density in pairs]

    def _move(self, solute: Solute, density: Array, potential: Array | None, dt: Array) -> Array:
        cell = LinkEnd(density, dt, solute.diffusivity, velocity=self.velocity)
        driven = potential is not None or self.electric_field is not None
        if solute.valency is not None and driven:
            cell = cell._replace(
                valency=solute.valency, potential=potential, electric_field=self.electric_field
            )
        if solute.flux:
            cell = cell._replace(blocked=solute.flux.where, fixed_flux=solute.flux.value)
        moved = reduce_links(gain, cell, density.ndim, self.backend, self.slabs)
        if solute.density is None or solute.density.value is None:
            return moved
        return jnp.where(solute.density.where > 0, solute.density.value, moved)

    def rates(self, densities: list[Array], potential: Array | None) -> Rates:
        """Return the rates that limit the time step in this state. They have no derivative."""
        scheme, densities, potential = jax.lax.stop_gradient((self, densities, potential))
        zero = jnp.zeros((), densities[0].dtype)
        diffusion = jnp.stack([solute.diffusivity for solute in scheme.solutes])
        valencies = jnp.stack([zero if s.valency is None else s.valency for s in scheme.solutes])
        drop, relaxation = scheme._steepest_drop(potential, densities[0]), zero
        if scheme.coupling is not None:
            conductivity = sum(map(jnp.multiply, diffusion * valencies**2, densities), zero)
            relaxation = scheme.coupling * scheme._outside_walls(conductivity).max()
        peclet = jnp.where(diffusion > 0, abs(valencies) * drop, 0)
        dim = densities[0].ndim
        advection = jnp.stack([zero] * dim) if self.velocity is None else self.velocity
        return Rates(diffusion, peclet, relaxation, jax.lax.stop_gradient(advection))

    def _steepest_drop(self, potential: Array | None, like: Array) -> Array:
        charged = any(solute.valency is not None for solute in self.solutes)
        if not charged or (potential is None and self.electric_field is None):
            return jnp.zeros((), like.dtype)
        cell = LinkEnd(potential=potential, electric_field=self.electric_field, blocked=self.walls)
        return reduce_links(
            open_voltage_drop, cell, like.ndim, self.backend, self.slabs, "max"
        ).max()

    def _outside_walls(self, field: Array) -> Array:
        return field if self.walls is None else jnp.where(self.walls > 0, 0, field)
