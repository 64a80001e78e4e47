"""Assembled matrices, with a dense block for each pair of nodes."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float, Int

from .._basis import working_dtype
from .._space import Space
from .._summary import Summarised
from .._tracing import on_device
from .elements import block_rows, cell_support
from .weak_form import Fields, WeakForm


class BlockCSR(Summarised):
    """Block compressed sparse rows. Rows are test functions, and components are interleaved.

    Attributes:
        values: The dense blocks, row after row.
        indices: The node of each block's column.
        indptr: Where each node's row begins in `values`, and where the last one ends.
    """

    values: Float[Array, "blocks components components"]
    indices: Int[Array, " blocks"]
    indptr: Int[Array, " nodes+1"]
    _slots: Int[Array, "cells nodes nodes"]  # the block that each pair of a cell's nodes adds to

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns, counting each component."""
        return ((len(self.indptr) - 1) * self.values.shape[-1],) * 2  # pyright: ignore

    def _rows(self) -> Array:
        counts, nodes = jnp.diff(self.indptr), jnp.arange(len(self.indptr) - 1, dtype=jnp.int32)
        return jnp.repeat(nodes, counts, total_repeat_length=len(self.indices))

    def __matmul__(self, u: ArrayLike) -> Array:
        """The product with a field, or with a flattened one."""
        u, nodes = jnp.asarray(u), len(self.indptr) - 1
        if u.shape not in ((self.shape[1],), (nodes, self.values.shape[-1])):
            raise ValueError(f"A matrix of shape {self.shape} cannot act on the shape {u.shape}.")
        products = (self.values * u.reshape(nodes, 1, -1)[self.indices]).sum(2)
        return jax.ops.segment_sum(products, self._rows(), nodes, True).reshape(u.shape)

    def to_scipy(self) -> scipy.sparse.bsr_array:
        """A copy on the host that acts on `u.ravel()`. Half precision becomes float32."""
        values = np.array(self.values, working_dtype(self.values.dtype))
        return scipy.sparse.bsr_array(
            (values, np.array(self.indices), np.array(self.indptr)), self.shape
        )

    def to_jax(self) -> Any:
        """A `jax.experimental.sparse.BCOO` that acts on `u.ravel()`."""
        from jax.experimental.sparse import BCOO

        count = self.values.shape[-1]
        corners = jnp.stack([self._rows(), self.indices], 1)[:, None] * count
        within = np.indices((count, count), np.int32).reshape(2, 1, -1).transpose(1, 2, 0)
        return BCOO((self.values.ravel(), (corners + within).reshape(-1, 2)), shape=self.shape)


def block_pattern(space: Space) -> tuple[np.ndarray, ...]:
    """Return the `indices`, `indptr` and `slots` of a matrix on this space."""
    nodes, count = cell_support(space).nodes.astype(np.int64), space.num_nodes
    pairs, slots = np.unique(nodes[:, :, None] * count + nodes[:, None], return_inverse=True)
    indptr = np.searchsorted(pairs, np.arange(count + 1) * count)
    return pairs % count, indptr, slots


def _pattern_on_device(space: Space) -> tuple[Array, ...]:
    return tuple(map(on_device, block_pattern(space)))


def assemble(form: WeakForm, fields: Fields, alpha: ArrayLike, into: BlockCSR | None) -> BlockCSR:
    """Return `into` plus `alpha` times the Jacobian."""
    if len(form.spaces) != 1:
        raise ValueError("A block matrix needs a single space. For several use element_matrices.")
    space = form.spaces[0]
    count, (cells, width) = math.prod(space._value_shape), cell_support(space).nodes.shape
    if into is None:
        indices, indptr, slots = space._cached(_pattern_on_device)
        into = BlockCSR(
            jnp.zeros((len(indices), count, count), fields[0].dtype), indices, indptr, slots
        )
    if (into.shape[0], into._slots.shape) != (space.size, (cells, width, width)):
        raise ValueError("into must be a matrix that was assembled on the same space.")
    return dataclasses.replace(into, values=_accumulate(form, fields, alpha, into))


@jax.jit
def _accumulate(form: WeakForm, fields: Fields, alpha: Array, into: BlockCSR) -> Array:
    """Add the Jacobian row by row, so that whole element matrices are never stored."""
    u = fields[0].astype(working_dtype(fields[0].dtype))
    wide = jnp.promote_types(u.dtype, into.values.dtype)

    def add(node: Array, values: Array) -> Array:
        rows = (alpha * block_rows(form, u, node)).astype(wide)
        places = jax.lax.dynamic_index_in_dim(into._slots, node, 1, keepdims=False)
        return values.at[places].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)

    total = jax.lax.fori_loop(0, into._slots.shape[1], add, into.values.astype(wide))
    return total.astype(into.values.dtype)
