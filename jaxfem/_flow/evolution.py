"""Flow in time, by the backward difference formula of second order."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._loops import checkpointed_scan, even_length, interruptible_scan, stretch_size
from .._operators.coefficients import Field
from .._operators.weak_form import Fields
from .._solvers.implicit import Root
from .._solvers.newton import Memory, Settings, blank_memory
from .._tracing import Snapshot, is_concrete, values_at
from .datum import Datum
from .equations import Fluid, Inertia
from .problem import Problem, bulk_fluid
from .progress import Progress
from .schedule import Schedule, Start
from .solution import FlowSolution, LastStep
from .traced_law import TracedLaw

if TYPE_CHECKING:
    from .flow import Flow


class _State(NamedTuple):
    done: Array  # how many steps
    fields: Fields
    datum: Datum
    min_rate: Array | None  # if the flow chooses it
    change: Fields  # over the last step
    ratio: Array  # of the next step's length to the last's; 0 makes it one of backward Euler
    inertia: tuple[Array, Array]  # of the last step: its `rate`, and the array of its `past`
    report: tuple[Array, Array, Array]  # converged, steps and iterations
    memory: Memory | None  # the preconditioner, which serves for many steps


def _first_state(
    flow: "Flow", start: Start, schedule: Schedule, fluid: Fluid, memory: Memory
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
    return _State(
        jnp.int32(0),
        fields,
        fluid.datum,
        fluid.law.min_rate,
        change,
        ratio,
        inertia,
        report,
        memory,
    )


def _backward_difference(state: _State, dt: Array) -> tuple[Array, Array]:
    ratio, v, change = state.ratio, state.fields[0], state.change[0]
    rate = (1 + 2 * ratio) / (1 + ratio) / dt
    return rate, rate * v + ratio**2 / (1 + ratio) / dt * change


class Run(NamedTuple):
    """All that stays the same from step to step."""

    flow: "Flow"
    law: TracedLaw
    schedule: Schedule
    settings: Settings
    throw: bool

    def _time(self, done: Array) -> Array:
        return self.schedule.start + done.astype(self.schedule.dt.dtype) * self.schedule.dt

    def _inertia(self, rate: Array, past: Array) -> Inertia:
        return Inertia(rate, Field(self.flow._operator._spaces[0], past))

    def _fluid(self, time: Array) -> Fluid:
        force = self.schedule.body_force
        return bulk_fluid(
            self.flow, self.law, self.flow.body_force if force is None else force(time)
        )

    def _pose(self, time: Array) -> Problem:
        given = self.schedule.boundaries
        conditions = self.flow.boundaries | (given(time) if isinstance(given, Snapshot) else given)
        return Problem.pose(self.flow, self._fluid(time), conditions, in_time=True)

    @property
    def _varies(self) -> bool:
        return self.schedule.body_force is not None or isinstance(
            self.schedule.boundaries, Snapshot
        )

    def begin(self, start: Start) -> tuple[Problem, _State]:
        first, space = self._pose(self.schedule.start), self.flow._operator._spaces[0]
        one = jnp.ones_like(self.schedule.dt)
        at_rest = first.in_step(self._inertia(one, jnp.zeros(space.shape, one.dtype)))
        memory = blank_memory(at_rest.build(self.flow), self.settings)
        return first, _first_state(self.flow, start, self.schedule, first.fluid, memory)

    def advance(self, first: Problem, state: _State) -> _State:
        inertia, done = _backward_difference(state, self.schedule.dt), state.done + 1
        problem = self._pose(self._time(done)) if self._varies else first
        problem = problem.in_step(self._inertia(*inertia))
        guess = jax.tree.map(lambda u, du: u + state.ratio * du, state.fields, state.change)
        root, memory, min_rate = problem.solve(
            self.flow, guess, self.settings, self.throw, state.memory
        )
        change = jax.tree.map(jnp.subtract, root.fields, state.fields)
        report = root.converged, root.steps, root.iterations
        datum, ratio = problem.fluid.datum, jnp.ones_like(state.ratio)
        return _State(done, root.fields, datum, min_rate, change, ratio, inertia, report, memory)

    def solution(self, first: Problem, state: _State) -> FlowSolution:
        time, inertia = self._time(state.done), self._inertia(*state.inertia)
        fluid = (self._fluid(time) if self._varies else first.fluid).with_min_rate(state.min_rate)
        fluid = dataclasses.replace(fluid, openings={}, inertia=inertia, datum=state.datum)
        last = LastStep(time, self.schedule.dt, state.change)
        return FlowSolution(Root(state.fields, *state.report), self.flow._operator, fluid, last)


_begin, _solution = eqx.filter_jit(Run.begin), eqx.filter_jit(Run.solution)


@eqx.filter_jit
def _all_steps(
    run: Run, first: Problem, observe: Snapshot, state: _State, progress: bool
) -> tuple[_State, PyTree]:
    """As one loop, which can be differentiated."""
    steps, length = run.schedule.steps, even_length(run.schedule.steps)
    settings, bar = (
        dataclasses.replace(run.settings, kept_roots=stretch_size(length)),
        Progress(steps),
    )

    def advance(state: _State) -> _State:
        state = run._replace(settings=settings).advance(first, state)
        if progress:
            jax.debug.callback(bar.tick, state.done)
        return state

    def step(state: _State) -> tuple[_State, PyTree]:
        # Idle steps at the end spare the loop a second copy of the solver.
        due, idle = state.done < steps, lambda same: same
        state = advance(state) if length == steps else jax.lax.cond(due, advance, idle, state)
        return state, observe(run.solution(first, state))

    forget = lambda state: state._replace(memory=jax.tree.map(jnp.zeros_like, state.memory))
    end, observed = checkpointed_scan(step, state, length, forget=forget)
    return end._replace(memory=None), jax.tree.map(lambda stacked: stacked[:steps], observed)


def _step(fixed: tuple[Run, Problem, Snapshot], state: _State) -> tuple[_State, PyTree]:
    run, first, observe = fixed
    state = run.advance(first, state)
    return state, observe(run.solution(first, state))


def evolve(
    run: Run, start: Start, observe: Callable, progress: bool
) -> tuple[FlowSolution, PyTree]:
    first, state = _begin(run, start)
    example = eqx.filter_eval_shape(_solution, run, first, state._replace(memory=None))
    observer, steps = Snapshot(observe, example), run.schedule.steps
    if is_concrete((run, first, observer, state)):
        with contextlib.closing(Progress(steps)) as bar:
            tick = bar.tick if progress else lambda _: None
            outputs = jax.eval_shape(observer.__call__, example)
            end, observed = interruptible_scan(
                _step, (run, first, observer), state, outputs, steps, tick
            )
    else:
        end, observed = _all_steps(run, first, observer, state, progress)
    return _solution(run, first, end._replace(memory=None)), observed
