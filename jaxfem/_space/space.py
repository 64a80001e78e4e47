"""A finite element space on a mesh."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from .._basis import Quadrature, checked_degree, gauss, nodes, select_rule
from .._checks import is_count
from .._devices import Devices
from .._mesh import Geometry, Layout, Mesh, Numbering, Probes, interpolate, place_nodes
from .._summary import Facts, Summarised
from .._tracing import as_coefficient, checked_indices, float_array, on_device, values_at
from .evaluation import modal_at_points, nodal_at_points, project
from .lookup import Lookup
from .modes import cell_frames, modal_value, mode_orders
from .sparse import SparseMap

T = TypeVar("T")


class Space(Summarised):
    """Continuous Q_k on Gauss–Lobatto nodes, or discontinuous P_k; scalar without `components`.

    A field is an array of shape `space.shape`. In a discontinuous space its "nodes" are the
    coefficients of each cell's polynomial, cell after cell, the constant first.

    With `devices`, the mesh and every field are split between them, and a field may hold some
    rows of padding, which are zero and have no effect.

    Attributes:
        mesh: The mesh, split like the fields.
        degree: The polynomials' degree k.
        components: The length of a field's value at a point, or None for a number.
        discontinuous: Whether each cell has a polynomial of its own.
    """

    mesh: Mesh
    _cell_nodes: Lookup | None  # into a field that is joined with its values at hanging nodes
    _hanging: SparseMap | None
    _frames: Float[Array, "cells dim+1 dim"] | None
    degree: int = eqx.field(static=True)
    components: int | None = eqx.field(static=True)
    discontinuous: bool = eqx.field(static=True)

    def __init__(
        self,
        mesh: Mesh,
        degree: int,
        components: int | None = None,
        discontinuous: bool = False,
        devices: Sequence[Any] | None = None,
    ):
        if not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a Mesh, not {type(mesh).__name__}.")
        if components is not None and not is_count(components, 1):
            raise ValueError(f"components must be None or a positive integer, not {components!r}.")
        mesh._check_precision()
        self.degree = checked_degree(degree, 0 if discontinuous else 1)
        self.mesh = mesh._on(Devices.of(devices) or mesh._devices)
        self.components, self.discontinuous = components, bool(discontinuous)
        self._cell_nodes = self._hanging = self._frames = None
        if discontinuous:
            self._frames = cell_frames(self.mesh)
        else:
            self._cell_nodes, self._hanging = self._devices.split(self._cached(_connections))

    @property
    def _devices(self) -> Devices:
        return self.mesh._devices

    @property
    def _numbering(self) -> Numbering:
        return place_nodes(self.mesh._topology.forest, self.degree, self._devices)[0]

    @property
    def _layout(self) -> Layout:
        """Where a field has the nodes of `whole()`."""
        if self.discontinuous:
            return self._cached(_mode_layout)
        return place_nodes(self.mesh._topology.forest, self.degree, self._devices)[1]

    def whole(self) -> "Space":
        """The same space, not split between devices. Every process must call this."""
        if not self._devices:
            return self
        return Space(self.mesh.whole(), self.degree, self.components, self.discontinuous)

    @property
    def _nodes_per_cell(self) -> int:
        if self.discontinuous:
            return len(mode_orders(self.mesh.dim, self.degree))
        return (self.degree + 1) ** self.mesh.dim

    @property
    def num_nodes(self) -> int:
        """The length of a field's first axis. Hanging nodes do not count."""
        if self.discontinuous:
            return self.mesh._num_rows * self._nodes_per_cell
        return self._numbering.count

    @property
    def _value_shape(self) -> tuple[int, ...]:
        return () if self.components is None else (self.components,)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a field."""
        return self.num_nodes, *self._value_shape

    @property
    def local_shape(self) -> tuple[int, ...]:
        """The shape of a gathered field."""
        return self.mesh._num_rows, self._nodes_per_cell, *self._value_shape

    @property
    def size(self) -> int:
        """The number of entries in a field."""
        return math.prod(self.shape)

    def _facts(self) -> Facts:
        return {
            "degree": self.degree,
            "components": self.components,
            "discontinuous": self.discontinuous or None,
            "num_nodes": self.num_nodes,
            "devices": self._devices.count if self._devices else None,
            "mesh": self.mesh,
        }

    def _cached(self, derive: Callable[["Space"], T]) -> T:
        """Compute `derive(self)` once. It may depend only on the topology and the kind of space."""
        key = derive, self.degree, self.components, self.discontinuous, self._devices
        return self.mesh._topology.forest.cached(key, lambda: derive(self))

    def _checked(self, u: ArrayLike, name: str = "u", local: bool = False) -> Array:
        if isinstance(u, eqx.Module):
            raise TypeError(
                f"{name} must be an array, such as a solution's `.value`, not a {type(u).__name__}."
            )
        u, expected = float_array(u), self.local_shape if local else self.shape
        if u.shape != expected:
            raise ValueError(f"{name} must have the space's shape {expected}, not {u.shape}.")
        return u

    def _with_hanging(self, u: Array) -> Array:
        """Append the values at hanging nodes, which follow from the unknowns."""
        return u if self._hanging is None else self._devices.joined([u, self._hanging @ u])

    def _apart(self, joined: Array) -> Sequence[Array]:
        """Split off the rows of hanging nodes, if there are any, from those of the unknowns."""
        hanging = self._hanging
        return [joined] if hanging is None else self._devices.parted(joined, hanging.shape[::-1])

    def _condense(self, joined: Array, squared: bool = False) -> Array:
        """Apply the transpose of `_with_hanging`, or of that with its weights squared."""
        if self._hanging is None:
            return joined
        free, tied = self._apart(joined)
        return free + (self._hanging.squared() if squared else self._hanging).T @ tied

    def gather(self, u: ArrayLike) -> Float[Array, "cells nodes ..."]:
        """Each cell's own copy of its nodal values, x fastest."""
        return _gather(self, self._checked(u))

    def scatter(self, by_cell: ArrayLike) -> Array:
        """The transpose of `gather`: sum the cells' contributions to each node."""
        return _scatter(self, self._checked(by_cell, "by_cell", local=True))

    def _ones(self, dtype: Any) -> Array:
        """Return the scalar field that is 1 everywhere."""
        step = self._nodes_per_cell if self.discontinuous else 1
        return self._layout.masked((jnp.arange(self.num_nodes) % step == 0).astype(dtype))

    def positions(self, indices: np.ndarray | None = None) -> Float[Array, "nodes dim"]:
        """Where the nodes of a continuous space are: all of them, or some."""
        if self.discontinuous:
            raise ValueError("The unknowns of a discontinuous space are modes, with no positions.")
        self.mesh._check_precision()
        if indices is None:
            return _all_positions(self.mesh, self.degree, self._devices.split(self._owners()))
        cells, within = np.divmod(self._numbering.owners[indices], self._nodes_per_cell)
        cells, rank = np.unique(cells, return_inverse=True)
        return _positions(self.mesh, self.degree, *map(on_device, (cells, rank, within)))

    def _owners(self) -> np.ndarray:
        """Return for each node one of its places among the nodes of its own part's cells."""
        places = self.mesh._topology.cells.width * self._nodes_per_cell
        return self._numbering.owners[: self.num_nodes] % places

    def boundary_nodes(self, name: str) -> np.ndarray:
        """The nodes of a continuous space that lie on a boundary."""
        if self.discontinuous:
            raise ValueError("The unknowns of a discontinuous space are modes, on no boundary.")
        return self._numbering.nodes_on(self.mesh._topology.faces(name), self.mesh.dim, self.degree)

    def interpolate(self, f: Any) -> Array:
        """The field with the values `f(x)` at the nodes; if discontinuous, the L² projection."""
        return self._interpolated(f, "f")

    def _interpolated(self, f: Any, name: str) -> Array:
        if self._frames is None:
            values = values_at(as_coefficient(f), self.positions(), self._value_shape, name)
            return self._layout.masked(values)
        geometry = self.mesh._geometry(gauss(self.degree + self.mesh.degree + 1))
        x = geometry.x.swapaxes(1, 2)
        values = values_at(as_coefficient(f), x, self._value_shape, name)
        return _project(self, x, geometry.weights, values)

    def evaluate(self, u: ArrayLike, probes: Probes) -> Array:
        """The field at probes from `mesh.locate`. Between cells it is the mean of them all."""
        self.mesh._check_probes(probes)
        return _at_probes(self, self._checked(u), probes)

    def integrate(
        self,
        integrand: Callable[[Array, Array, Array], PyTree],
        u: ArrayLike,
        *,
        quadrature: Quadrature | None = None,
    ) -> PyTree:
        """∫ integrand(u, grad_u, x), by default with degree + 2 Gauss points a direction."""
        rule = select_rule(self.degree + 2 if quadrature is None else quadrature, self.degree)
        geometry = self.mesh._geometry(rule)

        def total(values: Array) -> Array:
            weights = geometry.weights.astype(values.dtype)
            return jnp.tensordot(weights, values, 2, precision="highest")

        return jax.tree.map(total, self._sample(integrand, u, geometry))

    def _sample(
        self, function: Callable[[Array, Array, Array], PyTree], u: ArrayLike, geometry: Geometry
    ) -> PyTree:
        """Evaluate `function(u, grad_u, x)` at the points of `geometry`: (cells, points, ...)."""

        @checked_indices(self.mesh.dim)
        def at_point(*arguments: Array) -> PyTree:
            return jax.tree.map(float_array, function(*arguments))

        return jax.vmap(jax.vmap(at_point))(*_at_points(self, self._checked(u), geometry))


