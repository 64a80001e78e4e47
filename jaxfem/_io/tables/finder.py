"""Find the tables in a file, among its titles, notes and rows of units."""

import itertools
import warnings
from collections.abc import Iterator, Sequence

from ..errors import FilePath
from .cells import GAP, NUMBER, Row, Sheet, readings
from .headers import Heading, Layout, headings_in, side_by_side, uncommented
from .rows import REMARK, before_preamble, filled, is_caption, is_header, labels_in, runs
from .table import Table


def find_tables(path: FilePath, layouts: Sequence[Layout]) -> list[Table]:
    """Every table whose header fits one of the `layouts`, in file order."""
    nearest: tuple[int, str] = (0, "")
    has_header = False
    for sheets in readings(path):
        tables = []
        for sheet in sheets:
            headers: dict[int, tuple[Layout, list[Heading]]] = {}
            for index, (line, cells) in enumerate(sheet.rows):
                if sum(cell[:1].isalpha() or cell[:1] in ("#", "%") for cell in cells) < 2:
                    continue
                cells = uncommented(cells, sheet.separator)
                for layout in layouts:
                    headings = headings_in(cells, layout)
                    if not (lacking := layout.lacks(headings)):
                        headers[index] = layout, headings
                        break
                    if len(headings) > nearest[0]:
                        has = ", ".join(map(repr, filter(None, cells)))
                        lacks = "; ".join(lacking)
                        nearest = len(headings), f" Line {line} has {has}, and lacks {lacks}."
            has_header |= bool(headers)
            tables += _tables(sheet, headers)
        if tables:
            return tables
    if has_header:
        raise ValueError(
            "It has no rows of numbers below its header, or they have another separator."
        )
    kinds = (", ".join(dict.fromkeys(group[0] for group in layout.needs)) for layout in layouts)
    raise ValueError(
        f"No line names the columns {', or '.join(kinds)}.{nearest[1]} "
        "Save the table as CSV or a workbook, with these names above its columns."
    )


def _tables(sheet: Sheet, headers: dict[int, tuple[Layout, list[Heading]]]) -> Iterator[Table]:
    labels = {"sheet": sheet.name} if sheet.name else {}
    notes = sheet.rows[: min(headers, default=0)]
    for start, stop in itertools.pairwise([*headers, len(sheet.rows)]):
        layout, headings = headers[start]
        header = uncommented(sheet.rows[start].cells, sheet.separator)
        groups = side_by_side(headings, layout)
        places = sorted({heading.place for group in groups for heading in group})
        body, preamble = sheet.rows[start + 1 : stop], []
        if notes and _is_units(notes[-1], headings, layout):
            body.insert(0, notes.pop())
        if stop < len(sheet.rows):
            body, preamble = before_preamble(body, places)
        for run, (above, rows) in enumerate(runs(body, places)):
            if run == 0:
                groups = [[_with_unit(h, above, layout, sheet) for h in group] for group in groups]
                above = [row for row in above if is_caption(row)]
            elif any(is_header(row, places) for row in above):
                warnings.warn(
                    f"The numbers from line {rows[0].line} are under another header, "
                    "and are left out.",
                    stacklevel=4,
                )
                break
            notes = [*notes, *above]
            _check_widths(rows, header, sheet.separator)
            padded = [row.cells + [""] * (len(header) - len(row.cells)) for row in rows]
            continues = len(groups) == 1 and all(REMARK.match(row.cells[0]) for row in notes)
            ends = [group[-1].place + 1 for group in groups[:-1]]
            for group, left, right in zip(groups, [0, *ends], [*ends, None], strict=True):
                labels = labels | labels_in([row.cells[left:right] for row in notes])
                named = {heading.name: heading for heading in group}
                lines = [row.line for row in rows]
                own = labels | ({"column": group[-1].text} if len(groups) > 1 else {})
                yield Table(named, header, padded, lines, own, sheet.separator, continues)
            notes = []
        notes = [*notes, *preamble]


def _is_units(row: Row, headings: list[Heading], layout: Layout) -> bool:
    units = ((layout.quantities[h.name].units, filled(row, [h.place])) for h in headings)
    return sum(kind.recognises(cell) for kind, cells in units for cell in cells) > 1


def _with_unit(heading: Heading, below: list[Row], layout: Layout, sheet: Sheet) -> Heading:
    """The heading, with the unit that stands between it and the numbers."""
    units = layout.quantities[heading.name].units
    known, unknown = [heading.unit] if heading.unit else [], []
    for row in below:
        for cell in filled(Row(row.line, uncommented(row.cells, sheet.separator)), [heading.place]):
            if GAP.fullmatch(cell.strip("[]():")):
                continue
            if units.recognises(cell):
                known.append(cell)
            elif not (is_caption(row) or REMARK.match(row.cells[0])):
                unknown.append(cell)
    if len(known) > 1 and len({units.size(unit, heading.name) for unit in known}) > 1:
        raise ValueError(f"{heading.name} has two units, {' and '.join(known)}. Remove one.")
    return heading._replace(unit=[*known, *unknown, ""][0])


def _check_widths(rows: list[Row], header: list[str], separator: str) -> None:
    """Refuse text whose cells may have slipped into the next column."""
    if not separator:
        return
    width = max(place for place, name in enumerate(header) if name) + 1
    least = 0
    if separator == " ":  # only words at the end of a row can go missing harmlessly
        longest = max((row.cells for row in rows), key=len)
        words = itertools.takewhile(lambda cell: not NUMBER.fullmatch(cell), reversed(longest))
        least = width - len(list(words)) if len(longest) == width else width
    for line, cells in rows:
        if len(cells) < least or any(cells[width:]):
            remedy = "With decimal commas, separate" if separator == "," else "Separate"
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but the header has {width}. "
                f"{remedy} the columns by semicolons, and name each."
            )
