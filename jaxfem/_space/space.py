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

from .._basis import Quadrature, checked_degree, select_rule
from .._checks import is_count
from .._devices import Devices
from .._mesh import Geometry, Layout, Mesh, Numbering, Probes
from .._summary import Facts, Summarised
from .._tracing import as_coefficient, checked_indices, float_array, values_at
from .modal import ModalBasis
from .nodal import NodalBasis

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
    _basis: NodalBasis | ModalBasis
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
        self._basis = (ModalBasis if discontinuous else NodalBasis).of(self.mesh, self.degree)

    @property
    def _devices(self) -> Devices:
        return self.mesh._devices

    @property
    def _nodal(self) -> NodalBasis:
        """The basis of a space that must be continuous."""
        if not isinstance(self._basis, NodalBasis):
            raise ValueError(
                "The unknowns of a discontinuous space are modes, with no positions and on no "
                "boundary."
            )
        return self._basis

    @property
    def _frames(self) -> Array | None:
        """The coordinates of each cell's modes, if the space is discontinuous."""
        return self._basis.frames if isinstance(self._basis, ModalBasis) else None

    @property
    def _numbering(self) -> Numbering:
        return self._nodal.numbering(self.mesh)

    @property
    def _layout(self) -> Layout:
        """Where a field has the nodes of `whole()`."""
        return self._basis.layout(self.mesh)

    def whole(self) -> "Space":
        """The same space, not split between devices. Every process must call this."""
        if not self._devices:
            return self
        return Space(self.mesh.whole(), self.degree, self.components, self.discontinuous)

    @property
    def _nodes_per_cell(self) -> int:
        return self._basis.per_cell(self.mesh)

    @property
    def num_nodes(self) -> int:
        """The length of a field's first axis. Hanging nodes do not count."""
        return self._basis.count(self.mesh)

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
        return self._nodal.positions(self.mesh, indices)

    def boundary_nodes(self, name: str) -> np.ndarray:
        """The nodes of a continuous space that lie on a boundary."""
        return self._numbering.nodes_on(self.mesh._topology.faces(name), self.mesh.dim, self.degree)

    def interpolate(self, f: Any) -> Array:
        """The field with the values `f(x)` at the nodes; if discontinuous, the L² projection."""
        return self._interpolated(f, "f")

    def _interpolated(self, f: Any, name: str) -> Array:
        at = functools.partial(values_at, as_coefficient(f), shape=self._value_shape, name=name)
        return self._basis.interpolate(self.mesh, at)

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
    primal = [space for space in spaces if not space.discontinuous] or spaces
    highest, is_mixed = max(space.degree for space in primal), not primal[0].discontinuous
    return tuple((s.discontinuous and is_mixed) or s.degree < highest for s in spaces)


@jax.jit
def _gather(space: Space, u: Array) -> Array:
    return space._basis.gather(space.mesh, u)


@jax.jit
def _scatter(space: Space, by_cell: Array) -> Array:
    return space._basis.scatter(space.mesh._topology.cells.masked(by_cell))


@jax.jit
def _at_probes(space: Space, u: Array, probes: Probes) -> Array:
    return probes._average(space._basis.at_hits(space.mesh, u, probes))


@jax.jit
def _at_points(space: Space, u: Array, geometry: Geometry) -> list[Array]:
    by_cell, x = space.gather(u), geometry.x.swapaxes(1, 2)
    return [array.astype(u.dtype) for array in (*space._basis.at_points(by_cell, geometry, x), x)]
