"""Checks that boundary conditions suit a mesh."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._basis import gauss
from .._checks import check_choice
from .._mesh import Mesh, faces_on_axis
from .._space import Space, face_geometry, face_normals, faceting, is_bent
from .._tracing import is_concrete
from .conditions import Condition, FlowRate, NoSlip, Open, Velocity, of_kind
from .heat import Exchange, ThermalCondition
from .walls import Rotating, WallSlip

_CROOKED = 1e-3  # of a round wall's speed, which may cross it for the digits of its coordinates


def check_kinds(boundaries: Mapping[str, Any]) -> None:
    if not isinstance(boundaries, Mapping):
        raise TypeError(f"boundaries must map names to conditions, not be {boundaries!r}.")
    for name, condition in boundaries.items():
        if not isinstance(condition, Condition):
            advice = " Add the brackets." * isinstance(condition, type)
            advice += " That belongs in `heat`." * isinstance(condition, ThermalCondition)
            raise TypeError(
                f"The condition on {name!r} must be Velocity(v), NoSlip(), Slip(), FlowRate(q), "
                f"Pressure(p), Traction(t), Rotating(ω) or WallSlip(…), not {condition!r}.{advice}"
            )


def replacements(
    given: Mapping[str, Any], own: Mapping[str, Condition], thermal: Mapping[str, Any] | None
) -> tuple[dict[str, Condition], dict[str, ThermalCondition]]:
    """Sort conditions into those of the flow and of its heat, and check that they can replace."""
    if not isinstance(given, Mapping):
        check_kinds(given)
    sorted_out: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    for name, conditions in given.items():
        for condition in conditions if isinstance(conditions, tuple) else [conditions]:
            is_thermal = thermal is not None and isinstance(condition, ThermalCondition)
            if not is_thermal:
                check_kinds({name: condition})
            before = thermal or {} if is_thermal else own
            check_choice("A name in boundaries" + " of the heat" * is_thermal, name, before)
            if name in sorted_out[is_thermal]:
                raise ValueError(f"{name!r} has two conditions of one kind. Give it one.")
            kinds = Open, WallSlip, Exchange  # these have a term of their own
            if any(isinstance(condition, k) != isinstance(before[name], k) for k in kinds):
                raise ValueError(
                    f"The condition on {name!r} is {type(before[name]).__name__}. To make it "
                    f"{type(condition).__name__}, build a new Flow."
                )
            sorted_out[is_thermal][name] = condition
    return sorted_out


def check_apart(mesh: Mesh, names: list[str]) -> np.ndarray:
    """Check that no face has two conditions, and return the boundary faces that have none."""
    topology, owner = mesh._topology, np.full(mesh._topology.forest.outer.size, -1)
    for number, name in enumerate(names):
        faces = topology.faces(name)
        if (other := owner[faces].max()) >= 0:
            raise ValueError(
                f"{(owner[faces] == other).sum()} faces have two conditions, as part of both "
                f"{names[other]!r} and {name!r}. Give each face exactly one."
            )
        owner[faces] = number
    return topology.outer_faces[owner[topology.outer_faces] < 0]


def check_cover(mesh: Mesh, names: list[str]) -> None:
    """Check that every boundary face has exactly one condition."""
    topology, bare = mesh._topology, check_apart(mesh, names)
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


def check_values(mesh: Mesh, boundaries: Mapping[str, Any], size: int) -> None:
    """Check the shape of each condition's value, where velocities have `size` components."""
    x = jax.ShapeDtypeStruct((mesh.dim,), mesh.nodes.dtype)

    def evaluate(x: Array) -> None:
        for name, condition in of_kind(boundaries, Velocity | Rotating | WallSlip).items():
            condition._velocity(name, x, size)
        for name, condition in of_kind(boundaries, WallSlip).items():
            condition._friction(name, x[0])
        for name, condition in of_kind(boundaries, ThermalCondition).items():
            condition._at(name, x)
        for name, condition in of_kind(boundaries, Open).items():
            condition._traction(name, x, jnp.zeros(size, x.dtype))
        for name, condition in of_kind(boundaries, FlowRate).items():
            condition._rate(name)

    jax.eval_shape(evaluate, x)


def turning_walls(boundaries: Mapping[str, Condition]) -> dict[str, Rotating]:
    sliding = {name: each.velocity for name, each in of_kind(boundaries, WallSlip).items()}
    return of_kind({**boundaries, **sliding}, Rotating)


@eqx.filter_jit
def is_out_of_round(space: Space, name: str, wall: Rotating) -> Array:
    """Return whether a wall moves across itself, by more than its facets explain."""
    space, wall = jax.lax.stop_gradient((space, wall))
    geometry = face_geometry(space, faces := space.mesh._topology.faces(name))
    v = jax.vmap(jax.vmap(lambda x: wall._velocity(name, x, len(x)), 1, 1))(geometry.x)
    crossing, allowed = abs((v * face_normals(geometry)).sum(1)), jnp.sqrt(faceting(space, faces))
    return crossing.max() > (_CROOKED + 2 * allowed) * jnp.linalg.norm(v, axis=1).max()


def check_turning(mesh: Mesh, boundaries: Mapping[str, Condition], swirl: bool) -> None:
    """Check that each `Rotating` wall stays in its place. If that is traced, the solve does."""
    for name, wall in turning_walls(boundaries).items():
        if mesh.is_revolved and not swirl:
            raise ValueError(f"{name!r} is Rotating, which around an axis needs swirl=True.")
        if swirl or not is_concrete((mesh, wall)):
            continue
        with jax.ensure_compile_time_eval():
            is_refused = bool(is_out_of_round(Space(mesh, mesh.degree), name, wall))
        if is_refused:
            centre = "the origin" if wall.about is None else np.asarray(wall.about).tolist()
            raise ValueError(
                f"{name!r} is Rotating, but is not round about its axis through {centre}, so it "
                "would move out of the mesh. Check `about`, or use Velocity."
            )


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
    for name, condition in of_kind(
        boundaries, NoSlip | Rotating | WallSlip | FlowRate | Open
    ).items():
        if (
            mesh.is_revolved
            and faces_on_axis(mesh.nodes, mesh.degree, mesh._topology.faces(name)).any()
        ):
            raise ValueError(
                f"{name!r} has faces on the axis y = 0, where the condition must be Slip(), not "
                f"{type(condition).__name__}."
            )
