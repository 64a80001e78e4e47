"""The arguments of `Flow.evolve`, checked and made into pytrees."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .._checks import checked_number, is_count
from .._operators.coefficients import Field
from .._tracing import Coefficient, Function
from .conditions import Condition, vector_coefficient
from .problem import replaced
from .solution import FlowSolution, LastStep

if TYPE_CHECKING:
    from .flow import Flow


def _function(value: Any, name: str, of: str) -> Function:
    if not callable(value):
        raise TypeError(f"{name} must be a function of {of}, or None, not {type(value).__name__}.")
    return Function(value)


def _nothing(solution: FlowSolution) -> None:
    return None


class Schedule(eqx.Module):
    """When the steps end, what drives the flow then, and what is observed."""

    start: Array
    dt: Array
    boundaries: Function | dict[str, Condition]  # a function of time, or the same throughout
    body_force: Function | None  # a function of time, or None for the flow's own
    observe: Function
    steps: int = eqx.field(static=True)

    def __init__(
        self,
        flow: "Flow",
        start: ArrayLike,
        dt: ArrayLike,
        steps: int,
        boundaries: Any,
        body_force: Callable | None,
        observe: Callable | None,
    ):
        if not is_count(steps, 1):
            raise ValueError(f"steps must be a positive integer, not {steps!r}.")
        self.steps, dtype = int(steps), flow.mesh.nodes.dtype
        self.start = checked_number("start_time", start).astype(dtype)
        self.dt = checked_number("dt", dt, "positive").astype(dtype)
        # Once here, where the mesh may still be concrete and mistakes can be named.
        given: Any = boundaries(self.start) if callable(boundaries) else boundaries or {}
        first = replaced(flow, given)
        self.boundaries = Function(boundaries) if callable(boundaries) else first
        force = None if body_force is None else _function(body_force, "body_force", "time")
        self.body_force = force
        self.observe = _function(_nothing if observe is None else observe, "observe", "a solution")


class Start(NamedTuple):
    velocity: Coefficient | Field
    pressure: Array
    last: LastStep  # an infinite one, unless the solution is from `evolve`

    @classmethod
    def of(cls, flow: "Flow", initial: Any) -> "Start":
        zeros, space = flow._operator._pack(None), flow._operator._spaces[0]
        never = jnp.full((), jnp.inf, zeros[0].dtype)
        last = LastStep(never, never, zeros)
        if isinstance(initial, FlowSolution):
            v, p = flow._operator._pack(initial._fields, "initial")
            return cls(Field(space, v), p, initial._last_step or last)
        if initial is None:
            return cls(Field(space, zeros[0]), zeros[1], last)
        return cls(vector_coefficient(initial, "initial"), zeros[1], last)
