"""Approach a problem through easier ones: slower where Newton gets lost, or more regular."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._operators.weak_form import Fields
from .failure import Status
from .newton import Build, Memory, Settings, State, at_rest, newton

_SLOWEST_PACE = 1e-4
_SMALLEST_RATIO = 1.02
_LARGEST_RATIO = 4.0
_FIRST_CUT, _DEEPEST_CUT, _SLIGHTEST_CUT = 10.0, 1e3, 1.3  # factors by which a cutoff falls
_PACE_RTOL, _CUTOFF_RTOL = 1e-4, 1e-2  # on the way
_FEW_STEPS = 3  # after a stage of so few, the next cut is deeper


class Regularisation(NamedTuple):
    """A cutoff in the equations, which must be small beside some scale of their solution."""

    first: Array  # so large that the problem is easy from rest
    needed: Callable[[Fields], Array]
    for_guess: Callable[[Fields], Array]
    effect: float  # of the needed cutoff on the solution, relative to it


class _Descent(NamedTuple):
    """The cutoff's way down."""

    reached: Array  # that of the anchor; 0 until there is one at full pace
    slope: Array  # of the solution by the cutoff, towards the anchor before
    cut: Array
    lowest: Array  # that was reached


class _Path(NamedTuple):
    state: State
    anchor: Array  # the solution at the pace `reached`
    reached: Array
    descent: _Descent | None


def _is_lost(end: State) -> Array:
    return (end.status == Status.LOST) | (end.status == Status.LINEAR_SOLVE)


def _rtol_if(is_waypoint: Array, rtol: float, state: State) -> Array:
    return jnp.where(is_waypoint, rtol, jnp.zeros_like(state.waypoint_rtol))


def _resumed(end: State, again: Array, x: Array, settings: Settings) -> State:
    going = jnp.where(end.counted < settings.max_steps, Status.RUNNING, Status.OUT_OF_STEPS)
    status = jnp.where(again, going, end.status).astype(jnp.int32)
    return end._replace(x=jnp.where(again, x, end.x), status=status, stale=jnp.bool(True))


def _next_pace(path: _Path, end: State, settings: Settings) -> _Path:
    """After a success stride further; after a failure go back, and half as far."""
    pace, solved = end.pace, end.status == Status.CONVERGED
    ratio = jnp.where(path.reached > 0, pace / path.reached, 2)
    faster = jnp.minimum(pace * jnp.minimum(ratio**1.5, _LARGEST_RATIO), 1)
    slower = jnp.where(path.reached > 0, pace / jnp.sqrt(ratio), pace / _LARGEST_RATIO)
    has_room = (ratio > _SMALLEST_RATIO) & (slower > _SLOWEST_PACE)
    again = jnp.where(solved, pace < 1, _is_lost(end) & has_room)
    anchor, reached = jnp.where(solved, end.x, path.anchor), jnp.where(solved, pace, path.reached)
    pace = jnp.where(solved, faster, slower)
    state = _resumed(end, again, anchor, settings)._replace(
        pace=pace,
        waypoint_rtol=_rtol_if(pace < 1, _PACE_RTOL, end),
        picard=jnp.where(reached > 0, 0, settings.picard_steps or 0).astype(jnp.int32),
    )
    return _Path(state, anchor, reached, path.descent)


def _next_cutoff(path: _Path, end: State, needed: Array, slack: Array, settings: Settings) -> _Path:
    """Cut towards what the solution needs, and start from where its slope points."""
    assert path.descent is not None and end.cutoff is not None
    (before, slope, cut, lowest), cutoff, solved = (
        path.descent,
        end.cutoff,
        end.status == Status.CONVERGED,
    )
    has_fallen = solved & (before > _SLIGHTEST_CUT * cutoff)
    slope = jnp.where(has_fallen, (end.x - path.anchor) / (cutoff - before), slope)
    was_easy = has_fallen & (end.steps - path.state.steps <= _FEW_STEPS)
    deeper = jnp.where(was_easy, jnp.minimum(cut**2, _DEEPEST_CUT), cut)
    cut = jnp.where(solved, deeper, jnp.sqrt(before / cutoff))
    anchor, reached = jnp.where(solved, end.x, path.anchor), jnp.where(solved, cutoff, before)
    following = jnp.maximum(jnp.where(solved, needed, 0), reached / cut)
    is_off = end.is_waypoint | (abs(needed - cutoff) > slack * cutoff)
    again = jnp.where(solved, is_off, _is_lost(end) & (cut > _SLIGHTEST_CUT))
    guess = anchor + jnp.minimum(following - reached, 0) * slope
    is_record = solved & (_SLIGHTEST_CUT * cutoff < lowest)
    descent = _Descent(reached, slope, cut, jnp.where(is_record, cutoff, lowest))
    end = end._replace(uncounted=jnp.where(is_record & again, end.steps, end.uncounted))
    state = _resumed(end, again, guess, settings)._replace(
        cutoff=jnp.where(again, following, cutoff),
        waypoint_rtol=_rtol_if(~solved | (following > needed), _CUTOFF_RTOL, end),
        stale=~solved | (following < reached / _SLIGHTEST_CUT) | end.stale,
        picard=jnp.int32(0),
    )
    return _Path(state, anchor, jnp.ones_like(path.reached), descent)


def find_path(
    build: Build,
    start: Array | None,
    settings: Settings,
    in_range: Array,
    memory: Memory,
    regularisation: Regularisation | None,
) -> State:
    """Try the problem at full pace first. Only one with a Picard form has easier versions."""
    first, fields = at_rest(build, settings, in_range, memory), build(None).fields
    rest, zero, descent = first.x, jnp.zeros_like(first.pace), None
    if start is not None:
        first = first._replace(x=start, picard=jnp.int32(0))
    if settings.picard_steps is None:
        return newton(build, first, settings, from_rest=start is None)
    if regularisation is not None:
        easiest = regularisation.first
        cutoff = easiest if start is None else regularisation.for_guess(fields(start))
        first = first._replace(
            cutoff=cutoff, waypoint_rtol=_rtol_if(cutoff == easiest, _CUTOFF_RTOL, first)
        )
        descent = _Descent(zero, rest, zero + _FIRST_CUT, cutoff)

    def stage(path: _Path) -> _Path:
        end = newton(build, path.state, settings, from_rest=False)
        by_pace = _next_pace(path, end, settings)
        if regularisation is None or path.descent is None:
            return by_pace
        rtol = zero + _PACE_RTOL
        eased = by_pace.state._replace(cutoff=regularisation.first, waypoint_rtol=rtol)
        slack = jnp.minimum(100 * settings.tolerance(rest.dtype).rtol / regularisation.effect, 0.5)
        by_cutoff = _next_cutoff(path, end, regularisation.needed(fields(end.x)), slack, settings)
        arrived = (path.descent.reached > 0) | ((end.status == Status.CONVERGED) & (end.pace == 1))
        choose = lambda a, b: jnp.where(arrived, a, b)
        return jax.tree.map(choose, by_cutoff, by_pace._replace(state=eased))

    going = lambda path: path.state.status == Status.RUNNING
    return lax.while_loop(going, stage, _Path(first, rest, zero, descent)).state
