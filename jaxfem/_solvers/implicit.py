"""Solve a system out of sight of JAX's derivatives, then attach the implicit ones."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from .._batching import in_any_member, run_opaque, unless_too_many
from .._operators import Fields
from .._stages import shared_stage
from .._tracing import Hoisted
from .balance import is_unbalanced
from .continuation import find_path
from .derivative import Derivative, may_forget, workspace
from .failure import Status, raise_unless_converged
from .newton import Prepared, State, prepared_shapes, unprepared
from .problem import Problem, Root, Settings

# No other preconditioner would change these.
_FINAL = (
    Status.CONVERGED,
    Status.NOT_FINITE,
    Status.LEFT_DOMAIN,
    Status.UNBALANCED,
    Status.OUT_OF_RANGE,
)


@jax.custom_jvp
def at_root(equations: Hoisted, x: Array, derivative: Any) -> Array:
    """Pass the root `x` through, with derivatives by `derivative.solve(matvec, b, transpose)`."""
    return x


@functools.partial(at_root.defjvp, symbolic_zeros=True)
def _(primals: Any, tangents: Any) -> Any:
    """Apply the implicit function theorem, by only those arrays that move, unlike `custom_root`."""
    equations, _, derivative = primals
    x = at_root(*primals)
    moving = {i: t for i, t in enumerate(tangents[0].consts) if type(t) is not SymbolicZero}

    def at(consts: dict[int, Array]) -> Array:
        merged = list((dict(enumerate(equations.consts)) | consts).values())
        return eqx.tree_at(lambda each: each.consts, equations, merged)(x)

    push = jax.jvp(at, ({i: equations.consts[i] for i in moving},), (moving,))[1]
    jacobian = lambda v: jax.jvp(equations, (x,), (v,))[1]
    # To name a bound method, JAX would print its object, with all the programs in it.
    solve = lambda transpose: lambda matvec, b: derivative.solve(matvec, b, transpose)
    return x, lax.custom_linear_solve(jacobian, -push, solve(False), solve(True))


class _Found(NamedTuple):
    """Where the search for a root ended."""

    end: State
    kept: Prepared  # the last state of the first preconditioner
    has_failed: Array  # whether that failed, so that the fallback ran


def find_root(
    problem: Problem, initial: Fields | None, settings: Settings, prepared: Prepared | None = None
) -> tuple[Root, Prepared]:
    """Solve a problem, differentiably. If that fails, raise or give NaN, as the settings say.

    The preconditioner that this returns lets the next solve, of a similar problem, go on with it.
    """
    # A search that sees no tangents is one program, for a value and its derivatives, thrown or not.
    fixed = lambda leaf: lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf
    arguments = problem, initial, settings.replace(throw=False), prepared
    found = _search_root(*jax.tree.map(fixed, arguments))
    return _differentiable(problem, settings, found), found.kept


@shared_stage
def _search_root(
    problem: Problem, initial: Fields | None, settings: Settings, prepared: Prepared | None
) -> _Found:
    system = problem.system

    def attempt(settings: Settings, wanted: Array, prepared: Prepared | None = None) -> State:
        end = find_path(
            problem, initial, settings, wanted, prepared or unprepared(system, settings)
        )
        # A failed solve is judged at rest: of a uniform source, spreading leaves only rounding.
        x = jnp.where(end.status == Status.CONVERGED, end.x, 0)
        unbalanced = wanted & is_unbalanced(system, x)
        return end._replace(status=jnp.where(unbalanced, jnp.int32(Status.UNBALANCED), end.status))

    need = lambda settings: workspace(system, prepared_shapes(system, settings))
    first = lambda: attempt(settings, problem.in_range, prepared)
    end = run_opaque(first, workspace=need(settings))
    kept, end = end.prepared, end._replace(prepared=None)
    has_failed = ~jnp.isin(end.status, np.array(_FINAL))
    if spare := settings.fallback():

        def once_more(first: State, wanted: Array) -> State:
            def merged() -> State:
                second = attempt(spare, wanted)._replace(prepared=None)
                second = second._replace(iterations=first.iterations + second.iterations)
                return jax.tree.map(functools.partial(jnp.where, wanted), second, first)

            return lax.cond(in_any_member(wanted), merged, lambda: first)

        end = run_opaque(once_more, end, has_failed, workspace=need(spare))
    if may_forget(kept, settings):
        kept = unless_too_many(kept, settings.kept_roots)
    return _Found(end, kept, has_failed)


@eqx.filter_jit
def _differentiable(problem: Problem, settings: Settings, found: _Found) -> Root:
    system, regularisation, (end, kept, has_failed) = problem.system, problem.regularisation, found
    converged = end.status == Status.CONVERGED
    x = jnp.where(converged, end.x, jnp.nan)
    if settings.throw:
        check = functools.partial(
            raise_unless_converged, advice=problem.advice, preconditioner=settings.preconditioner
        )
        figures = {}
        if regularisation is not None and end.cutoff is not None:
            figures = regularisation.figures(system.fields(end.x), end.cutoff)
        report = end.status, end.counted, end.history, figures
        x, passed = system.form.spaces[0]._devices.guard(
            check, (x, converged), *report, axes=(0, None)
        )
        converged &= passed  # with EQX_ON_ERROR=nan, a failed check gives True

    needed = lambda fields: regularisation and regularisation.named(regularisation.needed(fields))

    def equations(x: Array) -> Array:
        # The cutoff moves with the solution, so that derivatives are those of the values.
        final = system.with_cutoffs(needed(system.fields(x)))
        # Bracketed, since x has other units and would drown the residual in its rounding.
        return final.residual(x) + (x - system.constraints.project(x))

    final = problem.at(end.cutoff)
    derivative = lax.stop_gradient(Derivative(final, x, kept, settings, has_failed))
    fields = system.fields(at_root(Hoisted(equations, x), x, derivative))
    # Through this factor a failure reaches derivatives too, even those of a linear problem.
    fields = tuple(field * jnp.where(converged, 1, jnp.nan).astype(x.dtype) for field in fields)
    return Root(fields, converged, end.steps, end.iterations, needed(fields))
