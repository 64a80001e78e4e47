"""The Navier–Stokes equations as point functions, for the fields "v" and "p"."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .conditions import Open
from .datum import Datum
from .traced_law import TracedLaw

_NO_DATUM = Datum()


class StreamlineDiffusion(eqx.Module):
    """Diffusion along the flow, which fades where the mesh resolves it."""

    factor: Array
    metric: Any  # a `PerRow` of ∂ξ/∂x times the degree

    def flux(self, wind: Array, convection: Array, viscosity: Array) -> Array:
        """Return the added flux, where `wind` is ρv and `convection` is ρ (v·∇)v."""
        along, across = jnp.sum((self.metric @ wind) ** 2), jnp.sum(self.metric**2)
        delay = self.factor / jnp.sqrt(along + (3 * viscosity * across) ** 2)
        return jnp.outer(convection, delay * wind)


class Fluid(eqx.Module):
    """The `params` of a flow's operator."""

    law: TracedLaw
    density: Array
    body_force: Any  # a vector, a `PerPoint` of them, or None
    openings: dict[str, Open]
    datum: Datum = _NO_DATUM
    streamline_diffusion: StreamlineDiffusion | None = None
    axisymmetric: bool = eqx.field(static=True, default=False)

    def gradient(self, v: Array, grad_v: Array, x: Array) -> Array:
        """Return ∇v. Around an axis it has a third row and column, for the hoop strain."""
        if not self.axisymmetric:
            return grad_v
        return jnp.pad(grad_v, (0, 1)) + v[1] / x[1] * np.diag([0, 0, 1]).astype(grad_v.dtype)

    def viscosity(self, gradient: Array) -> Array:
        return self.law(jnp.sum((gradient + gradient.T) ** 2) / 2)


def navier_stokes(u: dict[str, Array], grad: dict[str, Array], x: Array, fluid: Fluid) -> Any:
    """Return the sources and fluxes of steady flow. Time steps add their own inertia."""
    gradient, wind = fluid.gradient(u["v"], grad["v"], x), fluid.density * u["v"]
    viscosity, source = fluid.viscosity(gradient), grad["v"] @ wind
    stress = viscosity * (gradient + gradient.T) - u["p"] * np.eye(len(gradient), dtype=x.dtype)
    flux = stress[: len(x), : len(x)]
    if fluid.streamline_diffusion is not None:
        flux += fluid.streamline_diffusion.flux(wind, source, viscosity)
    if fluid.body_force is not None:
        source -= fluid.body_force - fluid.datum.slope
    if fluid.axisymmetric:
        source += stress[2, 2] / x[1] * np.array([0, 1], source.dtype)
    return {"v": source, "p": -jnp.trace(gradient)}, {"v": flux}


class Opening(eqx.Module):
    """The boundary term of a `Pressure` or `Traction` condition."""

    name: str = eqx.field(static=True)

    def __call__(self, u: Any, x: Array, normal: Array, fluid: Fluid) -> dict[str, Array]:
        return {"v": -fluid.openings[self.name]._traction(self.name, x, normal, fluid.datum.at(x))}
