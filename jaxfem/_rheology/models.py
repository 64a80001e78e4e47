"""The built-in viscosity laws."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import ArrayLike

from .._ranges import parameter
from .._tracing import float_array
from .curve import LogCurve
from .law import Scalar, ViscosityLaw

# Exactly at rest the stress is 0, whatever the viscosity. That of this rate gives Newton a start.
_RATE_AT_REST = 1e-6


class Newtonian(ViscosityLaw):
    """A constant viscosity.

    Attributes:
        eta: The dynamic viscosity.
    """

    eta: Scalar = parameter(lower=0, strict=True, logarithmic=True)

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        return self.eta * jnp.ones_like(rate_squared)

    @classmethod
    def _guess_fields(cls, curve: LogCurve) -> dict[str, float]:
        return {"eta": math.exp(curve.viscosity.mean())}


class Carreau(ViscosityLaw):
    """The Carreau law, η∞ + (η₀ − η∞) (1 + (λ rate)²)^((n − 1)/2), with λ the relaxation time.

    Attributes:
        eta_0: η₀, the viscosity at rest.
        eta_inf: η∞, which a thinning fluid tends to at high rates.
        relaxation_time: λ; the plateau ends near the rate 1/λ.
        n: The power-law index, below 1 for a thinning fluid.
    """

    eta_0: Scalar = parameter(lower=0, strict=True, logarithmic=True)
    eta_inf: Scalar = parameter(lower=0)
    relaxation_time: Scalar = parameter(lower=0, logarithmic=True)
    n: Scalar = parameter(lower=0)

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        thinning = jnp.exp((self.n - 1) / 2 * jnp.log1p(self.relaxation_time**2 * rate_squared))
        return self.eta_inf + (self.eta_0 - self.eta_inf) * thinning

    @classmethod
    def _guess_fields(cls, curve: LogCurve) -> dict[str, float]:
        eta_0, time, n = curve.plateau_and_power_law()
        return {"eta_0": eta_0, "eta_inf": 0, "relaxation_time": time, "n": n}


class CarreauYasuda(ViscosityLaw):
    """The Carreau–Yasuda law, η∞ + (η₀ − η∞) (1 + (λ rate)ᵃ)^((n − 1)/a).

    Derivatives by the squared rate that are infinite at rest, as for a < 2, are 0 there.

    Attributes:
        eta_0: η₀, the viscosity at rest.
        eta_inf: η∞, which a thinning fluid tends to at high rates.
        relaxation_time: λ; the plateau ends near the rate 1/λ.
        n: The power-law index, below 1 for a thinning fluid.
        a: How sharply the plateau ends; 2 gives `Carreau`.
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
    def _guess_fields(cls, curve: LogCurve) -> dict[str, float]:
        return Carreau._guess_fields(curve) | {"a": 2}

    @classmethod
    def from_feat3_carreau(
        cls, mu_0: ArrayLike, lambda_: ArrayLike, exp: ArrayLike, a_T: ArrayLike = 1
    ) -> "CarreauYasuda":
        """Build FEAT3's law `carreau`, which is a_T mu_0 (1 + lambda_ a_T rate)^(−exp).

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
        """Build FEAT3's law `carreauYasuda`, in which n is `exp`.

        The temperature shift `a_T` multiplies both viscosities and the relaxation time.
        """
        shifted = lambda value: float_array(a_T * value)
        n, a = float_array(exp), float_array(yasuda_a)
        return cls(shifted(mu_0), shifted(mu_inf), shifted(lambda_), n, a)


class Cross(ViscosityLaw):
    """The Cross law, η∞ + (η₀ − η∞) / (1 + (λ rate)ᵐ), with λ the relaxation time.

    Derivatives by the squared rate that are infinite at rest, as for m < 2, are 0 there.

    Attributes:
        eta_0: η₀, the viscosity at rest.
        eta_inf: η∞, which a thinning fluid tends to at high rates.
        relaxation_time: λ; the plateau ends near the rate 1/λ.
        m: The exponent of the thinning.
    """

    eta_0: Scalar = parameter(lower=0, strict=True, logarithmic=True)
    eta_inf: Scalar = parameter(lower=0)
    relaxation_time: Scalar = parameter(lower=0, logarithmic=True)
    m: Scalar = parameter(lower=0, strict=True)

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        thinning = jnp.exp(-_log1p_power(self.relaxation_time**2 * rate_squared, self.m / 2))
        return self.eta_inf + (self.eta_0 - self.eta_inf) * thinning

    @classmethod
    def _guess_fields(cls, curve: LogCurve) -> dict[str, float]:
        eta_0, time, n = curve.plateau_and_power_law()
        return {"eta_0": eta_0, "eta_inf": 0, "relaxation_time": time, "m": max(1 - n, 0.3)}


class PowerLaw(ViscosityLaw):
    """The power law of Ostwald and de Waele, K rate^(n − 1).

    Attributes:
        consistency: K.
        n: The power-law index, below 1 for a thinning fluid.
        min_rate: If given, √(rate² + min_rate²) replaces the rate, and `fit` holds it. By default
            a flow chooses one that is too small to matter.
    """

    consistency: Scalar = parameter(lower=0, strict=True, logarithmic=True)
    n: Scalar = parameter(lower=0, strict=True)
    min_rate: Scalar | None = parameter(lower=0, strict=True, fixed=True, default=None)
    _min_rate_share: ClassVar[float] = 1e-6

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        return self.consistency * _rate_power(rate_squared, self.min_rate, self.n - 1)

    @classmethod
    def _guess_fields(cls, curve: LogCurve) -> dict[str, float]:
        consistency, n = curve.power_law()
        return {"consistency": consistency, "n": n}


class HerschelBulkley(ViscosityLaw):
    """The Herschel–Bulkley law of a fluid with a yield stress, τ/rate + K rate^(n − 1).

    Attributes:
        yield_stress: τ.
        consistency: K.
        n: The power-law index; 1 gives a Bingham fluid.
        min_rate: As for `PowerLaw`. Below the yield stress the fluid creeps at rates of this order.
    """

    yield_stress: Scalar = parameter(lower=0)
    consistency: Scalar = parameter(lower=0, strict=True, logarithmic=True)
    n: Scalar = parameter(lower=0, strict=True)
    min_rate: Scalar | None = parameter(lower=0, strict=True, fixed=True, default=None)
    _min_rate_share: ClassVar[float] = 1e-4  # with less, the yield surfaces take long to find

    def viscosity(self, rate_squared: Scalar) -> Scalar:
        power = lambda exponent: _rate_power(rate_squared, self.min_rate, exponent)
        return self.yield_stress * power(-1) + self.consistency * power(self.n - 1)

    @classmethod
    def _guess_fields(cls, curve: LogCurve) -> dict[str, float]:
        yield_stress, consistency, n = curve.yield_stress_and_power_law()
        return {"yield_stress": yield_stress, "consistency": consistency, "n": n}


def _rate_power(rate_squared: Scalar, min_rate: Scalar | None, exponent: Scalar | float) -> Scalar:
    """Return rate^exponent, regularised by `min_rate`, or else kept finite at rest."""
    if min_rate is None:
        at_rest = rate_squared < jnp.finfo(jnp.result_type(rate_squared, float)).tiny
        return jnp.exp(exponent / 2 * jnp.log(jnp.where(at_rest, _RATE_AT_REST**2, rate_squared)))
    return jnp.exp(exponent / 2 * jnp.log(rate_squared + min_rate**2))


def _log1p_power(x: Scalar, exponent: Scalar) -> Scalar:
    """Return log(1 + x^exponent), with finite first and second derivatives for all x ≥ 0."""
    at_rest = x <= float(jnp.finfo(x.dtype).tiny) ** 0.4  # below this, 1/x² overflows
    logarithm = exponent * jnp.log(jnp.where(at_rest, 1, x))
    capped = jnp.exp(jnp.minimum(logarithm, 40))  # beyond this the 1 is lost to rounding
    power = jnp.where(at_rest, jnp.where(exponent == 1, x, 0), capped)
    return jnp.log1p(power) + jnp.maximum(logarithm - 40, 0)
