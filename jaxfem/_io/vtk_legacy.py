"""Read VTK's legacy format, as text or binary, up to version 5.1."""

import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from .._basis import lattice
from .blocks import RawMesh
from .text import numbers
from .vtk_cells import PIXEL, POLY_LINE, POLYGON, VOXEL, CellArrays, joined_cells, vtk_mesh

_TYPES = {"char": "i1", "signed_char": "i1", "short": "i2", "int": "i4", "long": "i8"}
_TYPES |= {f"unsigned_{name}": f"u{code[1]}" for name, code in _TYPES.items()}
_TYPES |= {f"vtktype{s}int{8 * n}": f"{s or 'i'}{n}" for s in ("", "u") for n in (1, 2, 4, 8)}
_TYPES |= {"vtkidtype": "i4", "float": "f4", "double": "f8"}
_TYPES |= {"vtktypefloat32": "f4", "vtktypefloat64": "f8"}
_COMPONENTS = {"VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "TENSORS6": 6}
_COMPONENTS |= {"GLOBAL_IDS": 1, "PEDIGREE_IDS": 1, "EDGE_FLAGS": 1}
_CELL_LISTS = {"CELLS": 0, "VERTICES": 2, "LINES": POLY_LINE, "POLYGONS": POLYGON}
_CELL_LISTS |= {"TRIANGLE_STRIPS": 6}

_HEADER = re.compile(rb"#\s*vtk DataFile Version.*\n.*\n\s*(ASCII|BINARY)", re.IGNORECASE)
_LINE = re.compile(rb"\s*(.*)\n?")
_METADATA = re.compile(rb"\s*METADATA\s(?s:.*?)(?:\n\r?\n|\Z)")


class _Stream:
    """A stream reads lines of keywords, each followed by its numbers as text or binary."""

    def __init__(self, data: bytes):
        if not (header := _HEADER.search(data[:1024])):
            raise ValueError("It lacks VTK's header: it is truncated, or is no legacy VTK file.")
        self.binary = header[1].upper() == b"BINARY"
        self._data, self._position = data, header.end()

    def words(self) -> list[str]:
        line = _LINE.match(self._data, self._position)
        assert line
        self._position = line.end()
        return line[1].decode(errors="replace").split()

    def comes(self, keyword: bytes) -> bool:
        return self._data[self._position : self._position + 64].lstrip().startswith(keyword)

    def array(self, count: int, kind: str) -> np.ndarray:
        if kind.lower() in ("string", "utf8_string"):
            self._skip_strings(count)
            values = np.zeros(0)
        elif kind == "bit" and self.binary:
            values = np.unpackbits(self._take(-(-count // 8), np.dtype("u1")))[:count]
        else:
            values = self._take(count, np.dtype("u1" if kind == "bit" else _TYPES[kind.lower()]))
        if metadata := _METADATA.match(self._data, self._position):
            self._position = metadata.end()
        return values

    def _take(self, count: int, dtype: np.dtype) -> np.ndarray:
        left = len(self._data) - self._position
        if 0 <= count * (dtype.itemsize if self.binary else 1) <= left:
            if self.binary:
                values = np.frombuffer(self._data, dtype.newbyteorder(">"), count, self._position)
                self._position += values.nbytes
                return values.astype(dtype)
            run = re.compile(rb"(?:\s*+\S++){%d}+" % count).match(self._data, self._position)
            if run:
                self._position = run.end()
                kind = float if dtype.kind == "f" else dtype.type
                return numbers(run[0].split(), kind, "an array")
        raise ValueError(f"It is truncated: it ends within an array of {count} numbers.")

    def _skip_strings(self, count: int) -> None:
        for _ in range(count):
            if self.binary:  # the first two bits tell how many bytes hold the length
                size = 8 >> (self._data[self._position] >> 6)
                length = int.from_bytes(self._data[self._position : self._position + size])
                self._position += size + length % 2 ** (8 * size - 2)
            else:
                self._position = self._data.index(b"\n", self._position) + 1


def read_legacy_vtk(path: Path) -> RawMesh:
    stream = _Stream(path.read_bytes())
    geometry: dict[str, np.ndarray] = {}
    lists: list[CellArrays] = []
    data: dict[str, dict[str, np.ndarray]] = {"CELL_DATA": {}, "POINT_DATA": {}, "": {}}
    place, count = "", 0
    while words := stream.words():
        key, given = words[0].upper(), words[1:]
        if key in data:
            place, count = key, _count(given[0])
        elif key in _CELL_LISTS:
            lists.append(_cells(stream, _CELL_LISTS[key], _count(given[0]), _count(given[1])))
        elif key == "CELL_TYPES":
            lists[-1] = lists[-1]._replace(types=stream.array(_count(given[0]), "int"))
        elif key == "POINTS" or key.endswith("_COORDINATES"):
            geometry[key] = stream.array(_count(given[0]) * (3 if key == "POINTS" else 1), given[1])
        elif key in ("DIMENSIONS", "ORIGIN", "SPACING", "ASPECT_RATIO"):
            geometry[key.replace("ASPECT_RATIO", "SPACING")] = numbers(given, float, key)
        elif key != "DATASET":
            data[place] |= _attributes(stream, key, given, count)
    if "DIMENSIONS" in geometry:
        points, cells = _structured_grid(geometry)
    elif lists and "POINTS" in geometry and all(own.types.any() for own in lists if own.types.size):
        points, cells = geometry["POINTS"].reshape(-1, 3), joined_cells(lists)
    else:
        raise ValueError("It has no points, cells or types of cells. It may be truncated.")
    return vtk_mesh(points, cells, data["CELL_DATA"])


def _count(word: str) -> int:
    return int(numbers([word], int, "a count")[0])


def _cells(stream: _Stream, kind: int, count: int, size: int) -> CellArrays:
    if stream.comes(b"OFFSETS"):
        offsets = stream.array(count, stream.words()[1])
        connectivity = stream.array(size, stream.words()[1])
        return CellArrays(np.full(len(offsets[1:]), kind), offsets, connectivity)
    # Before version 5, each cell's nodes follow their count.
    values, starts = stream.array(size, "int").astype(np.uint32), [0]
    view = memoryview(values)
    for _ in range(count):
        starts.append(starts[-1] + 1 + view[starts[-1]])
    offsets = np.array(starts) - np.arange(count + 1)
    return CellArrays(np.full(count, kind), offsets, np.delete(values, starts[:-1]))


def _attributes(stream: _Stream, key: str, given: list[str], count: int) -> dict[str, np.ndarray]:
    """Read one section of point or cell data, and return its scalar and field arrays."""
    found = {}
    if key == "FIELD":
        for _ in range(_count(given[1])):
            name, *shape = stream.words()
            if name != "NULL_ARRAY":
                found[unquote(name)] = stream.array(_count(shape[0]) * _count(shape[1]), shape[2])
    elif key == "SCALARS":
        if stream.comes(b"LOOKUP_TABLE"):
            stream.words()
        found[unquote(given[0])] = stream.array(count * _count([*given, "1"][2]), given[1])
    elif key in ("COLOR_SCALARS", "LOOKUP_TABLE"):
        size = _count(given[1]) * (4 if key == "LOOKUP_TABLE" else count)
        colours = stream.array(size, "unsigned_char" if stream.binary else "float")
        if key == "COLOR_SCALARS":  # as VTK saves active scalars that are bytes
            found[unquote(given[0])] = np.rint(colours * (1 if stream.binary else 255)).astype("u1")
    elif key == "TEXTURE_COORDINATES":
        stream.array(count * _count(given[1]), given[2])
    elif key in _COMPONENTS:
        stream.array(count * _COMPONENTS[key], given[1])
    else:
        raise ValueError(f"It has {key[:20]!r} in place of a keyword of VTK's. It may be damaged.")
    return found


def _structured_grid(geometry: dict[str, np.ndarray]) -> tuple[np.ndarray, CellArrays]:
    """Return the points and cells of a structured data set."""
    shape = geometry["DIMENSIONS"].astype(int)
    if "POINTS" in geometry:
        points = geometry["POINTS"].reshape(shape.prod(), 3)
    elif "X_COORDINATES" in geometry:
        axes = [geometry[f"{axis}_COORDINATES"] for axis in "XYZ"]
        points = np.stack([x[i] for x, i in zip(axes, lattice(*shape).T, strict=True)], 1)
    else:
        points = geometry.get("ORIGIN", 0) + lattice(*shape) * geometry.get("SPACING", 1)
    shape = shape[shape > 1]
    strides = np.cumprod(np.r_[1, shape[:-1]])
    nodes = (lattice(*shape - 1) @ strides)[:, None] + lattice(*[2] * len(shape)) @ strides
    types = np.full(len(nodes), (3, PIXEL, VOXEL)[len(shape) - 1])
    return points, CellArrays(types, np.arange(len(nodes) + 1) * nodes.shape[1], nodes.ravel())
