"""A layout places items, such as cells or nodes, in arrays that are split between devices."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool

from .._devices import Devices, on_host
from .._tracing import is_concrete, on_device


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """A layout maps items to rows. Each device's part has its items in order, then padding.

    All parts are padded to one `width`. Without devices an item's row is its number. Layouts are
    hashed by identity.
    """

    devices: Devices
    parts: np.ndarray = dataclasses.field(repr=False)  # the device of each item

    @classmethod
    def whole(cls, count: int) -> "Layout":
        """Return the layout of `count` items that are not split."""
        return cls(Devices(), np.broadcast_to(0, count))

    @functools.cached_property
    def counts(self) -> np.ndarray:
        if not self.devices:
            return np.array([len(self.parts)])
        return np.bincount(self.parts, minlength=self.devices.count)

    @property
    def width(self) -> int:
        return int(self.counts.max())

    @property
    def size(self) -> int:
        return self.width * self.devices.count

    @property
    def is_padded(self) -> bool:
        return self.size > len(self.parts)

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """Return the row of each item."""
        rows = np.empty(len(self.parts), np.int32)
        rows[np.argsort(self.parts, kind="stable")] = np.flatnonzero(self.is_real())
        return rows

    @functools.cached_property
    def items(self) -> np.ndarray:
        """Return the item in each row. Padding repeats the item before it, or the first one."""
        items, first = np.zeros(self.size, np.int32), self.rows.min(initial=self.size)
        items[self.rows] = np.arange(len(self.rows))
        return items[np.maximum.accumulate(np.where(self.is_real(), np.arange(self.size), first))]

    @property
    def padding(self) -> np.ndarray:
        """Return the rows that hold no item."""
        starts = np.arange(self.devices.count) * self.width
        pairs = zip(starts, self.counts, strict=True)
        return np.concatenate([start + np.arange(count, self.width) for start, count in pairs])

    def is_real(self, xp: Any = np) -> Any:
        """Mark the rows that hold an item, using `numpy` or `jax.numpy`."""
        return (xp.arange(self.width)[None] < self.counts[:, None]).ravel()

    def real(self) -> Bool[Array, " size"] | None:
        """Return `is_real` split between the devices, or None if there is no padding."""
        return self.devices.split(self.is_real(jnp)) if self.is_padded else None

    def masked(self, by_row: Array) -> Array:
        """Set the padding of an array to zero."""
        return zero_unless(self.real(), by_row)

    def filled(self, by_row: Array) -> Array:
        """Fill the padding of an array with each part's last item."""
        if not self.is_padded:
            return by_row
        repeat = lambda rows, count: rows[jnp.minimum(jnp.arange(len(rows)), count - 1)]
        return self.devices.map(repeat, by_row, self.counts)

    def arranged(self, by_item: Any) -> Any:
        """Reorder an array from items to rows, on the host or on the device."""
        return by_item[self.items] if self.devices else by_item

    def spread(self, by_item: Any) -> Array:
        """Reorder an array from items to rows, and split it between the devices."""
        return self.devices.split(self.arranged(by_item))

    def collect(self, by_row: Array) -> Array:
        """Gather all items, in their own order, on every device. This undoes `spread`."""
        if not self.devices:
            return by_row
        if is_concrete(by_row):
            return on_device(on_host(by_row)[self.rows])
        return self.devices.split(by_row, None)[self.rows]

    def matrix(self, by_item: Any, columns: "Layout") -> scipy.sparse.csr_array:
        """Renumber a sparse matrix's rows by this layout, and its columns by another."""
        if not self.devices:
            return scipy.sparse.csr_array(by_item)
        entries = scipy.sparse.coo_array(by_item)
        places = self.rows[entries.row], columns.rows[entries.col]
        return scipy.sparse.csr_array((entries.data, places), (self.size, columns.size))


def layout_by(devices: Devices, rows: np.ndarray, size: int) -> Layout:
    """Return the layout that puts each item where its row of a split array of this size is."""
    return Layout(devices, rows // (size // devices.count)) if devices else Layout.whole(len(rows))


def zero_unless(real: Bool[Array, " rows"] | None, by_row: Array) -> Array:
    """Set the rows to zero that `real` does not mark. None marks all."""
    if real is None:
        return by_row
    real = real.reshape(-1, *[1] * (by_row.ndim - 1))
    return jnp.where(real, by_row, jnp.zeros((), by_row.dtype))
