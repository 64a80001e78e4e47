"""Pose the solver's problem from a flow's operator, its fluid and its conditions."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._operators import Constraints, Fields, Operator, prescribe
from .._ranges import all_within, ranged_leaves
from .._solvers import Inertia, Problem, System, with_cutoff
from .._space import is_bent
from .conditions import Condition, FlowRate, of_kind
from .dirichlet import prescribed_velocity
from .equations import Fluid
from .failure import advice
from .min_rate import MinRate
from .null_space import null_space


def pose(
    operator: Operator,
    fluid: Fluid,
    conditions: Mapping[str, Condition],
    guess: Fields | None,
    inertia: Inertia | None = None,
) -> Problem:
    """Return the problem. Its scales and null space are known, where a user's must be probed."""
    (velocity, pressure), rate = operator._spaces, 0 if inertia is None else inertia.rate
    mesh, inlets, min_rate = velocity.mesh, of_kind(conditions, FlowRate), None
    parts = (
        prescribed_velocity(velocity, conditions, fluid.law),
        prescribe(pressure, [], mesh.nodes.dtype),
    )
    constraints = Constraints.of(operator._spaces, parts)
    # Between walls at rest the lift is constant, and XLA would take seconds to fold it.
    speed = abs(lax.optimization_barrier(lax.stop_gradient(constraints.lift))).max()
    if fluid.law.share:
        fastest = speed if guess is None else speed + abs(guess[0]).max().astype(speed.dtype)
        min_rate = MinRate(operator, fluid, fastest, rate)
        fluid = with_cutoff(fluid, min_rate.first)
    form, in_time = operator._bind(fluid), inertia is not None
    free = null_space(form, constraints, conditions, in_time & (fluid.density > 0))
    scales = 1, _pressure_scale(operator, fluid, speed, rate)
    in_range = all_within(ranged_leaves(fluid.law.given.unwrap())) & (fluid.density >= 0)
    in_range &= ~jnp.array([is_bent(mesh, mesh._topology.faces(n)) for n in inlets], bool).any()
    return Problem(
        System.of(form, constraints.with_null_space(free), None, scales),
        in_range,
        advice(bool(inlets), fluid.axisymmetric, in_time, min_rate is not None),
        min_rate,
    )


def _pressure_scale(operator: Operator, fluid: Fluid, speed: Array, rate: Array | float) -> Array:
    """Estimate the pressure change over a cell for unit velocity, so that units do not matter."""
    geometry, mesh = operator._geometry, operator._spaces[0].mesh
    measure = geometry.weights / (2 * jnp.pi * geometry.x[:, 1] if mesh.is_revolved else 1)
    size = (measure.sum() / mesh.num_cells) ** (1 / mesh.dim)
    inertia = fluid.density * (speed + rate * size)
    return lax.stop_gradient(fluid.law((speed / size) ** 2) / size + inertia)
