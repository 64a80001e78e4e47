"""Linear constraints on a flat vector of unknowns: prescribed values, and zero means."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._operators.weak_form import flatten
from .._space.space import Space
from .._space.sparse import SparseMap
from .._tracing import on_device
from .krylov import dot


class Prescribed(NamedTuple):
    """Values at some nodes of one space."""

    nodes: np.ndarray
    directions: Float[Array, "nodes components components"]  # projects onto those that are fixed
    values: Float[Array, "nodes components"]


class Means(NamedTuple):
    """Components whose mean is zero, where `active`, since no equation determines it."""

    constants: Float[Array, "count unknowns"]
    integrals: Float[Array, "count unknowns"]  # of the basis functions, up to a factor
    active: Bool[Array, " count"]


class Constraints(eqx.Module):
    """The admissible vectors are `lift + project(x)`."""

    fixed: SparseMap  # the orthogonal projector onto what is prescribed
    lift: Array
    means: Means | None = None

    @classmethod
    def of(cls, spaces: Sequence[Space], parts: Sequence[Prescribed]) -> "Constraints":
        rows, columns, values, start = [], [], [], 0
        for space, part in zip(spaces, parts, strict=True):
            count = math.prod(space.value_shape)
            index = on_device(start + part.nodes[:, None] * count + np.arange(count))
            rows.append(jnp.repeat(index, count, 1))
            columns.append(jnp.tile(index, (1, count)))
            values.append(jnp.zeros((space.num_nodes, count), part.values.dtype))
            values[-1] = values[-1].at[part.nodes].set(part.values)
            start += space.size
        weights = flatten([part.directions for part in parts])
        return cls(
            SparseMap(flatten(rows), flatten(columns), weights, (start, start)), flatten(values)
        )

    def release(self, x: Array) -> Array:
        """Remove what is prescribed."""
        fixed = self.fixed
        return x.at[fixed.rows].add(-fixed.weights.astype(x.dtype) * x[fixed.columns])

    def free_directions(self, space: Space) -> Float[Array, "nodes components components"]:
        """At each node of the first space, the projector onto what is not prescribed."""
        fixed, count = self.fixed, math.prod(space.value_shape)
        entries = jnp.zeros((space.size, count), fixed.weights.dtype)
        entries = entries.at[fixed.rows, fixed.columns % count].add(fixed.weights, mode="drop")
        return jnp.eye(count, dtype=entries.dtype)[None] - entries.reshape(-1, count, count)

    def project(self, x: Array) -> Array:
        x, means = self.release(x), self.means
        return x if means is None else _remove(x, means.integrals, means.integrals, means.active)

    def balance(self, residual: Array) -> Array:
        """Spread out the part of a residual that no field can remove."""
        means = self.means
        return (
            residual
            if means is None
            else _remove(residual, means.integrals, means.constants, means.active)
        )

    def centre(self, x: Array) -> Array:
        """Shift by a constant, to zero mean."""
        means = self.means
        return x if means is None else _remove(x, means.constants, means.integrals, means.active)

    def with_means(self, means: Means | None) -> "Constraints":
        return Constraints(self.fixed, self.lift, means)


def _remove(x: Array, along: Array, measures: Array, active: Array) -> Array:
    return x - dot(active * dot(measures, x) / (along * measures).sum(1), along)
