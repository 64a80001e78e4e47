"""Rules for the primitives that only rearrange entries, and so add no steps."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: np.ndarray, new_sizes: Any, dimensions: Any, **_: Any) -> np.ndarray:
    return x.transpose(dimensions or range(x.ndim)).reshape(new_sizes)


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x: np.ndarray, fill: np.ndarray, padding_config: Any) -> np.ndarray:
    for axis, (low, high, gap) in enumerate(padding_config):
        places = low + np.arange(x.shape[axis]) * (gap + 1)
        size = low + high + x.shape[axis] + gap * max(x.shape[axis] - 1, 0)
        source = np.full(size, -1)
        kept = (places >= 0) & (places < size)
        source[places[kept]] = np.flatnonzero(kept)
        x = np.insert(x, x.shape[axis], fill, axis).take(source, axis)
    return x


MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "copy": lambda x: x,
    "pad": _pad,
    "reshape": _reshape,
    "reshard": lambda x, **_: x,
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "stop_gradient": lambda x: x,
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.unstack(x, axis=axis)),
}
