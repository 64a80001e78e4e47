"""The cell kernel on a TPU, for 128 cells at a time. This has not yet run on a TPU.

The kernel's arrays are (entries, z, y, x, cells), so each cell has a lane to itself and the lanes
past the last cell do no harm. A TPU kernel cannot gather or scatter, so XLA does that around it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array

from ..._basis import is_identity
from ..dispatch import Unsupported
from ..program import calculate
from ..tpu_limits import LANES, MEMORY_BYTES, SUBLANES
from .form import Along, Form, Kind, Nodal, Per, is_uniform

# The operations that TPU kernels lack.
_MISSING = {"acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cosh", "expm1", "sinh"}


def run(
    form: Form, operands: Sequence[Array], tables: Sequence[Array], interpret: bool = False
) -> list[Array]:
    """Apply a form to one member of a batch. With `interpret`, Pallas emulates the TPU."""
    if form.dtype != np.float32:
        raise Unsupported(f"the TPU kernel takes float32, not {form.dtype}")
    program, shapes = form.program, form.result_shapes()
    used = [i for i in range(len(operands)) if program.reads(i)]
    inputs = {i: _to_lanes(form, i, operands[i], tables) for i in used}
    outputs = {i: _output(form, i) for i in range(len(shapes)) if program.writes(i)}
    _check_memory(form, [*inputs.values(), *outputs.values()])

    def kernel(*refs: Any) -> None:
        results = _at_points(form, dict(zip(inputs, refs[: len(inputs)], strict=True)))
        for i, ref in zip(outputs, refs[len(inputs) :], strict=True):
            ref[...] = _integrate(form, i, results[i])

    with jax.enable_x64(False):
        call = pl.pallas_call(
            kernel,
            list(outputs.values()),
            grid=(pl.cdiv(form.cells, LANES),),
            in_specs=[_spec(x.shape, is_uniform(form.operands[i])) for i, x in inputs.items()],
            out_specs=[_spec(x.shape) for x in outputs.values()],
            interpret=interpret,
        )
        written = dict(zip(outputs, call(*inputs.values()), strict=True)) if outputs else {}
    return [
        _from_lanes(form.results[i], written[i], tables).reshape(each.shape)
        if i in written
        else jnp.zeros(each.shape, each.dtype)
        for i, each in enumerate(shapes)
    ]


def _extent(form: Form, kind: Kind) -> tuple[int, ...]:
    """Return the shape of one entry within a cell, with x last."""
    if isinstance(kind, Nodal):
        return tuple(matrix.shape[1] for matrix in reversed(kind.chains[0]))
    return form.extent(kind)


def _output(form: Form, result: int) -> jax.ShapeDtypeStruct:
    kind = form.results[result]
    entries = form.program.results[result].size // (kind.channels if isinstance(kind, Nodal) else 1)
    return jax.ShapeDtypeStruct((entries, *_extent(form, kind), form.cells), form.dtype)


def _spec(shape: tuple[int, ...], same_for_all: bool = False) -> pl.BlockSpec:
    index = lambda tile: (*[0] * (len(shape) - 1), 0 if same_for_all else tile)
    return pl.BlockSpec((*shape[:-1], LANES), index)


def _check_memory(form: Form, arrays: Sequence[Any]) -> None:
    """Raise unless the double-buffered blocks and the point function's values seem to fit."""
    size = lambda *s: 4 * LANES * math.prod(s[:-1]) * SUBLANES * pl.cdiv(s[-1], SUBLANES)
    nodal = [i for i, kind in enumerate(form.operands) if isinstance(kind, Nodal)]
    live = [*map(form.program.reads, nodal), *map(form.program.writes, range(len(form.results)))]
    needed = sum(2 * size(*array.shape[:-1]) for array in arrays)
    needed += size(sum(map(len, live)), *form.grid[::-1])
    if needed > MEMORY_BYTES:
        raise Unsupported(
            f"{LANES} cells with so many components at this degree need {needed / 2**20:.1f} MiB "
            f"of a TPU's vector memory, and only {MEMORY_BYTES >> 20} MiB fit"
        )


