"""The cell kernel as a JAX primitive, with derivatives of every order and batches."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching
from jaxtyping import Array, PyTree

from ..._devices import Devices
from ..._tracing import Hoisted, is_concrete
from ..batch import Batch, vmap_rule
from ..dispatch import Backend, portable_primitive
from . import cpu, gpu, tpu, xla
from .form import Form, Kind, Nodal, Per, is_uniform, point_shape


def _batched(run: Callable[..., Any], at_once: Callable[..., int]) -> Callable[..., Any]:
    """Make a back end for one member take a batch, `at_once` members at a time.

    The primitive's arguments are the form's operands, then the tables.
    """

    def implementation(*arguments: Array, form: Form, batch: Batch, **options: Any) -> Any:
        count = len(form.operands)
        member = lambda *arrays: run(form, arrays[:count], arrays[count:], **options)
        piece = lambda batch, *arrays: batch.vectorised(member)(*arrays)
        return batch.split(piece, arguments, at_once(form, **options))

    return implementation


def _shapes(*_: Any, form: Form, batch: Batch) -> list[jax.ShapeDtypeStruct]:
    return batch.shapes(form.result_shapes())


_cells_p = portable_primitive(
    "cell_kernel",
    _shapes,
    _batched(xla.run, xla.members_at_once),
    {"cpu": cpu.run, "cuda": gpu.run, "tpu": _batched(tpu.run, lambda _: 1)},
)


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, form: Form, batch: Batch, backend: Backend
) -> Any:
    count, levels = len(form.operands), batch.levels
    moving = tuple(i for i in range(count) if type(tangents[i]) is not ad.Zero)
    results = _cells_p.bind(*primals, form=form, batch=batch, backend=backend)
    arguments = *primals[:count], *(tangents[i] for i in moving), *primals[count:]
    batch = Batch(batch.sizes, (*levels[:count], *(levels[i] for i in moving), *levels[count:]))
    return results, _cells_p.bind(
        *arguments, form=form.tangent(moving), batch=batch, backend=backend
    )


def _transpose(
    cotangents: Sequence[Any], *arguments: Any, form: Form, batch: Batch, backend: Backend
) -> Any:
    count = len(form.operands)
    linear = tuple(i for i in range(count) if ad.is_undefined_primal(arguments[i]))
    pairs = list(zip(arguments, batch.levels, strict=True))
    known = [pairs[i] for i in range(count) if i not in linear]
    given = [(ad.instantiate_zeros(cotangent), batch.every_level) for cotangent in cotangents]
    arrays, levels = zip(*known, *given, *pairs[count:], strict=True)
    results = _cells_p.bind(
        *arrays, form=form.transpose(linear), batch=Batch(batch.sizes, levels), backend=backend
    )
    pulled = {
        i: batch.summed(result.sum(len(batch.sizes)) if form.operands[i] is Per.MESH else result, i)
        for i, result in zip(linear, results, strict=True)
    }
    return [pulled.get(i) for i in range(len(arguments))]


batching.primitive_batchers[_cells_p] = vmap_rule(_cells_p)
ad.primitive_jvps[_cells_p] = _jvp
ad.primitive_transposes[_cells_p] = _transpose


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """An operand of the kernel, or an example of a result, together with its kind."""

    kind: Kind
    array: Array
    table: Array | None = None  # (cells, nodes): the element restriction of a nodal array


def over_cells(
    function: Callable[..., Sequence[Array]],
    operands: Sequence[PyTree[Slot]],
    results: Sequence[Slot],
    *,
    cells: int,
    grid: tuple[int, ...],
    dtype: np.dtype,
    backend: Backend,
    devices: Devices,
) -> list[Array]:
    """Apply `function` to the operands at every point of every cell, computing in `dtype`.

    Each device runs the kernel on its own part, which its tables index.
    """
    slots, structure = jax.tree.flatten(operands)
    tables = {id(slot.table): slot.table for slot in (*slots, *results) if slot.table is not None}

    def kind(slot: Slot) -> Kind:
        if not isinstance(slot.kind, Nodal):
            return slot.kind
        table = None if slot.table is None else list(tables).index(id(slot.table))
        return dataclasses.replace(slot.kind, size=slot.kind.size // devices.count, table=table)

    def flat_function(*flat: Array) -> list[Array]:
        return [result.astype(dtype) for result in function(*structure.unflatten(flat))]

    def in_part(arrays: list[Array], tables: list[Array]) -> list[Array]:
        jaxpr, extras = _trace(flat_function, list(map(_at_point, kinds, arrays)), dtype)
        read, written = (*kinds, *[Per.MESH] * len(extras)), tuple(map(kind, results))
        form = Form(jaxpr, read, written, cells // devices.count, grid, dtype)
        arguments = *arrays, *extras, *tables
        return _cells_p.bind(
            *arguments, form=form, batch=Batch.single(len(arguments)), backend=backend
        )

    kinds, arrays = list(map(kind, slots)), [_cast(slot.array, dtype) for slot in slots]
    axes = list(map(_cells_axis, kinds, arrays))
    return devices.map(in_part, arrays, list(tables.values()), axes=(axes, 0))


def _cells_axis(kind: Kind, x: Array) -> int | None:
    return None if is_uniform(kind) else x.ndim - 1 if kind is Per.POINT_CELLS_LAST else 0


def _cast(x: Array, dtype: np.dtype) -> Array:
    return x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _at_point(kind: Kind, x: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(point_shape(kind, x.shape), x.dtype)


def _trace(
    function: Callable[..., Any], examples: list[Any], dtype: np.dtype
) -> tuple[Any, list[Array]]:
    """Return the jaxpr and its extra operands: the traced values that `function` closed over."""
    hoisted = Hoisted(function, *examples)
    traced = {i: const for i, const in enumerate(hoisted.consts) if not is_concrete(const)}

    def closed(*flat: Array) -> Any:
        pairs = zip(traced.items(), flat[len(examples) :], strict=True)
        given = {i: extra.astype(const.dtype) for (i, const), extra in pairs}
        consts = (dict(enumerate(hoisted.consts)) | given).values()
        return jax.core.eval_jaxpr(hoisted.jaxpr, list(consts), *flat[: len(examples)])

    extras = [_cast(const, dtype) for const in traced.values()]
    return jax.make_jaxpr(closed)(*examples, *(_at_point(Per.MESH, x) for x in extras)), extras
