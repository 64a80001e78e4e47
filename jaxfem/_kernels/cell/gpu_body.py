"""The cell kernel on a GPU: gather, sum factorisation, point function and scatter, fused.

Each thread (lane) holds a line of a cell along the last direction. A contraction along that line is
register arithmetic with constant coefficients. To work along another direction, threads exchange
their lines through shared memory.
"""

from collections.abc import Callable

import numpy as np

from ..._basis import is_identity
from ..thread_block import CACHE_LINE, Lane
from .form import Nodal, Per
from .gpu_lane import CellLane
from .gpu_plan import NodalComponent
from .gpu_points import at_points
from .lines import Line, contract, total


def _node(lane: CellLane, kind: Nodal, within_cell: Lane, offset: int) -> Lane:
    """Return the global index of the cell's node number `within_cell + offset`."""
    local = lane.cell * kind.nodes**lane.layout.dim + within_cell
    if kind.table is None:
        return local + offset
    return lane.inputs[len(lane.form.operands) + kind.table].load(local, offset)


def _gather(lane: CellLane, operand: int, components: list[NodalComponent]) -> list[Line]:
    """Load an operand's nodal values, interpolate along the last direction, and store the lines."""
    kind, entries = components[0].kind, components[-1].entry + 1
    inside, line = lane.within(kind.nodes)

    def run() -> list[Line]:
        plane = kind.nodes**lane.last
        nodes = [_node(lane, kind, line, k * plane) * entries for k in range(kind.nodes)]
        lines = [[lane.inputs[operand].load(n, e) for n in nodes] for e in range(entries)]
        lines = [contract(each.chain[-1], lines[each.entry]) for each in components]
        for each, values in zip(components, lines, strict=True):
            lane.store(each.buffer, lane.last, values)
        return lines

    return lane.when(inside, run)


def _prefetch(lane: CellLane) -> None:
    """Start to fetch the data of the cell and its points, which are read after some barriers."""
    step, line = CACHE_LINE // lane.form.dtype.itemsize, lane.block.lane % lane.layout.lines
    for i, kind in enumerate(lane.form.operands):
        if kind in (Per.POINT, Per.CELL) and i in lane.inputs:
            size = lane.form.jaxpr.in_avals[i].size * (lane.form.points if kind is Per.POINT else 1)
            for first in range(0, size, step * lane.layout.lines):
                lane.inputs[i].prefetch(lane.cell * size + (line * step + first) % size)


def _evaluate(lane: CellLane) -> list[Line]:
    """Interpolate the nodal operands to the points, and return this thread's lines of values.

    Derivatives across the lines are left in shared memory.
    """
    components = [each for part in lane.plan.operands.values() for each in part]
    prefetch = lambda: lane.block.when(lane.active, lambda: _prefetch(lane))
    if not lane.plan.is_memory_bound:
        prefetch()
    lines = [line for i, part in lane.plan.operands.items() for line in _gather(lane, i, part)]
    lane.synchronise()
    if lane.plan.is_memory_bound:  # any sooner, and so much data leaves the cache before its turn
        prefetch()
    for axis in range(lane.last):
        lane.sweep((each.chain[axis], axis, each.buffer, each.buffer) for each in components)
    if not all(is_identity(matrix) for each in components for matrix in each.chain[:-1]):
        points = range(lane.form.grid[-1])
        reload = lambda: [lane.load(each.buffer, lane.last, points) for each in components]
        lines = lane.when(lane.active, reload)
    for axis in range(lane.last):
        if axis == lane.last - 1:
            lane.synchronise()  # these slopes overwrite the values
        sloped = (each for each in components if axis in each.slopes)
        lane.sweep((each.derivative, axis, each.buffer, each.buffers[axis]) for each in sloped)
    return lines


def _integrate(lane: CellLane, lines: list[Line]) -> None:
    """Apply the transposed basis to the nodal results, and leave them in shared memory."""
    components = [each for part in lane.plan.results.values() for each in part]
    across = lambda each: {a: each.buffers[a] for a in each.slopes if a != lane.last}
    lane.sweep((e.derivative.T, a, b, b) for e in components for a, b in across(e).items())

    def combine() -> None:
        for each, line in zip(components, lines, strict=True):
            parts = [lane.load(b, lane.last, range(len(line))) for b in across(each).values()]
            line = list(map(total, zip(line, *parts, strict=True)))
            lane.store(each.buffer, lane.last, contract(each.chain[-1].T, line))

    lane.when(lane.active, combine)
    lane.synchronise()
    for axis in range(lane.last):
        lane.sweep((each.chain[axis].T, axis, each.buffer, each.buffer) for each in components)


def _scatter(lane: CellLane, result: int, components: list[NodalComponent]) -> None:
    """Write a nodal result. Adjacent threads take adjacent entries, so their writes coalesce."""
    kind, entries, output = components[0].kind, components[-1].entry + 1, lane.outputs[result]
    plane, spacing = kind.nodes**lane.last, len(components[0].buffers) * lane.layout.buffer
    write = output.store if kind.table is None else output.add

    def job(index: Lane) -> list[Callable[[], None]]:
        line, entry = index // entries, index % entries
        across = [line // kind.nodes**i % kind.nodes for i in range(lane.last)]
        start = lane.layout.place(lane.block.lane, across) + entry * spacing

        def at(k: int) -> Callable[[], None]:
            offsets = (each.buffer + k * lane.layout.strides[-2] for each in components[::entries])
            place = _node(lane, kind, line, k * plane) * entries + entry
            return lambda: write(place, 0, total(lane.block.shared.load(start, o) for o in offsets))

        return list(map(at, range(kind.nodes)))

    lane.distribute(plane * entries, job)


def _sum_over_cell(lane: CellLane, result: int, buffer: int) -> None:
    """Add up the threads' partial sums of a `Per.CELL` result, and write it."""
    layout, entries = lane.layout, lane.form.program.results[result].size

    def job(entry: Lane) -> list[Callable[[], None]]:
        start = layout.place(lane.block.lane, [])
        start += entry // layout.extent * layout.buffer + entry % layout.extent * layout.strides[-2]
        offsets = (layout.place(0, index) for index in np.ndindex(lane.form.grid[:-1]))
        value = total(lane.block.shared.load(start, buffer + offset) for offset in offsets)
        return [lambda: lane.outputs[result].store(lane.cell * entries + entry, 0, value)]

    lane.distribute(entries, job)


def apply_form(lane: CellLane) -> None:
    """Run the whole kernel in one thread."""
    lines = _evaluate(lane)
    inside, line = lane.within(lane.form.grid[0])
    lines = lane.when(inside, lambda: at_points(lane, lines, line))
    lane.synchronise()
    for result, buffer in lane.plan.sums.items():
        _sum_over_cell(lane, result, buffer)
    _integrate(lane, lines)
    for result, components in lane.plan.results.items():
        _scatter(lane, result, components)
