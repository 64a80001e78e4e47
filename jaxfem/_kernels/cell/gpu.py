"""Launch the cell kernel on a GPU, if it fits."""

import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array

from .. import machine
from ..dispatch import Unsupported
from ..machine import LANES, SHARED_BYTES, Block, Memory, Output
from .form import Form, Nodal, Per
from .gpu_body import work
from .gpu_lane import CellLane
from .gpu_layout import padded_layout
from .gpu_plan import Plan


def run(form: Form, operands: Sequence[Array], tables: Sequence[Array]) -> list[Array]:
    turn = lambda kind, x, *axes: jnp.moveaxis(x, *axes) if kind is Per.POINT_CELLS_LAST else x
    first = lambda kinds: tuple(Per.POINT if k is Per.POINT_CELLS_LAST else k for k in kinds)
    turned = dataclasses.replace(form, operands=first(form.operands), results=first(form.results))
    arrays = [turn(kind, x, -1, 0) for kind, x in zip(form.operands, operands, strict=True)]
    results = _run_cells_first(turned, arrays, tables)
    return [turn(kind, x, 0, -1) for kind, x in zip(form.results, results, strict=True)]


def _run_cells_first(form: Form, operands: Sequence[Array], tables: Sequence[Array]) -> list[Array]:
    program, dim, shapes = form.program, len(form.grid), form.result_shapes()
    used = [i for i in range(len(operands)) if program.reads(i)]
    nodal = [k for k in (*(form.operands[i] for i in used), *form.results) if isinstance(k, Nodal)]
    extent = max(form.grid[0], *(kind.nodes for kind in nodal), 1)
    if extent ** (dim - 1) > LANES:
        raise Unsupported(f"in 3D the kernel takes 11 nodes or points a direction, not {extent}")
    plan = Plan(form, padded_layout(dim, extent, form.dtype.itemsize))
    if plan.shared * form.dtype.itemsize > SHARED_BYTES:
        raise Unsupported("so many components at this degree do not fit in shared memory")
    if max(array.size for array in (*operands, *tables, *shapes)) >= 2**31:
        raise Unsupported("an array has over 2³¹ entries")
    inputs = {i: operands[i].astype(form.dtype) for i in used}
    inputs |= dict(enumerate(tables, len(operands)))
    outputs = [
        Output(shape.size, form.dtype, isinstance(kind, Nodal) and kind.table is not None)
        for shape, kind in zip(shapes, form.results, strict=True)
    ]

    def body(block: Block, sources: Sequence[Memory], targets: Sequence[Memory]) -> None:
        work(CellLane(plan, block, dict(zip(inputs, sources, strict=True)), targets))

    blocks = math.ceil(form.cells / plan.layout.cells)
    arrays = list(inputs.values())
    results = machine.launch(body, arrays, outputs, blocks, plan.shared, plan.registers)
    return [result.reshape(shape.shape) for result, shape in zip(results, shapes, strict=True)]
