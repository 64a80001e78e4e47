"""Dirichlet conditions as users give them, and as a list for each space."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._space import Space
from .._summary import Summarised
from .._tracing import Coefficient, as_coefficient, position_snapshots, vector_coefficient
from .operator import AbstractOperator


class Normal(Summarised):
    """In `dirichlet`, this fixes only u·n, with n the outward normal of a boundary of any shape.

    Faces that meet at 35° or more make an edge or a corner, at which the condition of each holds.

    Attributes:
        value: The normal component: a number, or a function of position.
    """

    value: Coefficient

    def __init__(self, g: Any):
        self.value = as_coefficient(g)


class Tangential(Summarised):
    """In `dirichlet`, this fixes only the part of u along a boundary of any shape.

    Attributes:
        value: A vector, a function that returns one, or 0. Its normal part is ignored.
    """

    value: Coefficient

    def __init__(self, g: Any):
        self.value = vector_coefficient(g, "The value of a Tangential")


Part = int | Literal["all", "normal", "tangential"]


class Dirichlet(eqx.Module):
    """A value on a boundary, for one component or some other `part` of a field."""

    name: str = eqx.field(static=True)
    value: Coefficient = eqx.field(converter=as_coefficient)
    part: Part = eqx.field(static=True, default="all")

    def projector(self, count: int, normal: Array) -> Float[Array, "count count"]:
        """Return the projector onto what is fixed, of `count` components, where n is `normal`."""
        eye = jnp.eye(count, dtype=normal.dtype)
        if isinstance(self.part, int):
            return jnp.outer(eye[self.part], eye[self.part])
        if self.part == "all":
            return eye
        across = jnp.outer(normal, normal)
        return across if self.part == "normal" else eye - across


Conditions = list[list[Dirichlet]]  # for each space


def _parse(space: Space, name: str, value: Any, label: str) -> list[Dirichlet]:
    if value is None:
        return []
    if space.discontinuous:
        raise ValueError(
            f"{label} is for a discontinuous space, which takes no Dirichlet values. Leave it out, "
            "or give None for it."
        )
    if isinstance(value, Normal | Tangential):
        if space.components != space.mesh.dim:
            raise ValueError(
                f"{label} is {type(value).__name__}, which needs a space with "
                f"components={space.mesh.dim}, not {space.components}."
            )
        return [Dirichlet(name, value.value, "normal" if type(value) is Normal else "tangential")]
    if not isinstance(value, Sequence):
        return [Dirichlet(name, value)]
    if len(value) != space.components:
        expected = f"{space.components} components" if space.components else "a single value"
        raise ValueError(f"{label} has {len(value)} entries, but the space has {expected}.")
    return [Dirichlet(name, each, c) for c, each in enumerate(value) if each is not None]


def parse_dirichlet(op: AbstractOperator, values: Mapping[str, Any]) -> Conditions:
    """Return the conditions as they are now, in the mesh's order: `jit` reorders a dictionary."""
    if not isinstance(values, Mapping):
        raise TypeError(f"dirichlet must map names of boundaries to values, not be {values!r}.")
    mesh, conditions = op._spaces[0].mesh, [[] for _ in op._spaces]
    for name in mesh._topology.ordered(values):
        subject = f"dirichlet[{name!r}]"
        parts, labels = op._keys.split(values[name], subject), op._keys.labels(subject)
        for own, space, part, label in zip(conditions, op._spaces, parts, labels, strict=True):
            own += _parse(space, name, part, label)
    return position_snapshots(conditions, mesh.dim, mesh.nodes.dtype)


def free_components(space: Space, conditions: Sequence[Dirichlet]) -> list[int]:
    """Return the components that no condition fixes by itself."""
    named = {condition.part for condition in conditions}
    every = range(math.prod(space._value_shape))
    return [] if "all" in named else [c for c in every if c not in named]


def is_clamped(space: Space, conditions: Sequence[Dirichlet]) -> bool:
    """Return whether one boundary has every component prescribed."""
    on = lambda name: [each for each in conditions if each.name == name]
    return any(not free_components(space, on(each.name)) for each in conditions)
