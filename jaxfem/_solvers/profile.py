"""Solve on a flat section for a profile w, of which −∇·(k ∇w) is uniform and ∫ w is given.

The problem is small and convex, and this solver compiles much sooner than the general one.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float

from .._basis import dot
from .._batching import Workspace, run_opaque, size_in_bytes
from .._space import Section
from .._tracing import Hoisted
from .implicit import at_root
from .krylov import length

_MAX_STEPS = 500  # a nearly singular conductivity takes over a hundred


class _Changes(eqx.Module):
    """The changes of a profile that keep its given values and its integral."""

    loose: Bool[Array, " nodes"]
    unit: Float[Array, " nodes"]  # along which the integral changes

    def project(self, x: Array) -> Array:
        return jnp.where(self.loose, x, 0) - dot(self.unit, x) * self.unit


class _ProjectedCG(eqx.Module):
    """Conjugate gradients among those changes."""

    changes: _Changes
    diagonal: Float[Array, " nodes"]

    def __call__(self, matvec: Callable, b: Array) -> Array:
        project, eps = self.changes.project, float(jnp.finfo(b.dtype).eps)
        b = project(b)
        size = jnp.where(length(b) > 0, length(b), 1)
        return size * cg(matvec, b / size, tol=eps**0.75, M=lambda r: project(r / self.diagonal))[0]

    def solve(self, matvec: Callable, b: Array, transpose: bool) -> Array:
        """Solve for a derivative, with a matrix that is symmetric. A failure gives NaN."""
        y, tolerance = self(matvec, b), float(jnp.finfo(b.dtype).eps) ** 0.25
        missed = length(matvec(y) - self.changes.project(b))
        return jnp.where(missed <= tolerance * length(b), y, jnp.nan)


def solve_profile(
    section: Section,
    conductivity: Callable[[Array], Array],
    integral: Array,
    given: Array,
    loose: Bool[Array, " nodes"],
    drag: Callable[[Array], Array] | None = None,
) -> Float[Array, " nodes"]:
    """Return w, which is `given` at the nodes that are not `loose`, or NaN if there is none.

    `conductivity` gives k from the square of the gradient at one point. `drag` gives from w what
    leaves through the rim at each node, which must depend on that node's value alone.
    """
    areas, given = jnp.where(loose, section.areas, 0), jnp.where(loose, 0, given)
    unit, eps = areas / length(areas), float(jnp.finfo(areas.dtype).eps)
    start = given + (integral - dot(section.areas, given)) / length(areas) * unit
    changes = _Changes(loose, unit)
    project = changes.project

    def k(x: Array, is_linear: Any = False) -> Array:
        squares = (section.gradients(start + project(x)) ** 2).sum(2)
        return jnp.where(is_linear, 1, jax.vmap(jax.vmap(conductivity))(squares)).astype(x.dtype)

    def on_rim(x: Array, is_linear: Any = False) -> tuple[Any, Any]:
        """Return the drag and its slope. A linear one acts like one more layer of cells."""
        if drag is None:
            return 0, 0
        w = start + project(x)
        value, slope = jax.jvp(drag, (w,), (jnp.ones_like(w),))
        stiffness = (slope > 0) * section.diagonal(k(x, True))
        return jnp.where(is_linear, stiffness * w, value), jnp.where(is_linear, stiffness, slope)

    def residual(x: Array, is_linear: Any = False) -> Array:
        inner = section.diffusion(start + project(x), k(x, is_linear))
        return project(inner + on_rim(x, is_linear)[0])

    def solver(x: Array, is_linear: Any = False) -> _ProjectedCG:
        return _ProjectedCG(changes, section.diagonal(k(x, is_linear)) + on_rim(x, is_linear)[1])

    def newton(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, step, _ = state
        equations = functools.partial(residual, is_linear=step == 0)
        r, jacobian = jax.linearize(equations, x)
        dx = solver(x, step == 0)(jacobian, -r)
        small = length(dx) <= eps**0.5 * length(start + x)
        overshoots = lambda t: (t > eps) & (dot(dx, equations(x + t * dx)) > abs(dot(dx, r)) / 4)
        t = lax.while_loop(lambda t: ~small & overshoots(t), lambda t: t / 2, jnp.ones_like(x[0]))
        return x + t * dx, step + 1, small & (step > 0)

    def iterate() -> Array:
        going = lambda state: ~state[2] & (state[1] < _MAX_STEPS) & jnp.isfinite(state[0]).all()
        first = jnp.zeros_like(start), jnp.int32(0), jnp.bool(False)
        x, _, converged = lax.while_loop(going, newton, first)
        return jnp.where(converged, x, jnp.nan)

    x = run_opaque(iterate, workspace=Workspace(size_in_bytes(section)))
    return start + project(at_root(Hoisted(residual, x), x, lax.stop_gradient(solver(x))))
