"""The trace of a continuous space on a flat boundary, for a scalar problem within that plane."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._basis import gauss, lagrange_slopes, lattice, lobatto, nodes, tensor_values
from .._devices import Devices
from .._mesh import adjugate, on_faces
from .space import Space
from .sparse import SparseMap
from .surface import face_geometry, face_nodes, normal_weights

_einsum = functools.partial(jnp.einsum, precision="highest")


class Section(NamedTuple):
    """A field on it has one number at each of the boundary's nodes, and is whole on each device."""

    inward: Float[Array, " dim"]  # the unit normal; NaN if parts face opposite ways
    areas: Float[Array, " nodes"]  # the integral of each basis function
    spread: SparseMap  # from the section's nodes to each face's own
    slopes: Float[Array, "faces points dim face_nodes"]  # the basis functions' gradients
    weights: Float[Array, "faces points"]

    @classmethod
    def of(cls, space: Space, name: str) -> "Section":
        mesh = space.mesh
        faces, own_nodes = mesh._topology.faces(name), space.boundary_nodes(name)
        rule, axes = gauss(space.degree + 1), range(mesh.dim - 1)
        xi, reference = (np.array(each)[lattice(*[len(each) for _ in axes])] for each in rule)
        table = lambda degree, slope: tensor_values(degree, xi, slope).astype(mesh.nodes.dtype)
        corners = face_nodes(mesh, faces)
        along = lambda r, x: _einsum("pn,fnd->fpd", table(mesh.degree, r), x)
        tangents = [along(r, corners - corners[:, :1]) for r in axes]
        cofactors, area_squared = adjugate([[(a * b).sum(2) for a in tangents] for b in tangents])
        slopes = sum(
            _einsum("fp,fpd,pn->fpdn", cofactors[r][s] / area_squared, a, table(space.degree, s))
            for r, a in enumerate(tangents)
            for s in axes
        )
        weights = jnp.sqrt(area_squared) * reference.prod(1).astype(mesh.nodes.dtype)[None]
        if mesh.is_revolved:
            weights *= 2 * np.pi * along(None, corners)[..., 1]
        outward = space._devices.pick(
            normal_weights(space, face_geometry(space, faces))[0], own_nodes
        )
        inward = -outward.sum(0) / weights.sum()
        inward *= jnp.where((inward**2).sum() > 0.99, lax.rsqrt((inward**2).sum()), jnp.nan)
        own = on_faces(space._numbering.cell_nodes, faces, mesh.dim, space.degree)
        spread = SparseMap.of(space._numbering.extension[own.ravel()][:, own_nodes], Devices())
        areas = -_einsum("nd,d->n", outward, inward)
        return cls(inward, areas, Devices().split(spread), jnp.asarray(slopes), weights)

    def gradients(self, w: Array) -> Float[Array, "faces points dim"]:
        by_face = (self.spread @ w).reshape(len(self.weights), -1)
        return _einsum("fpdn,fn->fpd", self.slopes, by_face)

    def diffusion(self, w: Array, conductivity: Array) -> Array:
        """Return ∫ k ∇w·∇z for each basis function z, with the conductivity k at each point."""
        flux = (self.weights * conductivity)[..., None] * self.gradients(w)
        return self.spread.T @ _einsum("fpdn,fpd->fn", self.slopes, flux).ravel()

    def diagonal(self, conductivity: Array) -> Array:
        """Return the diagonal of `diffusion`."""
        by_face = _einsum("fpdn,fp->fn", self.slopes**2, self.weights * conductivity)
        return self.spread.squared().T @ by_face.ravel()


def _rims(by_face: Any, dim: int, degree: int) -> Any:
    """Return the nodes of each face's edges, or in 2D of its ends: (edges, nodes, ...)."""
    return on_faces(by_face, np.arange(len(by_face) * 2 * (dim - 1)), dim - 1, degree)


def rim_weights(space: Space, name: str, wall: str) -> Float[Array, " nodes"]:
    """Return ∫ z along the rim that a boundary shares with a wall, for each of its nodes."""
    mesh, numbering, dtype = space.mesh, space._numbering, space.mesh.nodes.dtype
    faces, (points, reference) = mesh._topology.faces(name), lobatto(space.degree + 1)
    nodes_of = lambda faces: on_faces(numbering.cell_nodes, faces, mesh.dim, space.degree)
    edges = _rims(nodes_of(faces), mesh.dim, space.degree)
    is_shared = np.isin(edges, nodes_of(mesh._topology.faces(wall))).all(1)
    if not is_shared.any():
        return jnp.zeros(len(space.boundary_nodes(name)), dtype)
    x = _rims(face_nodes(mesh, faces), mesh.dim, mesh.degree)[is_shared]
    if mesh.dim == 3:
        slopes = lagrange_slopes(nodes(mesh.degree), points).astype(dtype)
        tangents = _einsum("pn,end->epd", slopes, x - x[:, :1])
        weights = jnp.linalg.norm(tangents, axis=2) * np.array([reference], dtype)
    else:
        weights = jnp.asarray(2 * np.pi * x[..., 1] if mesh.is_revolved else x[..., 1] ** 0)
    matrix = numbering.extension[edges[is_shared].ravel()][:, space.boundary_nodes(name)]
    return Devices().split(SparseMap.of(matrix, Devices())).T @ weights.ravel()
