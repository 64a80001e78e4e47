"""The steps of the CPU kernel that do not depend on the point function, so that kernels share them.

Each works on a group of cells, one in each lane of a vector. A slot is an array of such vectors in
the kernel's workspace, with one for each node or point of a cell.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..llvm.code import INT, INT32, POINTER, Code, Pointer, Routine, Type, Value, routine
from .lines import contract

Matrix = tuple[tuple[float, ...], ...]

DEFERRED_BYTES = 16  # an address, and what is to be added there
_INDICES_AT_ONCE = 32


@functools.cache
def contraction(vector: Type, matrix: Matrix, inner: int, outer: int, adds: bool) -> Routine:
    """Return (source, target), which applies a matrix to the middle of (outer, columns, inner)."""
    rows, columns = np.shape(matrix)

    def body(code: Code, *addresses: Value) -> None:
        source, target = (Pointer(address, vector) for address in addresses)
        with code.loop(outer) as i, code.loop(inner) as j:
            source, target = source + i * (columns * inner) + j, target + i * (rows * inner) + j
            line = contract(np.array(matrix), [source[k * inner] for k in range(columns)])
            for k, value in enumerate(line):
                target[k * inner] = target[k * inner] + value if adds else value

    return routine("contract", [POINTER] * 2, body)


@functools.cache
def transposition(vector: Type, count: int, step: int, row: int, to_slot: bool) -> Routine:
    """Return (rows, slot), which copies every `step`th number of the cells' rows, or back."""

    def body(code: Code, *addresses: Value) -> None:
        rows, slot = (Pointer(address, vector.element) for address in addresses)
        with code.loop(count) as i:
            rows, slot = rows + i * step, slot + i * vector.width
            for lane in range(vector.width):
                if to_slot:
                    slot[lane] = rows[lane * row]
                else:
                    rows[lane * row] = slot[lane]

    return routine("transpose", [POINTER] * 2, body)


def _in_pieces(code: Code, count: int, do: Callable[..., None], *indices: Pointer) -> None:
    """Call `do` on vectors that cover `count` indices of each array. The last overlaps."""
    piece = Type("i32", min(_INDICES_AT_ONCE, 1 << (count.bit_length() - 1)))
    with code.loop(math.ceil(count / piece.width)) as i:
        start = (i * piece.width).intrinsic("smin", count - piece.width)
        do(*((each + start).of(piece) for each in indices))


def _checked_rows(code: Code, table: Value, count: int, size: Value) -> Pointer:
    """Copy a group's part of a table, so that even a damaged one stays within `size` nodes."""
    checked, last = code.local(INT32, count), (size - 1).cast("trunc", INT32)
    copy = lambda a, b: b.store(a[0].intrinsic("umin", last.splat(a.element.width)))
    _in_pieces(code, count, copy, Pointer(table, INT32), checked)
    return checked


@functools.cache
def gather(vector: Type, nodes: int, components: int, chosen: tuple[int, ...]) -> Routine:
    """Return (field, size, table, *slots), which fills a slot for each chosen component."""

    def body(code: Code, field: Value, size: Value, table: Value, *slots: Value) -> None:
        rows = _checked_rows(code, table, nodes * vector.width, size)
        with code.loop(nodes) as node:
            targets = [Pointer(slot, vector.element) + node * vector.width for slot in slots]
            for lane in range(vector.width):
                index = (rows + node)[lane * nodes].cast("zext", INT)
                source = Pointer(field, vector.element) + index * components
                for component, target in zip(chosen, targets, strict=True):
                    target[lane] = source[component]

    return routine("gather", [POINTER, INT, POINTER, *[POINTER] * len(chosen)], body)


def _defer(ledger: Pointer, place: Pointer, value: Value) -> None:
    entry = Pointer(ledger[0], POINTER)
    entry[0], (entry + 1).of(value.type)[0] = place.address, value
    ledger[0] = (entry + 2).address


