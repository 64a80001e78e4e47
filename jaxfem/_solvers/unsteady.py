"""Advance any operator's equations in time."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
from jaxtyping import Array, ArrayLike, PyTree

from .._operators import AbstractOperator, Dataflow, FieldKeys, Fields, on_cells, scalar_coefficient
from .._space import multipliers
from .._tracing import Snapshot, is_known_zero, position_snapshots
from .inertia import Inertia
from .krylov import Method
from .problem import Problem, Root, Settings
from .statement import PreconditionerName, Statement, checked_operator, initial_fields, precision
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


def _masses(op: AbstractOperator, mass: Any, first: Statement) -> tuple[Any, ...]:
    """Return each field's mass as a coefficient, or None where it is missing or plainly zero."""
    is_split = isinstance(mass, Mapping | tuple | list) and op._keys.keys is not None
    if not is_split and any(flags := multipliers(op._spaces)):
        flow = first.form.inspect(first.form.terms[0], Dataflow, first.dtype)
        for i, label in enumerate(op._keys.labels("u")):
            if flags[i] and len(flags) > 1 and flow.is_constraint(i):
                raise ValueError(
                    f"The equation of {label} looks like a constraint, which one mass for all "
                    "fields would give a time derivative. Give `mass` field by field."
                )
    parts = op._keys.split(mass, "mass") if is_split else [mass] * len(op._spaces)
    stored = [None if each is None else scalar_coefficient(each, "mass") for each in parts]
    mesh = op._spaces[0].mesh
    masses = on_cells(tuple(None if is_known_zero(m) else m for m in stored), mesh, op._geometry)
    return position_snapshots(masses, mesh.dim, mesh.nodes.dtype)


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
    equations = _Equations(data, _masses(op, mass, first), op._keys, forcing is not None)
    return take_steps(equations, fields, None, clock, settings, observe, progress)
