"""Hold the blocks of elements that every reader returns, and group their faces and cells."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._mesh import Element, first_alike
from .node_orders import linear_face, sides

_MOST_REGIONS = 1000  # from one array of tags


class ElementBlock(NamedTuple):
    """A block holds elements of one type, and the named groups among them."""

    element: Element
    nodes: np.ndarray  # indices of points (elements, nodes), in the element's order
    labels: np.ndarray  # what the file calls the elements
    groups: Mapping[str, np.ndarray | slice]  # the rows that each name holds

    @property
    def corners(self) -> np.ndarray:
        return self.nodes[:, : len(self.element.corners)]

    def named(self, name: str) -> "ElementBlock":
        """Return the block with all its elements in the one group `name`."""
        return self._replace(groups={name: slice(None)})

    def with_sets(self, sets: Mapping[str, np.ndarray]) -> "ElementBlock":
        """Return the block with a group for each set of labels, some of which it may lack."""
        order, groups = np.argsort(self.labels), {}
        ordered = self.labels[order]
        for name, members in sets.items():
            places = np.searchsorted(ordered[:-1], members)
            groups[name] = order[places[ordered[places] == members]]
        return self._replace(groups=groups)

    def side(self, corners: list[int], rows: np.ndarray | slice = slice(None)) -> "ElementBlock":
        """Return the faces that have these corners of the elements in `rows`."""
        face = linear_face(len(corners))
        return ElementBlock(face, self.nodes[rows][:, corners], self.labels[rows], {})


RawMesh = tuple[np.ndarray, list[ElementBlock]]  # the points, and the elements of all dimensions


def checked_points(points: ArrayLike) -> np.ndarray:
    """Return the points as floats of shape (count, dim), and refuse NaN or huge ones."""
    x = np.asarray(points, float)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or not 1 <= x.shape[1] <= 3 or not len(x):
        raise ValueError(f"points must have shape (count, dim), with dim up to 3, not {x.shape}.")
    if len(bad := np.flatnonzero(~(abs(x) < 1e30).all(1))):
        raise ValueError(f"Point {bad[0]} has a coordinate that is NaN or huge.")
    return x


def indexed_block(
    element: Element, nodes: np.ndarray, labels: np.ndarray, count: int
) -> ElementBlock:
    """Return a block without groups, having checked that its nodes are below `count`."""
    if len(bad := np.argwhere((nodes < 0) | (nodes >= count))):
        raise ValueError(
            f"Element {labels[bad[0, 0]]} uses point {nodes[tuple(bad[0])]}, but the points are "
            f"numbered from 0 to {count - 1}."
        )
    return ElementBlock(element, nodes.astype(int), labels, {})


def indices_of(wanted: ArrayLike, tags: np.ndarray, what: str) -> np.ndarray:
    """Return the index in `tags` of each `wanted` number. Errors call the items `what`."""
    order, wanted = np.argsort(tags), np.asarray(wanted, int)
    if len(twice := tags[order[1:]][np.diff(tags[order]) == 0]):
        raise ValueError(f"It defines {what} {twice[0]} twice.")
    if len(missing := wanted[~np.isin(wanted, tags)]):
        raise ValueError(f"It uses {what} {missing[0]}, but does not define it.")
    return order[np.searchsorted(tags[order], wanted)]


def rows_by_tag(tags: np.ndarray) -> dict[int, np.ndarray]:
    """Return the indices at which each distinct tag occurs, in the order of the tags."""
    order = np.argsort(tags, kind="stable")
    values, starts = np.unique(tags[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts)[1:], strict=True))


def top_dimension(blocks: list[ElementBlock]) -> int:
    """Return the dimension of the cells, which is the highest among the elements."""
    return max((block.element.dim for block in blocks if len(block.nodes)), default=0)


def grouped_by_tags(
    blocks: list[ElementBlock], data: list[dict[str, np.ndarray]]
) -> list[ElementBlock]:
    """Group the faces and cells by their tags. `data` has each block's arrays of integers."""
    dim, grouped = top_dimension(blocks), []
    of_cells = [own for block, own in zip(blocks, data, strict=True) if block.element.dim == dim]
    joined = lambda name: np.concatenate([own[name] for own in of_cells if name in own])
    of_regions = {name for name in set().union(*of_cells) if _marks_regions(joined(name))}
    for block, arrays in zip(blocks, data, strict=True):
        names = [name for name in ("gmsh:physical", "cell_tags") if name in arrays][:1] or arrays
        is_cell = block.element.dim == dim
        groups = {
            f"{name} {tag}" if len(names) > 1 else str(tag): rows
            for name in names
            if (name in of_regions if is_cell else block.element.dim == dim - 1)
            for tag, rows in rows_by_tag(arrays[name]).items()
            if tag > 0 or (is_cell and tag == 0)  # many programs count materials from 0
        }
        grouped.append(block._replace(groups=groups))
    return grouped


def _marks_regions(tags: np.ndarray) -> bool:
    """Tell the tags of regions from an array that is unset, or that numbers the cells."""
    count = 1 + np.count_nonzero(np.diff(np.sort(tags)))
    return bool((tags > 0).any() and count <= np.clip(len(tags) // 2, 10, _MOST_REGIONS))


def faces_of_point_sets(sets: Mapping[str, Any], blocks: list[ElementBlock]) -> list[ElementBlock]:
    """Return the sides whose corners all lie in a node set, unless faces have its name already."""
    dim, faces = top_dimension(blocks), []
    taken = {name for block in blocks if block.element.dim == dim - 1 for name in block.groups}
    cells = [block for block in blocks if block.element.dim == dim > 0]
    for name, members in sets.items():
        inside = [np.isin(block.nodes, members) for block in cells]
        if name in taken or all(own.all() for own in inside):
            continue
        for block, own in zip(cells, inside, strict=True):
            for corners in sides(block.element.shape):
                faces.append(block.side(corners, own[:, corners].all(1)).named(name))
    return faces


def sides_of(cells: list[ElementBlock]) -> list[ElementBlock]:
    """Return all sides of the cells, in one block for each local side."""
    return [block.side(corners) for block in cells for corners in sides(block.element.shape)]


def count_matches(faces: list[ElementBlock], among: list[ElementBlock]) -> np.ndarray:
    """Count, for each of the `faces`, the elements in `among` that have the same corners."""
    pad = lambda rows: np.pad(rows, [(0, 0), (0, 4 - rows.shape[1])], constant_values=-1)
    stack = lambda blocks: np.vstack([np.zeros((0, 4), int), *(pad(b.corners) for b in blocks)])
    listed, wanted = first_alike(stack(among), stack(faces))
    return np.bincount(listed, minlength=len(listed) + len(wanted))[wanted]
