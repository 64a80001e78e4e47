"""Preconditioned Krylov methods on flat vectors, judged by the true residual."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.numpy.linalg import norm
from jaxtyping import Array

from .._batching import in_any_member

Map = Callable[[Array], Array]
Method = Literal["fgmres", "cg"]

_CYCLES = 20
RESTART = 30  # the directions that FGMRES keeps


class Outcome(NamedTuple):
    x: Array
    iterations: Array
    residual: Array  # the true one, relative to the right-hand side
    settled: Array  # whether nothing but rounding keeps it from the tolerance


class _Restart(NamedTuple):
    outcome: Outcome
    r: Array
    cycles: Any
    falling: Array


def dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def _fgmres(
    matvec: Map, precondition: Map, r: Array, target: Array, restart: int
) -> tuple[Array, Array, Array]:
    """One cycle of flexible GMRES: the correction, the count, and the residual that it expects.

    The members of a batch take the same steps, and each uses only those that it needed.
    """
    size = norm(r)

    def arnoldi(state: Any) -> Any:
        j, count, expected, v, basis, directions, triangle, rotations = state
        basis, z = basis.at[j].set(v), precondition(v)

        def orthogonalise(i: Array, pair: Any) -> Any:
            overlap = dot(basis[i], pair[0])
            return pair[0] - overlap * basis[i], pair[1].at[i].set(overlap)

        w, h = lax.fori_loop(0, j + 1, orthogonalise, (matvec(z), jnp.zeros(restart + 1, r.dtype)))
        length = norm(w)
        h = dot(rotations, h.at[j + 1].set(length))
        pivot = jnp.hypot(h[j], length)
        givens = jnp.array([[h[j], length], [-length, h[j]]]) / pivot
        rows = dot(givens, lax.dynamic_slice_in_dim(rotations, j, 2))
        rotations = lax.dynamic_update_slice_in_dim(rotations, rows, j, 0)
        triangle = triangle.at[:, j].set(h.at[j].set(pivot)[:-1])
        needed = expected > target
        count, expected = count + needed, jnp.where(needed, size * abs(rows[1, 0]), expected)
        return (
            j + 1,
            count,
            expected,
            w / length,
            basis,
            directions.at[j].set(z),
            triangle,
            rotations,
        )

    store, eye = jnp.zeros((restart, len(r)), r.dtype), jnp.eye(restart + 1, dtype=r.dtype)
    start = jnp.int32(0), jnp.int32(0), size, r / size, store, store, eye[1:, 1:], eye
    going = lambda state: (state[0] < restart) & in_any_member(state[2] > target)
    steps, count, expected, _, _, directions, triangle, rotations = lax.while_loop(
        going, arnoldi, start
    )
    used = jnp.arange(restart) < count
    triangle = jnp.where(used[:, None] & used[None], triangle, eye[1:, 1:])
    y = lax.linalg.triangular_solve(triangle, jnp.where(used, rotations[:-1, 0], 0), left_side=True)
    add = lambda i, x: x + jnp.where(used[i], size * y[i] * directions[i], 0)
    return lax.fori_loop(0, steps, add, jnp.zeros_like(r)), count, expected


def _cg(
    matvec: Map, precondition: Map, r: Array, target: Array, restart: int
) -> tuple[Array, Array, Array]:
    def iterate(state: Any) -> Any:
        count, x, r, p, before = state
        z = precondition(r)
        energy = dot(r, z)
        p = z + energy / before * p
        image = matvec(p)
        step = energy / dot(p, image)
        return count + 1, x + step * p, r - step * image, p, energy

    zero = jnp.zeros_like(r)
    going = lambda state: (state[0] < 10 * restart) & (norm(state[2]) > target)
    count, x, r, *_ = lax.while_loop(going, iterate, (jnp.int32(0), zero, r, zero, norm(r)))
    return x, count, norm(r)


METHODS = {"fgmres": _fgmres, "cg": _cg}


def length(vector: Array) -> Array:
    """The Euclidean norm, safe from underflow and overflow."""
    largest = abs(vector).max()
    return largest * norm(vector / jnp.where(largest > 0, largest, 1))


def krylov(
    method: Method,
    matvec: Map,
    precondition: Map,
    b: Array,
    rtol: Any,
    restart: int = RESTART,
    patience: Any = math.inf,
) -> Outcome:
    """Restart until the residual is below `rtol` times that of zero, or stops falling.

    No cycle begins after `patience` iterations.
    """
    scale = length(b)
    b = b / jnp.where(scale > 0, scale, 1)

    def cycle(state: _Restart) -> _Restart:
        before = state.outcome
        # A member of a batch that has ended must not hold up the others.
        remaining = jnp.where(going(state), state.r, 0)
        dx, count, expected = METHODS[method](matvec, precondition, remaining, rtol, restart)
        r = b - matvec(before.x + dx)
        now = Outcome(before.x + dx, before.iterations + count, norm(r), expected <= rtol)
        falling = now.residual < jnp.where(now.settled, 0.5, 0.9) * before.residual
        return _Restart(now, r, state.cycles + 1, falling)

    def going(state: _Restart) -> Array:
        early = (state.cycles < _CYCLES) & (state.outcome.iterations < patience)
        return state.falling & early & (state.outcome.residual > rtol)

    zero = Outcome(jnp.zeros_like(b), jnp.int32(0), norm(b), jnp.bool(False))
    end = lax.while_loop(going, cycle, _Restart(zero, b, 0, jnp.bool(True))).outcome
    return end._replace(x=end.x * scale)
