"""Element matrices, and the exact diagonal, by applying a form to one node of every cell."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from .._loops import in_pieces
from .._mesh import Numbering
from .._space import Lookup, Space, SparseMap
from .coefficients import Field, FieldValue
from .weak_form import Fields, Integrand, Values, WeakForm, unflatten

_TEMPORARY_BYTES = 1 << 30  # on each device, for the columns that are computed at once
_COPIES = 6  # of a column, as it is spread, applied to cells and faces, and joined


class Support(NamedTuple):
    """The nodes that determine a field in each cell.

    They are the cell's own, unless some hang or, on a periodic mesh, coincide. Then `spread` takes
    their values to those at its own, and a row may end in repeats that it ignores.
    """

    nodes: np.ndarray  # (cells, width)
    spread: scipy.sparse.csr_array | None


def cell_support(space: Space) -> Support:
    if space.discontinuous:
        return Support(np.arange(space.num_nodes).reshape(space.mesh._num_rows, -1), None)
    return space._cached(_continuous_support)


def _continuous_support(space: Space) -> Support:
    return numbering_support(space._numbering)


def numbering_support(numbering: Numbering) -> Support:
    table, count = numbering.cell_nodes, numbering.count
    if not numbering.hanging.nnz and np.diff(np.sort(table), axis=1).all():
        return Support(table, None)
    entries = scipy.sparse.coo_array(numbering.extension[table.ravel()])
    keys = entries.row.astype(np.int64) // table.shape[1] * count + entries.col
    keys, which = np.unique(keys, return_inverse=True)
    cell, node = np.divmod(keys, count)
    starts = np.searchsorted(cell, np.arange(len(table)))
    rank = np.arange(len(keys)) - starts[cell]
    nodes = np.repeat(node[starts, None], rank.max() + 1, 1)
    nodes[cell, rank] = node
    places = entries.row, (cell * nodes.shape[1] + rank)[which]
    return Support(nodes, scipy.sparse.csr_array((entries.data, places), (table.size, nodes.size)))


def element_unknowns(spaces: tuple[Space, ...]) -> np.ndarray:
    """Return the place of each element matrix's rows among the flattened, concatenated fields."""
    blocks, start = [], 0
    for space in spaces:
        count, nodes = math.prod(space._value_shape), cell_support(space).nodes
        blocks.append((start + nodes[..., None] * count + np.arange(count)).reshape(len(nodes), -1))
        start += space.size
    return np.concatenate(blocks, 1)


def flat_unknowns(spaces: tuple[Space, ...]) -> np.ndarray:
    """Return `element_unknowns` as places in the result of `flatten`."""
    return spaces[0]._devices.joined_rows(element_unknowns(spaces), [each.size for each in spaces])


def unknowns_lookup(spaces: tuple[Space, ...]) -> Lookup:
    devices, size = spaces[0]._devices, sum(space.size for space in spaces)
    return devices.split(Lookup.of(flat_unknowns(spaces), size, devices))


def _spread(space: Space) -> SparseMap | None:
    matrix = cell_support(space).spread
    return None if matrix is None else space._devices.split(SparseMap.of(matrix, space._devices))


def _through(matrix: Any, space: Space, u: Array) -> Array:
    u = u if matrix is None else matrix @ u.reshape(-1, *space._value_shape)
    return u.reshape(space.mesh._num_rows, -1, *space._value_shape)


