"""Stencils on a GPU. Each thread (lane) keeps a tile of cells in its registers.

Adjacent threads follow the last axis. The cells of a tile share their loads and the links between
them. A tile's halo comes from the cache, so there is no shared memory and no barrier.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from jaxtyping import Array

from .. import machine
from ..dispatch import Unsupported
from ..thread_block import LANES, GpuArray, Lane, Output, ThreadBlock
from .stencil import Offset, Stencil, grid_of

_MIN_LANES = 2**17  # fewer would leave part of a large card idle


def run(*operands: Array, stencil: Stencil) -> list[Array]:
    results, grid = stencil.results(operands), grid_of(operands)
    if (dtype := operands[0].dtype) not in ("float32", "float64"):
        raise Unsupported(f"the GPU stencil takes float32 or float64, not {dtype}")
    if (size := max(array.size for array in (*operands, *results))) >= 2**31 - LANES:
        raise Unsupported(f"the GPU stencil has 32-bit addresses, and an array has {size} entries")
    tile = choose_tile(stencil, operands)
    lanes = math.prod(_tile_counts(grid, tile))

    def body(block: ThreadBlock, inputs: Sequence[GpuArray], outputs: Sequence[GpuArray]) -> None:
        number = block.index * LANES + block.lane
        work = lambda: _update(block, _Tile(grid, tile, number), stencil, operands, inputs, outputs)
        block.when(number < lanes, work)

    outputs = [Output(result.size, dtype) for result in results]
    flat = machine.launch(body, operands, outputs, -(-lanes // LANES), 0)
    return [array.reshape(result.shape) for array, result in zip(flat, results, strict=True)]


def choose_tile(stencil: Stencil, operands: Sequence[Array]) -> tuple[int, ...]:
    """Return the largest tile that neither runs out of registers nor leaves too few threads."""
    grid, words = grid_of(operands), operands[0].dtype.itemsize // 4
    loads = stencil.loads(operands)
    shifted = {(operand, component) for operand, component, place in loads if any(place)}
    best = (2, 4, 1) if words * len(loads) <= 150 else (2, 2, 1)  # as measured on an H100
    if words * len(shifted) == 1:
        best = (4, 4, 2)
    tile = list(map(min, best, grid))
    while max(tile) > 1 and math.prod(_tile_counts(grid, tile)) < _MIN_LANES:
        tile[tile.index(max(tile))] //= 2
    return tuple(tile)


def _tile_counts(grid: Sequence[int], tile: Sequence[int]) -> list[int]:
    return [-(-count // size) for count, size in zip(grid, tile, strict=True)]


class _Tile:
    """The cells of one thread. Those that overhang the grid wrap around, and are not stored."""

    def __init__(self, grid: Sequence[int], shape: Sequence[int], number: Lane):
        self.grid, self.shape = grid, shape
        counts = _tile_counts(grid, shape)
        self.corner = [
            number // math.prod(counts[axis + 1 :]) % counts[axis] * shape[axis]
            for axis in range(3)
        ]
        self._index = functools.cache(self._index_of)

    def overhangs(self, axis: int, place: int) -> bool:
        """Return whether this place is outside the grid in some tile."""
        return not 0 <= place <= (self.grid[axis] - 1) % self.shape[axis]

    def address(self, shape: Sequence[int], component: int, place: Offset) -> tuple[Lane, int]:
        """Return a place's index and offset. Places that never wrap share one index, for speed."""
        wrapping = tuple(p if self.overhangs(axis, p) else 0 for axis, p in enumerate(place))
        offset = component
        for count, p, w in zip(shape[1:], place, wrapping, strict=True):
            offset = offset * count + p - w
        return self._index(tuple(shape[1:]), wrapping), offset

    def _index_of(self, counts: Sequence[int], place: Offset) -> Lane:
        index = 0
        for count, start, p in zip(counts, self.corner, place, strict=True):
            if count > 1:
                index = index * count + ((start + (p + count)) % count if p else start)
        return index

    def conditions(self, place: Offset) -> list[Lane]:
        """Return the conditions under which this cell of the tile is inside the grid."""
        axes = [axis for axis, p in enumerate(place) if self.overhangs(axis, p)]
        return [self.corner[axis] < self.grid[axis] - place[axis] for axis in axes]


def _update(
    block: ThreadBlock,
    tile: _Tile,
    stencil: Stencil,
    operands: Sequence[Array],
    inputs: Sequence[GpuArray],
    outputs: Sequence[GpuArray],
) -> None:
    """Evaluate the stencil in each cell of a tile, and store the results."""

    def load(operand: int, component: int, place: Offset) -> Lane:
        return inputs[operand].load(*tile.address(operands[operand].shape, component, place))

    def store(index: Lane, offset: int, results: list[list[Lane]]) -> None:
        for output, result in zip(outputs, results, strict=True):
            for component, value in enumerate(result):
                output.store(index, offset + component * math.prod(tile.grid), value)

    evaluate = stencil.evaluator(operands, load, block.apply)
    # Stores come last, so that no load has to wait behind one.
    results = {place: evaluate(place) for place in itertools.product(*map(range, tile.shape))}
    for place, values in results.items():
        write = functools.partial(store, *tile.address((1, *tile.grid), 0, place), values)
        if conditions := tile.conditions(place):
            block.when(functools.reduce(operator.and_, conditions), write)
        else:
            write()
