"""A forest of quadtrees or octrees records how cells were split from a conforming root mesh.

A cell's corners and children are numbered by bits, x lowest. Its side 2a + b is where
coordinate a is at its lower (b = 0) or upper (b = 1) end.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import scipy
from numpy.typing import ArrayLike

from .._basis import lattice

T = TypeVar("T")


def digest(arrays: Iterable[ArrayLike]) -> bytes:
    """Hash the types, shapes and contents of some arrays."""
    hashed = hashlib.sha256()
    for array in map(np.ascontiguousarray, arrays):
        hashed.update(f"{array.dtype}{array.shape}".encode())
        hashed.update(array.reshape(-1).data)
    return hashed.digest()


@functools.cache
def side_corners(dim: int) -> np.ndarray:
    """Return the corners of each side, shaped (sides, corners of a side)."""
    bits = lattice(*[2] * dim)
    return np.array([np.flatnonzero(bits[:, side // 2] == side % 2) for side in range(2 * dim)])


@functools.cache
def side_nodes(dim: int, degree: int) -> np.ndarray:
    """Return whether each node of a cell lies on each side, shaped (sides, nodes)."""
    index = lattice(*[degree + 1] * dim)
    return np.array([index[:, side // 2] == side % 2 * degree for side in range(2 * dim)])


def on_faces(by_node: Any, faces: np.ndarray, dim: int, degree: int) -> Any:
    """Restrict an array (cells, nodes of a cell, ...) to (faces, nodes of a face, ...)."""
    cells, sides = np.divmod(faces, 2 * dim)
    within = np.nonzero(side_nodes(dim, degree))[1].reshape(2 * dim, -1)
    return by_node[cells[:, None], within[sides]]


def corner_nodes(dim: int, degree: int) -> np.ndarray:
    """Return the indices of a cell's corners among its nodes."""
    return lattice(*[2] * dim) @ (degree * (degree + 1) ** np.arange(dim))


class Links(NamedTuple):
    """A link is an interior face, with the two cells that share the whole of it."""

    cells: np.ndarray  # (links, 2)
    corners: np.ndarray  # (links, 2, corners of a face): the face in each cell, in matched order
    wraps: np.ndarray  # (links,) whether the link crosses a periodic boundary

    def select(self, mask: np.ndarray) -> "Links":
        return Links(*(array[mask] for array in self))


