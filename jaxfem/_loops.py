"""Loops that bound memory, of a gradient or of a batch."""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


def checkpointed_scan(
    step: Callable[[PyTree], tuple[PyTree, PyTree]],
    state: PyTree,
    length: int,
    unroll: int = 1,
    forget: Callable[[PyTree], PyTree] = lambda state: state,
) -> tuple[PyTree, PyTree]:
    """Like `lax.scan`, with a gradient that needs memory for only the square root of `length`.

    `forget` resets, at each checkpoint, the part of the state that is not worth storing.
    Equinox's checkpointed loop has no forward mode, so no Hessian either.
    """

    def stretch(state: PyTree, count: int) -> tuple[PyTree, PyTree]:
        return jax.lax.scan(
            lambda state, _: step(state), forget(state), length=count, unroll=unroll
        )

    size = stretch_size(length, unroll)
    if length <= size:
        return stretch(state, length)
    recomputed = jax.checkpoint(lambda state, _: stretch(state, size), prevent_cse=False)
    state, outputs = jax.lax.scan(recomputed, state, length=length // size)
    outputs = jax.tree.map(lambda stacked: jax.lax.collapse(stacked, 0, 2), outputs)
    if length % size:
        state, rest = stretch(state, length % size)
        outputs = jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, rest)
    return state, outputs


def in_pieces(function: Callable[[Array], PyTree], size: int, most: int) -> PyTree:
    """`function(arange(size))`, which gives a row for each index, on up to `most` at once.

    The last piece is filled up with repeats, as a shorter one would be compiled again.
    """
    count = math.ceil(size / most)
    if count <= 1:
        return function(jnp.arange(size))
    indices = jnp.minimum(jnp.arange(count * math.ceil(size / count)), size - 1)
    pieces = jax.lax.map(function, indices.reshape(count, -1))
    return jax.tree.map(lambda stacked: jax.lax.collapse(stacked, 0, 2)[:size], pieces)


def even_length(least: int) -> int:
    """The first length from `least` on for which the step is compiled only once."""
    return next(n for n in itertools.count(least) if n % stretch_size(n) == 0)


def stretch_size(length: int, unroll: int = 1) -> int:
    """The steps between checkpoints: near the root of `length`, and if possible a divisor of it."""
    root = max(math.isqrt(length), 4)
    if length <= 2 * root:
        return length
    sizes = [size for size in range(root // 2, 2 * root + 1) if size % unroll == 0]
    return min(sizes, key=lambda size: (length % size > 0, abs(size - root)))
