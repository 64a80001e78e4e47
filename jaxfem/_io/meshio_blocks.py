"""The blocks and groups of a mesh that meshio has read."""

from typing import Any

import numpy as np

from .arrays import checked_block
from .blocks import Parts, checked_points, faces_of_point_sets, grouped_by_tags


def blocks_of(source: Any, file_format: str) -> Parts:
    """Elements are labelled by their place in the file, from 0."""
    points, blocks, tags, sets, start = checked_points(source.points), [], [], [], 0
    dim = max(cells.dim for cells in source.cells if len(cells))
    for index, cells in enumerate(source.cells):
        if len(cells) and cells.dim >= dim - 1:
            labels = start + np.arange(len(cells))
            blocks.append(checked_block(cells.type, cells.data, labels, len(points)))
            tags.append(_tags(source, index))
            # meshio counts the members of FLAC3D's sets through all blocks, and others within each.
            sets.append(_sets(source, index, start if file_format == "flac3d" else 0))
        start += len(cells)
    blocks = [
        block._replace(groups={**block.groups, **own})
        for block, own in zip(grouped_by_tags(blocks, tags), sets, strict=True)
    ]
    return points, blocks + faces_of_point_sets(source.point_sets, blocks)


def _tags(source: Any, index: int) -> dict[str, np.ndarray]:
    """Return the arrays that have one integer for each element of a block."""
    count = len(source.cells[index])
    tags = {name: arrays[index].ravel() for name, arrays in source.cell_data.items()}
    return {name: own for name, own in tags.items() if own.dtype.kind in "iu" and len(own) == count}


def _sets(source: Any, index: int, first: int) -> dict[str, np.ndarray]:
    """Return the rows of a block that each named set holds. Its first row is called `first`."""
    return {
        name: np.asarray(rows[index], int) - first
        for name, rows in source.cell_sets.items()
        if index < len(rows) and rows[index] is not None and len(rows[index])
    }
