"""The cell kernel as a JAX primitive, with derivatives of every order."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad
from jaxtyping import Array, PyTree

from ..._devices import Devices
from ..._tracing import Hoisted, is_concrete
from ..dispatch import Backend, portable_primitive
from . import gpu, tpu, xla
from .form import Form, Kind, Nodal, Per, is_uniform, point_shape


def _adapted(run: Callable[..., Any]) -> Callable[..., Any]:
    """The primitive's arguments are the form's operands, then the tables."""

    def implementation(*arguments: Array, form: Form, **options: Any) -> Any:
        count = len(form.operands)
        return run(form, arguments[:count], arguments[count:], **options)

    return implementation


_cells_p = portable_primitive(
    "cell_kernel",
    lambda *_, form: form.result_shapes(),
    _adapted(xla.run),
    {"cuda": _adapted(gpu.run), "tpu": _adapted(tpu.run)},
)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, form: Form, backend: Backend) -> Any:
    count = len(form.operands)
    moving = tuple(i for i in range(count) if type(tangents[i]) is not ad.Zero)
    arguments = *primals[:count], *(tangents[i] for i in moving), *primals[count:]
    results = _cells_p.bind(*primals, form=form, backend=backend)
    return results, _cells_p.bind(*arguments, form=form.tangent(moving), backend=backend)


def _transpose(cotangents: Sequence[Any], *arguments: Any, form: Form, backend: Backend) -> Any:
    count = len(form.operands)
    linear = tuple(i for i in range(count) if ad.is_undefined_primal(arguments[i]))
    known = [arguments[i] for i in range(count) if i not in linear]
    arguments = *known, *map(ad.instantiate_zeros, cotangents), *arguments[count:]
    results = _cells_p.bind(*arguments, form=form.transpose(linear), backend=backend)
    pulled = {
        i: result.sum(0) if form.operands[i] is Per.MESH else result
        for i, result in zip(linear, results, strict=True)
    }
    tables = len(arguments) - len(known) - len(cotangents)
    return [pulled.get(i) for i in range(count + tables)]


ad.primitive_jvps[_cells_p] = _jvp
ad.primitive_transposes[_cells_p] = _transpose


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """An operand of the kernel, or the pattern of a result."""

    kind: Kind
    array: Array
    table: Array | None = None  # (cells, nodes), by which a nodal array is gathered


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
        jaxpr, extras = _traced(flat_function, list(map(_at_point, kinds, arrays)), dtype)
        read, written = (*kinds, *[Per.MESH] * len(extras)), tuple(map(kind, results))
        form = Form(jaxpr, read, written, cells // devices.count, grid, dtype)
        return _cells_p.bind(*arrays, *extras, *tables, form=form, backend=backend)

    kinds, arrays = list(map(kind, slots)), [_cast(slot.array, dtype) for slot in slots]
    axes = list(map(_cells_axis, kinds, arrays))
    return devices.map(in_part, arrays, list(tables.values()), axes=(axes, 0))


def _cells_axis(kind: Kind, x: Array) -> int | None:
    return None if is_uniform(kind) else x.ndim - 1 if kind is Per.POINT_CELLS_LAST else 0


def _cast(x: Array, dtype: np.dtype) -> Array:
    return x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _at_point(kind: Kind, x: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(point_shape(kind, x.shape), x.dtype)


def _traced(
    function: Callable[..., Any], examples: list[Any], dtype: np.dtype
) -> tuple[Any, list[Array]]:
    """What it closed over is folded in if concrete, and an extra operand if not."""
    hoisted = Hoisted(function, *examples)
    traced = {i: const for i, const in enumerate(hoisted.consts) if not is_concrete(const)}

    def closed(*flat: Array) -> Any:
        pairs = zip(traced.items(), flat[len(examples) :], strict=True)
        given = {i: extra.astype(const.dtype) for (i, const), extra in pairs}
        consts = (dict(enumerate(hoisted.consts)) | given).values()
        return jax.core.eval_jaxpr(hoisted.jaxpr, list(consts), *flat[: len(examples)])

    extras = [_cast(const, dtype) for const in traced.values()]
    return jax.make_jaxpr(closed)(*examples, *(_at_point(Per.MESH, x) for x in extras)), extras
