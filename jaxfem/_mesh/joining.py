"""Join boundary faces that lie on each other, as they are or after a shift."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from .._basis.polynomials import tensor_values
from .._checks import is_count
from .forest import Forest, Links, corner_nodes, join_links, root_level, side_corners
from .mesh import Mesh
from .topology import Topology

Periodic = Sequence[int | tuple[str, str]]

_TOLERANCE = 1e-3  # of the cell's shortest edge


def join(mesh: Mesh, periodic: Periodic, weld: bool | None) -> Mesh:
    """An unrefined mesh, with the joined faces gone from its boundaries."""
    if isinstance(periodic, bool | str | int):
        raise _bad_periodic(mesh, periodic)
    if weld is not False:
        links = _coincident(mesh)
        if weld:
            mesh = _with_links(mesh, links)
        elif len(links.cells):
            place = _corners(mesh, links.cells[:1, 0])[0, links.corners[0, 0]].mean(0)
            warnings.warn(
                f"{len(links.cells)} pairs of faces, such as those near {place.tolist()}, lie on "
                "each other but have their own points, so the mesh has a slit there. "
                "Pass weld=True to join them, or weld=False to keep the slit.",
                stacklevel=3,
            )
        if len(places := _hanging_nodes(mesh)):
            warnings.warn(
                f"The mesh has hanging nodes, such as at {places[0].tolist()}, and its cells are "
                "not joined there. Read the coarser mesh, and use mesh.refine(where).",
                stacklevel=3,
            )
    for pair in periodic:
        mesh = _with_links(mesh, _shifted(mesh, pair))
    return mesh


def _bad_periodic(mesh: Mesh, given: object) -> ValueError:
    return ValueError(
        f"periodic must list axes among {list(range(mesh.dim))} or pairs of boundary names, such "
        f"as [0] or [('left', 'right')]; {given!r} does not fit."
    )


def _corners(mesh: Mesh, cells: np.ndarray) -> np.ndarray:
    return np.asarray(mesh.nodes)[cells[:, None], corner_nodes(mesh.dim, mesh.degree)].astype(float)


def _face_corners(mesh: Mesh, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their positions (faces, corners, dim), and how far off each face may be."""
    cells, sides = np.divmod(faces, 2 * mesh.dim)
    x = _corners(mesh, cells)
    edges = np.linalg.norm(x[:, 2 ** np.arange(mesh.dim)] - x[:, :1], axis=2)
    return x[np.arange(len(x))[:, None], side_corners(mesh.dim)[sides]], _TOLERANCE * edges.min(1)


def _match(mesh: Mesh, pairs: np.ndarray, shift: np.ndarray) -> tuple[Links, np.ndarray]:
    """Links between pairs of faces, and whether the corners of each really meet."""
    (first, slack), (second, _) = (_face_corners(mesh, faces) for faces in pairs.T)
    gaps = np.linalg.norm((first + shift)[:, :, None] - second[:, None], axis=3)
    cells, sides = np.divmod(pairs, 2 * mesh.dim)
    corners = side_corners(mesh.dim).astype(np.int8)[sides]
    corners[:, 1] = np.take_along_axis(corners[:, 1], gaps.argmin(2), 1)
    return Links(cells, corners, np.full(len(pairs), shift.any())), gaps.min(2).max(1) <= slack


def _coincident(mesh: Mesh) -> Links:
    faces = mesh._topology.outer_faces
    x, slack = _face_corners(mesh, faces)
    own, centres = np.arange(len(faces)), x.mean(1)
    gaps, nearest = map(np.asarray, scipy.spatial.KDTree(centres).query(centres, 2))
    other = np.where(nearest[:, 0] == own, nearest[:, 1], nearest[:, 0])
    close = (gaps[:, 1] <= slack) & (own < other) & (other[other] == own)
    links, meet = _match(mesh, np.c_[faces, faces[other]][close], np.zeros(mesh.dim))
    return links.select(meet)


def _hanging_nodes(mesh: Mesh) -> np.ndarray:
    """Where a corner of an unjoined face is the centre of another."""
    faces = mesh._topology.outer_faces if mesh.dim > 1 else np.zeros(0, int)
    cells, sides = np.divmod(faces, 2 * mesh.dim)
    to_centres = tensor_values(mesh.degree, np.kron(np.eye(mesh.dim), [[-1], [1]]))
    centres = np.einsum("fn,fnd->fd", to_centres[sides], np.asarray(mesh.nodes)[cells])
    x, slack = _face_corners(mesh, faces)
    corners = scipy.spatial.KDTree(x.reshape(-1, mesh.dim), balanced_tree=False)
    return centres[corners.query(centres, distance_upper_bound=slack.max(initial=0))[0] <= slack]


def _opposite_faces(mesh: Mesh, pair: Any) -> list[np.ndarray]:
    if is_count(pair, 0, mesh.dim - 1):
        faces = mesh._topology.outer_faces
        x, slack = _face_corners(mesh, faces)
        along = x[..., pair]
        ends = along.min(initial=np.inf), along.max(initial=-np.inf)
        return [faces[abs(along - end).max(1) <= slack] for end in ends]
    if isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] != pair[1]:
        return [mesh._topology.faces(name) for name in pair]
    raise _bad_periodic(mesh, pair)


def _shifted(mesh: Mesh, pair: int | tuple[str, str]) -> Links:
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
    (root,), outline = mesh._topology.forest.levels, mesh._topology.forest.outline
    joined = root_level(root.dim, root.size, join_links([root.links, links]))
    forest = Forest.from_root(joined, outline)
    left = {n: faces[forest.outer.flat[faces]] for n, faces in mesh._topology.boundaries.items()}
    boundaries = {name: faces for name, faces in left.items() if len(faces)}
    return Mesh(mesh.nodes, mesh.degree, Topology(forest, boundaries))
