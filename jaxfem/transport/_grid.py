"""A periodic grid of equal cubes, and the forms in which values on it may be given."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._checks import checked_number
from .._kernels import Slabs
from .._summary import Summarised
from .._tracing import checked_indices, float_array


class Grid(Summarised):
    """A periodic grid of cubes, in 1 to 3 dimensions.

    A value on the grid is a constant, a function of position, an array of shape `cells`, or an
    array with a row for each of `centres()`. A vector's components come last.

    Attributes:
        cells: The count along each axis.
        spacing: The length of every edge.
        lower: The grid's corner.
    """

    cells: tuple[int, ...] = eqx.field(static=True)
    spacing: Float[Array, ""]
    lower: Float[Array, " dim"]

    def __init__(
        self, cells: Sequence[int], spacing: ArrayLike, lower: ArrayLike | Sequence[float] = 0.0
    ):
        counts = np.atleast_1d(cells)
        if counts.shape not in ((1,), (2,), (3,)) or counts.dtype.kind != "i" or min(counts) < 1:
            raise ValueError(f"cells must be 1 to 3 positive counts, not {cells!r}.")
        corner = float_array(lower)
        if corner.shape not in ((), counts.shape):
            raise ValueError(f"lower must have shape () or {counts.shape}, not {corner.shape}.")
        self.cells = tuple(counts.tolist())
        self.spacing = checked_number("spacing", spacing, "positive")
        self.lower = jnp.broadcast_to(corner, counts.shape)

    @property
    def dim(self) -> int:
        """The number of axes."""
        return len(self.cells)

    def centres(self) -> Float[Array, "count dim"]:
        """Return the centres of all cells, in the shape in which `mesh.locate` takes points."""
        indices = jnp.indices(self.cells, self.spacing.dtype).reshape(self.dim, -1).T
        return self.lower[None] + (indices + 0.5) * self.spacing

    def sample(self, value: Any) -> Float[Array, " *cells"]:
        """Return a scalar value on the grid as an array of shape `cells`."""
        return jnp.broadcast_to(scalar_on(self, value, "value"), self.cells)

    def integrate(self, density: Any) -> Float[Array, ""]:
        """Return the amount of a species on the whole grid."""
        values = jnp.broadcast_to(scalar_on(self, density, "density"), self.cells)
        return values.sum() * self.spacing.astype(values.dtype) ** self.dim


def scalar_on(
    grid: Grid, value: Any, name: str, slabs: Slabs | None = None
) -> Float[Array, " *#cells"]:
    """Return a value on the grid as an array. A constant keeps axes of length 1, to save loads."""
    return _values_on(grid, value, name, (), slabs)


def vector_on(
    grid: Grid, value: Any, name: str, slabs: Slabs | None = None
) -> Float[Array, "dim *#cells"]:
    """Return a vector value on the grid as `scalar_on` does, with its components first."""
    return jnp.moveaxis(_values_on(grid, value, name, (grid.dim,), slabs), -1, 0)


def _values_on(
    grid: Grid, value: Any, name: str, each: tuple[int, ...], slabs: Slabs | None
) -> Array:
    by_cell, by_row = (*grid.cells, *each), (math.prod(grid.cells), *each)
    if callable(value):
        # Rows do not in general split as cells do, so XLA would gather them.
        points = _centres_by_cell(grid) if slabs else grid.centres()
        at = checked_indices(grid.dim)(lambda x: float_array(value(x)))
        for _ in points.shape[:-1]:
            at = jax.vmap(at)
        array = at(points)
        if (shape := array.shape[points.ndim - 1 :]) != each:
            raise ValueError(f"{name} must return shape {each} at a point, not {shape}.")
    else:
        array = float_array(value)
    if array.shape == each:
        return array.reshape((1,) * grid.dim + each)
    if array.shape not in (by_cell, by_row):
        shapes = " or ".join(map(str, dict.fromkeys([each, by_cell, by_row])))
        raise ValueError(f"{name} must have shape {shapes} on this grid, not {array.shape}.")
    return array.reshape(by_cell)


def _centres_by_cell(grid: Grid) -> Float[Array, "*cells dim"]:
    indices = jnp.moveaxis(jnp.indices(grid.cells, grid.spacing.dtype), 0, -1)
    return jnp.broadcast_to(grid.lower, indices.shape) + (indices + 0.5) * grid.spacing
