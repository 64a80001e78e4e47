"""Find the shifts and turns of a vector field that nothing holds."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from .._basis import dot
from .._operators import (
    Constraints,
    FieldValue,
    Integrand,
    NullSpace,
    Values,
    WeakForm,
    embedded,
    flatten,
    unflatten,
)
from .._space import faceting, periodic_shifts
from .balance import SAMPLED_SLACK
from .constants import basis_integrals, noise_like

_LEAK = 3e-5  # of a motion through a wall that lies along it, but for digits of its coordinates


def _generators(dim: int, dtype: np.dtype) -> Float[np.ndarray, "motions dim dim+1"]:
    """Return matrices that take (x, 1) to a rigid motion: first the shifts, then the turns."""
    eye = np.eye(dim + 1, dtype=dtype)
    shifts = [np.outer(eye[a, :dim], eye[dim]) for a in range(dim)]
    turn = lambda a, b: np.outer(eye[a, :dim], eye[b]) - np.outer(eye[b, :dim], eye[a])
    return np.array(shifts + list(itertools.starmap(turn, itertools.combinations(range(dim), 2))))


def rigid_modes(
    form: WeakForm,
    which: int,
    constraints: Constraints,
    walls: np.ndarray,
    count: int | None = None,
) -> NullSpace:
    """Return the first `count` rigid motions of a space, combined so that free ones are active.

    `walls` are the faces whose constraints follow their normals.
    """
    spaces, space, dtype = form.spaces, form.spaces[which], constraints.lift.dtype
    masses = basis_integrals(form, which, dtype)[:, None]
    masses, x = masses / masses.sum(), space.positions().astype(dtype)
    x -= (masses * x).sum(0, keepdims=True)
    radius = jnp.sqrt((masses * x**2).sum())
    places = space._layout.masked(jnp.pad(x / radius, ((0, 0), (0, 1)), constant_values=1))
    field = lambda generator: dot(places, generator.T)
    flat = lambda u: embedded(spaces, which, u)
    shifts = periodic_shifts(space).astype(dtype) / radius

    def hindrances(generator: Array) -> Array:
        """Return how far a motion breaks the constraints, and how far periodic sides tear."""
        motion = flat(field(generator))
        torn = dot(shifts, generator[:, :-1].T).ravel()
        return jnp.concatenate([motion - constraints.release(motion), torn])

    def principal(generators: Array, vectors: Array) -> tuple[Array, Array]:
        """Recombine the generators so that their `vectors` are orthogonal."""
        squares, axes = jnp.linalg.eigh(jax.lax.stop_gradient(dot(vectors, vectors.T)))
        return squares, jnp.tensordot(axes.T, generators, 1, precision="highest")

    # Of like size first, since a slender body moves little as it turns about its own axis.
    generators = jnp.asarray(_generators(space.mesh.dim, dtype)[:count])
    weighted = jax.vmap(lambda each: (jnp.sqrt(abs(masses)) * field(each)).ravel())(generators)
    squares, generators = principal(generators, weighted)
    generators /= jnp.sqrt(squares)[:, None, None]
    _, generators = principal(generators, jax.vmap(hindrances)(generators))
    # A turn leaks through a polygon that stands for a circle.
    bend = faceting(space, walls).astype(dtype)
    turning = jnp.minimum(abs(generators[..., :-1]).max((1, 2)), 1)
    is_free = abs(jax.vmap(hindrances)(generators)).max(1) <= _LEAK + turning * jnp.sqrt(bend)

    def admissible(weights: Any, generator: Array, is_free: Array) -> Array:
        motion = flat(weights * field(generator))
        return jnp.where(is_free, constraints.release(motion), motion)

    every = jax.vmap(admissible, (None, 0, 0))
    motions, integrals = (every(w, generators, is_free) for w in (1, masses / abs(masses).max()))
    return NullSpace(motions, integrals, is_free, SAMPLED_SLACK + 4 * turning * bend)


def _probed(
    integrand: Integrand, weights: Array, which: Any, fields: Values, *place: Array
) -> Values:
    u, grad_u = fields[which]
    part = weights[1] * (grad_u - grad_u.mT) + weights[2] * (grad_u + grad_u.mT)
    return integrand(
        (*fields[:which], FieldValue(weights[0] * u, part), *fields[which + 1 :]), *place
    )


def feels_only_strain(form: WeakForm, which: int, start: Array) -> Array:
    """Return whether the Jacobian ignores both the value of a space's field and its spin."""
    spaces = form.spaces
    noise = unflatten(spaces, noise_like(start))
    linear = form.linearized(unflatten(spaces, start + flatten(spaces, noise) / 1024))
    probe = tuple(u * (i == which) for i, u in enumerate(noise))

    def response(weights: Array) -> Array:
        probed = linear.with_integrands(lambda f: Partial(_probed, f, weights, which))
        return abs(flatten(spaces, probed(probe))).max()

    to_value, to_spin, to_strain = jax.lax.map(response, jnp.eye(3, dtype=start.dtype))
    return (to_value == 0) & (to_spin <= 100 * jnp.finfo(start.dtype).eps * to_strain)
