"""These prolongations change the polynomial degree on one mesh, as in p-multigrid."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from .._basis import contract_all, gauss, lagrange, lattice, nodes, tables, tensor_values
from .._mesh import corner_nodes, place_nodes
from .._space import Lookup, Space, SparseMap, mode_orders


class DegreeTransfer(eqx.Module):
    """This prolongation raises a continuous field's degree, by sum factorisation."""

    coarse: Space
    owners: Array  # for each fine node, its place among the nodes of all cells
    degree: int = eqx.field(static=True)

    def __call__(self, u: Array, magnitudes: bool = False) -> Array:
        """Prolong `u`. With `magnitudes`, use the absolute values of the matrix's entries."""
        space = self.coarse
        chain = tables(nodes(space.degree), [nodes(self.degree)] * space.mesh.dim)
        chain = [abs(matrix) for matrix in chain] if magnitudes else chain

        def in_part(by_cell: Array, owners: Array) -> Array:
            by_node = contract_all(chain, jnp.moveaxis(by_cell, 0, -1), 0)
            cells, within = jnp.divmod(owners, len(by_node))
            return by_node[within, ..., cells]

        fine = space._devices.map(in_part, space.gather(u), self.owners)
        _, layout = place_nodes(space.mesh._topology.forest, self.degree, space._devices)
        return layout.masked(fine)


class Projection(eqx.Module):
    """This prolongation from the vertices fits a discontinuous space's modes, cell by cell."""

    vertices: Space
    matrices: Float[Array, "cells modes corners"]

    def __init__(self, space: Space):
        mesh, rule = space.mesh, gauss(space.degree + space.mesh.degree + 1)
        xi = np.array(rule.points)[lattice(*[len(rule.points)] * mesh.dim)]
        corners = jnp.asarray(tensor_values(1, xi), mesh.nodes.dtype)
        at_points = lambda x: jnp.broadcast_to(corners, (len(x), *corners.shape))
        self.vertices = Space(mesh, 1)
        modes = space._basis.interpolate(mesh, at_points)
        self.matrices = jax.lax.stop_gradient(modes.reshape(mesh._num_rows, -1, 2**mesh.dim))

    def __matmul__(self, u: Array) -> Array:
        by_cell = self.vertices._basis.gather(self.vertices.mesh, u)
        modes = (self.matrices.astype(u.dtype)[..., None] * by_cell[:, None]).sum(2)
        return modes.reshape(-1, u.shape[1])


def from_vertices(space: Space) -> SparseMap:
    """Return the prolongation from the nodes of degree 1 to the space's own nodes, or modes."""
    dim, coarse = space.mesh.dim, Space(space.mesh, 1)._numbering
    if space.discontinuous:
        owners, index = np.arange(space.num_nodes), mode_orders(dim, space.degree)
        line = np.pad([[0.5, 0.5], [-0.5, 0.5]], ((0, space.degree), (0, 0)))
    else:
        owners = space._numbering.owners[: space.num_nodes]
        index = lattice(*[space.degree + 1] * dim)
        line = lagrange(nodes(1), nodes(space.degree))
    table = scipy.sparse.csr_array(line[index[:, None], lattice(*[2] * dim)].prod(2))
    cells, within = np.divmod(owners, len(index))
    rows = table[within]
    columns = coarse.cell_nodes[cells.repeat(np.diff(rows.indptr)), rows.indices]
    shape = len(owners), len(coarse.owners)
    matrix = scipy.sparse.csr_array((rows.data, columns, rows.indptr), shape)
    return SparseMap.of(matrix @ coarse.extension, space._devices)


def at_vertices(space: Space) -> Lookup:
    """Return the injection, which picks a continuous space's values at the nodes of degree 1."""
    coarse, corners = Space(space.mesh, 1)._numbering, corner_nodes(space.mesh.dim, space.degree)
    numbers = space._numbering.cell_nodes[:, corners].ravel()[coarse.owners[: coarse.count]]
    # Padding may lie at a hanging node.
    return Lookup.of(np.minimum(numbers, space.num_nodes), space.num_nodes, space._devices)
