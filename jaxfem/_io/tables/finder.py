"""Find the tables in a file, among its titles, notes and rows of units."""

import itertools
import re
from collections.abc import Sequence

from ..errors import FilePath
from .cells import GAP, NUMBER, Row, Sheet, candidate_sheets
from .headers import Heading, TableSchema, headings_in, side_by_side, uncommented
from .rows import (
    REMARK,
    data_runs,
    filled,
    is_caption,
    is_comment,
    is_numbers,
    labels_in,
    other_header,
    split_preamble,
)
from .table import Table
from .units import NO_UNITS

_COMMENT_COLUMN = re.compile(r"(?i)|(note|comment|remark)s?")

Headers = dict[int, tuple[TableSchema, list[Heading]]]  # by the index of their row


def find_tables(path: FilePath, schemas: Sequence[TableSchema]) -> list[Table]:
    """Return every table whose header fits one of the `schemas`, in the order of the file."""
    nearest: tuple[int, str] = (0, "")
    has_header = False
    for sheets in candidate_sheets(path):
        tables, notes = [], []
        for sheet in sheets:
            headers: Headers = {}
            for index, (line, cells) in enumerate(sheet.rows):
                if sum(cell[:1].isalpha() or cell[:1] in ("#", "%") for cell in cells) < 2:
                    continue
                cells = uncommented(cells, sheet.separator)
                for schema in schemas:
                    headings = headings_in(cells, schema)
                    if not (lacking := schema.lacks(headings)):
                        headers[index] = schema, headings
                        break
                    if len(headings) > nearest[0]:
                        has = ", ".join(map(repr, filter(None, cells)))
                        lacks = "; ".join(lacking)
                        nearest = len(headings), f" Line {line} has {has}, and lacks {lacks}."
            has_header |= bool(headers)
            found, loose = _tables(sheet, _without_legends(sheet, headers))
            tables += found
            notes += loose
        if tables:
            return [table._replace(other_notes=notes) for table in tables]
    if has_header:
        raise ValueError(
            "It has no rows of numbers below its header, or they have another separator."
        )
    kinds = (", ".join(dict.fromkeys(group[0] for group in schema.needs)) for schema in schemas)
    raise ValueError(
        f"No line names the columns {', or '.join(kinds)}.{nearest[1]} "
        "Save the table as CSV or a workbook, with these names above its columns."
    )


def _without_legends(sheet: Sheet, headers: Headers) -> Headers:
    """Drop a line such as `x, y in mm` above a header without units, since it is only a note."""
    kept = dict(headers)
    for first, second in itertools.pairwise(headers):
        schema, headings = headers[second]
        is_bare = any(not h.unit and schema.quantities[h.name].units != NO_UNITS for h in headings)
        places = [heading.place for heading in headers[first][1]]
        body, _ = split_preamble(sheet.rows[first + 1 : second], places)
        if is_bare and not any(data_runs(body, places)):
            del kept[first]
    return kept


