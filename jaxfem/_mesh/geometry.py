"""The map from the reference cell, tabulated at the quadrature points of cells or faces."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._basis.contraction import contract_all, tables
from .._basis.polynomials import Rule, lattice, nodes
from .._tracing import on_device

Points = tuple[tuple[float, ...], ...]  # a tensor grid: the reference points of each direction


@functools.cache
def _turns(dim: int, degree: int) -> np.ndarray:
    """For each side, the order of a cell's nodes that puts that side at x = -1."""
    index, strides = lattice(*[degree + 1] * dim), (degree + 1) ** np.arange(dim)
    mirrored = np.c_[degree - index[:, 0], index[:, 1:]]
    return np.array(
        [np.roll(i, axis, 1) @ strides for axis in range(dim) for i in (index, mirrored)]
    )


class Faces(eqx.Module):
    """Boundary faces, each seen as side 0 of its own cell, suitably turned.

    A face integral is then a cell integral with a single point in the first direction.
    """

    cells: Int[Array, " faces"]
    sides: Int[Array, " faces"]
    dim: int = eqx.field(static=True)

    def __init__(self, faces: np.ndarray, dim: int):
        self.cells, self.sides = map(on_device, np.divmod(faces, 2 * dim))
        self.dim = dim

    def select(self, by_node: Array, degree: int) -> Array:
        """From an array (cells, nodes, ...), the turned cells behind the faces."""
        turns = on_device(_turns(self.dim, degree))
        return by_node[self.cells[:, None], turns[self.sides]]


def interpolate(by_node: Array, degree: int, points: Points, slope: int | None = None) -> Array:
    """From (cells, nodes, ...) to values or one reference derivative (cells, ..., points)."""
    return contract_all(tables(nodes(degree), points, slope), jnp.moveaxis(by_node, 1, -1), -1)


def adjugate(matrix: Sequence[Sequence[Any]]) -> tuple[list[list[Any]], Any]:
    """The adjugate and the determinant of a matrix of size 1 to 3, given entry by entry."""
    size = len(matrix)

    def cofactor(row: int, column: int) -> Array:
        entry = lambda i, j: matrix[(row + i) % size][(column + j) % size]
        if size == 3:
            return entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1)
        return entry(1, 1) * (-1) ** (row + column) if size == 2 else entry(0, 0) ** 0

    result = [[cofactor(j, i) for j in range(size)] for i in range(size)]
    terms = [result[0][k] * matrix[k][0] for k in range(size)]
    return result, sum(terms[1:], terms[0])


def inverse_jacobian(cell_nodes: Array, degree: int, points: Points) -> tuple[Array, Array]:
    """∂ξ/∂x, shaped (cells, ξ, x, points), and det ∂x/∂ξ, shaped (cells, points)."""
    local = cell_nodes - cell_nodes[:, :1]  # keeps digits when the mesh is far from the origin
    columns = [interpolate(local, degree, points, slope) for slope in range(len(points))]
    rows, determinant = adjugate([[c[:, i] for c in columns] for i in range(len(points))])
    inverse = jnp.stack([jnp.stack([entry / determinant for entry in row], 1) for row in rows], 1)
    return inverse, determinant


class Geometry(eqx.Module):
    """What an integral needs at its quadrature points. Weights are NaN in a tangled cell."""

    stored: tuple[Array, ...]  # x, inverse and weights, in the order that the device reads fastest
    faces: Faces | None
    points: Points = eqx.field(static=True)
    rule: Rule = eqx.field(static=True)
    cells_last: bool = eqx.field(static=True)

    def _cells_first(self, which: int) -> Array:
        return jnp.moveaxis(self.stored[which], -1 if self.cells_last else 0, 0)

    @property
    def x(self) -> Float[Array, "cells dim points"]:
        return self._cells_first(0)

    @property
    def inverse(self) -> Float[Array, "cells dim dim points"]:
        """∂ξ/∂x."""
        return self._cells_first(1)

    @property
    def weights(self) -> Float[Array, "cells points"]:
        return self._cells_first(2)

    @property
    def count(self) -> int:
        """The number of cells or faces."""
        return self.stored[2].shape[self.cells_last]

    @property
    def dtype(self) -> np.dtype:
        return self.stored[2].dtype


def outward_normal(inverse: Float[Array, "dim dim"]) -> Float[Array, " dim"]:
    """At a point of a face, from the inverse Jacobian there."""
    return -inverse[0] / jnp.sqrt(jnp.sum(inverse[0] ** 2))


@functools.partial(jax.jit, static_argnames=("degree", "rule"))
def tabulate(cell_nodes: Array, degree: int, rule: Rule, faces: Faces | None = None) -> Geometry:
    rules = [rule] * cell_nodes.shape[-1]
    if faces is not None:
        cell_nodes, rules[0] = faces.select(cell_nodes, degree), Rule((-1.0,), (1.0,))
    points = tuple(each.points for each in rules)
    inverse, determinant = inverse_jacobian(cell_nodes, degree, points)
    if faces is None:
        measure = determinant * jnp.sign(determinant.sum())  # a mirrored mesh is not tangled
        measure = measure * jnp.where(measure > 0, 1, jnp.nan)
    else:
        measure = abs(determinant) * jnp.linalg.norm(inverse[:, 0], axis=1)
    reference = functools.reduce(np.kron, [np.array(each.weights) for each in rules[::-1]])
    weights = measure * reference.astype(measure.dtype)[None]
    arrays, cells_last = (
        (interpolate(cell_nodes, degree, points), inverse, weights),
        jax.default_backend() != "gpu",
    )
    stored = tuple(jnp.moveaxis(array, 0, -1 if cells_last else 0) for array in arrays)
    return Geometry(stored, faces, points, rule, cells_last)
