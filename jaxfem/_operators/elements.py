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
from .._mesh import Interior, Numbering, face_pairs
from .._space import Lookup, Space, SparseMap
from .coefficients import Field, FieldValue
from .weak_form import Fields, Integrand, Term, Values, WeakForm, unflatten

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


def _spread_of(space: Space, cells: np.ndarray) -> SparseMap | None:
    """Return `_spread` for some cells, each as often as it is listed."""
    (nodes, matrix), own = cell_support(space), space._nodes_per_cell
    if matrix is None:
        return None
    entries = scipy.sparse.coo_array(matrix[(cells[:, None] * own + np.arange(own)).ravel()])
    columns = entries.row // own * nodes.shape[1] + entries.col % nodes.shape[1]
    shape, devices = (len(cells) * own, len(cells) * nodes.shape[1]), space._devices
    return devices.split(SparseMap.of_entries(entries.row, columns, entries.data, shape, devices))


def _through(matrix: Any, space: Space, u: Array) -> Array:
    spread = u if matrix is None else matrix @ u.reshape(-1, *space._value_shape)
    return spread.reshape(len(u), -1, *space._value_shape)


def _columns(
    linear: WeakForm,
    dtype: Any,
    keep: Callable[[Array, Array], Array],
    pairs: np.ndarray | None = None,
) -> Array:
    """Stack `keep(column j of every element matrix, j)`. Elements are cells, or `pairs` of them."""
    spaces, (sides, count) = linear.spaces, (1, linear.spaces[0].mesh._num_rows)
    spreads, local = list(map(_spread, spaces)), True
    if pairs is not None:
        (sides, count), local = pairs.shape, "by face"
        spreads = [_spread_of(space, pairs.ravel()) for space in spaces]
    widths = [cell_support(s).nodes.shape[1] * math.prod(s._value_shape) for s in spaces]
    width = sides * sum(widths)

    def column(j: Array) -> Array:
        unit = jax.nn.one_hot(j, width, dtype=dtype).reshape(sides, -1).repeat(count, 0)
        parts = jnp.split(unit, np.cumsum(widths)[:-1], 1)
        results = linear(tuple(map(_through, spreads, spaces, parts)), local=local)
        results = map(_through, [s and s.T for s in spreads], spaces, results)
        joined = jnp.concatenate([result.reshape(sides * count, -1) for result in results], 1)
        return keep(jnp.concatenate(jnp.split(joined, sides), 1), j)

    at_once = _columns_at_once(count // spaces[0]._devices.count * width * np.dtype(dtype).itemsize)
    if at_once <= 1:
        return jax.lax.map(column, jnp.arange(width))
    return in_pieces(jax.vmap(column), width, at_once)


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


class _OwnSides(eqx.Module):
    """A linear integrand between cells, without what either side does to the other."""

    integrand: Integrand

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        def alone(side: int) -> Values:
            own = jax.tree.map(lambda both: jnp.zeros_like(both).at[side].set(both[side]), fields)
            return jax.tree.map(lambda both: both[side], self.integrand(own, x, normal))

        return jax.tree.map(lambda *sides: jnp.stack(sides), alone(0), alone(1))


@jax.jit
def element_matrices(form: WeakForm, fields: Fields) -> Float[Array, "cells rows columns"]:
    """Return the Jacobian's share from each cell and its own faces; see `element_unknowns`."""
    own = lambda t: Term(t.geometry, _OwnSides(t.integrand.unwrap())) if t.is_interior else t
    linear = form.with_terms(list(map(own, form.linearized(fields).terms)))
    return jnp.moveaxis(_columns(linear, fields[0].dtype, lambda column, _: column), 0, 2)


def paired_cells(spaces: tuple[Space, ...]) -> np.ndarray:
    """Return both cells of each of the `paired_matrices`. A cell alone has −1 for the second."""
    count, forest = spaces[0].mesh.num_cells, spaces[0].mesh._topology.forest
    alone = np.stack([np.arange(count), np.full(count, -1)])
    return np.concatenate([alone, *(each.cells for each in face_pairs(forest))], 1).T


def paired_unknowns(spaces: tuple[Space, ...]) -> np.ndarray:
    """Return the unknowns of the `paired_matrices`, with the total size for a row that is empty."""
    size, cells = sum(space.size for space in spaces), paired_cells(spaces)
    table = np.pad(flat_unknowns(spaces), ((0, 1), (0, 0)), constant_values=size)
    return table[cells].reshape(len(cells), -1)


@jax.jit
def paired_matrices(form: WeakForm, fields: Fields) -> Float[Array, "elements rows columns"]:
    """Return the whole Jacobian of a form with interior terms: by cell, and then by face."""
    cells, linear = element_matrices(form.without_interior(), fields), form.linearized(fields)
    parts = [jnp.pad(cells, ((0, 0), *[(0, cells.shape[1])] * 2))]
    for group, pairs in enumerate(face_pairs(form.spaces[0].mesh._topology.forest)):
        terms = [
            t
            for t in linear.terms
            if isinstance(t.geometry, Interior) and t.geometry.group == group
        ]
        columns = _columns(
            linear.with_terms(terms), cells.dtype, lambda column, _: column, pairs.cells
        )
        parts.append(jnp.moveaxis(columns, 0, 2))
    return jnp.concatenate(parts)


@jax.jit
def diagonal(form: WeakForm, fields: Fields) -> Fields:
    if form.has_interior_terms:
        unknowns, size = jnp.asarray(paired_unknowns(form.spaces)), sum(s.size for s in form.spaces)
        entries = (paired_matrices(form, fields) * (unknowns[:, :, None] == unknowns[:, None])).sum(
            2
        )
        return unflatten(form.spaces, jax.ops.segment_sum(entries.ravel(), unknowns.ravel(), size))
    if all(cell_support(space).spread is None for space in form.spaces):
        return form.lumped_diagonal(fields)
    entries = _columns(form.linearized(fields), fields[0].dtype, lambda column, j: column[:, j]).T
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
