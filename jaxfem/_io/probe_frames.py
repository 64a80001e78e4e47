"""Join the pages of a table of probes, and tell its frames apart."""

import re

from .tables.rows import LABEL_COLUMN
from .tables.stated_units import mentions_units
from .tables.table import Table

_TIME = re.compile(r"(?i)(t|time|time[\s_]?(step|stamp)|image|case)([\s_]*[(\[/].*|_[mu]?s)?")


def frames_in(found: list[Table]) -> list[Table]:
    """Join the tables that continue each other, and split the result into one for each frame."""
    tables: list[Table] = []
    for table in found:
        if tables and _continues(tables[-1], table):
            tables[-1].rows.extend(table.rows)
            tables[-1].lines.extend(table.lines)
        else:
            tables.append(table)
    return [frame for table in tables for frame in _frames(table)]


def _probes(table: Table) -> list[tuple[str, ...]]:
    """Return the position and the quantity of each row, as text."""
    names = [name for name in ("x", "y", "z", "quantity") if name in table.headings]
    return list(zip(*map(table.cells, names), strict=True))


def _continues(first: Table, second: Table) -> bool:
    columns = lambda table: [(h.name, h.place, h.unit) for h in table.headings.values()]
    if not second.continues or first.labels.get("sheet") != second.labels.get("sheet"):
        return False
    if columns(first) != columns(second) or mentions_units(set(second.notes) - set(first.notes)):
        return False
    probes = set(_probes(second))
    return 2 * len(probes.intersection(_probes(first))) <= len(probes)


def _frames(table: Table) -> list[Table]:
    """Split a table by a column such as `frame` or `time`, if the same probes recur under it."""
    is_label = lambda title: LABEL_COLUMN.fullmatch(title) or _TIME.fullmatch(title)
    titles = {place: title for place, title in enumerate(table.header) if is_label(title)}
    probes = _probes(table) if titles else []
    columns = {}
    for place, title in titles.items():
        cells = table.labels_at(place)
        recur = len(set(zip(cells, probes, strict=True))) >= 1.5 * len(set(probes))
        if recur and 2 * len(set(cells)) <= len(cells):
            columns[title] = cells
    if not columns:
        return [table]
    groups = table.grouped(columns)
    return [table.only(rows)._replace(labels=table.labels | own) for own, rows in groups]
