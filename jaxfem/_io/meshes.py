"""Read a mesh from a file of any format."""

from pathlib import Path

from .._mesh.joining import Periodic, join
from .._mesh.mesh import Mesh
from .assembly import assemble
from .errors import FilePath, naming
from .meshio_blocks import blocks_of
from .meshio_files import format_of, load
from .msh import read_msh


def read_mesh(path: FilePath, *, periodic: Periodic = (), weld: bool | None = None) -> Mesh:
    """A mesh from Gmsh's MSH 2.2 or 4.1, or from VTK, Abaqus or another format of meshio's.

    Triangles, tetrahedra and prisms are split into quadrilaterals and hexahedra of the same shape.
    Groups of faces become the boundaries; one without a name is called by its number.

    Args:
        periodic: Axes, or pairs of boundary names, whose sides are joined by a shift.
        weld: Whether to join faces that lie on each other but have their own points.
            By default they stay apart, with a warning.
    """
    with naming(path):
        return join(_read(Path(path)), periodic, weld)


def _read(path: Path) -> Mesh:
    name = format_of(path)
    return assemble(*(blocks_of(load(path, name)) if name else read_msh(path.read_bytes())))
