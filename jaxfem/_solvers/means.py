"""Find the components that the equations determine only up to a constant."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from .._operators.coefficients import FieldValue
from .._operators.constraints import Constraints, Means
from .._operators.weak_form import Integrand, Term, Values, WeakForm, flatten, unflatten

# Terms such as u³ or min(u, 0) have no slope at some states, so several are tried.
_SHIFTS = 0.7, -0.7, 1e3, -1e3


def _unit_source(fields: Values, x: Array, normal: Array) -> Values:
    return tuple(FieldValue(jnp.ones_like(u), jnp.zeros_like(grad_u)) for u, grad_u in fields)


def basis_integrals(form: WeakForm, dtype: np.dtype) -> Array:
    """The integral of every basis function, as a flat vector."""
    unit = WeakForm(form.spaces, (Term(form.terms[0].geometry, _unit_source),), form.backend)
    return flatten(form.spaces, unit(tuple(jnp.zeros(s.shape, dtype) for s in form.spaces)))


def zero_means(form: WeakForm, chosen: Sequence[tuple[int, int]], dtype: np.dtype) -> Means:
    """`chosen` lists pairs: the number of a space, and a component of it."""
    zeros = tuple(jnp.zeros(space.shape, dtype) for space in form.spaces)
    integrals = basis_integrals(form, dtype)

    def indicator(which: int, component: int, constant: bool) -> Array:
        space = form.spaces[which]
        values = space._ones(dtype) if constant else 1
        field = zeros[which].reshape(space.num_nodes, -1).at[:, component].set(values)
        return flatten(form.spaces, [*zeros[:which], field, *zeros[which + 1 :]])

    constants = jnp.stack([indicator(*pair, constant=True) for pair in chosen])
    masses = jnp.stack([indicator(*pair, constant=False) * integrals for pair in chosen])
    masses /= abs(masses).max(1, keepdims=True)
    return Means(constants, masses, jnp.ones(len(chosen), bool), jnp.zeros(len(chosen), dtype))


def _flat(fields: Values) -> Values:
    return tuple(FieldValue(u, jnp.zeros_like(grad_u)) for u, grad_u in fields)


def _without_trial_gradients(integrand: Integrand, fields: Values, *place: Array) -> Values:
    return integrand(_flat(fields), *place)


def _without_test_gradients(integrand: Integrand, fields: Values, *place: Array) -> Values:
    return _flat(integrand(fields, *place))


def undetermined(form: WeakForm, constraints: Constraints, means: Means, start: Array) -> Array:
    """For each component in `means`, whether the Jacobian or its transpose annuls a constant.

    The constant's gradient is exactly zero here, so a weak reaction is not lost in its rounding.
    """
    noise = jax.random.uniform(jax.random.key(0), start.shape, start.dtype, -1, 1)
    probes = jnp.concatenate([means.constants, means.constants * noise[None]])

    def annulled(shift: Array) -> Array:
        state = unflatten(form.spaces, start + shift * means.constants.sum(0) + noise / 1024)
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
