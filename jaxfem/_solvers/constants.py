"""Find the components that the equations determine only up to a constant."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from .._operators import (
    Constraints,
    FieldValue,
    Integrand,
    NullSpace,
    Term,
    Values,
    WeakForm,
    embedded,
    flatten,
    unflatten,
)

# Terms such as u³ or min(u, 0) have no slope at some states, so several are tried.
_SHIFTS = 0.7, -0.7, 1e3, -1e3


def _unit_source(fields: Values, x: Array, normal: Array) -> Values:
    return tuple(FieldValue(jnp.ones_like(u), jnp.zeros_like(grad_u)) for u, grad_u in fields)


def basis_integrals(form: WeakForm, which: int, dtype: np.dtype) -> Float[Array, " nodes"]:
    """Return the integral of each scalar basis function of the space `which`."""
    space, term = form.spaces[which], Term(form.terms[0].geometry, _unit_source)
    (integrals,) = WeakForm((space,), (term,), form.backend)((jnp.zeros(space.shape, dtype),))
    return integrals.reshape(space.num_nodes, -1)[:, 0]


def constant_modes(
    form: WeakForm, which: int, components: Sequence[int], dtype: np.dtype
) -> NullSpace:
    """Return the constants in some components of the space `which`, all active."""
    space, integrals = form.spaces[which], basis_integrals(form, which, dtype)
    units = np.eye(math.prod(space._value_shape), dtype=dtype)[list(components)]
    along = lambda scalar: jnp.stack(
        [embedded(form.spaces, which, jnp.outer(scalar, unit)) for unit in units]
    )
    masses, count = along(integrals / abs(integrals).max()), len(units)
    return NullSpace(
        along(space._ones(dtype)), masses, jnp.ones(count, bool), jnp.zeros(count, dtype)
    )


def noise_like(x: Array) -> Array:
    """Return the same random entries between −1 and 1 at every call."""
    return jax.random.uniform(jax.random.key(0), x.shape, x.dtype, -1, 1)


def _without_gradients(fields: Values) -> Values:
    return tuple(FieldValue(u, jnp.zeros_like(grad_u)) for u, grad_u in fields)


def _without_trial_gradients(integrand: Integrand, fields: Values, *place: Array) -> Values:
    return integrand(_without_gradients(fields), *place)


def _without_test_gradients(integrand: Integrand, fields: Values, *place: Array) -> Values:
    return _without_gradients(integrand(fields, *place))


def undetermined(form: WeakForm, constraints: Constraints, modes: Array, start: Array) -> Array:
    """Return for each of some constant `modes` whether the Jacobian or its transpose annuls it.

    The constant's gradient is exactly zero here, so a weak reaction is not lost in its rounding.
    """
    noise = noise_like(start)
    probes = jnp.concatenate([modes, modes * noise[None]])

    def annulled(shift: Array) -> Array:
        state = unflatten(form.spaces, start + shift * modes.sum(0) + noise / 1024)
        right, left = (
            form.linearized(state).with_integrands(lambda f, wrap=wrap: Partial(wrap, f))
            for wrap in (_without_trial_gradients, _without_test_gradients)
        )

        def respond(probe: Array) -> Array:
            fields = unflatten(form.spaces, probe)
            images = right(fields), jax.vjp(left, fields)[1](fields)[0]
            free = (constraints.release(flatten(form.spaces, each)) for each in images)
            return jnp.stack([abs(each).max() for each in free])

        to_constant, to_noise = jnp.split(jax.lax.map(respond, probes), 2)
        return to_constant <= 1e-3 * to_noise

    return jax.lax.map(annulled, jnp.array(_SHIFTS, start.dtype)).all(0).any(1)
