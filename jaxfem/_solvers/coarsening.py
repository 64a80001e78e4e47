"""Ever fewer nodes for multigrid: the mesh's own refinement as far as it goes, then aggregates.

They depend on the topology alone, so that every level's arrays have static shapes.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._mesh.forest import Forest
from .._mesh.numbering import inherit, number_nodes
from .._operators.elements import assemble_on_host, cell_support
from .._space.space import Space


class Rows(NamedTuple):
    """A sparse matrix with each row padded to one width by a column that is out of range."""

    columns: Any
    values: Any


def _from_coarser_mesh(forest: Forest) -> tuple[Forest, sparse.csr_array]:
    coarse_forest, descent = forest.coarsen()
    fine, coarse = number_nodes(forest, 1), number_nodes(coarse_forest, 1)
    cell, node = np.divmod(fine.owners[: fine.count], 2**forest.dim)
    parents, size = coarse.cell_nodes[descent.source[cell]], len(coarse.owners)
    inherited = inherit(parents, descent.child[cell], node, forest.dim, 1, size)
    return coarse_forest, inherited @ coarse.extension


def _aggregates(graph: Any) -> sparse.csr_array:
    """Greedily group nodes with all their neighbours; those left over join a neighbour's group."""
    starts, neighbours = graph.indptr.tolist(), graph.indices
    group, count = np.full(graph.shape[0], -1), 0
    for node in range(graph.shape[0]):
        if (
            group[node] < 0
            and group[around := neighbours[starts[node] : starts[node + 1]]].max() < 0
        ):
            group[around], count = count, count + 1
    group = np.where(group < 0, np.maximum.reduceat(group[neighbours], graph.indptr[:-1]), group)
    return sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))


def width(matrix: sparse.csr_array) -> int:
    return int(np.diff(matrix.indptr).max())


def padded(matrix: sparse.csr_array, width: int, dtype: Any = float) -> Rows:
    filled = np.arange(width) < np.diff(matrix.indptr)[:, None]
    rows = Rows(np.full(filled.shape, matrix.shape[1], np.int32), np.zeros(filled.shape, dtype))  # pyright: ignore
    rows.columns[filled], rows.values[filled] = matrix.indices, matrix.data
    return rows


class NodeTransfer(NamedTuple):
    """From one level's nodes to the next's."""

    prolongation: Any  # sparse
    aggregated: bool
    reach: Any  # for aggregates, the prolongation averaged over neighbours; otherwise itself


def descend(space: Space, coarsest: int) -> tuple[list[Any], list[NodeTransfer]]:
    """For a space of degree 1: each level's graph, and the steps down to `coarsest` nodes."""
    forest, nodes = space.mesh.topology.forest, cell_support(space).nodes
    ones = np.broadcast_to(1.0, (*nodes.shape, nodes.shape[1]))
    graphs: list[Any] = [assemble_on_host(ones, nodes)]
    steps = []
    while (graph := graphs[-1]).shape[0] > max(coarsest, 1):
        if aggregated := len(forest.levels) == 1:
            prolongation = _aggregates(graph)
            reach = sparse.diags_array(1 / graph.sum(1)) @ (graph @ prolongation)
        else:
            forest, prolongation = _from_coarser_mesh(forest)
            reach = prolongation
        steps.append(NodeTransfer(prolongation, aggregated, reach))
        graphs.append(sparse.csr_array(reach.T) @ (graph @ reach))
    return graphs, steps
