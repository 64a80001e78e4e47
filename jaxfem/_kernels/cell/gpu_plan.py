"""Allocate the GPU cell kernel's shared memory and registers to its operands and results."""

import dataclasses
import math
from typing import Any

import numpy as np

from .form import Form, Nodal, Per
from .gpu_layout import BlockLayout

_FEW_ENTRIES, _FEW_REGISTERS = 4, 72
_REGISTERS = 512  # a multiprocessor's 65,536 registers, over the 128 threads of a block
_REGISTERS_PER_BYTE = 0.2  # measured: below 1/4, as the compiler finds a better order than ours


@dataclasses.dataclass(frozen=True, eq=False)
class NodalComponent:
    """One entry of a nodal operand or result under one chain, and its buffers in shared memory."""

    kind: Nodal
    chain: tuple[np.ndarray, ...]
    entry: int
    value: int | None  # the flat entry of the point function's array, if it is used
    slopes: dict[int, int]  # likewise, by direction
    buffers: tuple[int, ...]  # one for each direction but the last; the last holds the values

    @property
    def derivative(self) -> np.ndarray:
        assert self.kind.slopes is not None
        return self.kind.slopes

    @property
    def buffer(self) -> int:
        """The offset in shared memory of the buffer that holds the values."""
        return self.buffers[-1]


class KernelPlan:
    """The shared memory and registers that a form needs. Results reuse the operands' buffers."""

    def __init__(self, form: Form, layout: BlockLayout, shared_bytes: int):
        self._shared_bytes = shared_bytes
        self.form, self.layout, self._next = form, layout, 0
        reads, writes = form.program.reads, form.program.writes
        self.operands = {
            i: self._components(kind, form.jaxpr.in_avals[i], reads(i))
            for i, kind in enumerate(form.operands)
            if isinstance(kind, Nodal) and reads(i)
        }
        operands_end, self._next = self._next, 0
        self.results = {
            i: self._components(kind, form.jaxpr.out_avals[i], writes(i) or [0])
            for i, kind in enumerate(form.results)
            if isinstance(kind, Nodal)
        }
        self.sums = {
            i: self._allocate(math.ceil(form.program.results[i].size / layout.extent))[0]
            for i, kind in enumerate(form.results)
            if kind is Per.CELL
        }
        self.shared = max(operands_end, self._next)

    @property
    def resident_blocks(self) -> int:
        """The number of thread blocks that a multiprocessor's shared memory holds at once."""
        return self._shared_bytes // max(self.shared * self.form.dtype.itemsize, 1)

    @property
    def is_memory_bound(self) -> bool:
        """Whether the data at the points, such as stored geometry, outweigh the fields."""
        by_point = (i for i, kind in enumerate(self.form.operands) if kind is Per.POINT)
        return sum(len(self.form.program.reads(i)) for i in by_point) > _FEW_ENTRIES

    @property
    def registers(self) -> int | None:
        """The limit on a thread's registers that raises occupancy, or None for no limit.

        A memory-bound kernel gets none, since it needs its registers for the loads in flight.
        """
        held = lambda each: (each.value is not None) + (self.layout.dim - 1 in each.slopes)
        sides = self.operands.values(), self.results.values()
        lines = max(sum(held(each) for part in side for each in part) for side in sides)
        numbers = lines * self.layout.extent + self.form.program.most_live
        need = _REGISTERS_PER_BYTE * numbers * self.form.dtype.itemsize
        blocks = min(int(_REGISTERS / max(need, 1)), self.resident_blocks, 5)
        if self.is_memory_bound or need < _FEW_REGISTERS or blocks < 3:
            return None
        return _REGISTERS // blocks // 8 * 8

    def _allocate(self, count: int) -> tuple[int, ...]:
        """Reserve `count` buffers, and return their offsets in shared memory."""
        start, self._next = self._next, self._next + count * self.layout.buffer
        return tuple(range(start, self._next, self.layout.buffer))

    def _components(self, kind: Nodal, aval: Any, used: list[int]) -> list[NodalComponent]:
        channels, dim = {entry % kind.channels for entry in used}, self.layout.dim
        sloped = [axis for axis in range(dim) if kind.slopes is not None and axis + 1 in channels]
        return [
            NodalComponent(
                kind,
                kind.chains[c],
                entry,
                entry * kind.channels + c if c in channels else None,
                {axis: entry * kind.channels + 1 + axis for axis in sloped},
                self._allocate(max(dim - 1, 1) if sloped else 1),
            )
            for c in (sorted(channels) if kind.slopes is None else [0])
            for entry in range(aval.size // kind.channels)
        ]
