"""Read a mesh from a file of any format."""

from pathlib import Path

from .._mesh import Mesh, Periodic, join
from .._notices import announced
from .abaqus import read_abaqus
from .assembly import assemble
from .blocks import RawMesh
from .conversions import refuse_foreign
from .errors import FilePath, naming
from .exodus import read_exodus
from .med import read_med
from .medit import read_medit
from .meshio_files import meshio_format, read_with_meshio
from .msh import read_msh
from .nastran import read_nastran
from .su2 import read_su2
from .vtk_legacy import read_legacy_vtk
from .vtk_xml import read_xml_vtk

_FORMATS = [
    ("Abaqus", read_abaqus, ".inp"),
    ("Exodus", read_exodus, ".e .exo .ex2 .exii .g .gen"),
    ("MED", read_med, ".med .rmed"),
    ("Medit", read_medit, ".mesh"),
    ("Nastran", read_nastran, ".bdf .nas .fem"),
    ("SU2", read_su2, ".su2"),
    ("VTK", read_legacy_vtk, ".vtk"),
    ("VTU", read_xml_vtk, ".vtu .pvtu"),
]


@announced("reading a mesh")
def read_mesh(path: FilePath, *, periodic: Periodic = (), weld: bool | None = None) -> Mesh:
    """Read a mesh from Gmsh, VTK, Abaqus, Exodus, MED, Nastran, SU2 or meshio's other formats.

    Triangles, tetrahedra, pyramids and prisms are split into quadrilaterals and hexahedra.
    Groups of faces become the boundaries, and groups of cells the regions. A group without a name
    is called by its number.

    Args:
        periodic: Axes, or pairs of boundary names, whose sides are joined by a shift.
        weld: Whether to join faces that lie on each other but have their own points. By default
            a mesh that has any is refused. One with hanging nodes is read only if this is False.
    """
    with naming(path):
        try:
            parts = _read(Path(path))
        except ImportError as error:
            raise ValueError(f"Reading it needs a package: pip install {error.name}") from None
        return join(assemble(*parts), periodic, weld)


def _read(path: Path) -> RawMesh:
    refuse_foreign(path)
    with path.open("rb") as file:
        if not (start := file.read(1024)):
            raise ValueError("It is empty: it was truncated, or is still being written.")
    suffix = path.suffix.lower()
    if b"$MeshFormat" in start or (suffix == ".msh" and start.lstrip()[:1] != b"("):
        return read_msh(path.read_bytes())
    for name, read, suffixes in _FORMATS:
        if suffix in suffixes.split():
            try:
                return read(path)
            except (LookupError, TypeError, OverflowError, MemoryError) as error:
                raise ValueError(
                    f"It cannot be read as {name} ({type(error).__name__}: {str(error)[:200]}). "
                    "It may be truncated or damaged. Export it again."
                ) from None
    other = meshio_format(path)
    return read_with_meshio(path, other) if other else read_msh(path.read_bytes())
