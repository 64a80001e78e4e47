"""Read Nastran's bulk data, in small, large or free fields."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from .._mesh import (
    HEXAHEDRON,
    LINE,
    PRISM,
    PYRAMID,
    QUADRILATERAL,
    TETRAHEDRON,
    TRIANGLE,
    Element,
    Shape,
)
from .blocks import ElementBlock, RawMesh, checked_points, grouped_by_tags, indices_of
from .node_orders import gmsh_element_with, reordered_element, unsupported
from .text import included, lines_of, numbers

# Each card's shape, and how many of its fields may be nodes
_CARDS = dict.fromkeys(["CBAR", "CBEAM", "CROD", "CTUBE"], (LINE, 2))
_CARDS |= dict.fromkeys(["CTRIA3", "CTRIAR", "CTRAX3", "CPLSTN3", "CPLSTS3"], (TRIANGLE, 3))
_CARDS |= dict.fromkeys(["CTRIA6", "CTRIAX", "CTRAX6", "CPLSTN6", "CPLSTS6"], (TRIANGLE, 6))
_CARDS |= dict.fromkeys(
    ["CQUAD4", "CQUADR", "CSHEAR", "CQUADX4", "CPLSTN4", "CPLSTS4"], (QUADRILATERAL, 4)
)
_CARDS |= dict.fromkeys(["CQUAD8", "CQUADX8", "CPLSTN8", "CPLSTS8"], (QUADRILATERAL, 8))
_CARDS |= dict.fromkeys(["CQUAD", "CQUAD9", "CQUADX"], (QUADRILATERAL, 9))
_CARDS |= dict.fromkeys(["CPYRAM", "CPYRA"], (PYRAMID, 14))
_CARDS |= {"CTETRA": (TETRAHEDRON, 10), "CPENTA": (PRISM, 18), "CHEXA": (HEXAHEDRON, 27)}
_CARDS |= {"CTRIAX6": (TRIANGLE, 6)}
# The corners that each further node is the centre of, where that differs from VTK
_NODES = {PRISM: "01 12 20 03 14 25 34 45 53", HEXAHEDRON: "01 12 23 30 04 15 26 37 45 56 67 74"}
_OTHER_CELLS = re.compile(r"C(HEX|PENT|TET|PYR|QUAD|TRI|TRA|PLST)")
_EXPONENT = re.compile(r"(?<=[\d.])(?:D|(?=[-+]))")  # as in 1.5D3 and 1.5-3


def read_nastran(path: Path) -> RawMesh:
    """Read the points and elements, and group faces and cells by their property numbers."""
    lines = list(_lines((path,)))
    begins = [i for i, line in enumerate(lines) if line.lstrip().startswith("BEGIN")]
    ends = [i for i, line in enumerate(lines) if line.lstrip().startswith("ENDDATA")]
    if not ends:
        raise ValueError("It may be truncated. If it is whole, add a last line ENDDATA.")
    if len(begins) > 1:
        raise ValueError("It has several sections that BEGIN. Export it without superelements.")
    with path.open("rb") as file:
        from_gmsh = b"Created by Gmsh" in file.readline()
    grids, by_type = [], dict[Element, list[list[str]]]()
    for name, *fields in _cards(lines[begins[0] + 1 if begins else 0 : ends[0]]):
        if name in ("GRID", "GRDSET") and fields[1].strip("0"):
            raise ValueError(
                f"Its {name} {fields[0]} is given in coordinate system {fields[1]}. "
                "Export the nodes in the basic system."
            )
        if name == "GRID":
            grids.append([fields[0], *(_EXPONENT.sub("E", word) or "0" for word in fields[2:5])])
        elif name in _CARDS:
            shape, most = _CARDS[name]
            nodes = [word for word in fields[2 : 2 + most] if word.strip("0")]
            nodes = nodes[::2] + nodes[1::2] if name == "CTRIAX6" else nodes
            if not (element := _element(shape, len(nodes), from_gmsh)):
                raise unsupported(f"{name} with {len(nodes)} nodes", fields[0])
            by_type.setdefault(element, []).append([fields[0], fields[1] or "0", *nodes])
        elif name.startswith("="):
            raise ValueError("It repeats cards by '='. Export it with every card written out.")
        elif _OTHER_CELLS.match(name):
            raise unsupported(name, fields[0])
    table, blocks, tags = numbers(grids, float, "a GRID").reshape(-1, 4), [], []
    for element, cards in by_type.items():
        rows = numbers(cards, int, "an element")
        nodes = indices_of(rows[:, 2:], table[:, 0].astype(int), "GRID")
        blocks.append(ElementBlock(element, nodes, rows[:, 0], {}))
        tags.append({"": rows[:, 1]})
    if not blocks:
        raise ValueError("It has no elements. Export the mesh with its cells.")
    return checked_points(table[:, 1:]), grouped_by_tags(blocks, tags)


@functools.cache
def _element(shape: Shape, num_nodes: int, from_gmsh: bool) -> Element | None:
    """Find the element. Gmsh keeps its own order in pyramids, and in solids that Nastran lacks."""
    if sum(shape) == 3 and (num_nodes in (14, 18, 27) or (from_gmsh and shape == PYRAMID)):
        return gmsh_element_with(shape, num_nodes)
    return reordered_element(shape, num_nodes, _NODES.get(shape))


def _lines(files: tuple[Path, ...]) -> Iterator[str]:
    for line in lines_of(files[-1]):
        line = line.partition("$")[0].rstrip()
        if line[:7].upper() == "INCLUDE":
            yield from _lines(included(line[7:].strip(" '\""), files, "INCLUDE"))
        elif line and not line.startswith(("#", "//")):
            yield line.upper().expandtabs(8)


def _cards(lines: list[str]) -> list[list[str]]:
    """Return each card's name and fields, without its continuation marks."""
    cards: list[list[str]] = []
    for line in lines:
        first, *free = line.split(",") if "," in line else [line[:8]]
        count = 4 if "*" in first else 8
        fields = free or [line[i : i + 64 // count] for i in range(8, 72, 64 // count)]
        if len(fields) <= count + 1:  # a longer line of free fields has no mark
            fields = [*fields, *[""] * count][:count]
        if first.strip()[:1] not in "+*" or not cards:
            cards.append([first.strip(" *")])
        cards[-1] += map(str.strip, fields)
    return cards
