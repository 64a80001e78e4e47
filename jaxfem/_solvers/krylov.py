"""Preconditioned Krylov methods on flat vectors, judged by the true residual."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.numpy.linalg import norm
from jaxtyping import Array

from .._basis import dot
from .._batching import in_any_member

Map = Callable[[Array], Array]
Method = Literal["fgmres", "cg"]

_CYCLES = 20
_REFINEMENT = 1e-2  # of the residual, in a cycle that only confirms the solution
RESTART = 30  # the directions that FGMRES keeps


class Outcome(NamedTuple):
    """The result of a linear solve."""

    x: Array
    iterations: Array
    residual: Array  # the true one, relative to the right-hand side
    settled: Array  # whether nothing but rounding keeps it from the tolerance
    change: Array  # of x in the last cycle, relative to it; measured only for a `last_change`


class _Restart(NamedTuple):
    outcome: Outcome
    r: Array
    cycles: Any
    falling: Array


def _fgmres(
    matvec: Map, precondition: Map, r: Array, target: Array, restart: int
) -> tuple[Array, Array, Array]:
    """Run one cycle of flexible GMRES. Return the correction, the count and the expected residual.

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
    """Return the Euclidean norm, safe from underflow and overflow."""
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
    last_change: float = 1,
) -> Outcome:
    """Restart until the residual is below `rtol` times that of zero, or stops falling.

    No cycle begins after `patience` iterations. A solution that meets `rtol` is still refined,
    while that helps, until a cycle changes it by no more than the share `last_change`.
    """
    scale = length(b)
    b = b / jnp.where(scale > 0, scale, 1)

    def cycle(state: _Restart) -> _Restart:
        before = state.outcome
        # A member of a batch that has ended must not hold up the others.
        remaining = jnp.where(going(state), state.r, 0)
        in_doubt = last_change < 1 and before.change > last_change
        target = jnp.minimum(rtol, _REFINEMENT * before.residual)
        target = jnp.where(in_doubt, target, rtol)
        dx, count, expected = METHODS[method](matvec, precondition, remaining, target, restart)
        x = before.x + dx
        r = b - matvec(x)
        change = jnp.nan_to_num(length(dx) / length(x)) if last_change < 1 else before.change
        now = Outcome(x, before.iterations + count, norm(r), expected <= rtol, change)
        falling = now.residual < jnp.where(now.settled, 0.5, 0.9) * before.residual
        falling |= in_doubt & now.settled & ((change < before.change / 2) | (state.cycles == 0))
        return _Restart(now, r, state.cycles + 1, falling)

    def going(state: _Restart) -> Array:
        early = (state.cycles < _CYCLES) & (state.outcome.iterations < patience)
        in_doubt = last_change < 1 and state.outcome.change > last_change
        unmet = (state.outcome.residual > rtol) | in_doubt
        return state.falling & early & unmet

    zero = Outcome(jnp.zeros_like(b), jnp.int32(0), norm(b), jnp.bool(False), norm(b))
    end = lax.while_loop(going, cycle, _Restart(zero, b, 0, jnp.bool(True))).outcome
    return end._replace(x=end.x * scale)
