"""The multifrontal method factorises a sum of element matrices, here in plain JAX.

A front is a dense matrix. It sums some elements, or the Schur complements of its children in the
elimination tree, and eliminates its pivots: the unknowns that occur nowhere else. Its pivot block
is inverted explicitly, so rows are exchanged only within a front.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .._kernels import block_products
from .dense import inverses
from .dissection import ranks
from .schedule import MOST_ENTRIES, FrontBatch, FrontSchedule

# The indices of a padded row and column. Either makes an entry's place negative, without overflow.
_PADDING = MOST_ENTRIES - 2**31, -MOST_ENTRIES


class _Destination(NamedTuple):
    """These indices say where the entries of element matrices or Schur complements are added."""

    rows: Int[Array, "count size"]  # where each row starts, in all the flattened fronts
    columns: Int[Array, "count size"]


class _BatchTables(eqx.Module):
    """These are the index tables of one batch of fronts."""

    unknowns: Int[Array, "fronts size"]  # the pivots first; padding is out of range
    destination: _Destination | None  # of the Schur complements, if there are any
    pivots: int = eqx.field(static=True)


class _BatchFactors(NamedTuple):
    """These blocks give the updates of forward and back substitution, for [[A, B], [C, D]]."""

    forward: Float[Array, "fronts size pivots"]  # A⁻¹ − I above −C A⁻¹
    backward: Float[Array, "fronts pivots rest"] | None  # −A⁻¹ B


class FrontalFactors(NamedTuple):
    """The factors consist of the equilibration's scales and the blocks of every batch."""

    scales: Array
    batches: list[_BatchFactors]


def _level_tables(
    batches: list[FrontBatch], sources: list[tuple[np.ndarray, np.ndarray]], is_pivot: np.ndarray
) -> tuple[list[np.ndarray], list[_Destination]]:
    """Return the unknowns of a level's fronts, and the destination of each source.

    A source describes elements or Schur complements: their unknowns, and the subtree of each.
    `is_pivot` marks the unknowns that are eliminated by this level.
    """
    size = len(is_pivot)
    keyed = [(subtree[:, None] * size + table)[table < size] for table, subtree in sources]
    keys, inverse = np.unique(np.concatenate(keyed), return_inverse=True)
    subtree, unknown = np.divmod(keys, size)
    column, start = np.zeros((2, len(keys)), int)
    tables, offset = [], 0
    for batch in batches:
        width, slots = batch.pivots + batch.rest, np.full(subtree.max() + 1, -1)
        slots[batch.subtrees] = np.arange(len(batch.subtrees))
        table, slot = np.full((len(batch.subtrees), width), size, np.int32), slots[subtree]
        for first, kind in (0, is_pivot[unknown]), (batch.pivots, ~is_pivot[unknown]):
            own = np.flatnonzero(kind & (slot >= 0))
            column[own] = first + ranks(subtree[own])
            start[own] = offset + (slot[own] * width + column[own]) * width
            table[slot[own], column[own]] = unknown[own]
        tables.append(table)
        offset += batch.front_entries
    destinations, ends = [], np.cumsum(list(map(len, keyed)))
    for (table, _), found in zip(sources, np.split(inverse, ends[:-1]), strict=False):
        rows, columns = (np.full(table.shape, each, np.int32) for each in _PADDING)
        rows[table < size], columns[table < size] = start[found], column[found]
        destinations.append(_Destination(rows, columns))  # pyright: ignore[reportArgumentType]
    return tables, destinations


def _scatter_add(total: Array, places: Array, values: Array) -> Array:
    """Add values at their places, and drop those whose place is negative."""
    # On a CPU these are vectorised only if they are computed in their own shapes.
    if jax.default_backend() == "cpu":
        places, values = lax.optimization_barrier((places, values))
    single_entries = lax.ScatterDimensionNumbers((1,), (), (0,))
    return lax.scatter_add(total, places.reshape(-1, 1), values.reshape(-1, 1), single_entries)


def _extend_add(
    parts: Sequence[tuple[Array, _Destination]], batches: list[_BatchTables]
) -> list[Array]:
    """Assemble one level's fronts from element matrices or from their children's updates."""
    shapes = [(*batch.unknowns.shape, batch.unknowns.shape[1]) for batch in batches]
    ends = list(itertools.accumulate(count * size * size for count, size, _ in shapes))
    # Plain zeros depend on nothing, so XLA would allocate those of all levels at the start.
    total = jnp.full(ends[-1], 0 * parts[-1][0][:1, :1, :1].sum())
    for matrices, (rows, columns) in parts:
        total = _scatter_add(total, rows[:, :, None] + columns[:, None], matrices)
    return list(map(jnp.reshape, jnp.split(total, ends[:-1]), shapes))


def _gather(vector: Array, table: Array, padding: float = 0) -> Array:
    return vector.at[table].get(mode="fill", fill_value=padding, wrap_negative_indices=False)


def _add_at(vector: Array, table: Array, values: Array) -> Array:
    return vector.at[table].add(values, mode="drop", wrap_negative_indices=False)


