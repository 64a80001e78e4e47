"""The Navier–Stokes equations as point functions."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._operators.coefficients import FieldValue
from .._operators.weak_form import Values
from .._tracing import Coefficient, Function, values_at


class Fluid(eqx.Module):
    """The `params` of a flow's operator."""

    law: Function  # a ViscosityLaw
    density: Array
    body_force: Any  # a vector, a `PerPoint` of them, or None
    pressures: dict[str, Coefficient]
    datum: Array | float = 0.0  # the pressure that the unknowns are measured from
    frozen: Array | None = None  # hides viscosity and wind from derivatives, for a Picard step

    def held(self, value: Array) -> Array:
        if self.frozen is None:
            return value
        return jnp.where(self.frozen, jax.lax.stop_gradient(value), value)

    def viscosity(self, grad_v: Array) -> Array:
        strain = grad_v + grad_v.T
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
    source = fluid.density * grad_v @ fluid.held(v)
    if fluid.body_force is not None:
        source -= fluid.body_force
    return (source, -jnp.trace(grad_v)), (fluid.stress(grad_v, p), 0)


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
