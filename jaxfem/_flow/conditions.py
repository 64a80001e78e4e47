"""The boundary conditions of a flow."""

from collections.abc import Mapping
from typing import Any

from jaxtyping import Array, ArrayLike

from .._summary import Summarised
from .._tracing import Coefficient, as_coefficient, float_array, values_at, vector_coefficient
from .walls import Rotating, WallSlip


class Velocity(Summarised):
    """A given velocity: a vector, or a function of position.

    Attributes:
        value: The velocity v.
    """

    value: Coefficient

    def __init__(self, v: Any):
        self.value = vector_coefficient(v, "A Velocity")

    def _velocity(self, name: str, x: Array, size: int) -> Array:
        return values_at(self.value, x, (size,), f"The condition on {name!r}")


class NoSlip(Summarised):
    """A wall at rest. It wins at nodes that it shares with another boundary."""


class Slip(Summarised):
    """No flow through it and no friction along it: a smooth wall, a mirror plane, or the axis."""


class FlowRate(Summarised):
    """The volume q enters through a flat boundary in unit time, as fully developed flow.

    Attributes:
        value: The flow rate q, which is negative for an outflow.
    """

    value: Array

    def __init__(self, q: ArrayLike):
        if callable(q):
            raise TypeError(
                "A FlowRate is a number, not a function. For a profile of your own use Velocity; "
                "to vary it in time, pass `boundaries=lambda t: {name: FlowRate(...)}` to evolve."
            )
        self.value = float_array(q)

    def _rate(self, name: str) -> Array:
        """Return q, which must be one number."""
        if self.value.shape:
            raise ValueError(
                f"The flow rate on {name!r} must be one number, not of shape {self.value.shape}. "
                "Use jax.vmap to solve for several."
            )
        return self.value


class Pressure(Summarised):
    """An opening with no tangential velocity, and the normal traction −p.

    Attributes:
        value: The pressure p: a number, or a function of position.
    """

    value: Coefficient

    def __init__(self, p: Any):
        self.value = as_coefficient(p)

    def _traction(self, name: str, x: Array, normal: Array, datum: Array | float = 0) -> Array:
        """Return σ n at `x`, if pressures are measured from `datum`."""
        return (datum - values_at(self.value, x, (), f"The pressure on {name!r}")) * normal


class Traction(Summarised):
    """An opening with the force per area σ n = t from outside: a vector, or a function.

    Attributes:
        value: The traction t.
    """

    value: Coefficient

    def __init__(self, t: Any):
        self.value = vector_coefficient(t, "A Traction")

    def _traction(self, name: str, x: Array, normal: Array, datum: Array | float = 0) -> Array:
        """Return σ n at `x`, if pressures are measured from `datum`."""
        return values_at(self.value, x, normal.shape, f"The traction on {name!r}") + datum * normal


Open = Pressure | Traction
Condition = Velocity | Rotating | NoSlip | WallSlip | Slip | FlowRate | Open


def of_kind(boundaries: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    return {name: each for name, each in boundaries.items() if isinstance(each, kind)}
