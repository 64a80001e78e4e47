"""Blocks of elements, which the reader of each format gives, and the faces that sets name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._mesh.connectivity import first_alike
from .._mesh.elements import Element
from .node_orders import linear_face, sides


class Block(NamedTuple):
    """Elements of one type."""

    element: Element
    nodes: np.ndarray  # indices of points (elements, nodes), in the element's order
    labels: np.ndarray  # what the file calls the elements
    groups: Mapping[str, np.ndarray | slice]  # the rows that each name holds

    @property
    def corners(self) -> np.ndarray:
        return self.nodes[:, : len(self.element.corners)]

    def named(self, name: str) -> "Block":
        return self._replace(groups={name: slice(None)})

    def side(self, corners: list[int], rows: np.ndarray | slice = slice(None)) -> "Block":
        """The faces that have these corners of the elements in `rows`."""
        return Block(linear_face(len(corners)), self.nodes[rows][:, corners], self.labels[rows], {})


Parts = tuple[np.ndarray, list[Block]]  # the points, and the elements of all dimensions


def checked_points(points: ArrayLike) -> np.ndarray:
    x = np.asarray(points, float)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or not 1 <= x.shape[1] <= 3 or not len(x):
        raise ValueError(f"points must have shape (count, dim), with dim up to 3, not {x.shape}.")
    if len(bad := np.flatnonzero(~(abs(x) < 1e30).all(1))):
        raise ValueError(f"Point {bad[0]} has a coordinate that is NaN or huge.")
    return x


def indexed_block(element: Element, nodes: np.ndarray, labels: np.ndarray, count: int) -> Block:
    """Elements whose nodes are indices among `count` points."""
    if len(bad := np.argwhere((nodes < 0) | (nodes >= count))):
        raise ValueError(
            f"Element {labels[bad[0, 0]]} uses point {nodes[tuple(bad[0])]}, but the points are "
            f"numbered from 0 to {count - 1}."
        )
    return Block(element, nodes.astype(int), labels, {})


def places_of(wanted: ArrayLike, tags: np.ndarray, what: str) -> np.ndarray:
    """Where the `wanted` numbers are among `tags`, which number things of the kind `what`."""
    order, wanted = np.argsort(tags), np.asarray(wanted, int)
    if len(twice := tags[order[1:]][np.diff(tags[order]) == 0]):
        raise ValueError(f"It defines {what} {twice[0]} twice.")
    if len(missing := wanted[~np.isin(wanted, tags)]):
        raise ValueError(f"It uses {what} {missing[0]}, but does not define it.")
    return order[np.searchsorted(tags[order], wanted)]


def rows_by_tag(tags: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(tags, kind="stable")
    values, starts = np.unique(tags[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts)[1:], strict=True))


def numbered_groups(data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The groups that arrays of integers give, each of which has a tag for every element."""
    for name in data.keys() & {"gmsh:physical", "cell_tags"}:
        data = {name: data[name]}
    return {
        f"{array} {tag}" if len(data) > 1 else str(tag): rows
        for array, tags in data.items()
        for tag, rows in rows_by_tag(tags).items()
        if tag > 0
    }


def faces_of_point_sets(sets: Mapping[str, Any], blocks: list[Block]) -> list[Block]:
    """The sides of cells whose corners all lie in a set, unless a group of faces has its name."""
    dim, faces = max((block.element.dim for block in blocks), default=0), []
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


def sides_of(cells: list[Block]) -> list[Block]:
    return [block.side(corners) for block in cells for corners in sides(block.element.shape)]


def times_listed(faces: list[Block], among: list[Block]) -> np.ndarray:
    """For all the faces in turn, how many elements `among` those have the same corners."""
    pad = lambda rows: np.pad(rows, [(0, 0), (0, 4 - rows.shape[1])], constant_values=-1)
    stack = lambda blocks: np.vstack([np.zeros((0, 4), int), *(pad(b.corners) for b in blocks)])
    listed, wanted = first_alike(stack(among), stack(faces))
    return np.bincount(listed, minlength=len(listed) + len(wanted))[wanted]
