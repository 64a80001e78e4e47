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
from .._space import Space

# Terms such as u³ or min(u, 0) have no slope at some states, and others are NaN there. So several
# are tried, each with a shift and an amplitude of noise.
_STATES = (0.7, 1e-3), (-0.7, 1e-3), (1e3, 1e-3), (-1e3, 1e-3), (0.7, 1e-13)
# The response to a constant over that to noise, up to which it is taken for zero: by their largest
# entries, and entry by entry, which sees an opening among much larger cells.
_OVERALL, _LOCALLY = 1e-3, 0.05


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


def noise_like(x: Array, seed: Array | int = 0) -> Array:
    """Return the same random entries between −1 and 1 at every call with this seed."""
    return jax.random.uniform(jax.random.key(seed), x.shape, x.dtype, -1, 1)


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
    spaces, rounding = form.spaces, 100 * jnp.finfo(start.dtype).eps

    def support(space: Space, mode: Array) -> Array:
        """Extend a discontinuous constant to the slopes, to which inner nodes alone respond."""
        by_cell = space.gather(mode) if space.discontinuous else None
        return mode if by_cell is None else space.scatter(jnp.zeros_like(by_cell) + by_cell[:, :1])

    extended = lambda mode: flatten(spaces, list(map(support, spaces, unflatten(spaces, mode))))
    supports = jax.vmap(extended)(modes)

    def judge(local: Array, trial: tuple[Array, Array]) -> tuple[Array, Array]:
        (shift, amplitude), noise = trial[0], noise_like(start, trial[1])
        state = unflatten(spaces, start + shift * modes.sum(0) + amplitude * noise)
        right, left = (
            form.linearized(state).with_integrands(lambda f, wrap=wrap: Partial(wrap, f))
            for wrap in (_without_trial_gradients, _without_test_gradients)
        )

        def respond(probe: Array) -> Array:
            fields = unflatten(spaces, probe)
            images = right(fields), jax.vjp(left, fields)[1](fields)[0]
            return jnp.stack([abs(constraints.release(flatten(spaces, each))) for each in images])

        responses = jax.lax.map(respond, jnp.concatenate([modes, supports * noise[None]]))
        (to_constant, to_noise), counts = jnp.split(responses, 2), jnp.isfinite(responses).all()
        is_small = to_constant.max(2) <= _OVERALL * to_noise.max(2)
        stands_out = to_constant > _LOCALLY * to_noise + rounding * to_noise.max(2, keepdims=True)
        # Noise can cancel at an entry by chance, but not in every state.
        return local & (stands_out | ~counts), is_small | ~counts

    trials = jnp.array(_STATES, start.dtype), jnp.arange(len(_STATES))
    local, is_small = jax.lax.scan(judge, jnp.ones((len(modes), 2, len(start)), bool), trials)
    return (is_small.all(0) & ~local.any(2)).any(1)
