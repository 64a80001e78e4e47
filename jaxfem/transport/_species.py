"""The transported species, and their boundary conditions."""

from collections.abc import Sequence
from typing import Any

import jax
from jaxtyping import Array, ArrayLike, Float, PyTree

from .._checks import checked_number
from .._ranges import parameter
from .._summary import Facts, Summarised
from .._tracing import Coefficient, as_coefficient


class _Boundary(Summarised):
    """A value that is prescribed in some cells."""

    where: Coefficient
    value: Coefficient

    def __init__(self, where: Any, value: Any):
        self.where, self.value = as_coefficient(where), as_coefficient(value)


class FixedFlux(_Boundary):
    """A condition that prescribes the flux, in mol/(m² s), on all links of the cells `where`.

    A zero vector is a wall for this species alone. These cells keep account of what they take up
    and give off, so the total amount is conserved and their own density can be negative.

    Attributes:
        where: A value on the grid that is true in these cells.
        value: The flux vector, as a value on the grid.
    """


class FixedDensity(_Boundary):
    """A condition that resets the density, in mol/m³, of the cells `where` after each step.

    Attributes:
        where: A value on the grid that is true in these cells.
        value: The density, as a value on the grid.
    """


class Species(Summarised):
    """A dissolved substance, with its own boundary conditions.

    Attributes:
        diffusivity: In m²/s.
        valency: An ion's charge in elementary charges, or None.
        boundaries: Each a `FixedFlux` or `FixedDensity`. Where two of one kind overlap, the later
            one wins.
    """

    valency: Float[Array, ""] | None
    boundaries: tuple[FixedFlux | FixedDensity, ...]
    diffusivity: Float[Array, ""] = parameter(lower=0, logarithmic=True)

    def __init__(
        self,
        diffusivity: ArrayLike,
        valency: ArrayLike | None = None,
        boundaries: Sequence[FixedFlux | FixedDensity] = (),
    ):
        is_list = isinstance(boundaries, Sequence)
        if not is_list or not all(isinstance(each, _Boundary) for each in boundaries):
            raise TypeError("boundaries must be a list of FixedFlux and FixedDensity.")
        self.diffusivity = checked_number("diffusivity", diffusivity, "non-negative")
        self.valency = None if valency is None else checked_number("valency", valency)
        self.boundaries = tuple(boundaries)

    def _facts(self) -> Facts:
        boundaries = self.boundaries or None
        return {"diffusivity": self.diffusivity, "valency": self.valency, "boundaries": boundaries}


def is_species(node: Any) -> bool:
    return isinstance(node, Species)


def named_species(tree: PyTree[Species], root: str) -> list[tuple[str, Species]]:
    """Return each species of a pytree with its name in messages, such as `root['sodium']`."""
    pairs = jax.tree.leaves_with_path(tree, is_leaf=is_species)
    return [(root + jax.tree_util.keystr(path), species) for path, species in pairs]
