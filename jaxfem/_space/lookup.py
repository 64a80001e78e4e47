"""A lookup indexes an array that is split between devices, as PETSc's `VecScatter` does.

Each part first fetches ghost values, which are the rows that it lacks, from their owners.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from .._devices import AXIS, Devices


class _Round(NamedTuple):
    """In one round of an exchange, a part sends at most one message and receives at most one."""

    pairs: tuple[tuple[int, int], ...]  # from, to
    length: int


class Halo(eqx.Module):
    """A halo extends each part of an array by ghost values: copies of rows of other parts."""

    sent: Int[Array, " rows"] | None  # for each part its own rows, round after round
    size: int = eqx.field(static=True)
    rounds: tuple[_Round, ...] = eqx.field(static=True)
    devices: Devices = eqx.field(static=True)

    @property
    def extended_size(self) -> int:
        return self.size + self.devices.count * sum(each.length for each in self.rounds)

    def _exchange(self, rows: Array, direction: int) -> Array:
        messages = jnp.split(rows, np.cumsum([each.length for each in self.rounds])[:-1])
        routes = ([pair[::direction] for pair in each.pairs] for each in self.rounds)
        return jnp.concatenate(
            [lax.ppermute(m, AXIS, r) for m, r in zip(messages, routes, strict=True)]
        )

    def extend(self, u: Array) -> Array:
        """Append each part's ghost values to its own rows."""
        return _extend(self, u) if self.rounds else u

    def condense(self, extended: Array) -> Array:
        """Add the ghost rows to their owners, and drop them. This is the transpose of `extend`."""
        return _condense(self, extended) if self.rounds else extended


@jax.jit
def _extend(halo: Halo, u: Array) -> Array:
    in_part = lambda u, sent: jnp.concatenate([u, halo._exchange(u[sent], 1)])
    return halo.devices.map(in_part, u, halo.sent)


@jax.jit
def _condense(halo: Halo, extended: Array) -> Array:
    def in_part(extended: Array, sent: Array) -> Array:
        own, copies = jnp.split(extended, [halo.size // halo.devices.count])
        return own.at[sent].add(halo._exchange(copies, -1))

    return halo.devices.map(in_part, extended, halo.sent)


def _exchange_rounds(messages: dict[tuple[int, int], int]) -> list[_Round]:
    """Pack messages into rounds, longest first, so that those of a round have similar lengths."""
    rounds: list[_Round] = []
    for (source, target), length in sorted(messages.items(), key=lambda each: -each[1]):
        is_free = lambda each, s=source, t=target: all(a != s and b != t for a, b in each.pairs)
        index = next((i for i, each in enumerate(rounds) if is_free(each)), len(rounds))
        if index == len(rounds):
            rounds.append(_Round((), length))
        rounds[index] = rounds[index]._replace(pairs=(*rounds[index].pairs, (source, target)))
    return rounds


class Lookup(eqx.Module):
    """A lookup holds local indices into each part's own and ghost rows, and their `Halo`."""

    table: Int[Array, "rows ..."]
    halo: Halo

    @classmethod
    def within(cls, table: Any, size: int, devices: Devices) -> "Lookup":
        """Build a lookup without ghosts, from indices that each part counts from its first row."""
        return cls(table, Halo(None, size, (), devices))

    @classmethod
    def of(cls, table: np.ndarray, size: int, devices: Devices) -> "Lookup":
        """Build a lookup on the host from global indices. The index `size` stays out of range."""
        if not devices:
            return cls.within(table, size, devices)
        count, width = devices.count, size // devices.count
        by_part = table.reshape(count, table.size // count)
        owners, local = np.divmod(by_part, max(width, 1))
        foreign = (owners != np.arange(count)[:, None]) & (owners < count)
        keys, which = np.unique(foreign.nonzero()[0] * size + by_part[foreign], return_inverse=True)
        routes, firsts, lengths = np.unique(keys // max(width, 1), True, return_counts=True)
        pairs = [(int(route % count), int(route // count)) for route in routes]
        rounds = _exchange_rounds(dict(zip(pairs, lengths.tolist(), strict=True)))

        offsets = np.cumsum([0] + [each.length for each in rounds])
        offset_of = {
            pair: at for each, at in zip(rounds, offsets, strict=False) for pair in each.pairs
        }
        starts = np.array([offset_of[pair] for pair in pairs], int)
        places = np.repeat(starts - firsts, lengths) + np.arange(len(keys))
        sent = np.zeros((count, offsets[-1]), np.int32)
        sent[keys % size // width, places] = keys % width
        local[foreign], local[owners == count] = width + places[which], width + offsets[-1]
        halo = Halo(sent.ravel() if rounds else None, size, tuple(rounds), devices)  # pyright: ignore[reportArgumentType]
        return cls(local.reshape(table.shape), halo)  # pyright: ignore[reportArgumentType]

    @property
    def devices(self) -> Devices:
        return self.halo.devices

    def take(self, u: Array, **options: Any) -> Array:
        """Gather `u.at[table].get(**options)`, across devices."""
        get = lambda u, table: u.at[table].get(**options)
        return self.devices.map(get, self.halo.extend(u), self.table)

    def add(self, values: Array) -> Array:
        """Scatter and add values into a zero array. This is the transpose of `take`."""

        def in_part(values: Array, table: Array) -> Array:
            flat = lax.collapse(values, 0, table.ndim)
            size = self.halo.extended_size // self.devices.count
            return jax.ops.segment_sum(flat, table.ravel(), size)

        return self.halo.condense(self.devices.map(in_part, values, self.table))

    def pick(self, u: Array, rows: Array) -> Array:
        """Return some rows of `take(u)`, on every device."""
        return self.devices.pick(self.take(u), rows) if self.devices else u[self.table[rows]]

    def indices(self) -> Array:
        """Return the global indices, as `of` was given them."""
        if not self.devices:
            return self.table
        size = self.halo.size
        return self.take(jnp.arange(size, dtype=jnp.int32), mode="fill", fill_value=size)
