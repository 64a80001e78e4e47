"""The constraints that boundary conditions put on the velocity, node by node."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._operators.constraints import Prescribed
from .._solvers.dirichlet import Dirichlet, prescribe
from .._solvers.krylov import dot
from .._space.space import Space
from .._space.surface import CORNER, face_geometry, mean_normals, normal_spread, revolved
from .axis import negligible_radius
from .conditions import Condition, FlowRate, NoSlip, Pressure, Slip, Velocity, of_kind
from .developed import Section, developed_speeds
from .equations import Fluid

Projectors = Float[Array, "nodes dim dim"]


def _onto(direction: Array, exists: Array | bool = True) -> Array:
    squared = (direction**2).sum()
    exists &= squared > 0
    return exists * jnp.outer(direction, direction) / jnp.where(exists, squared, 1)


def _along_walls(space: Space, faces: np.ndarray, nodes: np.ndarray, fluid: Fluid) -> Projectors:
    """Onto the tangents: those of a smooth wall, that of an edge, or none at a corner.

    The normal is ∫ z n, so that nothing leaks through a wall that is curved.
    """
    plane = face_geometry(space, faces)
    # The offset leaves the axis a normal.
    true = revolved(plane, 2 * negligible_radius(space.mesh.nodes)) if fluid.axisymmetric else plane

    def at_node(normal: Array, spread: Array) -> Array:
        free = jnp.eye(len(normal), dtype=normal.dtype) - _onto(normal)
        for _ in normal[1:]:
            rest = dot(free, dot(spread, free))
            free -= _onto(rest[jnp.diag(rest).argmax()], jnp.trace(rest) > CORNER)
        return free

    return jax.vmap(at_node)(mean_normals(space, true, nodes), normal_spread(space, plane, nodes))


def _crossing(free: Array, normal: Array) -> tuple[Array, Array]:
    """The free direction nearest to a normal, and whether it does cross that normal's face."""
    direction = (free * normal[None]).sum(1)
    return direction, (direction**2).sum() > CORNER


def _through_opening(free: Array, normal: Array) -> Array:
    direction, crosses = _crossing(free, normal)
    return _onto(direction, crosses & ((normal**2).sum() > 1 - CORNER))


def _inflow(
    section: Section, fluid: Fluid, q: Array, free: Projectors, values: Array
) -> Float[Array, "nodes dim"]:
    """Nodes that other conditions hold keep their values, and those on a Slip follow it."""
    directions, loose = jax.vmap(_crossing, (0, None))(free, section.inward)
    speeds = developed_speeds(section, fluid, q, dot(values, section.inward), loose)
    lengths = speeds / jnp.where(loose, dot(directions, section.inward), 1)
    return jnp.where(loose[:, None], lengths[:, None] * directions, values)


def prescribed_velocity(
    space: Space, boundaries: Mapping[str, Condition], fluid: Fluid
) -> Prescribed:
    """At a shared node NoSlip wins, then Velocity, FlowRate, Slip and Pressure."""
    topology, dtype = space.mesh._topology, space.mesh.nodes.dtype
    boundaries = {name: boundaries[name] for name in topology.ordered(boundaries)}
    named = functools.partial(of_kind, boundaries)
    faces_of = lambda kind: np.concatenate([topology.faces(name) for name in named(kind)])
    listed = lambda kind: np.concatenate(
        [np.zeros(0, int), *map(space.boundary_nodes, named(kind))]
    )
    nodes = np.unique(listed(NoSlip | Velocity | FlowRate | Slip | Pressure))
    rows_of = functools.partial(np.searchsorted, nodes)

    given = [Dirichlet(name, each.value) for name, each in named(Velocity).items()]
    whole = prescribe(space, given + [Dirichlet(name, 0) for name in named(NoSlip)], dtype)
    values = jnp.zeros((len(nodes), space.mesh.dim), dtype)
    values = values.at[rows_of(whole.nodes)].set(whole.values)
    eye = np.eye(space.mesh.dim, dtype=dtype)[None]
    inlet_nodes, counts = np.unique(listed(FlowRate), return_counts=True)
    held = np.union1d(whole.nodes, inlet_nodes[counts > 1])
    free = jnp.asarray(eye * ~np.isin(nodes, held)[:, None, None])

    if len(own := np.setdiff1d(listed(Slip), held)):
        free = free.at[rows_of(own)].set(_along_walls(space, faces_of(Slip), own, fluid))
    for name, each in named(FlowRate).items():
        rows, section = rows_of(space.boundary_nodes(name)), Section.of(space, name, fluid)
        inflow = _inflow(section, fluid, each._rate(name).astype(dtype), free[rows], values[rows])
        values, free = values.at[rows].set(inflow), free.at[rows].set(0)
    if len(own := np.setdiff1d(listed(Pressure), held)):
        normals = mean_normals(space, face_geometry(space, faces_of(Pressure)), own)
        free = free.at[rows_of(own)].set(jax.vmap(_through_opening)(free[rows_of(own)], normals))
    return Prescribed(nodes, jnp.subtract(eye, free), values)
