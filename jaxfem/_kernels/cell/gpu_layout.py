"""How a block's lanes and shared memory are divided among cells."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ..thread_block import CACHE_LINE, LANES, Lane


@dataclasses.dataclass(frozen=True)
class BlockLayout:
    """A block holds as many cells as fit. Each lane holds one line of its cell's tensor grid.

    A buffer in shared memory has `extent` places along each direction of each of these cells. It
    is a stack of planes across the last direction, each with one place for every lane.
    """

    dim: int
    extent: int
    padding: int = 0  # between planes
    # For each direction but the last, the axes that count its lines, fastest first; `dim` is cells.
    orders: tuple[tuple[int, ...], ...] = ()

    @property
    def lines(self) -> int:
        return self.extent ** (self.dim - 1)

    @property
    def cells(self) -> int:
        return LANES // self.lines

    @property
    def strides(self) -> tuple[int, ...]:
        """Of each direction, then of cells."""
        within_plane = (self.extent**axis for axis in range(self.dim - 1))
        return *within_plane, self.cells * self.lines + self.padding, self.lines

    @property
    def buffer(self) -> int:
        return self.extent * self.strides[-2]

    def across(self, lane: Lane) -> list[Lane]:
        """A lane's place along the directions across its own line."""
        return [lane % self.lines // self.extent**i % self.extent for i in range(self.dim - 1)]

    def place(self, lane: Lane, across: Sequence[Lane]) -> Lane:
        """In a buffer, where one of the lines of a lane's cell starts."""
        start = lane // self.lines * self.lines
        return sum((index * self.strides[axis] for axis, index in enumerate(across)), start)

    def line_start(self, lane: Lane, direction: int) -> Lane:
        """Of the line that a lane takes along a direction, which may lie in another's cell."""
        return lane if direction == self.dim - 1 else self.start(lane, self.orders[direction])

    def start(self, lane: Lane, order: Sequence[int]) -> Lane:
        start = 0
        for axis in order:
            size = self.cells if axis == self.dim else self.extent
            start, lane = lane % size * self.strides[axis] + start, lane // size
        return start

    def transactions(self, order: Sequence[int], banks: int) -> int:
        """How many passes through shared memory it takes to read one entry of every line."""
        lanes = np.arange(self.cells * self.lines)
        taken = lanes // banks * banks + self.start(lanes, order) % banks
        return int(np.bincount(taken, minlength=LANES).reshape(-1, banks).max(1).sum())


@functools.cache
def padded_layout(dim: int, extent: int, itemsize: int) -> BlockLayout:
    """Pad the planes and deal out the lines so that few lanes meet in one bank of shared memory."""
    banks = CACHE_LINE // itemsize

    def with_best_orders(padding: int) -> BlockLayout:
        layout = BlockLayout(dim, extent, padding)
        choices = (itertools.permutations({*range(dim + 1)} - {axis}) for axis in range(dim - 1))
        best = (min(each, key=lambda order: layout.transactions(order, banks)) for each in choices)
        return dataclasses.replace(layout, orders=tuple(best))

    def cost(layout: BlockLayout) -> float:
        own = 2 * layout.cells * layout.lines / banks  # half of all accesses, which never meet
        return (
            sum((layout.transactions(order, banks) for order in layout.orders), own) * layout.buffer
        )

    return min(map(with_best_orders, range(banks)), key=cost)
