"""Split a text file or a workbook into rows of text cells."""

import csv
import importlib
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ..errors import FilePath

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
GAP = re.compile(r"|[+-]?nan|#div/0!|#?n/?a|null|none|[-–—]+", re.IGNORECASE)

# Left to choose freely, the decoder takes the lone dot of a Windows file's Pa·s for Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "latin_1"]
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_WIDE_SPACE = re.compile(r"\s{2,}|(?<=\d)\s(?=[-+.\d])")
_WORD = re.compile(r'"[^"]*"|\[[^]]*\]|\([^)]*\)|[^\s[(]+(?: ?\[[^]]*\]| ?\([^)]*\))?\S*')
_AFTER_UNIT = re.compile(r"(?<=[])])\s+(?![\s(\[])")
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_VARIABLES = re.compile(r'\bvariables\s*=\s*((?:"[^"]*"[\s,]*)+|.*)', re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    """A sheet holds the rows that are not empty. It has a separator, or in a workbook a name."""

    rows: list[Row]
    separator: str = ""
    name: str = ""
    notes: Sequence[str] = ()  # what a format of its own says outside the rows


def to_float(cell: str) -> float:
    """Return a cell's number, which may have a decimal comma, or else NaN."""
    return float(cell.replace(",", ".") if NUMBER.fullmatch(cell) else "nan")


def candidate_sheets(path: FilePath) -> Iterator[list[Sheet]]:
    """Yield each way to split the file into sheets of cells, the likeliest first."""
    content = Path(path).read_bytes()
    if content.startswith(_WORKBOOK_SIGNATURES):
        yield _workbook(content)
        return
    from_bytes = _optional("charset_normalizer").from_bytes
    text = str(from_bytes(content, cp_isolation=_ENCODINGS, threshold=10).best())
    lines = io.StringIO(text, newline=None).readlines()
    separators = ",;\t|"
    if lines and (declared := _EXCEL_SEPARATOR.fullmatch(lines[0])):
        separators, lines[0] = declared[1] + separators, "\n"
    if rows := _tidy(_tecplot(lines)):
        rest = _tidy((0, [line]) for line in _VARIABLES.sub("", text).splitlines())
        notes = [note for _, (note,) in rest if not NUMBER.match(note)]
        yield [Sheet(rows, " ", notes=notes)]
    if rows := _tidy(_davis(lines)):
        yield [Sheet(rows, " ", notes=["DaVis"])]
    for separator in filter(text.count, separators):
        yield [Sheet(_tidy(_delimited(lines, separator)), separator)]
    for split in ([_WIDE_SPACE.split(line.strip()) for line in lines], _words(lines)):
        words = ([word.strip('"') for word in row] for row in split)
        yield [Sheet(_tidy(enumerate(words, 1)), " ")]


def _words(lines: list[str]) -> Iterator[list[str]]:
    """Split lines at spaces, but keep a name such as `Vector type [-]` whole if each has a unit."""
    rows = [_WORD.findall(line) for line in lines]
    widths = Counter(len(row) for row in rows if row and NUMBER.fullmatch(row[0]))
    width = max(widths, key=widths.__getitem__, default=0)
    for line, row in zip(lines, rows, strict=True):
        names = _AFTER_UNIT.split(line.strip())
        yield names if len(row) > width == len(names) else row


def _optional(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError('Reading tables needs: pip install "jaxfem[tables]"') from error


def _tidy(rows: Iterable[tuple[int, Iterable[object]]]) -> list[Row]:
    plain = lambda cell: unicodedata.normalize("NFKC", str(cell)).replace("−", "-").strip()
    tidied = (Row(line, [plain(cell) for cell in cells]) for line, cells in rows)
    return [row for row in tidied if any(row.cells)]


def _workbook(content: bytes) -> list[Sheet]:
    calamine = _optional("python_calamine")
    whole = lambda cell: int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    sheets = []
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
            sheets.append(Sheet(_tidy(enumerate((map(whole, row) for row in rows), 1)), name=name))
    except calamine.CalamineError as error:
        raise ValueError(
            f"It is a damaged or locked workbook, or another archive ({error}). Save it again."
        ) from None
    return sheets


def _delimited(lines: list[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    swallowed_row = re.compile(rf"\n.*\d *{re.escape(separator)} *[-+.\d]")
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and any(map(swallowed_row.search, cells)):
                raise csv.Error("a cell runs on over rows of numbers")
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line}: {error}. Is a quote left open?") from None


def _tecplot(lines: list[str]) -> Iterator[Row]:
    """Yield the rows of a Tecplot file, whose `VARIABLES` name columns and `ZONE`s tables."""
    text = "".join(lines)
    variables = _VARIABLES.search(text)
    if not variables or not re.search(r"(?im)\bzone\b|^\s*variables", text):
        return
    names = re.findall(r'"[^"]*"|[^\s,]+', variables[1])
    first = text.count("\n", 0, variables.end()) + 1
    yield Row(first, [name.strip('"') for name in names])
    for line, content in enumerate(text[variables.end() :].split("\n"), first):
        if re.search(r"(?i)\b(f|datapacking)\s*=\s*(fe)?block", content):
            raise ValueError(f"Line {line}: the data are in blocks. Export them as POINT.")
        if re.search(r"(?i)\bzone\b", content):
            title = re.search(r'(?i)\bt\s*=\s*"([^"]*)', content)
            yield Row(line, ["zone:", title[1] if title else ""])
        elif "=" not in content:
            separator = r",\s+|\s+" if " " in content.strip() else r",|\s+"
            yield Row(line, re.split(separator, content.strip()))


def _davis(lines: list[str]) -> Iterator[Row]:
    """Yield the rows of a DaVis file, under a header made from the units in its first line."""
    declaration = re.match(r"(?i)#davis\b.*\b([23])D-vector", lines[0]) if lines else None
    units = re.findall(r'"([^"]*)"', lines[0])[1::2] if declaration else []
    if not declaration or len(units) < 3:
        return
    dim = int(declaration[1])
    axes = zip("xyz"[:dim], [units[0], units[1], units[-2]], strict=False)
    speeds = [(name, units[-1]) for name in "uvw"[:dim]]
    yield Row(1, [f"{name} [{unit}]" for name, unit in [*axes, *speeds]])
    for line, content in enumerate(lines[1:], 2):
        yield Row(line, content.split())
