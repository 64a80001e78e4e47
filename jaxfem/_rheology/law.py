"""What all viscosity laws share."""

import abc
import dataclasses
from typing import Any, Self

import jax
from jaxtyping import Array, ArrayLike, Float

from .._ranges import check_ranges
from .._summary import Summarised
from .._tracing import float_array
from .curve import Curve

Scalar = Float[Array, ""]


class ViscosityLaw(Summarised):
    """A generalised Newtonian fluid. A subclass has fields and the one method `viscosity`.

    Fields made by `parameter` are checked when a law is built from concrete values.
    """

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata.get("static"):
                value = jax.tree.map(_static_if_function, getattr(self, field.name))
                object.__setattr__(self, field.name, value)
        check_ranges(self, type(self).__name__)

    @abc.abstractmethod
    def viscosity(self, rate_squared: Scalar) -> Scalar:
        """The dynamic viscosity at one point, where the squared shear rate is 2 D:D."""

    def __call__(self, shear_rate: ArrayLike) -> Array:
        """The viscosity at a shear rate, or at each of an array of them."""
        rates = float_array(shear_rate)
        values = jax.vmap(lambda rate: self.viscosity(rate**2))(rates.ravel())
        return values.reshape(rates.shape + values.shape[1:])

    @classmethod
    def guess(cls, shear_rate: ArrayLike, viscosity: ArrayLike, **known: Any) -> Self:
        """A start for `fit`, read off a flow curve. `known` sets fields instead."""
        return cls(**cls._read_off(Curve.of(shear_rate, viscosity)) | known)

    @classmethod
    def _read_off(cls, curve: Curve) -> dict[str, float]:
        raise TypeError(f"{cls.__name__} cannot guess its parameters. Build a start by hand.")


def _static_if_function(leaf: Any) -> Any:
    """As a leaf, a network's activation would keep the law out of plain `jit` and `grad`."""
    is_function = callable(leaf) and hasattr(leaf, "__name__") and not isinstance(leaf, type)
    return jax.tree_util.Partial(leaf) if is_function else leaf


def checked_law(law: ViscosityLaw) -> ViscosityLaw:
    if not isinstance(law, ViscosityLaw):
        raise TypeError(f"law must be a ViscosityLaw such as Newtonian(eta), not {law!r}.")
    return law
