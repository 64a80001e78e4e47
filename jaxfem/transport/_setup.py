"""From a problem as the user states it, in SI units, to the arrays of the scheme."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._kernels.stencil import Slabs
from ._grid import Grid, scalar_on, vector_on
from ._placement import split_fields
from ._scheme import Prescribed, Scheme, Solute
from ._species import FixedFlux, Species

if TYPE_CHECKING:
    from ._transport import Transport

_CHARGE, _AVOGADRO, _BOLTZMANN = 1.602176634e-19, 6.02214076e23, 1.380649e-23  # exact in SI
FARADAY = _CHARGE * _AVOGADRO


def thermal_voltage(temperature: Array) -> Array:
    return temperature * (_BOLTZMANN / _CHARGE)


def is_species(node: Any) -> bool:
    return isinstance(node, Species)


def build_scheme(problem: "Transport", dtype: Any) -> Scheme:
    """Also checks every shape."""
    grid, slabs, volt = problem.grid, problem._slabs, thermal_voltage(problem.temperature)

    def scaled(name: str, on_grid: Any, unit: Any) -> Array | None:
        value = getattr(problem, name)
        return None if value is None else on_grid(grid, value, name, slabs) / unit

    walls = None if problem.walls is None else scalar_on(grid, problem.walls, "walls", slabs) != 0
    named = jax.tree.leaves_with_path(problem.species, is_leaf=is_species)
    solutes = [
        _solute(grid, slabs, one, walls, f"species{jax.tree_util.keystr(p)}") for p, one in named
    ]
    closed = [solute.flux.where for solute in solutes if solute.flux]
    walls = functools.reduce(jnp.logical_and, closed) if len(closed) == len(solutes) else None
    electric_field = scaled("electric_field", vector_on, volt / grid.spacing)
    if electric_field is not None and electric_field[0].size > 1:
        raise ValueError("electric_field must be one vector; give one that varies as a potential.")
    scheme = Scheme(
        solutes,
        walls,
        None if problem.velocity is None else _velocity(grid, slabs, problem.velocity, walls),
        electric_field,
        scaled("potential", scalar_on, volt),
        scaled("fixed_charge", scalar_on, FARADAY),
        _coupling(problem),
        problem.backend,
        slabs,
    )
    return split_fields(slabs, jax.tree.map(lambda array: array.astype(dtype), scheme))


def _coupling(problem: "Transport") -> Array | None:
    if problem.permittivity is None:
        return None
    # In this order, no factor leaves the range of float32 on a grid of nanometres.
    spacing, volt = problem.grid.spacing, thermal_voltage(problem.temperature)
    return FARADAY / volt * spacing / problem.permittivity * spacing


def _velocity(grid: Grid, slabs: Slabs | None, value: Any, walls: Array | None) -> Array:
    velocity = vector_on(grid, value, "velocity", slabs)
    if walls is not None and velocity[0].size > 1:
        velocity = jnp.where(walls[None], 0, velocity)  # outside a mesh it is NaN
    return velocity / grid.spacing


def _solute(
    grid: Grid, slabs: Slabs | None, species: Species, walls: Array | None, name: str
) -> Solute:
    flux, density = None if walls is None else Prescribed(walls, None), None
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


def _overlaid(earlier: Prescribed | None, where: Array, value: Array) -> Prescribed:
    covered, below = earlier or (False, None)
    chosen = where.reshape((1,) * (value.ndim - where.ndim) + where.shape)
    return Prescribed(covered | where, jnp.where(chosen, value, 0 if below is None else below))
