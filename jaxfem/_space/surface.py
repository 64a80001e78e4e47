"""Boundary faces: their nodes, their normals, and integrals of basis functions over them."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._basis import contract_all, gauss, nodes, tables
from .._devices import on_host
from .._mesh import Geometry, Mesh, corner_nodes, negligible_radius, on_faces, outward_normal
from .._tracing import is_concrete
from .lookup import Lookup
from .space import Space

# The variance of the normals of two faces that meet at 35°. From there on they make a corner.
CORNER = math.sin(math.radians(35 / 2)) ** 2
_CURVED = 1e-4  # the relative error of a boundary whose cells follow its curve
_FLAT = 1e-3  # how far a flat boundary may leave its plane, relative to its size


def face_nodes(mesh: Mesh, faces: np.ndarray) -> Any:
    """Return the geometry's nodes (faces, nodes, dim), on the host if the mesh is concrete."""
    if is_concrete(mesh):
        return on_faces(on_host(mesh.nodes), faces, mesh.dim, mesh.degree)
    cells, sides = np.divmod(faces, 2 * mesh.dim)
    renumbered = np.arange(len(faces)) * 2 * mesh.dim + sides
    return on_faces(mesh._devices.pick(mesh.nodes, cells), renumbered, mesh.dim, mesh.degree)


def is_bent(mesh: Mesh, faces: np.ndarray) -> Any:
    """Return whether the faces leave their plane: what their longest directions do not span."""
    x = face_nodes(mesh, faces).reshape(-1, mesh.dim)
    x = x if is_concrete(x) else jax.lax.stop_gradient(x)
    rest = (x - x[:1]) / abs(x - x[:1]).max()
    for _ in range(mesh.dim - 1):
        far = rest[(rest**2).sum(1).argmax()][None]
        rest = rest - (rest * far).sum(1, keepdims=True) * far / (far**2).sum()
    return abs(rest).max() > _FLAT


def face_geometry(space: Space, faces: np.ndarray, points: int | None = None) -> Geometry:
    """Tabulate some faces at Gauss points: by default the space's degree + 1 in each direction."""
    return space.mesh._geometry(gauss(points or space.degree + 1), faces)


def _plane_geometry(space: Space, faces: np.ndarray) -> Geometry:
    return space.mesh._plane()._geometry(gauss(space.degree + 1), faces)


def face_normals(geometry: Geometry) -> Float[Array, "faces dim points"]:
    return jax.vmap(jax.vmap(outward_normal, 2, 1))(geometry.inverse)


def _sums(space: Space, geometry: Geometry, weights: Array, values: Array) -> tuple[Array, Array]:
    """Sum weights · z · values, and weights · z, over the points for each basis function z."""
    assert geometry.faces is not None
    integrands = jnp.pad(values, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    back = [matrix.T for matrix in tables(nodes(space.degree), geometry.points)]
    by_node = contract_all(back, integrands * weights[:, None], -1).swapaxes(1, 2)
    basis = space._nodal
    table = geometry.faces.select(basis.cell_nodes.table, space.degree)
    sums = basis.condense(Lookup(table, basis.cell_nodes.halo).add(by_node))
    return sums[:, :-1], sums[:, -1]


def normal_weights(
    space: Space, geometry: Geometry
) -> tuple[Float[Array, "nodes dim"], Float[Array, " nodes"]]:
    """Return ∫ z n and ∫ z over some faces, for every scalar basis function z."""
    return _sums(space, geometry, geometry.weights, face_normals(geometry))


def _weighted_normals(space: Space, geometry: Geometry, weights: Array, at: np.ndarray) -> Array:
    sums = _sums(space, geometry, weights, face_normals(geometry))
    weighted, area = (space._devices.pick(each, at) for each in sums)
    return weighted / area[:, None]


def mean_normals(space: Space, faces: np.ndarray, at: np.ndarray) -> Float[Array, "at dim"]:
    """Return the normals at some nodes of the faces. They are short where faces form an edge."""
    geometry = _plane_geometry(space, faces)
    return _weighted_normals(space, geometry, geometry.weights, at)


def wall_normals(space: Space, faces: np.ndarray, at: np.ndarray) -> Float[Array, "at dim"]:
    """Return normals along ∫ z n, so that nothing leaks through a curved wall where u·n is 0."""
    geometry, mesh = _plane_geometry(space, faces), space.mesh
    # The offset leaves the axis a normal.
    radii = geometry.x[:, 1] + 2 * negligible_radius(mesh.nodes) if mesh.is_revolved else 1
    return _weighted_normals(space, geometry, geometry.weights * radii, at)


class NormalMoments(NamedTuple):
    """The sums of 1, n and n nᵀ around some nodes, in which every face counts alike."""

    weight: Float[Array, " at"]
    first: Float[Array, "at dim"]
    second: Float[Array, "at dim dim"]

    @classmethod
    def of(cls, space: Space, faces: np.ndarray, at: np.ndarray) -> "NormalMoments":
        geometry, dim = _plane_geometry(space, faces), space.mesh.dim
        normals, areas = face_normals(geometry), geometry.weights.sum(1, keepdims=True)
        products = jax.lax.collapse(normals[:, :, None] * normals[:, None], 1, 3)
        shares = geometry.weights / jnp.where(areas > 0, areas, 1)
        everywhere = _sums(space, geometry, shares, jnp.concatenate([normals, products], 1))
        sums, weight = (space._devices.pick(each, at) for each in everywhere)
        return cls(weight, sums[:, :dim], sums[:, dim:].reshape(-1, dim, dim))

    def spread(self) -> Float[Array, "at dim dim"]:
        """Return the covariance of the normals around each node."""
        mean = self.first / self.weight[:, None]
        return self.second / self.weight[:, None, None] - mean[:, None] * mean[..., None]


def faceting(space: Space, faces: np.ndarray) -> Array:
    """Return the relative error in measure if the faces stand for a smooth surface; 0 if flat."""
    mesh = space.mesh
    if mesh.dim == 1 or not len(faces):
        return jnp.zeros((), mesh.nodes.dtype)
    at = space._numbering.nodes_on(faces, mesh.dim, space.degree)
    variances = jnp.trace(NormalMoments.of(space, faces, at).spread(), 0, 1, 2)
    largest = jax.lax.stop_gradient(variances).max(where=variances < CORNER, initial=0)
    return largest + _CURVED * (mesh.degree > 1)


def periodic_shifts(space: Space) -> Float[Array, "dim dim"]:
    """Return rows that span the shifts between periodic sides, and are of about their length."""
    mesh = space.mesh
    if not mesh._topology.forest.levels[0].links.wraps.any():
        return jnp.zeros((mesh.dim, mesh.dim), mesh.nodes.dtype)
    joined = space.gather(space.positions())[:, corner_nodes(mesh.dim, space.degree)]
    jumps = mesh._topology.cells.masked(joined - mesh.nodes[:, corner_nodes(mesh.dim, mesh.degree)])
    rest, rows = jax.lax.stop_gradient(jumps).reshape(-1, mesh.dim), []
    rounding = 30 * jnp.finfo(rest.dtype).eps * abs(jax.lax.stop_gradient(mesh.nodes)).max()
    for _ in range(mesh.dim):
        far = rest[abs(rest).max(1).argmax()]
        rows.append(far := jnp.where(abs(far) > rounding, far, 0))
        unit = far / jnp.where(far.any(), jnp.linalg.norm(far), 1)
        rest -= jnp.outer((rest * unit[None]).sum(1), unit)
    return jnp.stack(rows)
