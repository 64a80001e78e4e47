"""Tell a table's rows of data from the notes, settings and totals around them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from .cells import GAP, NUMBER, Row

_LABEL = "sample|specimen|test|result|series|curve|run|fluid|material|interval|zone|name|label"
_STEP = (
    "frame|step|seg(ment)?|action|phase|stage|sweep|ramp|branch|direction|cycle|trial|experiment"
    "|snapshot|measurement|procedure|sequence|abschnitt|messung"
)
LABEL_COLUMN = re.compile(
    rf"(?i)((test|procedure|program|sweep|ramp)[\s_]*)?({_LABEL}|{_STEP})"
    r"[\s_]*(id|name|no\.?|nr\.?|number|index|type|#)?"
)

_NUMERIC = re.compile(r"(?!1\s*[/_])[-+<>~]?\s*[.,]?\d|#[A-Z/0]+[!?]")  # or a spoilt number
REMARK = re.compile(r"[#%]+(\s|$)")  # not a spreadsheet's #DIV/0!
_TOTAL = re.compile(r"(?i)(grand )?total|sum|mean|average|avg")
_STATISTIC = re.compile(r"(?i)median|min|max|std|st\.? ?dev")
_LABELLED = re.compile(rf"(?i)({_LABEL})(?: name| id| and data points)?\s*: *(.*)")
_NEW_PART = re.compile(rf"(?i)({_LABEL}|{_STEP})(\s*:.*| \d+)")


def _first(row: Row) -> str:
    return next(filter(None, row.cells))


def _text(cells: list[str]) -> str:
    return " ".join(" ".join(cells).lstrip("#% ").split())


def filled(row: Row, places: Sequence[int]) -> list[str]:
    return [row.cells[place] for place in places if place < len(row.cells) and row.cells[place]]


def _is_data(row: Row, places: Sequence[int]) -> bool:
    cells, first = filled(row, places), _first(row)
    is_setting = first.endswith(":") and (first in cells or len(cells) < max(len(places), 3))
    if REMARK.match(row.cells[0]) or is_setting:
        return False
    return any(map(_NUMERIC.match, cells)) or bool(NUMBER.fullmatch(first))


def _starts_part(row: Row) -> bool:
    """Tell whether a row is a note such as `Sample: A` or `# frame 2`, which starts a part."""
    text = _text(row.cells)
    return bool(_LABELLED.fullmatch(text) or _NEW_PART.fullmatch(text))


def is_comment(row: Row) -> bool:
    """Tell whether a row is a comment that does not start a new sample or step."""
    return bool(REMARK.match(row.cells[0])) and not _starts_part(row)


def is_caption(row: Row) -> bool:
    """Tell whether a row is a note such as `Sample: A`, or has only its first cell filled."""
    return _first(row).endswith(":") or not any(row.cells[1:])


def other_header(
    notes: list[Row], rows: list[Row], places: Sequence[int], titles: list[str]
) -> bool:
    """Tell whether the `notes` name other columns for the `rows`, and not a further sample."""
    like_a_title = {word for title in titles for word in title.replace(",", " ").split()[:1]}
    for note in notes:
        first, count = _first(note), sum(map(bool, note.cells))
        is_label = (first.endswith(":") and count == 2) or _starts_part(note)
        names_each = count > 1 and count == sum(map(bool, rows[0].cells))
        if is_label or (count == 2 and first.split()[0] in like_a_title):
            continue
        if len(set(filled(note, places))) > 1 or (names_each and len(note.cells) <= places[-1]):
            return True
    return False


def is_numbers(row: Row) -> bool:
    """Tell whether a row holds the numbers of any table, including one that is not wanted."""
    count = sum(bool(NUMBER.fullmatch(cell)) for cell in row.cells)
    return count > 1 and bool(NUMBER.fullmatch(_first(row)))


def split_preamble(body: list[Row], places: Sequence[int]) -> tuple[list[Row], list[Row]]:
    """Split a table's rows from the next one's settings, which may hold numbers too."""
    end = len(body)
    for index in reversed(range(end)):
        row = body[index]
        if _is_data(row, places) and sum(bool(_NUMERIC.match(c)) for c in filled(row, places)) > 1:
            break
        if not _NUMERIC.match(_first(row)):
            end = index
    return body[:end], body[end:]


def data_runs(body: list[Row], places: Sequence[int]) -> Iterator[tuple[list[Row], list[Row]]]:
    """Yield the notes above each unbroken run of data, and its rows."""
    notes, rows = [], []
    counts = Counter(map(_first, body))
    for row in body:
        if rows and (is_comment(row) or _is_summary(row, rows[-1], places, counts)):
            continue
        if _is_data(row, places) or (rows and _is_gap(row, places)):
            rows.append(row)
            continue
        if rows:
            yield notes, rows
            notes, rows = [], []
        notes.append(row)
    if rows:
        yield notes, rows


def _is_gap(row: Row, places: Sequence[int]) -> bool:
    cells = filled(row, places)
    return bool(cells) and all(map(GAP.fullmatch, cells))


def _is_summary(row: Row, previous: Row, places: Sequence[int], counts: Counter[str]) -> bool:
    """Tell whether a row holds totals or means, and not a sample or probe that is called so."""
    first = _first(row)
    if not (_TOTAL.fullmatch(first) or _STATISTIC.fullmatch(first)):
        return False
    if any(cell.isalpha() and cell != first for cell in filled(row, places)):  # names its quantity
        return False
    among_numbers = all(map(NUMBER.fullmatch, filled(previous, [row.cells.index(first)])))
    return among_numbers or (counts[first] == 1 and bool(_TOTAL.fullmatch(first)))


def labels_in(notes: list[list[str]]) -> dict[str, str]:
    """Return a table's labels from the notes above it: those like `Sample: A`, or the last."""
    texts = [_text(cells) for cells in notes if any(cells)]
    labels = {}
    for match in filter(None, map(_LABELLED.fullmatch, texts)):
        key, value = match[1].lower(), match[2]
        labels[key] = f"{key} {value.split()[0]}" if re.fullmatch(r"[\d ]+", value) else value
    return labels | {"title": texts[-1] if texts and not labels else ""}
