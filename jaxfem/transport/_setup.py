"""Convert a user's inputs, in SI units, to the arrays and units of the scheme."""

import functools
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._kernels import Slabs
from ._grid import Grid, scalar_on, vector_on
from ._scheme import MaskedValue, Solute
from ._species import FixedFlux, Species, named_species

_CHARGE, _AVOGADRO, _BOLTZMANN = 1.602176634e-19, 6.02214076e23, 1.380649e-23  # exact in SI
FARADAY = _CHARGE * _AVOGADRO


def thermal_voltage(temperature: Array) -> Array:
    """Return kT/e in volts."""
    return temperature * (_BOLTZMANN / _CHARGE)


def poisson_coupling(
    spacing: Array, temperature: Array, permittivity: Array | None
) -> Array | None:
    """Return the factor from charge to −Δφ, in the scheme's units."""
    if permittivity is None:
        return None
    # In this order, no factor leaves the range of float32 on a grid of nanometres.
    return FARADAY / thermal_voltage(temperature) * spacing / permittivity * spacing


def scaled_velocity(grid: Grid, slabs: Slabs | None, value: Any, walls: Array | None) -> Array:
    """Return the velocity in cells per second. One that varies is set to 0 in the walls."""
    velocity = vector_on(grid, value, "velocity", slabs)
    if walls is not None and velocity[0].size > 1:
        velocity = jnp.where(walls[None], 0, velocity)  # outside a mesh it is NaN
    return velocity / grid.spacing


def build_solutes(
    grid: Grid, slabs: Slabs | None, species: PyTree[Species], walls: Any
) -> tuple[list[Solute], Array | None]:
    """Return each species as a `Solute`, and the mask of the cells that are closed to all."""
    walls = None if walls is None else scalar_on(grid, walls, "walls", slabs) != 0
    named = named_species(species, "species")
    solutes = [_solute(grid, slabs, one, walls, name) for name, one in named]
    closed = [solute.flux.where for solute in solutes if solute.flux]
    walls = functools.reduce(jnp.logical_and, closed) if len(closed) == len(solutes) else None
    return solutes, walls


def _solute(
    grid: Grid, slabs: Slabs | None, species: Species, walls: Array | None, name: str
) -> Solute:
    flux, density = None if walls is None else MaskedValue(walls, None), None
    for number, boundary in enumerate(species.boundaries):
        label = f"{name}.boundaries[{number}]"
        where = scalar_on(grid, boundary.where, f"{label}.where", slabs) != 0
        if isinstance(boundary, FixedFlux):
            value = vector_on(grid, boundary.value, f"{label}.value", slabs) / grid.spacing
            flux = _overlaid(flux, where, value)
        else:
            value = scalar_on(grid, boundary.value, f"{label}.value", slabs)
            density = _overlaid(density, where, value)
    return Solute(species.diffusivity / grid.spacing / grid.spacing, species.valency, flux, density)


def _overlaid(earlier: MaskedValue | None, where: Array, value: Array) -> MaskedValue:
    """Return the `earlier` condition, overridden by `value` in the cells `where`."""
    covered, below = earlier or (False, None)
    chosen = where.reshape((1,) * (value.ndim - where.ndim) + where.shape)
    return MaskedValue(covered | where, jnp.where(chosen, value, 0 if below is None else below))
