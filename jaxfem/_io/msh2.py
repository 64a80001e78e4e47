"""The sections of MSH 2.2, where each element carries its own type and group."""

import functools
from collections.abc import Iterator

import numpy as np

from .gmsh_elements import shape_of
from .msh_sections import Numbers, damaged


def nodes(numbers: Numbers) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield numbers.tagged_points(numbers.count_line())
    numbers.finish()


def elements(numbers: Numbers) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each type: its number, rows of a tag and nodes, and each row's group (0 for none)."""
    total = numbers.count_line()
    values = numbers.rest("int")
    runs = np.array(list(_runs(memoryview(values), numbers.binary)), int).reshape(-1, 5)
    if runs[:, 1].sum() != total:
        raise damaged("Elements", f"it gives a count of {total}, but holds {runs[:, 1].sum()}")
    within = np.arange(total) - np.repeat(np.cumsum(runs[:, 1]) - runs[:, 1], runs[:, 1])
    types, _, tags, starts, lengths = np.repeat(runs, runs[:, 1], axis=0).T
    starts = starts + within * lengths
    for element_type in np.unique(types).tolist():
        chosen, size = types == element_type, shape_of(element_type).num_nodes
        start, first_node = starts[chosen], (starts + lengths)[chosen] - size
        rows = values[np.c_[start, first_node[:, None] + np.arange(size)]]
        yield element_type, rows, abs(values[first_node - tags[chosen]]) * (tags[chosen] > 0)


def _runs(values: memoryview, binary: bool) -> Iterator[tuple[int, ...]]:
    """The type, count, number of tags, start and row length of each run of like elements."""
    size = functools.cache(lambda element_type: shape_of(element_type).num_nodes)
    position = 0
    while position + 3 <= len(values):
        first, second, tags = values[position : position + 3]
        if binary:
            element_type, count, start, head = first, second, position + 3, 1
        else:
            element_type, count, start, head = second, 1, position, 3
        length = head + tags + size(element_type)
        position = start + count * length
        if min(count, tags) < 0 or position > len(values):
            place = f"a block gives a count of {count}" if binary else f"element {first} is cut"
            raise damaged("Elements", f"{place}, and needs more numbers than it holds")
        yield element_type, count, tags, start, length
    if position != len(values):
        raise damaged("Elements", "it holds more than its counts say")
