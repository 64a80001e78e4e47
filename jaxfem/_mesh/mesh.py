"""A mesh: cells whose shapes are arrays, over a topology that is static."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._basis.polynomials import Rule, checked_degree, gauss, nodes
from .._tracing import is_concrete, on_device
from .forest import Descent, Forest, side_nodes
from .geometry import Faces, Geometry, interpolate, tabulate
from .numbering import child_tables, number_nodes
from .probes import Probes, locate
from .validity import nan_where_tangled, orientations, reject_tangled

Predicate = Callable[[Array], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Topology:
    """The cells' connections and the boundaries' names. Hashed by identity."""

    forest: Forest
    boundaries: dict[str, np.ndarray] = dataclasses.field(repr=False)  # as cell * sides + side

    def __repr__(self) -> str:
        return f"Topology({self.forest.num_cells} cells, boundaries={list(self.boundaries)})"

    @property
    def outer_faces(self) -> np.ndarray:
        return np.flatnonzero(self.forest.outer)

    def faces(self, name: str) -> np.ndarray:
        if name not in self.boundaries:
            known = ", ".join(map(repr, self.boundaries)) or "none; see mesh.name_boundary"
            raise ValueError(f"Unknown boundary {name!r}. The mesh's boundaries are: {known}.")
        return self.boundaries[name]

    def ordered(self, names: Collection[str]) -> list[str]:
        """These names, which must exist, in the mesh's own order."""
        for name in names:
            self.faces(name)
        return [name for name in self.boundaries if name in names]

    def refine(self, marked: np.ndarray) -> tuple["Topology", Descent]:
        forest, descent = self.forest.refine(marked)
        touches = side_nodes(forest.dim, 1).T[descent.child] | (descent.child < 0)[:, None]

        def inherited(faces: np.ndarray) -> np.ndarray:
            mask = np.zeros(self.forest.outer.shape, bool)
            mask.flat[faces] = True
            return np.flatnonzero(mask[descent.source] & touches)

        boundaries = {name: inherited(faces) for name, faces in self.boundaries.items()}
        return Topology(forest, boundaries), descent


