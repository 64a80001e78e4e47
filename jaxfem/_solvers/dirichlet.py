"""Dirichlet conditions, from a mapping of boundary names to values."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from .._operators.constraints import Prescribed
from .._operators.operator import AbstractOperator, one_for_each
from .._space.space import Space
from .._tracing import Coefficient, as_coefficient, values_at


class Dirichlet(eqx.Module):
    """A value on a boundary, for one component or for all."""

    name: str = eqx.field(static=True)
    value: Coefficient = eqx.field(converter=as_coefficient)
    component: int | None = eqx.field(static=True, default=None)


def _parse(space: Space, name: str, value: Any) -> list[Dirichlet]:
    if value is None:
        return []
    if space.discontinuous:
        raise ValueError("A discontinuous space takes no Dirichlet values; give None for it.")
    if not isinstance(value, Sequence):
        return [Dirichlet(name, value)]
    if len(value) != space.components:
        expected = f"{space.components} components" if space.components else "a single value"
        raise ValueError(
            f"dirichlet[{name!r}] has {len(value)} entries, but the space has {expected}."
        )
    return [Dirichlet(name, each, c) for c, each in enumerate(value) if each is not None]


def parse_dirichlet(op: AbstractOperator, values: Mapping[str, Any]) -> list[list[Dirichlet]]:
    """The conditions on each space, in the mesh's order of names: `jit` reorders a dict's."""
    names = op._spaces[0].mesh._topology.ordered(values)
    split = {name: one_for_each(op.space, values[name], f"dirichlet[{name!r}]") for name in names}
    return [
        [each for name, parts in split.items() for each in _parse(space, name, parts[i])]
        for i, space in enumerate(op._spaces)
    ]


def free_components(space: Space, conditions: Sequence[Dirichlet]) -> list[int]:
    named = {condition.component for condition in conditions}
    every = range(math.prod(space._value_shape))
    return [] if None in named else [c for c in every if c not in named]


def is_clamped(space: Space, conditions: Sequence[Dirichlet]) -> bool:
    """Whether one boundary has every component prescribed."""
    on = lambda name: [each for each in conditions if each.name == name]
    return any(not free_components(space, on(each.name)) for each in conditions)


def prescribe(space: Space, conditions: Sequence[Dirichlet], dtype: np.dtype) -> Prescribed:
    """At a node that several conditions share, the last wins."""
    on = [space.boundary_nodes(each.name) for each in conditions]
    nodes, count = functools.reduce(np.union1d, on, np.zeros(0, int)), math.prod(space._value_shape)
    fixed, values = np.zeros((len(nodes), count), dtype), jnp.zeros((len(nodes), count), dtype)
    x = space.positions(nodes) if conditions else values
    for each, own in zip(conditions, on, strict=True):
        rows, first = np.searchsorted(nodes, own), each.component
        columns = slice(None) if first is None else slice(first, first + 1)
        shape = space._value_shape if first is None else ()
        value = values_at(each.value, x[rows], shape, f"The condition on {each.name!r}")
        values = values.at[rows, columns].set(value.reshape(len(rows), -1).astype(dtype))
        fixed[rows, columns] = 1
    return Prescribed(nodes, jnp.asarray(fixed[:, None] * np.eye(count, dtype=dtype)), values)
