"""The basis of a discontinuous space: polynomials in physical coordinates, cell by cell."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._basis import gauss, lattice
from .._mesh import Geometry, Layout, Mesh, Probes


@functools.cache
def mode_orders(dim: int, degree: int) -> np.ndarray:
    """Return each mode's order along each direction. The first mode is the constant 1."""
    orders = lattice(*[degree + 1] * dim)
    return orders[orders.sum(1) <= degree]


def cell_frames(mesh: Mesh) -> Float[Array, "cells dim+1 dim"]:
    """Return each cell's centre, followed by the rows of its inverse Jacobian there."""
    middle = mesh._geometry(gauss(1))
    return jnp.concatenate([middle.x[:, None, :, 0], middle.inverse[..., 0]], 1)


def _as_tensor(coefficients: Array, dim: int, degree: int) -> Array:
    """Lay the modes out by their orders, x last, among zeros that the kernels fold away."""
    width, shape = degree + 1, coefficients.shape[1:]
    lengths = (lattice(*[width] * dim).sum(1) <= degree).reshape(-1, width).sum(1)
    rows = jnp.split(coefficients, lengths[lengths > 0].cumsum()[:-1])
    starts = np.flatnonzero(lengths) * width
    gaps = np.diff(starts, append=width**dim) - lengths[lengths > 0]
    zeros = (np.zeros((gap, *shape), coefficients.dtype) for gap in gaps)
    pieces = [piece for pair in zip(rows, zeros, strict=True) for piece in pair if len(piece)]
    return jnp.concatenate(pieces).reshape(*[width] * dim, *shape)


def _legendre(s: Array, degree: int) -> tuple[Array, Array]:
    """Return the polynomials up to a degree and their slopes, each (len(s), degree + 1)."""
    values, slopes = [jnp.ones_like(s), s], [jnp.zeros_like(s), jnp.ones_like(s)]
    for k in range(1, degree):
        values.append((2 * k + 1) / (k + 1) * s * values[k] - k / (k + 1) * values[k - 1])
        slopes.append(slopes[k - 1] + (2 * k + 1) * values[k])
    return jnp.stack(values[: degree + 1], 1), jnp.stack(slopes[: degree + 1], 1)


@functools.partial(jax.jit, static_argnames="degree")
def modal_value(coefficients: Array, frame: Array, x: Array, degree: int) -> tuple[Array, Array]:
    """Return the value and gradient of a sum of products of Legendre polynomials.

    Their coordinates run over about [-1, 1]. The sum is factorised, one direction at a time.
    """
    values, slopes = _legendre((frame[1:] * (x - frame[0])[None]).sum(1), degree)
    value, partials = _as_tensor(coefficients, len(x), degree), []
    along = lambda table, tensor: jnp.tensordot(table, tensor, 1, precision="highest")
    for axis in reversed(range(len(x))):
        partials = [along(slopes[axis], value), *(along(values[axis], each) for each in partials)]
        value = along(values[axis], value)
    return value, jnp.matmul(jnp.stack(partials, -1), frame[1:], precision="highest")


class ModalBasis(eqx.Module):
    """The unknowns are the coefficients of each cell's modes, cell after cell."""

    frames: Float[Array, "cells dim+1 dim"]
    degree: int = eqx.field(static=True)

    @classmethod
    def of(cls, mesh: Mesh, degree: int) -> "ModalBasis":
        return cls(cell_frames(mesh), degree)

    def layout(self, mesh: Mesh) -> Layout:
        topology, devices = mesh._topology, mesh._devices

        def derive() -> Layout:
            if not devices:
                return Layout.whole(self.count(mesh))
            return Layout(devices, topology.cells.parts.repeat(self.per_cell(mesh)))

        return topology.forest.cached((ModalBasis, self.degree, devices), derive)

    def per_cell(self, mesh: Mesh) -> int:
        return len(mode_orders(mesh.dim, self.degree))

    def count(self, mesh: Mesh) -> int:
        return mesh._num_rows * self.per_cell(mesh)

    def gather(self, mesh: Mesh, u: Array) -> Array:
        return mesh._topology.cells.filled(u.reshape(mesh._num_rows, -1, *u.shape[1:]))

    def scatter(self, by_cell: Array) -> Array:
        return jax.lax.collapse(by_cell, 0, 2)

    def at_hits(self, mesh: Mesh, u: Array, probes: Probes) -> Array:
        """Evaluate a field at each probe, once for every cell that holds it."""
        hit = functools.partial(mesh._devices.pick, rows=mesh._rows(probes._cells))
        x = probes._interpolate(hit(mesh.nodes), mesh.degree)
        return jax.vmap(self._value)(hit(self.gather(mesh, u)), hit(self.frames), x).astype(u.dtype)

    def at_points(self, by_cell: Array, geometry: Geometry, x: Array) -> tuple[Array, Array]:
        """Return the values and gradients of a gathered field, each (cells, points, ...)."""
        at_point = functools.partial(modal_value, degree=self.degree)
        return jax.vmap(jax.vmap(at_point, (None, None, 0)))(by_cell, self.frames, x)

    def interpolate(self, mesh: Mesh, values_at: Callable[[Array], Array]) -> Array:
        """Return each cell's modes that fit a function best, in the L² norm."""
        geometry = mesh._geometry(gauss(self.degree + mesh.degree + 1))
        x = geometry.x.swapaxes(1, 2)
        return _project(self, mesh, x, geometry.weights, values_at(x))

    @property
    def _value(self) -> Callable[[Array, Array, Array], Array]:
        return lambda coefficients, frame, x: modal_value(coefficients, frame, x, self.degree)[0]


@jax.jit
def _project(basis: ModalBasis, mesh: Mesh, x: Array, weights: Array, values: Array) -> Array:
    def in_cell(frame: Array, x: Array, weights: Array, values: Array) -> Array:
        identity = jnp.eye(basis.per_cell(mesh), dtype=x.dtype)
        modes = jax.vmap(lambda x: basis._value(identity, frame, x))(x)
        dot = lambda right: jnp.tensordot(modes.T * weights[None], right, 1, precision="highest")
        return jnp.linalg.solve(dot(modes), dot(values))

    # A batched LAPACK call can starve a small thread pool.
    in_part = lambda *arrays: jax.lax.map(lambda each: in_cell(*each), arrays)
    cells = mesh._topology.cells
    by_cell = mesh._devices.map(in_part, basis.frames, x, cells.filled(weights), values)
    return basis.scatter(cells.masked(by_cell))
