"""Read measurements of velocity and pressure at points."""

from collections import Counter

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._summary import Facts, Summarised
from .errors import FilePath, naming
from .probe_tables import probe_readings, quantities
from .tables.table import Choice


class Measurements(Summarised):
    """Each row of these measurements holds one velocity component or pressure at a point.

    Attributes:
        points: Where each was measured, as `mesh.locate` takes points.
        value: The measured numbers.
        sigma: Their standard deviations, or None if the table has none.
    """

    points: Float[np.ndarray, "count dim"]
    value: Float[np.ndarray, " count"]
    sigma: Float[np.ndarray, " count"] | None
    _letters: str = eqx.field(static=True, repr=False)  # JAX takes no arrays of strings

    @property
    def quantity(self) -> np.ndarray:
        """Each row measures one of 'u', 'v', 'w' and 'p'."""
        return np.array(list(self._letters))

    def _facts(self) -> Facts:
        return {"quantities": dict(Counter(self._letters))} | super()._facts()

    def pick(self, velocity: ArrayLike, pressure: ArrayLike) -> Float[Array, " count"]:
        """Pick each row's quantity from `velocity` (count, dim) and `pressure` (count,)."""
        velocity, pressure = jnp.asarray(velocity), jnp.asarray(pressure)
        count, dim = self.points.shape
        if (velocity.shape, pressure.shape) != ((count, dim), (count,)):
            raise ValueError(
                f"velocity and pressure must have shapes {(count, dim)} and {(count,)}, one row "
                f"for each of `points`, not {velocity.shape} and {pressure.shape}."
            )
        columns = np.array([quantities(dim).index(letter) for letter in self._letters])
        return jnp.column_stack([velocity, pressure])[np.arange(count), columns]


def read_probes(path: FilePath, table: Choice = None) -> Measurements:
    """Read velocity components u, v, w and pressures p from a text file or workbook, in SI.

    A long table has the columns x, y, (z,) quantity, value (and sigma). A wide one has x, y, (z,)
    and a column for each quantity. Gaps and invalid vectors are skipped. Where the file holds
    several tables or frames, `table` is an index, a name or part of one; the error lists them. A
    list of these joins the tables.
    """
    with naming(path):
        return Measurements(*probe_readings(path, table))
