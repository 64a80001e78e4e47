"""What a search needs of the Jacobian, from products with it, where it is too large to form."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from .._devices import on_host
from .failures import at_start, unless_failed
from .model import FlatPrediction, Model
from .problem import LeastSquares, check_start
from .unbounded import UnboundedCost

_ITERATIONS = 20
PRODUCTS = 2 * _ITERATIONS  # in one test of convergence


@eqx.filter_jit
def _pull_back(function: FlatPrediction, values: Array, rows: Array, seed: Array) -> Array:
    return jax.grad(lambda x: function(x)[rows] @ seed)(values)


def sensitivities(problem: LeastSquares, model: Model) -> np.ndarray:
    """Estimate the effect at the start of each array as a whole, from one random product."""
    objective, unknowns = problem.objective, problem.unknowns
    signs = np.random.default_rng(0).choice([-1.0, 1.0], problem.num_data)
    seed = jnp.asarray(objective.weighted(signs), model.dtype)
    start = jnp.asarray(unknowns.start, unknowns.dtype)
    effects = on_host(at_start(lambda: _pull_back(model.function, start, objective.rows, seed)))
    check_start(1, effects)
    return unknowns.by_leaf(effects.astype(float))


@eqx.filter_jit
def _residuals(cost: UnboundedCost, z: Array) -> Array:
    return cost.residuals(z)


@eqx.filter_jit
def _transposed(cost: UnboundedCost, z: Array, seed: Array) -> Array:
    return jax.grad(lambda z: cost.residuals(z) @ seed)(z)


def decrement(cost: UnboundedCost, z: Array, accuracy: float) -> float:
    """Estimate the Newton decrement by some iterations of LSQR, or return ∞ if a solve fails.

    Products with the Jacobian are differences, since `predict` may have reverse mode alone.
    """
    as_host = lambda array: on_host(array).astype(float)
    like, scale = _residuals(cost, z), float(cost.step_scale)
    residuals = as_host(like)

    def forward(way: np.ndarray) -> np.ndarray:
        length = np.sqrt(accuracy) / scale / (abs(way).max() or 1)
        moved = _residuals(cost, z + jnp.asarray(length * way, z.dtype))
        return (as_host(moved) - residuals) / length

    backward = lambda seed: as_host(_transposed(cost, z, jnp.asarray(seed, like.dtype)))
    operator = scipy.sparse.linalg.LinearOperator(
        (like.size, z.size), forward, backward, dtype=float
    )
    # The damping leaves out unknowns with too little effect to matter, as on a bound.
    damping = scale * np.sqrt(residuals @ residuals / z.size)
    solve = lambda: scipy.sparse.linalg.lsqr(operator, residuals, damping, iter_lim=_ITERATIONS)
    found = unless_failed(solve)
    return np.inf if found is None else residuals @ residuals - found[3] ** 2
