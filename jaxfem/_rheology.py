"""Viscosity as a function of the shear rate."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ._ranges import check_ranges, parameter
from ._tracing import float_array

Scalar = Float[Array, ""]


class ViscosityLaw(eqx.Module):
    """A generalised Newtonian fluid. A subclass has fields and the one method `viscosity`.

    Fields made by `parameter` are checked when a law is built from concrete values.
    """

    def __check_init__(self) -> None:
        check_ranges(self, type(self).__name__)

    @abc.abstractmethod
    def viscosity(self, rate_squared: Scalar) -> Scalar:
        """The dynamic viscosity at one point, where the squared shear rate is 2 D:D."""

    def __call__(self, shear_rate: ArrayLike) -> Array:
        """The viscosity at a shear rate, or at each of an array of them."""
        rates = float_array(shear_rate)
        values = jax.vmap(lambda rate: self.viscosity(rate**2))(rates.ravel())
        return values.reshape(rates.shape + values.shape[1:])


def checked_law(law: ViscosityLaw) -> ViscosityLaw:
    if not isinstance(law, ViscosityLaw):
        raise TypeError(f"law must be a ViscosityLaw such as Newtonian(eta), not {law!r}.")
    return law


class Newtonian(ViscosityLaw):
    """A constant viscosity."""

    eta: Scalar = parameter(lower=0, strict=True, logarithmic=True)

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        return self.eta * jnp.ones_like(rate_squared)


class Carreau(ViscosityLaw):
    """η∞ + (η₀ − η∞) (1 + (λ rate)²)^((n − 1)/2), with λ the relaxation time."""

    eta_0: Scalar = parameter(lower=0, strict=True, logarithmic=True)
    eta_inf: Scalar = parameter(lower=0)
    relaxation_time: Scalar = parameter(lower=0, logarithmic=True)
    n: Scalar = parameter(lower=0)

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        thinning = jnp.exp((self.n - 1) / 2 * jnp.log1p(self.relaxation_time**2 * rate_squared))
        return self.eta_inf + (self.eta_0 - self.eta_inf) * thinning


class CarreauYasuda(ViscosityLaw):
    """η∞ + (η₀ − η∞) (1 + (λ rate)ᵃ)^((n − 1)/a), with λ the relaxation time.

    Derivatives by the squared rate that are infinite at rest, as for a < 2, are 0 there.
    """

    eta_0: Scalar = parameter(lower=0, strict=True, logarithmic=True)
    eta_inf: Scalar = parameter(lower=0)
    relaxation_time: Scalar = parameter(lower=0, logarithmic=True)
    n: Scalar = parameter(lower=0)
    a: Scalar = parameter(lower=0, strict=True, logarithmic=True)

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        logarithm = _log1p_power(self.relaxation_time**2 * rate_squared, self.a / 2)
        thinning = jnp.exp((self.n - 1) / self.a * logarithm)
        return self.eta_inf + (self.eta_0 - self.eta_inf) * thinning

    @classmethod
    def from_feat3_carreau(
        cls, mu_0: ArrayLike, lambda_: ArrayLike, exp: ArrayLike, a_T: ArrayLike = 1
    ) -> "CarreauYasuda":
        """FEAT3's law `carreau`: a_T mu_0 (1 + lambda_ a_T rate)^(−exp).

        `a_T` is the temperature shift. Despite its name this is not `Carreau`, but the case
        a = 1, n = 1 − exp and η∞ = 0 of this law.
        """
        exp = float_array(exp)
        zero, one = jnp.zeros_like(exp), jnp.ones_like(exp)
        return cls.from_feat3_carreau_yasuda(mu_0, zero, lambda_, 1 - exp, one, a_T)

    @classmethod
    def from_feat3_carreau_yasuda(
        cls,
        mu_0: ArrayLike,
        mu_inf: ArrayLike,
        lambda_: ArrayLike,
        exp: ArrayLike,
        yasuda_a: ArrayLike,
        a_T: ArrayLike = 1,
    ) -> "CarreauYasuda":
        """FEAT3's law `carreauYasuda`, in which n is `exp`.

        The temperature shift `a_T` multiplies both viscosities and the relaxation time.
        """
        shifted = lambda value: float_array(a_T * value)
        n, a = float_array(exp), float_array(yasuda_a)
        return cls(shifted(mu_0), shifted(mu_inf), shifted(lambda_), n, a)


def _log1p_power(x: Scalar, exponent: Scalar) -> Scalar:
    """log(1 + x^exponent), with finite first and second derivatives for all x ≥ 0."""
    at_rest = x <= float(jnp.finfo(x.dtype).tiny) ** 0.4  # below this, 1/x² overflows
    logarithm = exponent * jnp.log(jnp.where(at_rest, 1, x))
    capped = jnp.exp(jnp.minimum(logarithm, 40))  # beyond this the 1 is lost to rounding
    power = jnp.where(at_rest, jnp.where(exponent == 1, x, 0), capped)
    return jnp.log1p(power) + jnp.maximum(logarithm - 40, 0)
