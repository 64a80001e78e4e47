"""The cell kernel in plain XLA: the reference, which takes any point function on any device.

Cells are on the last axis, so that every operation vectorises across them, and a loop over chunks
of cells bounds the memory of the intermediates.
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

from ..._basis import contract_all
from ..dispatch import Unsupported
from ..program import calculate
from .form import Along, Form, Kind, Nodal, Per, is_uniform

_POINTS_IN_CACHE = 1 << 14
_POINTS_ON_ACCELERATOR = 1 << 22
_SIMD_WIDTH = 8  # cells
_IN_BOUNDS: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

Entries = list[Array | float]  # flattened; each has a shape that broadcasts to (z, y, x, cells)


def _contract(matrices: Sequence[np.ndarray], u: Array) -> Array:
    """Apply sum factorisation to an array (entries, nodes or points, cells)."""
    return contract_all(matrices, u, 1)


@dataclasses.dataclass(frozen=True)
class _Chunk:
    """The kernel's steps on `width` cells from `start` on.

    The last chunk may overlap the one before it, which has done the cells before `fresh`.
    """

    form: Form
    tables: Sequence[Array]
    start: Array | int
    fresh: Array | int
    width: int

    def shape(self, kind: Kind) -> tuple[int, ...]:
        return *self.form.extent(kind), 1 if is_uniform(kind) else self.width

    def rows(self, array: Array) -> Array:
        by_cell = array.reshape(self.form.cells, -1)
        return lax.dynamic_slice_in_dim(by_cell, self.start, self.width)

    @functools.cached_property
    def nodes(self) -> list[Array]:
        """The chunk's rows of each table, flat with cells last, shared by gather and scatter."""
        return [self.rows(table).T.ravel() for table in self.tables]

    def read(self, kind: Kind, array: Array) -> list[Array]:
        """Return an operand's channels, each (entries, z, y, x, cells), with 1 where constant."""
        if isinstance(kind, Nodal):
            flat = array.reshape(kind.size, -1)
            if kind.table is None:
                by_node = self.rows(flat).reshape(self.width, -1, flat.shape[1]).T
            else:
                gathered = flat.at[self.nodes[kind.table]].get(**_IN_BOUNDS)
                by_node = gathered.T.reshape(flat.shape[1], -1, self.width)
            channels = list(map(kind.evaluator(_contract, by_node), range(kind.channels)))
        elif kind is Per.POINT_CELLS_LAST:
            channels = [lax.dynamic_slice_in_dim(array, self.start, self.width, -1)]
        elif isinstance(kind, Along):
            channels = [jnp.moveaxis(array, 0, -1)]
        else:
            channels = [array if kind is Per.MESH else self.rows(array).T]
        return [channel.reshape(-1, *self.shape(kind)) for channel in channels]

    def at_points(self, operands: list[list[Array]]) -> list[Entries]:
        """Apply the point function, and return the entries of each result."""
        form = self.form
        try:
            program = form.program
        except Unsupported:
            return self.at_points_vmapped(operands)

        def read(operand: int, entry: int) -> Array:
            row, channel = divmod(entry, len(operands[operand]))
            return operands[operand][channel][row].astype(form.dtype)

        return list(program.run(read, functools.partial(calculate, jnp, form.dtype)))

    def at_points_vmapped(self, operands: list[list[Array]]) -> list[Entries]:
        """Apply a point function that cannot be unrolled, by `vmap` over the points."""
        shape, uniform = self.shape(Per.POINT), [k is Per.MESH for k in self.form.operands]

        def argument(channels: list[Array], aval: Any, whole: bool) -> Array:
            array = jnp.moveaxis(jnp.stack(channels, -1), 0, -2)
            if whole:
                return array.reshape(aval.shape)
            return jnp.broadcast_to(array, shape + array.shape[-2:]).reshape(-1, *aval.shape)

        function = jax.vmap(jaxpr_as_fun(self.form.jaxpr), [None if u else 0 for u in uniform])
        results = function(*map(argument, operands, self.form.jaxpr.in_avals, uniform))
        return [list(jnp.unstack(result.reshape(*shape, -1), axis=-1)) for result in results]

    def stack(self, entries: Entries) -> Array:
        """Stack entries into an array (entries, points, cells)."""
        full = lambda e: jnp.broadcast_to(e, self.shape(Per.POINT)).astype(self.form.dtype)
        return jnp.stack(list(map(full, entries))).reshape(len(entries), -1, self.width)

    def write(self, kind: Kind, entries: Entries, target: Array) -> Array:
        """Return `target` with this chunk's part of a result, integrated and scattered if nodal."""
        if isinstance(kind, Nodal):
            channels = {c: entries[c :: kind.channels] for c in range(kind.channels)}
            is_zero = lambda part: all(isinstance(e, float) and e == 0 for e in part)
            live = {c: self.stack(part) for c, part in channels.items() if not is_zero(part)}
            if not live:
                return target
            by_node = kind.integrate(_contract, live)
            if kind.table is not None:
                return self.scatter(by_node, self.nodes[kind.table], target)
            by_cell = by_node.T
        elif kind is Per.POINT_CELLS_LAST:
            update = self.stack(entries).reshape(*target.shape[:-1], self.width)
            return lax.dynamic_update_slice_in_dim(target, update, self.start, -1)
        else:
            values = self.stack(entries)
            by_cell = jnp.moveaxis(values if kind is Per.POINT else values.sum(1), -1, 0)
        rows, update = target.reshape(self.form.cells, -1), by_cell.reshape(self.width, -1)
        return lax.dynamic_update_slice_in_dim(rows, update, self.start, 0).reshape(target.shape)

    def scatter(self, by_node: Array, nodes: Array, target: Array) -> Array:
        """Add the cells' nodal values into `target`, in place."""
        if self.form.cells % self.width:
            is_fresh = self.start + jnp.arange(self.width) >= self.fresh
            by_node = jnp.where(is_fresh[None, None], by_node, 0)
        update = by_node.reshape(len(by_node), -1).T.reshape(-1, *target.shape[1:])
        return target.at[nodes].add(update, **_IN_BOUNDS)


def members_at_once(form: Form, platform: str) -> int:
    """Return how many members to vectorise. On a CPU a loop is as fast, and compiles sooner."""
    return 1 if platform == "cpu" else _POINTS_ON_ACCELERATOR // (form.cells * form.points)


def run(
    form: Form, operands: Sequence[Array], tables: Sequence[Array], platform: str
) -> list[Array]:
    """Apply a form to one member of a batch, chunk by chunk."""
    budget = _POINTS_IN_CACHE if platform == "cpu" else _POINTS_ON_ACCELERATOR
    even = form.cells / math.ceil(form.cells / max(budget // form.points, _SIMD_WIDTH))
    width = min(_SIMD_WIDTH * math.ceil(even / _SIMD_WIDTH), form.cells)
    count = math.ceil(form.cells / width)

    def advance(index: Any, targets: list[Array]) -> list[Array]:
        start = jnp.minimum(index * width, form.cells - width)
        chunk = _Chunk(form, tables, start, index * width, width)
        results = chunk.at_points(list(map(chunk.read, form.operands, operands)))
        return list(map(chunk.write, form.results, results, targets))

    zeros = [jnp.zeros(result.shape, result.dtype) for result in form.result_shapes()]
    return advance(0, zeros) if count == 1 else lax.fori_loop(0, count, advance, zeros)
