"""Cells are partitioned between devices by recursive coordinate bisection, and nodes follow."""

import numpy as np

from .._basis import lattice
from .._devices import Devices
from .forest import Forest
from .layout import Layout
from .numbering import Numbering, number_nodes

_TILT = 1e-3  # of a cutting plane, so that a layer of cells is cut along a line too


def cell_layout(forest: Forest, devices: Devices) -> Layout:
    """Return the layout that splits the cells into compact parts of equal size."""
    if not devices:
        return Layout.whole(forest.num_cells)
    if forest.num_cells < devices.count:
        raise ValueError(
            f"A mesh of {forest.num_cells} cells cannot be split between {devices.count} devices. "
            "Refine it, or pass fewer devices."
        )
    return forest.cached(("cells", devices), lambda: Layout(devices, _parts(forest, devices.count)))


def _centres(forest: Forest) -> np.ndarray:
    """Return the cells' centres as if the root cells were straight, whatever the transform."""
    bits, count = lattice(*[2] * forest.dim), forest.levels[0].size
    roots, xi, centres = np.arange(count), np.full((count, forest.dim), 0.5), []
    for depth, split in enumerate(forest.split):
        cells, at = roots[~split], xi[~split]
        shares = (np.where(corner, at, 1 - at).prod(1, keepdims=True) for corner in bits)
        centres.append(sum(share * forest.outline[cells, i] for i, share in enumerate(shares)))
        roots = roots[split].repeat(len(bits))
        xi = (xi[split, None] + (bits - 0.5) / 2 ** (depth + 1)).reshape(-1, forest.dim)
    return np.concatenate(centres)


def _parts(forest: Forest, count: int) -> np.ndarray:
    """Return each cell's part. Each cut is across the axis that shares the fewest vertices."""
    centres, vertices = _centres(forest), number_nodes(forest, 1).cell_nodes
    keys = [sum(_TILT**i * x for i, x in enumerate(np.roll(centres.T, -a, 0))) for a in range(3)]
    starts = np.arange(count + 1) * len(centres) // count
    parts, total = np.zeros(len(centres), np.int32), vertices.max() + 1

    def shared(halves: list[np.ndarray]) -> int:
        touched = np.zeros((2, total), bool)
        touched[0, vertices[halves[0]]] = touched[1, vertices[halves[1]]] = True
        return int(touched.all(0).sum())

    def cut(cells: np.ndarray, first: int, end: int) -> None:
        if end - first == 1:
            parts[cells] = first
            return
        middle = (first + end) // 2
        along = lambda key: cells[np.argsort(np.take(key, cells), kind="stable")]
        halves = lambda key: np.split(along(key), [starts[middle] - starts[first]])
        lower, upper = min(map(halves, keys[: forest.dim]), key=shared)
        cut(lower, first, middle)
        cut(upper, middle, end)

    cut(np.arange(len(centres)), 0, count)
    return parts


def place_nodes(forest: Forest, degree: int, devices: Devices) -> tuple[Numbering, Layout]:
    """Return the numbering in rows of split arrays, and the layout of the unknown nodes."""
    whole = number_nodes(forest, degree)
    if not devices:
        return whole, Layout.whole(whole.count)
    cells = cell_layout(forest, devices)
    return forest.cached(("nodes", degree, devices), lambda: _place_nodes(whole, cells))


def _place_nodes(whole: Numbering, cells: Layout) -> tuple[Numbering, Layout]:
    """Give each node to the part of its first cell."""
    per_cell, devices = whole.cell_nodes.shape[1], cells.devices
    cell, within = np.divmod(whole.owners, per_cell)
    free, tied = (Layout(devices, parts) for parts in np.split(cells.parts[cell], [whole.count]))
    rows = np.concatenate([free.rows, free.size + tied.rows])
    # Padding lies at the first node of its own part.
    firsts = np.arange(devices.count) * cells.width * per_cell
    owners = np.concatenate([firsts.repeat(free.width), firsts.repeat(tied.width)])
    owners[rows] = cells.rows[cell].astype(int) * per_cell + within
    table, hanging = rows[cells.arranged(whole.cell_nodes)], tied.matrix(whole.hanging, free)
    return Numbering(table, free.size, hanging, owners), free
