"""The assembled levels of multigrid for one space, from its matrix at degree 1."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._space.space import Space
from .coarsening import Patterns, patterns
from .coarsest import Factors
from .cycle import Level, Smoother, reciprocal, v_cycle
from .nodal import Coarsening, NodalMatrix, assemble, multiply

CHEBYSHEV = Smoother.with_roots(np.sin(np.pi * np.arange(1, 4) / 7) ** 2)  # of the fourth kind

_LARGEST_DENSE = 400
_CYCLES = 2
_SMOOTHING = 1.6


def assembled_patterns(space: Space) -> Patterns:
    return patterns(space, _LARGEST_DENSE // math.prod(space._value_shape))


def _weights(matrix: NodalMatrix) -> Float[Array, "nodes components"]:
    """Jacobi's, from the rows' absolute sums, so that the eigenvalues end below 1."""
    diagonal = (jnp.diagonal(matrix.blocks, 0, 2, 3) * matrix.on_diagonal[..., None]).sum(1)
    return jnp.sign(diagonal) * reciprocal(abs(matrix.blocks).sum((1, 3)))


def _adapted(step: Coarsening, matrix: NodalMatrix) -> Coarsening:
    """Aggregates are smoothed with the matrix itself, so they follow jumps in its coefficients."""
    if step.groups is None:
        return step
    scalar, parents = jnp.trace(matrix.blocks, axis1=2, axis2=3), step.parents.indices()
    relaxed = scalar * _weights(matrix._replace(blocks=scalar[..., None, None]))
    in_parent = matrix.at_columns(step.groups)[:, None] == parents[..., None]
    image = (relaxed[:, None] * in_parent).sum(2)
    return dataclasses.replace(step, weights=(step.groups[:, None] == parents) - _SMOOTHING * image)


class _Prepared(NamedTuple):
    entries: Array
    weights: Array
    prolongation: Array  # its weights


class Assembled(NamedTuple):
    free: Float[Array, "nodes components"]  # 0 at prescribed unknowns, and 1 at the others
    levels: list[_Prepared]
    bottom: Factors

    @classmethod
    def of(cls, found: Patterns, elements: Array, free: Array) -> "Assembled":
        projectors = free[..., None] * np.eye(free.shape[1], dtype=free.dtype)[None]
        matrix = assemble(found.columns, found.cell_nodes, elements).projected(projectors)
        levels = []
        for step in found.coarsenings:
            step = _adapted(step, matrix)
            levels.append(_Prepared(matrix.for_products(), _weights(matrix), step.weights))
            matrix = step.galerkin(matrix)
        return cls(free, levels, Factors(matrix, _weights(matrix), found.last))

    def solve(self, found: Patterns, b: Array) -> Array:
        columns, levels = found.columns, []
        pairs = zip(self.levels, found.coarsenings, strict=True)
        for (entries, weights, prolongation), step in pairs:
            matvec = functools.partial(multiply, columns, entries)
            prolong = dataclasses.replace(step, weights=prolongation).prolong
            columns = step.coarse
            shape = len(columns.table), self.free.shape[1]
            relax = functools.partial(jnp.multiply, weights)
            levels.append(Level(matvec, relax, CHEBYSHEV, prolong, shape))
        b = self.free * b.reshape(self.free.shape)
        if not levels:
            return self.bottom.solve(b).ravel()
        improve = lambda _, x: x + v_cycle(levels, self.bottom.solve, b - levels[0].matvec(x))
        return (self.free * lax.fori_loop(0, _CYCLES, improve, jnp.zeros_like(b))).ravel()
