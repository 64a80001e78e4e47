"""Where Newton's method gets lost, approach the problem through easier ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .failure import Status
from .newton import Build, Memory, Settings, State, at_rest, newton

_SLOWEST_PACE = 1e-4
_SMALLEST_RATIO = 1.02
_LARGEST_RATIO = 4.0


class _Path(NamedTuple):
    state: State
    anchor: Array  # the solution at the pace `reached`
    reached: Array


def _next_stage(path: _Path, end: State, settings: Settings) -> _Path:
    """After a success stride further; after a failure go back, and half as far."""
    pace, solved = end.pace, end.status == Status.CONVERGED
    ratio = jnp.where(path.reached > 0, pace / path.reached, 2)
    faster = jnp.minimum(pace * jnp.minimum(ratio**1.5, _LARGEST_RATIO), 1)
    slower = jnp.where(path.reached > 0, pace / jnp.sqrt(ratio), pace / _LARGEST_RATIO)
    lost = (end.status == Status.LOST) | (end.status == Status.LINEAR_SOLVE)
    again = jnp.where(solved, pace < 1, lost & (ratio > _SMALLEST_RATIO) & (slower > _SLOWEST_PACE))
    going = jnp.where(end.steps < settings.max_steps, Status.RUNNING, Status.OUT_OF_STEPS)
    anchor, reached = jnp.where(solved, end.x, path.anchor), jnp.where(solved, pace, path.reached)
    state = end._replace(
        x=jnp.where(again, anchor, end.x),
        status=jnp.where(again, going, end.status).astype(jnp.int32),
        stale=jnp.bool(True),
        pace=jnp.where(solved, faster, slower),
        picard=jnp.where(reached > 0, 0, settings.picard_steps or 0).astype(jnp.int32),
    )
    return _Path(state, anchor, reached)


def find_path(
    build: Build, start: Array | None, settings: Settings, in_range: Array, memory: Memory
) -> State:
    """Try the problem itself first. Only one with a Picard form has easier versions."""
    first = at_rest(build, settings, in_range, memory)
    rest = first.x
    if start is not None:
        first = first._replace(x=start, picard=jnp.int32(0))
    if settings.picard_steps is None:
        return newton(build, first, settings, from_rest=start is None)

    def stage(path: _Path) -> _Path:
        return _next_stage(path, newton(build, path.state, settings, from_rest=False), settings)

    going = lambda path: path.state.status == Status.RUNNING
    return lax.while_loop(going, stage, _Path(first, rest, jnp.zeros_like(first.pace))).state