def _columns(form: WeakForm, fields: Fields, keep: Callable[[Array, Array], Array]) -> Array:
    """Stack `keep(column j of every element matrix, j)`."""
    jacobian, cells = form.linearized(fields), form.spaces[0].mesh._num_rows
    spreads = list(map(_spread, form.spaces))
    widths = [cell_support(s).nodes.shape[1] * math.prod(s._value_shape) for s in form.spaces]

    def column(j: Array) -> Array:
        unit = jnp.tile(jax.nn.one_hot(j, sum(widths), dtype=fields[0].dtype), (cells, 1))
        parts = jnp.split(unit, np.cumsum(widths)[:-1], 1)
        results = jacobian(tuple(map(_through, spreads, form.spaces, parts)), local=True)
        results = map(_through, [s and s.T for s in spreads], form.spaces, results)
        return keep(jnp.concatenate([result.reshape(cells, -1) for result in results], 1), j)

    rows = cells // form.spaces[0]._devices.count * sum(widths)
    at_once = _columns_at_once(rows * fields[0].dtype.itemsize)
    if at_once <= 1:
        return jax.lax.map(column, jnp.arange(sum(widths)))
    return in_pieces(jax.vmap(column), sum(widths), at_once)


def _columns_at_once(column_bytes: int) -> int:
    """Return how many columns to compute together. Only a GPU runs a batch faster than a loop."""
    return _TEMPORARY_BYTES // (_COPIES * column_bytes) if jax.default_backend() == "gpu" else 1


class _Rows(eqx.Module):
    """The transposed Jacobian, on one scalar test function in each component at once."""

    integrand: Integrand
    state: Any

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        test, blocks = fields
        pull = jax.vjp(lambda at: self.integrand((at,), x, normal)[0], self.state)[1]
        shape = self.state.value.shape
        units = np.eye(math.prod(shape), dtype=test.value.dtype).reshape(-1, *shape)
        rows = [pull(FieldValue(e * test.value, jnp.tensordot(e, test.grad, 0)))[0] for e in units]
        join = lambda like, *parts: jnp.stack(parts).reshape(like.shape)
        return jax.tree.map(jnp.zeros_like, test), jax.tree.map(join, blocks, *rows)


def block_rows(form: WeakForm, u: Array, node: Array) -> Float[Array, "cells nodes n n"]:
    """Return every element matrix's rows that belong to the cell's `node`, on a single space."""
    (space,), count = form.spaces, math.prod(form.spaces[0]._value_shape)
    tests, blocks = (
        Space(space.mesh, space.degree, each, space.discontinuous) for each in (None, count**2)
    )
    terms = form.with_integrands(lambda integrand: _Rows(integrand, Field(space, u))).terms
    (cells, width), spread = cell_support(space).nodes.shape, _spread(space)
    unit = jnp.tile(jax.nn.one_hot(node, width, dtype=u.dtype), (cells, 1))
    fields = _through(spread, tests, unit), jnp.zeros(blocks.local_shape, u.dtype)
    _, rows = WeakForm((tests, blocks), terms, form.backend)(fields, local=True)
    return _through(spread and spread.T, blocks, rows).reshape(cells, width, count, count)


@jax.jit
def element_matrices(form: WeakForm, fields: Fields) -> Float[Array, "cells rows columns"]:
    """Return the Jacobian's share from each cell and its boundary faces; see `element_unknowns`."""
    return jnp.moveaxis(_columns(form, fields, lambda column, _: column), 0, 2)


@jax.jit
def diagonal(form: WeakForm, fields: Fields) -> Fields:
    if all(cell_support(space).spread is None for space in form.spaces):
        return form.lumped_diagonal(fields)
    entries = _columns(form, fields, lambda column, j: column[:, j]).T
    return unflatten(form.spaces, unknowns_lookup(form.spaces).add(entries))


def assemble_on_host(blocks: np.ndarray, unknowns: np.ndarray, size: int) -> scipy.sparse.csr_array:
    """Sum element matrices in float64, as a product that needs no sorting."""
    rows, width = unknowns.size, unknowns.shape[1]
    index = unknowns.astype(np.int32 if blocks.size < 2**31 else np.int64)
    starts = np.arange(rows + 1, dtype=index.dtype)
    scatter = scipy.sparse.csr_array((np.ones(rows), index.ravel(), starts), (rows, size)).T
    entries = blocks.ravel().astype(float, copy=False), np.repeat(index, width, 0).ravel()
    return scipy.sparse.csr_array(scatter) @ scipy.sparse.csr_array(
        (*entries, starts * width), (rows, size)
    )
