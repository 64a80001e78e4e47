"""From Dirichlet conditions to the directions that are fixed at each node, and their values.

Plain values come first, then normal components, then profiles, then tangential parts. Each fixes
only directions that those before it have left free.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._basis import dot
from .._mesh import adjugate
from .._space import CORNER, NormalMoments, Space, mean_normals, wall_normals
from .._tracing import is_known_zero, values_at
from .dirichlet import Dirichlet

Projectors = Float[Array, "nodes components components"]
NodalValues = Float[Array, "nodes components"]
# Gives all values on a boundary, from the directions that are free there and the values so far.
Profile = Callable[[Projectors, NodalValues], NodalValues]


class Prescribed(NamedTuple):
    """Values at some nodes of one space."""

    nodes: np.ndarray
    directions: Projectors  # onto those that are fixed
    values: NodalValues


def _onto(direction: Array, exists: Array) -> Array:
    squared = (direction**2).sum()
    exists &= squared > 0
    return exists * jnp.outer(direction, direction) / jnp.where(exists, squared, 1)


def crossing(free: Array, normal: Array) -> tuple[Array, Array]:
    """Return the free direction nearest to a normal, and whether it does cross that face."""
    direction = (free * normal[None]).sum(1)
    return direction, (direction**2).sum() > CORNER * (normal**2).sum()


def _free_along(free: Array, normal: Array, spread: Array) -> Array:
    """Leave free the tangents: those of a smooth boundary, that of an edge, or none at a corner."""
    free -= _onto(*crossing(free, normal))
    for _ in normal[1:]:
        rest = dot(free, dot(spread, free))
        free -= _onto(rest[jnp.diag(rest).argmax()], jnp.trace(rest) > CORNER)
    return free


def _free_across(free: Array, normal: Array) -> Array:
    """Leave free the way through a smooth boundary. At an edge the mean normal is short."""
    direction, crosses = crossing(free, normal)
    return _onto(direction, crosses & ((normal**2).sum() > 1 - CORNER))


def _solve_within(fixed: Array, matrix: Array, b: Array) -> Array:
    """Solve a small system within the range of the projector `fixed`."""
    eye, eps = np.eye(len(b), dtype=b.dtype), jnp.finfo(b.dtype).eps
    regular: Any = dot(fixed, dot(matrix, fixed)) + (eye - fixed) + eps * eye
    rows, determinant = adjugate(list(regular))
    return dot(fixed, dot(jnp.array(rows), dot(fixed, b))) / determinant


def _oblique_values(
    space: Space,
    conditions: Sequence[Dirichlet],
    nodes: np.ndarray,
    normals: Array,
    fixed: Projectors,
    values: NodalValues,
) -> NodalValues:
    """Set the newly `fixed` directions, by least squares over the faces that meet at each node."""
    topology, is_normal = space.mesh._topology, conditions[0].part == "normal"
    parts = [NormalMoments.of(space, topology.faces(each.name), nodes) for each in conditions]
    total = NormalMoments(*map(sum, zip(*parts, strict=True)))  # pyright: ignore
    # On a smooth boundary the node's own normal keeps the order of accuracy.
    is_smooth = (jnp.trace(total.spread(), 0, 1, 2) <= CORNER)[:, None]
    unit = normals / jnp.sqrt(jnp.where(is_smooth, (normals**2).sum(1, keepdims=True), 1))
    eye, matrix, b = np.eye(space.mesh.dim, dtype=values.dtype)[None], 0, 0
    for each, (weight, first, second) in zip(conditions, parts, strict=True):
        own, shape = space.boundary_nodes(each.name), () if is_normal else (space.mesh.dim,)
        label = f"The {each.part} value on {each.name!r}"
        given = values_at(each.value, space.positions(own), shape, label).astype(values.dtype)
        g = jnp.zeros((len(nodes), *shape), values.dtype).at[np.searchsorted(nodes, own)].set(given)
        first = jnp.where(is_smooth, weight[:, None] * unit, first)
        second = jnp.where(is_smooth[..., None], first[..., None] * unit[:, None], second)
        held = second if is_normal else weight[:, None, None] * eye - second
        matrix += held
        b += g[:, None] * first if is_normal else (held * g[:, None]).sum(2)
    b, weight = b - (matrix * values[:, None]).sum(2), total.weight[:, None]
    return values + jax.vmap(_solve_within)(fixed, matrix / weight[..., None], b / weight)


def _oblique(
    space: Space,
    conditions: Sequence[Dirichlet],
    nodes: np.ndarray,
    free: Projectors,
    values: NodalValues,
    meets_components: bool,
) -> tuple[Projectors, NodalValues]:
    """Impose conditions that all fix the normal component, or all the tangential part."""
    faces = space.mesh._topology.faces_of(each.name for each in conditions)
    if conditions[0].part == "normal":
        normals = wall_normals(space, faces, nodes).astype(values.dtype)
        spread = NormalMoments.of(space, faces, nodes).spread().astype(values.dtype)
        left = jax.vmap(_free_along)(free, normals, spread)
    else:
        normals = mean_normals(space, faces, nodes).astype(values.dtype)
        left = jax.vmap(_free_across)(free, normals)
    if not meets_components and all(is_known_zero(each.value) for each in conditions):
        return left, values
    return left, _oblique_values(space, conditions, nodes, normals, free - left, values)


def prescribe(
    space: Space,
    conditions: Sequence[Dirichlet],
    dtype: np.dtype,
    profiles: Mapping[str, Profile] | None = None,
) -> Prescribed:
    """Find what the conditions fix. The last plain value listed wins, and profiles meet at 0."""
    profiles, count = profiles or {}, math.prod(space._value_shape)
    listed = lambda names: np.concatenate([np.zeros(0, int), *map(space.boundary_nodes, names)])
    nodes = np.unique(listed([*(each.name for each in conditions), *profiles]))
    rows_of = functools.partial(np.searchsorted, nodes)
    is_free, values = np.ones((len(nodes), count), dtype), jnp.zeros((len(nodes), count), dtype)
    plain = [each for each in conditions if each.part not in ("normal", "tangential")]
    x = space.positions(nodes) if plain else values
    for each in plain:
        rows, shape, columns = (
            rows_of(space.boundary_nodes(each.name)),
            space._value_shape,
            slice(None),
        )
        if isinstance(each.part, int):
            shape, columns = (), each.part
        value = values_at(each.value, x[rows], shape, f"The condition on {each.name!r}")
        values = values.at[rows, columns].set(
            value.reshape(is_free[rows, columns].shape).astype(dtype)
        )
        is_free[rows, columns] = 0
    on_profiles, repeats = np.unique(listed(profiles), return_counts=True)
    is_free[rows_of(on_profiles[repeats > 1])] = 0
    eye = np.eye(count, dtype=dtype)[None]
    free = jnp.asarray(is_free[:, None] * eye)

    is_partial = any(isinstance(each.part, int) for each in plain)

    def impose(part: str, free: Projectors, values: NodalValues) -> tuple[Projectors, NodalValues]:
        if not (chosen := [each for each in conditions if each.part == part]):
            return free, values
        own = np.unique(listed(each.name for each in chosen))
        left, found = _oblique(
            space, chosen, own, free[rows_of(own)], values[rows_of(own)], is_partial
        )
        return free.at[rows_of(own)].set(left), values.at[rows_of(own)].set(found)

    free, values = impose("normal", free, values)
    for name, profile in profiles.items():
        rows = rows_of(space.boundary_nodes(name))
        free, values = free.at[rows].set(0), values.at[rows].set(profile(free[rows], values[rows]))
    free, values = impose("tangential", free, values)
    return Prescribed(nodes, jnp.subtract(eye, free), values)
