"""Inexact Newton with a line search."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from .._batching import in_any_member
from .._multigrid import Preconditioner
from .accuracy import Accuracy, Step, Tolerance, Verdict, shaken
from .failure import Status
from .krylov import RESTART, Method, Outcome, dot, krylov, length
from .system import System

_SHORTEST_STEP = 2.0**-12
_LOOSEST_FORCING = 1e-2
_POLISHING = 1e-5  # the forcing once the residual is all rounding
_FAST = 1 / 30  # while a step shrinks the residual by this, the preconditioner is kept
_LIFE = 60  # iterations that cost about as much as preparing again
_YOUTH = 12  # iterations for which a costly one is kept, whatever the steps do
_PATIENCE = 7  # setbacks before continuation takes over
_STALLED = 3 * RESTART
_LEAST_DAMPING = 1e-2


class Stage(NamedTuple):
    """How a problem is eased on the way to its solution."""

    damping: Array  # blends the Jacobian from Newton's, at 0, to Picard's, at 1
    pace: Array  # 1 for the problem itself; towards 0 it becomes linear
    cutoff: Array | None = None  # of its regularisation, in place of the problem's own


Build = Callable[[Stage | None], System]


class Settings(eqx.Module):
    preconditioner: Preconditioner
    rtol: Array | None
    method: Method = eqx.field(static=True, default="fgmres")
    max_steps: int = eqx.field(static=True, default=50)
    picard_steps: int | None = eqx.field(static=True, default=None)  # None: there is no such form
    kept_roots: int = eqx.field(static=True, default=1)  # that a gradient holds at once

    def fallback(self) -> "Settings | None":
        """The same settings with the preconditioner that takes over after a failure, if any."""
        spare = self.preconditioner.fallback
        return None if spare is None else dataclasses.replace(self, preconditioner=spare)

    @property
    def patience(self) -> float:
        """The iterations of one linear solve after which the fallback is the better hope."""
        return math.inf if self.preconditioner.fallback is None else _STALLED

    def tolerance(self, dtype: np.dtype) -> Tolerance:
        if self.rtol is None:
            return Tolerance.default(dtype)
        return Tolerance(self.rtol.astype(dtype), 0)


class Memory(NamedTuple):
    prepared: PyTree
    life: Array  # the iterations that it may still serve later solves; 0 if nothing is prepared


class State(NamedTuple):
    x: Array
    residual: Array
    status: Array
    steps: Array
    iterations: Array
    memory: Memory
    stale: Array  # whether to prepare the preconditioner again
    forcing: Array  # the relative tolerance of the next linear solve
    picard: Array  # how many more steps freeze the coefficients
    damping: Array  # of the steps after those
    pace: Array
    cutoff: Array | None
    waypoint_rtol: Array  # if this problem only leads to another, and otherwise 0
    uncounted: Array  # steps that `max_steps` does not limit, on a way that is sure to end
    verdict: Verdict | None  # on the last step; None between problems
    best: Array  # the residual's norm when it was last halved
    setbacks: Array  # steps since then that were cut short or raised it
    history: Array  # for each counted step, the relative residual after it, and the pace

    @property
    def is_waypoint(self) -> Array:
        return self.waypoint_rtol > 0

    @property
    def counted(self) -> Array:
        return self.steps - self.uncounted


class _Goal(NamedTuple):
    rtol: Array
    basis: Array  # the norm that residuals are relative to
    target: Array  # for the residual's norm
    floor: Array  # what passes instead, if rounding alone stops the residual
    noise: Array  # the most that rounding is taken to leave of it
    accuracy: Accuracy


def _residuals(system: System, x: Array, small: Array) -> tuple[Array, Array]:
    """The residual, and if its norm is `small` its noise. One loop, so that it compiles once."""

    def evaluate(known: Any) -> Any:
        count, first, _ = known
        r = system.residual(jnp.where(count == 0, x, shaken(x)))
        first = jnp.where(count == 0, r, first)
        return count + 1, first, r - first

    going = lambda known: (known[0] == 0) | ((known[0] == 1) & (length(known[1]) <= small))
    return lax.while_loop(going, evaluate, (0, x, x))[1:]


def _search(system: System, state: State, dx: Array, blindly: Array, goal: _Goal) -> Step:
    """Halve the step until it helps.

    Thinning fluids minimise an energy, whose slope finds longer steps than the residual's norm.
    """
    size, slope = length(state.residual), dot(dx, state.residual)

    def helps(t: Array, r: Array) -> Array:
        now = length(r)
        flatter = (slope < 0) & (abs(dot(dx, r)) < -0.5 * slope) & (now < 4 * size)
        unchecked = (blindly | (state.picard > 0)) & jnp.isfinite(now)
        return (now <= (1 - 1e-4 * t) * size) | flatter | unchecked

    def halve(trial: Any) -> Any:
        t = trial[0] / 2
        r, noise = _residuals(system, state.x + t * dx, goal.floor)
        return t, r, noise, helps(t, r)

    start = jnp.asarray(2, dx.dtype), dx, dx, jnp.bool(False)
    t, r, noise, found = lax.while_loop(lambda s: ~s[3] & (s[0] > _SHORTEST_STEP), halve, start)
    x, r = jnp.where(found, state.x + t * dx, state.x), jnp.where(found, r, state.residual)
    return Step(dx, jnp.where(found, t, 0), x, r, noise)


def _direction(system: System, state: State, goal: _Goal, settings: Settings) -> Outcome:
    """Solve with the Jacobian, no more exactly than can be of use."""
    assert state.verdict is not None
    x, needed = state.x, goal.target / length(state.residual)
    forcing = jnp.where(needed < 1, jnp.maximum(state.forcing, 0.8 * needed), _LOOSEST_FORCING)
    # A smooth error hides far below the noise of a residual.
    forcing = jnp.where(state.verdict.is_quiet, _POLISHING, forcing)
    forcing = jnp.maximum(forcing, jnp.finfo(x.dtype).eps)
    jacobian = lambda v: jax.jvp(system.residual, (x,), (v,))[1]
    inverse = system.inverse(settings.preconditioner, state.memory.prepared)
    b = jnp.where(state.status == Status.RUNNING, -state.residual, 0)  # others of a batch go on
    # One that was prepared for an earlier state gets a single cycle.
    patience = jnp.where(state.stale, settings.patience, 1)
    return krylov(settings.method, jacobian, inverse, b, forcing, patience=patience)


def _next_damping(state: State, t: Array) -> Array:
    """Near a yield stress Newton's Jacobian is almost singular, and its steps overshoot."""
    before = state.damping
    more = jnp.sqrt(jnp.maximum(before, _LEAST_DAMPING))
    less = jnp.where(before > _LEAST_DAMPING, before / 4, 0)
    return jnp.where(t < 0.5, more, jnp.where(t < 1, before, less))


