"""The host finds the prolongations and sparsity patterns of multigrid's assembled levels.

Coarsening is geometric as far as the mesh was refined, and then by smoothed aggregation. The
patterns depend on the topology alone, so every level's arrays have static shapes.
"""

from __future__ import annotations

from typing import Any

import equinox as eqx
import numpy as np
import scipy

from .._devices import Devices
from .._mesh import Forest, Layout, inherit, number_nodes
from .._operators import assemble_on_host, cell_support, numbering_support
from .._space import Lookup, Space
from .budget import UNLIMITED, Allowance
from .coarsest import CoarsestSolver
from .nodal import Coarsening

# On a uniform grid, this damping turns aggregates of three nodes into linear interpolation.
_DAMPING = 4 / 3


def _from_coarser_mesh(forest: Forest) -> tuple[Forest, scipy.sparse.csr_array]:
    """Return the forest without its deepest level, and the linear prolongation from it."""
    coarse_forest, descent = forest.coarsen()
    fine, coarse = number_nodes(forest, 1), number_nodes(coarse_forest, 1)
    cell, node = np.divmod(fine.owners[: fine.count], 2**forest.dim)
    parents, size = coarse.cell_nodes[descent.source[cell]], len(coarse.owners)
    inherited = inherit(parents, descent.child[cell], node, forest.dim, 1, size)
    return coarse_forest, inherited @ coarse.extension


def _aggregate(graph: Any) -> scipy.sparse.csr_array:
    """Return the tentative prolongation, which is constant on each aggregate.

    Nodes are grouped greedily with all their neighbours. Those left over join a neighbour's group.
    """
    starts, neighbours = graph.indptr.tolist(), graph.indices
    group, count = np.full(graph.shape[0], -1), 0
    for node in range(graph.shape[0]):
        if group[node] >= 0:
            continue
        around = neighbours[starts[node] : starts[node + 1]]
        if group[around].max() < 0:
            group[around], count = count, count + 1
    group = np.where(group < 0, np.maximum.reduceat(group[neighbours], graph.indptr[:-1]), group)
    return scipy.sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))


def _to_ellpack(by_node: Any, rows: Layout, columns: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return a sparse matrix's column indices and values, with all rows padded to one width."""
    matrix = rows.matrix(by_node, columns).sorted_indices()
    lengths = np.diff(matrix.indptr)
    filled = np.arange(lengths.max()) < lengths[:, None]
    indices, values = np.full(filled.shape, columns.size, np.int32), np.zeros(filled.shape)
    indices[filled], values[filled] = matrix.indices, matrix.data
    return indices, values


def _coarse_layout(prolongation: Any, fine: Layout) -> Layout:
    """Put each coarse node on the device of a fine node that takes its value."""
    entries, parts = scipy.sparse.coo_array(prolongation), np.zeros(prolongation.shape[1], np.int32)
    copies = entries.data > 0.99
    np.maximum.at(parts, entries.col[copies], fine.parts[entries.row[copies]])
    return Layout(fine.devices, parts)


class HierarchyPatterns(eqx.Module):
    """These are the sparsity patterns of the assembled levels, with the coarsest one's solver."""

    cell_nodes: Lookup
    columns: Lookup  # of the finest matrix
    coarsenings: list[Coarsening]
    coarsest: CoarsestSolver

    def on(self, devices: Devices) -> "HierarchyPatterns":
        """Move the tables from the host to the devices."""
        levels = devices.split((self.cell_nodes, self.columns, self.coarsenings))
        return HierarchyPatterns(*levels, coarsest=devices.split(self.coarsest, None))


def coarsen_patterns(space: Space, allowance: Allowance) -> HierarchyPatterns:
    """Coarsen a space of degree 1 at least once, until a factorisation is cheap enough.

    The levels are those of the whole mesh, so the number of devices changes no iteration count.
    """
    forest, devices, layout = space.mesh._topology.forest, space._devices, space._layout
    nodes = numbering_support(number_nodes(forest, 1)).nodes
    ones = np.broadcast_to(1.0, (*nodes.shape, nodes.shape[1]))
    graph: Any = assemble_on_host(ones, nodes, len(layout.parts))
    first = Lookup.of(_to_ellpack(graph, layout, layout)[0], layout.size, devices)
    coarsenings, coarsest = [], None
    while coarsest is None:
        if len(forest.levels) == 1:
            tentative = _aggregate(graph)
            averaged = scipy.sparse.diags_array(1 / graph.sum(1)) @ (graph @ tentative)
        else:
            forest, tentative = _from_coarser_mesh(forest)
            averaged = tentative
        coarse, aggregates = _coarse_layout(tentative, layout), None
        if averaged is not tentative:
            aggregates = layout.arranged(coarse.rows[tentative.indices])
        prolongation = tentative + _DAMPING * (averaged - tentative)
        parents, weights = _to_ellpack(prolongation, layout, coarse)
        # Only the patterns of these products matter, and `averaged` has that of P.
        ap = graph @ averaged
        graph = scipy.sparse.csr_array(averaged.T) @ ap
        columns = _to_ellpack(graph, coarse, coarse)[0]
        arrays: Any = weights, aggregates, _to_ellpack(ap, layout, coarse)[0]
        parents, coarse_columns = (Lookup.of(t, coarse.size, devices) for t in (parents, columns))
        coarsenings.append(Coarsening(parents, *arrays, coarse=coarse_columns))
        # A graph whose nodes share no edge cannot be coarsened further.
        allowed = allowance.on(forest) if graph.nnz > graph.shape[0] else UNLIMITED
        coarsest = CoarsestSolver.within(allowed, graph, coarse, columns, space.components or 1)
        layout = coarse
    cell_nodes = Lookup.of(cell_support(space).nodes, space.num_nodes, devices)
    return HierarchyPatterns(cell_nodes, first, coarsenings, coarsest)