def join_links(parts: list[Links]) -> Links:
    """Concatenate several sets of links."""
    return Links(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def aligned_links(lower: np.ndarray, upper: np.ndarray, dim: int, axis: int, wraps: bool) -> Links:
    """Link cells of the same orientation that follow each other along `axis`."""
    corners = side_corners(dim)[[2 * axis + 1, 2 * axis]].astype(np.int8)
    count = lower.size
    cells = np.stack([lower.ravel(), upper.ravel()], 1)
    return Links(cells, np.tile(corners, (count, 1, 1)), np.full(count, wraps))


@dataclasses.dataclass(frozen=True, eq=False)
class RefinementLevel:
    """A level holds all cells of one depth, active or not. They conform to each other."""

    dim: int
    size: int
    links: Links
    hanging: np.ndarray  # (cells, sides) faces towards a coarser cell, which carry hanging nodes
    seams: np.ndarray  # (cells, sides) faces on a periodic boundary

    def linked_sides(self, links: Links) -> np.ndarray:
        """Mark the sides (cells, sides) that these links join."""
        mask = np.zeros((self.size, 2 * self.dim), bool)
        mask[links.cells, _link_sides(links, self.dim)] = True
        return mask

    def number(self, degree: int, periodic: bool = True) -> np.ndarray:
        """Number the nodes (cells, nodes) by first appearance, sharing them across links."""
        links = self.links if periodic else self.links.select(~self.links.wraps)
        per_cell = (degree + 1) ** self.dim
        total = self.size * per_cell
        if total >= 2**31:  # the limit of SciPy's graphs
            raise ValueError(
                f"{self.size:,} cells with {per_cell} nodes each are too many: the product must be "
                "below 2³¹. Use fewer cells, or a lower degree."
            )
        # A node's place in its cell is linear in its position, so three corners span a face.
        place = (lattice(*[2] * self.dim) @ (degree + 1) ** np.arange(self.dim)).astype(np.int32)
        origin = place[links.corners[..., :1]]
        slots = links.cells[..., None].astype(np.int32) * per_cell + origin * degree
        for axis, steps in enumerate(lattice(*[degree + 1] * (self.dim - 1)).T.astype(np.int32)):
            slots = slots + (place[links.corners[..., 2**axis, None]] - origin) * steps
        ends = slots[:, 0].ravel(), slots[:, 1].ravel()
        graph = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), shape=(total, total))
        _, numbers = scipy.sparse.csgraph.connected_components(graph, directed=False)
        return numbers.reshape(self.size, per_cell)

    def children(self, split: np.ndarray) -> "RefinementLevel":
        """Return the next level: the children of the cells that `split` marks, in their order."""
        dim, num_children = self.dim, 2**self.dim
        first = (np.cumsum(split) - 1) * num_children
        shared = self.links.select(split[self.links.cells].all(1))
        parts = [
            shared._replace(cells=first[shared.cells] + shared.corners[..., corner])
            for corner in range(num_children // 2)
        ]
        for axis in range(dim):
            lower, upper = (first[split, None] + side_corners(dim)[2 * axis + b] for b in (0, 1))
            parts.append(aligned_links(lower, upper, dim, axis, wraps=False))
        unmatched = self.linked_sides(self.links) & ~self.linked_sides(shared)
        hanging, seams = (
            (mask[split, None] & side_nodes(dim, 1).T).reshape(-1, 2 * dim)
            for mask in (self.hanging | unmatched, self.seams)
        )
        return RefinementLevel(dim, len(hanging), join_links(parts), hanging, seams)


def _link_sides(links: Links, dim: int) -> np.ndarray:
    """Return the side of each cell of each link, from the one bit that its corners share."""
    first, last = links.corners[..., 0], links.corners[..., -1]
    axis = ((2**dim - 1) ^ first ^ last) // 2
    return 2 * axis + (first >> axis & 1)


def root_level(dim: int, size: int, links: Links) -> RefinementLevel:
    """Return the level of an unrefined mesh with `size` cells."""
    none = np.zeros((size, 2 * dim), bool)
    level = RefinementLevel(dim, size, links, none, none)
    return dataclasses.replace(level, seams=level.linked_sides(links.select(links.wraps)))


class Descent(NamedTuple):
    """A descent says where each cell of a finer mesh lies in a coarser one."""

    source: np.ndarray  # (cells,) the coarser cell
    child: np.ndarray  # (cells,) which of its children, or -1 for the whole of it


@dataclasses.dataclass(frozen=True, eq=False)
class Forest:
    """A forest holds the refinement levels. The active cells are those left unsplit.

    The mesh numbers its active cells level by level. Forests are equal if their root meshes were
    built alike, and then split alike.
    """

    levels: tuple[RefinementLevel, ...] = dataclasses.field(repr=False)
    split: tuple[np.ndarray, ...] = dataclasses.field(repr=False)  # a mask for each level
    outline: np.ndarray = dataclasses.field(repr=False)  # the root cells' corners, to partition by
    origin: bytes = dataclasses.field(repr=False)  # a digest of the root mesh as it was built
    # Whether float64 was on when the root mesh was built.
    x64: bool = dataclasses.field(default_factory=lambda: jax.config.read("jax_enable_x64"))
    _derived: dict = dataclasses.field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return f"Forest({self.num_cells} cells, {len(self.levels)} levels)"

    @functools.cached_property
    def _key(self) -> Hashable:
        return self.origin, digest(self.split), self.x64

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Forest) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @classmethod
    def from_root(
        cls, root: RefinementLevel, corners: np.ndarray, *identity: ArrayLike
    ) -> "Forest":
        """Start a forest. `identity` is whatever else tells its mesh from others, for probes."""
        outline = np.empty(corners.shape, np.float32)
        np.subtract(corners, corners[0, 0], out=outline, casting="unsafe")
        origin = digest([*root.links, corners, *identity])
        return cls((root,), (np.zeros(root.size, bool),), outline, origin)

    def _with(self, levels: tuple[RefinementLevel, ...], split: tuple[np.ndarray, ...]) -> "Forest":
        return Forest(levels, split, self.outline, self.origin, self.x64)

    def cached(self, key: Hashable, derive: Callable[[], T]) -> T:
        """Return `derive()`, which depends on the topology alone and is computed once."""
        if key not in self._derived:
            self._derived[key] = derive()
        return self._derived[key]

    @property
    def dim(self) -> int:
        return self.levels[0].dim

    @functools.cached_property
    def num_cells(self) -> int:
        return sum(int((~mask).sum()) for mask in self.split)

    @property
    def depths(self) -> np.ndarray:
        """Return the level of each active cell."""
        return np.repeat(np.arange(len(self.split)), [(~mask).sum() for mask in self.split])

    @functools.cached_property
    def outer(self) -> np.ndarray:
        """Mark the sides of active cells that are on the boundary, shaped (cells, sides)."""
        masks = [~(level.linked_sides(level.links) | level.hanging) for level in self.levels]
        return np.concatenate([m[~split] for m, split in zip(masks, self.split, strict=True)])

    def cell_numbers(self) -> list[np.ndarray]:
        """Return, for each level, the mesh's number of each active cell."""
        numbers = np.cumsum(~np.concatenate(self.split)) - 1
        return np.split(numbers, np.cumsum([level.size for level in self.levels])[:-1])

    def _balanced(self, marked: np.ndarray) -> list[np.ndarray]:
        """Return each level's split mask, extended to keep the 2:1 balance across vertices."""
        num_children, numbers = 2**self.dim, self.cell_numbers()
        split = [old | marked[number] for old, number in zip(self.split, numbers, strict=True)]
        for depth in range(len(split) - 1, 0, -1):
            if not split[depth - 1].all():
                vertices = self.levels[depth - 1].number(1)
                # A child touches only the cells around the corner that it shares with its parent.
                touched = vertices[self.split[depth - 1]][split[depth].reshape(-1, num_children)]
                split[depth - 1] |= np.isin(vertices, touched).any(1)
        return split

    def refine(self, marked: np.ndarray) -> tuple["Forest", Descent]:
        """Split the marked cells, and any more that the 2:1 balance needs."""
        num_children, wanted, numbers = 2**self.dim, self._balanced(marked), self.cell_numbers()
        level, levels, splits, sources, children = self.levels[0], [], [], [], []
        old = np.arange(level.size)  # each cell's index in the old level, or -1 if it is new
        parent = old
        for depth in range(len(self.levels) + 1):
            kept, split = old >= 0, np.zeros(level.size, bool)
            source = parent.copy()
            if kept.any():
                split[kept], source[kept] = wanted[depth][old[kept]], numbers[depth][old[kept]]
            levels.append(level)
            splits.append(split)
            sources.append(source[~split])
            children.append(np.where(kept, -1, np.arange(level.size) % num_children)[~split])
            if not split.any():
                break
            before = self.split[depth]
            first = np.where(before, np.cumsum(before) - 1, -1)[old[split]] * num_children
            old = (first[:, None] + np.arange(num_children)).ravel()
            level, parent = level.children(split), np.repeat(source[split], num_children)
        descent = Descent(np.concatenate(sources), np.concatenate(children))
        return self._with(tuple(levels), tuple(splits)), descent

    def coarsen(self) -> tuple["Forest", Descent]:
        """Return the forest without its deepest level, and where this one's cells lie in it."""
        num_children, parents = 2**self.dim, self.split[-2]
        split = *self.split[:-2], np.zeros_like(parents)
        coarse = self._with(self.levels[:-1], split)
        numbers = coarse.cell_numbers()
        kept = np.concatenate([n[~s] for n, s in zip(numbers, self.split, strict=False)])
        merged = np.repeat(numbers[-1][parents], num_children)
        child = np.r_[np.full(len(kept), -1), np.arange(len(merged)) % num_children]
        return coarse, Descent(np.r_[kept, merged], child)
