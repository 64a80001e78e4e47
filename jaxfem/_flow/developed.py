"""Fully developed flow through a flat section: −∇·(η ∇w) is uniform, and ∫ w is given.

The speed w lives on the velocity's own nodes, so a straight duct carries it on unchanged. The
problem is small and convex, and a solver of its own compiles much sooner than the general one.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float

from .._basis.polynomials import gauss, lattice, tensor_values
from .._batching import Workspace, run_opaque, size_in_bytes
from .._devices import Devices
from .._mesh.forest import on_faces
from .._mesh.geometry import adjugate
from .._solvers.implicit import at_root
from .._solvers.krylov import dot, length
from .._space.space import Space
from .._space.sparse import SparseMap
from .._space.surface import face_geometry, face_nodes, normal_weights
from .._tracing import Hoisted
from .equations import Fluid

_MAX_STEPS = 500  # a sharp yield stress takes over a hundred
_einsum = functools.partial(jnp.einsum, precision="highest")


class Section(NamedTuple):
    inward: Float[Array, " dim"]
    areas: Float[Array, " nodes"]  # the flow rate of each basis function
    spread: SparseMap  # from the section's nodes to each face's own
    slopes: Float[Array, "faces points dim face_nodes"]
    weights: Float[Array, "faces points"]

    @classmethod
    def of(cls, space: Space, name: str, fluid: Fluid) -> "Section":
        mesh = space.mesh
        faces, nodes = mesh._topology.faces(name), space.boundary_nodes(name)
        rule, axes = gauss(space.degree + 1), range(mesh.dim - 1)
        xi, reference = (np.array(each)[lattice(*[len(each) for _ in axes])] for each in rule)
        table = lambda degree, slope: tensor_values(degree, xi, slope).astype(mesh.nodes.dtype)
        corners = face_nodes(mesh, faces)
        along = lambda r, x: _einsum("pn,fnd->fpd", table(mesh.degree, r), x)
        tangents = [along(r, corners - corners[:, :1]) for r in axes]
        cofactors, area_squared = adjugate([[(a * b).sum(2) for a in tangents] for b in tangents])
        slopes = sum(
            _einsum("fp,fpd,pn->fpdn", cofactors[r][s] / area_squared, a, table(space.degree, s))
            for r, a in enumerate(tangents)
            for s in axes
        )
        weights = jnp.sqrt(area_squared) * reference.prod(1).astype(mesh.nodes.dtype)[None]
        weights = jax.vmap(jax.vmap(fluid.measured))(weights, along(None, corners))
        outflows = normal_weights(space, face_geometry(space, faces, fluid.axisymmetric))[0]
        outflows = space._devices.pick(outflows, nodes)
        inward = -outflows.sum(0) / weights.sum()
        # Parts that face opposite ways have no common direction.
        inward *= jnp.where((inward**2).sum() > 0.99, lax.rsqrt((inward**2).sum()), jnp.nan)
        own = on_faces(space._numbering.cell_nodes, faces, mesh.dim, space.degree)
        spread = SparseMap.of(space._numbering.extension[own.ravel()][:, nodes], Devices())
        spread = Devices().split(spread)  # a section is small: each device solves all of it
        return cls(inward, -dot(outflows, inward), spread, jnp.asarray(slopes), weights)

    def gradients(self, w: Array) -> Float[Array, "faces points dim"]:
        by_face = (self.spread @ w).reshape(len(self.weights), -1)
        return _einsum("fpdn,fn->fpd", self.slopes, by_face)

    def forces(self, w: Array, viscosity: Array) -> Array:
        flux = (self.weights * viscosity)[..., None] * self.gradients(w)
        return self.spread.T @ _einsum("fpdn,fpd->fn", self.slopes, flux).ravel()

    def diagonal(self, viscosity: Array) -> Array:
        by_face = _einsum("fpdn,fp->fn", self.slopes**2, self.weights * viscosity)
        return self.spread.squared().T @ by_face.ravel()


class _Changes(eqx.Module):
    """The changes of speed that keep the given values and the flow rate."""

    loose: Bool[Array, " nodes"]
    unit: Float[Array, " nodes"]  # along which the flow rate changes

    def project(self, x: Array) -> Array:
        return jnp.where(self.loose, x, 0) - dot(self.unit, x) * self.unit


class _Inverse(eqx.Module):
    """Conjugate gradients among those changes."""

    changes: _Changes
    diagonal: Float[Array, " nodes"]

    def __call__(self, matvec: Callable, b: Array) -> Array:
        project, eps = self.changes.project, float(jnp.finfo(b.dtype).eps)
        b = project(b)
        size = jnp.where(length(b) > 0, length(b), 1)
        return size * cg(matvec, b / size, tol=eps**0.75, M=lambda r: project(r / self.diagonal))[0]

    def solve(self, matvec: Callable, b: Array, transpose: bool) -> Array:
        """NaN if it fails. The matrix is symmetric."""
        y, tolerance = self(matvec, b), float(jnp.finfo(b.dtype).eps) ** 0.25
        missed = length(matvec(y) - self.changes.project(b))
        return jnp.where(missed <= tolerance * length(b), y, jnp.nan)


def developed_speeds(
    section: Section, fluid: Fluid, q: Array, given: Array, loose: Bool[Array, " nodes"]
) -> Float[Array, " nodes"]:
    """They are `given` at the nodes that are not `loose`, and NaN if there is no such flow."""
    areas, given = jnp.where(loose, section.areas, 0), jnp.where(loose, 0, given)
    unit, eps = areas / length(areas), float(jnp.finfo(areas.dtype).eps)
    start = given + (q - dot(section.areas, given)) / length(areas) * unit
    changes = _Changes(loose, unit)
    project = changes.project
    if fluid.law.share:
        area, dim = section.areas.sum(), len(section.inward)
        width = jnp.sqrt(area) if dim == 3 or fluid.axisymmetric else area
        rate = 3 * (abs(q) / area + abs(given).max()) / width
        fluid = fluid.with_min_rate(fluid.law.share * jnp.where(rate > 0, rate, 1))

    def viscosity(x: Array, newtonian: Any = False) -> Array:
        at_point = lambda slope: fluid.viscosity(jnp.outer(section.inward, slope))
        values = jax.vmap(jax.vmap(at_point))(section.gradients(start + project(x)))
        return jnp.where(newtonian, 1, values).astype(x.dtype)

    def residual(x: Array, newtonian: Any = False) -> Array:
        return project(section.forces(start + project(x), viscosity(x, newtonian)))

    def newton(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, step, _ = state
        equations = functools.partial(residual, newtonian=step == 0)
        r, jacobian = jax.linearize(equations, x)
        dx = _Inverse(changes, section.diagonal(viscosity(x, step == 0)))(jacobian, -r)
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
    inverse = lax.stop_gradient(_Inverse(changes, section.diagonal(viscosity(x))))
    return start + project(at_root(Hoisted(residual, x), x, inverse))