def _eliminate(
    batch: _BatchTables, fronts: Array, shifts: Array
) -> tuple[_BatchFactors, Array | None]:
    """Eliminate a batch's pivots, and return its factors and its Schur complements, if any."""
    count = batch.pivots
    eye = jnp.eye(count, dtype=fronts.dtype)[None]
    shift = _gather(shifts, batch.unknowns[:, :count], 1)[..., None] * eye
    inverse, lower = inverses(fronts[:, :count, :count] + shift), fronts[:, count:, :count]
    if batch.destination is None:
        return _BatchFactors(inverse - eye, None), None
    backward = -jnp.matmul(inverse, fronts[:, :count, count:], precision="highest")
    forward = jnp.concatenate([inverse - eye, -jnp.matmul(lower, inverse, precision="highest")], 1)
    update = fronts[:, count:, count:] + jnp.matmul(lower, backward, precision="highest")
    return _BatchFactors(forward, backward), update


class Frontal(eqx.Module):
    """This is the symbolic factorisation, which depends only on each element's unknowns."""

    unknowns: Int[Array, "elements width"]
    destination: _Destination
    levels: list[list[_BatchTables]]
    size: int = eqx.field(static=True)

    @classmethod
    def of(cls, schedule: FrontSchedule) -> "Frontal":
        """Return the tables of a schedule, which are built once, on the host."""
        return schedule.cached("tables", lambda: cls._build(schedule))

    @classmethod
    def _build(cls, schedule: FrontSchedule) -> "Frontal":
        tree, tables, destinations = schedule.tree, [], []
        sources, below = [(tree.unknowns, tree.leaf)], 0
        for level, batches in schedule.levels.items():
            sources = [(table, subtree >> level - below) for table, subtree in sources]
            fronts, found = _level_tables(batches, sources, tree.level <= level)
            tables.append(fronts)
            destinations.append(found)
            pairs = zip(fronts, batches, strict=True)
            sources, below = [(f[:, b.pivots :], b.subtrees) for f, b in pairs], level
        (first,), *onward = *destinations, [None] * len(tables[-1])
        batch_tables = lambda f, to, b: _BatchTables(f, to if b.rest else None, b.pivots)
        by_level = zip(tables, onward, schedule.levels.values(), strict=True)
        levels = [list(map(batch_tables, *level)) for level in by_level]
        return cls(tree.unknowns.astype(np.int32), first, levels, tree.size)  # pyright: ignore

    def _equilibration(self, elements: Array, fields: np.ndarray) -> tuple[Array, Array]:
        """Return scales that give each pivot a size near 1, and the sign that it should have.

        Only entries within one field are compared, so units do not matter. A field without such
        entries, as a Lagrange multiplier is, is judged by the diagonal of its Schur complement.
        """
        total = lambda rows: _add_at(jnp.zeros(self.size, elements.dtype), self.unknowns, rows)
        own = total((abs(elements) * jnp.equal(fields[:, None], fields[None])[None]).sum(2))
        signs = jnp.where(total(jnp.diagonal(elements, 0, 1, 2)) < 0, -1, jnp.ones_like(own))
        weights = _gather(jnp.where(own > 0, signs / own, 0), self.unknowns)
        schur = -total((elements * weights[:, None] * elements.mT).sum(2))
        sizes = jnp.where(own > 0, signs * own, jnp.where(schur != 0, schur, 1))
        present = total(jnp.ones(self.unknowns.shape, elements.dtype)) > 0
        return present * lax.rsqrt(abs(sizes)), jnp.sign(sizes)

    def factorise(
        self, elements: Float[Array, "elements width width"], fields: np.ndarray, shifts: Any = 0
    ) -> FrontalFactors:
        """Factorise the sum. `fields` numbers the scalar field of each row of an element.

        Each pivot moves away from zero by its share in `shifts`, and by a tiny one, so that a
        singular matrix does not fail.
        """
        scales, signs = self._equilibration(elements, fields)
        shifts = (jnp.finfo(elements.dtype).eps ** 0.85 + shifts) * signs
        local = _gather(scales, self.unknowns)
        parts, factors = [(local[..., None] * elements * local[:, None], self.destination)], []
        for batches in self.levels:
            pairs, parts = zip(batches, _extend_add(parts, batches), strict=True), []
            for batch, fronts in pairs:
                factor, update = _eliminate(batch, fronts, shifts)
                factors.append(factor)
                parts += [] if update is None else [(update, batch.destination)]
        return FrontalFactors(scales, factors)

    def solve(self, factors: FrontalFactors, b: Array) -> Array:
        """Solve by forward and back substitution. An unknown that no element has gets zero."""
        pairs = list(zip(itertools.chain(*self.levels), factors.batches, strict=True))
        x = factors.scales * b
        for batch, factor in pairs:
            pivots = batch.unknowns[:, : batch.pivots]
            x = _add_at(x, batch.unknowns, block_products(factor.forward, x, pivots))
        for batch, factor in reversed(pairs):
            if factor.backward is not None:
                pivots, rest = jnp.split(batch.unknowns, [batch.pivots], 1)
                x = _add_at(x, pivots, block_products(factor.backward, x, rest))
        return factors.scales * x
