"""Launch the cell kernel on a CPU, as machine code that is generated for each form.

Each lane of a vector works on one cell of a group, and each of XLA's threads does one task, a range
of groups. A task owns the same share of every nodal result and adds to it directly. It writes what
is due to other nodes in a ledger, and the ledgers are added in order at the end. So threads never
race, and results repeat exactly. `cpu_group` is the code for one group, and calls `cpu_routines`.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..dispatch import Unsupported
from ..llvm import ffi, host
from ..llvm.code import INT, INT32, POINTER, Code, Pointer, Routine, Type, Value, routine
from . import cpu_routines
from .batch import Batch
from .cpu_group import Argument, Group, Ownership, Slots
from .form import Form, Kind, Nodal

_INDEX_LIMIT = 2**31
_TASK_STEPS = 300_000  # the fewest vector operations that repay waking a thread
_STEPS_AROUND_A_POINT = 60  # roughly, for gather, sum factorisation and scatter
_LINE = Type("i8", 64)  # of the cache, and the unit of a task's workspace

# The machine code reads these from an array, so it serves every mesh and batch. The sizes of the
# inputs and outputs follow, and then for each member the part of each that is its own.
_TASKS, _WORKSPACE_LINES, _CELLS, _MEMBERS, _ARRAYS = range(5)


def _is_summed(kind: Kind) -> bool:
    return isinstance(kind, Nodal) and kind.table is not None


def _components(form: Form, result: int) -> int:
    return math.prod(form.jaxpr.out_avals[result].shape[:-1])


def _used_arguments(form: Form) -> list[int]:
    """Return the places of the operands that the point function reads, and of their tables."""
    used = [i for i in range(len(form.operands)) if form.program.reads(i)]
    kinds = *(form.operands[i] for i in used), *form.results
    tables = {kind.table for kind in kinds if isinstance(kind, Nodal) and kind.table is not None}
    return used + [len(form.operands) + table for table in sorted(tables)]


class _Buffers:
    """The arrays of one call, as the machine code sees them."""

    def __init__(self, address: Value, arrays: int):
        self.addresses, self.arrays = Pointer(address, POINTER), arrays
        self.sizes = Pointer(self.addresses[0], INT32)

    def size(self, index: Value | int) -> Value:
        return self.sizes[index].cast("zext", INT)

    def argument(self, index: int, element: Type, member: Value) -> Argument:
        size, part = self.size(_ARRAYS + index), (member + 1) * self.arrays + _ARRAYS + index
        return Argument(Pointer(self.addresses[1 + index], element) + self.size(part) * size, size)

    def workspace(self, task: Value) -> Pointer:
        """Return a task's memory: the two ends of its ledger, its slots, and its ledger."""
        start = self.addresses[1 + self.arrays].cast("ptrtoint", INT)
        aligned = ((start + (_LINE.bytes - 1)) & -_LINE.bytes).cast("inttoptr", POINTER)
        return Pointer(aligned, _LINE) + task * self.size(_WORKSPACE_LINES)


