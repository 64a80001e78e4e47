"""Refuse the formats that cannot be read whole, and say how to convert each."""

import re
from pathlib import Path

CONVERT_WITH_GMSH = "Convert it with Gmsh: gmsh FILE -save -format msh41 -o mesh.msh"
_FROM_OPENFOAM = (
    "Run foamToVTK in the case and read its internal.vtu, which must have no polyhedra; then name "
    "the boundaries with mesh.name_boundary."
)
_FROM_FLUENT = (
    "Export it from Fluent or Ansys Meshing as CGNS, and convert that with Gmsh: "
    "gmsh mesh.cgns -save -format msh41 -o mesh.msh"
)
_FROM_COMSOL = "In COMSOL, export the mesh as a NASTRAN file (.nas), with its boundary elements."

# A format's name, how its files' names end, what they begin with, and the remedy
_FOREIGN = [
    ("an I-DEAS UNV file", r"\.unv", rb"\A\s*-1\s+\d+\s", CONVERT_WITH_GMSH),
    ("a Gambit neutral file", r"\.neu", rb"GAMBIT NEUTRAL FILE", CONVERT_WITH_GMSH),
    ("a COMSOL file", r"\.mph(txt|bin)?", rb"\A# Created by COMSOL", _FROM_COMSOL),
    ("an OpenFOAM mesh", r"\.(open)?foam", rb"(?m)^FoamFile\b", _FROM_OPENFOAM),
    ("a Fluent file", r"\.cas|\.(cas|msh)\.h5|\.cas\.gz", rb"(?!)", _FROM_FLUENT),
    ("a compressed file", r"\.msh\.gz|\.zip", rb"(?!)", "Unpack it first."),
    ("a geometry without a mesh", r"\.(geo|ste?p|ige?s|brep)", rb"(?!)", "Mesh it with Gmsh."),
]
_FLUENT_FACES = re.compile(rb"\((?:[23]0)?13\s*\(\s*0*[1-9a-fA-F]")


def refuse_foreign(path: Path) -> None:
    if path.is_dir():
        if any((path / part).exists() for part in ("owner", "polyMesh", "constant/polyMesh")):
            raise _foreign("an OpenFOAM mesh", _FROM_OPENFOAM)
        raise ValueError("It is a folder. Give the path of the mesh file.")
    with path.open("rb") as file:
        start = file.read(2048)
    if b"$MeshFormat" in start:
        return
    for name, ending, opening, remedy in _FOREIGN:
        if re.search(rf"({ending})$", path.name.lower()) or re.search(opening, start):
            raise _foreign(name, remedy)
    # Fluent gives cells by their faces, whereas meshio's dialect lists their nodes.
    if start.lstrip()[:1] == b"(" and _FLUENT_FACES.search(path.read_bytes()):
        raise _foreign("a Fluent file", _FROM_FLUENT)


def _foreign(name: str, remedy: str) -> ValueError:
    return ValueError(f"It is {name}, which cannot be read. {remedy}")
