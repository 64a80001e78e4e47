"""A viscosity law as a flow solves it."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._rheology import ViscosityLaw, at_state, checked_law, min_rate_share, state_variables
from .._solvers import Cutoff
from .._tracing import KERNEL_CONSTANT_SIZE, Function, Snapshot


class TracedLaw(eqx.Module):
    """The law as it is at the call, with the flow's own `min_rate` if it needs one."""

    given: Function
    viscosity: Snapshot
    share: float = eqx.field(static=True)  # of the mean shear rate; 0 if it needs none
    min_rate: Cutoff | None
    state: dict[str, Array]  # the temperature and the pressure, if it depends on them

    @classmethod
    def of(cls, law: ViscosityLaw, dtype: Any) -> "TracedLaw":
        given = Function(checked_law(law))
        # Guards against overflow in a law must see the precision that it runs in.
        cast = jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, given)
        viscosity, zero = jax.tree_util.Partial(_viscosity, cast), jnp.zeros((), dtype)
        state, share = dict.fromkeys(sorted(state_variables(law)), zero), min_rate_share(law)
        traced = Snapshot(viscosity, zero, state, constant_size=KERNEL_CONSTANT_SIZE)
        return cls(given, traced, share, Cutoff(zero) if share else None, state)

    def at(self, **state: Any) -> "TracedLaw":
        """Return the law at another `temperature` or `pressure`."""
        pairs = self.state.items()
        changed = {name: jnp.asarray(state.get(name, old), old.dtype) for name, old in pairs}
        return dataclasses.replace(self, state=changed)

    def __call__(self, rate_squared: Array) -> Array:
        """Return the viscosity at one point, or NaN if it is negative."""
        least = 0 if self.min_rate is None else self.min_rate.value
        viscosity = self.viscosity(rate_squared + least**2, self.state)
        return viscosity * jnp.where(viscosity < 0, jnp.nan, 1)


def _viscosity(law: Function, rate_squared: Array, state: dict[str, Array]) -> Array:
    viscosity = jnp.asarray(at_state(law.unwrap(), **state).viscosity(rate_squared))
    if viscosity.shape:
        raise ValueError(
            f"The law's viscosity must be one number, not of shape {viscosity.shape}. Use "
            "jax.vmap to solve for a batch of laws."
        )
    return viscosity
