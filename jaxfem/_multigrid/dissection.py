"""Nested dissection orders a sum of element matrices by a binary elimination tree.

Each element lies in a leaf. Levels are counted from the leaves, and at level l an element is in the
subtree `leaf >> l`. An unknown is eliminated at the first level at which one subtree holds all its
elements, so a subtree's root eliminates the separator between its two children.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

_SMALLEST_PART = 4  # vertices; METIS leaves parts empty when it is asked for smaller ones


def _sorted_unique(keys: np.ndarray) -> np.ndarray:
    """Sort and drop repeats, which for millions of integers is far faster than `np.unique`."""
    keys = np.sort(keys, None)
    return keys[np.diff(keys, prepend=-1) > 0]


def ranks(keys: np.ndarray) -> np.ndarray:
    """Number the entries of a sorted array from 0 within each run of equal keys."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)


def bisect(graph: Any, depth: int) -> np.ndarray:
    """Return each vertex's part after `depth` recursive bisections, with a bit for each cut."""
    import pymetis

    if not depth:
        return np.zeros(graph.shape[0], int)
    edges = scipy.sparse.csr_array(scipy.sparse.triu(graph, 1) + scipy.sparse.tril(graph, -1))
    adjacency = pymetis.CSRAdjacency(edges.indptr, edges.indices)
    return np.asarray(pymetis.part_graph(2**depth, adjacency, recursive=True).vertex_part, int)


def parts(graph: Any, size: float) -> np.ndarray:
    """Bisect a graph until its parts have between `size` vertices and twice as many."""
    return bisect(graph, int(math.log2(max(graph.shape[0] / size, 1))))


def leaves(graph: Any) -> np.ndarray:
    """Give each vertex a leaf of its own, in a tree whose separators are small."""
    part = parts(graph, _SMALLEST_PART)
    order, rank = np.argsort(part, kind="stable"), np.zeros_like(part)
    rank[order] = ranks(part[order])
    return part << int(rank.max()).bit_length() | rank


def _lowest_levels(unknowns: np.ndarray, size: int, leaf: np.ndarray) -> np.ndarray:
    """Return, for each unknown, the first level at which one subtree holds all its elements."""
    leaves = np.broadcast_to(leaf[:, None], unknowns.shape).ravel()
    first, last = np.full(size + 1, 1 << int(leaf.max()).bit_length()), np.full(size + 1, -1)
    np.minimum.at(first, unknowns.ravel(), leaves)
    np.maximum.at(last, unknowns.ravel(), leaves)
    return np.frexp(first ^ last)[1][:-1]


def _constant_delays(unknowns: np.ndarray, depth: int, lowest: np.ndarray) -> np.ndarray:
    """Return, for each cell, the first level at which its constant modes may be eliminated.

    These are delayed pivots, chosen in advance. Eliminated unknowns join cells into connected
    pieces. With the unknowns around it fixed, a piece may determine a discontinuous pressure only
    up to a constant. So its first cell keeps that mode until the piece joins another.
    """
    count = len(unknowns)
    cells, owners = np.arange(count), np.zeros(len(lowest), int)
    owners[unknowns] = cells[:, None]
    pairs = cells[:, None] * count + owners[unknowns]
    keys = _sorted_unique(pairs * (depth + 1) + lowest[unknowns])
    pairs, joined_at = np.divmod(keys, depth + 1)
    earliest = np.diff(pairs, prepend=-1) > 0
    ends, joined_at = np.stack(np.divmod(pairs[earliest], count)), joined_at[earliest]
    result = np.zeros(count, int)
    for level in range(depth):
        inside = ends[:, joined_at <= level]
        links = scipy.sparse.csr_array((np.ones(inside.shape[1], bool), inside), (count, count))
        pieces, piece = scipy.sparse.csgraph.connected_components(links, directed=False)
        first = np.full(pieces, count)
        np.minimum.at(first, piece, cells)
        open_ends = ends[:, (joined_at > level) & (piece[ends[0]] != piece[ends[1]])]
        result[first[piece[open_ends]]] = level + 1
    return result


class Dissection(NamedTuple):
    """This elimination tree counts the unknowns that each subtree has eliminated or shares."""

    unknowns: np.ndarray  # (elements, width); `size` stands for a row that is left out
    size: int
    leaf: np.ndarray  # for each element
    level: np.ndarray  # for each unknown, where it is eliminated
    eliminated: list[np.ndarray]  # for each level, by subtree
    shared: list[np.ndarray]  # likewise; the size of the subtree's Schur complement

    @classmethod
    def of(
        cls,
        unknowns: np.ndarray,
        size: int,
        leaf: np.ndarray,
        by_cell: np.ndarray | None = None,
        constants: Sequence[int] = (),
    ) -> "Dissection":
        """Build the tree. The columns `constants` of `by_cell` hold modes that must be delayed."""
        depth = int(leaf.max()).bit_length()
        keys = _sorted_unique((leaf[:, None] * size + unknowns)[unknowns < size])
        subtree, unknown = np.divmod(keys, size)
        level = _lowest_levels(unknowns, size, leaf)
        if constants and by_cell is not None:
            modes, delays = by_cell[:, constants], _constant_delays(by_cell, depth, level)
            level[modes] = np.maximum(level[modes], delays[:, None])
        eliminated, shared, total = [], [], np.zeros(2 << depth, int)
        for at in range(depth + 1):
            now, count = level[unknown] <= at, 1 << depth - at
            total = total.reshape(count, 2).sum(1) + np.bincount(subtree[now], minlength=count)
            eliminated.append(total)
            shared.append(np.bincount(subtree[~now], minlength=count))
            keys = _sorted_unique(subtree[~now] // 2 * size + unknown[~now])
            subtree, unknown = np.divmod(keys, size)
        return cls(unknowns, size, leaf, level, eliminated, shared)
