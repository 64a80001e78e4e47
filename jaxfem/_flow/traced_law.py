"""A viscosity law as a flow solves it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from .._elastic import Modes, ViscoelasticLaw, response, solvent_viscosity
from .._rheology import (
    ViscosityLaw,
    at_state,
    checked_law,
    min_rate_share,
    state_variables,
    unshifted,
)
from .._solvers import Cutoff
from .._tracing import KERNEL_CONSTANT_SIZE, Function, Snapshot, in_precision


class Elasticity(eqx.Module):
    """The parts of an elastic law. Those that are code are traced."""

    viscosities: Array
    times: Array
    solvent: Snapshot
    response: Snapshot
    stays_plane: bool = eqx.field(static=True)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the modes' fields."""
        return tuple(f"mode {i}" for i in range(len(self.times)))

    @property
    def weight(self) -> Array:
        """The viscosity that gives the modes' equations the units of a stress."""
        total = jax.lax.stop_gradient(self.viscosities.sum())
        return jnp.where(total > 0, total, 1)


class TracedLaw(eqx.Module):
    """The law as it is at the call, with the flow's own `min_rate` if it needs one."""

    given: Function
    viscosity: Snapshot
    share: float = eqx.field(static=True)  # of the mean shear rate; 0 if it needs none
    min_rate: Cutoff | None
    state: dict[str, Array]  # the temperature and the pressure, if it depends on them
    elasticity: Elasticity | None

    @classmethod
    def of(cls, law: ViscosityLaw, dtype: Any) -> "TracedLaw":
        given = Function(checked_law(law))
        # Guards against overflow in a law must see the precision that it runs in.
        cast = in_precision(given, dtype)
        zero, (inner, _), elasticity = jnp.zeros((), dtype), unshifted(law), None
        state, share = dict.fromkeys(sorted(state_variables(law)), zero), min_rate_share(law)

        def traced(function: Callable[[ViscosityLaw, Array], Any], example: Any) -> Snapshot:
            at = lambda law, value, state: function(at_state(law.unwrap(), **state), value)
            return Snapshot(Partial(at, cast), example, state, constant_size=KERNEL_CONSTANT_SIZE)

        viscosity = traced(_viscosity, zero)
        if isinstance(inner, ViscoelasticLaw):
            flat = lambda by_mode: by_mode.ravel().astype(dtype)
            elasticity = Elasticity(
                flat(inner.eta_p),
                flat(inner.relaxation_time),
                traced(solvent_viscosity, zero),
                traced(response, jax.ShapeDtypeStruct((inner.eta_p.size, 3, 3), dtype)),
                vars(type(inner)).get("_stays_plane", False),  # a subclass may relax otherwise
            )
        min_rate = Cutoff(zero, "min_rate") if share else None
        return cls(given, viscosity, share, min_rate, state, elasticity)

    def at(self, **state: Any) -> "TracedLaw":
        """Return the law at another `temperature` or `pressure`."""
        pairs = self.state.items()
        changed = {name: jnp.asarray(state.get(name, old), old.dtype) for name, old in pairs}
        return dataclasses.replace(self, state=changed)

    def __call__(self, rate_squared: Array) -> Array:
        """Return the viscosity in steady shear at one point, or NaN if it is negative."""
        return self._regularised(self.viscosity, rate_squared)

    def solvent(self, rate_squared: Array) -> Array:
        """Return the part of the viscosity that is not elastic."""
        own = self.viscosity if self.elasticity is None else self.elasticity.solvent
        return self._regularised(own, rate_squared)

    def modes(self, weakening: Array | float) -> Modes:
        """Return the modes of a fluid that relaxes faster by `weakening`, but is as viscous."""
        own = self.elasticity
        assert own is not None

        def respond(strains: Array) -> tuple[Array, Array]:
            relaxations, stresses = own.response(strains, self.state)
            return weakening * relaxations, weakening * stresses

        return Modes(own.viscosities, own.times, respond)

    def _regularised(self, law: Snapshot, rate_squared: Array) -> Array:
        least = 0 if self.min_rate is None else self.min_rate.value
        viscosity = law(rate_squared + least**2, self.state)
        return viscosity * jnp.where(viscosity < 0, jnp.nan, 1)


def _viscosity(law: ViscosityLaw, rate_squared: Array) -> Array:
    viscosity = jnp.asarray(law.viscosity(rate_squared))
    if viscosity.shape:
        raise ValueError(
            f"The law's viscosity must be one number, not of shape {viscosity.shape}. Use "
            "jax.vmap to solve for a batch of laws."
        )
    return viscosity
