"""A multigrid cycle on the device: matrix-free levels of falling degree, then assembled ones."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .._basis.contraction import contract_all, tables
from .._basis.polynomials import nodes
from .._operators.elements import element_matrices
from .._operators.weak_form import Fields, WeakForm
from .._space.space import Space
from .._tracing import on_device
from .coarsening import Rows
from .constraints import Constraints
from .cycle import Level, Smoother, eigenvalue_bound, reciprocal, v_cycle
from .hierarchy import Hierarchy, hierarchy
from .krylov import Map, dot
from .system import Preconditioner, act, zeros

_CHEBYSHEV = Smoother.with_roots(np.sin(np.pi * np.arange(1, 4) / 7) ** 2)  # of the fourth kind
_ASSEMBLED_CYCLES = 2


def _level(matvec: Map, weights: Array, prolong: Map, coarse_size: int) -> Level:
    return Level(matvec, lambda r: weights * r, _CHEBYSHEV, prolong, (coarse_size,))


def _multiply(matrix: Rows, x: Array) -> Array:
    gathered = x.at[matrix.columns].get(mode="clip", wrap_negative_indices=False)
    return (matrix.values * gathered).sum(1)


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
        free, weights = [constraints.release(jnp.ones_like(constraints.lift))], []
        for fine, transfer in zip(forms, self.transfers, strict=False):
            diagonal = fine.lumped_diagonal(zeros(fine, constraints))[0].ravel()
            jacobi = free[-1] * reciprocal(diagonal)
            bound = eigenvalue_bound(lambda v, f=fine, j=jacobi: j * act(f, v), jacobi)
            weights.append(jacobi / bound)
            reach = functools.partial(transfer, magnitudes=True)
            (marks,) = jax.vjp(reach, jnp.zeros(transfer.coarse.size, dtype))[1](1 - free[-1])
            free.append((marks == 0).astype(dtype))
        blocks = element_matrices(forms[-1], zeros(forms[-1], constraints))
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
            _level(partial(_multiply, matrix), weights, partial(_multiply, prolongation), size)
            for (matrix, weights, prolongation), size in zip(
                prepared.assembled, sizes[1:], strict=True
            )
        ]
        cycle = partial(v_cycle, assembled, partial(dot, prepared.inverse))

        def at_degree_1(b: Array) -> Array:
            if not assembled:
                return cycle(b)
            improve = lambda _, x: x + cycle(b - assembled[0].matvec(x))
            return lax.fori_loop(0, _ASSEMBLED_CYCLES, improve, jnp.zeros_like(b))

        def level(form: WeakForm, weights: Array, transfer: _Transfer, free: Array) -> Level:
            return _level(partial(act, form), weights, lambda u: transfer(free * u), len(free))

        levels = map(
            level, self._forms(jacobian), prepared.weights, self.transfers, prepared.free[1:]
        )
        return v_cycle(list(levels), at_degree_1, b)
