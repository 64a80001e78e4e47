"""Boundary faces are joined where they coincide, or where they are periodic copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from .._basis import tensor_values
from .._checks import is_count
from .forest import Forest, Links, corner_nodes, join_links, root_level, side_corners
from .mesh import Mesh

Periodic = Sequence[int | tuple[str, str]]

_TOLERANCE = 1e-3  # of the cell's shortest edge
_NEIGHBOURS = 12  # the nearest faces, among which one that covers a face is sought


def join(mesh: Mesh, periodic: Periodic, weld: bool | None) -> Mesh:
    """Weld an unrefined mesh and make it periodic. Joined faces leave its boundaries."""
    if isinstance(periodic, bool | str | int):
        raise _bad_periodic(mesh, periodic)
    if weld is not False:
        links = _coincident_links(mesh)
        joined = _with_links(mesh, links) if len(links.cells) else mesh
        if len(places := _covered_centres(joined)):
            raise ValueError(
                f"The mesh has hanging nodes near {places[0].tolist()}: cells touch or overlap "
                "there without sharing whole faces, and cannot be joined. Make the parts conform "
                "(in Gmsh, by BooleanFragments or Coherence), or read the coarser mesh and use "
                "mesh.refine(where). Pass weld=False to keep a slit there."
            )
        if len(links.cells) and not weld:
            place = _corners(mesh, links.cells[:1, 0])[0, links.corners[0, 0]].mean(0)
            raise ValueError(
                f"{len(links.cells)} pairs of faces, such as those near {place.tolist()}, lie on "
                "each other but have their own points, so the mesh has a slit there. "
                "Pass weld=True to join them, or weld=False to keep the slit."
            )
        mesh = joined
    for pair in periodic:
        mesh = _with_links(mesh, _periodic_links(mesh, pair))
    return mesh


def _bad_periodic(mesh: Mesh, given: object) -> ValueError:
    return ValueError(
        f"periodic must list axes among {list(range(mesh.dim))} or pairs of boundary names, such "
        f"as [0] or [('left', 'right')]; {given!r} does not fit."
    )


def _corners(mesh: Mesh, cells: np.ndarray) -> np.ndarray:
    return np.asarray(mesh.nodes)[cells[:, None], corner_nodes(mesh.dim, mesh.degree)].astype(float)


def _face_corners(mesh: Mesh, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the faces' corners (faces, corners, dim), and each face's tolerance in position."""
    cells, sides = np.divmod(faces, 2 * mesh.dim)
    x = _corners(mesh, cells)
    edges = np.linalg.norm(x[:, 2 ** np.arange(mesh.dim)] - x[:, :1], axis=2)
    return x[np.arange(len(x))[:, None], side_corners(mesh.dim)[sides]], _TOLERANCE * edges.min(1)


def _match(mesh: Mesh, pairs: np.ndarray, shift: np.ndarray) -> tuple[Links, np.ndarray]:
    """Return links between pairs of faces, and whether their corners meet after the shift."""
    (first, slack), (second, _) = (_face_corners(mesh, faces) for faces in pairs.T)
    gaps = np.linalg.norm((first + shift)[:, :, None] - second[:, None], axis=3)
    cells, sides = np.divmod(pairs, 2 * mesh.dim)
    corners = side_corners(mesh.dim).astype(np.int8)[sides]
    corners[:, 1] = np.take_along_axis(corners[:, 1], gaps.argmin(2), 1)
    distinct = (np.diff(np.sort(corners[:, 1]), axis=1) > 0).all(1)
    meet = distinct & (gaps.min(2).max(1) <= slack)
    return Links(cells, corners, np.full(len(pairs), shift.any())), meet


def _coincident_links(mesh: Mesh) -> Links:
    """Link the boundary faces that lie on each other."""
    faces = mesh._topology.outer_faces
    x, slack = _face_corners(mesh, faces)
    own, centres = np.arange(len(faces)), x.mean(1)
    gaps, nearest = map(np.asarray, scipy.spatial.KDTree(centres).query(centres, 2))
    other = np.where(nearest[:, 0] == own, nearest[:, 1], nearest[:, 0])
    close = (gaps[:, 1] <= slack) & (own < other) & (other[other] == own)
    links, meet = _match(mesh, np.c_[faces, faces[other]][close], np.zeros(mesh.dim))
    return links.select(meet)


