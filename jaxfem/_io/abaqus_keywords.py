"""Split an Abaqus input file into its keywords, each with its options and lines of data."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .text import included, lines_of, numbers

_COMMA = re.compile(r',(?=(?:[^"]*"[^"]*")*[^"]*$)')  # outside quotation marks
_EXPONENT = re.compile(r"[dD](?=[-+\d])")  # as Fortran writes it


class Keyword(NamedTuple):
    name: str  # in capitals and without blanks, as are the options' names
    options: dict[str, str]
    lines: list[str]

    def rows(self) -> Iterator[list[str]]:
        return (_fields(line.rstrip(", \t")) for line in self.lines)

    def option(self, name: str) -> str:
        if not self.options.get(name):
            raise ValueError(f"One of its *{self.name} lines lacks {name}=.")
        return self.options[name]

    def reals(self, width: int) -> np.ndarray:
        """Return the first `width` numbers of each line, with zeros for missing ones."""
        rows = (_EXPONENT.sub("E", line).split(",") + [""] * width for line in self.lines)
        words = [[word.strip() or "0" for word in row[:width]] for row in rows]
        return numbers(words, float, f"*{self.name}").reshape(-1, width)


def keywords(path: Path) -> list[Keyword]:
    found: list[Keyword] = []
    for item in _items((path,)):
        if isinstance(item, Keyword):
            found.append(item)
        elif found:
            found[-1].lines.append(item)
    return found


def _items(files: tuple[Path, ...]) -> Iterator[Keyword | str]:
    """Yield the keywords and lines of data, with those of included files in their place."""
    lines = [line for line in map(str.strip, lines_of(files[-1])) if line and line[:2] != "**"]
    lines.reverse()
    while lines:
        if (line := lines.pop())[0] != "*":
            yield line
            continue
        while line.endswith(",") and lines and _continues(lines[-1]):
            line += lines.pop()
        name, *settings = _COMMA.split(line[1:])
        pairs = (setting.partition("=") for setting in settings)
        options = {_plain(key): value.strip().strip('"') for key, _, value in pairs}
        keyword = Keyword(_plain(name), options, [])
        if keyword.name != "INCLUDE":
            yield keyword
        if keyword.name in ("INCLUDE", "NODE", "ELEMENT") and "INPUT" in options:
            yield from _items(included(keyword.option("INPUT"), files, f"*{keyword.name}"))


def _continues(line: str) -> bool:
    """Tell whether a line holds more options. Some programs put a comma before data too."""
    flags = "GENERATE", "INTERNAL", "UNSORTED"
    return line[0] != "*" and ("=" in line or _plain(line.partition(",")[0]) in flags)


def _plain(word: str) -> str:
    return "".join(word.upper().split())


def _fields(line: str) -> list[str]:
    words = _COMMA.split(line) if '"' in line else line.split(",")
    return [word.strip().replace('"', "") for word in words]
