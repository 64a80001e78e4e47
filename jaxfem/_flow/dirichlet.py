"""What a flow's conditions prescribe of the velocity, as Dirichlet conditions."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._operators import Dirichlet, Prescribed, prescribe
from .._space import Space
from .._tracing import Coefficient, values_at
from .conditions import Condition, FlowRate, NoSlip, Pressure, Slip, Velocity, of_kind
from .equations import Fluid
from .inflow import developed_inflow
from .walls import Rotating, WallSlip


def _moving(space: Space, conditions: Mapping[str, Condition]) -> dict[str, Velocity | Rotating]:
    """Return the given velocities, each after those against which it wins."""
    ordered = {name: conditions[name] for name in space.mesh._topology.ordered(conditions)}
    return of_kind(ordered, Velocity) | of_kind(ordered, Rotating)


def prescribed_velocity(
    space: Space, conditions: Mapping[str, Condition], fluid: Fluid
) -> Prescribed:
    """Impose the conditions on "v". At a shared node walls win, then Velocity and FlowRate."""
    dim, size = space.mesh.dim, space.mesh.dim + fluid.coordinates.swirl
    in_plane = lambda name, each: lambda x: each._velocity(name, x, size)[:dim]
    listed = [
        *(Dirichlet(n, in_plane(n, each)) for n, each in _moving(space, conditions).items()),
        *(Dirichlet(name, 0) for name in of_kind(conditions, NoSlip)),
        *(Dirichlet(name, 0, "normal") for name in of_kind(conditions, Slip | WallSlip)),
        *(Dirichlet(name, 0, "tangential") for name in of_kind(conditions, Pressure)),
    ]
    inflows = {
        name: functools.partial(developed_inflow, space, name, each._rate(name), fluid)
        for name, each in of_kind(conditions, FlowRate).items()
    }
    return prescribe(space, listed, space.mesh.nodes.dtype, inflows)


def _angular_velocity(space: Space, velocity: Callable[[Array], Array]) -> Callable:
    """Return the function of position that gives "omega", from that which gives the velocity."""
    extent = jax.lax.stop_gradient(space.mesh.nodes[..., 1].max())
    near = extent * float(jnp.finfo(extent.dtype).eps) ** 0.4

    def at(x: Array) -> Array:
        radius = jnp.maximum(x[1], near)
        azimuthal = lambda radius: velocity(x.at[1].set(radius))[2]
        value, slope = jax.jvp(azimuthal, (radius,), (jnp.ones_like(radius),))
        return jnp.where(x[1] > near, value / radius, slope)  # its limit on the axis

    return at


def motion_of(space: Space, velocity: Coefficient, swirl: bool) -> dict[str, Array]:
    """Interpolate an initial velocity, on the space of "v"."""
    if not swirl:
        return {"v": space._interpolated(velocity, "initial")}
    at = lambda x: values_at(velocity, x, (3,), "initial")
    omega = Space(space.mesh, space.degree).interpolate(_angular_velocity(space, at))
    return {"v": space.interpolate(lambda x: at(x)[:2]), "omega": omega}


def prescribed_swirl(space: Space, conditions: Mapping[str, Condition]) -> Prescribed:
    """Impose the conditions on "omega", in the same order as on "v"."""
    turning = lambda name, each: _angular_velocity(space, lambda x: each._velocity(name, x, 3))
    moving = _moving(space, conditions).items()
    listed = [
        *(Dirichlet(name, 0) for name in of_kind(conditions, FlowRate | Pressure)),
        *(Dirichlet(name, turning(name, each)) for name, each in moving),
        *(Dirichlet(name, 0) for name in of_kind(conditions, NoSlip)),
    ]
    return prescribe(space, listed, space.mesh.nodes.dtype)
