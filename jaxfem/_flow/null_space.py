"""What a flow's conditions leave free: the level of its pressure, and rigid motions."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._operators import Constraints, NullSpace, WeakForm
from .._solvers import MOST_SLACK, constant_modes, rigid_modes
from .._space import Space, face_geometry, face_normals, faceting
from .._tracing import Function
from .conditions import Condition, FlowRate, NoSlip, Open, Pressure, Slip, Velocity, of_kind
from .equations import Fluid
from .walls import Rotating, WallSlip

# What digits of coordinates and of typed values leave: of a wall's speed, and of a flow rate.
_CROOKED, _MISTYPED = 1e-6, 1e-4


def _outflow(space: Space, name: str, condition: Velocity, size: int) -> Array:
    """Return what a given velocity carries out through a boundary, and how far that may be off."""
    mesh, faces = space.mesh, space.mesh._topology.faces(name)

    def by_face(points: int) -> tuple[Array, Array]:
        geometry = face_geometry(space, faces, points)
        in_plane = lambda x: condition._velocity(name, x, size)[: mesh.dim]
        v = jax.vmap(jax.vmap(in_plane, 1, 1))(geometry.x)
        fluxes = (geometry.weights * (v * face_normals(geometry)).sum(1)).sum(1)
        return fluxes, (geometry.weights * abs(v).sum(1)).sum()

    is_profile, points = isinstance(condition.value, Function), space.degree + mesh.degree + 5
    fluxes, sliding = by_face(points)
    gross, crooked = abs(fluxes).sum(), max(_CROOKED, 100 * float(jnp.finfo(fluxes.dtype).eps))
    error = crooked * sliding + _MISTYPED * gross
    if is_profile:
        error += 3 * abs(by_face(points + 1)[0] - fluxes).sum() + 2 * faceting(space, faces) * gross
    return jnp.stack([fluxes.sum(), error])


def _is_balanced(space: Space, conditions: Mapping[str, Condition], size: int) -> Array:
    """Return whether the conditions, as they are given, let as much out as in."""
    rates = [each._rate(name) for name, each in of_kind(conditions, FlowRate).items()]
    parts = [jnp.stack([-q, _MISTYPED * abs(q)]) for q in rates]
    given = of_kind(conditions, Velocity).items()
    parts += [_outflow(space, name, each, size) for name, each in given]
    net, error = sum(parts, jnp.zeros(2))
    return abs(net) <= error


def null_space(
    form: WeakForm,
    constraints: Constraints,
    conditions: Mapping[str, Condition],
    fluid: Fluid,
    in_time: bool,
) -> NullSpace | None:
    """Return the pressure's level if a flow is enclosed, and rigid motions if nothing holds it."""
    velocity, level, dtype = form.spaces[0], None, constraints.lift.dtype
    if not of_kind(conditions, Open):
        level, size = (
            constant_modes(form, 1, [0], dtype),
            velocity.mesh.dim + fluid.coordinates.swirl,
        )
        is_balanced = _is_balanced(*jax.lax.stop_gradient((velocity, conditions)), size)
        level = level._replace(slack=MOST_SLACK * is_balanced.astype(level.slack.dtype)[None])
    if of_kind(conditions, Velocity | Rotating | NoSlip | WallSlip | FlowRate):
        return level
    walls = velocity.mesh._topology.faces_of(of_kind(conditions, Slip))
    rigid = rigid_modes(form, 0, constraints, walls, 1 if velocity.mesh.is_revolved else None)
    if fluid.coordinates.swirl and not of_kind(conditions, Pressure):
        spin = constant_modes(form, 2, [0], dtype)
        rigid = rigid.joined(spin._replace(slack=rigid.slack))
    has_mass = in_time & (fluid.density > 0)
    return rigid._replace(active=rigid.active & ~has_mass).joined(level).separated()
