"""How a CPU kernel is called: its tasks, and the arrays of each member of a batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from .batch import Batch
from .dispatch import Unsupported
from .llvm import ffi
from .llvm.code import INT, INT32, POINTER, Pointer, Routine, Type, Value

LINE = Type("i8", 64)  # of the cache, and the unit of a task's workspace
_INDEX_LIMIT = 2**31

# The machine code reads these from an array, so it serves every mesh and batch. The sizes of the
# inputs and outputs follow, and then for each member the part of each that is its own.
_TASKS, _WORKSPACE_LINES, _ITEMS, _MEMBERS, _ARRAYS = range(5)


class Argument(NamedTuple):
    """One member's part of an array, and the number of scalars in it."""

    data: Pointer
    size: Value


class Buffers:
    """The inputs and outputs of one call, as the machine code sees them."""

    def __init__(self, address: Value, arrays: int):
        self._addresses, self._arrays = Pointer(address, POINTER), arrays
        self._numbers = Pointer(self._addresses[0], INT32)
        self.tasks, self.items, self.members = map(self._number, (_TASKS, _ITEMS, _MEMBERS))

    def _number(self, index: Value | int) -> Value:
        return self._numbers[index].cast("zext", INT)

    def argument(self, index: int, element: Type, member: Value) -> Argument:
        size = self._number(_ARRAYS + index)
        part = self._number((member + 1) * self._arrays + _ARRAYS + index)
        return Argument(Pointer(self._addresses[1 + index], element) + part * size, size)

    def workspace(self, task: Value) -> Pointer:
        """Return the memory that a task has to itself."""
        start = self._addresses[1 + self._arrays].cast("ptrtoint", INT)
        aligned = ((start + (LINE.bytes - 1)) & -LINE.bytes).cast("inttoptr", POINTER)
        return Pointer(aligned, LINE) + task * self._number(_WORKSPACE_LINES)


class Launch(NamedTuple):
    """A call runs `work(buffers, task)` for each task, and after several `finish(buffers)`."""

    work: Routine
    finish: Routine
    tasks: int
    workspace_lines: int  # for each task
    items: int  # that the tasks share out, such as cells

    def __call__(
        self, batch: Batch, inputs: Sequence[Array], shapes: Sequence[jax.ShapeDtypeStruct]
    ) -> Sequence[Array]:
        """Run on the arguments of `batch`, and return results of these shapes for each member."""
        pairs = zip(inputs, batch.levels, strict=True)
        sizes = [math.prod(array.shape[len(levels) :]) for array, levels in pairs]
        sizes += [shape.size for shape in shapes]
        if max(self.workspace_lines, *sizes) >= _INDEX_LIMIT:
            raise Unsupported("an array has over 2³¹ entries")
        levels = *batch.levels, *[batch.every_level] * len(shapes)
        parts = np.stack(list(map(batch.parts, levels)), 1).ravel()
        numbers = np.r_[self.tasks, self.workspace_lines, self.items, batch.members, sizes, parts]
        workspace = self.tasks * self.workspace_lines + 1, LINE.bytes
        outputs = *batch.shapes(shapes), jax.ShapeDtypeStruct(workspace, np.uint8)
        return ffi.launch(self.work, self.finish, numbers, inputs, outputs)[:-1]
