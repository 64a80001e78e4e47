"""How a block's lanes and shared memory are divided among cells."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ..machine import LANES, Lane


@dataclasses.dataclass(frozen=True)
class Layout:
    """A block holds as many cells as fit. Each lane holds one line of its cell's tensor grid.

    A buffer in shared memory has `extent` places along each direction of each of these cells.
    """

    extent: int
    strides: tuple[int, ...]  # of each direction, then of cells

    @property
    def dim(self) -> int:
        return len(self.strides) - 1

    @property
    def lines(self) -> int:
        return self.extent ** (self.dim - 1)

    @property
    def cells(self) -> int:
        return LANES // self.lines

    @property
    def buffer(self) -> int:
        return self.cells * self.strides[-1]

    def across(self, lane: Lane) -> list[Lane]:
        """A lane's place along the directions across its line."""
        return [lane % self.lines // self.extent**i % self.extent for i in range(self.dim - 1)]

    def place(self, lane: Lane, indices: Sequence[Lane], without: int) -> Lane:
        """In a buffer, the place in a lane's cell with these indices but 0 along `without`."""
        strides = [stride for axis, stride in enumerate(self.strides[:-1]) if axis != without]
        start = lane // self.lines * self.strides[-1]
        return sum((index * stride for index, stride in zip(indices, strides, strict=True)), start)

    def line_start(self, lane: Lane, direction: int) -> Lane:
        return self.place(lane, self.across(lane), direction)

    def passes(self, banks: int) -> int:
        """How many passes through shared memory it takes to read a line in each direction."""
        lanes = np.arange(self.cells * self.lines)
        counts = (
            np.bincount(
                lanes // banks * banks + self.line_start(lanes, axis) % banks, minlength=LANES
            )
            for axis in (*range(self.dim), self.dim - 1)  # the last direction is used most
        )
        return sum(int(count.reshape(-1, banks).max(1).sum()) for count in counts)


@functools.cache
def padded_layout(dim: int, extent: int, itemsize: int) -> Layout:
    """Pad the buffers a little, so that few lanes meet in one bank of shared memory."""

    def padded(gaps: Sequence[int]) -> Layout:
        grow = lambda stride, gap: stride * extent + gap
        return Layout(extent, tuple(itertools.accumulate(gaps, grow, initial=1)))

    layouts = map(padded, itertools.product(*[range(4)] * (dim - 1), range(16)))
    return min(layouts, key=lambda layout: layout.passes(128 // itemsize) * layout.buffer**1.5)
