"""A Picard step's equations with their coefficients stored: cheap to apply, and well behaved."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._operators.coefficients import FieldValue, PerPoint
from .._operators.weak_form import Fields, Values, WeakForm
from .equations import Fluid


class Oseen(eqx.Module):
    """An integrand, whose coefficients but `reaction` are `PerPoint`."""

    viscosity: Any
    wind: Any  # None in creeping flow
    reaction: Array
    measure: Any  # None unless the flow is axisymmetric

    @classmethod
    def at(cls, form: WeakForm, fields: Fields) -> "Oseen":
        fluid: Fluid = form.terms[0].integrand.unwrap().params
        frozen = form.spaces[0]._sample(fluid.frozen, fields[0], form.terms[0].geometry)
        frozen = jax.tree.map(lambda each: each.astype(fields[0].dtype), frozen)
        measure = PerPoint(frozen.measure) if fluid.axisymmetric else None
        reaction = fluid.reaction().astype(fields[0].dtype)
        return cls(PerPoint(frozen.viscosity), PerPoint(frozen.wind), reaction, measure)

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        (v, grad_v), (p, grad_p) = fields
        source, expansion = jnp.zeros_like(v), jnp.trace(grad_v)
        flux = self.viscosity * (grad_v + grad_v.T) - p * jnp.eye(len(v), dtype=v.dtype)
        if self.wind is not None:
            source += grad_v @ self.wind + self.reaction * v
        if self.measure is None:
            return FieldValue(source, flux), FieldValue(-expansion, jnp.zeros_like(grad_p))
        stretching = v[1] / x[1]
        source += (2 * self.viscosity * stretching - p) / x[1] * np.array([0, 1], v.dtype)
        return (
            FieldValue(self.measure * source, self.measure * flux),
            FieldValue(-self.measure * (expansion + stretching), jnp.zeros_like(grad_p)),
        )

    def creeping(self) -> "Oseen":
        return dataclasses.replace(self, wind=None)

    def thickened(self, by: Array) -> "Oseen":
        return dataclasses.replace(self, viscosity=PerPoint(self.viscosity.array + by))

    def crossing(self, metrics: Array) -> Array:
        """The length of the wind in a cell's own coordinates, at each point."""
        return jnp.linalg.norm((metrics * self.wind.array[:, :, None]).sum(3), axis=2)

    def measures(self) -> Array | float:
        return 1.0 if self.measure is None else self.measure.array


def cell_metrics(form: WeakForm) -> Array:
    """∂ξ/∂x at the centre of each cell, with an axis for its points: (cells, 1, dim, dim)."""
    frames = form.spaces[1]._frames
    assert frames is not None
    return frames[:, None, 1:]
