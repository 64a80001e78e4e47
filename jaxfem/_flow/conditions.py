"""Boundary conditions of a flow, and the constraints that they put on the velocity."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._mesh.mesh import Mesh
from .._solvers.constraints import Prescribed
from .._solvers.dirichlet import Dirichlet, prescribe
from .._space.space import Space
from .._tracing import Coefficient, as_coefficient, is_concrete
from .surface import normal_weights

# Below this length of their mean, the normals around a node make a corner, of about 35° or more.
_SMOOTH = 0.95


def vector_coefficient(value: Any, name: str) -> Coefficient:
    value = as_coefficient(value)
    if (
        isinstance(value, Array)
        and not value.shape
        and not (is_concrete(value) and not np.any(value))
    ):
        raise ValueError(
            f"{name} must be a vector, a function that returns one, or 0, not a number."
        )
    return value


class Velocity(eqx.Module):
    """A given velocity: a vector, or a function of position."""

    value: Coefficient

    def __init__(self, v: Any):
        self.value = vector_coefficient(v, "A Velocity")


class NoSlip(eqx.Module):
    """A wall at rest. It wins at nodes that it shares with another boundary."""


class Pressure(eqx.Module):
    """An opening with no tangential velocity, and the normal traction −p."""

    value: Coefficient

    def __init__(self, p: Any):
        self.value = as_coefficient(p)


Condition = Velocity | NoSlip | Pressure


def check_kinds(boundaries: Mapping[str, Any]) -> None:
    for name, condition in boundaries.items():
        if not isinstance(condition, Condition):
            raise TypeError(
                f"The condition on {name!r} must be Velocity(v), NoSlip() or Pressure(p), "
                f"not {condition!r}."
            )


def check_cover(mesh: Mesh, names: list[str]) -> None:
    """Every boundary face needs exactly one condition."""
    topology, owner = mesh.topology, np.full(mesh.topology.forest.outer.size, -1)
    for number, name in enumerate(names):
        faces = topology.faces(name)
        if (other := owner[faces].max()) >= 0:
            raise ValueError(
                f"{(owner[faces] == other).sum()} faces have two conditions, as part of both "
                f"{names[other]!r} and {name!r}. Give each face exactly one."
            )
        owner[faces] = number
    bare = topology.outer_faces[owner[topology.outer_faces] < 0]
    if len(bare):
        within = [repr(n) for n, faces in topology.boundaries.items() if np.isin(faces, bare).any()]
        centre = mesh.face_centres(bare[:1])[0]
        place = f", the first at {np.round(centre, 6).tolist()}" if is_concrete(centre) else ""
        advice = f"Add one for {', '.join(within)}" if within else "Name them by mesh.name_boundary"
        raise ValueError(f"{len(bare)} boundary faces have no condition{place}. {advice}.")


def _only_normal(space: Space, faces: np.ndarray, nodes: np.ndarray) -> Array:
    """Projectors onto the tangential directions at these nodes, or onto all at a corner."""
    weighted, area = (weights[nodes] for weights in normal_weights(space, faces))
    mean = weighted / area[:, None]
    squared = (mean**2).sum(1)[:, None, None]
    smooth = squared > _SMOOTH**2
    normal = smooth * mean[:, None] * mean[..., None] / jnp.where(smooth, squared, 1)
    return jnp.eye(space.mesh.dim, dtype=mean.dtype)[None] - normal


def prescribed_velocity(
    space: Space, boundaries: Mapping[str, Condition], dtype: Any
) -> Prescribed:
    boundaries = {name: boundaries[name] for name in space.mesh.topology.ordered(boundaries)}
    given = [Dirichlet(n, c.value) for n, c in boundaries.items() if isinstance(c, Velocity)]
    walls = [Dirichlet(n, 0) for n, c in boundaries.items() if isinstance(c, NoSlip)]
    whole = prescribe(space, given + walls, dtype)
    openings = [n for n, c in boundaries.items() if isinstance(c, Pressure)]
    if not openings:
        return whole
    faces = np.concatenate([space.mesh.topology.faces(name) for name in openings])
    nodes = np.setdiff1d(
        np.concatenate([space.boundary_nodes(name) for name in openings]), whole.nodes
    )
    return Prescribed(
        np.r_[whole.nodes, nodes],
        jnp.concatenate([whole.directions, _only_normal(space, faces, nodes).astype(dtype)]),
        jnp.pad(whole.values, ((0, len(nodes)), (0, 0))),
    )
