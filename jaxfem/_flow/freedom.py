"""What a flow's conditions leave free: the level of its pressure, and rigid motions."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._basis.polynomials import gauss
from .._operators.constraints import Constraints, Means
from .._operators.operator import Operator
from .._solvers.balance import MOST_SLACK
from .._solvers.means import zero_means
from .._solvers.rigid import rigid_means
from .._space.space import Space
from .._space.surface import face_normals, faceting, revolved
from .._tracing import Coefficient, Function, values_at
from .conditions import Condition, FlowRate, NoSlip, Slip, Velocity, of_kind
from .equations import Fluid

# What digits of coordinates and of typed values leave: of a wall's speed, and of a flow rate.
_CROOKED, _MISTYPED = 1e-6, 1e-4


def _outflow(space: Space, name: str, velocity: Coefficient, axisymmetric: bool) -> Array:
    """What a given velocity carries out through a boundary, and how far that may be off."""
    mesh, faces = space.mesh, space.mesh._topology.faces(name)

    def by_face(points: int) -> tuple[Array, Array]:
        geometry = mesh._geometry(gauss(points), faces)
        weights = (revolved(geometry) if axisymmetric else geometry).weights
        v = values_at(velocity, geometry.x.swapaxes(1, 2), (mesh.dim,), name).swapaxes(1, 2)
        return (weights * (v * face_normals(geometry)).sum(1)).sum(1), (
            weights * abs(v).sum(1)
        ).sum()

    is_profile, points = isinstance(velocity, Function), space.degree + mesh.degree + 5
    fluxes, sliding = by_face(points)
    gross, crooked = abs(fluxes).sum(), max(_CROOKED, 100 * float(jnp.finfo(fluxes.dtype).eps))
    error = crooked * sliding + _MISTYPED * gross
    if is_profile:
        error += 3 * abs(by_face(points + 1)[0] - fluxes).sum() + 2 * faceting(space, faces) * gross
    return jnp.stack([fluxes.sum(), error])


def _is_balanced(space: Space, conditions: Mapping[str, Condition], axisymmetric: bool) -> Array:
    """Whether the conditions, as they are given, let as much out as in."""
    rates = [each._rate(name) for name, each in of_kind(conditions, FlowRate).items()]
    parts = [jnp.stack([-q, _MISTYPED * abs(q)]) for q in rates]
    given = of_kind(conditions, Velocity).items()
    parts += [_outflow(space, name, each.value, axisymmetric) for name, each in given]
    net, error = sum(parts, jnp.zeros(2))
    return abs(net) <= error


def free_means(
    operator: Operator,
    fluid: Fluid,
    conditions: Mapping[str, Condition],
    constraints: Constraints,
    in_time: bool,
) -> Means | None:
    """An enclosed flow has no level of pressure, and one that nothing holds may drift or spin."""
    form, means = operator._bind(fluid), None
    if fluid.axisymmetric:
        form = eqx.tree_at(lambda form: form.terms[0].geometry, form, replace_fn=revolved)
    if not fluid.openings:
        level = zero_means(form, [(1, 0)], constraints.lift.dtype)
        space, given = jax.lax.stop_gradient((form.spaces[0], conditions))
        is_balanced = _is_balanced(space, given, fluid.axisymmetric)
        means = level._replace(
            slack=level.slack + MOST_SLACK * is_balanced.astype(level.slack.dtype)
        )
    if of_kind(conditions, Velocity | NoSlip | FlowRate):
        return means
    slipping = map(form.spaces[0].mesh._topology.faces, of_kind(conditions, Slip))
    walls = np.concatenate([np.zeros(0, int), *slipping])
    rigid = rigid_means(form, 0, constraints, walls, 1 if fluid.axisymmetric else None)
    is_held_by_inertia = in_time & (fluid.density > 0)
    return rigid._replace(active=rigid.active & ~is_held_by_inertia).joined(means).separated()
