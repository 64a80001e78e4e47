"""Advance any operator's equations in time."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
from jaxtyping import Array, ArrayLike, PyTree

from .._operators import AbstractOperator, FieldKeys, Fields
from .._tracing import Snapshot
from .inertia import Inertia
from .krylov import Method
from .problem import Problem, Root, Settings
from .statement import (
    PreconditionerName,
    Statement,
    checked_masses,
    checked_operator,
    initial_fields,
    precision,
)
from .stepping import Clock, LastStep, Transient, checked_function, take_steps


class _Equations(Transient):
    data: Statement | Snapshot
    masses: tuple[Any, ...]
    keys: FieldKeys = eqx.field(static=True)
    is_forced: bool = eqx.field(static=True)

    def pose(
        self, data: Statement, guess: Fields, inertia: Inertia, first: Problem | None
    ) -> Problem:
        return data.pose(guess, inertia, first and first.system, self.is_forced)

    def result(self, data: Any, root: Root, inertia: Inertia, last: LastStep) -> tuple[Any, Array]:
        return self.keys.join(root.fields), last.end


def evolve(
    op: AbstractOperator,
    initial: Any,
    dt: ArrayLike,
    steps: int,
    params: PyTree = None,
    dirichlet: Callable[[Array], Mapping[str, Any]] | Mapping[str, Any] | None = None,
    mass: Any = 1,
    observe: Callable[[Any, Array], PyTree] | None = None,
    *,
    forcing: Callable[[Array], PyTree] | None = None,
    start_time: ArrayLike = 0,
    rtol: ArrayLike | None = None,
    throw: bool = True,
    preconditioner: PreconditionerName = "auto",
    method: Method = "fgmres",
    max_steps: int = 200,
    progress: bool = True,
) -> tuple[Any, PyTree]:
    """Advance mass · ∂u/∂t + op(u, params) = 0 by `steps` implicit steps of second order.

    It returns the last fields, and what `observe(u, t)` gives after each step, stacked. The memory
    for a gradient grows as √steps. The other keywords apply to each step, as in `solve`.

    Args:
        initial: A field, a number or a function of position, for each space; None for zero.
        dirichlet: As for `solve`, or a function of time that returns that.
        mass: A coefficient as for `Helmholtz`, or one for each field, of which a missing one is 0.
        forcing: A function of time that returns `params`, in their place.
    """
    fields = initial_fields(checked_operator(op), initial)
    dtype = precision(op, fields)
    clock, observe = (
        Clock(start_time, dt, steps, dtype),
        checked_function(observe, "observe", "u, t"),
    )
    if checked_function(forcing, "forcing", "time") is not None and params is not None:
        raise TypeError("forcing(t) returns the params, so give only one of the two.")

    def statement(fixed: Any, forcing: PyTree, dirichlet: Any) -> Statement:
        op, params = fixed
        return Statement.of(op, params if forcing is None else forcing, dirichlet, None, dtype)

    data = clock.data(statement, (op, params), forcing=forcing, dirichlet=dirichlet)
    first = data(clock.start) if isinstance(data, Snapshot) else data
    chosen = first.preconditioner(preconditioner, op)
    settings = Settings.of(chosen, rtol, max_steps, throw, method)
    equations = _Equations(data, checked_masses(op, mass, first), op._keys, forcing is not None)
    return take_steps(equations, fields, None, clock, settings, observe, progress)
