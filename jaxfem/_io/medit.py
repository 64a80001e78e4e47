"""Read Medit's text format, with the elements of order 2 that Gmsh writes."""

import re
from pathlib import Path

import numpy as np

from .blocks import RawMesh, checked_points, grouped_by_tags, indexed_block
from .node_orders import unsupported, vtk_elements
from .text import lines_of, numbers

_TYPES = {"Edges": "line", "Triangles": "triangle", "Quadrilaterals": "quad", "Tetrahedra": "tetra"}
_TYPES |= {"Pyramids": "pyramid", "Prisms": "wedge", "Hexahedra": "hexahedron"}
_TYPES |= {"Hexaedra": "hexahedron", "EdgesP2": "line3", "TrianglesP2": "triangle6"}
_TYPES |= {"QuadrilateralsQ2": "quad9", "TetrahedraP2": "tetra10"}
_KEYWORD = re.compile(r"(?<!\S)([A-Z][A-Za-z]+\w*)")
_ELEMENTS = re.compile(rf"({'|'.join(_TYPES)}|Polygons|Polyhedra)([PQ]\d)?")


def read_medit(path: Path) -> RawMesh:
    """Read the points and elements, and group faces and cells by their reference numbers."""
    _, *parts = _KEYWORD.split("\n".join(line.partition("#")[0] for line in lines_of(path)))
    sections = list(zip(parts[::2], parts[1::2], strict=True))
    bodies = dict(sections)
    for name in "Dimension", "Vertices":
        if name not in bodies:
            raise ValueError(f"It has no {name}: it is truncated, or is no Medit mesh.")
    dim = numbers(bodies["Dimension"].split(), int, "Dimension")[0]
    points = checked_points(_table("Vertices", bodies["Vertices"], dim + 1, float)[:, :-1])
    blocks, tags, start = [], [], 1
    for name, body in sections:
        if name in _TYPES:
            element = vtk_elements()[_TYPES[name]]
            rows = _table(name, body, element.num_nodes + 1, int)
            labels = start + np.arange(len(rows))
            blocks.append(indexed_block(element, rows[:, :-1] - 1, labels, len(points)))
            tags.append({"": rows[:, -1]})
            start += len(rows)
        elif _ELEMENTS.fullmatch(name):
            raise unsupported(name, start)
    return points, grouped_by_tags(blocks, tags)


def _table(name: str, body: str, width: int, kind: type) -> np.ndarray:
    values = numbers(body.split(), kind, name)
    if not len(values) or len(values) - 1 != values[0] * width:
        raise ValueError(f"Its {name} do not match their count. It may be truncated.")
    return values[1:].reshape(-1, width)
