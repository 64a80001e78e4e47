"""The Navier–Stokes equations as point functions."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._operators.coefficients import FieldValue
from .._operators.weak_form import Values
from .._solvers.newton import Stage
from .conditions import Open
from .datum import Datum

_NO_DATUM = Datum()


class Upwinding(eqx.Module):
    """Streamline diffusion, which fades where the mesh resolves the flow."""

    factor: Array
    metric: Any  # a `PerRow` of ∂ξ/∂x times the degree

    def flux(self, wind: Array, convection: Array, viscosity: Array) -> Array:
        """`wind` is ρv, and `convection` is ρ (v·∇)v."""
        along, across = jnp.sum((self.metric @ wind) ** 2), jnp.sum(self.metric**2)
        delay = self.factor / jnp.sqrt(along + (3 * viscosity * across) ** 2)
        return delay * jnp.outer(convection, wind)


class Inertia(eqx.Module):
    """A time step's ∂v/∂t, as `rate` v − `past`."""

    rate: Array
    past: Any  # a `Field`, or None for zero


class Frozen(eqx.Module):
    """The coefficients of a Picard step, stored at each point."""

    viscosity: Any  # a `PerPoint`
    wind: Any  # a `PerPoint` of ρv; None in creeping flow


class Fluid(eqx.Module):
    """The `params` of a flow's operator."""

    law: Any  # a `TracedLaw`; None if `frozen`
    density: Array
    body_force: Any  # a vector, a `PerPoint` of them, or None
    openings: dict[str, Open]
    datum: Datum = _NO_DATUM
    upwinding: Upwinding | None = None
    stage: Stage | None = None  # its pace makes the equations those of a slower flow, scaled up
    inertia: Inertia | None = None
    frozen: Frozen | None = None  # in place of the law and of the convecting velocity
    axisymmetric: bool = eqx.field(static=True, default=False)

    def with_min_rate(self, min_rate: Array | None) -> "Fluid":
        return dataclasses.replace(self, law=self.law.with_min_rate(min_rate))

    def held(self, value: Array) -> Array:
        """The same value, whose derivatives are damped; in a Picard step they vanish."""
        if self.stage is None:
            return value
        return value + self.stage.damping * (jax.lax.stop_gradient(value) - value)

    def paced(self, value: Array) -> Array:
        return value if self.stage is None else self.stage.pace * value

    def wind(self, v: Array) -> Array:
        if self.frozen is None:
            return self.paced(self.density) * self.held(v)
        return jnp.zeros_like(v) if self.frozen.wind is None else self.frozen.wind

    def reaction(self) -> Array:
        """What multiplies v in ρ ∂v/∂t."""
        return self.density * (0 if self.inertia is None else self.inertia.rate)

    def measured(self, value: Array, x: Array) -> Array:
        """Summed around the axis, if there is one."""
        return 2 * math.pi * x[1] * value if self.axisymmetric else value

    def gradient(self, v: Array, grad_v: Array, x: Array) -> Array:
        """Around an axis it has a third row and column, for the stretching of rings."""
        if not self.axisymmetric:
            return grad_v
        stretching = v[1] / jnp.where(x[1] > 0, x[1], 1)
        return jnp.pad(grad_v, (0, 1)) + stretching * np.diag([0, 0, 1]).astype(grad_v.dtype)

    def viscosity(self, gradient: Array) -> Array:
        if self.frozen is not None:
            return self.frozen.viscosity
        strain = self.paced(gradient + gradient.T)
        viscosity = self.law(self.held(jnp.sum(strain**2) / 2))
        return viscosity * jnp.where(viscosity < 0, jnp.nan, 1)

    def stress(self, gradient: Array, p: Array | float) -> Array:
        friction = self.viscosity(gradient) * (gradient + gradient.T)
        return friction - p * jnp.eye(len(gradient), dtype=gradient.dtype)


def navier_stokes(u: Any, grad_u: Any, x: Array, fluid: Fluid) -> Any:
    (v, p), (grad_v, _) = u, grad_u
    wind, gradient = fluid.wind(v), fluid.gradient(v, grad_v, x)
    source, stress = grad_v @ wind, fluid.stress(gradient, p)
    flux = stress[: len(x), : len(x)]
    if fluid.upwinding is not None:
        flux += fluid.upwinding.flux(wind, source, fluid.viscosity(gradient))
    if fluid.inertia is not None:
        past = 0 if fluid.inertia.past is None else fluid.inertia.past.value
        source += fluid.density * (fluid.inertia.rate * v - past)
    if fluid.body_force is not None:
        source -= fluid.body_force - (0 if fluid.datum.slope is None else fluid.datum.slope)
    if fluid.axisymmetric:
        source += stress[2, 2] / x[1] * np.array([0, 1], source.dtype)
    expansion = jnp.trace(gradient)
    source, expansion, flux = (fluid.measured(each, x) for each in (source, expansion, flux))
    return (source, -expansion), (flux, 0)


class Opening(eqx.Module):
    """The boundary term of a `Pressure` or `Traction` condition."""

    name: str = eqx.field(static=True)

    def __call__(self, u: Any, x: Array, normal: Array, fluid: Fluid) -> Any:
        traction = fluid.openings[self.name]._traction(self.name, x, normal, fluid.datum.at(x))
        return fluid.measured(-traction, x), 0


class Reaction(eqx.Module):
    """The integrand −σ n, on faces."""

    fluid: Fluid

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        velocity, pressure = jax.tree.map(jnp.zeros_like, fields)
        stress = self.fluid.stress(self.fluid.gradient(*fields[0], x), fields[1].value)
        traction = self.fluid.measured(stress[: len(x), : len(x)] @ normal, x)
        return FieldValue(-traction, velocity.grad), pressure
