"""Read the lines, numbers and included files of the mesh formats that are text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


def lines_of(path: Path) -> list[str]:
    return path.read_text("utf-8-sig", errors="replace").split("\n")


def included(name: str, parents: tuple[Path, ...], keyword: str) -> tuple[Path, ...]:
    """Return the chain of including files, extended by the one that the last calls `name`."""
    places = [parent.parent / name.replace("\\", "/") for parent in parents]
    if not (found := [place.resolve() for place in places if place.is_file()]):
        raise ValueError(f"Its {keyword} file {name} is missing. Put it at {places[0]}.")
    if found[0] in map(Path.resolve, parents):
        raise ValueError(f"Its {keyword} file {name} includes itself.")
    return (*parents, found[0])


def numbers(words: Sequence[Any], kind: type, where: str) -> np.ndarray:
    """Convert words to an array of `kind`. An error says that the bad one is in `where`."""
    try:
        return np.array(words, kind)
    except ValueError as error:
        raise ValueError(f"It has a bad number in {where} ({str(error)[:100]}).") from None
