"""The arguments of `Flow.evolve`, checked and made into pytrees."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike

from .._checks import checked_number, is_count
from .._operators.coefficients import Field
from .._tracing import Coefficient, Function, Snapshot
from .conditions import Condition, vector_coefficient
from .problem import replaced, snapshot
from .solution import FlowSolution, LastStep

if TYPE_CHECKING:
    from .flow import Flow


def _checked_function(value: Any, name: str, of: str) -> Callable:
    if not callable(value):
        raise TypeError(f"{name} must be a function of {of}, or None, not {type(value).__name__}.")
    return value


def checked_observer(observe: Any) -> Callable:
    return (
        (lambda _: None) if observe is None else _checked_function(observe, "observe", "a solution")
    )


class Schedule(eqx.Module):
    """When the steps end, and what drives the flow then."""

    start: Array
    dt: Array
    boundaries: Snapshot | dict[str, Condition]  # a function of time, or the same throughout
    body_force: Snapshot | None  # a function of time, or None for the flow's own
    steps: int = eqx.field(static=True)

    def __init__(
        self,
        flow: "Flow",
        start: ArrayLike,
        dt: ArrayLike,
        steps: int,
        boundaries: Any,
        body_force: Callable | None,
    ):
        if not is_count(steps, 1):
            raise ValueError(f"steps must be a positive integer, not {steps!r}.")
        self.steps, dtype = int(steps), flow.mesh.nodes.dtype
        self.start = checked_number("start_time", start).astype(dtype)
        self.dt = checked_number("dt", dt, "positive").astype(dtype)

        def conditions(given: Any) -> dict[str, Condition]:
            every = replaced(flow, given)
            return snapshot(flow, {name: every[name] for name in given})

        def force(given: Any) -> Coefficient:
            return snapshot(flow, vector_coefficient(given, "body_force(t)"))

        def in_time(function: Callable, prepare: Callable) -> Snapshot:
            return Snapshot(Partial(lambda f, t: prepare(f(t)), Function(function)), self.start)

        if callable(boundaries):
            self.boundaries = in_time(boundaries, conditions)
        else:
            self.boundaries = conditions(boundaries or {})
        self.body_force = None
        if body_force is not None:
            self.body_force = in_time(_checked_function(body_force, "body_force", "time"), force)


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
        return cls(snapshot(flow, vector_coefficient(initial, "initial")), zeros[1], last)
