"""The coarse levels of a flow: velocity and pressure both of degree 1, then on fewer nodes.

A node's last component is the pressure. That pair of spaces is not stable, nor is convection on a
coarse grid, so each level gets the diffusion that it lacks.
"""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from .._basis.polynomials import lagrange, lattice, nodes
from .._mesh.forest import corner_nodes
from .._mesh.geometry import adjugate
from .._operators.coefficients import FieldValue, PerRow
from .._operators.elements import element_matrices
from .._operators.weak_form import Integrand, Values, WeakForm, flatten
from .._solvers.coarsening import Patterns, patterns
from .._solvers.coarsest import Factors
from .._solvers.constraints import Constraints
from .._solvers.cycle import Level, Smoother, reciprocal, v_cycle
from .._solvers.nodal import NodalMatrix, assemble, multiply
from .._solvers.system import zeros
from .._space.lookup import Lookup
from .._space.modes import mode_orders
from .._space.space import Space
from .._space.sparse import SparseMap
from .oseen import Oseen, cell_metrics

_LARGEST_DENSE = 2400
_UPWINDING = 0.4


class Smoothing(NamedTuple):
    """By default a Runge–Kutta step in pseudo-time, which is stable with any convection."""

    repeats: int  # on the first level; the cheaper ones smooth twice
    stages: tuple[float, ...] = tuple(2.3 / stage for stage in (4, 3, 2, 1))
    pressure_weight: float = 1.0


def _from_vertices(space: Space) -> SparseMap:
    """From the nodes of degree 1 to the space's own nodes, or modes."""
    dim, coarse = space.mesh.dim, Space(space.mesh, 1)._numbering
    if space.discontinuous:
        owners, index = np.arange(space.num_nodes), mode_orders(dim, space.degree)
        line = np.pad([[0.5, 0.5], [-0.5, 0.5]], ((0, space.degree), (0, 0)))
    else:
        owners = space._numbering.owners[: space.num_nodes]
        index = lattice(*[space.degree + 1] * dim)
        line = lagrange(nodes(1), nodes(space.degree))
    table = scipy.sparse.csr_array(line[index[:, None], lattice(*[2] * dim)].prod(2))
    cells, within = np.divmod(owners, len(index))
    entries = scipy.sparse.coo_array(table[within])
    places = entries.row, coarse.cell_nodes[cells[entries.row], entries.col]
    matrix = scipy.sparse.csr_array((entries.data, places), (len(owners), len(coarse.owners)))
    return SparseMap.of(matrix @ coarse.extension, space._devices)


def _vertices(space: Space) -> Lookup:
    """The space's number for each node of degree 1."""
    coarse, corners = Space(space.mesh, 1)._numbering, corner_nodes(space.mesh.dim, space.degree)
    numbers = space._numbering.cell_nodes[:, corners].ravel()[coarse.owners[: coarse.count]]
    # Padding may lie at a hanging node.
    return Lookup.of(np.minimum(numbers, space.num_nodes), space.num_nodes, space._devices)


