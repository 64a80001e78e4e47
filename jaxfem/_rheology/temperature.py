"""A law moved to another temperature."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from .._ranges import parameter
from .._tracing import float_array, is_concrete
from .law import Scalar, ViscosityLaw, checked_law

_GAS_CONSTANT = 8.31446261815324  # J/(mol K)


class TemperatureShift(ViscosityLaw):
    """A law at another temperature, whose viscosity is a η(a rate).

    This is time–temperature superposition: viscosities and times grow by a, and stresses stay.

    Attributes:
        law: η, the law at its reference temperature.
        factor: The shift a.
    """

    law: ViscosityLaw
    factor: Scalar = parameter(lower=0, strict=True, logarithmic=True)

    def __check_init__(self) -> None:
        checked_law(self.law)

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        return self.factor * self.law.viscosity(self.factor**2 * rate_squared)

    @classmethod
    def arrhenius(
        cls,
        law: ViscosityLaw,
        temperature: ArrayLike,
        reference: ArrayLike,
        activation_energy: ArrayLike,
    ) -> "TemperatureShift":
        """Shift by ln a = (E/R) (1/T − 1/T_ref), with temperatures in kelvin and E in J/mol."""
        now = _positive(temperature, "temperature, in kelvin,")
        then = _positive(reference, "reference, in kelvin,")
        exponent = float_array(activation_energy) / _GAS_CONSTANT * (1 / now - 1 / then)
        return cls(law, jnp.exp(exponent))

    @classmethod
    def wlf(
        cls,
        law: ViscosityLaw,
        temperature: ArrayLike,
        reference: ArrayLike,
        c1: ArrayLike,
        c2: ArrayLike,
    ) -> "TemperatureShift":
        """Shift by Williams, Landel and Ferry's log₁₀ a = −c1 (T − T_ref) / (c2 + T − T_ref)."""
        rise = float_array(temperature) - float_array(reference)
        above_pole = _positive(float_array(c2) + rise, "c2 + temperature - reference")
        return cls(law, 10 ** (-float_array(c1) * rise / above_pole))


def _positive(value: ArrayLike, name: str) -> Array:
    """Raise unless `value` is positive. If it is traced, give NaN instead, which fails a solve."""
    array = float_array(value)
    if is_concrete(array) and not (np.asarray(array) > 0).all():
        raise ValueError(f"{name} must be positive, not {np.asarray(array).min():g}.")
    return jnp.where(array > 0, array, jnp.nan)
