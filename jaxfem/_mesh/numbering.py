"""A forest's Gauss–Lobatto nodes get global numbers, and its hanging nodes get constraints."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import scipy

from .._basis import lagrange, lattice, nodes
from .._notices import announced
from .forest import Forest, on_faces, side_nodes


@dataclasses.dataclass(frozen=True, eq=False)
class Numbering:
    """A numbering holds the table from cells to nodes, and the hanging-node constraints.

    Numbers from `count` on belong to hanging nodes, which are not unknowns.
    """

    cell_nodes: np.ndarray  # (cells, nodes of a cell)
    count: int
    hanging: scipy.sparse.csr_array  # (hanging nodes, count): their values, from the other nodes'
    given_owners: np.ndarray | None = None

    @functools.cached_property
    def extension(self) -> scipy.sparse.csr_array:
        """Return the matrix that takes the unknowns to all nodes, hanging ones included."""
        return scipy.sparse.csr_array(
            scipy.sparse.vstack([scipy.sparse.eye_array(self.count), self.hanging])
        )

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """Return a place for each node in the flattened `cell_nodes`, by default its first."""
        return _first_places(self.cell_nodes) if self.given_owners is None else self.given_owners

    def nodes_on(self, faces: np.ndarray, dim: int, degree: int) -> np.ndarray:
        """Return the unknowns that determine a field on `faces`, given as cell * sides + side."""
        touched = np.unique(on_faces(self.cell_nodes, faces, dim, degree))
        parents = self.hanging[touched[touched >= self.count] - self.count].indices
        return np.union1d(touched[touched < self.count], parents)


def _first_places(numbers: np.ndarray) -> np.ndarray:
    places = np.full(numbers.max() + 1, numbers.size)
    np.minimum.at(places, numbers.ravel(), np.arange(numbers.size))
    return places


@functools.cache
def child_tables(degree: int) -> np.ndarray:
    """Return the 1D interpolation matrices to a line's lower half, its upper half, and itself."""
    x = np.array(nodes(degree))
    return lagrange(x, np.array([(x - 1) / 2, (x + 1) / 2, x]))


def inherit(
    parent_nodes: np.ndarray, child: np.ndarray, node: np.ndarray, dim: int, degree: int, size: int
) -> scipy.sparse.csr_array:
    """Return the sparse matrix that interpolates from parent cells to nodes of their children.

    Row i belongs to `node[i]` of the child `child[i]`, where -1 stands for the parent itself.
    """
    position, weights = lattice(*[degree + 1] * dim)[node], np.ones((len(node), 1))
    for axis in range(dim):
        factor = child_tables(degree)[np.where(child < 0, 2, child >> axis & 1), position[:, axis]]
        weights = (factor[:, :, None] * weights[:, None]).reshape(-1, (degree + 1) ** (axis + 1))
    rows, columns = np.nonzero(weights)
    entries = weights[rows, columns], (rows, parent_nodes[rows, columns])
    return scipy.sparse.csr_array(entries, shape=(len(node), size))


def number_nodes(forest: Forest, degree: int, periodic: bool = True) -> Numbering:
    """Return the numbering of a continuous space of this degree, which the forest caches."""
    key = "numbering", degree, periodic
    return forest.cached(key, lambda: _number_nodes(forest, degree, periodic))


@announced("numbering nodes")
def _number_nodes(forest: Forest, degree: int, periodic: bool) -> Numbering:
    """Number each level by itself. A node facing a coarser cell takes its parent cell's value."""
    dim, top = forest.dim, next(i for i, split in enumerate(forest.split) if not split.all())
    levels, splits = forest.levels[top:], forest.split[top:]
    numbers = [level.number(degree, periodic) for level in levels]
    if len(levels) == 1:
        count = int(numbers[0].max()) + 1
        return Numbering(numbers[0], count, scipy.sparse.csr_array((0, count)))
    starts = np.cumsum([0] + [number.max() + 1 for number in numbers])
    numbers = [number + start for number, start in zip(numbers, starts, strict=False)]
    total, hangs = starts[-1], np.zeros(starts[-1], bool)
    # Each node in terms of those that do not hang.
    values = scipy.sparse.eye_array(total, format="csr")
    for depth in range(1, len(levels)):
        level = levels[depth]
        sides = level.hanging if periodic else level.hanging & ~level.seams
        cell, node = np.nonzero(sides @ side_nodes(dim, degree))
        rows, first = np.unique(numbers[depth][cell, node], return_index=True)
        family, child = np.divmod(cell[first], 2**dim)
        parents = numbers[depth - 1][splits[depth - 1]][family]
        inherited = inherit(parents, child, node[first], dim, degree, int(total)) @ values
        hangs[rows] = True
        identity = scipy.sparse.csr_array(scipy.sparse.eye_array(total))
        values = values + identity[rows].T @ (inherited - identity[rows])
    values = scipy.sparse.csr_array(values)
    values.eliminate_zeros()
    cell_nodes = np.concatenate([n[~split] for n, split in zip(numbers, splits, strict=True)])
    # A node that coincides with a coarser one is that node.
    single = np.diff(values.indptr) == 1
    cell_nodes = np.where(single, values.indices[values.indptr[:-1]], np.arange(total))[cell_nodes]
    used = np.unique(cell_nodes)
    free, tied = used[~hangs[used]], used[hangs[used]]
    renumbered = np.zeros(total, np.int32)
    renumbered[np.r_[free, tied]] = np.arange(len(used))
    return Numbering(renumbered[cell_nodes], len(free), values[tied][:, free])
