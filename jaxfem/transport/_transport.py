"""Step several species on one grid in time.

`_setup` converts the inputs to a `_scheme`, whose step sums the fluxes of `_links` and may solve
`_poisson`. `_limits` checks the time step.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from .._checks import checked_number
from .._devices import Devices
from .._kernels import Backend, Slabs, checked_backend
from .._loops import checkpointed_scan
from .._quiet import throws
from .._summary import Facts, Summarised
from .._tracing import Coefficient, Snapshot, as_coefficient, position_snapshots
from ._grid import Grid, scalar_on, vector_on
from ._limits import Rates, TimeStepGuard, largest_step
from ._placement import adopt_field, split_fields, split_given
from ._scheme import Scheme
from ._setup import FARADAY, build_solutes, poisson_coupling, scaled_velocity, thermal_voltage
from ._species import Species, is_species, named_species

# A loop copies each step's result back, unless it takes two steps a turn between two buffers.
_CELLS_WORTH_UNROLLING = 2**20


class Transport(Summarised):
    """A solver of ∂ρ/∂t + ∇·(−D∇ρ + (Dze/kT)ρ(E − ∇φ) + ρu) = 0 for each species, in SI units.

    A density, in mol/m³, is a pytree like `species` of values on the grid, and its precision is
    that of the whole scheme. Each of `devices` holds and steps one slab of the grid.

    Attributes:
        grid: The cells.
        species: One `Species`, or a list, dict or other pytree of them.
        walls: Nothing passes through cells where this is true.
        velocity: The fluid's velocity u.
        electric_field: The constant E.
        potential: The part of φ that is given.
        fixed_charge: In C/m³. It needs a `permittivity`.
        permittivity: In F/m. If given, φ includes the potential of the ions and of `fixed_charge`.
        temperature: T, in kelvin.
        backend: "auto" for the fastest that can run, "xla" or "pallas".
    """

    grid: Grid
    species: PyTree[Species]
    walls: Coefficient | None
    velocity: Coefficient | None
    electric_field: Coefficient | None
    potential: Coefficient | None
    fixed_charge: Coefficient | None
    permittivity: Float[Array, ""] | None
    temperature: Float[Array, ""]
    backend: Backend = eqx.field(static=True)
    _slabs: Slabs | None = eqx.field(static=True)

    def __init__(
        self,
        grid: Grid,
        species: PyTree[Species],
        *,
        walls: Any = None,
        velocity: Any = None,
        electric_field: Any = None,
        potential: Any = None,
        fixed_charge: Any = None,
        permittivity: ArrayLike | None = None,
        temperature: ArrayLike = 298.15,
        backend: Backend = "auto",
        devices: Sequence[Any] | None = None,
    ):
        members = jax.tree.leaves(species, is_leaf=is_species)
        if not members or not all(map(is_species, members)):
            raise TypeError("species must be a Species, or a list or dict of them.")
        if fixed_charge is not None and permittivity is None:
            raise ValueError("fixed_charge has no effect without a permittivity.")
        self.grid, self.backend = grid, checked_backend(backend)
        self._slabs = Slabs.of(Devices.of(devices), grid.cells)
        self.species = split_given(self._slabs, species, grid.cells)
        self.walls, self.velocity, self.electric_field, self.potential, self.fixed_charge = (
            None if value is None else split_given(self._slabs, as_coefficient(value), grid.cells)
            for value in (walls, velocity, electric_field, potential, fixed_charge)
        )
        if permittivity is not None:
            permittivity = checked_number("permittivity", permittivity, "positive")
        self.permittivity = permittivity
        self.temperature = checked_number("temperature", temperature, "positive")

    def __check_init__(self) -> None:
        jax.eval_shape(lambda problem: problem._scheme(float), self)

    def advance(
        self, density: PyTree, dt: ArrayLike, steps: int = 1, *, throw: bool = True
    ) -> PyTree:
        """Return the density after `steps` steps of `dt` seconds.

        A `dt` above `max_time_step` at any step raises, or with `throw=False` gives NaN.
        """
        return self.evolve(density, dt, steps, _nothing, throw=throw)[0]

    def evolve(
        self,
        density: PyTree,
        dt: ArrayLike,
        steps: int,
        observe: Callable[[PyTree], PyTree],
        *,
        every: int = 1,
        throw: bool = True,
    ) -> tuple[PyTree, PyTree]:
        """Return what `advance` does, and `observe(density)` after each `every` steps, stacked."""
        records, densities = _count_records(steps, every), self._densities(density)
        throw = throws(throw)
        dt = checked_number("dt", dt, "non-negative" if throw else None).astype(densities[0].dtype)
        problem = self._snapshot()
        guard, rates = _start(problem, densities, dt, throw)
        allowed = guard(dt, rates)  # outside `jit`, so concrete values raise a plain ValueError
        observer = Snapshot(observe, self._structure.unflatten(densities))
        return _evolve(problem, densities, allowed, guard, observer, records, int(every))

    def max_time_step(self, density: PyTree) -> Float[Array, ""]:
        """Return the largest `dt` allowed in this state, or 0 if the grid is too coarse for any.

        It depends on the density only if there is a permittivity. It has no derivative.
        """
        return largest_step(_rates(self._snapshot(), self._densities(density)))

    def electric_potential(self, density: PyTree) -> Float[Array, " *cells"]:
        """Return φ in volts. The charges' part has mean 0, with any net charge neutralised."""
        return _electric_potential(self._snapshot(), self._densities(density))

    @property
    def _structure(self) -> Any:
        return jax.tree.structure(self.species, is_leaf=is_species)

    @property
    def _devices(self) -> Devices:
        return self._slabs.devices if self._slabs else Devices()

    def _facts(self) -> Facts:
        return super()._facts() | {"devices": self._devices.count if self._devices else None}

    def _snapshot(self) -> "Transport":
        """Return this problem with the user's functions of position traced as they are now."""
        return position_snapshots(self, self.grid.dim, self.grid.spacing.dtype)

    def _split(self, fields: PyTree) -> PyTree:
        return split_fields(self._slabs, fields)

    def _scheme(self, dtype: Any) -> Scheme:
        """Convert the inputs to the scheme's arrays, which also checks every shape."""
        grid, slabs, volt = self.grid, self._slabs, thermal_voltage(self.temperature)

        def scaled(name: str, on_grid: Any, unit: Any) -> Array | None:
            value = getattr(self, name)
            return None if value is None else on_grid(grid, value, name, slabs) / unit

        solutes, walls = build_solutes(grid, slabs, self.species, self.walls)
        electric_field = scaled("electric_field", vector_on, volt / grid.spacing)
        if electric_field is not None and electric_field[0].size > 1:
            raise ValueError(
                "electric_field must be one vector; give one that varies as a potential."
            )
        scheme = Scheme(
            solutes,
            walls,
            None if self.velocity is None else scaled_velocity(grid, slabs, self.velocity, walls),
            electric_field,
            scaled("potential", scalar_on, volt),
            scaled("fixed_charge", scalar_on, FARADAY),
            poisson_coupling(grid.spacing, self.temperature, self.permittivity),
            self.backend,
            slabs,
        )
        return self._split(jax.tree.map(lambda array: array.astype(dtype), scheme))

    def _densities(self, density: PyTree) -> list[Array]:
        """Return a user's density as one full array for each species, all of one dtype."""
        names = [name for name, _ in named_species(self.species, "density")]
        try:
            values = self._structure.flatten_up_to(density)
        except ValueError:
            parts = ", ".join(names)
            raise ValueError(f"density must be laid out like species: {parts}.") from None
        pairs = zip(values, names, strict=True)
        arrays = [scalar_on(self.grid, value, name, self._slabs) for value, name in pairs]
        arrays = [adopt_field(self._slabs, array) for array in arrays]
        # As in arithmetic, a Python number takes the precision of the arrays beside it.
        typed = [a for a, v in zip(arrays, values, strict=True) if not isinstance(v, int | float)]
        dtype = jnp.result_type(*(typed or arrays))
        return [jnp.broadcast_to(array.astype(dtype), self.grid.cells) for array in arrays]


