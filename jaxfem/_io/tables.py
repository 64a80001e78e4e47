"""Find a table in a text file as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import FilePath

_SEPARATORS = ",;\t| "
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_REMARK = re.compile(r"#+(\s|$)")  # not a spreadsheet's #DIV/0!

Row = tuple[int, list[str]]  # the line's number and its cells


class Table(NamedTuple):
    """Text cells by the lower-case name of their column, and the line of each row."""

    columns: dict[str, list[str]]
    lines: list[int]

    def require(self, name: str, good: Sequence[object] | np.ndarray, demand: str) -> None:
        for line, cell, is_good in zip(self.lines, self.columns[name], good, strict=True):
            if not is_good:
                raise ValueError(f"Line {line}: {name} is {cell!r}, but must be {demand}.")

    def numbers(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """These columns as finite floats. They must agree on a decimal point or comma."""
        for name in names:
            matches = [_NUMBER.fullmatch(cell) for cell in self.columns[name]]
            self.require(name, matches, "a finite number, without units or grouped digits")
        self._check_commas(names)
        as_floats = lambda cells: np.array([cell.replace(",", ".") for cell in cells], float)
        numbers = {name: as_floats(self.columns[name]) for name in names}
        for name, values in numbers.items():
            self.require(name, np.isfinite(values), "a finite number")
        return numbers

    def _check_commas(self, names: Sequence[str]) -> None:
        cells = [cell for name in names for cell in self.columns[name]]
        if any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells):
            other, demand = ".", "written with a decimal comma, since others are"
        else:
            other, demand = ",", "written with a decimal point: that comma could group thousands"
        for name in names:
            self.require(name, [other not in cell for cell in self.columns[name]], demand)


def read_table(path: FilePath, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """The rows below the first line that names all the `required` columns."""
    text = _read_text(path)
    nearest: list[str] = []
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, cells in rows:
            cells = cells[1:] if separator == " " and cells[0] == "#" else cells  # numpy.savetxt
            header = [cell.lstrip("# ").lower() for cell in cells]
            if set(required) <= set(header):
                return _table(header, rows, [*required, *optional])
            nearest = max(nearest, header, key=lambda names: len(set(required) & set(names)))
    missing = ", ".join(name for name in required if name not in nearest)
    found = f" The nearest has {', '.join(map(repr, nearest))}, and lacks {missing}."
    raise ValueError(
        f"No line names the columns {', '.join(required)}.{found if nearest else ''} "
        "Save the table as CSV, with these names and no units in its header."
    )


def _read_text(path: FilePath) -> str:
    try:
        from charset_normalizer import from_bytes
    except ImportError as error:
        raise ImportError('Reading tables needs: pip install "jaxfem[tables]"') from error
    match = from_bytes(Path(path).read_bytes()).best()
    if match is None:
        raise ValueError("It is not a text file. Save the table as CSV.")
    return str(match)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not empty. A space as the separator stands for any run of spaces."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(
        (line.strip().expandtabs(1) for line in lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
    )
    try:
        for cells in reader:
            cells = [unicodedata.normalize("NFKC", c).replace("−", "-").strip() for c in cells]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num}: {error}. Is a quote left open?") from None


def _table(header: list[str], rows: Iterator[Row], wanted: Sequence[str]) -> Table:
    for name in wanted:
        if header.count(name) > 1:
            raise ValueError(f"It has two columns called {name}. Remove one.")
        with_units = [cell for cell in header if re.match(rf"{name}\s*[(\[/]", cell)]
        if with_units and name not in header:
            raise ValueError(f"Units are not converted: call the column {with_units[0]!r} {name}.")
    width = max(index for index, name in enumerate(header) if name) + 1
    table = Table({name: [] for name in wanted if name in header}, [])
    for line, cells in rows:
        if _REMARK.match(cells[0]) or [cell.lower() for cell in cells] == header:
            continue
        if any(cells[width:]):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but the header has {width}. "
                "With decimal commas, separate the columns by semicolons."
            )
        cells += [""] * (width - len(cells))
        table.lines.append(line)
        for name, column in table.columns.items():
            column.append(cells[header.index(name)])
    if not table.lines:
        raise ValueError("It has no rows below its header.")
    return table
