"""Sparse matrices with a block for each pair of nodes, assembled and coarsened on the device.

The host finds their patterns once for a topology. A row's columns are sorted, and padded as in
`Rows`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int
from scipy import sparse

from .._operators.elements import cell_support
from .._space.space import Space
from .._tracing import on_device
from .coarsening import Rows, descend, padded, width

# On a uniform grid this turns aggregates of three nodes into linear interpolation.
_SMOOTHING = 4 / 3

Columns = Int[Array, "nodes width"]


def _places(columns: Columns, rows: Array, wanted: Array) -> Array:
    """Where in these rows the `wanted` (..., count) columns are."""
    return (columns[rows][..., None, :] < wanted[..., None]).sum(-1, dtype=jnp.int32)


class NodalMatrix(NamedTuple):
    columns: Columns
    blocks: Float[Array, "nodes width components components"]

    @property
    def rows(self) -> Array:
        return jnp.arange(len(self.columns), dtype=jnp.int32)

    def at_columns(self, by_node: Array) -> Array:
        return by_node.at[self.columns].get(mode="clip", wrap_negative_indices=False)

    def mirrored(self, entries: Float[Array, "nodes width"]) -> Array:
        """The transpose of a matrix of numbers with this pattern."""
        own = jnp.broadcast_to(self.rows[:, None, None], (*self.columns.shape, 1))
        places = _places(self.columns, self.columns, own)[..., 0]
        return entries.at[self.columns, places].get(mode="fill", fill_value=0)

    def laplacian(self, couplings: Float[Array, "nodes width"]) -> Array:
        """The matrix of numbers with minus `couplings` off its diagonal, whose rows sum to zero."""
        own = self.columns == self.rows[:, None]
        return own * couplings.sum(1, keepdims=True) - couplings

    def projected(self, projectors: Float[Array, "nodes components components"]) -> "NodalMatrix":
        left = (projectors[:, None, :, :, None] * self.blocks[:, :, None]).sum(3)
        both = (left[..., None] * self.at_columns(projectors)[:, :, None]).sum(3)
        return NodalMatrix(self.columns, both)

    def dense(self) -> Array:
        count, _, components, _ = self.blocks.shape
        pairs = jnp.zeros((count, count, components, components), self.blocks.dtype)
        pairs = pairs.at[self.rows[:, None], self.columns].add(self.blocks, mode="drop")
        return pairs.swapaxes(1, 2).reshape(count * components, -1)

    def for_products(self) -> Float[Array, "nodes components entries"]:
        """The blocks in the order that `multiply` reads."""
        return self.blocks.swapaxes(1, 2).reshape(len(self.columns), self.blocks.shape[2], -1)


def multiply(columns: Columns, entries: Array, x: Float[Array, "nodes components"]) -> Array:
    gathered = x.at[columns].get(mode="clip", wrap_negative_indices=False)
    return (entries * gathered.reshape(len(x), 1, -1)).sum(2)


def assemble(columns: Columns, cell_nodes: Array, elements: Array) -> NodalMatrix:
    """Sum element matrices, whose rows and columns run over nodes and then components."""
    cells, count = cell_nodes.shape
    components = elements.shape[-1] // count
    pairs = elements.reshape(cells, count, components, count, components).swapaxes(2, 3)
    places = _places(columns, cell_nodes, cell_nodes[:, None])
    blocks = jnp.zeros((*columns.shape, components, components), elements.dtype)
    return NodalMatrix(columns, blocks.at[cell_nodes[..., None], places].add(pairs))


class Coarsening(NamedTuple):
    """A prolongation P, the same for every component, and the patterns of A P and Pᵀ A P."""

    prolongation: Rows
    halfway: Columns
    coarse: Columns

    def prolong(self, x: Float[Array, "nodes components"]) -> Array:
        parents, weights = self.prolongation
        gathered = x.at[parents].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        return (weights.astype(x.dtype)[..., None] * gathered).sum(1)

    def galerkin(self, matrix: NodalMatrix) -> NodalMatrix:
        """One entry of each row of P at a time, which bounds the memory."""
        parents, weights = self.prolongation
        by_entry = parents.T, weights.T.astype(matrix.blocks.dtype)
        rows, padding = matrix.rows[:, None], len(self.coarse)

        def add(target: Array, rows: Array, places: Array, weights: Array, blocks: Array) -> Any:
            places = jnp.where(weights != 0, places, target.shape[1])
            return target.at[rows, places].add(weights[..., None, None] * blocks, mode="drop"), None

        def right(target: Array, entry: Any) -> Any:
            parents, weights = map(matrix.at_columns, entry)
            places = _places(self.halfway, matrix.rows, parents)
            return add(target, rows, places, weights * (matrix.columns < len(rows)), matrix.blocks)

        def left(target: Array, entry: Any) -> Any:
            parents, weights = entry
            places = _places(self.coarse, parents, self.halfway)
            weights = weights[:, None] * (self.halfway < padding)
            return add(target, parents[:, None], places, weights, half)

        zeros = lambda columns: jnp.zeros_like(
            matrix.blocks, shape=columns.shape + matrix.blocks.shape[2:]
        )
        half = lax.scan(right, zeros(self.halfway), by_entry)[0]
        return NodalMatrix(self.coarse, lax.scan(left, zeros(self.coarse), by_entry)[0])


class Patterns(NamedTuple):
    cell_nodes: Array
    columns: Columns
    coarsenings: list[Coarsening]


def _rows(matrix: Any) -> Rows:
    matrix = sparse.csr_array(matrix).sorted_indices()
    return padded(matrix, width(matrix))


def patterns(space: Space, coarsest: int) -> Patterns:
    """For a space of degree 1, down to a level with at most `coarsest` nodes."""
    graphs, steps = descend(space, coarsest)
    columns = [on_device(_rows(graph).columns) for graph in graphs]
    coarsenings = []
    for graph, step, coarse in zip(graphs, steps, columns[1:], strict=False):
        smoothed = step.prolongation + _SMOOTHING * (step.reach - step.prolongation)
        prolongation = Rows(*map(on_device, _rows(smoothed)))
        halfway = on_device(_rows(graph @ step.reach).columns)
        coarsenings.append(Coarsening(prolongation, halfway, coarse))
    return Patterns(on_device(cell_support(space).nodes), columns[0], coarsenings)