class Mesh(eqx.Module):
    """Lines, quadrilaterals or hexahedra, straight or curved, with named boundaries.

    `nodes` holds each cell's own Gauss–Lobatto nodes, of `degree`, x fastest.
    """

    nodes: Float[Array, "cells nodes dim"]
    degree: int = eqx.field(static=True)
    topology: Topology = eqx.field(static=True)

    @property
    def dim(self) -> int:
        return self.topology.forest.dim

    @property
    def num_cells(self) -> int:
        return self.topology.forest.num_cells

    @property
    def boundary_names(self) -> tuple[str, ...]:
        return tuple(self.topology.boundaries)

    def geometry(self, rule: Rule, faces: np.ndarray | None = None) -> Geometry:
        """Positions, Jacobians and weights at the points of all cells, or of some faces."""
        return tabulate(
            self.nodes, self.degree, rule, None if faces is None else Faces(faces, self.dim)
        )

    def volume(self) -> Float[Array, ""]:
        return self.geometry(gauss((self.dim * self.degree + 1) // 2)).weights.sum()

    def area(self, name: str) -> Float[Array, ""]:
        """The measure of a boundary: a length in 2D."""
        return self.geometry(gauss(2 * self.degree + 2), self.topology.faces(name)).weights.sum()

    def centres(self) -> Float[Array, "cells dim"]:
        """The cells' centres, in the order that `PerCell` uses."""
        return self.geometry(gauss(1)).x[..., 0]

    def nodes_of_degree(self, degree: int) -> Float[Array, "cells nodes dim"]:
        return self.nodes if degree == self.degree else _resample(self.nodes, self.degree, degree)

    def refine(self, where: Predicate | None = None) -> "Mesh":
        """Split all cells, or those whose centre satisfies `where(x)`, leaving hanging nodes.

        More cells are split where needed, so that cells which touch differ by one level at most.
        """
        if where is None:
            marked = np.ones(self.num_cells, bool)
        else:
            marked = self._select(where, self.centres, "refine(where)")
        topology, descent = self.topology.refine(marked)
        return Mesh(_descend(self.nodes, descent, self.degree), self.degree, topology)

    def transform(self, f: Callable[[Array], ArrayLike], degree: int | None = None) -> "Mesh":
        """Move the geometry's nodes, of `degree` (by default the present one), to `f(x)`."""
        degree = self.degree if degree is None else checked_degree(degree)
        moved = jax.vmap(jax.vmap(lambda x: jnp.asarray(f(x))))(self.nodes_of_degree(degree))
        if moved.shape[2:] != (self.dim,):
            raise ValueError(
                f"f must return a point of shape ({self.dim},), not {moved.shape[2:]}."
            )
        moved = _close_gaps(moved, self.topology.forest, degree)
        if not is_concrete(moved):
            return Mesh(nan_where_tangled(moved, degree), degree, self.topology)
        signs = orientations(np.asarray(moved), degree)
        tangled = signs != (1 if signs.sum() >= 0 else -1)
        reject_tangled(tangled, np.asarray(moved), "Move the nodes less, or refine the mesh first.")
        return Mesh(moved, degree, self.topology)

    def name_boundary(self, name: str, where: Predicate) -> "Mesh":
        """Give `name` to the boundary faces whose centres satisfy `where(x)`."""
        known = ", ".join(map(repr, self.boundary_names)) or "none"
        if name in self.boundary_names:
            raise ValueError(
                f"The mesh already has a boundary {name!r}. Its boundaries are: {known}."
            )
        outer = self.topology.outer_faces
        faces = outer[self._select(where, lambda: self.face_centres(outer), "name_boundary")]
        if not len(faces):
            raise ValueError(
                f"No boundary face has a centre that satisfies `where` for {name!r}. "
                f"The mesh's boundaries are: {known}."
            )
        topology = Topology(self.topology.forest, {**self.topology.boundaries, name: faces})
        return Mesh(self.nodes, self.degree, topology)

    def face_centres(self, faces: np.ndarray) -> Float[Array, "faces dim"]:
        return self.geometry(gauss(1), faces).x[..., 0]

    def locate(self, points: ArrayLike, outside: Literal["raise", "nan"] = "raise") -> Probes:
        """Probes at `points` (count, dim). They stay fixed in their cells under `transform`."""
        if outside not in ("raise", "nan"):
            raise ValueError(f"outside must be 'raise' or 'nan', not {outside!r}.")
        _need_concrete((self, points), "locate")
        x = np.asarray(points, float)
        if x.ndim != 2 or x.shape[1] != self.dim:
            raise ValueError(f"points must have shape (count, {self.dim}), not {x.shape}.")
        if not np.isfinite(x).all():
            raise ValueError(
                f"Point {np.isfinite(x).all(1).argmin()} has a NaN or infinite coordinate."
            )
        return locate(self.topology.forest, np.asarray(self.nodes), self.degree, x, outside)

    def _select(self, where: Predicate, places: Callable[[], Array], caller: str) -> np.ndarray:
        _need_concrete(self, caller)
        with jax.ensure_compile_time_eval():
            x = places()
            try:
                chosen = np.asarray(jax.vmap(lambda x: jnp.asarray(where(x)))(x))
            except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
                chosen = np.array([where(point) for point in np.asarray(x)])  # `and`, NumPy, math
        if chosen.shape != (len(x),) or chosen.dtype != bool:
            raise ValueError(
                f"`where` must return one boolean, not {chosen.dtype} of shape {chosen.shape[1:]}."
            )
        return chosen


def _need_concrete(values: Any, caller: str) -> None:
    if not is_concrete(values):
        raise ValueError(
            f"{caller} needs concrete coordinates, not traced ones. Call it outside jit and grad, "
            "before any traced transform; its result moves with the mesh."
        )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _resample(cell_nodes: Array, degree: int, target: int) -> Array:
    return interpolate(cell_nodes, degree, (nodes(target),) * cell_nodes.shape[-1]).swapaxes(1, 2)


@functools.partial(jax.jit, static_argnums=2)
def _descend(cell_nodes: Array, descent: Descent, degree: int) -> Array:
    """Restrict each cell's polynomial map to its children."""
    dim, count = cell_nodes.shape[-1], len(descent.source)
    result = cell_nodes[descent.source]
    halves = jnp.asarray(child_tables(degree), cell_nodes.dtype)
    for axis in range(dim):
        table = halves[jnp.where(descent.child < 0, 2, descent.child >> axis & 1)]
        lines = result.reshape(count, -1, degree + 1, (degree + 1) ** axis * dim)
        result = (table[:, None, :, :, None] * lines[:, :, None]).sum(3)
    return result.reshape(count, -1, dim)


def _close_gaps(cell_nodes: Array, forest: Forest, degree: int) -> Array:
    """Put hanging nodes back on the faces of their coarser neighbours."""
    if all(split.all() for split in forest.split[:-1]):
        return cell_nodes
    numbering = number_nodes(forest, degree, periodic=False)
    matrix = numbering.extension.tocoo()
    owned = cell_nodes.reshape(-1, forest.dim)[on_device(numbering.owners[matrix.col])]
    terms = on_device(matrix.data[:, None].astype(owned.dtype)) * owned
    return jax.ops.segment_sum(terms, on_device(matrix.row), len(numbering.owners))[
        numbering.cell_nodes
    ]
