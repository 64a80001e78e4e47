"""The axes that `vmap` puts in front of a kernel's arguments and results."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jaxtyping import Array

from .._loops import in_pieces


@dataclasses.dataclass(frozen=True)
class Batch:
    """The batch axes of one kernel call. Each `vmap` adds a level, and the outermost comes first.

    A result has a leading axis for every level. An argument has one only for the levels that map
    it, and is shared along the others.
    """

    sizes: tuple[int, ...]
    levels: tuple[tuple[int, ...], ...]  # of each argument, ascending

    @classmethod
    def single(cls, arguments: int) -> "Batch":
        """Return the batch of a call outside any `vmap`."""
        return cls((), ((),) * arguments)

    @property
    def members(self) -> int:
        return math.prod(self.sizes)

    @property
    def every_level(self) -> tuple[int, ...]:
        return tuple(range(len(self.sizes)))

    def within(self, size: int, mapped: Sequence[bool]) -> "Batch":
        """Return this batch inside a new outermost level, which maps the `mapped` arguments."""
        pairs = zip(mapped, self.levels, strict=True)
        levels = tuple((0,) * has + tuple(level + 1 for level in own) for has, own in pairs)
        return Batch((size, *self.sizes), levels)

    def inner(self) -> "Batch":
        """Return this batch without its outermost level."""
        levels = tuple(tuple(level - 1 for level in own if level) for own in self.levels)
        return Batch(self.sizes[1:], levels)

    def shapes(self, of_a_member: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        """Return the shapes of the whole batch's results."""
        return [jax.ShapeDtypeStruct(self.sizes + each.shape, each.dtype) for each in of_a_member]

    def parts(self, levels: tuple[int, ...]) -> np.ndarray:
        """Return which part of an array with these levels each member takes, counted flat."""
        shape = [size if level in levels else 1 for level, size in enumerate(self.sizes)]
        return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), self.sizes).ravel()

    def vectorised(self, run: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        """Turn a function of one member's arguments into a function of the whole batch's."""
        for level in reversed(self.every_level):
            axes = tuple(0 if level in own else None for own in self.levels)
            run = jax.vmap(run, axes, axis_size=self.sizes[level])
        return run

    def split(
        self, run: Callable[..., list[Array]], arguments: Sequence[Array], most: int
    ) -> list[Array]:
        """Call `run(batch, *arguments)` on up to `most` members at once.

        If that is 1 or less, `run` is given no levels.
        """
        if not self.sizes or (most > 1 and self.members <= most):
            return run(self, *arguments)
        inner, mapped = self.inner(), [0 in own for own in self.levels]

        def given(rows: Sequence[Array | None]) -> list[Array]:
            return [a if row is None else row for a, row in zip(arguments, rows, strict=True)]

        def piece(chosen: Array) -> list[Array]:
            rows = [a if a is None else a.at[chosen].get(mode="promise_in_bounds") for a in own]
            return run(inner.within(len(chosen), mapped), *given(rows))

        own = [a if has else None for a, has in zip(arguments, mapped, strict=True)]
        if most >= 2 * inner.members:
            return in_pieces(piece, self.sizes[0], most // inner.members)
        return jax.lax.map(lambda rows: inner.split(run, given(rows), most), own)

    def summed(self, cotangent: Array, argument: int) -> Array:
        """Sum a cotangent over the levels along which that argument is shared."""
        shared = tuple(level for level in self.every_level if level not in self.levels[argument])
        return jnp.sum(cotangent, shared) if shared else cotangent


def vmap_rule(primitive: Primitive) -> Callable[..., Any]:
    """Return the batching rule of a primitive that has a `Batch` as its parameter `batch`."""

    def rule(arguments: Sequence[Array], axes: Sequence[Any], batch: Batch, **others: Any) -> Any:
        pairs = list(zip(arguments, axes, strict=True))
        size = next(a.shape[axis] for a, axis in pairs if axis is not None)
        arguments = [a if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs]
        batch = batch.within(size, [axis is not None for axis in axes])
        bind = lambda: primitive.bind(*arguments, batch=batch, **others)
        results = bind() if size else list(map(jnp.zeros_like, jax.eval_shape(bind)))
        return results, [0] * len(results)

    return rule
