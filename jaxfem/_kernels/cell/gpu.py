"""The cell kernel on a GPU: gather, sum factorisation, point function and scatter, fused.

Each lane holds a line of a cell along the last direction. A contraction along a line is register
arithmetic with constant coefficients; to work along another direction, lanes exchange their lines
through shared memory.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array

from ..._basis.contraction import is_identity
from .. import machine
from ..dispatch import Unsupported
from ..machine import LANES, SHARED_BYTES, Block, Lane, Memory, Output
from .form import Form, Nodal, Per
from .layout import padded_layout
from .plan import Plan, Scalar

Line = list[Lane]
PREFETCH = 128


def _total(terms: Iterable[Lane]) -> Lane:
    kept = [term for term in terms if not (isinstance(term, float) and term == 0)]
    return sum(kept[1:], kept[0]) if kept else 0.0


def _contract(matrix: np.ndarray, line: Line) -> Line:
    products = lambda row: zip(row.tolist(), line, strict=True)
    return [_total(v if m == 1 else v * m for m, v in products(row) if m) for row in matrix]


class _Kernel:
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

    def gather(self, operand: int, scalars: list[Scalar]) -> None:
        kind, entries = scalars[0].kind, scalars[-1].entry + 1
        inside, line = self.within(kind.nodes)

        def run() -> None:
            plane = kind.nodes**self.last
            nodes = [self.node(kind, line, k * plane) * entries for k in range(kind.nodes)]
            lines = [[self.inputs[operand].load(n, e) for n in nodes] for e in range(entries)]
            for each in scalars:
                self.store(each.home, self.last, _contract(each.chain[-1], lines[each.entry]))

        self.when(inside, run)

    def prefetch(self) -> None:
        step = PREFETCH // self.form.dtype.itemsize
        for i, kind in enumerate(self.form.operands):
            if kind is Per.POINT and i in self.inputs and step:
                size = self.form.jaxpr.in_avals[i].size * self.form.points
                for first in range(0, size, step * self.layout.lines):
                    index = self.block.lane % self.layout.lines * step + first
                    self.when(
                        self.active & (index < size),
                        lambda: self.inputs[i].prefetch(self.cell * size + index),
                    )

    def evaluate(self) -> list[Line]:
        """Leaves slopes across the lines in the buffers, and returns the lines of values."""
        scalars = [each for part in self.plan.operands.values() for each in part]
        self.prefetch()
        for operand, part in self.plan.operands.items():
            self.gather(operand, part)
        self.synchronise()
        for axis in range(self.last):
            self.sweep((each.chain[axis], axis, each.home, each.home) for each in scalars)
        points = range(self.form.grid[-1])
        lines = self.when(
            self.active, lambda: [self.load(each.home, self.last, points) for each in scalars]
        )
        for axis in range(self.last):
            if axis == self.last - 1:
                self.synchronise()  # these slopes overwrite the values
            sloped = (each for each in scalars if axis in each.slopes)
            self.sweep((each.kind.slopes, axis, each.home, each.buffers[axis]) for each in sloped)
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
                    stored[i, entry] = _contract(each.kind.slopes, values).__getitem__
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
                parts.append(_contract(each.kind.slopes.T, along(i, each.slopes[last])))
            return list(map(_total, zip(*parts, strict=True)))

        return [rest(i, each) for i, part in self.plan.results.items() for each in part]

    def integrate(self, lines: list[Line]) -> None:
        scalars = [each for part in self.plan.results.values() for each in part]
        across = lambda each: {a: each.buffers[a] for a in each.slopes if a != self.last}
        self.sweep((e.kind.slopes.T, a, b, b) for e in scalars for a, b in across(e).items())

        def combine() -> None:
            for each, line in zip(scalars, lines, strict=True):
                parts = [self.load(b, self.last, range(len(line))) for b in across(each).values()]
                line = list(map(_total, zip(line, *parts, strict=True)))
                self.store(each.home, self.last, _contract(each.chain[-1].T, line))

        self.when(self.active, combine)
        self.synchronise()
        for axis in range(self.last):
            self.sweep((each.chain[axis].T, axis, each.home, each.home) for each in scalars)

    def share_out(self, count: int, job: Callable[[Lane], None]) -> None:
        """Run `job` on 0 to `count` - 1, spread over the cell's lanes."""
        for first in range(0, count, self.layout.lines):
            index = self.block.lane % self.layout.lines + first
            self.when(self.active & (index < count), functools.partial(job, index))

    def scatter(self, result: int, scalars: list[Scalar]) -> None:
        """Neighbouring lanes take neighbouring entries of a node, so that their writes coalesce."""
        kind, entries, output = scalars[0].kind, scalars[-1].entry + 1, self.outputs[result]
        plane, spacing = kind.nodes**self.last, len(scalars[0].buffers) * self.layout.buffer
        write = output.store if kind.table is None else output.add

        def job(index: Lane) -> None:
            line, entry = index // entries, index % entries
            across = [line // kind.nodes**i % kind.nodes for i in range(self.last)]
            start = self.layout.place(self.block.lane, across, self.last) + entry * spacing
            nodes = [self.node(kind, line, k * plane) for k in range(kind.nodes)]
            for k, node in enumerate(nodes):
                offsets = (each.home + k * self.layout.strides[-2] for each in scalars[::entries])
                value = _total(self.block.shared.load(start, offset) for offset in offsets)
                write(node * entries + entry, 0, value)

        self.share_out(plane * entries, job)

    def sum_lines(self, result: int, buffer: int) -> None:
        layout, entries = self.layout, self.form.program.results[result].size

        def job(entry: Lane) -> None:
            start = layout.place(self.block.lane, [0] * self.last, self.last)
            start += (
                entry // layout.extent * layout.buffer + entry % layout.extent * layout.strides[-2]
            )
            offsets = (
                layout.place(0, index, self.last) for index in np.ndindex(self.form.grid[:-1])
            )
            value = _total(self.block.shared.load(start, buffer + offset) for offset in offsets)
            self.outputs[result].store(self.cell * entries + entry, 0, value)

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


def run(form: Form, operands: Sequence[Array], tables: Sequence[Array]) -> list[Array]:
    program, dim, shapes = form.program, len(form.grid), form.result_shapes()
    used = [i for i in range(len(operands)) if program.reads(i)]
    nodal = [k for k in (*(form.operands[i] for i in used), *form.results) if isinstance(k, Nodal)]
    extent = max(form.grid[0], *(kind.nodes for kind in nodal), 1)
    if extent ** (dim - 1) > LANES:
        raise Unsupported(f"in 3D the kernel takes 11 nodes or points a direction, not {extent}")
    plan = Plan(form, padded_layout(dim, extent, form.dtype.itemsize))
    if plan.shared * form.dtype.itemsize > SHARED_BYTES:
        raise Unsupported("so many components at this degree do not fit in shared memory")
    if max(array.size for array in (*operands, *tables, *shapes)) >= 2**31:
        raise Unsupported("an array has over 2³¹ entries")
    inputs = {i: operands[i].astype(form.dtype) for i in used}
    inputs |= dict(enumerate(tables, len(operands)))
    outputs = [
        Output(shape.size, form.dtype, isinstance(kind, Nodal) and kind.table is not None)
        for shape, kind in zip(shapes, form.results, strict=True)
    ]

    def body(block: Block, sources: Sequence[Memory], targets: Sequence[Memory]) -> None:
        _Kernel(plan, block, dict(zip(inputs, sources, strict=True)), targets).run()

    blocks = math.ceil(form.cells / plan.layout.cells)
    results = machine.launch(body, list(inputs.values()), outputs, blocks, plan.shared)
    return [result.reshape(shape.shape) for result, shape in zip(results, shapes, strict=True)]
