"""Checks that boundary conditions suit a mesh."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from .._basis import gauss
from .._mesh import Mesh, faces_on_axis
from .._space import is_bent
from .._tracing import is_concrete, values_at
from .conditions import Condition, FlowRate, NoSlip, Open, Velocity, of_kind


def check_kinds(boundaries: Mapping[str, Any]) -> None:
    if not isinstance(boundaries, Mapping):
        raise TypeError(f"boundaries must map names to conditions, not be {boundaries!r}.")
    for name, condition in boundaries.items():
        if not isinstance(condition, Condition):
            advice = " Add the brackets." * isinstance(condition, type)
            raise TypeError(
                f"The condition on {name!r} must be Velocity(v), NoSlip(), Slip(), FlowRate(q), "
                f"Pressure(p) or Traction(t), not {condition!r}.{advice}"
            )


def check_cover(mesh: Mesh, names: list[str]) -> None:
    """Check that every boundary face has exactly one condition."""
    topology, owner = mesh._topology, np.full(mesh._topology.forest.outer.size, -1)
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
        centre = mesh._face_centres(bare[:1])[0]
        place = f", the first at {np.round(centre, 6).tolist()}" if is_concrete(centre) else ""
        advice = f"Add one for {', '.join(within)}" if within else "Name them by mesh.name_boundary"
        raise ValueError(f"{len(bare)} boundary faces have no condition{place}. {advice}.")


def check_seams(mesh: Mesh) -> None:
    """Check that periodic sides are shifted copies, in which case the other normals sum to 0."""
    forest, faces = mesh._topology.forest, mesh._topology.outer_faces
    if not (is_concrete(mesh) and len(faces) and forest.levels[0].links.wraps.any()):
        return
    with jax.ensure_compile_time_eval():
        geometry = mesh._plane()._geometry(gauss(mesh.degree + 1), faces)
        inward, weights = np.asarray(geometry.inverse[:, 0]), np.asarray(geometry.weights)
    areas = inward / np.linalg.norm(inward, axis=1, keepdims=True) * weights[:, None]
    tolerance = max(1e-6, 300 * np.finfo(areas.dtype).eps)
    if np.linalg.norm(areas.sum((0, 2), float)) > tolerance * weights.sum():
        raise ValueError(
            "The mesh's periodic sides are not shifted copies of each other, as in a sector, and "
            "the velocity is not turned between them. Mesh the whole ring."
        )


def check_values(mesh: Mesh, boundaries: Mapping[str, Condition]) -> None:
    """Check the shape of each condition's value."""
    x = jax.ShapeDtypeStruct((mesh.dim,), mesh.nodes.dtype)

    def evaluate(x: Array) -> None:
        for name, condition in of_kind(boundaries, Velocity).items():
            values_at(condition.value, x, x.shape, f"The condition on {name!r}")
        for name, condition in of_kind(boundaries, Open).items():
            condition._traction(name, x, x)
        for name, condition in of_kind(boundaries, FlowRate).items():
            condition._rate(name)

    jax.eval_shape(evaluate, x)


def check_places(mesh: Mesh, boundaries: Mapping[str, Condition]) -> None:
    """Check that each condition makes sense where it is. On a traced mesh, the solve does."""
    if not is_concrete(mesh):
        return
    for name in of_kind(boundaries, FlowRate):
        if is_bent(mesh, mesh._topology.faces(name)):
            raise ValueError(
                f"A FlowRate needs a boundary that is flat, and {name!r} is not. Give each flat "
                "part a name and a FlowRate of its own, or use Velocity."
            )
    for name, condition in of_kind(boundaries, NoSlip | FlowRate | Open).items():
        if (
            mesh.is_revolved
            and faces_on_axis(mesh.nodes, mesh.degree, mesh._topology.faces(name)).any()
        ):
            raise ValueError(
                f"{name!r} has faces on the axis y = 0, where the condition must be Slip(), not "
                f"{type(condition).__name__}."
            )