def multipliers(spaces: Sequence[Space]) -> tuple[bool, ...]:
    """Return for each space whether it may hold Lagrange multipliers, such as a pressure."""
    highest = max((space.degree for space in spaces if not space.discontinuous), default=0)
    return tuple(space.discontinuous or space.degree < highest for space in spaces)


def _connections(space: Space) -> tuple[Lookup, SparseMap | None]:
    numbering, devices = space._numbering, space._devices
    sizes = numbering.count, len(numbering.hanging.indptr) - 1
    table = Lookup.of(devices.joined_rows(numbering.cell_nodes, sizes), sum(sizes), devices)
    return table, SparseMap.of(numbering.hanging, devices) if numbering.hanging.nnz else None


def _mode_layout(space: Space) -> Layout:
    if not space._devices:
        return Layout.whole(space.num_nodes)
    return Layout(space._devices, space.mesh._topology.cells.parts.repeat(space._nodes_per_cell))


@jax.jit
def _gather(space: Space, u: Array) -> Array:
    if space._cell_nodes is None:
        return space.mesh._topology.cells.filled(u.reshape(space.local_shape))
    return space._cell_nodes.take(space._with_hanging(u))


@jax.jit
def _scatter(space: Space, by_cell: Array) -> Array:
    by_cell = space.mesh._topology.cells.masked(by_cell)
    if space._cell_nodes is None:
        return by_cell.reshape(space.shape)
    return space._condense(space._cell_nodes.add(by_cell))


