"""A multigrid cycle on the device: matrix-free levels of falling degree, then assembled ones."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._basis.contraction import contract_all, tables
from .._basis.polynomials import nodes
from .._mesh.partition import place_nodes
from .._operators.elements import element_matrices
from .._operators.weak_form import Fields, WeakForm
from .._space.space import Space
from .assembled import CHEBYSHEV, Assembled, assembled_patterns
from .coarsening import Patterns
from .constraints import Constraints
from .cycle import Level, eigenvalue_bound, reciprocal, v_cycle
from .system import Preconditioner, act, zeros


class _Transfer(eqx.Module):
    """From a space to one of higher degree."""

    coarse: Space
    owners: Array
    degree: int = eqx.field(static=True)

    def __call__(self, u: Array, magnitudes: bool = False) -> Array:
        space = self.coarse
        chain = tables(nodes(space.degree), [nodes(self.degree)] * space.mesh.dim)
        chain = [abs(matrix) for matrix in chain] if magnitudes else chain

        def in_part(by_cell: Array, owners: Array) -> Array:
            by_node = contract_all(chain, jnp.moveaxis(by_cell, 0, -1), 0)
            cells, within = jnp.divmod(owners, len(by_node))
            return by_node[within, ..., cells]

        fine = space._devices.map(in_part, space.gather(u.reshape(space.shape)), self.owners)
        _, layout = place_nodes(space.mesh._topology.forest, self.degree, space._devices)
        return layout.masked(fine).ravel()


class _Prepared(NamedTuple):
    free: list[Array]  # for each degree, 0 at prescribed unknowns and 1 at the others
    weights: list[Array]
    assembled: Assembled


class Multigrid(Preconditioner):
    """Every coarse operator is the Galerkin one, so rough coefficients need no care."""

    transfers: tuple[_Transfer, ...]
    patterns: Patterns

    def __init__(self, space: Space):
        transfers = []
        while space.degree > 1:
            owners = space._devices.split(space._owners())
            coarse = Space(space.mesh, space.degree // 2, space.components)
            transfers.append(_Transfer(coarse, owners, space.degree))
            space = coarse
        self.transfers = tuple(transfers)
        self.patterns = space._devices.split(space._cached(assembled_patterns))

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
        by_node = free[-1].reshape(forms[-1].spaces[0].num_nodes, -1)
        return _Prepared(free, weights, Assembled.of(self.patterns, blocks, by_node))

    def apply(
        self, prepared: _Prepared, jacobian: WeakForm, constraints: Constraints, b: Array
    ) -> Array:
        def level(form: WeakForm, weights: Array, transfer: _Transfer, free: Array) -> Level:
            matvec, prolong = functools.partial(act, form), lambda u: transfer(free * u)
            return Level(matvec, lambda r: weights * r, CHEBYSHEV, prolong, free.shape)

        forms = self._forms(jacobian)
        levels = map(level, forms, prepared.weights, self.transfers, prepared.free[1:])
        return v_cycle(list(levels), lambda r: prepared.assembled.solve(self.patterns, r), b)
