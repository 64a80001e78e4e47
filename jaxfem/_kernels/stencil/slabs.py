"""A grid cut along one axis into a slab of planes for each device."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._devices import AXIS, Devices
from ..._tracing import is_concrete

T = TypeVar("T")

# Beyond so many planes in a slab, a contiguous face counts for more than a small one.
_THICK_ENOUGH = 16


@dataclasses.dataclass(frozen=True)
class Slabs:
    """A slab decomposition. All slabs are equally thick, so the last ones may hold padding.

    XLA lays out an array that does not divide evenly in the same way, so padding moves no data.
    """

    devices: Devices
    axis: int  # from the end, so that it holds whatever axes come before the grid's
    planes: int

    @classmethod
    def of(cls, devices: Devices, cells: Sequence[int]) -> "Slabs | None":
        """Return the decomposition of a grid, or None without devices.

        It prefers an axis that divides evenly, as JAX stores no other split between calls.
        """
        if not devices:
            return None
        merit = lambda n: (n % devices.count == 0, min(n, _THICK_ENOUGH * devices.count))
        axis = max(range(-len(cells), 0), key=lambda axis: merit(cells[axis]))
        return cls(devices, axis, cells[axis])

    @property
    def thickness(self) -> int:
        return -(-self.planes // self.devices.count)

    @property
    def even(self) -> bool:
        return self.planes % self.devices.count == 0

    def cut(self, array: Array) -> int | None:
        """Return the axis along which `array` is split, or None if each device has all of it."""
        varies = array.ndim >= -self.axis and array.shape[self.axis] > 1
        return array.ndim + self.axis if varies else None

    def split(self, tree: T) -> T:
        """Under `jit`, split arrays whose last axes broadcast to the grid."""

        def split(array: Array) -> Array:
            cut = self.cut(array)
            if not self.even and is_concrete(array):  # as under `jax.disable_jit`
                cut = None
            if cut is None or math.gcd(self.planes, self.devices.count) in (1, self.devices.count):
                return self.devices.split(array, cut)
            # Asked to split a program's very argument or result, XLA would share 12 planes among
            # 4 of 8 devices, which JAX then refuses.
            fence = jax.lax.optimization_barrier
            return fence(self.devices.split(fence(array), cut))

        return jax.tree.map(split, tree)

    def map(self, function: Callable[..., Sequence[Array]], arrays: Sequence[Array]) -> list[Array]:
        """Run `function` on each slab. Its results have the rank of the arrays that are split."""
        axes = tuple(map(self.cut, arrays))
        cut = next((axis for axis in axes if axis is not None), None)
        padded = [self.pad(array) for array in self.split(arrays)]
        results = self.devices.map(function, *padded, axes=axes, out_axes=cut)
        return self.split([self.crop(result) for result in results])

    def pad(self, array: Array) -> Array:
        extra, cut = self.thickness * self.devices.count - self.planes, self.cut(array)
        return jnp.pad(array, [(0, extra * (axis == cut)) for axis in range(array.ndim)])

    def crop(self, array: Array) -> Array:
        kept = min(self.planes, array.shape[self.axis])
        return jax.lax.slice_in_dim(array, 0, kept, axis=array.ndim + self.axis)

    def last_plane(self) -> Array:
        """Within `map`, return the index of this slab's last plane that is not padding."""
        remaining = self.planes - self.thickness * self.devices.part()
        return jnp.clip(remaining, 1, self.thickness) - 1

    def fetch(self, value: Array, side: int) -> Array:
        """Within `map`, return `value` from the slab before (-1) or after (1), periodically."""
        ring = -(-self.planes // self.thickness)
        return jax.lax.ppermute(value, AXIS, [((i + side) % ring, i) for i in range(ring)])
