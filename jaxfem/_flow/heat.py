"""A flow's temperature as users state it: the fluid's properties, and conditions."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike

from .._checks import check_choice, checked_number
from .._mesh import Mesh
from .._ranges import check_ranges, parameter
from .._summary import Summarised
from .._tracing import (
    KERNEL_CONSTANT_SIZE,
    Coefficient,
    Function,
    Snapshot,
    as_coefficient,
    position_snapshots,
    real,
    values_at,
)


class Temperature(Summarised):
    """A given temperature. At a node that two share, the colder wins.

    Attributes:
        value: A number, or a function of position.
    """

    value: Coefficient

    def __init__(self, T: Any):
        self.value = as_coefficient(T)

    def _at(self, name: str, x: Array) -> Array:
        return values_at(self.value, x, (), f"The temperature on {name!r}")


class HeatFlux(Summarised):
    """The heat q is conducted into the fluid, in unit time and through unit area.

    Attributes:
        value: The flux q: a number, or a function of position.
    """

    value: Coefficient

    def __init__(self, q: Any):
        self.value = as_coefficient(q)

    def _at(self, name: str, x: Array) -> Array:
        return values_at(self.value, x, (), f"The heat flux on {name!r}")

    def _loss(self, name: str, x: Array, excess: Array, datum: Array) -> Array:
        """Return the outward flux at `x`, where the temperature is `datum` + `excess`."""
        return -self._at(name, x)


class Cooling(Summarised):
    """The fluid loses the heat h (T − ambient), in unit time and through unit area.

    Attributes:
        h: The coefficient of heat transfer.
        ambient: The temperature outside: a number, or a function of position.
    """

    h: Array = parameter(lower=0, logarithmic=True)
    ambient: Coefficient = eqx.field(kw_only=True)

    def __init__(self, h: ArrayLike, ambient: Any):
        self.h, self.ambient = checked_number("h", h, "non-negative"), as_coefficient(ambient)

    def _at(self, name: str, x: Array) -> Array:
        return values_at(self.ambient, x, (), f"The ambient temperature on {name!r}")

    def _loss(self, name: str, x: Array, excess: Array, datum: Array) -> Array:
        """Return the outward flux at `x`, where the temperature is `datum` + `excess`."""
        return self.h * (excess - (self._at(name, x) - datum))


Exchange = HeatFlux | Cooling
ThermalCondition = Temperature | Exchange


class Heat(Summarised):
    """ρc DT/Dt = ∇·(k ∇T) + η rate², as the `heat` of a `Flow`.

    Attributes:
        conductivity: k.
        density: ρ, which is not the flow's, because a creeping flow has none.
        specific_heat: c, per unit mass.
        boundaries: A `Temperature`, `HeatFlux` or `Cooling` by name. The rest is insulated.
        viscous_heating: Whether the fluid's friction heats it, that along a `WallSlip` included.
        buoyancy: A function from the temperature to a force per unit volume, or None.
    """

    conductivity: Array = parameter(lower=0, strict=True, logarithmic=True)
    density: Array = parameter(lower=0, logarithmic=True)
    specific_heat: Array = parameter(lower=0, logarithmic=True)
    boundaries: dict[str, ThermalCondition] = eqx.field(kw_only=True)
    viscous_heating: bool = eqx.field(static=True, default=True)
    buoyancy: Function | None = None

    def __init__(
        self,
        conductivity: ArrayLike,
        density: ArrayLike,
        specific_heat: ArrayLike,
        boundaries: Mapping[str, ThermalCondition],
        viscous_heating: bool = True,
        buoyancy: Callable[[Array], Any] | None = None,
    ):
        self.conductivity = checked_number("conductivity", conductivity)
        self.density = checked_number("density", density)
        self.specific_heat = checked_number("specific_heat", specific_heat)
        if not isinstance(boundaries, Mapping):
            raise TypeError(f"boundaries must map names to conditions, not be {boundaries!r}.")
        for name, condition in boundaries.items():
            if not isinstance(condition, ThermalCondition):
                raise TypeError(
                    f"In Heat, the condition on {name!r} must be Temperature(T), HeatFlux(q) or "
                    f"Cooling(h, ambient), not {condition!r}."
                )
        check_choice("viscous_heating", viscous_heating, (False, True))
        if buoyancy is not None and not callable(buoyancy):
            raise TypeError(f"buoyancy must be a function of the temperature, not {buoyancy!r}.")
        self.boundaries, self.viscous_heating = dict(boundaries), bool(viscous_heating)
        self.buoyancy = None if buoyancy is None else Function(buoyancy)

    def __check_init__(self) -> None:
        check_ranges(self, "Heat")

    @property
    def _capacity(self) -> Array:
        return self.density * self.specific_heat

    @property
    def _sets_level(self) -> bool:
        return any(isinstance(each, Temperature | Cooling) for each in self.boundaries.values())

    def _check_buoyancy(self, size: int, dtype: Any) -> None:
        if self.buoyancy is None:
            return
        force = eqx.filter_eval_shape(_force, self.buoyancy, jnp.zeros((), dtype))
        if force.shape != (size,):
            raise ValueError(
                f"buoyancy must return a vector of shape ({size},), not {force.shape}."
            )

    def _snapshot(self, replaced: Mapping[str, ThermalCondition], mesh: Mesh) -> "Heat":
        """Replace some conditions, and take the user's functions as they are now."""
        now = position_snapshots({**self.boundaries, **replaced}, mesh.dim, mesh.nodes.dtype)
        heat = eqx.tree_at(lambda heat: heat.boundaries, self, now)
        if self.buoyancy is None:
            return heat
        force, example = Partial(_force, self.buoyancy), jax.ShapeDtypeStruct((), mesh.nodes.dtype)
        traced = Snapshot(force, example, constant_size=KERNEL_CONSTANT_SIZE)
        return eqx.tree_at(lambda heat: heat.buoyancy, heat, Function(traced))


def _force(buoyancy: Function, temperature: Array) -> Array:
    return real(jnp.asarray(buoyancy(temperature))).astype(temperature.dtype)
