"""The cell kernel in plain XLA: the reference, and the fast path on a CPU.

Cells are on the last axis, so that every operation vectorises across them, and a loop over chunks
of cells keeps the intermediates in cache.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array

from ..._basis.contraction import contract_all
from ..dispatch import Unsupported
from ..program import calculate
from .form import Form, Kind, Nodal, Per

_POINTS_IN_CACHE = 1 << 14
_POINTS_ON_ACCELERATOR = 1 << 22
_IN_BOUNDS: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

Entries = list[Array | float]  # flattened; each has a shape that broadcasts to (points, cells)


def _derivative(kind: Nodal, direction: int) -> list[np.ndarray]:
    assert kind.slopes is not None
    identity = np.eye(len(kind.slopes))
    return [kind.slopes if axis == direction else identity for axis in range(len(kind.chains[0]))]


def _evaluate(kind: Nodal, by_node: Array) -> list[Array]:
    """From (entries, nodes, cells) to each channel's (entries, points, cells)."""
    channels = [contract_all(chain, by_node, 1) for chain in kind.chains]
    slopes = range(kind.channels - len(channels))
    return channels + [contract_all(_derivative(kind, axis), channels[0], 1) for axis in slopes]


def _integrate(kind: Nodal, channels: dict[int, Array]) -> Array:
    """The transpose of `_evaluate`, for the channels that are not zero."""
    back = lambda chain, values: contract_all([matrix.T for matrix in chain], values, 1)
    total = lambda terms: functools.reduce(jnp.add, terms)
    if kind.slopes is None:
        return total(back(kind.chains[c], values) for c, values in channels.items())
    terms = (back(_derivative(kind, c - 1), v) if c else v for c, v in channels.items())
    return back(kind.chains[0], total(terms))


@dataclasses.dataclass(frozen=True)
class _Chunk:
    """`width` cells from `start` on. Those before `fresh` repeat cells of the chunk before."""

    form: Form
    tables: Sequence[Array]
    start: Array | int
    fresh: Array | int
    width: int

    def rows(self, array: Array) -> Array:
        by_cell = array.reshape(self.form.cells, -1)
        return lax.dynamic_slice_in_dim(by_cell, self.start, self.width)

    def read(self, kind: Kind, array: Array) -> list[Array]:
        """The operand's channels, each (entries, points or 1, cells or 1)."""
        if kind is Per.MESH:
            return [array.reshape(-1, 1, 1)]
        if kind is Per.POINT_CELLS_LAST:
            by_entry = array.reshape(-1, self.form.points, self.form.cells)
            return [lax.dynamic_slice_in_dim(by_entry, self.start, self.width, 2)]
        if not isinstance(kind, Nodal):
            points = self.form.points if kind is Per.POINT else 1
            return [self.rows(array).T.reshape(-1, points, self.width)]
        flat = array.reshape(kind.size, -1)
        if kind.table is None:
            return _evaluate(kind, self.rows(flat).reshape(self.width, -1, flat.shape[1]).T)
        gathered = flat.at[self.rows(self.tables[kind.table]).T].get(**_IN_BOUNDS)
        return _evaluate(kind, jnp.moveaxis(gathered, 2, 0))

    def at_points(self, operands: list[list[Array]]) -> list[Entries]:
        form = self.form
        try:
            program = form.program
        except Unsupported:
            return self.at_points_whole(operands)

        def read(operand: int, entry: int) -> Array:
            row, channel = divmod(entry, len(operands[operand]))
            return operands[operand][channel][row].astype(form.dtype)

        return list(program.run(read, functools.partial(calculate, jnp, form.dtype)))

    def at_points_whole(self, operands: list[list[Array]]) -> list[Entries]:
        """For a point function that cannot be unrolled."""
        shape, uniform = (self.form.points, self.width), [k is Per.MESH for k in self.form.operands]

        def argument(channels: list[Array], aval: Any, whole: bool) -> Array:
            array = jnp.moveaxis(jnp.stack(channels, -1), 0, 2)
            if whole:
                return array.reshape(aval.shape)
            return jnp.broadcast_to(array, shape + array.shape[2:]).reshape(-1, *aval.shape)

        function = jax.vmap(jaxpr_as_fun(self.form.jaxpr), [None if u else 0 for u in uniform])
        results = function(*map(argument, operands, self.form.jaxpr.in_avals, uniform))
        return [list(jnp.unstack(result.reshape(*shape, -1), axis=2)) for result in results]

    def stack(self, entries: Entries) -> Array:
        full = lambda e: jnp.broadcast_to(e, (self.form.points, self.width)).astype(self.form.dtype)
        return jnp.stack([full(entry) for entry in entries])

    def write(self, kind: Kind, entries: Entries, target: Array) -> Array:
        if isinstance(kind, Nodal):
            channels = {c: entries[c :: kind.channels] for c in range(kind.channels)}
            is_zero = lambda part: all(isinstance(e, float) and e == 0 for e in part)
            live = {c: self.stack(part) for c, part in channels.items() if not is_zero(part)}
            if not live:
                return target
            by_cell = _integrate(kind, live).T
            if kind.table is not None:
                return self.scatter(by_cell, self.tables[kind.table], target)
        elif kind is Per.POINT_CELLS_LAST:
            update = self.stack(entries).reshape(*target.shape[:-1], self.width)
            return lax.dynamic_update_slice_in_dim(target, update, self.start, -1)
        else:
            values = self.stack(entries)
            by_cell = jnp.moveaxis(values if kind is Per.POINT else values.sum(1), -1, 0)
        rows, update = target.reshape(self.form.cells, -1), by_cell.reshape(self.width, -1)
        return lax.dynamic_update_slice_in_dim(rows, update, self.start, 0).reshape(target.shape)

    def scatter(self, by_cell: Array, table: Array, target: Array) -> Array:
        """A segment sum that accumulates in place."""
        if self.form.cells % self.width:
            is_fresh = self.start + jnp.arange(self.width) >= self.fresh
            by_cell = jnp.where(is_fresh[:, None, None], by_cell, 0)
        update = by_cell.reshape(-1, *target.shape[1:])
        return target.at[self.rows(table).ravel()].add(update, **_IN_BOUNDS)


def run(
    form: Form, operands: Sequence[Array], tables: Sequence[Array], platform: str
) -> list[Array]:
    budget = _POINTS_IN_CACHE if platform == "cpu" else _POINTS_ON_ACCELERATOR
    count = math.ceil(form.cells / max(budget // form.points, 8))
    width = math.ceil(form.cells / count)

    def advance(index: Any, targets: list[Array]) -> list[Array]:
        start = jnp.minimum(index * width, form.cells - width)
        chunk = _Chunk(form, tables, start, index * width, width)
        results = chunk.at_points(list(map(chunk.read, form.operands, operands)))
        return list(map(chunk.write, form.results, results, targets))

    zeros = [jnp.zeros(result.shape, result.dtype) for result in form.result_shapes()]
    return advance(0, zeros) if count == 1 else lax.fori_loop(0, count, advance, zeros)
