"""How multigrid relaxes the flow's own spaces: point by point, or cell by cell."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._mesh.layout import layout_by
from .._operators.block_csr import block_pattern
from .._operators.elements import cell_support, element_matrices, unknowns_lookup
from .._operators.weak_form import Term, WeakForm, flatten
from .._solvers.constraints import Constraints
from .._solvers.cycle import Smoother, eigenvalue_bound, reciprocal
from .._solvers.krylov import dot
from .._solvers.system import act, zeros
from .._space.lookup import Lookup
from .._space.modes import mode_orders
from .._space.space import Space
from .equal_order import Smoothing
from .oseen import Oseen, cell_metrics

# Times ρ |v| h, added to the viscosity, to bring convection into the smoother's ellipse.
_UPWINDING = 0.1
_PATCHES_AT_ONCE = 2048


class Relaxation(eqx.Module):
    restart: ClassVar[int]
    smoother: eqx.AbstractVar[Smoother]
    below: eqx.AbstractVar[Smoothing]

    @abc.abstractmethod
    def prepare(self, jacobian: WeakForm, oseen: Oseen, constraints: Constraints) -> Any: ...

    @abc.abstractmethod
    def operator(self, prepared: Any, jacobian: WeakForm) -> WeakForm:
        """The one that the cycle inverts."""

    @abc.abstractmethod
    def relax(self, prepared: Any, constraints: Constraints, residual: Array) -> Array: ...


class _Weighted(NamedTuple):
    oseen: Oseen
    weights: Array


def _with_integrand(form: WeakForm, oseen: Oseen) -> WeakForm:
    return WeakForm(form.spaces, (Term(form.terms[0].geometry, oseen),), form.backend)


def _pressure_weights(form: WeakForm, oseen: Oseen) -> Array:
    """The pressure's mass matrix over 2η bounds the Schur complement, and is nearly diagonal."""
    (velocity, pressure), volumes = form.spaces, form.terms[0].geometry.weights
    stiffest = velocity.degree**4 * (cell_metrics(form) ** 2).sum((2, 3))
    resistance = 2 * oseen.viscosity.array + oseen.reaction / stiffest
    compliance = (volumes * oseen.measures() / resistance).sum(1, keepdims=True)
    norms = (2 * mode_orders(pressure.mesh.dim, pressure.degree) + 1).prod(1)
    return reciprocal(compliance) * -norms[None].astype(compliance.dtype)


class Jacobi(Relaxation):
    """It stores no matrix, and is the faster on cells that are not much stretched.

    Relaxed, a saddle point's eigenvalues fill an ellipse, on which the smoother has its roots.
    Stretched cells leave it small eigenvalues too. For those it takes more roots on a thinner
    ellipse, which convection would leave.
    """

    restart: ClassVar[int] = 30
    smoother: Smoother = eqx.field(static=True)
    below: Smoothing = eqx.field(static=True)
    pressure_weight: float = eqx.field(static=True)
    creeping: bool = eqx.field(static=True)

    def __init__(self, spaces: tuple[Space, ...], creeping: bool, stretched: bool):
        parts = 9 if stretched and creeping else 5
        angles = 2 * np.pi * np.arange(1, parts) / parts
        roots = (1 - np.cos(angles)) / 2 + 1j / parts * np.sin(angles)
        self.smoother = Smoother.with_roots(roots)._replace(repeats=spaces[0].degree - 1)
        self.pressure_weight = 1.32 / float(np.sum(1 / roots).real)
        self.creeping = creeping
        # The assembled levels' pressure weights are some five times the inverse mass.
        alike = Smoothing(1, self.smoother.stages, self.pressure_weight / 5)
        self.below = alike if creeping else Smoothing(1)

    def prepare(self, jacobian: WeakForm, oseen: Oseen, constraints: Constraints) -> _Weighted:
        if self.creeping:
            oseen = oseen.creeping()
        else:
            metrics = cell_metrics(jacobian)
            size = 4 * jacobian.spaces[0].mesh.dim / (metrics**2).sum((2, 3))
            oseen = oseen.thickened(_UPWINDING * oseen.crossing(metrics) / 2 * size)
        form = _with_integrand(jacobian, oseen)
        diagonal, no_pressure = form.lumped_diagonal(zeros(form, constraints))
        # One weight for a node's components, so that it commutes with any constraint.
        jacobi = jnp.broadcast_to(reciprocal(diagonal.mean(1, keepdims=True)), diagonal.shape)
        weights = flatten(form.spaces, [jacobi, no_pressure])
        bound = eigenvalue_bound(lambda v: constraints.release(weights * act(form, v)), weights)
        pressure = self.pressure_weight * _pressure_weights(form, oseen)
        return _Weighted(oseen, flatten(form.spaces, [jacobi / bound, pressure]))

    def operator(self, prepared: _Weighted, jacobian: WeakForm) -> WeakForm:
        return _with_integrand(jacobian, prepared.oseen)

    def relax(self, prepared: _Weighted, constraints: Constraints, residual: Array) -> Array:
        return constraints.release(prepared.weights * residual)


