"""Convert a mesh and its fields to VTK's Lagrange cells, whose nodes are equispaced."""

from typing import NamedTuple

import numpy as np

from .._mesh import Mesh, number_nodes, on_faces, orientations
from .._operators import Field, PerCell
from .node_orders import lagrange_order
from .results import Contents, even_points, sample
from .vtk_cells import REGION_PREFIX

# VTK's numbers for the cells of each dimension
_LINEAR, _LAGRANGE = (1, 3, 9, 12), (1, 68, 70, 72)

_HIGHEST_RAISED_DEGREE = {1: 10, 2: 8, 3: 6}  # a cell has (degree + 1)^dim points


class VtkGrid(NamedTuple):
    points: np.ndarray
    cells: dict[str, np.ndarray]
    point_data: dict[str, np.ndarray]
    cell_data: dict[str, np.ndarray]


def natural_degree(shown: Contents) -> int:
    """Return the lowest degree that holds the geometry and the fields exactly, up to a cap."""
    spaces = [each.space for each in shown.quantities.values() if isinstance(each, Field)]
    # A discontinuous field is a polynomial in x, which is itself one in the reference cell.
    raised = [shown.mesh.degree * space.degree for space in spaces if space.discontinuous]
    highest = min(max(raised, default=1), _HIGHEST_RAISED_DEGREE[shown.mesh.dim])
    return max(shown.mesh.degree, highest, *(space.degree for space in spaces))


def lagrange_grid(shown: Contents, degree: int) -> VtkGrid:
    """Return VTK's arrays for the mesh's cells, followed by the faces of its boundaries."""
    mesh, quantities, boundaries, regions, _ = shown
    fields = {name: each for name, each in quantities.items() if isinstance(each, Field)}
    if any(field.space.discontinuous for field in fields.values()):
        owners = np.arange(mesh.num_cells * (degree + 1) ** mesh.dim)  # each cell has its own
        numbers = owners.reshape(mesh.num_cells, -1)
    else:
        numbering = number_nodes(mesh._topology.forest, degree, periodic=False)
        owners, numbers = numbering.owners, numbering.cell_nodes

    def at_points(item: Mesh | Field, dtype: np.dtype) -> np.ndarray:
        values = sample(item, even_points(mesh.dim, degree))
        return values.reshape(numbers.size, -1)[owners].astype(_storable(dtype))

    faces = np.unique(np.concatenate([np.zeros(0, int), *boundaries.values()]))
    behind, face_numbers = faces // (2 * mesh.dim), on_faces(numbers, faces, mesh.dim, degree)
    if orientations(np.asarray(mesh.nodes[:1]), mesh.degree)[0] < 0:  # VTK's volume would be too
        numbers = numbers.reshape(-1, degree + 1)[:, ::-1].reshape(numbers.shape)

    rows, cell_data = np.r_[: mesh.num_cells, behind], {}
    for name, each in quantities.items():
        if isinstance(each, PerCell):
            values = np.asarray(each.array).reshape(mesh.num_cells, -1)[rows]
            cell_data[name] = _as_vectors(values.astype(_storable(values.dtype)), mesh.dim)
    for name, members in boundaries.items():
        if name in cell_data:
            raise ValueError(f"A boundary and a field are both called {name!r}. Rename the field.")
        cell_data[name] = np.r_[np.zeros(mesh.num_cells, bool), np.isin(faces, members)].view("u1")
    for name, cells in regions.items():
        if (array := REGION_PREFIX + name) in cell_data:
            raise ValueError(
                f"The region {name!r} is written as {array!r}, which is also the name of a field "
                "or a boundary. Rename one."
            )
        cell_data[array] = np.zeros(len(rows), np.uint8)
        cell_data[array][cells] = 1
    return VtkGrid(
        np.pad(at_points(mesh, mesh.nodes.dtype), ((0, 0), (0, 3 - mesh.dim))),
        _cell_arrays({mesh.dim: numbers, mesh.dim - 1: face_numbers}, degree),
        {name: _as_vectors(at_points(f, f.array.dtype), mesh.dim) for name, f in fields.items()},
        cell_data,
    )


def _cell_arrays(by_dim: dict[int, np.ndarray], degree: int) -> dict[str, np.ndarray]:
    kinds, counts = _LINEAR if degree == 1 else _LAGRANGE, [len(n) for n in by_dim.values()]
    ordered = [numbers[:, lagrange_order(dim, degree)].ravel() for dim, numbers in by_dim.items()]
    return {
        "connectivity": np.concatenate(ordered, dtype=np.int64),
        "offsets": np.repeat([(degree + 1) ** dim for dim in by_dim], counts).cumsum(),
        "types": np.repeat([kinds[dim] for dim in by_dim], counts).astype(np.uint8),
    }


def _storable(dtype: np.dtype) -> np.dtype:
    """Return the nearest type that VTK has, since it lacks booleans and half precision."""
    if dtype.kind in "biu":
        return np.dtype(np.uint8) if dtype.kind == "b" else dtype
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def _as_vectors(values: np.ndarray, dim: int) -> np.ndarray:
    """Pad 2D vectors to the three components that ParaView's glyphs and streamlines need."""
    return np.pad(values, ((0, 0), (0, 1))) if values.shape[1] == dim == 2 else values
