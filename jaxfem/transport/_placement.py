"""Shard values on a grid among several devices, by slabs."""

import math
from typing import Any, TypeVar

import equinox as eqx
import jax
from jax.sharding import NamedSharding
from jaxtyping import Array

from .._devices import Devices, split_along
from .._kernels import Slabs
from .._tracing import Function, is_concrete

T = TypeVar("T")


def split_fields(slabs: Slabs | None, tree: T) -> T:
    """Under `jit`, split arrays whose last axes broadcast to the grid."""
    return slabs.split(tree) if slabs else tree


def adopt_field(slabs: Slabs | None, array: Array) -> Array:
    """Reshard a field that the caller may have split among devices in another way."""
    if not slabs or not _on_a_mesh(array):
        return array
    return _moved(array, slabs.devices, slabs.cut(array) if slabs.even else None)


def split_given(slabs: Slabs | None, tree: T, cells: tuple[int, ...]) -> T:
    """Split the values that a user gave by cell or by row, so that no call has to move them."""
    if not slabs:
        return tree
    axis = len(cells) + slabs.axis

    def split(leaf: Any) -> Any:
        if not eqx.is_array(leaf):
            return leaf
        by_cell = leaf.shape[: len(cells)] == cells
        by_row = leaf.shape[:1] == (math.prod(cells),) and math.prod(cells[:axis]) == 1
        cut = (axis if by_cell else 0) if slabs.even and (by_cell or by_row) else None
        if _on_a_mesh(leaf):
            return _moved(leaf, slabs.devices, cut)
        return leaf if cut is None else slabs.devices.split(leaf, cut)

    return jax.tree.map(split, tree, is_leaf=lambda node: isinstance(node, Function))


def _on_a_mesh(array: Array) -> bool:
    return not jax.typeof(array).sharding.mesh.empty


def _moved(array: Array, devices: Devices, axis: int | None) -> Array:
    """Put an array on these devices' mesh, which a sharding constraint cannot do from another."""
    assert devices.grid is not None
    if not is_concrete(array) and jax.typeof(array).sharding.mesh == devices.grid.abstract_mesh:
        return array  # the compiler places it, and keeps an uneven split
    return jax.device_put(array, NamedSharding(devices.grid, split_along(axis)))
