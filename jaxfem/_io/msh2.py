"""Read the sections of MSH 2.2, where each element carries its own type and physical group."""

from collections.abc import Iterator

import numpy as np

from .._mesh import first_alike
from .blocks import rows_by_tag
from .msh_sections import Elements, MshFile, SectionReader, damaged
from .node_orders import gmsh_element, unsupported


def nodes(file: MshFile) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for numbers in file.numbers("Nodes"):
        yield numbers.tagged_points(numbers.count_line())
        numbers.finish()


def elements(file: MshFile) -> Iterator[Elements]:
    for numbers in file.numbers("Elements"):
        for element_type, rows, physical in _by_type(numbers):
            element = gmsh_element(element_type)
            assert element
            places, groups = np.arange(len(rows)), rows_by_tag(physical)
            if len(groups) > 1:  # an element is listed again for each further group
                (first,) = first_alike(rows[:, 1 : 1 + len(element.corners)])
                kept, places = np.unique(first, return_inverse=True)
                rows = rows[kept]
            yield element, rows, {tag: places[own] for tag, own in groups.items() if tag}


def _by_type(numbers: SectionReader) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each type's number, its rows of a tag and nodes, and their groups (0 for none)."""
    total = numbers.count_line()
    values = numbers.rest("int")
    runs: np.ndarray = np.fromiter(_runs(memoryview(values), numbers.binary), np.dtype("6i8"))
    counts = runs[:, 0]
    if counts.sum() != total:
        raise damaged("Elements", f"it gives a count of {total}, but holds {counts.sum()}")
    numbers.finish()
    _, types, sizes, tags, starts, lengths = np.repeat(runs, counts, axis=0).T
    starts = starts + lengths * (np.arange(total) - np.repeat(np.cumsum(counts) - counts, counts))
    first_nodes = starts + lengths - sizes
    physical = abs(values[first_nodes - tags]) * (tags > 0)
    for element_type, own in rows_by_tag(types).items():
        places = np.c_[starts[own], first_nodes[own, None] + np.arange(sizes[own[0]])]
        yield element_type, values[places], physical[own]


def _runs(values: memoryview, binary: bool) -> Iterator[tuple[int, ...]]:
    """Yield the count, type, nodes, tags, start and row length of each run of like elements."""
    position = 0
    while position + 3 < len(values):
        first, second, tags = values[position : position + 3]
        if binary:
            element_type, count, start, head = first, second, position + 3, 1
        else:
            element_type, count, start, head = second, 1, position, 3
        if not (element := gmsh_element(element_type)):
            raise unsupported(element_type, values[start])
        length = head + tags + element.num_nodes
        position = start + count * length
        if count < 0 or tags < 0 or position > len(values):
            fault = f"the counts at element {values[start]} ask for more than it holds"
            raise damaged("Elements", fault)
        yield count, element_type, element.num_nodes, tags, start, length
    if position != len(values):
        raise damaged("Elements", "it holds more than its counts say")
