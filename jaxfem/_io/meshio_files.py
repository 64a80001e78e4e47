"""Read a mesh by meshio, so that it never exits, waits for ever or drops cells unnoticed."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import checked_block
from .blocks import RawMesh, checked_points, faces_of_point_sets, grouped_by_tags
from .conversions import CONVERT_WITH_GMSH

# These readers keep asking a truncated file for more.
_LOOPING_ON_BYTES, _LOOPING_ON_TEXT = {"ansys", "mdpa", "ply"}, {"off", "tecplot"}


class _EofRaisingFile(io.FileIO):
    empty_reads = 0

    def readinto(self, buffer: Any, /) -> int | None:
        count = super().readinto(buffer)
        self.empty_reads += not count
        if self.empty_reads > 100:
            raise EOFError("it ends too soon")
        return count


def meshio_format(path: Path) -> str | None:
    """Return meshio's name for the format with this suffix, or None if it has none."""
    import meshio

    known = meshio.extension_to_filetypes
    name = next((known[end][0] for end in known if path.name.lower().endswith(end)), None)
    return None if name in ("svg", "wkt") else name  # drawings, not meshes


def read_with_meshio(path: Path, name: str) -> RawMesh:
    """Read the format that meshio calls `name`. Elements are labelled by their place, from 0."""
    source = _load(path, name)
    points, blocks, tags, sets, start = checked_points(source.points), [], [], [], 0
    dim = max(cells.dim for cells in source.cells if len(cells))
    for index, cells in enumerate(source.cells):
        if (count := len(cells)) and cells.dim >= dim - 1:
            labels = start + np.arange(count)
            blocks.append(checked_block(cells.type, cells.data, labels, len(points)))
            data = {key: np.ravel(arrays[index]) for key, arrays in source.cell_data.items()}
            tags.append({k: v for k, v in data.items() if v.dtype.kind in "iu" and len(v) == count})
            # meshio counts the members of FLAC3D's sets through all blocks, and others within each.
            sets.append(_sets(source, index, start if name == "flac3d" else 0))
        start += count
    grouped = zip(grouped_by_tags(blocks, tags), sets, strict=True)
    blocks = [block._replace(groups={**block.groups, **own}) for block, own in grouped]
    return points, blocks + faces_of_point_sets(source.point_sets, blocks)


def _sets(source: Any, index: int, first: int) -> dict[str, np.ndarray]:
    """Return the rows of a block that each named set holds. Its first row is called `first`."""
    return {
        name: np.asarray(rows[index], int) - first
        for name, rows in source.cell_sets.items()
        if index < len(rows) and rows[index] is not None and len(rows[index])
    }


def _load(path: Path, name: str) -> Any:
    """Return a `meshio.Mesh` that has cells, or raise a ValueError."""
    try:
        with contextlib.redirect_stderr(io.StringIO()), np.errstate(all="ignore"):
            source = _call_reader(path, name)
    except ImportError:
        raise
    except (Exception, SystemExit) as error:
        advice = CONVERT_WITH_GMSH if name == "cgns" else "Export it again, best as Gmsh's MSH 4.1."
        raise ValueError(
            f"It cannot be read as {name} ({type(error).__name__}: {str(error)[:200]}). It may be "
            f"truncated, or hold what meshio does not know. {advice}"
        ) from None
    held = sum(map(len, source.cells))
    counts = re.findall(rb"element face +(\d+)", path.read_bytes()) if name == "ply" else []
    if (declared := sum(map(int, counts))) > held:
        raise ValueError(f"Only {held} of its {declared} cells can be read: it is truncated.")
    if not held:
        raise ValueError(f"It has no cells, when read as {name}. It may be truncated.")
    return source


def _call_reader(path: Path, name: str) -> Any:
    import meshio

    read = getattr(meshio, name.removesuffix("-xml")).read  # meshio.read exits when it fails
    if name in _LOOPING_ON_BYTES | _LOOPING_ON_TEXT:
        file = io.BufferedReader(_EofRaisingFile(path))
        with io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
            return read(text if name in _LOOPING_ON_TEXT else file)
    for part in (".node", ".ele") if name == "tetgen" else ():  # it opens them itself
        if not re.search(rb"(?m)^[ \t]*[^#\s]", path.with_suffix(part).read_bytes()):
            raise EOFError(f"its {part} file is empty")
    return read(str(path))
