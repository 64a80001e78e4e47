"""Measurements of velocity and pressure at points."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .errors import FilePath, naming
from .tables import read_table


class Measurements(eqx.Module):
    """One measured velocity component or pressure in each row."""

    points: Float[np.ndarray, "count dim"]
    value: Float[np.ndarray, " count"]
    sigma: Float[np.ndarray, " count"] | None
    _letters: str = eqx.field(static=True, repr=False)  # JAX takes no arrays of strings

    @property
    def quantity(self) -> np.ndarray:
        """For each row 'u', 'v', 'w' or 'p'."""
        return np.array(list(self._letters))

    def pick(self, velocity: ArrayLike, pressure: ArrayLike) -> Float[Array, " count"]:
        """Each row's own quantity, from `velocity` (count, dim) and `pressure` (count,)."""
        velocity, pressure = jnp.asarray(velocity), jnp.asarray(pressure)
        count, dim = self.points.shape
        if (velocity.shape, pressure.shape) != ((count, dim), (count,)):
            raise ValueError(
                f"velocity and pressure must have shapes {(count, dim)} and {(count,)}, one row "
                f"for each of `points`, not {velocity.shape} and {pressure.shape}."
            )
        columns = np.array([_quantities(dim).index(letter) for letter in self._letters])
        return jnp.column_stack([velocity, pressure])[np.arange(count), columns]


def _quantities(dim: int) -> list[str]:
    return [*"uvw"[:dim], "p"]


def read_probes(path: FilePath) -> Measurements:
    """A table with the columns x, y, (z,) quantity, value (and sigma), in any order.

    The quantity is a velocity component, u, v or w, or the pressure p.
    """
    with naming(path):
        table = read_table(path, ("x", "y", "quantity", "value"), ("z", "sigma"))
        numbers = table.numbers([name for name in table.columns if name != "quantity"])
        points = np.column_stack([numbers[axis] for axis in "xyz" if axis in numbers])
        known = _quantities(points.shape[1])
        letters = [cell.lower() for cell in table.columns["quantity"]]
        demand = f"one of {', '.join(known)} in {points.shape[1]}D"
        table.require("quantity", [letter in known for letter in letters], demand)
        if "sigma" in numbers:
            table.require("sigma", numbers["sigma"] > 0, "positive")
    return Measurements(points, numbers["value"], numbers.get("sigma"), "".join(letters))