def _patterns(space: Space) -> Patterns:
    return patterns(space, _LARGEST_DENSE // (space.mesh.dim + 1))


class _Stabilised(eqx.Module):
    integrand: Integrand
    diffusion: Any  # of the pressure, a tensor

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        ((u, grad_u),) = fields
        parts = FieldValue(u[:-1], grad_u[:-1]), FieldValue(u[-1], grad_u[-1])
        momentum, continuity = self.integrand(parts, x, normal)
        flux = jnp.concatenate([momentum.grad, -grad_u[-1:] @ self.diffusion])
        return (FieldValue(jnp.append(momentum.value, continuity.value), flux),)


def _pressure_diffusion(form: WeakForm, oseen: Oseen) -> PerRow:
    """It follows the cell's length in each direction. With less, the cycle overshoots."""
    metrics, axes = cell_metrics(form), range(form.spaces[0].mesh.dim)
    viscosity = oseen.viscosity.array
    viscous = 3 * len(axes) / (1 / viscosity).mean(1)
    inertial = oseen.crossing(metrics).mean(1) + 6 * oseen.reaction
    gram = lambda i, j: (metrics[..., i] * metrics[..., j]).sum((1, 2))
    # Scaled, since a determinant in SI units can leave the range of float32.
    scale = viscous * gram(0, 0) + inertial
    resistance = [
        [(viscous * gram(i, j) + (i == j) * inertial) / scale for j in axes] for i in axes
    ]
    cofactors, determinant = adjugate(resistance)
    measure = 1 if oseen.measure is None else oseen.measure.array.mean(1)
    return PerRow((jnp.array(cofactors) * (measure / determinant / scale)[None, None]).T)


def _upwinding(matrix: NodalMatrix) -> Array:
    """What to add to the blocks where the velocity's skew part outweighs its symmetric one."""
    dim = matrix.blocks.shape[-1] - 1
    scalar = jnp.trace(matrix.blocks[..., :dim, :dim], axis1=2, axis2=3) / dim
    mirrored = matrix.mirrored(scalar)
    skew, symmetric = abs(scalar - mirrored) / 2, abs(scalar + mirrored) / 2
    share = jnp.maximum(_UPWINDING - symmetric.sum(1) / 2 * reciprocal(skew.sum(1)), 0)
    added = matrix.laplacian(skew * jnp.maximum(share[:, None], matrix.at_columns(share)))
    return added[..., None, None] * np.diag([1] * dim + [0]).astype(added.dtype)[None, None]


def _stabilise(matrix: NodalMatrix) -> tuple[NodalMatrix, NodalMatrix, Array]:
    """The matrix to coarsen, the one to smooth with, and its weights (nodes, components)."""
    dim, upwinding = matrix.blocks.shape[-1] - 1, _upwinding(matrix)
    momentum = reciprocal(abs(matrix.blocks + upwinding)[..., :dim, :dim].sum((1, 3)).max(1))
    schur = ((matrix.blocks[..., dim, :dim] ** 2).sum(2) * matrix.at_columns(momentum)).sum(1)
    couplings = matrix.blocks[..., dim, dim] * ~matrix.on_diagonal
    growth = jnp.sqrt(jnp.maximum(schur * reciprocal(couplings.sum(1)), 1))
    diffusion = matrix.laplacian(growth[:, None] * couplings * matrix.at_columns(growth))
    blocks = matrix.blocks.at[..., dim, dim].set(-diffusion)
    weights = jnp.stack([*[momentum] * dim, -reciprocal(abs(diffusion).sum(1) + schur)], 1)
    return matrix._replace(blocks=blocks), matrix._replace(blocks=blocks + upwinding), weights


class _Prepared(NamedTuple):
    free: Array  # projectors, at the nodes of the first level
    levels: list[tuple[Array, Array]]  # entries and weights
    bottom: Factors


def _project(projectors: Array, x: Array) -> Array:
    return (projectors * x[:, None]).sum(2)


class EqualOrder(eqx.Module):
    space: Space
    patterns: Patterns
    transfers: tuple[SparseMap, ...]
    vertices: Lookup

    def __init__(self, spaces: tuple[Space, ...]):
        self.space = Space(spaces[0].mesh, 1, spaces[0].mesh.dim + 1)
        split = self.space._devices.split
        self.patterns = split(self.space._cached(_patterns))
        self.vertices = split(spaces[0]._cached(_vertices))
        self.transfers = split(tuple(space._cached(_from_vertices) for space in spaces))

    def prolong(self, x: Array) -> Array:
        return flatten([self.space], [self.transfers[0] @ x[:, :-1], self.transfers[1] @ x[:, -1]])

    def prepare(self, operator: WeakForm, oseen: Oseen, constraints: Constraints) -> _Prepared:
        diffusion = _pressure_diffusion(operator, oseen)
        terms = operator.with_integrands(lambda f: _Stabilised(f, diffusion)).terms
        form = WeakForm((self.space,), terms, operator.backend)
        free = self.vertices.take(constraints.free_directions(operator.spaces[0]), mode="clip")
        free = jnp.pad(free, ((0, 0), (0, 1), (0, 1))).at[:, -1, -1].set(1)
        elements = element_matrices(form, zeros(form, constraints))
        matrix = assemble(self.patterns.columns, self.patterns.cell_nodes, elements).projected(free)
        levels = []
        for coarsening in self.patterns.coarsenings:
            matrix, smoothed, weights = _stabilise(matrix)
            levels.append((smoothed.for_products(), weights))
            matrix = coarsening.galerkin(matrix)
        return _Prepared(free, levels, Factors(*_stabilise(matrix)[1:], self.patterns.last))

    def solve(self, prepared: _Prepared, smoothing: Smoothing, b: Array) -> Array:
        """One cycle."""
        columns, levels = self.patterns.columns, []
        project = functools.partial(_project, prepared.free)
        factors = np.array([[1] * (b.shape[1] - 1) + [smoothing.pressure_weight]], b.dtype)
        pairs = zip(prepared.levels, self.patterns.coarsenings, strict=True)
        for (entries, weights), step in pairs:
            keep = (lambda x: x) if levels else project
            levels.append(
                Level(
                    functools.partial(multiply, columns, entries),
                    lambda r, weights=weights, keep=keep: keep(factors * weights * r),
                    Smoother(smoothing.stages, 2 if levels else smoothing.repeats),
                    lambda x, step=step, keep=keep: keep(step.prolong(x)),
                    (len(step.coarse.table), b.shape[1]),
                )
            )
            columns = step.coarse
        return project(v_cycle(levels, prepared.bottom.solve, project(b)))
