"""The blocks and groups of a mesh that meshio has read."""

from typing import Any

import numpy as np

from .arrays import checked_block, checked_points
from .assembly import Block, rows_by_tag
from .node_orders import sides


def blocks_of(source: Any) -> tuple[np.ndarray, list[Block]]:
    """Elements are labelled by their place in the file, from 0."""
    points, blocks, start = checked_points(source.points), [], 0
    dim = max(cells.dim for cells in source.cells if len(cells))
    masks = _masks(source, dim)
    for index, cells in enumerate(source.cells):
        if len(cells) and cells.dim >= dim - 1:
            labels = start + np.arange(len(cells))
            block = checked_block(cells.type, cells.data, labels, len(points))
            if cells.dim < dim:
                masked = {name: np.flatnonzero(source.cell_data[name][index]) for name in masks}
                block = block._replace(groups=masked or _groups(source, index))
            blocks.append(block)
        start += len(cells)
    return points, blocks + _faces_of_point_sets(source.point_sets, blocks, len(points))


def _masks(source: Any, dim: int) -> list[str]:
    """The arrays of bytes that are 1 on some faces and 0 elsewhere, as `write_vtu` writes them."""
    limits = [cells.dim < dim for cells in source.cells]
    is_mask = lambda array, limit: array.dtype == np.uint8 and array.max(initial=0) <= limit
    return [name for name, parts in source.cell_data.items() if all(map(is_mask, parts, limits))]


def _groups(source: Any, index: int) -> dict[str, np.ndarray]:
    """The named sets in a block, and those that its integer data give by number."""
    count = len(source.cells[index])
    tags = {name: arrays[index].ravel() for name, arrays in source.cell_data.items()}
    tags = {name: own for name, own in tags.items() if own.dtype.kind in "iu" and len(own) == count}
    for name in tags.keys() & {"gmsh:physical", "cell_tags"}:
        tags = {name: tags[name]}
    families = getattr(source, "cell_tags", {})  # MED gives each tag a list of names
    groups: dict[str, list[np.ndarray]] = {}
    for array, values in tags.items():
        for tag, rows in rows_by_tag(values).items():
            number = f"{array} {tag}" if len(tags) > 1 else str(tag)
            for name in families.get(tag, [number] if tag > 0 else []):
                groups.setdefault(name, []).append(rows)
    for name, rows in source.cell_sets.items():
        if index < len(rows) and rows[index] is not None and len(rows[index]):
            groups.setdefault(name, []).append(np.asarray(rows[index], int))
    return {name: np.concatenate(parts) for name, parts in groups.items()}


def _faces_of_point_sets(sets: dict[str, Any], blocks: list[Block], count: int) -> list[Block]:
    """The sides of cells whose corners all lie in a set, unless a group of faces has its name."""
    dim, faces = max(block.element.dim for block in blocks), []
    taken = {name for block in blocks if block.element.dim == dim - 1 for name in block.groups}
    for name, members in sets.items():
        inside = np.isin(np.arange(count), members)
        if name in taken or inside.all():
            continue
        for element, nodes, labels, _ in blocks:
            for side, corners in sides(element.shape) if element.dim == dim else ():
                rows = inside[nodes[:, corners]].all(1)
                groups = {name: slice(None)}
                faces.append(Block(side, nodes[rows][:, corners], labels[rows], groups))
    return faces
