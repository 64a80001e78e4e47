"""From a field to its values at probes or quadrature points, and back."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._mesh.geometry import Geometry, interpolate
from .._mesh.mesh import Mesh
from .._mesh.probes import Probes
from .modes import modal_value

if TYPE_CHECKING:
    from .space import Space


def check_probes(probes: Probes, mesh: Mesh) -> None:
    if not isinstance(probes, Probes) or probes._forest != mesh._topology.forest:
        raise ValueError(
            "probes must come from `mesh.locate(points)` on this mesh, or on one that it is "
            "a transform of. After `refine`, locate the points again."
        )


@jax.jit
def at_probes(space: "Space", u: Array, probes: Probes) -> Array:
    rows = space.mesh._rows(probes._cells)
    if space._cell_nodes is not None:
        by_node = space._cell_nodes.pick(space._with_hanging(u), rows)
        return probes._average(probes._interpolate(by_node, space.degree))
    assert space._frames is not None
    hit = lambda by_cell: space._devices.pick(by_cell, rows)
    x = probes._interpolate(hit(space.mesh.nodes), space.mesh.degree)
    at_hits = jax.vmap(lambda modes, frame, x: modal_value(modes, frame, x, space.degree))
    values = at_hits(hit(space.gather(u)), hit(space._frames), x)
    return probes._average(values.astype(u.dtype))


@jax.jit
def at_points(space: "Space", u: Array, geometry: Geometry) -> list[Array]:
    """Values, gradients and positions, each (cells, points, ...)."""
    by_cell, x = space.gather(u), geometry.x.swapaxes(1, 2)
    if space._frames is not None:
        value = lambda c, frame, x: modal_value(c, frame, x, space.degree)
        everywhere = lambda f: jax.vmap(jax.vmap(f, (None, None, 0)))(by_cell, space._frames, x)
        values, gradients = everywhere(value), everywhere(jax.jacfwd(value, 2))
    else:
        at = lambda slope: interpolate(by_cell, space.degree, geometry.points, slope)
        inverse = geometry.inverse if space.components is None else geometry.inverse[:, None]
        terms = [at(r)[..., None, :] * inverse[..., r, :, :] for r in range(space.mesh.dim)]
        values, gradients = (jnp.moveaxis(a, -1, 1) for a in (at(None), sum(terms[1:], terms[0])))
    return [array.astype(u.dtype) for array in (values, gradients, x)]


@jax.jit
def project(space: "Space", x: Array, weights: Array, values: Array) -> Array:
    """Onto a discontinuous space, from values at the points `x` with these weights."""

    def in_cell(frame: Array, x: Array, weights: Array, values: Array) -> Array:
        identity = jnp.eye(space._nodes_per_cell, dtype=x.dtype)
        modes = jax.vmap(lambda x: modal_value(identity, frame, x, space.degree))(x)
        dot = lambda right: jnp.tensordot(modes.T * weights[None], right, 1, precision="highest")
        return jnp.linalg.solve(dot(modes), dot(values))

    # A batched LAPACK call can starve a small thread pool.
    in_part = lambda *arrays: jax.lax.map(lambda each: in_cell(*each), arrays)
    weights = space.mesh._topology.cells.filled(weights)
    return space.scatter(space._devices.map(in_part, space._frames, x, weights, values))
