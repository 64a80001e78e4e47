"""Block products on a CPU, which read each block once and need no temporary of its size.

The tasks share out the rows of all blocks. In a transposed product each task sums into a result of
its own, and those are added in order at the end.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..batch import Batch
from ..cpu_call import LINE, Argument, Buffers, Launch
from ..llvm import host
from ..llvm.code import INT, INT32, POINTER, Code, Pointer, Routine, Type, Value, routine

_PIECE = 16  # entries of a row at once: several registers, so that their sums overlap
_TASK_ENTRIES = 150_000  # the fewest that repay waking a thread
_ENTRIES_PER_SUM = 8  # that a task must multiply for each entry of a result of its own


class _Product(NamedTuple):
    """All that the machine code depends on."""

    scalar: Type
    rows: int
    columns: int
    indices: int | None  # in a row of the table, if there is one
    is_transposed: bool

    @property
    def arrays(self) -> int:
        return 3 + (self.indices is not None)

    def vector(self, width: int) -> Type:
        return self.scalar._replace(width=width)

    def in_pieces(self, code: Code, do: Callable[..., None], *lines: Pointer) -> None:
        """Call `do` with pointers to each vector of some lines that are as long as a row."""
        whole, rest = divmod(self.columns, _PIECE)
        at = lambda start, width: ((line + start).of(self.vector(width)) for line in lines)
        if whole:
            with code.loop(whole) as i:
                do(*at(i * _PIECE, _PIECE))
        if rest:
            do(*at(whole * _PIECE, rest))

    def move(self, code: Code, buffers: Buffers, x: Argument, line: Pointer, *place: Value) -> None:
        """Gather a block's entries of `x` into a line or, if transposed, add the line to them."""
        (member, block), count = place, self.indices or self.columns
        entry, table = self.vector(self.columns // count), buffers.argument(2, INT32, member).data
        with code.loop(count) as i:
            index = block * count + i
            start = (table[index].cast("zext", INT) if self.indices else index) * entry.width
            here, there = (line + i * entry.width).of(entry), (x.data + start).of(entry)
            is_inside = start.compare("ult", x.size)
            if self.is_transposed:
                code.branch(is_inside, lambda: there.add(here[0]), lambda: None)
            else:
                code.branch(is_inside, lambda: here.store(there[0]), lambda: here.store(0))

    def dot(self, code: Code, row: Pointer, line: Pointer, sums: Pointer) -> Value:
        sums.of(widest := self.vector(min(_PIECE, self.columns))).store(0)
        self.in_pieces(code, lambda a, x: sums.of(a.element).add(a[0] * x[0]), row, line)
        return sums.of(widest)[0].sum()

    def result(self, buffers: Buffers, member: Value) -> Argument:
        return buffers.argument(self.arrays - 1, self.scalar, member)

    def own_result(self, buffers: Buffers, member: Value, task: Value) -> Argument:
        """Return where a task sums a transposed product: in its workspace, but for the first."""
        result = self.result(buffers, member)
        own = buffers.workspace(task).of(self.scalar) + self.columns + member * result.size
        address = own.address.where(task.compare("ne", 0), result.data.address)
        return Argument(Pointer(address, self.scalar), result.size)

    def work(self, code: Code, address: Value, task: Value) -> None:
        sums, buffers = code.local(self.scalar, _PIECE), Buffers(address, self.arrays)
        line = buffers.workspace(task).of(self.scalar)
        begin, end = (t * buffers.items * self.rows // buffers.tasks for t in (task, task + 1))
        if self.is_transposed:
            with code.loop(buffers.members) as member:
                own = self.own_result(buffers, member, task)
                own.data.clear(own.size)
        # The members come last, so that a block which they share is still in the cache.
        blocks = code.loop((end - 1) // self.rows + 1, begin // self.rows)
        with blocks as block, code.loop(buffers.members) as member:
            matrix, given = (buffers.argument(i, self.scalar, member) for i in range(2))
            first = begin.intrinsic("smax", block * self.rows)
            rows = code.loop(end.intrinsic("smin", (block + 1) * self.rows), first)
            if self.is_transposed:
                line.clear(self.columns)
                with rows as row:
                    factor = given.data[row]
                    add = lambda a, total: total.add(a[0] * factor.splat(a.element.width))
                    self.in_pieces(code, add, matrix.data + row * self.columns, line)
                own = self.own_result(buffers, member, task)
                self.move(code, buffers, own, line, member, block)
            else:
                result = self.result(buffers, member).data
                self.move(code, buffers, given, line, member, block)
                with rows as row:
                    result[row] = self.dot(code, matrix.data + row * self.columns, line, sums)

    def finish(self, code: Code, address: Value) -> None:
        if not self.is_transposed:
            return
        buffers = Buffers(address, self.arrays)
        with code.loop(buffers.tasks, 1) as task, code.loop(buffers.members) as member:
            total, own = self.result(buffers, member), self.own_result(buffers, member, task)
            with code.loop(total.size) as i:
                (total.data + i).add(own.data[i])


@functools.cache
def _routines(product: _Product) -> tuple[Routine, Routine]:
    work = routine("blocks", [POINTER, INT], product.work)
    return work, routine("sum", [POINTER], product.finish)


def run(
    blocks: Array, vector: Array, *table: Array, batch: Batch, transposed_to: tuple[int, ...] | None
) -> Sequence[Array]:
    """Multiply for all members of a batch, by the transposes if the result's shape is given."""
    (count, rows, columns), dtype = blocks.shape[-3:], blocks.dtype
    result = jax.ShapeDtypeStruct(transposed_to or (count, rows), dtype)
    if not blocks.size or not result.size:
        return [jnp.zeros(batch.sizes + result.shape, dtype)]
    entries, own = count * rows * columns, result.size * bool(transposed_to)
    most = entries * batch.members // _TASK_ENTRIES, entries // max(_ENTRIES_PER_SUM * own, 1)
    tasks = max(min(host.cores(), count * rows, *most), 1)
    workspace = dtype.itemsize * (columns + own * batch.members * (tasks > 1))
    indices = table[0].shape[-1] if table else None
    product = _Product(Type.of_floats(dtype), rows, columns, indices, bool(transposed_to))
    launch = Launch(*_routines(product), tasks, math.ceil(workspace / LINE.bytes), count)
    return launch(batch, [blocks, vector, *(each.astype("int32") for each in table)], [result])
