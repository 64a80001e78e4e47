"""Split an MSH file into sections, and read their numbers, as text or binary alike."""

import re
import warnings
from collections.abc import Iterator
from typing import Literal

import numpy as np

from .._mesh import Element

Kind = Literal["int", "size", "double"]
EntityKey = tuple[int, int]  # a dimension, and a tag that is unique within it
Elements = tuple[Element, np.ndarray, dict[int, np.ndarray]]  # rows of a tag and nodes; by group

SAVE_AGAIN = "Save it from Gmsh again, with Mesh.MshFileVersion = 4.1."

_OPENING = re.compile(rb"^[ \t]*\$(\w+)[ \t\r]*(?:\n|\Z)", re.MULTILINE)
_FORMAT = re.compile(rb"\s*(\d[\d.]*)[ \t]+([01])[ \t]+([48])[ \t\r]*\n(.{4})?", re.DOTALL)
_NOT_A_NUMBER = re.compile(rb"(?<!\S)(?![-+]?+(?>\d+\.?\d*|\.\d+)(?:[eE][-+]?\d++)?(?!\S))\S+")
_NAME = re.compile(r'^[ \t]*(\d)[ \t]+(\d+)[ \t]+"(.*)"\s*$', re.MULTILINE)


def damaged(section: str, fault: str) -> ValueError:
    return ValueError(f"Its ${section} section is damaged: {fault}. {SAVE_AGAIN}")


class MshFile:
    """An MSH file consists of sections, and states its version and the names of its groups."""

    def __init__(self, data: bytes):
        self._bodies: dict[str, list[bytes]] = {}
        for name, body in _sections(data):
            self._bodies.setdefault(name, []).append(body)
        if "MeshFormat" not in self._bodies:
            raise ValueError(
                "It is not a Gmsh mesh, having no $MeshFormat section, and its suffix is not that "
                "of another format, such as .vtu, .inp, .bdf, .e, .med or .su2. Export it as one "
                "of those, or as Gmsh's MSH 4.1."
            )
        self.version, self._types = _format(self._bodies["MeshFormat"][0])
        for name in "Nodes", "Elements":
            if name not in self._bodies:
                cause = "it is truncated, or was saved before meshing"
                if f"Parametric{name}" in self._bodies:
                    cause = "it was saved as MSH 2 with Mesh.SaveParametric = 1"
                raise ValueError(f"It has no ${name} section: {cause}. {SAVE_AGAIN}")
        text = b"".join(self._bodies.get("PhysicalNames", [])).decode(errors="replace")
        self.names = {(int(dim), int(tag)): name for dim, tag, name in _NAME.findall(text)}

    def numbers(self, section: str) -> Iterator["SectionReader"]:
        return (SectionReader(section, body, self._types) for body in self._bodies.pop(section, []))


def _sections(data: bytes) -> Iterator[tuple[str, bytes]]:
    data, end = data.removeprefix(b"\xef\xbb\xbf"), 0
    while opening := _OPENING.search(data, end):
        name, closing = opening[1].decode(), b"$End" + opening[1]
        end = data.find(closing, opening.end())
        if end < 0:
            raise ValueError(f"It is truncated: its ${name} section does not end. {SAVE_AGAIN}")
        yield name, data[opening.end() : end]
        end += len(closing)


def _format(header: bytes) -> tuple[int, dict[Kind, np.dtype] | None]:
    """Return the major version, and the types of binary numbers (None in a text file)."""
    match = _FORMAT.match(header)
    if not match:
        raise damaged("MeshFormat", "it should read 4.1 0 8 or 4.1 1 8")
    version, binary, size, one = match.groups()
    if version not in (b"2", b"2.0", b"2.1", b"2.2", b"4.1"):
        raise ValueError(f"It has MSH version {version.decode()}, not 2.2 or 4.1. {SAVE_AGAIN}")
    if binary == b"0":
        return int(version[:1]), None
    order = {b"\1\0\0\0": "<", b"\0\0\0\1": ">"}.get(one)
    if order is None:
        raise damaged("MeshFormat", "it does not give the byte order")
    codes: dict[Kind, str] = {"int": "i4", "size": f"u{int(size)}", "double": "f8"}
    return int(version[:1]), {kind: np.dtype(order + code) for kind, code in codes.items()}


class SectionReader:
    """A reader takes a section's numbers in order, and checks each count before it allocates."""

    def __init__(self, section: str, body: bytes, types: dict[Kind, np.dtype] | None):
        self.section, self._types, self._position = section, types, 0
        self.binary = types is not None
        self._data = np.frombuffer(body, np.uint8) if types else self._parse(body)

    def take(self, kind: Kind, *shape: int) -> np.ndarray:
        length = self._types[kind].itemsize if self._types else 1
        for size in shape:
            length *= size
        values = self._advance(length, shape[0])
        values = (values.view(self._types[kind]) if self._types else values).reshape(shape)
        return values if kind == "double" else self._whole(values, kind)

    def one(self, kind: Kind) -> int:
        return int(self.take(kind, 1)[0])

    def rest(self, kind: Kind) -> np.ndarray:
        size = self._types[kind].itemsize if self._types else 1
        return self.take(kind, (len(self._data) - self._position) // size)

    def count_line(self) -> int:
        """Read the count that opens a section of MSH 2, which is text in a binary file too."""
        if not self._types:
            return self.one("size")
        line = re.match(rb"\s*(\d{1,18})[ \t\r]*\n", self._data[:64].tobytes())
        if not line:
            raise damaged(self.section, "it does not begin with a count")
        self._position = line.end()
        return int(line[1])

    def tagged_points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Read rows of a tag and three coordinates, and return the tags and the points."""
        if not self._types:
            rows = self.take("double", count, 4)
            return self._whole(rows[:, 0], "size"), rows[:, 1:]
        row = np.dtype([("tag", self._types["int"]), ("x", self._types["double"], 3)])
        rows = self._advance(count * row.itemsize, count).view(row)
        return self._whole(rows["tag"], "size"), rows["x"]

    def _advance(self, length: int, count: int) -> np.ndarray:
        if not 0 <= length <= len(self._data) - self._position:
            raise damaged(self.section, f"it gives a count of {count}, more than it holds")
        self._position += length
        return self._data[self._position - length : self._position]

    def finish(self) -> None:
        rest = self._data[self._position :]
        if rest.tobytes().strip() if self._types else rest.size:
            raise damaged(self.section, "it holds more than its counts say")

    def _parse(self, body: bytes) -> np.ndarray:
        whole = self.section == "Elements" and not body.translate(None, b"0123456789 \r\n")
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # NumPy before 2.3 only warns at a bad number
            try:
                # Integers parse faster.
                return np.fromstring(body.strip(), int if whole else float, sep=" ")
            except (ValueError, DeprecationWarning):
                word = _NOT_A_NUMBER.search(body)
                line = body.count(b"\n", 0, word.start() if word else -1) + 1
                text = repr(word[0][:20].decode(errors="replace")) if word else "something"
                raise damaged(self.section, f"{text} in its line {line} is not a number") from None

    def _whole(self, values: np.ndarray, kind: Kind) -> np.ndarray:
        good = (abs(values) < 2.0**53) & (values == np.floor(values))
        good &= (values >= 0) | (kind == "int")
        if not good.all():
            raise damaged(self.section, f"{values[~good][0]:g} is not a valid count or tag")
        return values.astype(np.int64)