def routines(form: Form, vector: Type) -> tuple[Routine, Routine, int]:
    """Return the work of a task, what ends a call, and the lines that precede a task's ledger."""
    used, lines = _used_arguments(form), []
    arrays, width = len(used) + len(form.results), vector.width
    elements = [INT32 if i >= len(form.operands) else vector.element for i in used]
    elements += [vector.element] * len(form.results)

    def work(code: Code, address: Value, task: Value) -> None:
        buffers = _Buffers(address, arrays)
        cells, workspace = buffers.size(_CELLS), buffers.workspace(task)
        ledger, slots = workspace.of(POINTER), Slots((workspace + 1).of(vector), form)
        groups, beginning = (cells + (width - 1)) // width, code.bookmark()
        share = lambda task: task * groups * buffers.size(_MEMBERS) // buffers.size(_TASKS)
        begin, end = share(task), share(task + 1)
        with code.loop((end - 1) // groups + 1, begin // groups) as member:
            first = (begin - member * groups).intrinsic("smax", 0)
            last = (end - member * groups).intrinsic("smin", groups)
            arguments = [buffers.argument(i, each, member) for i, each in enumerate(elements)]
            inputs, outputs = dict(zip(used, arguments, strict=False)), arguments[len(used) :]
            owned = {
                i: _clear_share(outputs[i], _components(form, i), first, last, groups)
                for i, kind in enumerate(form.results)
                if _is_summed(kind)
            }
            with code.loop(last, first) as group:
                start = (group * width).intrinsic("smin", cells - width)  # the last one overlaps
                place = ledger, cells, start, group * width - start
                Group(code, form, vector, slots, inputs, outputs, owned, *place).apply_form()
        lines.append(1 + math.ceil(slots.used * vector.bytes / _LINE.bytes))
        with code.returning_to(beginning):
            ledger[0] = ledger[1] = (workspace + lines[0]).address

    def finish(code: Code, address: Value) -> None:
        buffers = _Buffers(address, arrays)
        with code.loop(buffers.size(_TASKS)) as task:
            code.call(cpu_routines.settlement(vector.element), buffers.workspace(task))

    return routine("work", [POINTER, INT], work), routine("finish", [POINTER], finish), lines[0]


def _clear_share(
    output: Argument, components: int, first: Value, last: Value, groups: Value
) -> Ownership:
    """Zero the nodes that go with the groups from `first` up to `last`, and return them."""
    begin, end = (output.size // components * group // groups for group in (first, last))
    (output.data + begin * components).clear((end - begin) * components)
    return Ownership(begin, end - begin)


def _ledger_lines(form: Form, cells: int) -> int:
    """Return the size of a ledger that could take all that so many cells add to nodes."""
    entries = sum(
        cells * kind.nodes ** len(form.grid) * _components(form, i)
        for i, kind in enumerate(form.results)
        if isinstance(kind, Nodal) and _is_summed(kind)
    )
    return math.ceil(entries * cpu_routines.DEFERRED_BYTES / _LINE.bytes)


def run(*arguments: Array, form: Form, batch: Batch) -> Sequence[Array]:
    """Apply a form to its operands and then its tables, for all members of a batch."""
    if obstacle := ffi.obstacle():
        raise Unsupported(obstacle)
    shapes, used = form.result_shapes(), _used_arguments(form)
    outputs = [jax.ShapeDtypeStruct(batch.sizes + shape.shape, form.dtype) for shape in shapes]
    if not form.cells:
        return [jnp.zeros(output.shape, form.dtype) for output in outputs]
    inputs = [arguments[i].astype(form.dtype if i < len(form.operands) else "int32") for i in used]
    sizes = [math.prod(arguments[i].shape[len(batch.levels[i]) :]) for i in used]
    sizes += [shape.size for shape in shapes]
    if max(sizes) >= _INDEX_LIMIT:
        raise Unsupported("an array has over 2³¹ entries")

    width = min(host.vector_bytes() // form.dtype.itemsize, 1 << (form.cells.bit_length() - 1))
    scalar = "double" if form.dtype == np.float64 else "float"
    work, finish, lines = routines(form, Type(scalar, width))
    groups = math.ceil(form.cells / width)
    all_groups = groups * batch.members
    steps = all_groups * form.points * (len(form.program) + _STEPS_AROUND_A_POINT)
    tasks = max(min(host.cores(), all_groups, steps // _TASK_STEPS), 1)
    if batch.members % tasks:  # a task shares at most its first and last member with others
        lines += _ledger_lines(form, width * min(math.ceil(all_groups / tasks), 2 * groups))

    levels = [batch.levels[i] for i in used] + [batch.every_level] * len(outputs)
    parts = np.stack(list(map(batch.parts, levels)), 1)
    numbers = np.r_[tasks, lines, form.cells, batch.members, sizes, parts.ravel()]
    workspace = jax.ShapeDtypeStruct((tasks * lines + 1, _LINE.bytes), np.uint8)
    return ffi.launch(work, finish, numbers, inputs, [*outputs, workspace])[:-1]
