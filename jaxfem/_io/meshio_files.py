"""Call meshio so that it never exits, waits for ever or drops cells unnoticed."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from . import abaqus

# meshio skips cells of types that it does not know, and all pieces of a VTU file but the last.
_CELL_COUNTS = {
    "vtk": rb"\nCELL_TYPES +(\d+)",
    "vtu": rb"NumberOfCells\s*=\s*[\"']\s*(\d+)",
    "ply": rb"element face +(\d+)",
    "su2": rb"NELEM *= *(\d+)",
}
# These readers keep asking a truncated file for more.
_LOOPING_ON_BYTES, _LOOPING_ON_TEXT = {"ansys", "mdpa", "ply"}, {"nastran", "off", "tecplot"}


class _EndingFile(io.FileIO):
    empty_reads = 0

    def readinto(self, buffer: Any, /) -> int | None:
        count = super().readinto(buffer)
        self.empty_reads += not count
        if self.empty_reads > 100:
            raise EOFError("it ends too soon")
        return count


def format_of(path: Path) -> str | None:
    """meshio's name for the format; None for Gmsh's, and for files with an unknown suffix."""
    with path.open("rb") as file:
        if not (start := file.read(1024)):
            raise ValueError("It is empty: it was truncated, or is still being written.")
    if b"$MeshFormat" in start or (path.suffix.lower() == ".msh" and start.lstrip()[:1] != b"("):
        return None
    import meshio

    known = meshio.extension_to_filetypes
    name = next((known[end][0] for end in known if path.name.lower().endswith(end)), None)
    return None if name in ("svg", "wkt") else name  # drawings, not meshes


def load(path: Path, name: str) -> Any:
    """A `meshio.Mesh` that has cells."""
    try:
        with contextlib.redirect_stderr(io.StringIO()), np.errstate(all="ignore"):
            source = _call_reader(path, name)
    except ImportError as error:
        raise ValueError(f"Reading {name} files needs the package {error.name}.") from None
    except (Exception, SystemExit) as error:
        raise ValueError(
            f"It cannot be read as {name} ({type(error).__name__}: {str(error)[:200]}). It may be "
            "truncated, or hold what meshio does not know. Export it again, best as Gmsh's MSH 4.1."
        ) from None
    held = sum(map(len, source.cells))
    counts = re.findall(_CELL_COUNTS[name], path.read_bytes()) if name in _CELL_COUNTS else []
    if (declared := sum(map(int, counts))) > held:
        raise ValueError(
            f"Only {held} of its {declared} cells can be read: it is truncated, has several "
            "pieces, or has cells such as voxels. Export it again, as one piece of ordinary cells."
        )
    if not held:
        raise ValueError(f"It has no cells, when read as {name}. It may be truncated.")
    if name == "abaqus":
        abaqus.warn_if_cut(path, source)
    return source


def _call_reader(path: Path, name: str) -> Any:
    import meshio

    if name == "abaqus":
        return abaqus.read(path)
    read = getattr(meshio, name.removesuffix("-xml")).read  # meshio.read exits when it fails
    if name in _LOOPING_ON_BYTES | _LOOPING_ON_TEXT:
        file = io.BufferedReader(_EndingFile(path))
        with io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
            return read(text if name in _LOOPING_ON_TEXT else file)
    for part in (".node", ".ele") if name == "tetgen" else ():  # it opens them itself
        if not re.search(rb"(?m)^[ \t]*[^#\s]", path.with_suffix(part).read_bytes()):
            raise EOFError(f"its {part} file is empty")
    return read(str(path))
