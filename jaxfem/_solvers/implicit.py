"""Solve a system out of sight of JAX's derivatives, then attach the implicit ones."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from .._devices import Devices
from .._operators.weak_form import Fields
from .._tracing import Hoisted, run_opaque
from .continuation import find_path
from .failure import Status, raise_unless_converged
from .krylov import Map, Method, dot, krylov
from .newton import Build, Memory, Settings, Tolerance, blank_memory
from .system import System

_DERIVATIVE_MESSAGE = (
    "The solve converged, but the linear solve for its derivative did not: the Jacobian is nearly "
    "singular there, or the tangent or cotangent is NaN. Try preconditioner='direct'."
)


class Root(NamedTuple):
    fields: Fields
    converged: Array
    steps: Array
    iterations: Array


class _Derivative(eqx.Module):
    """What solves with the Jacobian at the root need. None of it is differentiated."""

    inverse: Hoisted
    project: Hoisted
    tolerance: Tolerance
    method: Method = eqx.field(static=True)
    restart: int = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    devices: Devices = eqx.field(static=True)

    def solve(self, matvec: Map, b: Array, transpose: bool) -> Array:
        def run(b: Array) -> Any:
            inverse = self.inverse
            if transpose:
                inverse = lambda r: jax.vjp(self.inverse, jnp.zeros_like(r))[1](r)[0]
            free, (rtol, rounding) = self.project(b), self.tolerance
            projected = lambda v: self.project(matvec(v))
            outcome = krylov(self.method, projected, inverse, free, rtol, self.restart)
            good = outcome.residual <= jnp.where(outcome.settled, jnp.maximum(rtol, rounding), rtol)
            return outcome.x + (b - free), good

        x, good = run_opaque(run, b)
        x = jnp.where(good, x, jnp.nan)
        check = lambda x, failed: eqx.error_if(x, failed, _DERIVATIVE_MESSAGE)
        return self.devices.guard(check, x, ~good) if self.throw else x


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


def _unbalanced(system: System, x: Array) -> Array:
    """Whether the data miss their condition of solvability by more than quadrature explains."""
    constraints = system.constraints
    if constraints.means is None:
        return jnp.bool(False)
    left, at_rest = lax.map(system.reactions, jnp.stack([x, jnp.zeros_like(x)]))
    constants = constraints.means.constants
    excess = abs(dot(constants, left)) - 1e-2 * dot(constants, abs(at_rest))
    noise = Tolerance.default(x.dtype).rtol * 100 * (abs(at_rest).sum() + abs(left).sum())
    return (constraints.means.active & (excess > noise)).any()


def find_next_root(
    build: Build,
    initial: Fields | None,
    settings: Settings,
    in_range: Array,
    throw: bool,
    messages: Mapping[Status, str] | None = None,
    memory: Memory | None = None,
) -> tuple[Root, Memory]:
    """`build(None)` is the system. Fields are NaN, or this raises, unless the solve converges.

    The memory of a solve lets the next, of a similar system, go on with its preconditioner.
    """
    system = build(None)
    devices = system.form.spaces[0]._devices

    def iterate() -> Any:
        start = None if initial is None else system.unknowns(initial)
        end = find_path(build, start, settings, in_range, memory or blank_memory(system, settings))
        # A failed solve is judged at rest: of a uniform source, spreading leaves only rounding.
        x = jnp.where(end.status == Status.CONVERGED, end.x, 0)
        unbalanced = in_range & _unbalanced(system, x)
        return end._replace(status=jnp.where(unbalanced, jnp.int32(Status.UNBALANCED), end.status))

    end = run_opaque(iterate)
    converged = end.status == Status.CONVERGED
    x = jnp.where(converged, end.x, jnp.nan)
    if throw:
        check = functools.partial(raise_unless_converged, advice=messages or {})
        report = end.status, end.steps, end.history
        x, converged = devices.guard(check, (x, converged), *report, axes=(0, None))

    project, default = system.constraints.project, Tolerance.default(x.dtype)
    derivative = _Derivative(
        Hoisted(system.inverse(settings.preconditioner, end.memory.prepared, x), x),
        Hoisted(project, x),
        default._replace(rtol=settings.tolerance(x.dtype).rtol),
        settings.method,
        settings.preconditioner.restart,
        throw,
        devices,
    )
    equations = Hoisted(lambda x: system.residual(x) + x - project(x), x)
    fields = system.fields(at_root(equations, x, lax.stop_gradient(derivative)))
    # Through this factor a failure reaches derivatives too, even those of a linear problem.
    fields = tuple(field * jnp.where(converged, 1, jnp.nan).astype(x.dtype) for field in fields)
    return Root(fields, converged, end.steps, end.iterations), end.memory
