"""Inexact Newton with a line search."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from .constraints import flatten
from .krylov import Method, dot, krylov, length
from .system import Preconditioner, System

_SHORTEST_STEP = 2.0**-12


class Status(enum.IntEnum):
    CONVERGED = 0
    NOT_FINITE = 1
    OUT_OF_STEPS = 2
    STALLED = 3
    LINEAR_SOLVE = 4
    UNBALANCED = 5
    OUT_OF_RANGE = 6
    RUNNING = 7


class Tolerance(NamedTuple):
    rtol: Any
    rounding: float  # a residual up to this passes too, if rounding alone keeps it from falling

    @classmethod
    def default(cls, dtype: np.dtype) -> "Tolerance":
        return cls(1e-10, 1e-6) if dtype == np.float64 else cls(1e-5, 3e-2)


class Settings(eqx.Module):
    preconditioner: Preconditioner
    rtol: Array | None
    method: Method = eqx.field(static=True, default="fgmres")
    max_steps: int = eqx.field(static=True, default=50)
    picard_steps: int | None = eqx.field(static=True, default=None)  # None: there is no such form

    def tolerance(self, dtype: np.dtype) -> Tolerance:
        if self.rtol is None:
            return Tolerance.default(dtype)
        return Tolerance(self.rtol.astype(dtype), 0)


class State(NamedTuple):
    x: Array
    residual: Array
    status: Array
    steps: Array
    iterations: Array
    prepared: PyTree
    stale: Array  # whether to prepare the preconditioner again
    forcing: Array  # the relative tolerance of the next linear solve
    picard: Array  # how many more steps freeze the coefficients


def _search(system: System, state: State, dx: Array, target: Array) -> tuple[Array, Array]:
    """Halve the step until it helps. Returns its length, 0 if none does, and the new residual.

    Thinning fluids minimise an energy, whose slope finds longer steps than the residual's norm.
    """
    size, slope = length(state.residual), dot(dx, state.residual)

    def helps(t: Array, r: Array) -> Array:
        now = length(r)
        flatter = (slope < 0) & (abs(dot(dx, r)) < -0.5 * slope) & (now < 4 * size)
        smaller = now <= jnp.maximum((1 - 1e-4 * t) * size, target)
        return smaller | flatter | ((state.picard > 0) & jnp.isfinite(now))

    def halve(trial: Any) -> Any:
        t = trial[0] / 2
        r = system.residual(state.x + t * dx)
        return t, r, helps(t, r)

    start = jnp.asarray(2, dx.dtype), state.residual, jnp.bool(False)
    t, r, found = lax.while_loop(lambda s: ~s[2] & (s[0] > _SHORTEST_STEP), halve, start)
    return jnp.where(found, t, 0), jnp.where(found, r, state.residual)


def newton(
    build: Callable[[Array | None], System],
    start: Array | None,
    settings: Settings,
    in_range: Array,
) -> State:
    """`build(frozen)` is the system; if `frozen`, its Jacobian is that of a Picard step.

    It takes at least one step, so that the preconditioner is ready for derivatives.
    """
    system, preconditioner = build(None), settings.preconditioner
    constraints, rest = system.constraints, jnp.zeros_like(system.constraints.lift)
    rtol, rounding = settings.tolerance(rest.dtype)
    reactions = lax.map(system.reactions, jnp.stack([rest] if start is None else [rest, start]))
    # A good guess must not tighten the tolerance.
    basis = jnp.where(length(reactions[0]) > 0, reactions[0], reactions[-1])
    target, floor = rtol * length(constraints.project(basis)), rounding * length(basis)
    prepare = lambda now, x: preconditioner.prepare(now.form, now.fields(x), constraints)

    def step(state: State) -> State:
        now, x, size = build(state.picard > 0), state.x, length(state.residual)
        prepared = lax.cond(state.stale, lambda: prepare(now, x), lambda: state.prepared)
        jacobian = lambda v: jax.jvp(now.residual, (x,), (v,))[1]
        forcing = jnp.where(size > target, jnp.maximum(state.forcing, 0.8 * target / size), 1e-2)
        forcing = jnp.maximum(forcing, jnp.finfo(x.dtype).eps)
        inverse = now.inverse(preconditioner, prepared, x)
        linear = krylov(settings.method, jacobian, inverse, -state.residual, forcing)
        t, r = _search(system, state, linear.x, target)
        after, solved = length(r), linear.settled | (linear.residual < 0.5)
        extent = length(system.scaled(flatten(system.fields(x)), -1))
        tiny = length(linear.x) <= 30 * Tolerance.default(x.dtype).rtol * extent
        rounded = solved & tiny & (after > size / 2)
        retreat = (t < 0.1) & (settings.picard_steps is not None) & (state.picard == 0)
        endings = {
            Status.NOT_FINITE: ~jnp.isfinite(size),
            Status.CONVERGED: (after <= target) | (rounded & (after <= floor)),
            Status.LINEAR_SOLVE: ~solved & state.stale & ~retreat & ~(after < 0.9 * size),
            Status.STALLED: state.stale & (rounded | ((t == 0) & ~retreat)),
            Status.OUT_OF_STEPS: state.steps + 1 >= settings.max_steps,
        }
        # Solve more exactly as the linear model proves better (Eisenstat and Walker).
        mismatch = abs(after / size - linear.residual)
        return State(
            jnp.where(t > 0, x + t * linear.x, x),
            r,
            jnp.select(
                list(endings.values()), list(map(jnp.int32, endings)), jnp.int32(Status.RUNNING)
            ),
            state.steps + 1,
            state.iterations + linear.iterations,
            prepared,
            ~(after < size / 30) | (state.picard == 1),
            jnp.where(mismatch < 1e-2, mismatch, 1e-2),
            jnp.where(retreat, 2, jnp.maximum(state.picard - 1, 0)),
        )

    x, zero = rest if start is None else start, jnp.int32(0)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: prepare(system, x)))
    # A linear problem needs only one step, if that is solved exactly.
    forcing = jnp.asarray(0 if settings.picard_steps is None else 1e-2, x.dtype)
    residual, running = constraints.project(reactions[-1]), jnp.int32(Status.RUNNING)
    picard = jnp.int32(settings.picard_steps or 0)
    status = jnp.where(in_range, running, jnp.int32(Status.OUT_OF_RANGE))
    first = State(x, residual, status, zero, zero, blank, jnp.bool(True), forcing, picard)
    return lax.while_loop(lambda state: state.status == running, step, first)
