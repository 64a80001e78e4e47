"""Sparse matrices with a block for each pair of nodes, assembled and coarsened on the device.

The host finds their patterns once for a topology. A row's columns are sorted, and padded to one
width by a column that is out of range. Each device has the rows of its own nodes.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from .._space.lookup import Lookup

Columns = Int[Array, "nodes width"]

_CLIPPED: Any = {"mode": "clip", "wrap_negative_indices": False}
_FILLED: Any = {"mode": "fill", "fill_value": 0, "wrap_negative_indices": False}


def _find_slots(columns: Columns, rows: Array, wanted: Array) -> Array:
    """Where in these rows the `wanted` (..., count) columns are."""
    return (columns[rows][..., None, :] < wanted[..., None]).sum(-1, dtype=jnp.int32)


class NodalMatrix(NamedTuple):
    columns: Lookup
    blocks: Float[Array, "nodes width components components"]

    @property
    def rows(self) -> Array:
        return jnp.arange(len(self.blocks), dtype=jnp.int32)

    @property
    def on_diagonal(self) -> Array:
        return self.columns.indices() == self.rows[:, None]

    def at_columns(self, by_node: Array) -> Array:
        return self.columns.take(by_node, **_CLIPPED)

    def transposed(self, entries: Float[Array, "nodes width"]) -> Array:
        """The transpose of a matrix of numbers with this pattern."""

        def in_part(table: Array, rows: Array, columns: Columns, entries: Array) -> Array:
            own = jnp.broadcast_to(rows[:, None, None], (*table.shape, 1))
            places = _find_slots(columns, table, own)[..., 0]
            return entries.at[table, places].get(mode="fill", fill_value=0)

        around = map(self.columns.halo.extend, (self.columns.indices(), entries))
        return self.columns.devices.map(in_part, self.columns.table, self.rows, *around)

    def laplacian(self, couplings: Float[Array, "nodes width"]) -> Array:
        """The matrix of numbers with minus `couplings` off its diagonal, whose rows sum to zero."""
        return self.on_diagonal * couplings.sum(1, keepdims=True) - couplings

    def projected(self, projectors: Float[Array, "nodes components components"]) -> "NodalMatrix":
        left = (projectors[:, None, :, :, None] * self.blocks[:, :, None]).sum(3)
        both = (left[..., None] * self.at_columns(projectors)[:, :, None]).sum(3)
        return NodalMatrix(self.columns, both)

    def for_products(self) -> Float[Array, "nodes components entries"]:
        """The blocks in the order that `multiply` reads."""
        return self.blocks.swapaxes(1, 2).reshape(len(self.blocks), self.blocks.shape[2], -1)


def multiply(columns: Lookup, entries: Array, x: Float[Array, "nodes components"]) -> Array:
    # Clipped, all padding would meet at one node in the transpose, and atomic sums would queue.
    return (entries * columns.take(x, **_FILLED).reshape(len(x), 1, -1)).sum(2)


def assemble(columns: Lookup, cell_nodes: Lookup, elements: Array) -> NodalMatrix:
    """Sum element matrices, whose rows and columns run over nodes and then components."""

    def in_part(columns: Columns, table: Array, nodes: Array, elements: Array) -> Array:
        cells, count = table.shape
        components = elements.shape[-1] // count
        pairs = elements.reshape(cells, count, components, count, components).swapaxes(2, 3)
        blocks = jnp.zeros((*columns.shape, components, components), elements.dtype)
        return blocks.at[table[..., None], _find_slots(columns, table, nodes[:, None])].add(pairs)

    arrays = cell_nodes.halo.extend(columns.indices()), cell_nodes.table, cell_nodes.indices()
    sums = columns.devices.map(in_part, *arrays, elements)
    return NodalMatrix(columns, cell_nodes.halo.condense(sums))


def _add_blocks(target: Array, rows: Array, places: Array, weights: Array, blocks: Array) -> Any:
    places = jnp.where(weights != 0, places, target.shape[1])
    return target.at[rows, places].add(weights[..., None, None] * blocks, mode="drop"), None


def _zeros(columns: Columns, blocks: Array) -> Array:
    return jnp.zeros(columns.shape + blocks.shape[2:], blocks.dtype)


def _right_product(
    product: Columns, table: Array, blocks: Array, parents: Array, weights: Array
) -> Array:
    """A P, for one entry of each row of P at a time, which bounds the memory."""
    rows = jnp.arange(len(table), dtype=jnp.int32)

    def step(target: Array, entry: Any) -> Any:
        wanted, factors = (each.at[table].get(**_CLIPPED) for each in entry)
        places = _find_slots(product, rows, wanted)
        return _add_blocks(target, rows[:, None], places, factors * (table < len(parents)), blocks)

    return lax.scan(step, _zeros(product, blocks), (parents.T, weights.T))[0]


def _left_product(
    product: Columns, columns: Columns, used: Array, blocks: Array, parents: Array, weights: Array
) -> Array:
    """Pᵀ B, likewise."""

    def step(target: Array, entry: Any) -> Any:
        rows, factors = entry
        places = _find_slots(product, rows, columns)
        return _add_blocks(target, rows[:, None], places, factors[:, None] * used, blocks)

    return lax.scan(step, _zeros(product, blocks), (parents.T, weights.T))[0]


class Coarsening(eqx.Module):
    """A prolongation P, the same for every component, and the patterns of A P and Pᵀ A P."""

    parents: Lookup
    weights: Float[Array, "nodes parents"]
    aggregates: (
        Int[Array, " nodes"] | None
    )  # each node's aggregate, unless the mesh itself coarsens
    ap_columns: Columns
    coarse: Lookup

    def prolong(self, x: Float[Array, "nodes components"]) -> Array:
        gathered = self.parents.take(x, **_FILLED)
        return (self.weights.astype(x.dtype)[..., None] * gathered).sum(1)

    def galerkin(self, matrix: NodalMatrix) -> NodalMatrix:
        columns, parents, each_part = matrix.columns, self.parents, self.parents.devices.map
        weights = self.weights.astype(matrix.blocks.dtype)
        around = map(columns.halo.extend, (parents.indices(), weights))
        half = each_part(_right_product, self.ap_columns, columns.table, matrix.blocks, *around)
        product, used = (
            parents.halo.extend(self.coarse.indices()),
            self.ap_columns < parents.halo.size,
        )
        sums = each_part(
            _left_product, product, self.ap_columns, used, half, parents.table, weights
        )
        return NodalMatrix(self.coarse, parents.halo.condense(sums))
