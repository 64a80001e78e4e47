"""Map the names of Abaqus's element types to shapes, and number their faces."""

import re

import numpy as np

from .._mesh import (
    HEXAHEDRON,
    LINE,
    POINT,
    PRISM,
    PYRAMID,
    QUADRILATERAL,
    TETRAHEDRON,
    TRIANGLE,
    Element,
)
from .abaqus_keywords import Keyword
from .node_orders import complete_element, reordered_element, unsupported
from .text import numbers

# The corners of the faces S1, S2, …
FACES = {
    LINE: "0 1",
    TRIANGLE: "01 12 20",
    QUADRILATERAL: "01 12 23 30",
    TETRAHEDRON: "012 031 132 230",
    PYRAMID: "0123 041 142 243 340",
    PRISM: "012 354 0143 1254 2035",
    HEXAHEDRON: "0123 4765 0451 1562 2673 3740",
}
# A name gives the dimension and the number of nodes; the rest of it is physics.
_FAMILIES = [
    (r"(?:[A-Z]*C3D|COH3D|CSS|SC)(\d+)", (TETRAHEDRON, PYRAMID, PRISM, HEXAHEDRON)),
    (
        r"(?:[A-Z]*C(?:PS|PEG?|G?AX|2D)|COH(?:2D|AX)|(?:SF)?M3D|[RF]3D|D?S|STRI)(\d)",
        (TRIANGLE, QUADRILATERAL),
    ),
    (r"(?:T[23]D|R[2B]\d?D|RAX|DC1D|DCC1D|AC1D|F2D|FAX)(\d)", (LINE,)),
]
_BEAM = re.compile(r"(?:B[23]|PIPE[23]|[SM]AX|DSAX)([123])")  # the digit is the order
_NO_CELLS = re.compile(r"MASS|ROTARYI|HEATCAP|SPRING|DASHPOT|CONN|JOINT|D?GAP|DCOUP")
# The corners that each further node is the centre of, where that differs from VTK
_NODES = {HEXAHEDRON: "01 12 23 30 45 56 67 74 04 15 26 37 01234567 0123 4567 0145 1256 2367 0347"}


def elements(keyword: Keyword) -> tuple[Element, np.ndarray]:
    """Return the type of an *ELEMENT section, and its rows of an element's number and nodes."""
    kind = keyword.option("TYPE").upper()
    if not (element := _element(kind)):
        raise unsupported(kind, numbers(next(keyword.rows())[:1], int, "*ELEMENT")[0])
    if element.shape == PRISM and _first_row_length(keyword) == 19:  # Gmsh calls these C3D6
        element = complete_element(PRISM, 2)
    rows, width = [], 1 + element.num_nodes
    for words in keyword.rows():
        if rows and len(rows[-1]) < width:
            rows[-1] += words
        else:
            rows.append(words)
    for row in rows:
        if len(row) < width or (len(row) > width and element.dim > 1):  # a beam may have one more
            raise ValueError(
                f"Element {row[0]} does not have the {width - 1} nodes of a {kind}. "
                "The file may be truncated."
            )
    # Springs and connectors name nodes of instances, and only their own numbers matter.
    table = numbers([row[: width if element.dim else 1] for row in rows], int, "*ELEMENT")
    return element, table[:, [0, 1, 3, 2]] if (element.shape, width) == (LINE, 4) else table


def _first_row_length(keyword: Keyword) -> int:
    lines = keyword.lines[:2] if keyword.lines[0].endswith(",") else keyword.lines[:1]
    return len("".join(lines).split(","))


def _element(kind: str) -> Element | None:
    if _NO_CELLS.match(kind):
        return reordered_element(POINT, 1, None)
    if beam := _BEAM.match(kind):
        return reordered_element(LINE, 3 if beam[1] == "2" else 2, None)
    for pattern, shapes in _FAMILIES:
        if found := re.match(pattern, kind):
            fitting = (reordered_element(s, int(found[1]), _NODES.get(s)) for s in shapes)
            return next(filter(None, fitting), None)
    return None
