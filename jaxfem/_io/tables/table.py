"""A table of text cells: its numbers, and the choice of one table among several."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .cells import GAP, NUMBER
from .headers import Heading

_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}


class Table(NamedTuple):
    headings: dict[str, Heading]
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    labels: dict[str, str]  # its sheet, its title and such notes as `Sample: A`
    separator: str
    continues: bool  # only a repeated header parts it from the table before

    def cells(self, name: str) -> list[str]:
        place = self.headings[name].place
        return [row[place] for row in self.rows]

    def require(self, name: str, good: Sequence[object] | np.ndarray, demand: str) -> None:
        if not all(good):
            row = next(row for row, is_good in enumerate(good) if not is_good)
            sheet = f"Sheet {self.labels['sheet']!r}, row" if "sheet" in self.labels else "Line"
            cell = self.cells(name)[row]
            raise ValueError(
                f"{sheet} {self.lines[row]}: {name} is {cell!r}, but must be {demand}."
            )

    def numbers(self, names: Sequence[str], trust_points: bool = False) -> dict[str, np.ndarray]:
        """These columns as floats, in the file's units. Gaps become NaN."""
        numbers = {}
        for name in names:
            cells = self.cells(name)
            values = [c.replace(",", ".") if NUMBER.fullmatch(c) else "nan" for c in cells]
            numbers[name] = np.array(values, float)
            good = np.isfinite(numbers[name])
            good[~good] = [bool(GAP.fullmatch(cells[row])) for row in np.flatnonzero(~good)]
            self.require(name, good, "a finite number, without units or grouped digits")
        self.check_decimal_marks(names, trust_points)
        return numbers

    def check_decimal_marks(self, names: Sequence[str], trust_points: bool = False) -> None:
        """With `trust_points`, a point between semicolons is never taken to group thousands."""
        columns = {name: self.cells(name) for name in names}
        is_decimal = lambda mark, cell: mark in cell and not _GROUPED[mark].fullmatch(cell)
        shown = lambda mark: any(is_decimal(mark, c) for cells in columns.values() for c in cells)
        commas = shown(",")
        doubted_points = self.separator == ";" and not trust_points and not shown(".")
        for name, cells in columns.items():
            if commas:
                good = ["." not in cell for cell in cells]
                self.require(name, good, "written with a decimal comma, since others are")
                continue
            good = ["," not in cell for cell in cells]
            demand = "written with a decimal point: that comma could group thousands"
            self.require(name, good, demand)
            if doubted_points and any(cell.isdigit() for cell in cells):
                good = ["." not in cell for cell in cells]
                self.require(name, good, "written another way: that point could group thousands")


def choose(
    labels: Sequence[dict[str, str]], sizes: Sequence[int], key: int | str | None, word: str
) -> tuple[int, str]:
    """The index and name of the table that `key` means. `word` is what the user calls one."""
    varying = {k for k in set().union(*labels) if len({each.get(k) for each in labels}) > 1}
    telling = lambda each: [v for k, v in each.items() if k in varying or len(labels) == 1]
    names = [", ".join(dict.fromkeys(filter(None, telling(each)))) for each in labels]
    indices = range(len(labels))
    if key is None:
        found = list(indices)
    elif isinstance(key, str):
        wanted = " ".join(key.lower().split())
        known = [[text.lower() for text in (names[i], *labels[i].values())] for i in indices]
        found = [i for i in indices if wanted == known[i][0]]
        found = found or [i for i in indices if wanted in known[i]]
        found = found or [i for i in indices if any(wanted in text for text in known[i])]
    else:
        found = [i for i in indices if operator.index(key) in (i, i - len(labels))]
    if len(found) == 1:
        return found[0], names[found[0]]
    if key is None:
        cause = f"It holds {len(labels)} {word}s."
    else:
        cause = f"{word}={key!r} matches {len(found) or 'none'} of its {word}s."
    listing = "".join(f"\n  {i}: {names[i]!r}, {sizes[i]} rows" for i in found or indices)
    raise ValueError(f"{cause} Choose one with {word}=, by index or name:{listing}")
