"""The cell kernel on a GPU: gather, sum factorisation, point function and scatter, fused.

Each lane holds a line of a cell along the last direction. A contraction along a line is register
arithmetic with constant coefficients; to work along another direction, lanes exchange their lines
through shared memory.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._basis.contraction import is_identity
from ..machine import Block, Lane, Memory
from .form import Nodal, Per
from .gpu_plan import Plan, Scalar

Line = list[Lane]

_CACHE_LINE = 128  # bytes


def _total(terms: Iterable[Lane]) -> Lane:
    kept = [term for term in terms if not (isinstance(term, float) and term == 0)]
    return sum(kept[1:], kept[0]) if kept else 0.0


def _contract(matrix: np.ndarray, line: Line) -> Line:
    products = lambda row: zip(row.tolist(), line, strict=True)
    return [_total(v if m == 1 else v * m for m, v in products(row) if m) for row in matrix]


class LaneWork:
    """The work of one lane."""

    def __init__(
        self, plan: Plan, block: Block, inputs: dict[int, Memory], outputs: Sequence[Memory]
    ):
        self.plan, self.form, self.layout, self.block = plan, plan.form, plan.layout, block
        self.inputs, self.outputs = inputs, outputs
        lane, layout = block.lane, plan.layout
        self.cell = block.index * layout.cells + lane // layout.lines
        self.active = (lane < layout.cells * layout.lines) & (self.cell < plan.form.cells)
        self.starts = [layout.line_start(lane, axis) for axis in range(layout.dim)]
        self.last, self.in_step = layout.dim - 1, True

    def when(self, condition: Lane, run: Callable[[], Any]) -> Any:
        self.in_step = False
        return self.block.when(condition, run)

    def synchronise(self) -> None:
        if not self.in_step:
            self.block.barrier()
        self.in_step = True

    def within(self, size: int) -> tuple[Lane, Lane]:
        """Whether the lane has a line of a grid of this size, and the line's number in it."""
        across = self.layout.across(self.block.lane)
        limits = [index < size for index in across if size < self.layout.extent]
        inside = functools.reduce(lambda a, b: a & b, limits, self.active)
        return inside, sum(index * size**i for i, index in enumerate(across))

    def load(self, buffer: int, axis: int, places: Iterable[int]) -> Line:
        stride = self.layout.strides[axis]
        return [self.block.shared.load(self.starts[axis], buffer + k * stride) for k in places]

    def store(self, buffer: int, axis: int, line: Line, first: int = 0) -> None:
        for k, value in enumerate(line, first):
            self.block.shared.store(
                self.starts[axis], buffer + k * self.layout.strides[axis], value
            )

    def sweep(self, jobs: Iterable[tuple[np.ndarray, int, int, int]]) -> None:
        """Contract along directions: (matrix, direction, source buffer, target buffer)."""
        jobs = [job for job in jobs if not is_identity(job[0])]

        def run() -> None:
            for matrix, axis, source, target in jobs:
                line = self.load(source, axis, range(matrix.shape[1]))
                self.store(target, axis, _contract(matrix, line))

        if jobs:
            self.when(self.active, run)
            self.synchronise()

    def node(self, kind: Nodal, within_cell: Lane, offset: int) -> Lane:
        local = self.cell * kind.nodes**self.layout.dim + within_cell
        if kind.table is None:
            return local + offset
        return self.inputs[len(self.form.operands) + kind.table].load(local, offset)

    def gather(self, operand: int, scalars: list[Scalar]) -> list[Line]:
        kind, entries = scalars[0].kind, scalars[-1].entry + 1
        inside, line = self.within(kind.nodes)

        def run() -> list[Line]:
            plane = kind.nodes**self.last
            nodes = [self.node(kind, line, k * plane) * entries for k in range(kind.nodes)]
            lines = [[self.inputs[operand].load(n, e) for n in nodes] for e in range(entries)]
            lines = [_contract(each.chain[-1], lines[each.entry]) for each in scalars]
            for each, values in zip(scalars, lines, strict=True):
                self.store(each.home, self.last, values)
            return lines

        return self.when(inside, run)

    def prefetch(self) -> None:
        """Start to fetch the data of the points, which are read only after several barriers."""
        step, line = _CACHE_LINE // self.form.dtype.itemsize, self.block.lane % self.layout.lines
        for i, kind in enumerate(self.form.operands):
            if kind is Per.POINT and i in self.inputs:
                size = self.form.jaxpr.in_avals[i].size * self.form.points
                for first in range(0, size, step * self.layout.lines):
                    self.inputs[i].prefetch(self.cell * size + (line * step + first) % size)

    def evaluate(self) -> list[Line]:
        """Leaves slopes across the lines in the buffers, and returns the lines of values."""
        scalars = [each for part in self.plan.operands.values() for each in part]
        self.when(self.active, self.prefetch)
        lines = [line for i, part in self.plan.operands.items() for line in self.gather(i, part)]
        self.synchronise()
        for axis in range(self.last):
            self.sweep((each.chain[axis], axis, each.home, each.home) for each in scalars)
        if not all(is_identity(matrix) for each in scalars for matrix in each.chain[:-1]):
            points = range(self.form.grid[-1])
            reload = lambda: [self.load(each.home, self.last, points) for each in scalars]
            lines = self.when(self.active, reload)
        for axis in range(self.last):
            if axis == self.last - 1:
                self.synchronise()  # these slopes overwrite the values
            sloped = (each for each in scalars if axis in each.slopes)
            self.sweep((each.derivative, axis, each.home, each.buffers[axis]) for each in sloped)
        return lines

    def at_points(self, lines: list[Line], line: Lane) -> list[Line]:
        """Leaves fluxes across the lines in the buffers, and returns the rest, line by line."""
        form, count, last = self.form, self.form.grid[-1], self.last
        stored: dict[tuple[int, int], Callable[[int], Lane]] = {}
        scalars = [(i, each) for i, part in self.plan.operands.items() for each in part]
        for (i, each), values in zip(scalars, lines, strict=True):
            if each.value is not None:
                stored[i, each.value] = values.__getitem__
            for axis, entry in each.slopes.items():
                if axis == last:
                    stored[i, entry] = _contract(each.derivative, values).__getitem__
                else:
                    stored[i, entry] = lambda k, b=each.buffers[axis]: self.load(b, last, [k])[0]

        def address(entries: int, entry: int, k: int) -> tuple[Lane, int]:
            plane = form.points // count
            return self.cell * (entries * form.points) + line, entry * form.points + k * plane

        def read(k: int, operand: int, entry: int) -> Lane:
            kind, entries = form.operands[operand], form.jaxpr.in_avals[operand].size
            if isinstance(kind, Nodal):
                return stored[operand, entry](k)
            if kind is Per.POINT:
                return self.inputs[operand].load(*address(entries, entry, k))
            return self.inputs[operand].load(self.cell * entries if kind is Per.CELL else 0, entry)

        by_point, sums = [], {i: [0.0] * form.program.results[i].size for i in self.plan.sums}
        for k in range(count):
            results = list(form.program.run(functools.partial(read, k), self.block.apply))
            by_point.append(results)
            sums = {i: list(map(_total, zip(sums[i], results[i], strict=True))) for i in sums}
            for i, entries in enumerate(results):
                for e, value in enumerate(entries if form.results[i] is Per.POINT else ()):
                    self.outputs[i].store(*address(len(entries), e, k), value)
                for each in self.plan.results.get(i, ()):
                    for axis in each.slopes.keys() - {last}:
                        self.store(each.buffers[axis], last, [entries[each.slopes[axis]]], k)

        along = lambda i, entry: [0.0 if entry is None else point[i][entry] for point in by_point]
        for i, buffer in self.plan.sums.items():
            for e, value in enumerate(sums[i]):
                row, k = divmod(e, self.layout.extent)
                self.store(buffer + row * self.layout.buffer, last, [value], k)

        def rest(i: int, each: Scalar) -> Line:
            parts = [along(i, each.value)]
            if last in each.slopes:
                parts.append(_contract(each.derivative.T, along(i, each.slopes[last])))
            return list(map(_total, zip(*parts, strict=True)))

        return [rest(i, each) for i, part in self.plan.results.items() for each in part]

    def integrate(self, lines: list[Line]) -> None:
        scalars = [each for part in self.plan.results.values() for each in part]
        across = lambda each: {a: each.buffers[a] for a in each.slopes if a != self.last}
        self.sweep((e.derivative.T, a, b, b) for e in scalars for a, b in across(e).items())

        def combine() -> None:
            for each, line in zip(scalars, lines, strict=True):
                parts = [self.load(b, self.last, range(len(line))) for b in across(each).values()]
                line = list(map(_total, zip(line, *parts, strict=True)))
                self.store(each.home, self.last, _contract(each.chain[-1].T, line))

        self.when(self.active, combine)
        self.synchronise()
        for axis in range(self.last):
            self.sweep((each.chain[axis].T, axis, each.home, each.home) for each in scalars)

    def share_out(self, count: int, job: Callable[[Lane], list[Callable[[], None]]]) -> None:
        """Run `job` on 0 to `count` - 1, spread over the cell's lanes. It returns its writes.

        Those wait for all the jobs' reads, so that the reads overlap.
        """
        lines, line = self.layout.lines, self.block.lane % self.layout.lines

        def run(firsts: Iterable[int]) -> None:
            for write in [write for first in firsts for write in job(line + first)]:
                write()

        whole = count - count % lines
        if whole:
            self.when(self.active, lambda: run(range(0, whole, lines)))
        if whole < count:
            self.when(self.active & (line < count - whole), lambda: run([whole]))

    def scatter(self, result: int, scalars: list[Scalar]) -> None:
        """Neighbouring lanes take neighbouring entries of a node, so that their writes coalesce."""
        kind, entries, output = scalars[0].kind, scalars[-1].entry + 1, self.outputs[result]
        plane, spacing = kind.nodes**self.last, len(scalars[0].buffers) * self.layout.buffer
        write = output.store if kind.table is None else output.add

        def job(index: Lane) -> list[Callable[[], None]]:
            line, entry = index // entries, index % entries
            across = [line // kind.nodes**i % kind.nodes for i in range(self.last)]
            start = self.layout.place(self.block.lane, across, self.last) + entry * spacing

            def at(k: int) -> Callable[[], None]:
                offsets = (each.home + k * self.layout.strides[-2] for each in scalars[::entries])
                place = self.node(kind, line, k * plane) * entries + entry
                return lambda: write(
                    place, 0, _total(self.block.shared.load(start, o) for o in offsets)
                )

            return list(map(at, range(kind.nodes)))

        self.share_out(plane * entries, job)

    def sum_lines(self, result: int, buffer: int) -> None:
        layout, entries = self.layout, self.form.program.results[result].size

        def job(entry: Lane) -> list[Callable[[], None]]:
            start = layout.place(self.block.lane, [0] * self.last, self.last)
            start += (
                entry // layout.extent * layout.buffer + entry % layout.extent * layout.strides[-2]
            )
            offsets = (
                layout.place(0, index, self.last) for index in np.ndindex(self.form.grid[:-1])
            )
            value = _total(self.block.shared.load(start, buffer + offset) for offset in offsets)
            return [lambda: self.outputs[result].store(self.cell * entries + entry, 0, value)]

        self.share_out(entries, job)

    def run(self) -> None:
        lines = self.evaluate()
        inside, line = self.within(self.form.grid[-1])
        lines = self.when(inside, lambda: self.at_points(lines, line))
        self.synchronise()
        for result, buffer in self.plan.sums.items():
            self.sum_lines(result, buffer)
        self.integrate(lines)
        for result, scalars in self.plan.results.items():
            self.scatter(result, scalars)
