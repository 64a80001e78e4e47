"""The assembled levels of multigrid, built on the host from the matrix at degree 1.

They follow the mesh's own refinement as far as it goes, then smoothed aggregation. Their sizes
depend on the topology alone, so that their arrays have static shapes.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import linalg, sparse

from .._mesh.forest import Forest
from .._mesh.numbering import inherit, number_nodes
from .._operators.elements import assemble_on_host, cell_support, element_unknowns
from .._space.space import Space

_LARGEST_DENSE = 400


class Rows(NamedTuple):
    """A sparse matrix with each row padded to one width, shaped (rows, width)."""

    columns: Any
    values: Any


class AssembledLevel(NamedTuple):
    matrix: Rows
    weights: Any  # Jacobi's, scaled so that the eigenvalues end at 1
    prolongation: Rows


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


def _width(matrix: sparse.csr_array) -> int:
    return int(np.diff(matrix.indptr).max())


def _padded(matrix: sparse.csr_array, width: int, dtype: np.dtype) -> Rows:
    filled = np.arange(width) < np.diff(matrix.indptr)[:, None]
    rows = Rows(np.zeros(filled.shape, np.int32), np.zeros(filled.shape, dtype))
    rows.columns[filled], rows.values[filled] = matrix.indices, matrix.data
    return rows


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values != 0)


def _jacobi_weights(matrix: sparse.csr_array) -> np.ndarray:
    weights = _reciprocal(matrix.diagonal())
    v, largest = np.random.default_rng(0).normal(size=len(weights)), 1.0
    for _ in range(15):
        v = weights * (matrix @ (v / largest))
        largest = np.linalg.norm(v) or 1.0
    return weights / (1.15 * largest)


def _pseudo_inverse(matrix: sparse.csr_array, dtype: np.dtype) -> np.ndarray:
    scales = np.sqrt(_reciprocal(abs(matrix.diagonal())))
    scaled = scales[:, None] * matrix.toarray() * scales
    if not np.isfinite(scaled).all():
        return np.full(scaled.shape, np.nan, dtype)
    inverse = linalg.pinv(scaled, rtol=np.finfo(dtype).eps ** 0.75)
    return (scales[:, None] * inverse * scales).astype(dtype)


class _Step(NamedTuple):
    prolongation: Any  # sparse
    aggregated: bool  # if so, the prolongation is still to be smoothed
    widths: tuple[int, int]  # of the matrix and the prolongation


@dataclasses.dataclass(frozen=True, eq=False)
class Hierarchy:
    """Hashed by identity."""

    unknowns: np.ndarray = dataclasses.field(repr=False)
    steps: list[_Step] = dataclasses.field(repr=False)
    coarsest: int

    def shapes(self, dtype: np.dtype) -> tuple[list[AssembledLevel], Any]:
        struct = jax.ShapeDtypeStruct
        rows = lambda *shape: Rows(struct(shape, np.int32), struct(shape, dtype))
        sizes = [(step.prolongation.shape[0], *step.widths) for step in self.steps]
        levels = [AssembledLevel(rows(n, a), struct((n,), dtype), rows(n, p)) for n, a, p in sizes]
        return levels, struct((self.coarsest,) * 2, dtype)

    @np.errstate(all="ignore")
    def build(self, blocks: Any, free: Any) -> tuple[list[AssembledLevel], np.ndarray]:
        """The Galerkin levels, and the inverse of the last. `free` is 0 at prescribed unknowns."""
        blocks, free, levels = np.asarray(blocks), np.asarray(free, float), []
        keep = sparse.diags_array(free, format="csr")
        matrix = keep @ assemble_on_host(blocks, self.unknowns) @ keep
        for prolongation, aggregated, widths in self.steps:
            weights = _jacobi_weights(matrix)
            if aggregated:
                prolongation = sparse.diags_array(free) @ prolongation
                prolongation -= sparse.diags_array(1.5 * weights) @ (matrix @ prolongation)
            else:
                prolongation = prolongation @ sparse.diags_array(
                    1.0 * (prolongation.T @ (1 - free) == 0)
                )
            prolongation = sparse.csr_array(prolongation)
            pad = functools.partial(_padded, dtype=blocks.dtype)
            padded = pad(matrix, widths[0]), pad(prolongation, widths[1])
            levels.append(AssembledLevel(padded[0], weights.astype(blocks.dtype), padded[1]))
            matrix = sparse.csr_array(prolongation.T) @ (matrix @ prolongation)
            free = 1.0 * (matrix.diagonal() != 0)
        return levels, _pseudo_inverse(matrix, blocks.dtype)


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


def hierarchy(space: Space) -> Hierarchy:
    """For a space of degree 1."""
    components = math.prod(space.value_shape)
    graphs, descents = descend(space, _LARGEST_DENSE // components)
    steps = []
    for graph, (prolongation, aggregated, reach) in zip(graphs, descents, strict=False):
        widths = _width(graph) * components, _width(reach) * (components if aggregated else 1)
        by_component = sparse.kron(prolongation, sparse.eye_array(components), "csr")
        steps.append(_Step(sparse.csr_array(by_component), aggregated, widths))
    return Hierarchy(element_unknowns((space,)), steps, graphs[-1].shape[0] * components)
