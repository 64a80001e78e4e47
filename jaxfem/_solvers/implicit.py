"""Solve a system out of sight of JAX's derivatives, then attach the implicit ones."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from .._batching import in_any_member, run_opaque, unless_too_many
from .._operators.weak_form import Fields
from .._tracing import Hoisted
from .balance import is_unbalanced
from .continuation import Regularisation, find_path
from .derivative import Derivative, may_forget, workspace
from .failure import Status, raise_unless_converged
from .newton import Build, Memory, Settings, Stage, State, blank_memory, memory_shapes

# No other preconditioner would change these.
_FINAL = Status.CONVERGED, Status.NOT_FINITE, Status.UNBALANCED, Status.OUT_OF_RANGE


class Root(NamedTuple):
    fields: Fields
    converged: Array
    steps: Array
    iterations: Array


@jax.custom_jvp
def at_root(equations: Hoisted, x: Array, derivative: Any) -> Array:
    """The root `x`, with derivatives by `derivative.solve(matvec, b, transpose)`."""
    return x


@functools.partial(at_root.defjvp, symbolic_zeros=True)
def _(primals: Any, tangents: Any) -> Any:
    """`lax.custom_root` would differentiate by every array of the mesh, moving or not."""
    equations, _, derivative = primals
    x = at_root(*primals)
    moving = {i: t for i, t in enumerate(tangents[0].consts) if type(t) is not SymbolicZero}

    def at(consts: dict[int, Array]) -> Array:
        merged = list((dict(enumerate(equations.consts)) | consts).values())
        return eqx.tree_at(lambda each: each.consts, equations, merged)(x)

    push = jax.jvp(at, ({i: equations.consts[i] for i in moving},), (moving,))[1]
    jacobian = lambda v: jax.jvp(equations, (x,), (v,))[1]
    forward, backward = (functools.partial(derivative.solve, transpose=t) for t in (False, True))
    return x, lax.custom_linear_solve(jacobian, -push, forward, backward)


def find_next_root(
    build: Build,
    initial: Fields | None,
    settings: Settings,
    in_range: Array,
    throw: bool,
    messages: Mapping[Status, str] | None = None,
    memory: Memory | None = None,
    regularisation: Regularisation | None = None,
) -> tuple[Root, Memory]:
    """`build(None)` is the system. Fields are NaN, or this raises, unless the solve converges.

    The memory of a solve lets the next, of a similar system, go on with its preconditioner.
    """
    system = build(None)
    devices = system.form.spaces[0]._devices

    start = None if initial is None else system.unknowns(initial)

    def attempt(settings: Settings, wanted: Array, memory: Memory | None = None) -> State:
        memory = memory or blank_memory(build, settings)
        end = find_path(build, start, settings, wanted, memory, regularisation)
        # A failed solve is judged at rest: of a uniform source, spreading leaves only rounding.
        x = jnp.where(end.status == Status.CONVERGED, end.x, 0)
        unbalanced = wanted & is_unbalanced(system, x)
        return end._replace(status=jnp.where(unbalanced, jnp.int32(Status.UNBALANCED), end.status))

    need = lambda settings: workspace(system, memory_shapes(build, settings))
    end = run_opaque(lambda: attempt(settings, in_range, memory), workspace=need(settings))
    kept: Memory = end.memory
    end = end._replace(memory=None)
    if spare := settings.fallback():

        def once_more(first: State) -> State:
            wanted = ~jnp.isin(first.status, np.array(_FINAL))

            def merged() -> State:
                second = attempt(spare, wanted)._replace(memory=None)
                second = second._replace(iterations=first.iterations + second.iterations)
                return jax.tree.map(functools.partial(jnp.where, wanted), second, first)

            return lax.cond(in_any_member(wanted), merged, lambda: first)

        end = run_opaque(once_more, end, workspace=need(spare))
    if may_forget(kept, settings):
        kept = unless_too_many(kept, settings.kept_roots)
    converged = end.status == Status.CONVERGED
    x = jnp.where(converged, end.x, jnp.nan)
    if throw:
        check = functools.partial(raise_unless_converged, advice=messages or {})
        report = end.status, end.counted, end.history
        x, passed = devices.guard(check, (x, converged), *report, axes=(0, None))
        converged &= passed  # with EQX_ON_ERROR=nan, a failed check gives True

    def equations(x: Array) -> Array:
        # The cutoff moves with the solution, so that derivatives are those of the values.
        final = system
        if regularisation is not None:
            zero = jnp.zeros((), x.dtype)
            final = build(Stage(zero, zero + 1, regularisation.needed(system.fields(x))))
        # Bracketed, since x has other units and would drown the residual in its rounding.
        return final.residual(x) + (x - system.constraints.project(x))

    at_end = lambda stage: build(stage and stage._replace(cutoff=end.cutoff))
    derivative = lax.stop_gradient(Derivative(at_end, x, kept, settings, throw))
    fields = system.fields(at_root(Hoisted(equations, x), x, derivative))
    # Through this factor a failure reaches derivatives too, even those of a linear problem.
    fields = tuple(field * jnp.where(converged, 1, jnp.nan).astype(x.dtype) for field in fields)
    return Root(fields, converged, end.steps, end.iterations), kept