@functools.cache
def scatter(vector: Type, nodes: int, components: int, chosen: tuple[int, ...]) -> Routine:
    """Return (field, size, table, done, first, owned, ledger, *slots), the transpose of `gather`.

    The first `done` lanes belong to the group before, and add nothing. The task owns `owned` nodes
    from `first` on. What is due to other nodes goes to its ledger, for `settlement` to add.
    """

    def body(code: Code, field: Value, size: Value, table: Value, *rest: Value) -> None:
        done, first, owned, ledger, *addresses = rest
        rows = _checked_rows(code, table, nodes * vector.width, size)
        slots = [Pointer(address, vector.element) for address in addresses]

        def index_at(node: Value, lane: Value | int) -> Value:
            return (rows + node)[lane * nodes].cast("zext", INT)

        def terms(index: Value, node: Value, lane: Value | int) -> list[tuple[Pointer, Value]]:
            target = Pointer(field, vector.element) + index * components
            values = ((slot + node * vector.width)[lane] for slot in slots)
            return [(target + c, value) for c, value in zip(chosen, values, strict=True)]

        def add(pairs: Sequence[tuple[Pointer, Value]]) -> None:
            for place, value in pairs:
                place.add(value)

        def directly() -> None:
            with code.loop(nodes) as node:
                for lane in range(vector.width):
                    add(terms(index_at(node, lane), node, lane))

        def carefully() -> None:
            with code.loop(nodes) as node, code.loop(vector.width, done) as lane:
                pairs = terms(index := index_at(node, lane), node, lane)
                defer = lambda: [_defer(Pointer(ledger, POINTER), *pair) for pair in pairs]
                code.branch((index - first).compare("ult", owned), lambda: add(pairs), defer)

        farthest = _farthest(code, rows, nodes * vector.width, first)
        code.branch(farthest.compare("ult", owned) & done.compare("eq", 0), directly, carefully)

    types = POINTER, INT, POINTER, INT, INT, INT, POINTER, *[POINTER] * len(chosen)
    return routine("scatter", types, body)


def _farthest(code: Code, rows: Pointer, count: int, first: Value) -> Value:
    """Return how far a group's nodes lie beyond `first`, where those before it wrap around."""
    farthest, start = code.local(Type("i32", _INDICES_AT_ONCE), 1), first.cast("trunc", INT32)
    farthest.store(0)

    def compare(piece: Pointer) -> None:
        so_far = farthest.of(piece.element)
        so_far.store(so_far[0].intrinsic("umax", piece[0] - start.splat(piece.element.width)))

    _in_pieces(code, count, compare, rows)
    largest = code.external(
        f"llvm.vector.reduce.umax.{farthest.element.suffix}", INT32, farthest[0]
    )
    return largest.cast("zext", INT)


@functools.cache
def settlement(scalar: Type) -> Routine:
    """Return (ledger), which adds the entries from the ledger's second address to its first."""

    def body(code: Code, address: Value) -> None:
        end, start = Pointer(address, POINTER)[0], Pointer(address, POINTER)[1]
        count = (end.cast("ptrtoint", INT) - start.cast("ptrtoint", INT)) // DEFERRED_BYTES

        def add_all() -> None:
            with code.loop(count) as i:
                entry = Pointer(start, POINTER) + 2 * i
                Pointer(entry[0], scalar).add((entry + 1).of(scalar)[0])

        code.unless(count.compare("eq", 0), add_all)

    return routine("settle", [POINTER], body)


def along(
    vector: Type, matrix: np.ndarray, extents: Sequence[int], axis: int, adds: bool
) -> Routine:
    """Return the contraction along one direction of a grid with these extents, x first."""
    inner, outer = math.prod(extents[:axis]), math.prod(extents[axis + 1 :])
    return contraction(vector, tuple(map(tuple, matrix.tolist())), inner, outer, adds)
