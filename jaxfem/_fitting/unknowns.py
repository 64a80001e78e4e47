"""The numbers of a pytree that a fit varies, as one vector."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from .._ranges import Range, check_ranges, leaf_ranges
from .._tracing import float_array

Bounds = Mapping[str, tuple[float | None, float | None]]


def _is_number(leaf: Any) -> bool:
    if not eqx.is_array_like(leaf):
        return False
    return any(jnp.issubdtype(jnp.result_type(leaf), kind) for kind in (jnp.floating, jnp.integer))


def _names(path: tuple[Any, ...]) -> list[str]:
    """Return the names that select a leaf: each key on its path, and dotted runs of keys."""
    keys = [jax.tree_util.keystr((key,), simple=True) for key in path]
    return [".".join(keys[i : j + 1]) for j in range(len(keys)) for i in range(j + 1)]


def named_numbers(tree: PyTree) -> dict[int, tuple[str, Any]]:
    """Map the index of each leaf that holds numbers to its full name and its value."""
    return {
        index: (jax.tree_util.keystr(path, simple=True, separator=".") or "params", leaf)
        for index, (path, leaf) in enumerate(jax.tree.leaves_with_path(tree))
        if _is_number(leaf)
    }


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return a name such as "weights[2]" for each entry of an array."""
    return [f"{name}{list(index) or ''}" for index in np.ndindex(shape)]


def _select(initial: PyTree, wanted: Collection[str], argument: str) -> set[int]:
    """Return the indices of the leaves that any of the `wanted` names selects."""
    paths = [path for path, _ in jax.tree.leaves_with_path(initial)]
    names = {i: _names(paths[i]) or [name] for i, (name, _) in named_numbers(initial).items()}
    choices = dict.fromkeys(name for own in names.values() for name in own)
    if unknown := sorted(set(wanted) - set(choices)):
        known = ", ".join(map(repr, choices)) or "none, since `initial` has no numbers"
        raise ValueError(f"Unknown name {unknown[0]!r} in `{argument}`. The choices are: {known}.")
    return {index for index, own in names.items() if not set(own).isdisjoint(wanted)}


def _checked_pair(name: str, pair: Any) -> tuple[float, float]:
    try:
        lower, upper = pair
        lower = float(-np.inf if lower is None else lower)
        upper = float(np.inf if upper is None else upper)
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not lower < upper:
        raise ValueError(
            f"bounds[{name!r}] must be a pair (lower, upper) of rising numbers, with None for no "
            f"limit, not {pair!r}."
        )
    return lower, upper


def _start(path: tuple[Any, ...], leaf: Any) -> Array:
    array = float_array(float(leaf) if isinstance(leaf, int) else leaf)  # ints can pass int32
    if not np.isfinite(np.asarray(array)).all():
        raise ValueError(f"initial{jax.tree_util.keystr(path)} is NaN or infinite.")
    return array


class Unknowns:
    """The free entries of `initial`, with their starting values and their closed bounds."""

    def __init__(self, initial: PyTree, fixed: Collection[str], bounds: Bounds | None = None):
        check_ranges(initial, "initial")
        self._leaves, self._structure = jax.tree.flatten(initial)
        self._numbers, held = named_numbers(initial), _select(initial, fixed, "fixed")
        declared = [limits or Range() for limits in leaf_ranges(initial)]
        self._free = {
            index: _start(path, leaf)
            for index, (path, leaf) in enumerate(jax.tree.leaves_with_path(initial))
            if index in self._numbers and index not in held and not declared[index].fixed
        }
        arrays = [np.asarray(array, float).ravel() for array in self._free.values()]
        self._sizes = [array.size for array in arrays]
        if not sum(self._sizes):
            raise ValueError("There is nothing to fit: `initial` has no number that is not fixed.")
        self.start = np.concatenate(arrays)
        self.dtype = jnp.result_type(*self._free.values())
        self.eps = max(float(jnp.finfo(array.dtype).eps) for array in self._free.values())
        self.typical = self._per_entry(np.linalg.norm(a) / np.sqrt(a.size or 1) for a in arrays)
        ranges = [declared[index] for index in self._free]
        self.logarithmic = self._per_entry(limits.logarithmic for limits in ranges)
        self.lower, self.upper = self._per_entry(map(_closed_range, ranges, self._free.values())).T
        self.origin = self.lower  # of a logarithmic scale, whatever `bounds` says
        if not isinstance(bounds, Mapping | None):
            raise ValueError(f"bounds must map names to pairs, as {{'n': (0, 1)}}, not {bounds!r}.")
        for name, pair in (bounds or {}).items():
            self._narrow(_select(initial, [str(name)], "bounds"), *_checked_pair(name, pair))

    @property
    def names(self) -> tuple[str, ...]:
        names = (entry_names(self._numbers[i][0], like.shape) for i, like in self._free.items())
        return tuple(name for own in names for name in own)

    def params(self, values: Array | np.ndarray) -> PyTree:
        """Return `initial` with `values` in its free entries."""
        return self._fill(self._leaves, values)

    def zero_filled(self, values: np.ndarray) -> PyTree:
        """Return a pytree like `initial`, with `values` in its free entries and 0 in the fixed."""
        zero = lambda leaf: jnp.zeros_like(float_array(leaf)) if _is_number(leaf) else leaf
        others = [None if i in self._free else zero(leaf) for i, leaf in enumerate(self._leaves)]
        return self._fill(others, values)

    def _narrow(self, leaves: set[int], lower: float, upper: float) -> None:
        chosen = self._per_entry(index in leaves for index in self._free)
        with np.errstate(over="ignore"):  # rounded as the start is, so that it may be on a bound
            rounded = (np.array([lower, upper], like.dtype) for like in self._free.values())
            low, high = self._per_entry(rounded).T
        self.lower = np.where(chosen, np.maximum(self.lower, low), self.lower)
        self.upper = np.where(chosen, np.minimum(self.upper, high), self.upper)
        for i in np.flatnonzero(chosen & ((self.start < low) | (self.start > high))):
            raise ValueError(
                f"{self.names[i]} starts at {self.start[i]:g}, outside its bounds "
                f"({lower:g}, {upper:g})."
            )
        for i in np.flatnonzero(self.lower == self.upper):
            raise ValueError(f"`bounds` leave {self.names[i]} one value. Hold it in `fixed`.")

    def _fill(self, leaves: list[Any], values: Array | np.ndarray) -> PyTree:
        leaves, ends = list(leaves), np.cumsum(self._sizes)
        for (index, like), end in zip(self._free.items(), ends, strict=True):
            own = values[end - like.size : end]
            leaves[index] = jnp.asarray(own.reshape(like.shape), like.dtype)
        return jax.tree.unflatten(self._structure, leaves)

    def _per_entry(self, per_leaf: Iterable[Any]) -> np.ndarray:
        """Repeat a value for each free leaf once for each of that leaf's entries."""
        return np.repeat(list(per_leaf), self._sizes, axis=0)


def _closed_range(limits: Range, like: Array) -> tuple[float, float]:
    """Return the range, with each strict bound moved inwards until it survives rounding."""
    info = jnp.finfo(like.dtype)
    margins = [
        max(float(info.tiny), float(info.eps) * abs(bound)) if strict and np.isfinite(bound) else 0
        for bound, strict in zip((limits.lower, limits.upper), limits.strict, strict=True)
    ]
    return float(limits.lower + margins[0]), float(limits.upper - margins[1])
