"""A sparse matrix in coordinate format acts on the first axis of a split array."""

from typing import Any

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Array, Float

from .._devices import Devices
from .._mesh import layout_by
from .lookup import Lookup


class SparseMap(eqx.Module):
    """This matrix gathers by column, scales, and adds by row, across devices.

    Each entry lies on the device of its row. Build it on the host, then pass it to `devices.split`.
    """

    rows: Lookup
    columns: Lookup
    weights: Float[Array, " entries"]

    @classmethod
    def of(cls, matrix: Any, devices: Devices) -> "SparseMap":
        """Convert a SciPy matrix."""
        entries = scipy.sparse.coo_array(matrix)
        weights = entries.data.astype(np.float64)
        return cls.of_entries(entries.row, entries.col, weights, entries.shape, devices)

    @classmethod
    def of_entries(
        cls, rows: np.ndarray, columns: np.ndarray, weights: Any, shape: Any, devices: Devices
    ) -> "SparseMap":
        """Build the matrix from concrete indices, and weights that may be traced."""
        layout = layout_by(devices, rows, shape[0])
        rows, columns, weights = map(layout.arranged, (rows, columns, weights))
        if layout.is_padded:
            weights = weights * layout.is_real().astype(weights.dtype)
            for table, size in zip((rows, columns), shape, strict=True):
                table[layout.padding] = layout.padding // layout.width * (size // devices.count)
        return cls(
            Lookup.of(rows, shape[0], devices), Lookup.of(columns, shape[1], devices), weights
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.halo.size, self.columns.halo.size

    @property
    def T(self) -> "SparseMap":
        return SparseMap(self.columns, self.rows, self.weights)

    def squared(self) -> "SparseMap":
        """Return the matrix with each entry squared."""
        return SparseMap(self.rows, self.columns, self.weights**2)

    def __matmul__(self, u: Array) -> Array:
        weights = self.weights.astype(u.dtype).reshape(-1, *[1] * (u.ndim - 1))
        return self.rows.add(weights * self.columns.take(u))