def _tables(sheet: Sheet, headers: Headers) -> tuple[list[Table], list[str]]:
    """Return a sheet's tables, and all the text outside them."""
    tables: list[Table] = []
    asides = [sheet.name, *sheet.notes]
    used = {sheet.rows[start].line for start in headers}
    labels = {"sheet": sheet.name} if sheet.name else {}
    notes = sheet.rows[: min(headers, default=0)]
    for start, stop in itertools.pairwise([*headers, len(sheet.rows)]):
        schema, headings = headers[start]
        header = uncommented(sheet.rows[start].cells, sheet.separator)
        groups = bare_groups = side_by_side(headings, schema)
        places = sorted({heading.place for group in groups for heading in group})
        body, preamble, titles = sheet.rows[start + 1 : stop], [], []
        if notes and _is_units(notes[-1], headings, schema):
            body.insert(0, notes.pop())
        if stop < len(sheet.rows):
            body, preamble = split_preamble(body, places)
        for run, (above, rows) in enumerate(data_runs(body, places)):
            unit_rows = [row for row in above if _is_units(row, headings, schema)]
            if run and other_header([r for r in above if r not in unit_rows], rows, places, titles):
                if not any(map(is_caption, above)):  # under a title they are plainly another step
                    tables[-1] = tables[-1]._replace(unread_line=rows[0].line)
                break
            if run == 0 or unit_rows:
                groups = [[_with_unit(h, above, schema, sheet) for h in g] for g in bare_groups]
                used |= {row.line for row in unit_rows}
                above = [row for row in above if is_caption(row) or REMARK.match(row.cells[0])]
            notes = [*notes, *above]
            _check_widths(rows, header, sheet.separator)
            padded = [row.cells + [""] * (len(header) - len(row.cells)) for row in rows]
            lines = [row.line for row in rows]
            used.update(lines)
            # Rows of numbers among the notes end another step, and what is above them is its own.
            nearest = list(itertools.takewhile(lambda row: not is_numbers(row), reversed(notes)))
            said = _texts([row for row in nearest if row.line not in used], sheet)
            titles = titles if run else said
            continues = len(groups) == 1 and all(map(is_comment, notes))
            about = [sheet.name, *sheet.notes, *titles, *said]
            asides += _notes_in_columns(header, padded)
            shared = Table({}, header, padded, lines, {}, sheet.separator, continues, about, [])
            ends = [group[-1].place + 1 for group in groups[:-1]]
            for group, left, right in zip(groups, [0, *ends], [*ends, None], strict=True):
                labels = labels | labels_in([row.cells[left:right] for row in notes])
                own = labels | ({"column": group[-1].text} if len(groups) > 1 else {})
                by_name = {heading.name: heading for heading in group}
                tables.append(shared._replace(headings=by_name, labels=own))
            notes = []
        notes = [*notes, *preamble]
    rest = [row for row in sheet.rows if row.line not in used]
    loose = asides + _texts([row for row in rest if not is_numbers(row)], sheet)
    if len(tables) == 1 and not any(map(is_numbers, rest)):  # so its footer is about it too
        tables = [tables[0]._replace(notes=loose)]
    return tables, loose


def _notes_in_columns(header: list[str], rows: list[list[str]]) -> list[str]:
    """Return the notes in a column of comments, in one without a name, or over an empty one."""
    notes = []
    columns = itertools.zip_longest(header, *rows, fillvalue="")
    for title, *cells in columns:
        if _COMMENT_COLUMN.fullmatch(title):
            notes += [cell for cell in dict.fromkeys(cells) if re.search(r"[^\W\d]{2}", cell)]
        elif not any(cells) and re.search(r"(?i)^\(|\bunits?\b|\sin\s", title):
            notes.append(title)
    return notes


def _texts(rows: list[Row], sheet: Sheet) -> list[str]:
    separator = " " if sheet.separator == " " else ", "
    return [separator.join(filter(None, row.cells)) for row in rows]


def _is_units(row: Row, headings: list[Heading], schema: TableSchema) -> bool:
    units = ((schema.quantities[h.name].units, filled(row, [h.place])) for h in headings)
    return sum(kind.recognises(cell) for kind, cells in units for cell in cells) > 1


def _with_unit(heading: Heading, below: list[Row], schema: TableSchema, sheet: Sheet) -> Heading:
    """Return the heading with the unit from the rows between it and the numbers."""
    units = schema.quantities[heading.name].units
    known, unknown = [heading.unit] if heading.unit else [], []
    for row in below:
        for cell in filled(Row(row.line, uncommented(row.cells, sheet.separator)), [heading.place]):
            if GAP.fullmatch(cell.strip("[]():")):
                continue
            if units.recognises(cell):
                known.append(cell)
            elif not (is_caption(row) or REMARK.match(row.cells[0])):
                unknown.append(cell)
    return heading._replace(unit=units.agreed(known, heading.name) or [*unknown, ""][0])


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
