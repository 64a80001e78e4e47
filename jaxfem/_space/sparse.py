"""A sparse matrix with a fixed pattern that acts on the first axis of an array."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from .._tracing import on_device


class SparseMap(eqx.Module):
    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    weights: Float[Array, " entries"]
    shape: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, matrix: sparse.sparray) -> "SparseMap":
        entries = sparse.coo_array(matrix)
        arrays = entries.row, entries.col, entries.data.astype(np.float64)
        return cls(*map(on_device, arrays), entries.shape)  # pyright: ignore

    @property
    def T(self) -> "SparseMap":
        return SparseMap(self.columns, self.rows, self.weights, self.shape[::-1])

    def squared(self) -> "SparseMap":
        return SparseMap(self.rows, self.columns, self.weights**2, self.shape)

    def __matmul__(self, u: Array) -> Array:
        weights = self.weights.astype(u.dtype).reshape(-1, *[1] * (u.ndim - 1))
        return jax.ops.segment_sum(weights * u[self.columns], self.rows, self.shape[0])