def _patch_inverse(velocity: Array, element: Array, free: Array, shares: Array) -> Array:
    """From the summed (nodes, nodes, dim, dim) blocks of a cell's velocity, and its own matrix."""
    count, dim = len(free), free.shape[-1]
    size, eps = count * dim, jnp.finfo(element.dtype).eps
    matrix = element.at[:size, :size].set(velocity.swapaxes(1, 2).reshape(size, size))
    by_node = jnp.repeat(reciprocal(abs(velocity).max((1, 2, 3))), dim)
    schur = (element[size:, :size] ** 2 * by_node[None]).sum(1)
    scales = jnp.sqrt(jnp.concatenate([by_node, reciprocal(schur)]))

    eye = jnp.eye(len(element), dtype=element.dtype)
    blocks = free[:, :, None] * eye[:count, None, :count, None]
    projector = eye.at[:size, :size].set(blocks.reshape(size, size))

    def between(matrix: Array, factors: Array) -> Array:
        return dot(dot(projector, factors[:, None] * matrix * factors[None]), projector)

    # The shift is for a cell whose pressure is determined only up to a constant.
    filled = between(matrix, scales) + (1 - eps**0.75) * eye - projector
    return between(jnp.linalg.inv(filled), scales * shares)


def _patches(space: Space) -> tuple[Lookup, Lookup]:
    """Each cell's nodes, and the sum that each pair of them adds to."""
    (_, starts, slots), devices = block_pattern(space), space._devices
    pairs = layout_by(devices, np.arange(space.num_nodes).repeat(np.diff(starts)), space.num_nodes)
    nodes = Lookup.of(cell_support(space).nodes, space.num_nodes, devices)
    return nodes, Lookup.of(pairs.rows[slots], pairs.size, devices)


class _Patches(NamedTuple):
    inverses: Array
    damping: Array


class Vanka(Relaxation):
    """It stores the inverse on each cell's unknowns, and copes with stretched cells."""

    restart: ClassVar[int] = 100
    smoother: Smoother = eqx.field(static=True)
    below: Smoothing = eqx.field(static=True)
    unknowns: Lookup
    nodes: Lookup
    slots: Lookup

    def __init__(self, spaces: tuple[Space, ...]):
        self.smoother, self.below = Smoother((1.0,), 3), Smoothing(2)
        self.unknowns = unknowns_lookup(spaces)
        self.nodes, self.slots = spaces[0]._devices.split(spaces[0]._cached(_patches))

    def prepare(self, jacobian: WeakForm, oseen: Oseen, constraints: Constraints) -> _Patches:
        space, nodes = jacobian.spaces[0], self.nodes.table
        (cells, count), masked = nodes.shape, space.mesh._topology.cells.masked
        dim, elements = space.mesh.dim, element_matrices(jacobian, zeros(jacobian, constraints))
        pairs = elements[:, : count * dim, : count * dim].reshape(cells, count, dim, count, dim)
        sums = self.slots.halo.extend(self.slots.add(pairs.swapaxes(2, 3)))
        # A row of `nodes` may end in repeats of its first.
        distinct = (nodes != nodes[:, :1]).at[:, 0].set(True)
        free = self.nodes.take(constraints.free_directions(space)) * distinct[..., None, None]
        overlap = self.unknowns.add(masked(jnp.ones(self.unknowns.table.shape, elements.dtype)))

        def invert(sums: Array, *by_cell: Array) -> Array:
            return jax.lax.map(
                lambda cell: _patch_inverse(sums[cell[0]], *cell[1:]),
                by_cell,
                # A batched LAPACK call can starve a small thread pool.
                batch_size=None if jax.default_backend() == "cpu" else _PATCHES_AT_ONCE,
            )

        shares = self.unknowns.take(overlap) ** -0.5
        inverses = space._devices.map(invert, sums, self.slots.table, elements, free, shares)
        inverses = masked(inverses)
        undamped = _Patches(inverses, jnp.ones((), inverses.dtype))
        relaxed = lambda v: self.relax(undamped, constraints, act(jacobian, v))
        return _Patches(inverses, jnp.minimum(1.7 / eigenvalue_bound(relaxed, overlap), 0.8))

    def operator(self, prepared: _Patches, jacobian: WeakForm) -> WeakForm:
        return jacobian

    def relax(self, prepared: _Patches, constraints: Constraints, residual: Array) -> Array:
        by_cell = (prepared.inverses * self.unknowns.take(residual)[:, None]).sum(2)
        return self.unknowns.add(prepared.damping * by_cell)
