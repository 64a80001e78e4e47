"""The boundary conditions of a flow, and the checks that they suit a mesh."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from .._mesh.mesh import Mesh
from .._summary import Summarised
from .._tracing import Coefficient, as_coefficient, float_array, is_concrete, values_at
from .axis import faces_on_axis
from .surface import is_bent


def vector_coefficient(value: Any, name: str) -> Coefficient:
    value = as_coefficient(value)
    if (
        isinstance(value, Array)
        and not value.shape
        and not (is_concrete(value) and not np.asarray(value))
    ):
        raise ValueError(
            f"{name} must be a vector, a function that returns one, or 0, not a number."
        )
    return value


class Velocity(Summarised):
    """A given velocity: a vector, or a function of position.

    Attributes:
        value: The velocity v.
    """

    value: Coefficient

    def __init__(self, v: Any):
        self.value = vector_coefficient(v, "A Velocity")


class NoSlip(Summarised):
    """A wall at rest. It wins at nodes that it shares with another boundary."""


class Slip(Summarised):
    """No flow through it and no friction along it: a smooth wall, a mirror plane, or the axis."""


class FlowRate(Summarised):
    """The volume q enters through a flat boundary in unit time, as fully developed flow.

    Attributes:
        value: The flow rate q, which is negative for an outflow.
    """

    value: Array

    def __init__(self, q: ArrayLike):
        if callable(q):
            raise TypeError(
                "A FlowRate is a number, not a function. For a profile of your own use Velocity; "
                "to vary it in time, pass `boundaries=lambda t: {name: FlowRate(...)}` to evolve."
            )
        self.value = float_array(q)

    def rate(self, name: str) -> Array:
        """For the solver: q, checked to be one number."""
        if self.value.shape:
            raise ValueError(
                f"The flow rate on {name!r} must be one number, not of shape {self.value.shape}. "
                "Use jax.vmap to solve for several."
            )
        return self.value


class Pressure(Summarised):
    """An opening with no tangential velocity, and the normal traction −p.

    Attributes:
        value: The pressure p: a number, or a function of position.
    """

    value: Coefficient

    def __init__(self, p: Any):
        self.value = as_coefficient(p)

    def traction(self, name: str, x: Array, normal: Array, datum: Array | float = 0) -> Array:
        """For the solver: σ n at `x`, if pressures are measured from `datum`."""
        return (datum - values_at(self.value, x, (), f"The pressure on {name!r}")) * normal


class Traction(Summarised):
    """An opening with the force per area σ n = t from outside: a vector, or a function.

    Attributes:
        value: The traction t.
    """

    value: Coefficient

    def __init__(self, t: Any):
        self.value = vector_coefficient(t, "A Traction")

    def traction(self, name: str, x: Array, normal: Array, datum: Array | float = 0) -> Array:
        """For the solver: σ n at `x`, if pressures are measured from `datum`."""
        return values_at(self.value, x, x.shape, f"The traction on {name!r}") + datum * normal


Open = Pressure | Traction
Condition = Velocity | NoSlip | Slip | FlowRate | Open


def of_kind(boundaries: Mapping[str, Condition], kind: Any) -> dict[str, Any]:
    return {name: each for name, each in boundaries.items() if isinstance(each, kind)}


def check_kinds(boundaries: Mapping[str, Any]) -> None:
    if not isinstance(boundaries, Mapping):
        raise TypeError(f"boundaries must map names to conditions, not be {boundaries!r}.")
    for name, condition in boundaries.items():
        if not isinstance(condition, Condition):
            raise TypeError(
                f"The condition on {name!r} must be Velocity(v), NoSlip(), Slip(), FlowRate(q), "
                f"Pressure(p) or Traction(t), not {condition!r}."
            )


def check_cover(mesh: Mesh, names: list[str]) -> None:
    """Every boundary face needs exactly one condition."""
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


def check_values(mesh: Mesh, boundaries: Mapping[str, Condition]) -> None:
    x = jax.ShapeDtypeStruct((mesh.dim,), mesh.nodes.dtype)

    def evaluate(x: Array) -> None:
        for name, condition in of_kind(boundaries, Velocity).items():
            values_at(condition.value, x, x.shape, f"The condition on {name!r}")
        for name, condition in of_kind(boundaries, Open).items():
            condition.traction(name, x, x)
        for name, condition in of_kind(boundaries, FlowRate).items():
            condition.rate(name)

    jax.eval_shape(evaluate, x)


def check_places(mesh: Mesh, boundaries: Mapping[str, Condition], axisymmetric: bool) -> None:
    """That each condition makes sense where it is. Of a traced mesh, the solve judges that."""
    if not is_concrete(mesh):
        return
    for name in of_kind(boundaries, FlowRate):
        if is_bent(mesh, mesh._topology.faces(name)):
            raise ValueError(
                f"A FlowRate needs a boundary that is flat, and {name!r} is not. Give each flat "
                "part a name and a FlowRate of its own, or use Velocity."
            )
    for name, condition in of_kind(boundaries, NoSlip | FlowRate | Open).items():
        if axisymmetric and faces_on_axis(mesh, mesh._topology.faces(name)).any():
            raise ValueError(
                f"{name!r} has faces on the axis y = 0, where the condition must be Slip(), not "
                f"{type(condition).__name__}."
            )
