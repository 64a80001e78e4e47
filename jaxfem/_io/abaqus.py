"""Hand meshio an Abaqus file in the form that it reads correctly."""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

# A solid element's name gives its dimension and nodes; the rest is physics. meshio knows only some.
_TYPE = re.compile(r"(TYPE\s*=\s*)([A-Z]*C3D|[A-Z]*C(?:PS|PE|AX|2D)|M3D)(\d+)\w*", re.IGNORECASE)
_KNOWN = {
    2: {3: "CPS3", 4: "CPS4", 6: "CPE6", 8: "S8R", 9: "S9R5"},
    3: {4: "C3D4", 6: "C3D6", 8: "C3D8", 10: "C3D10", 20: "C3D20"},
}
_ELEMENTS = re.compile(r"^\*ELEMENT\s*,.*", re.IGNORECASE | re.MULTILINE)
_SET = re.compile(r"ELSET\s*=\s*([^,\n]*[^,\s])", re.IGNORECASE)
_SET_OF_SETS = re.compile(rf"^\*ELSET.*?{_SET.pattern}.*\n *[^\d\s*]", re.IGNORECASE | re.MULTILINE)


def _known_type(match: re.Match[str]) -> str:
    known = _KNOWN[3 if match[2].upper().endswith("C3D") else 2].get(int(match[3]))
    return match[1] + known if known else match[0]


def read(path: Path) -> Any:
    import meshio

    text = path.read_text("utf-8-sig", errors="replace")
    if len(re.findall(r"(?im)^\*NODE\s*(?:,|$)", text)) > 1:  # meshio keeps only the last
        raise ValueError("it has several *NODE sections; merge its parts into one")
    file = io.StringIO(_ELEMENTS.sub(lambda line: _TYPE.sub(_known_type, line[0]), text))
    file.name = str(path)  # for *INCLUDE
    source = meshio.abaqus.read(file)
    # meshio gives the sets of *ELEMENT lines to the wrong blocks, unless each has one of its own.
    names = [found[1] if (found := _SET.search(line)) else "" for line in _ELEMENTS.findall(text)]
    for name in filter(None, names):
        sizes = [len(b) * (own == name) for b, own in zip(source.cells, names, strict=False)]
        matched = len(names) == len(source.cells)
        source.cell_sets[name] = list(map(np.arange, sizes)) if matched else []
    for name in _SET_OF_SETS.findall(text):  # and likewise the sets that are made of sets
        source.cell_sets.pop(name, None)
    for block in source.cells:
        if block.type == "line3":  # Abaqus has the middle node in the middle
            block.data = block.data[:, [0, 2, 1]]
    return source


def warn_if_cut(path: Path, source: Any) -> None:
    """The format has no counts and no closing line, so truncation can only be suspected."""
    used = np.unique(np.concatenate([block.data.ravel() for block in source.cells]))
    last = path.read_bytes().rpartition(b"\n*")[2][:20].upper()
    if len(used) < len(source.points) and re.match(rb"ELEMENT\s*,", last):
        warnings.warn(
            f"{path} may be truncated: it ends among its elements, and "
            f"{len(source.points) - len(used)} nodes are unused. If it is whole, add a line *END.",
            stacklevel=5,
        )
