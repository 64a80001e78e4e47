"""The middle of the GPU kernel: the point function, at each point of a thread's line in turn."""

import functools
from collections.abc import Callable

from ..thread_block import Lane
from .form import Along, Nodal, Per
from .gpu_lane import CellLane
from .gpu_plan import NodalComponent
from .lines import Line, contract, total

Results = list[list[Lane]]  # at one point, the entries of each result


def _nodal_readers(lane: CellLane, lines: list[Line]) -> dict[tuple[int, int], Callable]:
    """Map each (operand, entry) to a function from a point's place in the line to its value."""
    components = [(i, each) for i, part in lane.plan.operands.items() for each in part]
    readers: dict[tuple[int, int], Callable] = {}
    for (i, each), values in zip(components, lines, strict=True):
        if each.value is not None:
            readers[i, each.value] = values.__getitem__
        for axis, entry in each.slopes.items():
            if axis == lane.last:
                readers[i, entry] = contract(each.derivative, values).__getitem__
            else:
                readers[i, entry] = lambda k, b=each.buffers[axis]: lane.load(b, lane.last, [k])[0]
    return readers


def _address(lane: CellLane, line: Lane, k: int, entry: int, entries: int) -> tuple[Lane, int]:
    """Return the index and offset of a line's point `k` in an array (cells, entries, points)."""
    points = lane.form.points
    return lane.cell * (entries * points) + line, entry * points + k * points // lane.form.grid[-1]


def _write(lane: CellLane, line: Lane, k: int, results: Results) -> None:
    """Store what can leave the registers at once: results by point, and fluxes across the line."""
    for i, entries in enumerate(results):
        for e, value in enumerate(entries if lane.form.results[i] is Per.POINT else ()):
            lane.outputs[i].store(*_address(lane, line, k, e, len(entries)), value)
        for each in lane.plan.results.get(i, ()):
            for axis in each.slopes.keys() - {lane.last}:
                lane.store(each.buffers[axis], lane.last, [entries[each.slopes[axis]]], k)


def _along_line(lane: CellLane, result: int, each: NodalComponent, by_point: list[Results]) -> Line:
    """Return the source plus the transposed derivative of the flux along the line."""
    values = lambda entry: [0.0 if entry is None else point[result][entry] for point in by_point]
    parts = [values(each.value)]
    if lane.last in each.slopes:
        parts.append(contract(each.derivative.T, values(each.slopes[lane.last])))
    return list(map(total, zip(*parts, strict=True)))


def at_points(lane: CellLane, lines: list[Line], line: Lane) -> list[Line]:
    """Apply the point function along a thread's line, and return the nodal results' lines.

    Partial sums over the cell, and fluxes across the line, are left in shared memory.
    """
    form, plan, readers = lane.form, lane.plan, _nodal_readers(lane, lines)

    def read(k: int, operand: int, entry: int) -> Lane:
        kind, entries = form.operands[operand], form.jaxpr.in_avals[operand].size
        if isinstance(kind, Nodal):
            return readers[operand, entry](k)
        if isinstance(kind, Along):
            if kind.direction == lane.last:
                return lane.inputs[operand].load(0, k * entries + entry)
            across = lane.layout.across(lane.block.lane)
            return lane.inputs[operand].load(across[kind.direction] * entries, entry)
        if kind is Per.POINT:
            return lane.inputs[operand].load(*_address(lane, line, k, entry, entries))
        return lane.inputs[operand].load(lane.cell * entries if kind is Per.CELL else 0, entry)

    by_point, sums = [], {i: [0.0] * form.program.results[i].size for i in plan.sums}
    for k in range(form.grid[-1]):
        results = list(form.program.run(functools.partial(read, k), lane.block.apply))
        by_point.append(results)
        sums = {i: list(map(total, zip(sums[i], results[i], strict=True))) for i in sums}
        _write(lane, line, k, results)
    for i, buffer in plan.sums.items():
        for e, value in enumerate(sums[i]):
            row, k = divmod(e, lane.layout.extent)
            lane.store(buffer + row * lane.layout.buffer, lane.last, [value], k)
    return [
        _along_line(lane, i, each, by_point) for i, part in plan.results.items() for each in part
    ]
