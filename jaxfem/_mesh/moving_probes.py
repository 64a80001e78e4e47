"""Locate traced points: the host finds their cells, and JAX how they move within those."""

import dataclasses
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._quiet import throws
from .forest import Forest
from .geometry import adjugate
from .location import find_hits
from .probes import Probes, interpolate_at

_NEWTON_STEPS = 2  # from the exact root; they make three derivatives exact
_OUTSIDE = (
    "A point given to `locate` is outside the mesh, or is NaN. Keep it inside, or pass "
    "outside='nan'."
)


@dataclasses.dataclass(frozen=True)
class _Search:
    """The search on the host. Equal ones let two traces share a compiled program."""

    forest: Forest
    degree: int

    def __call__(self, cell_nodes: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Under `vmap` both have leading axes, of length 1 where they are not batched."""
        cell_nodes, x = np.asarray(cell_nodes), np.asarray(x)
        batch = np.broadcast_shapes(cell_nodes.shape[:-3], x.shape[:-2])
        x = np.broadcast_to(x, batch + x.shape[-2:])
        if cell_nodes.size == np.prod(cell_nodes.shape[-3:]):
            return self._in_one_mesh(cell_nodes.reshape(cell_nodes.shape[-3:]), x)
        cell_nodes = np.broadcast_to(cell_nodes, batch + cell_nodes.shape[-3:])
        found = zip(
            *(self._in_one_mesh(cell_nodes[i], x[i]) for i in np.ndindex(batch)), strict=True
        )
        return tuple(np.reshape(each, batch + each[0].shape) for each in found)

    def _in_one_mesh(self, cell_nodes: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return for each point some cells that hold it, padded with −1, and its place in each."""
        dim, flat = self.forest.dim, x.reshape(-1, self.forest.dim).astype(float)
        cells = np.full((len(flat), 2**dim), -1, np.int32)
        xi = np.zeros((*cells.shape, dim), cell_nodes.dtype)
        if np.isfinite(cell_nodes).all():
            known = np.flatnonzero(np.isfinite(flat).all(1))
            hits = find_hits(self.forest, cell_nodes, self.degree, flat[known])
            points, *found = (each[np.argsort(hits[0], kind="stable")] for each in hits)
            slots = np.arange(len(points)) - np.searchsorted(points, points)
            kept = slots < 2**dim
            for table, values in zip((cells, xi), found, strict=True):
                table[known[points[kept]], slots[kept]] = values[kept]
        return cells.reshape(*x.shape[:-1], 2**dim), xi.reshape(*x.shape[:-1], 2**dim, dim)


def _following(offsets: Array, degree: int, xi: Array) -> Array:
    """Give the hits' coordinates the derivatives that keep them at their points.

    `offsets` are the positions of each hit's nodes, relative to its point.
    """
    gap = lambda xi: interpolate_at(offsets, degree, xi)
    # A point may miss a curved wall by a little, and then stays as far off.
    miss, axes = jax.lax.stop_gradient(gap(xi)), range(xi.shape[1])
    for _ in range(_NEWTON_STEPS):
        value, tangent = jax.linearize(gap, xi)
        columns = [tangent(jnp.zeros_like(xi).at[:, axis].set(1)) for axis in axes]
        # Scaled, since a determinant in SI units can leave the range of float32.
        size = jax.lax.stop_gradient(abs(jnp.stack(columns)).max((0, 2)))
        rows, determinant = adjugate([[column[:, d] / size for column in columns] for d in axes])
        steps = [sum(row[d] * (value - miss)[:, d] for d in axes) for row in rows]
        xi = xi - jnp.stack(steps, 1) / jnp.where(determinant, determinant * size, 1)[:, None]
    return xi


def locate_traced(
    forest: Forest,
    cell_nodes: Array,
    degree: int,
    x: Float[Array, "count dim"],
    outside: Literal["raise", "nan"],
) -> Probes:
    """Return probes that follow traced points, in a mesh that may be traced too."""
    (count, dim), dtype = x.shape, cell_nodes.dtype
    shape = count, 2**dim
    results = jax.ShapeDtypeStruct(shape, np.int32), jax.ShapeDtypeStruct((*shape, dim), dtype)
    arguments = jax.lax.stop_gradient((cell_nodes, x))
    search = _Search(forest, degree)
    cells, xi = jax.pure_callback(search, results, *arguments, vmap_method="expand_dims")
    if throws(outside == "raise"):
        cells = eqx.error_if(cells, (cells[:, 0] < 0).any(), _OUTSIDE)
    hits, is_hit = (cells >= 0).sum(1), cells.ravel() >= 0
    cells, points = jnp.maximum(cells.ravel(), 0), np.arange(count, dtype=np.int32).repeat(2**dim)
    places = jnp.where(is_hit[:, None], x[points].astype(dtype), cell_nodes[cells, 0])
    xi = _following(cell_nodes[cells] - places[:, None], degree, xi.reshape(-1, dim))
    shares = (1 / jnp.where(hits > 0, hits, jnp.nan)).astype(dtype)
    return Probes(jnp.where(is_hit, points, count), cells, xi, shares, forest)  # pyright: ignore
