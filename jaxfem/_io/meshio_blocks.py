"""The blocks and groups of a mesh that meshio has read."""

from typing import Any

import numpy as np

from .arrays import checked_block
from .blocks import Parts, checked_points, faces_of_point_sets, numbered_groups


def blocks_of(source: Any) -> Parts:
    """Elements are labelled by their place in the file, from 0."""
    points, blocks, start = checked_points(source.points), [], 0
    dim = max(cells.dim for cells in source.cells if len(cells))
    for index, cells in enumerate(source.cells):
        if len(cells) and cells.dim >= dim - 1:
            labels = start + np.arange(len(cells))
            block = checked_block(cells.type, cells.data, labels, len(points))
            blocks.append(block._replace(groups=_groups(source, index) if cells.dim < dim else {}))
        start += len(cells)
    return points, blocks + faces_of_point_sets(source.point_sets, blocks)


def _groups(source: Any, index: int) -> dict[str, np.ndarray]:
    """The named sets in a block, and those that its integer data give by number."""
    count = len(source.cells[index])
    tags = {name: arrays[index].ravel() for name, arrays in source.cell_data.items()}
    tags = {name: own for name, own in tags.items() if own.dtype.kind in "iu" and len(own) == count}
    groups = numbered_groups(tags)
    for name, rows in source.cell_sets.items():
        if index < len(rows) and rows[index] is not None and len(rows[index]):
            groups[name] = np.asarray(rows[index], int)
    return groups
