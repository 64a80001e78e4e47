"""Cut curved cells into straight pieces that Matplotlib can draw."""

import itertools
from typing import NamedTuple

import numpy as np

from .._basis import lattice
from .._io import Quantity, even_points, sample
from .._mesh import Mesh

_SQUARES = 40_000  # in a picture: about one for every few pixels

# The triangles in which a plane cuts a tetrahedron, by the number of vertices below the plane.
# Each corner lies on an edge, between vertices that are numbered from the lowest.
_CUTS = (
    (1, [(0, 1), (0, 2), (0, 3)]),
    (2, [(0, 2), (0, 3), (1, 3)]),
    (2, [(0, 2), (1, 3), (1, 2)]),
    (3, [(0, 3), (1, 3), (2, 3)]),
)


class Triangles(NamedTuple):
    x: np.ndarray  # (points, 2)
    values: np.ndarray  # (points, width)
    corners: np.ndarray  # (triangles, 3)


class Plane(NamedTuple):
    axis: int
    at: float

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(3) if axis != self.axis]

    @property
    def labels(self) -> list[str]:
        return ["xyz"[axis] for axis in self.others]

    def __str__(self) -> str:
        return f"{'xyz'[self.axis]} = {self.at:.6g}"


def choose_plane(mesh: Mesh, *position: float | None) -> Plane:
    """Return the plane at x, y or z, of which one at most is given; by default the middle z."""
    given = [Plane(axis, float(at)) for axis, at in enumerate(position) if at is not None]
    if mesh.dim != 3:
        raise ValueError(f"Only a 3D mesh can be sliced, not one in {mesh.dim}D. Use plot.field.")
    if len(given) > 1:
        raise ValueError("Give one of x, y and z, which places the plane.")
    z = np.asarray(mesh.nodes)[..., 2]
    return given[0] if given else Plane(2, float(z.min() + z.max()) / 2)


def divisions(cells: int, least: int, most: int) -> int:
    return int(np.clip(np.sqrt(_SQUARES / cells), least, most))


def _simplices(dim: int, count: int, cells: int) -> np.ndarray:
    """Return the triangles or tetrahedra that fill the grids of `even_points` in all cells."""
    strides = [(count + 1) ** axis for axis in range(dim)]
    paths = np.cumsum([[0, *steps] for steps in itertools.permutations(strides)], 1)
    starts = lattice(*[count] * dim) @ strides
    starts = np.add.outer(np.arange(cells) * (count + 1) ** dim, starts)
    return np.add.outer(starts, paths).reshape(-1, dim + 1)


def triangles(mesh: Mesh, quantity: Quantity) -> Triangles:
    count = divisions(mesh.num_cells, 2, 96)
    x, values = (np.concatenate(sample(each, even_points(2, count))) for each in (mesh, quantity))
    return Triangles(x, values, _simplices(2, count, mesh.num_cells))


def cut(mesh: Mesh, quantity: Quantity, plane: Plane) -> Triangles:
    """Triangulate the slice of a 3D mesh by a plane. On a face it shows the cell above, if any."""
    along = np.asarray(mesh.nodes)[..., plane.axis]
    noise = 64 * np.finfo(along.dtype).eps * abs(along).max()
    # Curved cells bulge beyond their nodes.
    reach = np.ptp(along, axis=1) * (0.65 if mesh.degree > 1 else 0.5) + noise
    cells = np.flatnonzero(abs((along.min(1) + along.max(1)) / 2 - plane.at) <= reach)
    count = divisions(max(len(cells), 1), 2, 12)
    xi = even_points(3, count)
    data = np.concatenate([sample(each, xi, cells) for each in (mesh, quantity)], -1)
    data = data.reshape(-1, data.shape[-1])
    heights = data[:, plane.axis] - plane.at
    heights[abs(heights) <= noise] = 0
    heights *= 1 if (heights > 0).any() else -1

    tetrahedra = _simplices(3, count, len(cells))
    tetrahedra = tetrahedra[(heights > 0)[tetrahedra].sum(1) % 4 > 0]
    if not len(tetrahedra):
        raise ValueError(
            f"The plane {plane} misses the mesh, which spans {along.min():.6g} to "
            f"{along.max():.6g} that way."
        )
    tetrahedra = np.take_along_axis(tetrahedra, heights[tetrahedra].argsort(1), 1)
    below = (heights[tetrahedra] <= 0).sum(1)
    edges = np.concatenate([tetrahedra[below == number][:, ends] for number, ends in _CUTS])
    low, high = edges.reshape(-1, 2).T
    share = heights[low] / (heights[low] - heights[high])
    points = data[low] + share[:, None] * (data[high] - data[low])
    return Triangles(points[:, plane.others], points[:, 3:], np.arange(len(low)).reshape(-1, 3))


