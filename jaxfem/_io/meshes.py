"""Make a mesh from the elements in a file."""

from pathlib import Path

import numpy as np

from .._basis.polynomials import lagrange, lattice, nodes
from .._mesh.connectivity import connect
from .._mesh.mesh import Mesh
from .errors import FilePath, naming
from .gmsh_elements import Shape
from .msh import Block, read_msh

_NOT_FLAT = {
    1: "It has no cells, only lines that are not along the x axis. Gmsh saves only what is in a "
    "physical group: add a Physical Surface (in 3D, a Physical Volume) for the domain, or set "
    "Mesh.SaveAll = 1, and mesh in 2D or 3D.",
    2: "Its cells form a surface in 3D, but a 2D mesh must lie at constant z. If it is the "
    "boundary of a volume, add a Physical Volume in Gmsh, or set Mesh.SaveAll = 1, and mesh in 3D.",
}


def read_mesh(path: FilePath) -> Mesh:
    """Lines, quadrilaterals or hexahedra of any order from a Gmsh file, MSH 4.1.

    The physical groups of faces become the boundaries; one without a name is called by its number.
    """
    with naming(path):
        return _assemble(*read_msh(Path(path).read_bytes()))


def _assemble(points: np.ndarray, blocks: list[Block]) -> Mesh:
    shape, cells, labels, _ = block = _cells(blocks)
    coordinates = _flatten(points[cells], shape.dim)
    faces: dict[str, list[np.ndarray]] = {}
    for part in blocks:
        for name in part.groups if part.shape.dim == shape.dim - 1 else ():
            faces.setdefault(name, []).append(_vertices(part))
    boundaries = {name: np.concatenate(parts) for name, parts in faces.items()}
    return connect(_at_lobatto_nodes(coordinates, shape), _vertices(block), boundaries, labels)


def _cells(blocks: list[Block]) -> Block:
    """The elements of the highest dimension."""
    shape = max((block.shape for block in blocks), default=Shape(0, 1))
    if not shape.dim:
        raise ValueError(
            "It has no cells. In Gmsh, put the domain in a physical group, or set "
            "Mesh.SaveAll = 1, and generate the mesh before saving it."
        )
    parts = [block for block in blocks if block.shape.dim == shape.dim]
    if any(part.shape != shape for part in parts):
        raise ValueError(
            "Its cells differ in order. In Gmsh, set Mesh.ElementOrder and mesh again."
        )
    indices, labels = zip(*((part.nodes, part.labels) for part in parts), strict=True)
    return Block(shape, np.concatenate(indices), np.concatenate(labels), ())


def _vertices(block: Block) -> np.ndarray:
    dim, order = block.shape
    if not dim:
        return block.nodes
    return block.nodes[:, (lattice(*[order + 1] * dim) % order == 0).all(1)]


def _flatten(coordinates: np.ndarray, dim: int) -> np.ndarray:
    """Drop the coordinates beyond `dim`, which must be constant."""
    extent = np.array([np.ptp(coordinates[..., axis]) for axis in range(3)])
    if (extent[dim:] > 1e-6 * extent.max()).any():  # CAD kernels leave such noise
        raise ValueError(_NOT_FLAT[dim])
    return coordinates[..., :dim]


def _at_lobatto_nodes(equispaced: np.ndarray, shape: Shape) -> np.ndarray:
    dim, order = shape
    if order <= 2:  # the two sets of points are the same
        return equispaced
    table = lagrange(np.linspace(-1, 1, order + 1), nodes(order))
    result = equispaced
    for axis in range(dim):
        result = table @ result.reshape(-1, order + 1, (order + 1) ** axis * dim)
    return result.reshape(equispaced.shape)