def _to_lanes(form: Form, operand: int, array: Array, tables: Sequence[Array]) -> Array:
    """Gather an operand with its cells last. Unless it is nodal, drop entries that are not read."""
    kind, array = form.operands[operand], array.astype(form.dtype)
    extent = _extent(form, kind)
    if isinstance(kind, Nodal):
        by_cell = array if kind.table is None else array[tables[kind.table]]
        return by_cell.reshape(form.cells, math.prod(extent), -1).T.reshape(-1, *extent, form.cells)
    if is_uniform(kind):
        array = jnp.moveaxis(array, 0, -1) if isinstance(kind, Along) else array
        array = jnp.broadcast_to(array[..., None], (*array.shape, LANES))
    elif kind is not Per.POINT_CELLS_LAST:
        array = jnp.moveaxis(array, 0, -1)
    return array.reshape(-1, *extent, array.shape[-1])[np.array(form.program.reads(operand))]


def _from_lanes(kind: Kind, array: Array, tables: Sequence[Array]) -> Array:
    """Move a result's cells back to their place, and scatter it if it is nodal."""
    if not isinstance(kind, Nodal):
        return array if kind is Per.POINT_CELLS_LAST else jnp.moveaxis(array, -1, 0)
    by_node = array.reshape(len(array), -1, array.shape[-1]).T.reshape(-1, len(array))
    if kind.table is None:
        return by_node
    return jax.ops.segment_sum(by_node, tables[kind.table].ravel(), kind.size)


def _at_points(form: Form, refs: dict[int, Any]) -> list[list[Any]]:
    @functools.cache
    def channels(operand: int, kind: Nodal) -> Callable[[int], Array]:
        return kind.evaluator(_contract_all, refs[operand][...])

    def read(operand: int, entry: int) -> Array:
        if isinstance(kind := form.operands[operand], Nodal):
            return channels(operand, kind)(entry % kind.channels)[entry // kind.channels]
        return _broadcast(form, refs[operand][form.program.reads(operand).index(entry)])

    def apply(name: str, *arguments: Any) -> Array:
        if name in _MISSING:
            raise Unsupported(f"the point function uses {name}, which TPU kernels lack")
        return calculate(jnp, form.dtype, name, *arguments)

    return list(form.program.run(read, apply))


def _integrate(form: Form, result: int, entries: list[Any]) -> Array:
    """Turn a result's entries at the points into its block, by the transpose of reading it."""
    kind = form.results[result]
    stack = lambda part: jnp.concatenate([_broadcast(form, entry)[None] for entry in part])
    if kind is Per.CELL:
        return _contract_all([np.ones((1, count)) for count in form.grid], stack(entries))
    if not isinstance(kind, Nodal):
        return stack(entries)
    live = sorted({entry % kind.channels for entry in form.program.writes(result)})
    return kind.integrate(_contract_all, {c: stack(entries[c :: kind.channels]) for c in live})


def _broadcast(form: Form, value: Any) -> Array:
    return jnp.full((*form.grid[::-1], LANES), value, form.dtype)


def _contract_all(matrices: Sequence[np.ndarray], u: Array) -> Array:
    for direction, matrix in enumerate(matrices):
        u = u if is_identity(matrix) else _contract(matrix, u, direction)
    return u


def _contract(matrix: np.ndarray, u: Array, direction: int) -> Array:
    """Contract as a sum of columns times slices, which stays in float32 and within each lane."""
    axis = u.ndim - 2 - direction
    shape = [len(matrix) if each == axis else 1 for each in range(u.ndim - 1)]
    row = lax.broadcasted_iota(jnp.int32, (*shape, LANES), axis)

    def term(j: int) -> Array:
        column = jnp.zeros(row.shape, u.dtype)  # built here, as a kernel can capture no array
        for i, number in enumerate(matrix[:, j].tolist()):
            column = jnp.where(row == i, number, column)
        return column * lax.slice_in_dim(u, j, j + 1, axis=axis)

    return functools.reduce(jnp.add, map(term, range(matrix.shape[1])))
