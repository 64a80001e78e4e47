"""A viscosity law as a flow solves it."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._rheology import ViscosityLaw, checked_law, min_rate_share
from .._solvers import Cutoff
from .._tracing import KERNEL_CONSTANT_SIZE, Function, Snapshot


class TracedLaw(eqx.Module):
    """The law as it is at the call, with the flow's own `min_rate` if it needs one."""

    given: Function
    viscosity: Snapshot
    share: float = eqx.field(static=True)  # of the mean shear rate; 0 if it needs none
    min_rate: Cutoff | None

    @classmethod
    def of(cls, law: ViscosityLaw, dtype: Any) -> "TracedLaw":
        given = Function(checked_law(law))
        # Guards against overflow in a law must see the precision that it runs in.
        cast = jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, given)
        viscosity = jax.tree_util.Partial(_viscosity, cast)
        rate_squared = jax.ShapeDtypeStruct((), dtype)
        traced = Snapshot(viscosity, rate_squared, constant_size=KERNEL_CONSTANT_SIZE)
        share = min_rate_share(law)
        return cls(given, traced, share, Cutoff(jnp.zeros((), dtype)) if share else None)

    def __call__(self, rate_squared: Array) -> Array:
        """Return the viscosity at one point, or NaN if it is negative."""
        least = 0 if self.min_rate is None else self.min_rate.value
        viscosity = self.viscosity(rate_squared + least**2)
        return viscosity * jnp.where(viscosity < 0, jnp.nan, 1)


def _viscosity(law: Function, rate_squared: Array) -> Array:
    viscosity = jnp.asarray(law.unwrap().viscosity(rate_squared))
    if viscosity.shape:
        raise ValueError(
            f"The law's viscosity must be one number, not of shape {viscosity.shape}. Use "
            "jax.vmap to solve for a batch of laws."
        )
    return viscosity
