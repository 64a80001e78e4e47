"""The Navier–Stokes equations as point functions."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._operators.coefficients import FieldValue
from .._operators.weak_form import Values
from .._solvers.newton import Stage
from .._tracing import Coefficient, Function, values_at


class Upwinding(eqx.Module):
    """Streamline diffusion, which fades where the mesh resolves the flow."""

    factor: Array
    metric: Any  # a `PerCell` of ∂ξ/∂x times the degree

    def flux(self, wind: Array, convection: Array, viscosity: Array) -> Array:
        """`wind` is ρv, and `convection` is ρ (v·∇)v."""
        along, across = jnp.sum((self.metric @ wind) ** 2), jnp.sum(self.metric**2)
        delay = self.factor / jnp.sqrt(along + (3 * viscosity * across) ** 2)
        return delay * jnp.outer(convection, wind)


class Fluid(eqx.Module):
    """The `params` of a flow's operator."""

    law: Function  # a ViscosityLaw
    density: Array
    body_force: Any  # a vector, a `PerPoint` of them, or None
    pressures: dict[str, Coefficient]
    datum: Array | float = 0.0  # the pressure that the unknowns are measured from
    upwinding: Upwinding | None = None
    stage: Stage | None = None  # its pace makes the equations those of a slower flow, scaled up

    def held(self, value: Array) -> Array:
        """Hidden from derivatives in a Picard step."""
        if self.stage is None:
            return value
        return jnp.where(self.stage.frozen, jax.lax.stop_gradient(value), value)

    def paced(self, value: Array) -> Array:
        return value if self.stage is None else self.stage.pace * value

    def wind(self, v: Array) -> Array:
        return self.paced(self.density) * self.held(v)

    def viscosity(self, grad_v: Array) -> Array:
        strain = self.paced(grad_v + grad_v.T)
        viscosity = jnp.asarray(self.law.unwrap().viscosity(self.held(jnp.sum(strain**2) / 2)))
        if viscosity.shape:
            raise ValueError(
                f"The law's viscosity must be one number, not of shape {viscosity.shape}. Use "
                "jax.vmap to solve for a batch of laws."
            )
        return viscosity * jnp.where(viscosity < 0, jnp.nan, 1)

    def stress(self, grad_v: Array, p: Array) -> Array:
        friction = self.viscosity(grad_v) * (grad_v + grad_v.T)
        return friction - p * jnp.eye(len(grad_v), dtype=grad_v.dtype)


def navier_stokes(u: Any, grad_u: Any, x: Array, fluid: Fluid) -> Any:
    (v, p), (grad_v, _) = u, grad_u
    wind = fluid.wind(v)
    source, flux = grad_v @ wind, fluid.stress(grad_v, p)
    if fluid.upwinding is not None:
        flux += fluid.upwinding.flux(wind, source, fluid.viscosity(grad_v))
    if fluid.body_force is not None:
        source -= fluid.body_force
    return (source, -jnp.trace(grad_v)), (flux, 0)


class Opening(eqx.Module):
    """The boundary term of a `Pressure` condition."""

    name: str = eqx.field(static=True)

    def __call__(self, u: Any, x: Array, normal: Array, fluid: Fluid) -> Any:
        p = opening_pressure(self.name, fluid.pressures[self.name], x)
        return (p - fluid.datum) * normal, 0


def opening_pressure(name: str, value: Coefficient, x: Array) -> Array:
    return values_at(value, x, (), f"The pressure on {name!r}")


class Reaction(eqx.Module):
    """The integrand −σ n, on faces."""

    fluid: Fluid

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        velocity, pressure = jax.tree.map(jnp.zeros_like, fields)
        stress = self.fluid.stress(fields[0].grad, fields[1].value)
        return FieldValue(-stress @ normal, velocity.grad), pressure
