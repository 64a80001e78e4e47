"""Parse the numbers in a table of text cells, and choose one table among several."""

import itertools
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .cells import GAP, to_float
from .headers import Heading
from .rows import LABEL_COLUMN

Choice = int | str | Sequence[int | str] | None

_LISTED = 40
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}


class Table(NamedTuple):
    headings: dict[str, Heading]
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    labels: dict[str, str]  # its sheet, its title and such notes as `Sample: A`
    separator: str
    continues: bool  # only a repeated header parts it from the table before
    notes: list[str]  # the titles and settings that are surely about it
    other_notes: list[str]  # the rest of the file's
    unread_line: int = 0  # where numbers follow it under an unknown header without a title

    @property
    def places(self) -> set[int]:
        """Return the indices of the columns whose quantity is known."""
        return {heading.place for heading in self.headings.values()}

    def unread(self) -> list[str]:
        """Return a warning in a list if numbers below the table were left out."""
        message = "The numbers from line {} are under another header, and are left out."
        return [message.format(self.unread_line)] if self.unread_line else []

    def only(self, rows: Sequence[int] | np.ndarray) -> "Table":
        lines = [self.lines[row] for row in rows]
        return self._replace(rows=[self.rows[row] for row in rows], lines=lines)

    def labels_at(self, place: int) -> list[str]:
        """Return a column of labels, filled downwards, as a merged cell fills only one row."""
        column = (row[place] for row in self.rows)
        return list(itertools.accumulate(column, lambda above, cell: cell or above))

    def label_columns(self) -> dict[str, list[str]]:
        """Return the columns, such as `sample`, whose labels group the rows."""
        titled = ((title, place) for place, title in enumerate(self.header))
        columns = {title: self.labels_at(i) for title, i in titled if LABEL_COLUMN.fullmatch(title)}
        return {title: cells for title, cells in columns.items() if len(set(cells)) < len(cells)}

    def grouped(self, columns: dict[str, list[str]]) -> list[tuple[dict[str, str], np.ndarray]]:
        """Return the labels and row indices of each group that agrees in these `columns`."""
        groups: dict[tuple[str, ...], list[int]] = {}
        for row in range(len(self.rows)):
            key = tuple(cells[row].lower() for cells in columns.values())
            groups.setdefault(key, []).append(row)
        label = lambda title, cell: cell if cell[:1].isalpha() else f"{title} {cell}".strip()
        labels = lambda row: {title: label(title, cells[row]) for title, cells in columns.items()}
        return [(labels(rows[0]), np.array(rows)) for rows in groups.values()]

    def floats(self, place: int) -> np.ndarray:
        """Return a column as floats, with NaN for each cell that is not a number."""
        return np.array([to_float(row[place]) for row in self.rows], float)

    def cells(self, name: str) -> list[str]:
        place = self.headings[name].place
        return [row[place] for row in self.rows]

    def require(self, name: str, good: Sequence[object] | np.ndarray, demand: str) -> None:
        """Raise a ValueError that names the first row of a column which is not `good`."""
        if not all(good):
            row = next(row for row, is_good in enumerate(good) if not is_good)
            sheet = f"Sheet {self.labels['sheet']!r}, row" if "sheet" in self.labels else "Line"
            cell = self.cells(name)[row]
            raise ValueError(
                f"{sheet} {self.lines[row]}: {name} is {cell!r}, but must be {demand}."
            )

    def numbers(
        self, names: Sequence[str], rows: np.ndarray | slice = slice(None)
    ) -> dict[str, np.ndarray]:
        """Return these `rows` of these columns as floats in the file's units, and gaps as NaN.

        The other rows only help to show what a comma means.
        """
        numbers = {}
        for name in names:
            cells = self.cells(name)
            numbers[name] = self.floats(self.headings[name].place)
            good = np.ones(len(cells), bool)
            good[rows] = np.isfinite(numbers[name][rows])
            good[~good] = [bool(GAP.fullmatch(cells[row])) for row in np.flatnonzero(~good)]
            self.require(name, good, "a finite number, without units or grouped digits")
        self._check_decimal_marks(names)
        return {name: column[rows] for name, column in numbers.items()}

    def _check_decimal_marks(self, names: Sequence[str]) -> None:
        columns = {name: self.cells(name) for name in names}
        is_decimal = lambda mark, cell: mark in cell and not _GROUPED[mark].fullmatch(cell)
        shown = lambda mark: any(is_decimal(mark, c) for cells in columns.values() for c in cells)
        commas = shown(",")
        doubted_points = self.separator == ";" and not shown(".")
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
    labels: Sequence[dict[str, str]], sizes: Sequence[int], keys: Choice, word: str
) -> list[tuple[int, str]]:
    """Return the index and name of each table that `keys` select. Errors call one a `word`."""
    keys_listed = list(keys) if isinstance(keys, Sequence) and not isinstance(keys, str) else [keys]
    if not keys_listed:
        raise ValueError(f"{word}= is empty. List at least one index or name.")
    varying = {k for k in set().union(*labels) if len({each.get(k) for each in labels}) > 1}
    telling = lambda each: [v for k, v in each.items() if k in varying or len(labels) == 1]
    names = [", ".join(dict.fromkeys(filter(None, telling(each)))) for each in labels]
    found = dict.fromkeys(_index(labels, names, sizes, key, word) for key in keys_listed)
    return [(index, names[index]) for index in found]


def _index(
    labels: Sequence[dict[str, str]],
    names: list[str],
    sizes: Sequence[int],
    key: int | str | None,
    word: str,
) -> int:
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
        return found[0]
    if key is None:
        cause = f"It holds {len(labels)} {word}s."
    else:
        cause = f"{word}={key!r} matches {len(found) or 'none'} of its {word}s."
    listed = found or indices
    listing = "".join(f"\n  {i}: {names[i]!r}, {sizes[i]} rows" for i in listed[:_LISTED])
    listing += f"\n  and {len(listed) - _LISTED} more" * (len(listed) > _LISTED)
    raise ValueError(
        f"{cause} Choose one with {word}=, by index or name, or join several in a list:{listing}"
    )
