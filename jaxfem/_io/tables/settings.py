"""Read an instrument's settings, which a file states in a note or in a column of their own."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .cells import NUMBER, to_float
from .headers import ColumnKind, spaced
from .stated_units import units_of
from .table import Table
from .units import TEMPERATURE as TEMPERATURE_UNITS

TEMPERATURE = ColumnKind(
    "((test|melt|barrel|sample|set) )?temp(eratur(e)?)?|t(?=[\\s_/([=:,.\\d-]*(°|deg|c\\b|k\\b))",
    TEMPERATURE_UNITS,
)
_START = r"(?:^\W*|(?<=[,;:(|–-])\s*|(?<=\bat )|(?<=\bwith )|(?<=\band ))"
_BRACKETED = r"\s*(?:[(\[](?P<before>[^])]*)[])]|(?:/|in )\s*(?P<after>[^\s\d:=,]+))?"
_AMOUNT = rf"[\s:=,]*(?P<number>{NUMBER.pattern})(?![\d/:]|[.,]\d)(?P<rest>[^;]{{0,30}})"


class Setting(NamedTuple):
    """What some notes say of one quantity. It is judged only if it is needed."""

    name: str
    kind: ColumnKind
    statements: list[tuple[str, str, str]]  # the number, its unit and the whole note

    def value(self) -> float:
        values = {self._value(*each): each[2] for each in self.statements}
        if not np.allclose(list(values), next(iter(values)), rtol=1e-9, atol=0):
            raise ValueError(
                f"The {self.name} is stated twice: {' and '.join(map(repr, values.values()))}. "
                "Remove one, or give it a column."
            )
        return next(iter(values))

    def _value(self, number: str, unit: str, note: str) -> float:
        units = self.kind.units
        if not units.knows(unit) and not unit:
            raise ValueError(
                f"{note!r} gives the {self.name} no unit. Add one of {units.examples}."
            )
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
            raise ValueError(f"{note!r} has a comma that could group thousands. Write a point.")
        value = units.to_si(to_float(number), unit, repr(note))
        if not value > 0:
            raise ValueError(f"{note!r} gives a {self.name} that is not positive.")
        return value


def _statements(notes: Iterable[str], kind: ColumnKind) -> list[tuple[str, str, str]]:
    pattern = re.compile(rf"(?i){_START}(?:{spaced(kind.names)}){_BRACKETED}(?={_AMOUNT})")
    found = []
    for note in notes:
        for match in pattern.finditer(note):
            words = re.findall(r"[^\s,()[\]]+", match["rest"])
            spellings = (" ".join(words[:count]).rstrip(".") for count in (2, 1))
            unit = (
                match["before"]
                or match["after"]
                or next(filter(kind.units.recognises, spellings), "")
            )
            # A lone letter or a bare number after a word may mean anything, as in `Test, L2`.
            if unit or re.match(r"\s*[:=,]", note[match.end() :]):
                found.append((match["number"], unit, note))
    return found


def _settings(notes: Sequence[str], kinds: Mapping[str, ColumnKind]) -> dict[str, Setting]:
    found = {name: Setting(name, kind, _statements(notes, kind)) for name, kind in kinds.items()}
    return {name: each for name, each in found.items() if each.statements}


def stated_settings(
    tables: Sequence[Table], kinds: Mapping[str, ColumnKind]
) -> list[dict[str, Setting]]:
    """Return the settings in each table's notes. One holds down its sheet, until it is changed."""
    own = {note for table in tables for note in table.notes}
    general = _settings([note for note in tables[0].other_notes if note not in own], kinds)
    found, before = [], None
    for table in tables:
        goes_on = before is not None and before.labels.get("sheet") == table.labels.get("sheet")
        fresh = Counter(table.notes) - Counter(before.notes if before and goes_on else ())
        found.append((found[-1] if goes_on else general) | _settings(list(fresh), kinds))
        before = table
    # Columns side by side come from different dies or tools, and a note could mean any of them.
    shared = lambda settings: {n: each for n, each in settings.items() if n.startswith("barrel")}
    pairs = zip(tables, found, strict=True)
    return [shared(each) if "column" in table.labels else each for table, each in pairs]


def in_si(
    table: Table, name: str, kind: ColumnKind, rows: np.ndarray, is_setting: bool
) -> np.ndarray:
    """Return these rows of a column, which must state its unit. A setting is filled downwards."""
    values = table.numbers([name], slice(None) if is_setting else rows)[name]
    if is_setting:
        is_given = np.array([bool(cell) for cell in table.cells(name)])
        values = values[np.maximum.accumulate(np.arange(len(values)) * is_given)][rows]
    units = units_of(own := table.only(rows), name, kind)
    if "" in units and not kind.units.knows("") and np.isfinite(values).any():
        raise ValueError(
            f"{name} has no unit. Give it in the header, one of {kind.units.examples}, in square "
            "brackets."
        )
    for unit in np.unique(units[np.isfinite(values)]).tolist():
        values[units == unit] = kind.units.to_si(values[units == unit], unit, name)
    if is_setting:
        own.require(name, ~(values <= 0), "positive")
    return values