def _advance(
    system: System, state: State, linear: Outcome, goal: _Goal, settings: Settings
) -> State:
    """Step along the solution of the linear system, and judge the result."""
    assert state.verdict is not None
    dx, size = linear.x, length(state.residual)
    extent = length(system.whole(state.x)) + length(dx)
    solved = linear.settled | (linear.residual < 0.5)
    # Where a steep law is nearly at rest, tiny steps can still leave a large residual.
    negligible = length(dx) <= 30 * Tolerance.default(dx.dtype).rtol * extent
    negligible &= solved & (size <= goal.noise)
    step = _search(system, state, dx, negligible | (solved & state.verdict.is_quiet), goal)
    t, after = step.length, length(step.residual)
    contraction = after / jnp.where(size > 0, size, 1)
    # A steep law makes the residual at rest huge, so the error left must look small as well.
    close = (after <= goal.target) & (contraction * length(dx) <= 100 * goal.rtol * extent)
    verdict = goal.accuracy.verdict(system, step, contraction, state.verdict.strides)
    rounded = (contraction > 0.5) & (negligible | (verdict.is_quiet & verdict.is_settled))
    passes = close | (rounded & (after <= goal.floor))
    # The residual has no more to say, but the steps still improve some field.
    polishing = (passes | verdict.is_quiet) & ~verdict.is_settled & solved
    out_of_steps = state.counted + 1 >= settings.max_steps
    can_ease = settings.picard_steps is not None
    back_to_picard = (t == 0) & (state.picard == 0) & can_ease
    halved, setback = after < state.best / 2, (t < 1) | (contraction > 1)
    setbacks = jnp.where(halved, 0, state.setbacks + (setback & (state.picard == 0)))
    last_resort = (state.stale | verdict.is_quiet) & ~back_to_picard
    endings = {
        Status.NOT_FINITE: ~jnp.isfinite(size),
        Status.IMPRECISE: verdict.is_settled & verdict.is_drowned & ~state.is_waypoint,
        Status.CONVERGED: passes & (verdict.is_settled | state.is_waypoint),
        Status.RUNNING: polishing & ~out_of_steps,
        Status.TOO_SLOW: state.stale & ~linear.settled & (settings.patience < math.inf),
        Status.LINEAR_SOLVE: last_resort & ~solved & (contraction > 0.9),
        Status.LOST: can_ease & ~rounded & (setbacks >= _PATIENCE),
        Status.STALLED: last_resort & (rounded | (t == 0)),
        Status.OUT_OF_STEPS: out_of_steps,
    }
    status = jnp.select(list(endings.values()), list(endings), Status.RUNNING)
    # Solve more exactly as the linear model proves better (Eisenstat and Walker).
    mismatch = abs(contraction - linear.residual)
    life = jnp.maximum(state.memory.life - linear.iterations, 1)
    serves = settings.preconditioner.is_costly & (life > _LIFE - _YOUTH) & (t > 0) & solved
    return state._replace(
        x=step.x,
        residual=step.residual,
        verdict=verdict,
        status=status.astype(jnp.int32),
        steps=state.steps + 1,
        iterations=state.iterations + linear.iterations,
        memory=state.memory._replace(life=life),
        stale=~serves & ~verdict.is_quiet & ((contraction > _FAST) | (state.picard == 1)),
        forcing=jnp.fmin(mismatch, _LOOSEST_FORCING),
        picard=jnp.where(back_to_picard, 2, jnp.maximum(state.picard - 1, 0)),
        damping=_next_damping(state, t),
        best=jnp.where(halved, after, state.best),
        setbacks=setbacks,
        history=state.history.at[state.counted].set(jnp.stack([after / goal.basis, state.pace])),
    )


