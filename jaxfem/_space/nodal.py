"""The basis of a continuous space: Lagrange polynomials on nodes that cells share."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._basis import nodes
from .._devices import Devices
from .._mesh import Geometry, Layout, Mesh, Numbering, Probes, interpolate, place_nodes
from .._tracing import on_device
from .lookup import Lookup
from .sparse import SparseMap


class NodalBasis(eqx.Module):
    """The unknowns are the values at the nodes, but for hanging ones, which follow from them."""

    cell_nodes: Lookup  # into a field that is joined with its values at hanging nodes
    hanging: SparseMap | None
    degree: int = eqx.field(static=True)

    @classmethod
    def of(cls, mesh: Mesh, degree: int) -> "NodalBasis":
        forest, devices = mesh._topology.forest, mesh._devices
        derive = lambda: _connections(place_nodes(forest, degree, devices)[0], devices)
        cell_nodes, hanging = devices.split(forest.cached((cls, degree, devices), derive))
        return cls(cell_nodes, hanging, degree)

    def numbering(self, mesh: Mesh) -> Numbering:
        return place_nodes(mesh._topology.forest, self.degree, mesh._devices)[0]

    def layout(self, mesh: Mesh) -> Layout:
        return place_nodes(mesh._topology.forest, self.degree, mesh._devices)[1]

    def per_cell(self, mesh: Mesh) -> int:
        return (self.degree + 1) ** mesh.dim

    def count(self, mesh: Mesh) -> int:
        return self.numbering(mesh).count

    def with_hanging(self, u: Array) -> Array:
        """Append the values at hanging nodes."""
        return u if self.hanging is None else self.cell_nodes.devices.joined([u, self.hanging @ u])

    def apart(self, joined: Array) -> Sequence[Array]:
        """Split off the rows of hanging nodes, if there are any, from those of the unknowns."""
        hanging, devices = self.hanging, self.cell_nodes.devices
        return [joined] if hanging is None else devices.parted(joined, hanging.shape[::-1])

    def condense(self, joined: Array, squared: bool = False) -> Array:
        """Apply the transpose of `with_hanging`, or of that with its weights squared."""
        if self.hanging is None:
            return joined
        free, tied = self.apart(joined)
        return free + (self.hanging.squared() if squared else self.hanging).T @ tied

    def gather(self, mesh: Mesh, u: Array) -> Array:
        return self.cell_nodes.take(self.with_hanging(u))

    def scatter(self, by_cell: Array) -> Array:
        return self.condense(self.cell_nodes.add(by_cell))

    def at_hits(self, mesh: Mesh, u: Array, probes: Probes) -> Array:
        """Evaluate a field at each probe, once for every cell that holds it."""
        rows = mesh._rows(probes._cells)
        return probes._interpolate(self.cell_nodes.pick(self.with_hanging(u), rows), self.degree)

    def at_points(self, by_cell: Array, geometry: Geometry, x: Array) -> tuple[Array, Array]:
        """Return the values and gradients of a gathered field, each (cells, points, ...)."""
        at = lambda slope: interpolate(by_cell, self.degree, geometry.points, slope)
        inverse = geometry.inverse if by_cell.ndim == 2 else geometry.inverse[:, None]
        terms = [at(r)[..., None, :] * inverse[..., r, :, :] for r in range(len(geometry.points))]
        return jnp.moveaxis(at(None), -1, 1), jnp.moveaxis(sum(terms[1:], terms[0]), -1, 1)

    def interpolate(self, mesh: Mesh, values_at: Callable[[Array], Array]) -> Array:
        return self.layout(mesh).masked(values_at(self.positions(mesh, None)))

    def positions(self, mesh: Mesh, indices: np.ndarray | None) -> Float[Array, "nodes dim"]:
        mesh._check_precision()
        if indices is None:
            return _all_positions(mesh, self.degree, mesh._devices.split(self.owners(mesh)))
        cells, within = np.divmod(self.numbering(mesh).owners[indices], self.per_cell(mesh))
        cells, rank = np.unique(cells, return_inverse=True)
        return _positions(mesh, self.degree, *map(on_device, (cells, rank, within)))

    def owners(self, mesh: Mesh) -> np.ndarray:
        """Return for each node one of its places among the nodes of its own part's cells."""
        places = mesh._topology.cells.width * self.per_cell(mesh)
        return self.numbering(mesh).owners[: self.count(mesh)] % places


def _connections(numbering: Numbering, devices: Devices) -> tuple[Lookup, SparseMap | None]:
    sizes = numbering.count, len(numbering.hanging.indptr) - 1
    table = Lookup.of(devices.joined_rows(numbering.cell_nodes, sizes), sum(sizes), devices)
    return table, SparseMap.of(numbering.hanging, devices) if numbering.hanging.nnz else None


@eqx.filter_jit
def _positions(mesh: Mesh, degree: int, cells: Array, rank: Array, within: Array) -> Array:
    x = interpolate(mesh._devices.pick(mesh.nodes, cells), mesh.degree, (nodes(degree),) * mesh.dim)
    return x[rank, :, within]


@eqx.filter_jit
def _all_positions(mesh: Mesh, degree: int, owners: Array) -> Array:
    by_node = jax.lax.collapse(mesh._nodes_of_degree(degree), 0, 2)
    return mesh._devices.map(lambda x, owners: x[owners], by_node, owners)