def on_grid(pieces: Triangles, lines: list[np.ndarray]) -> np.ndarray:
    """Interpolate onto the grid of evenly spaced `lines`, shaped (width, y, x); NaN outside."""
    start, step = np.array([(line[0], line[1] - line[0]) for line in lines]).T
    corners = ((pieces.x - start) / step)[pieces.corners]
    first = np.ceil(corners.min(1) - 1e-6).astype(int)
    counts = np.floor(corners.max(1) + 1e-6).astype(int) - first + 1
    # Try each grid point in the box around each triangle.
    owner = np.repeat(np.arange(len(corners)), counts.prod(1))
    rank = np.arange(len(owner)) - np.searchsorted(owner, owner)
    index = first[owner] + np.stack(np.divmod(rank, counts[owner, 1]), 1)
    a, b = (np.roll(corners[owner] - index[:, None], -shift, 1) for shift in (1, 2))
    areas = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    shares = areas / np.where(abs(areas.sum(1)) > 1e-12, areas.sum(1), np.nan)[:, None]
    inside = (shares >= -1e-6).all(1)
    grid = np.full((pieces.values.shape[1], len(lines[1]), len(lines[0])), np.nan)
    values = np.einsum("tc,tcw->wt", shares[inside], pieces.values[pieces.corners[owner[inside]]])
    grid[:, index[inside, 1], index[inside, 0]] = values
    return grid


def outlines(mesh: Mesh, faces: np.ndarray) -> np.ndarray:
    """Return each face as a point, a curve or a closed loop, shaped (faces, points, dim)."""
    return _on_faces(mesh, faces, _reference_outline(mesh, mesh.dim - 1, len(faces)))


def polygons(mesh: Mesh) -> np.ndarray:
    """Return the cells of a 2D mesh as closed loops, shaped (cells, points, 2)."""
    return sample(mesh, _reference_outline(mesh, 2, 4 * mesh.num_cells))


def _reference_outline(mesh: Mesh, dim: int, num_faces: int) -> np.ndarray:
    """Return a point, a line or a loop round a square, with fewer points for more faces."""
    line = even_points(1, 1 if mesh.degree == 1 else divisions(num_faces // 16 + 1, 2, 12))
    half = np.r_[np.c_[line, -np.ones_like(line)], np.c_[np.ones_like(line), line][1:]]
    return (np.zeros((1, 0)), line, np.r_[half, -half[1:]])[dim]


def tiles(mesh: Mesh, faces: np.ndarray) -> np.ndarray:
    """Return the faces of a 3D mesh as nearly flat quadrilaterals, shaped (faces, tiles, 4, 3)."""
    count = 1 if mesh.degree == 1 else divisions(16 * len(faces), 1, 6)
    starts = lattice(count, count) @ [1, count + 1]
    corners = np.add.outer(starts, [0, 1, count + 2, count + 1])
    return _on_faces(mesh, faces, even_points(2, count))[:, corners]


def _on_faces(mesh: Mesh, faces: np.ndarray, within: np.ndarray) -> np.ndarray:
    cells, sides = np.divmod(faces, 2 * mesh.dim)
    result = np.empty((len(faces), len(within), mesh.dim))
    for side in range(2 * mesh.dim):
        xi = np.insert(within, side // 2, side % 2 * 2 - 1, axis=1)
        result[sides == side] = sample(mesh, xi, cells[sides == side])
    return result
