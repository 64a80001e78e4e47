"""Read Salome's MED files, with their groups of cells, faces and nodes."""

from pathlib import Path
from typing import Any

import numpy as np

from .._mesh import HEXAHEDRON, LINE, POINT, PRISM, PYRAMID, QUADRILATERAL, TETRAHEDRON, TRIANGLE
from .blocks import RawMesh, checked_points, faces_of_point_sets, indexed_block
from .node_orders import reordered_element, unsupported

_TYPES = {
    POINT: "PO1",
    LINE: "SE2 SE3",
    TRIANGLE: "TR3 TR6",
    QUADRILATERAL: "QU4 QU8 QU9",
    TETRAHEDRON: "TE4 T10",
    PYRAMID: "PY5 P13",
    PRISM: "PE6 P15 P18",
    HEXAHEDRON: "HE8 H20 H27",
}
_SHAPES = {name: shape for shape, names in _TYPES.items() for name in names.split()}
# The corners that each further node is the centre of, where that differs from VTK
_NODES = {HEXAHEDRON: "01 12 23 30 45 56 67 74 04 15 26 37 0123 0145 1256 2367 0347 4567 01234567"}


def read_med(path: Path) -> RawMesh:
    import h5py  # pyright: ignore[reportMissingImports]

    try:
        with h5py.File(path, "r") as file:
            return _read_file(file)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"It is truncated, or is no MED file ({error}).") from None


def _read_file(file: Any) -> RawMesh:
    name, mesh = _single_entry(file["ENS_MAA"], "meshes")
    if np.any(mesh.attrs.get("REP", 0)):
        raise ValueError("Its coordinates are not Cartesian. Export it with Cartesian ones.")
    step = mesh if "NOE" in mesh else _single_entry(mesh, "time steps")[1]
    families = step["FAS"] if "FAS" in step else file.get(f"FAS/{name}", {})
    points, blocks, start = checked_points(_rows(step["NOE/COO"])), [], 1
    for kind, cells in step["MAI"].items():
        if (shape := _SHAPES.get(kind)) is None:
            raise unsupported(kind, start)
        nodes = _rows(cells["NOD"])
        if not (element := reordered_element(shape, nodes.shape[1], _NODES.get(shape))):
            raise unsupported(kind, start)
        labels = cells["NUM"][()] if "NUM" in cells else start + np.arange(len(nodes))
        block = indexed_block(element, nodes - 1, labels, len(points))
        blocks.append(block._replace(groups=_groups(cells, families.get("ELEME", {}))))
        start += len(nodes)
    point_sets = _groups(step["NOE"], families.get("NOEUD", {}))
    return points, blocks + faces_of_point_sets(point_sets, blocks)


def _single_entry(folder: Any, what: str) -> tuple[str, Any]:
    if len(folder) != 1:
        raise ValueError(f"It holds {len(folder)} {what}: {list(folder)[:5]}. Export one alone.")
    return next(iter(folder.items()))


def _rows(array: Any) -> np.ndarray:
    return array[()].reshape(-1, array.attrs["NBR"]).T


def _groups(items: Any, families: Any) -> dict[str, np.ndarray]:
    """Return the rows of each group. Each item has one family, which may be in several groups."""
    members: dict[str, list[int]] = {}
    for family in families.values():
        for letters in family["GRO/NOM"][()] if "GRO" in family else ():
            name = letters.tobytes().partition(b"\0")[0].decode(errors="replace").strip()
            members.setdefault(name, []).append(family.attrs["NUM"])
    tags = items["FAM"][()] if "FAM" in items else np.zeros(0, int)
    if not families:
        members = {str(tag): [tag] for tag in np.unique(tags[tags > 0])}
    found = {name: np.flatnonzero(np.isin(tags, own)) for name, own in members.items()}
    return {name: rows for name, rows in found.items() if len(rows)}