@eqx.filter_jit
def _prepared(system: System, x: Array, preconditioner: Preconditioner) -> PyTree:
    return preconditioner.prepare(system.form, system.fields(x), system.constraints)


def prepare(system: System, x: Array, settings: Settings) -> Memory:
    return Memory(_prepared(system, x, settings.preconditioner), jnp.int32(_LIFE))


def final_stage(build: Build) -> System:
    """The problem itself, in the form that every step has, so that it is traced only once."""
    zero = jnp.zeros((), build(None).constraints.lift.dtype)
    return build(Stage(zero, zero + 1))


def memory_shapes(build: Build, settings: Settings) -> Memory:
    system = final_stage(build)
    return jax.eval_shape(lambda: prepare(system, system.constraints.lift, settings))


def blank_memory(build: Build, settings: Settings) -> Memory:
    return jax.tree.map(jnp.zeros_like, memory_shapes(build, settings))


def at_rest(build: Build, settings: Settings, in_range: Array, memory: Memory) -> State:
    """Before the first step, with all unknowns zero."""
    x = jnp.zeros_like(build(None).constraints.lift)
    zero, none = jnp.zeros((), x.dtype), jnp.int32(0)
    return State(
        x=x,
        residual=x,
        status=jnp.where(in_range, Status.RUNNING, Status.OUT_OF_RANGE).astype(jnp.int32),
        steps=none,
        iterations=none,
        memory=memory,
        stale=memory.life <= 1,
        forcing=zero,
        picard=jnp.int32(settings.picard_steps or 0),
        damping=zero,
        pace=zero + 1,
        cutoff=None,
        waypoint_rtol=zero,
        uncounted=none,
        verdict=None,
        best=zero,
        setbacks=none,
        history=jnp.zeros((settings.max_steps, 2), x.dtype),
    )


def newton(build: Build, start: State, settings: Settings, from_rest: bool) -> State:
    """Solve the system at the pace and the cutoff of `start`.

    It takes at least one step, so that the preconditioner is ready for derivatives.
    """
    system, x = build(Stage(jnp.zeros_like(start.pace), start.pace, start.cutoff)), start.x
    constraints = system.constraints
    reactions = lax.map(system.reactions, jnp.stack([x] if from_rest else [jnp.zeros_like(x), x]))
    # A good guess must not tighten the tolerance.
    basis = jnp.where(length(reactions[0]) > 0, reactions[0], reactions[-1])
    rtol, rounding = settings.tolerance(x.dtype)
    rtol = jnp.maximum(rtol, start.waypoint_rtol)
    size, residual = length(constraints.project(basis)), constraints.project(reactions[-1])
    shares = rounding, Tolerance.default(x.dtype).rounding
    floor, noise = (jnp.maximum(rtol * size, share * length(basis)) for share in shares)
    accuracy, no = Accuracy.of(system, x, rtol), jnp.bool(False)
    goal = _Goal(rtol, size, rtol * size, floor, noise, accuracy)

    def step(state: State) -> State:
        now = build(Stage(jnp.where(state.picard > 0, 1, state.damping), state.pace, state.cutoff))
        due = in_any_member(state.stale & (state.status == Status.RUNNING))
        memory = lax.cond(due, lambda: prepare(now, state.x, settings), lambda: state.memory)
        state = state._replace(memory=memory, stale=due)
        return _advance(system, state, _direction(now, state, goal, settings), goal, settings)

    first = start._replace(
        residual=residual,
        # A linear problem needs only one step, if that is solved exactly.
        forcing=jnp.asarray(0 if settings.picard_steps is None else _LOOSEST_FORCING, x.dtype),
        damping=jnp.zeros_like(start.damping),
        verdict=Verdict(jnp.full_like(accuracy.at_start, jnp.inf), no, no, no),
        best=length(residual),
        setbacks=jnp.int32(0),
    )
    end = lax.while_loop(lambda state: state.status == Status.RUNNING, step, first)
    return end._replace(verdict=None)