def _count_records(steps: int, every: int) -> int:
    for name, count, least in ("steps", steps, 0), ("every", every, 1):
        if not isinstance(count, Integral) or count < least:
            raise ValueError(f"{name} must be a Python integer of at least {least}, not {count}.")
    if steps % every:
        raise ValueError(f"steps = {steps} must be a multiple of every = {every}.")
    return int(steps // every)


def _nothing(_: PyTree) -> None:
    return None


@jax.jit
def _rates(problem: Transport, densities: list[Array]) -> Rates:
    scheme, densities = problem._scheme(densities[0].dtype), problem._split(densities)
    rates = scheme.rates(densities, scheme.potential(densities))
    # Constructors cannot check traced values, so those that are not positive allow no step.
    positive = jax.tree.leaves([problem.grid.spacing, problem.temperature, problem.permittivity])
    valid = jnp.stack([number > 0 for number in positive]).all()
    return rates._replace(diffusion=jnp.where(valid, rates.diffusion, jnp.nan))


@eqx.filter_jit
def _start(problem: Transport, densities: list[Array], dt: Array, throw: bool) -> Any:
    rates = _rates(problem, densities)
    return TimeStepGuard(rates, dt, throw, problem._devices), rates


@jax.jit
def _electric_potential(problem: Transport, densities: list[Array]) -> Array:
    like = densities[0]
    potential = problem._scheme(like.dtype).potential(problem._split(densities))
    volt = thermal_voltage(problem.temperature).astype(like.dtype)
    return problem._split(jnp.full_like(like, 0 if potential is None else potential * volt))


@eqx.filter_jit
def _evolve(
    problem: Transport,
    densities: list[Array],
    dt: Array,
    guard: TimeStepGuard,
    observe: Snapshot,
    records: int,
    every: int,
) -> tuple[PyTree, PyTree]:
    scheme, structure = problem._scheme(dt.dtype), problem._structure
    self_consistent = scheme.coupling is not None  # only then do the limits change with time
    densities, cells_each = problem._split(densities), densities[0].size // problem._devices.count
    unroll = 2 if cells_each >= _CELLS_WORTH_UNROLLING and not self_consistent else 1

    def step(densities: list[Array]) -> tuple[list[Array], None]:
        potential = scheme.potential(densities)
        allowed = guard(dt, scheme.rates(densities, potential)) if self_consistent else dt
        return problem._split(scheme.step(densities, potential, allowed)), None

    advance = step if every == 1 else lambda state: checkpointed_scan(step, state, every, unroll)

    def record(densities: list[Array]) -> tuple[list[Array], PyTree]:
        densities, _ = advance(densities)
        return densities, observe(structure.unflatten(densities))

    densities, observed = checkpointed_scan(record, densities, records, unroll if every == 1 else 1)
    return structure.unflatten(densities), observed
