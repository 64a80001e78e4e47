"""Read Exodus II files, with their element blocks, side sets and node sets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from .._mesh import HEXAHEDRON, LINE, POINT, PRISM, PYRAMID, QUADRILATERAL, TETRAHEDRON, TRIANGLE
from .blocks import RawMesh, checked_points, faces_of_point_sets, indexed_block, top_dimension
from .node_orders import reordered_element, unsupported

# By the first letters of a type's name
_SHAPES = {"SPH": POINT, "CIR": POINT, "BAR": LINE, "BEA": LINE, "TRU": LINE, "EDG": LINE}
_SHAPES |= {"TRI": TRIANGLE, "QUA": QUADRILATERAL, "SHE": QUADRILATERAL, "TET": TETRAHEDRON}
_SHAPES |= {"PYR": PYRAMID, "WED": PRISM, "HEX": HEXAHEDRON}
_SIDES = {
    LINE: "0 1",
    TRIANGLE: "01 12 20",
    QUADRILATERAL: "01 12 23 30",
    TETRAHEDRON: "013 123 032 021",
    PYRAMID: "014 124 234 304 0321",
    PRISM: "0143 1254 0352 021 345",
    HEXAHEDRON: "0154 1265 2376 0473 0321 4567",
}
# The corners that each further node is the centre of, where that differs from VTK
_NODES = {
    PRISM: "01 12 20 03 14 25 34 45 53 0143 1254 2035",
    HEXAHEDRON: "01 12 23 30 04 15 26 37 45 56 67 74 01234567 0123 4567 0347 1256 0145 2367",
}

Variables = dict[str, tuple[np.ndarray, str]]  # each with its attribute elem_type


def read_exodus(path: Path) -> RawMesh:
    """Read the points and elements, which are labelled by their index in the file, from 1."""
    variables = _variables(path)
    arrays = {name: values for name, (values, _) in variables.items()}
    axes = [arrays[name] for name in ("coordx", "coordy", "coordz") if name in arrays]
    points = checked_points(np.transpose(axes or arrays["coord"]))
    blocks, faces, start = [], [], 1
    side_sets = list(_sets(arrays, "ss", "elem_ss"))
    for block_name, key in _sets(arrays, "eb", "connect"):
        nodes, kind = variables[key]
        if (shape := _SHAPES.get(kind[:3])) is None:
            raise unsupported(kind, start)
        if not (element := reordered_element(shape, nodes.shape[-1], _NODES.get(shape))):
            raise unsupported(kind, start)
        block = indexed_block(element, nodes - 1, start + np.arange(len(nodes)), len(points))
        blocks.append(block.named(block_name))
        sides = _SIDES.get(shape, "").split()
        if kind.startswith(("SHE", "TRISHE")) or (shape == TRIANGLE and points.shape[1] == 3):
            sides = ["0123"[: len(sides)]] * 2 + sides  # a shell's two faces come first
        for name, own in side_sets:
            rows, numbers = arrays[own] - start, arrays[own.replace("elem", "side")]
            here = (rows >= 0) & (rows < len(nodes))
            for number in np.unique(numbers[here]):
                if not 1 <= number <= len(sides):
                    raise ValueError(
                        f"Its side set {name} has side {number}, which a {kind} lacks."
                    )
                corners = list(map(int, sides[number - 1]))
                faces.append(block.side(corners, rows[here & (numbers == number)]).named(name))
        start += len(nodes)
    # Node sets are numbered on their own, so a number may be that of an unrelated side set.
    taken = {name for name, _ in side_sets if name.isdigit()}
    point_sets = {
        f"nodes {name}" if name in taken else name: arrays[key] - 1
        for name, key in _sets(arrays, "ns", "node_ns")
    }
    dim = top_dimension(blocks)
    blocks += [block for block in faces if block.element.dim < dim]
    return points, blocks + faces_of_point_sets(point_sets, blocks)


def _variables(path: Path) -> Variables:
    with path.open("rb") as stream:
        if (start := stream.read(4)) in (b"CDF\1", b"CDF\2"):  # these need no further package
            stream.seek(0)
            try:
                return _loaded(scipy.io.netcdf_file(stream, mmap=False))
            except (ValueError, OSError) as error:
                raise ValueError(f"It is truncated or damaged ({error}).") from None
    if start not in (b"CDF\5", b"\x89HDF"):
        raise ValueError("It is no Exodus file, since it does not begin as netCDF does.")
    import netCDF4  # pyright: ignore[reportMissingImports]

    try:
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            file.set_auto_chartostring(False)
            return _loaded(file)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"It is truncated, or is no Exodus file ({error}).") from None


def _loaded(file: Any) -> Variables:
    kind = lambda variable: np.array(getattr(variable, "elem_type", ""), str).item().upper()
    wanted = {name: own for name, own in file.variables.items() if not name.startswith("vals_")}
    return {name: (np.array(own[...]), kind(own)) for name, own in wanted.items()}


def _sets(arrays: dict[str, np.ndarray], kind: str, prefix: str) -> Iterator[tuple[str, str]]:
    """Yield the name, or else the number, of each block or set, and the variable that lists it."""
    ids, names = arrays.get(f"{kind}_prop1", ()), arrays.get(f"{kind}_names", ())
    ends = [key.removeprefix(prefix) for key in arrays if key.startswith(prefix)]
    for place in sorted(int(end) for end in ends if end.isdigit()):
        letters = names[place - 1].tobytes() if place <= len(names) else b""
        name = letters.partition(b"\0")[0].decode(errors="replace").strip()
        yield name or str(ids[place - 1] if place <= len(ids) else place), f"{prefix}{place}"
