"""Linear solves with the Jacobian at a root, or with its transpose, for derivatives."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from .._batching import Workspace, can_keep, in_any_member, run_opaque, size_in_bytes
from .._devices import Devices
from .._multigrid import Direct
from .._tracing import Hoisted
from .accuracy import NOISIEST, Tolerance, least_contraction
from .failure import precision_advice
from .krylov import RESTART, Map, Method, krylov
from .newton import Prepared, prepare, prepared_shapes
from .problem import Settings
from .system import System

_MESSAGE = (
    "The solve converged, but the linear solve for its derivative did not: the Jacobian is nearly "
    "singular there, or the tangent or cotangent is NaN."
)
_KEPT_MEMBERS = 256  # of a batch; if so many preconditioners fit, they are always kept


def workspace(system: System, prepared: PyTree = None) -> Workspace:
    """Return the bytes of one solve: its Krylov vectors, and the making of its preconditioner."""
    vectors = (2 * RESTART + 30) * size_in_bytes(system.constraints.lift)
    return Workspace(vectors, 5 * size_in_bytes(prepared))


def may_forget(prepared: Prepared, settings: Settings) -> bool:
    """Return whether a preconditioner is so large that a batch may have to prepare it again."""
    return not can_keep(prepared, _KEPT_MEMBERS * settings.kept_roots)


class _Preconditioning(eqx.Module):
    """A preconditioner at the root: the solve's last, or one prepared again if that was dropped."""

    apply: Hoisted
    prepare: Hoisted | None
    prepared: Prepared | None
    workspace: Workspace = eqx.field(static=True)
    patience: float = eqx.field(static=True)

    def __init__(self, system: System, x: Array, prepared: Prepared | None, settings: Settings):
        shapes = prepared_shapes(system, settings)
        apply = lambda prepared, b: system.inverse(settings.preconditioner, prepared.arrays)(b)
        self.apply = Hoisted(apply, shapes, x)
        self.prepared, self.patience = prepared, settings.patience
        is_kept = prepared is not None and not may_forget(prepared, settings)
        renew = lambda: prepare(system, x, settings)
        self.prepare = None if is_kept else Hoisted(renew)
        self.workspace = workspace(system, None if is_kept else shapes)

    def __call__(self, transpose: bool) -> Map:
        prepared, renew = self.prepared, self.prepare
        if renew is not None and prepared is not None:
            prepared = lax.cond(
                in_any_member(prepared.life == 0), lambda: renew(), lambda: self.prepared
            )
        elif renew is not None:
            prepared = renew()
        apply = lambda r: self.apply(prepared, r)
        return (lambda r: jax.vjp(apply, jnp.zeros_like(r))[1](r)[0]) if transpose else apply


class _Result(NamedTuple):
    x: Array
    good: Array


class Derivative(eqx.Module):
    """What solves with the Jacobian at the root need. None of it is differentiated."""

    inverse: _Preconditioning
    fallback: _Preconditioning | None
    has_failed: Array  # whether the solve needed the fallback, so that only that is worth trying
    project: Hoisted
    tolerance: Tolerance
    method: Method = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    message: str = eqx.field(static=True)
    devices: Devices = eqx.field(static=True)

    def __init__(
        self, system: System, x: Array, prepared: Prepared, settings: Settings, has_failed: Array
    ):
        spare = settings.fallback()
        has_room = settings.kept_roots == 1 or can_keep(prepared, settings.kept_roots)
        self.inverse = _Preconditioning(system, x, prepared if has_room else None, settings)
        self.fallback = spare and _Preconditioning(system, x, None, spare)
        self.has_failed = has_failed & (spare is not None)
        self.project = Hoisted(system.constraints.project, x)
        self.tolerance = Tolerance.default(x.dtype)._replace(rtol=settings.tolerance(x.dtype).rtol)
        self.method, self.throw = settings.method, settings.throw
        is_exact = spare is not None or isinstance(settings.preconditioner, Direct)
        advice = precision_advice(x.dtype, settings.preconditioner)
        self.message = _MESSAGE + advice + " Try preconditioner='direct'." * (not is_exact)
        self.devices = system.form.spaces[0]._devices

    def solve(self, matvec: Map, b: Array, transpose: bool) -> Array:
        def attempt(inverse: _Preconditioning, b: Array) -> _Result:
            free, (rtol, rounding) = self.project(b), self.tolerance
            projected, patience = lambda v: self.project(matvec(v)), inverse.patience
            confirmed = 10 * Tolerance.default(b.dtype).rtol / least_contraction(b.dtype)
            outcome = krylov(
                self.method, projected, inverse(transpose), free, rtol, RESTART, patience, confirmed
            )
            good = outcome.residual <= jnp.where(outcome.settled, jnp.maximum(rtol, rounding), rtol)
            good &= outcome.change <= max(confirmed, NOISIEST)
            return _Result(outcome.x + (b - free), good)

        def first_try(b: Array) -> _Result:
            x, good = attempt(self.inverse, jnp.where(self.has_failed, 0, b))
            return _Result(x, good & ~self.has_failed)

        result = run_opaque(first_try, b, workspace=self.inverse.workspace)
        if spare := self.fallback:

            def once_more(first: _Result, b: Array) -> _Result:
                wanted = ~first.good & jnp.isfinite(b).all()
                choose = lambda new, old: jnp.where(wanted, new, old)
                merged = lambda: jax.tree.map(
                    choose, attempt(spare, jnp.where(wanted, b, 0)), first
                )
                return lax.cond(in_any_member(wanted), merged, lambda: first)

            result = run_opaque(once_more, result, b, workspace=spare.workspace)
        x = jnp.where(result.good, result.x, jnp.nan)
        check = lambda x, failed: eqx.error_if(x, failed, self.message)
        return self.devices.guard(check, x, ~result.good) if self.throw else x