@jax.jit
def _at_probes(space: Space, u: Array, probes: Probes) -> Array:
    rows = space.mesh._rows(probes._cells)
    if space._cell_nodes is not None:
        by_node = space._cell_nodes.pick(space._with_hanging(u), rows)
        return probes._average(probes._interpolate(by_node, space.degree))
    hit = lambda by_cell: space._devices.pick(by_cell, rows)
    x = probes._interpolate(hit(space.mesh.nodes), space.mesh.degree)
    at_hits = jax.vmap(lambda modes, frame, x: modal_value(modes, frame, x, space.degree))
    return probes._average(at_hits(hit(space.gather(u)), hit(space._frames), x).astype(u.dtype))


@jax.jit
def _at_points(space: Space, u: Array, geometry: Geometry) -> list[Array]:
    by_cell, x = space.gather(u), geometry.x.swapaxes(1, 2)
    if space._frames is None:
        values, gradients = nodal_at_points(by_cell, space.degree, geometry)
    else:
        values, gradients = modal_at_points(by_cell, space._frames, space.degree, x)
    return [array.astype(u.dtype) for array in (values, gradients, x)]


@jax.jit
def _project(space: Space, x: Array, weights: Array, values: Array) -> Array:
    in_part = functools.partial(project, space.degree)
    weights = space.mesh._topology.cells.filled(weights)
    return space.scatter(space._devices.map(in_part, space._frames, x, weights, values))


@eqx.filter_jit
def _positions(mesh: Mesh, degree: int, cells: Array, rank: Array, within: Array) -> Array:
    x = interpolate(mesh._devices.pick(mesh.nodes, cells), mesh.degree, (nodes(degree),) * mesh.dim)
    return x[rank, :, within]


@eqx.filter_jit
def _all_positions(mesh: Mesh, degree: int, owners: Array) -> Array:
    by_node = jax.lax.collapse(mesh._nodes_of_degree(degree), 0, 2)
    return mesh._devices.map(lambda x, owners: x[owners], by_node, owners)