def _covered_centres(mesh: Mesh) -> np.ndarray:
    """Return the centres of boundary faces that lie on or in a cell which faces them."""
    faces, dim = mesh._topology.outer_faces, mesh.dim
    if len(faces) < 2:
        return np.zeros((0, dim))
    cells, sides = np.divmod(faces, 2 * dim)
    x, middles = np.asarray(mesh.nodes)[cells].astype(float), np.kron(np.eye(dim), [[-1], [1]])
    centres, *slopes = (
        np.einsum("fn,fnd->fd", tensor_values(mesh.degree, middles, axis)[sides], x)
        for axis in (None, *range(dim))
    )
    jacobians = np.stack(slopes, 2)
    jacobians[np.linalg.det(jacobians) == 0] = np.nan  # a face without area covers nothing
    inverses = np.linalg.inv(jacobians)
    normals = np.einsum("fi,fid->fd", middles[sides], inverses)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    nearest = np.asarray(scipy.spatial.KDTree(centres).query(centres, _NEIGHBOURS)[1])
    nearest = nearest[:, : len(faces)]
    facing = np.einsum("fd,fkd->fk", normals, normals[nearest]) < -0.7
    own, rank = np.nonzero(facing & (cells[nearest] != cells[:, None]))
    other = nearest[own, rank]

    # Newton's method with the Jacobian of the other face's centre, kept within its cell
    xi, gaps = middles[sides[other]], centres[own] - centres[other]
    along = np.einsum("fid,fd->fi", inverses[other], gaps) * (xi == 0)
    near = abs(along).max(1) < 1.5
    own, other, xi, gaps = own[near], other[near], xi[near], gaps[near]
    for _ in range(12 if len(own) else 0):
        xi = np.clip(xi + np.einsum("fid,fd->fi", inverses[other], gaps), -1, 1)
        gaps = centres[own] - np.einsum("fn,fnd->fd", tensor_values(mesh.degree, xi), x[other])
    slack = _face_corners(mesh, faces)[1]
    return centres[own[np.linalg.norm(gaps, axis=1) <= np.minimum(slack[own], slack[other])]]


def _opposite_faces(mesh: Mesh, pair: Any) -> list[np.ndarray]:
    """Return the faces at both ends of an axis, or those of a pair of named boundaries."""
    if is_count(pair, 0, mesh.dim - 1):
        faces = mesh._topology.outer_faces
        x, slack = _face_corners(mesh, faces)
        along = x[..., pair]
        ends = along.min(initial=np.inf), along.max(initial=-np.inf)
        return [faces[abs(along - end).max(1) <= slack] for end in ends]
    if isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] != pair[1]:
        return [mesh._topology.faces(name) for name in pair]
    raise _bad_periodic(mesh, pair)


def _periodic_links(mesh: Mesh, pair: int | tuple[str, str]) -> Links:
    """Link the faces of two sides that are translates of each other, or raise."""
    first, second = _opposite_faces(mesh, pair)
    fault = f"they have {len(first)} and {len(second)} faces"
    if len(first) == len(second) > 0:
        source, target = (_face_corners(mesh, faces)[0].mean(1) for faces in (first, second))
        shift = target.mean(0) - source.mean(0)
        nearest = scipy.spatial.KDTree(target).query(source + shift)[1]
        links, meet = _match(mesh, np.c_[first, second[nearest]], shift)
        if meet.all() and shift.any():
            return links
        fault = f"the face near {source[meet.argmin()].tolist()} has no partner"
    raise ValueError(
        f"The sides of periodic={pair!r} are not shifted copies of each other: {fault}. "
        "In Gmsh, tie them with Periodic Curve or Periodic Surface, by a translation."
    )


def _with_links(mesh: Mesh, links: Links) -> Mesh:
    apart = mesh._topology.forest
    (root,) = apart.levels
    joined = root_level(root.dim, root.size, join_links([root.links, links]))
    forest = Forest.from_root(joined, apart.outline, list(apart.origin))
    left = {n: faces[forest.outer.flat[faces]] for n, faces in mesh._topology.boundaries.items()}
    boundaries = {name: faces for name, faces in left.items() if len(faces)}
    return mesh._with_topology(forest=forest, boundaries=boundaries)
