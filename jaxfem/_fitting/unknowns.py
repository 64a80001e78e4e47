"""The numbers of a pytree that a fit varies, as one vector."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from .._ranges import Range, check_ranges, leaf_ranges
from .._tracing import float_array


def _is_number(leaf: Any) -> bool:
    if not eqx.is_array_like(leaf):
        return False
    return any(jnp.issubdtype(jnp.result_type(leaf), kind) for kind in (jnp.floating, jnp.integer))


def _names(path: tuple[Any, ...]) -> list[str]:
    """What a leaf answers to: each key on its path, and runs of keys joined by dots."""
    keys = [jax.tree_util.keystr((key,), simple=True) for key in path]
    return [".".join(keys[i : j + 1]) for j in range(len(keys)) for i in range(j + 1)]


def _free_leaves(initial: PyTree, fixed: str | Iterable[str]) -> dict[int, Array]:
    held = {fixed} if isinstance(fixed, str) else set(map(str, fixed))
    leaves = jax.tree.leaves_with_path(initial)
    names = {i: _names(path) for i, (path, leaf) in enumerate(leaves) if _is_number(leaf)}
    choices = dict.fromkeys(name for own in names.values() for name in own)
    if unknown := sorted(held - set(choices)):
        known = ", ".join(map(repr, choices)) or "none, since `initial` has no fields or keys"
        raise ValueError(f"Unknown name {unknown[0]!r} in `fixed`. The choices are: {known}.")
    return {i: _start(*leaves[i]) for i, own in names.items() if held.isdisjoint(own)}


def _start(path: tuple[Any, ...], leaf: Any) -> Array:
    array = float_array(float(leaf) if isinstance(leaf, int) else leaf)  # ints can pass int32
    if not np.isfinite(array).all():
        raise ValueError(f"initial{jax.tree_util.keystr(path)} is NaN or infinite.")
    return array


class Unknowns:
    """The free entries of `initial`, with their starting values and their closed bounds."""

    def __init__(self, initial: PyTree, fixed: str | Iterable[str]):
        check_ranges(initial, "initial")
        self._leaves, self._structure = jax.tree.flatten(initial)
        self._free = _free_leaves(initial, fixed)
        arrays = [np.asarray(array, float).ravel() for array in self._free.values()]
        self._sizes = [array.size for array in arrays]
        if not sum(self._sizes):
            raise ValueError("There is nothing to fit: `initial` has no number that is not fixed.")
        self.start = np.concatenate(arrays)
        self.dtype = jnp.result_type(*self._free.values())
        self.eps = max(float(jnp.finfo(array.dtype).eps) for array in self._free.values())
        self.typical = self._each(np.linalg.norm(a) / np.sqrt(a.size or 1) for a in arrays)
        declared = list(leaf_ranges(initial))
        ranges = [declared[index] or Range() for index in self._free]
        self.logarithmic = self._each(limits.logarithmic for limits in ranges)
        self.lower, self.upper = self._each(map(_closed, ranges, self._free.values())).T

    def params(self, values: Array | np.ndarray) -> PyTree:
        """`initial`, with `values` in its free entries."""
        return self._fill(self._leaves, values)

    def spread(self, values: np.ndarray) -> PyTree:
        """Like `params`, with zero in the fixed entries."""
        zero = lambda leaf: jnp.zeros_like(float_array(leaf)) if _is_number(leaf) else leaf
        others = [None if i in self._free else zero(leaf) for i, leaf in enumerate(self._leaves)]
        return self._fill(others, values)

    def _fill(self, leaves: list[Any], values: Array | np.ndarray) -> PyTree:
        leaves, ends = list(leaves), np.cumsum(self._sizes)
        for (index, like), end in zip(self._free.items(), ends, strict=True):
            leaves[index] = jnp.asarray(
                values[end - like.size : end].reshape(like.shape), like.dtype
            )
        return jax.tree.unflatten(self._structure, leaves)

    def _each(self, per_leaf: Iterable[Any]) -> np.ndarray:
        return np.repeat(list(per_leaf), self._sizes, axis=0)


def _closed(limits: Range, like: Array) -> tuple[float, float]:
    """The range, with each strict bound moved inwards until it survives rounding."""
    info = jnp.finfo(like.dtype)
    margins = [
        max(float(info.tiny), float(info.eps) * abs(bound)) if strict and np.isfinite(bound) else 0
        for bound, strict in zip((limits.lower, limits.upper), limits.strict, strict=True)
    ]
    return float(limits.lower + margins[0]), float(limits.upper - margins[1])
