"""Read VTK's unstructured grids in XML, in one piece or several."""

import base64
import binascii
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from .blocks import RawMesh
from .text import included, numbers
from .vtk_cells import CellArrays, joined_cells, vtk_mesh

_APPENDED = re.compile(rb"<AppendedData[^>]*encoding\s*=\s*[\"'](\w+)[^>]*>\s*_")
_UNPACK = {"vtkZLibDataCompressor": zlib.decompress, "vtkLZMADataCompressor": lzma.decompress}


def read_xml_vtk(path: Path) -> RawMesh:
    """Read a VTU or PVTU file. Its pieces are concatenated, and each keeps its own points."""
    try:
        pieces = list(_pieces((path,)))
    except (ElementTree.ParseError, binascii.Error, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"It is truncated or damaged ({error}). Export it again.") from None
    if not pieces:
        raise ValueError("It has no cells. Save an unstructured grid that has some.")
    points, cells, data = zip(*pieces, strict=True)
    starts = zip(cells, np.cumsum([0, *map(len, points)]), strict=False)
    joined = joined_cells([own._replace(connectivity=own.connectivity + n) for own, n in starts])
    shared = [name for name in data[0] if all(name in own for own in data)]
    arrays = {name: np.concatenate([own[name] for own in data]) for name in shared}
    return vtk_mesh(np.concatenate(points), joined, arrays)


def _pieces(
    files: tuple[Path, ...],
) -> Iterator[tuple[np.ndarray, CellArrays, dict[str, np.ndarray]]]:
    file = _File(files[-1].read_bytes())
    for piece in file.root.iterfind("PUnstructuredGrid/Piece"):
        yield from _pieces(included(piece.attrib["Source"], files, "piece's"))
    for piece in file.root.iterfind("UnstructuredGrid/Piece"):
        counts = [piece.attrib["NumberOfPoints"], piece.attrib["NumberOfCells"]]
        num_points, num_cells = numbers(counts, int, "a piece's size")
        if not num_cells:
            continue
        points = file.array(piece.findall("Points/DataArray")[0])
        lists = {own.get("Name"): own for own in piece.iterfind("Cells/DataArray")}
        types, ends, nodes = (
            file.array(lists[n]).astype(int) for n in ("types", "offsets", "connectivity")
        )
        if (len(points), len(types), ends[-1]) != (3 * num_points, num_cells, len(nodes)):
            raise ValueError("Its arrays do not have the sizes that it states. Export it again.")
        arrays = piece.iterfind("CellData/DataArray")
        data = {a.get("Name", ""): file.array(a) for a in arrays if "Int" in a.get("type", "")}
        yield points.reshape(-1, 3), CellArrays(types, np.r_[0, ends], nodes), data


class _File:
    """A VTU file consists of an XML tree and the data appended to it."""

    def __init__(self, content: bytes):
        self._appended, self._raw = memoryview(b""), False
        if found := _APPENDED.search(content):  # raw bytes are not XML
            self._appended, self._raw = memoryview(content)[found.end() :], found[1] == b"raw"
            content = content[: found.start()] + b"</VTKFile>"
        self.root = ElementTree.fromstring(content)
        self._big_endian = self.root.get("byte_order") == "BigEndian"
        self._header = self._dtype(self.root.get("header_type", "UInt32"))
        self._compressor = self.root.get("compressor")

    def array(self, element: Element) -> np.ndarray:
        dtype, form = self._dtype(element.attrib["type"]), element.get("format", "ascii")
        if form == "ascii":
            kind = float if dtype.kind == "f" else dtype.type
            return numbers((element.text or "").split(), kind, f"the array {element.get('Name')}")
        if form == "appended":
            source = self._appended[int(element.attrib["offset"]) :]
        else:
            source = memoryview("".join((element.text or "").split()).encode())
        read = _reader(source, raw=self._raw and form == "appended")
        return np.frombuffer(self._payload(read), dtype).astype(dtype.newbyteorder("="))

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype(name.lower()).newbyteorder(">" if self._big_endian else "<")

    def _payload(self, read: Callable[[int], bytes]) -> bytes:
        sizes = lambda n: np.frombuffer(read(n * self._header.itemsize), self._header).tolist()
        if not self._compressor:
            return read(sizes(1)[0])
        if self._compressor not in _UNPACK:
            raise ValueError(f"It is packed by {self._compressor}. Save it with ZLib or LZMA.")
        return b"".join(_UNPACK[self._compressor](read(size)) for size in sizes(sizes(3)[0]))


def _reader(source: memoryview, raw: bool) -> Callable[[int], bytes]:
    """Return a function that reads the next bytes. Base64 may be padded wherever a call ends."""
    position, spare = 0, b""

    def read(count: int) -> bytes:
        nonlocal position, spare
        length = count if raw else 4 * max(0, -((len(spare) - count) // 3))
        chunk, position = source[position : position + length], position + length
        data = spare + (bytes(chunk) if raw else base64.b64decode(chunk))
        if len(data) < count:
            raise ValueError("It is truncated: it ends within an array.")
        spare = data[count:]
        return data[:count]

    return read
