"""A multigrid cycle on the device: matrix-free levels of falling degree, then assembled ones."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.numpy.linalg import norm
from jaxtyping import Array

from .._basis.contraction import contract_all, tables
from .._basis.polynomials import nodes
from .._operators.elements import element_matrices
from .._operators.weak_form import Fields, WeakForm
from .._space.space import Space
from .._tracing import on_device
from .coarsening import Hierarchy, Rows, hierarchy
from .constraints import Constraints
from .krylov import Map, dot
from .system import Preconditioner

_SMOOTHING_STEPS = 3
_ASSEMBLED_CYCLES = 2
_POWER_STEPS = 12


class Level(NamedTuple):
    matvec: Map
    weights: Array  # Jacobi's, scaled so that the eigenvalues end at 1
    prolong: Map
    coarse_size: int


def _smooth(level: Level, x: Array, r: Array, dx: Array, first: int) -> tuple[Array, Array, Array]:
    """Add `dx`, then go on with Chebyshev's iteration of the fourth kind from step `first`."""

    def step(i: Array, state: Any) -> Any:
        x, r, dx = state
        r, k = r - level.matvec(dx), i.astype(r.dtype)
        momentum = jnp.maximum(2 * k - 1, 0)
        return x + dx, r, (momentum * dx + (8 * k + 4) * level.weights * r) / (2 * k + 3)

    return lax.fori_loop(first, first + _SMOOTHING_STEPS, step, (x, r, dx))


def _cycle(levels: Sequence[Level], bottom: Map, b: Array) -> Array:
    if not levels:
        return bottom(b)
    level = levels[0]
    x, r, _ = _smooth(level, jnp.zeros_like(b), b, 4 / 3 * level.weights * b, 1)
    (restricted,) = jax.vjp(level.prolong, jnp.zeros(level.coarse_size, b.dtype))[1](r)
    x, _, dx = _smooth(level, x, r, level.prolong(_cycle(levels[1:], bottom, restricted)), 0)
    return x + dx


def _multiply(matrix: Rows, x: Array) -> Array:
    gathered = x.at[matrix.columns].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return (matrix.values * gathered).sum(1)


def _largest_eigenvalue(matvec: Map, like: Array) -> Array:
    def step(_: Any, v: Array) -> Array:
        return matvec(v / jnp.maximum(norm(v), jnp.finfo(v.dtype).tiny))

    start = jnp.sin(jnp.arange(len(like), dtype=like.dtype) ** 1.5)  # as good as random
    return jnp.maximum(norm(lax.fori_loop(0, _POWER_STEPS, step, start)), 1)


class _Transfer(eqx.Module):
    """From a space to one of higher degree."""

    coarse: Space
    owners: Array
    degree: int = eqx.field(static=True)

    def __call__(self, u: Array, magnitudes: bool = False) -> Array:
        space = self.coarse
        chain = tables(nodes(space.degree), [nodes(self.degree)] * space.mesh.dim)
        chain = [abs(matrix) for matrix in chain] if magnitudes else chain
        by_node = contract_all(chain, jnp.moveaxis(space.gather(u.reshape(space.shape)), 0, -1), 0)
        cells, within = jnp.divmod(self.owners, len(by_node))
        return by_node[within, ..., cells].ravel()


class _Prepared(NamedTuple):
    free: list[Array]  # for each degree, 0 at prescribed unknowns and 1 at the others
    weights: list[Array]
    assembled: list[Any]
    inverse: Array


class Multigrid(Preconditioner):
    """Every coarse operator is the Galerkin one, so rough coefficients need no care."""

    transfers: tuple[_Transfer, ...]
    hierarchy: Hierarchy = eqx.field(static=True)

    def __init__(self, space: Space):
        transfers = []
        while space.degree > 1:
            owners = on_device(space.numbering.owners[: space.num_nodes])
            coarse = Space(space.mesh, space.degree // 2, space.components)
            transfers.append(_Transfer(coarse, owners, space.degree))
            space = coarse
        self.transfers, self.hierarchy = tuple(transfers), space.cached(hierarchy)

    def _forms(self, jacobian: WeakForm) -> list[WeakForm]:
        coarser = [WeakForm((t.coarse,), jacobian.terms, jacobian.backend) for t in self.transfers]
        return [jacobian, *coarser]

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> _Prepared:
        forms, dtype = self._forms(form.linearized(fields)), fields[0].dtype
        zeros = [(jnp.zeros(each.spaces[0].shape, dtype),) for each in forms]
        fixed = constraints.fixed
        # Directions that are prescribed askew to the axes count as free here.
        marks = jnp.zeros(fields[0].size, dtype).at[fixed.rows].max(fixed.weights)
        free, weights = [(marks < 0.999).astype(dtype)], []
        for fine, zero, transfer in zip(forms, zeros, self.transfers, strict=False):
            diagonal = fine.lumped_diagonal(zero)[0].ravel()
            jacobi = jnp.where(diagonal != 0, free[-1] / diagonal, 0)
            largest = _largest_eigenvalue(lambda v, f=fine, j=jacobi: j * _act(f, v), jacobi)
            weights.append(jacobi / (1.15 * largest))
            reach = functools.partial(transfer, magnitudes=True)
            (marks,) = jax.vjp(reach, jnp.zeros(transfer.coarse.size, dtype))[1](1 - free[-1])
            free.append((marks == 0).astype(dtype))
        blocks = element_matrices(forms[-1], zeros[-1])
        shapes = self.hierarchy.shapes(np.dtype(dtype))
        return _Prepared(
            free, weights, *jax.pure_callback(self.hierarchy.build, shapes, blocks, free[-1])
        )

    def apply(
        self, prepared: _Prepared, jacobian: WeakForm, constraints: Constraints, b: Array
    ) -> Array:
        partial = functools.partial
        sizes = [*(len(level.weights) for level in prepared.assembled), len(prepared.inverse)]
        assembled = [
            Level(partial(_multiply, matrix), weights, partial(_multiply, prolongation), size)
            for (matrix, weights, prolongation), size in zip(
                prepared.assembled, sizes[1:], strict=True
            )
        ]
        cycle = partial(_cycle, assembled, partial(dot, prepared.inverse))

        def at_degree_1(b: Array) -> Array:
            if not assembled:
                return cycle(b)
            improve = lambda _, x: x + cycle(b - assembled[0].matvec(x))
            return lax.fori_loop(0, _ASSEMBLED_CYCLES, improve, jnp.zeros_like(b))

        def level(form: WeakForm, weights: Array, transfer: _Transfer, free: Array) -> Level:
            return Level(partial(_act, form), weights, lambda u: transfer(free * u), len(free))

        levels = map(
            level, self._forms(jacobian), prepared.weights, self.transfers, prepared.free[1:]
        )
        return _cycle(list(levels), at_degree_1, b)


def _act(form: WeakForm, x: Array) -> Array:
    return form((x.reshape(form.spaces[0].shape),))[0].ravel()
