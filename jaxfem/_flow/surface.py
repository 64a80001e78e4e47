"""Integrals of the velocity's basis functions over boundary faces."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._basis.contraction import contract_all, tables
from .._basis.polynomials import gauss, nodes
from .._mesh.geometry import outward_normal
from .._space.space import Space


def normal_weights(
    space: Space, faces: np.ndarray
) -> tuple[Float[Array, "nodes dim"], Float[Array, " nodes"]]:
    """∫ z n and ∫ z over `faces`, for every scalar basis function z."""
    geometry = space.mesh.geometry(gauss(space.degree + 1), faces)
    assert geometry.faces is not None and space.cell_nodes is not None
    normals = jax.vmap(jax.vmap(outward_normal, 2, 1))(geometry.inverse)
    integrands = jnp.pad(normals, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    back = [matrix.T for matrix in tables(nodes(space.degree), geometry.points)]
    by_node = contract_all(back, integrands * geometry.weights[:, None], -1).swapaxes(1, 2)
    table = geometry.faces.select(space.cell_nodes, space.degree).ravel()
    sums = jax.ops.segment_sum(by_node.reshape(len(table), -1), table, space.num_extended)
    sums = space.condense(sums)
    return sums[:, :-1], sums[:, -1]
