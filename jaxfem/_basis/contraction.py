"""Sum factorisation: small matrices applied along one direction of a tensor at a time."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from .._checks import is_count
from .._summary import Facts, Summarised
from .polynomials import Quadrature, Rule, checked_degree, lagrange, lagrange_slopes, select_rule
from .polynomials import nodes as lobatto_nodes


def dot(a: Array, b: Array) -> Array:
    """Multiply in full precision, which float32 does not get on a GPU by default."""
    return jnp.matmul(a, b, precision="highest")


def working_dtype(stored: np.dtype) -> np.dtype:
    """Return the dtype in which to sum: float32 for half precision, and else the stored one."""
    return np.dtype(np.float32) if stored.itemsize < 4 else stored


def contract(matrix: ArrayLike, u: ArrayLike, axis: int = -1) -> Array:
    """Apply `matrix` along one axis of `u`: out[..., i, ...] = Σ_j matrix[i, j] u[..., j, ...]."""
    u = jnp.asarray(u)
    u = u if eqx.is_inexact_array(u) else u.astype(float)
    matrix = jnp.asarray(matrix, working_dtype(u.dtype))
    if matrix.ndim != 2 or matrix.shape[1] != u.shape[axis]:
        raise ValueError(
            f"matrix must have shape (any, {u.shape[axis]}) to act on axis {axis} of an array of "
            f"shape {u.shape}, not {matrix.shape}."
        )
    axis %= u.ndim
    before, after = u.shape[:axis], u.shape[axis + 1 :]
    rows = u.reshape(math.prod(before), u.shape[axis], math.prod(after)).astype(matrix.dtype)
    if after:
        # As a batched product it leaves XLA nothing to transpose.
        matrices = jnp.broadcast_to(matrix, (len(rows), *matrix.shape))
        result = jnp.einsum("bij,bjk->bik", matrices, rows, precision="highest")
    else:
        result = jnp.matmul(rows[..., 0], matrix.T, precision="highest")
    return result.reshape(*before, len(matrix), *after).astype(u.dtype)


def is_identity(matrix: np.ndarray) -> bool:
    return np.array_equal(matrix, np.eye(len(matrix)))


def contract_all(matrices: Sequence[np.ndarray], u: Array, axis: int) -> Array:
    """Apply a matrix along each direction of a tensor grid, flattened on `axis` with x fastest."""
    axis %= u.ndim
    before, after = u.shape[:axis], u.shape[axis + 1 :]
    u = u.reshape(*before, *(matrix.shape[1] for matrix in reversed(matrices)), *after)
    for direction, matrix in enumerate(matrices):
        if not is_identity(matrix):
            u = contract(matrix, u, axis + len(matrices) - 1 - direction)
    return u.reshape(*before, math.prod(len(matrix) for matrix in matrices), *after)


def tables(
    support: Sequence[float], points: Sequence[Sequence[float]], slope: int | None = None
) -> list[np.ndarray]:
    """Return each direction's matrix from values on `support` to values at that line of `points`.

    The matrix of the direction `slope` gives the derivative instead.
    """
    return [
        (lagrange_slopes if direction == slope else lagrange)(support, line)
        for direction, line in enumerate(points)
    ]


class TensorBasis(Summarised):
    """The Q_k basis on the reference cell [-1, 1]^dim, applied by sum factorisation.

    Arrays hold a cell's nodes or points on their last axis, x fastest, and any batch before it.
    A gradient has one more axis at the end, for the direction. With `transpose=True` each method
    applies its transpose, without quadrature weights.

    Attributes:
        dim: The number of directions, from 1 to 3.
        degree: The polynomials' degree k in each direction.
    """

    dim: int = eqx.field(static=True)
    degree: int = eqx.field(static=True)
    _rule: Rule = eqx.field(static=True)

    def __init__(self, dim: int, degree: int, quadrature: Quadrature = "gauss"):
        if not is_count(dim, 1, 3):
            raise ValueError(f"dim must be 1, 2 or 3, not {dim!r}.")
        self.dim, self.degree = dim, checked_degree(degree)
        self._rule = select_rule(quadrature, degree)

    @property
    def nodes(self) -> np.ndarray:
        """The Gauss–Lobatto nodes along one direction."""
        return np.array(lobatto_nodes(self.degree))

    @property
    def points(self) -> np.ndarray:
        """The quadrature points along one direction."""
        return np.array(self._rule.points)

    @property
    def weights(self) -> np.ndarray:
        """The quadrature weights along one direction."""
        return np.array(self._rule.weights)

    def _facts(self) -> Facts:
        return super()._facts() | {"quadrature_points": len(self._rule.points) ** self.dim}

    def values(self, u: ArrayLike, *, transpose: bool = False) -> Array:
        """Interpolate values at the nodes to the quadrature points."""
        return self._apply(lobatto_nodes(self.degree), u, [None], transpose)

    def gradients(self, u: ArrayLike, *, transpose: bool = False) -> Array:
        """Return the reference gradients at the points, from values at the nodes."""
        return self._apply(lobatto_nodes(self.degree), u, range(self.dim), transpose)

    def collocation_gradients(self, u: ArrayLike, *, transpose: bool = False) -> Array:
        """Return the reference gradients at the points, from values at those same points."""
        return self._apply(self._rule.points, u, range(self.dim), transpose)

    def _apply(
        self, support: Sequence[float], u: ArrayLike, slopes: Sequence[int | None], transpose: bool
    ) -> Array:
        u = jnp.asarray(u)
        u = u if eqx.is_inexact_array(u) else u.astype(float)
        directions = () if slopes[0] is None else (self.dim,)
        at_points = (len(self._rule.points) ** self.dim, *directions)
        expected = at_points if transpose else (len(support) ** self.dim,)
        if u.shape[-len(expected) :] != expected:
            raise ValueError(f"u must end in the shape {expected}, but has shape {u.shape}.")
        wide = u.astype(working_dtype(u.dtype))
        chains = [tables(support, [self._rule.points] * self.dim, slope) for slope in slopes]
        if transpose:
            parts = jnp.unstack(wide, axis=-1) if directions else [wide]
            pairs = zip(chains, parts, strict=True)
            results = [contract_all([m.T for m in chain], part, -1) for chain, part in pairs]
            return sum(results[1:], results[0]).astype(u.dtype)
        results = [contract_all(chain, wide, -1) for chain in chains]
        return (jnp.stack(results, -1) if directions else results[0]).astype(u.dtype)
