"""Weighted residuals and their Jacobian, compiled once."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from .._devices import on_host
from .._stages import in_stages
from .._tracing import Snapshot
from .failures import at_start, unless_failed
from .measurements import flatten
from .unknowns import Unknowns

_DIRECTIONS_AT_ONCE = 32


class Point(NamedTuple):
    """The unknowns' values, with the weighted residuals and their Jacobian there."""

    values: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray

    @property
    def chi_squared(self) -> float:
        return float(self.residuals @ self.residuals)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.chi_squared) and np.isfinite(self.jacobian).all())

    @property
    def sensitivities(self) -> np.ndarray:
        """The norm of each unknown's column of the Jacobian."""
        return np.linalg.norm(self.jacobian, axis=0)


class Residuals(eqx.Module):
    """The function from the unknowns to the weighted residuals, (predicted − observed) / sigma."""

    predict: Snapshot
    observed: Array
    sigma: Array

    def __call__(self, values: Array) -> Array:
        parts = [leaf.ravel() for leaf in jax.tree.leaves(self.predict(values))]
        return (jnp.concatenate(parts) - self.observed) / self.sigma


@in_stages
def linearise(residuals: Residuals, values: Array) -> tuple[Array, Array]:
    """Return the residuals and their Jacobian, by forward or reverse mode, whichever is shorter."""
    forward = values.size <= residuals.observed.size
    # To name a callable object JAX would print it, with all the programs in it.
    result, linear = (jax.linearize if forward else jax.vjp)(lambda x: residuals(x), values)
    derivative = lambda seed: linear(seed) if forward else linear(seed)[0]
    like = values if forward else result
    # Equal batches, since a remainder would be compiled again.
    batches = -(-like.size // _DIRECTIONS_AT_ONCE)
    indices = jnp.arange(batches * -(-like.size // batches)).reshape(batches, -1)
    batch = lambda i: jax.vmap(derivative)(jax.nn.one_hot(i, like.size, dtype=like.dtype))
    rows = jax.lax.map(batch, indices).reshape(indices.size, -1)[: like.size]
    return result, rows.T if forward else rows


class LeastSquares:
    """A least-squares problem, evaluated from the host."""

    def __init__(
        self,
        predict: Callable[[PyTree], PyTree],
        unknowns: Unknowns,
        observed: PyTree,
        sigma: PyTree,
    ):
        example = jnp.asarray(unknowns.start, unknowns.dtype)
        traced = Snapshot(lambda values: predict(unknowns.params(values)), example)
        shapes = jax.eval_shape(traced.__call__, example)
        observed, sigma = flatten(shapes, observed, sigma)
        dtypes = [leaf.dtype for leaf in jax.tree.leaves(shapes)]
        dtype = jnp.result_type(*dtypes)
        if not jnp.issubdtype(dtype, jnp.floating):
            raise ValueError(f"predict must return real floating-point numbers, not {dtype}.")
        self.unknowns = unknowns
        self.residuals = Residuals(traced, jnp.asarray(observed, dtype), jnp.asarray(sigma, dtype))
        self.parts = [
            (jax.tree_util.keystr(path, simple=True, separator="."), leaf.size)
            for path, leaf in jax.tree.leaves_with_path(shapes)
        ]
        self.num_data = len(observed)
        self.data_norm = float(np.linalg.norm(observed / sigma))
        self.eps = max(unknowns.eps, float(jnp.finfo(dtype).eps))
        self.accuracy = max(1e-8, 100 * self.eps)  # what a prediction from a solver is good to

    def evaluate(self, values: np.ndarray) -> Point:
        rounded = values.astype(self.unknowns.dtype)
        results = linearise(self.residuals, jnp.asarray(rounded))
        return Point(*(on_host(array).astype(float) for array in (rounded, *results)))

    def attempt(self, values: np.ndarray) -> Point | None:
        """Evaluate at `values`, or return None if the prediction fails or is not finite there."""
        point = unless_failed(lambda: self.evaluate(values))
        return point if point is not None and point.is_finite else None

    def start(self) -> Point:
        """Evaluate at the starting values, and raise if no fit can begin there."""
        point = at_start(lambda: self.evaluate(self.unknowns.start))
        if not point.is_finite:
            what = "derivatives are" if np.isfinite(point.chi_squared) else "result is"
            raise ValueError(f"At `initial`, predict's {what} NaN or infinite. Start elsewhere.")
        if point.chi_squared and not point.jacobian.any():
            raise ValueError(
                "At `initial`, predict's result depends on none of the free parameters. "
                "Check that it uses its argument, or start elsewhere."
            )
        return point
