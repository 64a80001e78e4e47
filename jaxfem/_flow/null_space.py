"""What a flow's conditions leave free: the level of its pressure, and rigid motions."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._operators import Constraints, NullSpace, WeakForm
from .._solvers import MOST_SLACK, constant_modes, oblique_faces, rigid_modes
from .._space import Space, face_geometry, face_normals, faceting
from .._tracing import Coefficient, Function, values_at
from .conditions import Condition, FlowRate, NoSlip, Open, Slip, Velocity, of_kind
from .dirichlet import dirichlet_conditions

# What digits of coordinates and of typed values leave: of a wall's speed, and of a flow rate.
_CROOKED, _MISTYPED = 1e-6, 1e-4


def _outflow(space: Space, name: str, velocity: Coefficient) -> Array:
    """Return what a given velocity carries out through a boundary, and how far that may be off."""
    mesh, faces = space.mesh, space.mesh._topology.faces(name)

    def by_face(points: int) -> tuple[Array, Array]:
        geometry = face_geometry(space, faces, points)
        v = values_at(velocity, geometry.x.swapaxes(1, 2), (mesh.dim,), name).swapaxes(1, 2)
        fluxes = (geometry.weights * (v * face_normals(geometry)).sum(1)).sum(1)
        return fluxes, (geometry.weights * abs(v).sum(1)).sum()

    is_profile, points = isinstance(velocity, Function), space.degree + mesh.degree + 5
    fluxes, sliding = by_face(points)
    gross, crooked = abs(fluxes).sum(), max(_CROOKED, 100 * float(jnp.finfo(fluxes.dtype).eps))
    error = crooked * sliding + _MISTYPED * gross
    if is_profile:
        error += 3 * abs(by_face(points + 1)[0] - fluxes).sum() + 2 * faceting(space, faces) * gross
    return jnp.stack([fluxes.sum(), error])


def _is_balanced(space: Space, conditions: Mapping[str, Condition]) -> Array:
    """Return whether the conditions, as they are given, let as much out as in."""
    rates = [each._rate(name) for name, each in of_kind(conditions, FlowRate).items()]
    parts = [jnp.stack([-q, _MISTYPED * abs(q)]) for q in rates]
    given = of_kind(conditions, Velocity).items()
    parts += [_outflow(space, name, each.value) for name, each in given]
    net, error = sum(parts, jnp.zeros(2))
    return abs(net) <= error


def null_space(
    form: WeakForm, constraints: Constraints, conditions: Mapping[str, Condition], has_mass: Array
) -> NullSpace | None:
    """Return the pressure's level if a flow is enclosed, and rigid motions if nothing holds it."""
    velocity, level = form.spaces[0], None
    if not of_kind(conditions, Open):
        level = constant_modes(form, 1, [0], constraints.lift.dtype)
        is_balanced = _is_balanced(*jax.lax.stop_gradient((velocity, conditions)))
        level = level._replace(slack=MOST_SLACK * is_balanced.astype(level.slack.dtype)[None])
    if of_kind(conditions, Velocity | NoSlip | FlowRate):
        return level
    walls = oblique_faces(velocity, dirichlet_conditions(velocity, of_kind(conditions, Slip)))
    rigid = rigid_modes(form, 0, constraints, walls, 1 if velocity.mesh.is_revolved else None)
    return rigid._replace(active=rigid.active & ~has_mass).joined(level).separated()
