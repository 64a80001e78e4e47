"""Read SU2's native format."""

import re
from pathlib import Path

import numpy as np

from .._mesh import Element
from .blocks import ElementBlock, RawMesh, checked_points, indexed_block
from .node_orders import unsupported
from .text import lines_of, numbers
from .vtk_cells import vtk_cell


def read_su2(path: Path) -> RawMesh:
    """Read the points and elements, with a group of faces for each marker."""
    sections: list[tuple[str, str, list[list[str]]]] = []
    for line in lines_of(path):
        key, equals, value = line.partition("%")[0].partition("=")
        if equals:
            sections.append((key.strip().upper(), value.strip(), []))
        elif key.strip() and sections:
            sections[-1][2].append(key.split())
    keys = [key for key, _, _ in sections]
    for key in "NDIME", "NELEM", "NPOIN":
        if keys.count(key) > 1:
            raise ValueError("It has several zones. Save each zone as a file of its own.")
        if key not in keys:
            raise ValueError(f"It has no {key} section: it is truncated, or is no SU2 mesh.")
    for key, value, rows in sections:
        held = keys.count("MARKER_ELEMS") if key == "NMARK" else len(rows)
        if key in ("NELEM", "NPOIN", "MARKER_ELEMS", "NMARK") and not re.match(rf"{held}\b", value):
            raise ValueError(f"It says {key}= {value}, but holds {held}. It may be truncated.")
    dim = int(numbers([sections[keys.index("NDIME")][1]], int, "NDIME")[0])
    rows = sections[keys.index("NPOIN")][2]
    points = checked_points(numbers([row[:dim] for row in rows], float, "NPOIN"))
    blocks, name = [], ""
    for key, value, rows in sections:
        name = value if key == "MARKER_TAG" else name
        if key in ("NELEM", "MARKER_ELEMS") and name != "SEND_RECEIVE":
            own = _blocks(rows, key, len(points))
            blocks += own if key == "NELEM" else [block.named(name) for block in own]
    return points, blocks


def _blocks(rows: list[list[str]], key: str, num_points: int) -> list[ElementBlock]:
    """Make blocks from rows of a VTK cell type, the nodes, and perhaps the element's number."""
    by_type: dict[Element, list[int]] = {}
    for label, kind in enumerate(numbers([row[0] for row in rows], int, key).tolist()):
        if not (element := vtk_cell(kind)):
            raise unsupported(kind, label)
        by_type.setdefault(element, []).append(label)
    blocks = []
    for element, labels in by_type.items():
        nodes = [rows[label][1 : 1 + element.num_nodes] for label in labels]
        if min(map(len, nodes)) < element.num_nodes:
            raise ValueError(f"An element of {key} has too few nodes. It may be truncated.")
        indices = numbers(nodes, int, key)
        blocks.append(indexed_block(element, indices, np.array(labels), num_points))
    return blocks
