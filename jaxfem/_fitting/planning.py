"""The errors that an experiment would give, before it is made."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from .._tracing import float_array, is_concrete
from .model import value_and_jacobian
from .observations import checked_sigma, matched_parts
from .result import Params
from .unknowns import checked_fixed, free_leaves, named_numbers


def expected_std(
    predict: Callable[[Params], PyTree],
    params: Params,
    sigma: PyTree,
    fixed: str | Iterable[str] = (),
) -> Params:
    """Return the `std` of a fit, if the truth is `params` and the measurements' noise is `sigma`.

    It can be jitted, and differentiated by `params`, `sigma` and whatever `predict` closes over,
    such as the positions of probes.
    """
    leaves, structure = jax.tree.flatten(params)
    indices = free_leaves(params, checked_fixed(fixed))
    if not indices:
        raise ValueError("There is nothing to fit: `params` has no number that is not fixed.")
    values, unravel = ravel_pytree({index: float_array(leaves[index]) for index in indices})
    filled = lambda changed: structure.unflatten((dict(enumerate(leaves)) | changed).values())

    def weighted(values: Array) -> Array:
        predicted = jax.tree.map(float_array, predict(filled(unravel(values))))
        parts = zip(
            jax.tree.leaves(predicted), matched_parts(predicted, sigma, "sigma"), strict=True
        )
        return jnp.concatenate([_weighted(part, given).ravel() for part, (_, given, _) in parts])

    errors = unravel(_standard_errors(value_and_jacobian(weighted, values)[1]).astype(values.dtype))
    zeros = {index: jnp.zeros_like(float_array(leaves[index])) for index in named_numbers(params)}
    return filled(zeros | errors)


def _weighted(predicted: Array, given: PyTree) -> Array:
    sigma = float_array(given)
    if is_concrete(sigma):
        checked_sigma(np.zeros(predicted.shape), sigma)
    return predicted / jnp.broadcast_to(sigma, predicted.shape)


def _standard_errors(jacobian: Array) -> Array:
    """Return the roots of the diagonal of (JᵀJ)⁻¹, or ∞ where rounding alone bounds one."""
    count, eps = jacobian.shape[1], float(jnp.finfo(jacobian.dtype).eps)
    norms = jax.lax.stop_gradient(jnp.linalg.norm(jacobian, axis=0))
    norms, identity = jnp.where(norms > 0, norms, 1), jnp.eye(count, dtype=jacobian.dtype)
    # These rows keep the factor regular, and so the derivatives of the other errors finite.
    ridge = max(1e-11, eps)
    factor = jnp.linalg.qr(jnp.concatenate([jacobian / norms[None], ridge * identity]))[1]
    errors = jnp.linalg.norm(jax.scipy.linalg.solve_triangular(factor, identity), axis=1)
    return jnp.where(errors * max(1e-8, 100 * eps) > 1, jnp.inf, errors / norms)
