"""Move a field to a space of another degree, or on another mesh."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._basis import nodes
from .._mesh import interpolate
from .._space import Space, mode_orders
from .coefficients import Field


@eqx.filter_jit
def _to_degree(source: Space, u: Array, target: Space) -> Array:
    by_cell, dim = source.gather(u), source.mesh.dim
    if source.discontinuous:
        ours, theirs = (mode_orders(dim, each.degree) for each in (source, target))
        is_same = (theirs[:, None] == ours[None]).all(2).astype(u.dtype)
        modes = jnp.einsum("nm,cm...->cn...", is_same, by_cell, precision="highest")
        return target.scatter(modes)
    values = interpolate(by_cell, source.degree, (nodes(target.degree),) * dim)
    flat = jnp.moveaxis(values, -1, 1).reshape(-1, *source._value_shape)
    owners = target._devices.split(target._nodal.owners(target.mesh))
    return target._layout.masked(target._devices.map(lambda u, rows: u[rows], flat, owners))


def moved(field: Field, space: Space, name: str) -> Array:
    """Interpolate a field in a space of its own kind. On the same cells, it moves with them."""
    source, u = field.space, field.array
    if (source.components, source.discontinuous) != (space.components, space.discontinuous):
        return space._checked(u, name)
    is_alike = source.mesh._topology.forest == space.mesh._topology.forest
    if is_alike and source._devices == space._devices:
        return u if source.degree == space.degree else _to_degree(source, u, space)
    if source.mesh.dim != space.mesh.dim:
        raise ValueError(f"{name} is in {source.mesh.dim}D, but the mesh is in {space.mesh.dim}D.")

    def values_at(x: Array) -> Array:
        # Padding and curved walls may lie outside. A start need not be exact there.
        values = source.evaluate(u, source.mesh.locate(x.reshape(-1, x.shape[-1]), "nan"))
        return jnp.nan_to_num(values).reshape(*x.shape[:-1], *values.shape[1:])

    return space._basis.interpolate(space.mesh, values_at).astype(u.dtype)
