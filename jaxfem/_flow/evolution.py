"""Flow in time, by the backward difference formula of second order."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._loops import checkpointed_scan, even_length, stretch_size
from .._operators.coefficients import Field
from .._operators.weak_form import Fields
from .._solvers.implicit import Root
from .._solvers.newton import Memory, Settings, blank_memory
from .._tracing import Function, values_at
from .conditions import vector_coefficient
from .datum import Datum
from .equations import Fluid, Inertia
from .problem import Problem, bulk_fluid, replaced
from .progress import Progress
from .schedule import Schedule, Start
from .solution import FlowSolution, LastStep

if TYPE_CHECKING:
    from .flow import Flow


class _State(NamedTuple):
    done: Array  # how many steps
    fields: Fields
    datum: Datum
    change: Fields  # over the last step
    ratio: Array  # of the next step's length to the last's; 0 makes it one of backward Euler
    inertia: tuple[Array, Array]  # of the last step: its `rate`, and the array of its `past`
    report: tuple[Array, Array, Array]  # converged, steps and iterations
    memory: Memory  # the preconditioner, which serves for many steps


def _first_state(
    flow: "Flow", start: Start, schedule: Schedule, datum: Datum, memory: Memory
) -> _State:
    """Only a run that goes on where another stopped may use its history: data may jump."""
    space, dtype = flow._operator._spaces[0], flow.mesh.nodes.dtype
    v, (time, dt, change) = start.velocity, start.last
    if not isinstance(v, Field):
        values = values_at(v, space.positions(), space._value_shape, "initial")
        v = Field(space, space._layout.masked(values))
    goes_on = abs(schedule.start - time) <= 1e-2 * schedule.dt
    ratio = jnp.where(goes_on, schedule.dt / dt, 0)
    fields, change, ratio, inertia = jax.tree.map(
        lambda array: array.astype(dtype),
        ((v.array, start.pressure), change, ratio, (ratio, v.array)),
    )
    report = jnp.bool(True), jnp.int32(0), jnp.int32(0)
    return _State(jnp.int32(0), fields, datum, change, ratio, inertia, report, memory)


def _backward_difference(state: _State, dt: Array) -> tuple[Array, Array]:
    ratio, v, change = state.ratio, state.fields[0], state.change[0]
    rate = (1 + 2 * ratio) / (1 + ratio) / dt
    return rate, rate * v + ratio**2 / (1 + ratio) / dt * change


@eqx.filter_jit
def evolve(
    flow: "Flow",
    law: Function,
    start: Start,
    schedule: Schedule,
    settings: Settings,
    throw: bool,
    progress: bool,
) -> tuple[FlowSolution, PyTree]:
    space, steps, dt = flow._operator._spaces[0], schedule.steps, schedule.dt
    boundaries, force, bar = schedule.boundaries, schedule.body_force, Progress(steps)
    time_of = lambda done: schedule.start + done.astype(dt.dtype) * dt
    inertia_of = lambda rate, past: Inertia(rate, Field(space, past))
    steady = bulk_fluid(flow, law, flow.body_force)

    def fluid_at(time: Array) -> Fluid:
        if force is None:
            return steady
        return bulk_fluid(flow, law, vector_coefficient(force(time), "body_force(t)"))

    def pose(time: Array) -> Problem:
        given = boundaries(time) if isinstance(boundaries, Function) else boundaries
        return Problem.pose(flow, fluid_at(time), replaced(flow, given), in_time=True)

    length = even_length(steps)
    settings = dataclasses.replace(settings, kept_roots=stretch_size(length))
    varies = force is not None or isinstance(boundaries, Function)
    first = pose(schedule.start)

    def advance(state: _State) -> _State:
        inertia, done = _backward_difference(state, dt), state.done + 1
        problem = (pose(time_of(done)) if varies else first).in_step(inertia_of(*inertia))
        guess = jax.tree.map(lambda u, du: u + state.ratio * du, state.fields, state.change)
        root, memory = problem.solve(flow, guess, settings, throw, state.memory)
        if progress:
            jax.debug.callback(bar.tick, done)
        change = jax.tree.map(jnp.subtract, root.fields, state.fields)
        report = root.converged, root.steps, root.iterations
        datum, ratio = problem.fluid.datum, jnp.ones_like(dt)
        return _State(done, root.fields, datum, change, ratio, inertia, report, memory)

    def solution(state: _State) -> FlowSolution:
        time = time_of(state.done)
        inertia = inertia_of(*state.inertia)
        fluid = dataclasses.replace(fluid_at(time), inertia=inertia, datum=state.datum)
        last = LastStep(time, dt, state.change)
        return FlowSolution(Root(state.fields, *state.report), flow._operator, fluid, last)

    def step(state: _State) -> tuple[_State, PyTree]:
        # Idle steps at the end spare the loop a second copy of the solver.
        due, idle = state.done < steps, lambda same: same
        state = advance(state) if length == steps else jax.lax.cond(due, advance, idle, state)
        return state, schedule.observe(solution(state))

    at_rest = inertia_of(jnp.ones_like(dt), jnp.zeros(space.shape, flow.mesh.nodes.dtype))
    memory = blank_memory(first.in_step(at_rest).build(flow), settings)
    state = _first_state(flow, start, schedule, first.fluid.datum, memory)
    forget = lambda state: state._replace(memory=jax.tree.map(jnp.zeros_like, memory))
    end, observed = checkpointed_scan(step, state, length, forget=forget)
    return solution(end), jax.tree.map(lambda stacked: stacked[:steps], observed)
