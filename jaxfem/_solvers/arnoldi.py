"""The dominant eigenpairs of a linear map, by a restarted block Arnoldi method.

It runs in JAX, so that it can be jitted and batched. A block finds every copy of a repeated value.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.numpy.linalg import norm
from jaxtyping import Array, Inexact

from .._basis import dot
from .krylov import Map

_DEPTH = 4  # blocks in the basis
_MOST_RESTARTS = 60


class RitzPairs(NamedTuple):
    """Approximate eigenpairs, the best ranked first. Both are complex."""

    values: Inexact[Array, " block"]
    vectors: Inexact[Array, "block unknowns"]
    converged: Array


def real_if(is_real: bool, vectors: Array) -> Array:
    """Make eigenvectors real. Those of a conjugate pair then span the same plane as before."""
    return vectors.real + vectors.imag if is_real else vectors


def _unit(v: Array) -> Array:
    v = v / jnp.maximum(abs(v).max(), jnp.finfo(v.dtype).tiny)
    return v / jnp.maximum(norm(v), 1)


def _extended(apply: Map, basis: Array, images: Array, first: int | Array, block: int) -> tuple:
    """Orthogonalise from the row `first` on. Later blocks are the images of the one before."""

    def add(row: Array, both: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, images = both
        v = _unit(jnp.where(row < block, basis[row], images[row - block]))
        earlier = jnp.arange(len(basis)) < row
        for _ in range(3):  # once a vector has converged, what is left of its image is rounding
            v = _unit(v - dot(earlier * dot(basis, v.conj()).conj(), basis))
        # A small problem runs out of directions.
        v *= abs(earlier * dot(basis, v.conj())).max() < 1e-3
        return basis.at[row].set(v), images.at[row].set(apply(v))

    return lax.fori_loop(first, len(basis), add, (basis, images))


def dominant_pairs(
    apply: Map, start: Inexact[Array, "block unknowns"], count: int, rank: Callable[[Array], Array]
) -> RitzPairs:
    """Iterate until the `count` values of least `rank`, which must be large, have converged."""
    block, is_real, eps = len(start), not jnp.iscomplexobj(start), float(jnp.finfo(start.dtype).eps)
    tolerance = max(1e-10, 100 * eps)

    def cycle(state: tuple) -> tuple:
        restarts, _, basis, images, _ = state
        basis, images = _extended(apply, basis, images, jnp.where(restarts, block, 0), block)
        projected = dot(basis.conj(), images.T)
        is_finite = jnp.isfinite(projected).all()
        values, axes = jnp.linalg.eig(jnp.where(is_finite, projected, 0))
        order = jnp.argsort(rank(values))[:block]
        values, axes = values[order], axes[:, order].T
        # The images have nothing of what a singular mass ignores.
        vectors, mapped = (dot(axes, each.astype(axes.dtype)) for each in (basis, images))
        misses = norm((mapped - values[:, None] * vectors)[:count] / values[:count, None], axis=1)
        rounding = 100 * eps * abs(values).max() / abs(values[:count])
        converged = is_finite & (misses <= tolerance + jnp.minimum(rounding, tolerance**0.5)).all()
        kept = jnp.linalg.qr(real_if(is_real, axes).T)[0].T
        basis, images = (each.at[:block].set(dot(kept, each)) for each in (basis, images))
        found = RitzPairs(values, mapped / jnp.where(values, values, 1)[:, None], converged)
        return restarts + 1, is_finite & ~converged, basis, images, found

    basis = jnp.pad(start, ((0, (_DEPTH - 1) * block), (0, 0)))
    vectors = start.astype(jnp.result_type(start, jnp.complex64))
    none = RitzPairs(vectors[:, 0], vectors, jnp.bool(False))
    going = lambda state: state[1] & (state[0] < _MOST_RESTARTS)
    return lax.while_loop(going, cycle, (0, jnp.bool(True), basis, 0 * basis, none))[-1]
