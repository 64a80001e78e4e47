"""Find a column's unit wherever the file states it: header, column of units, title or footer."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .cells import GAP, NUMBER
from .headers import ColumnKind, spaced
from .table import Table
from .units import ANY_UNITS, VISCOSITY, Units, is_pixels

_WORD = re.compile(r'[^\s,;:=()[\]"]+')
_ALSO_A_WORD = re.compile(r"(?i:.|in|ins|um|ms|bars?|pas|mils?|thou|min)|[A-Z]{2,3}")
_FILLER = re.compile(
    r"(?i)([\W_]|\b(in|is|are|and|all|given|measured|expressed|values?|data)\b|units?\b)*$"
)
_ALL_COLUMNS = re.compile(r"(?i)[,;(.]\s*(all|units?|values|data)\b")
_APPARATUS = re.compile(r"(?i)(size|grö(ß|ss)e|gap|spalt|diameter|thickness|window)s?$")
_UNIT_COLUMN = re.compile(r"(?i)(?:(.*?)[\s_.]*(?:units?|einheit)|units?[\s_]+(?:of )?(.+))")


class _Mention(NamedTuple):
    """A mention is a unit in a note, with the text before and after it."""

    unit: str
    before: str
    after: str
    note: str

    @property
    def subject(self) -> str:
        return _FILLER.sub("", self.before)

    @property
    def is_amount(self) -> bool:
        """Tell whether the unit belongs to a number, as in `gap 1 mm` or `gap [mm]: 1`."""
        number_follows = re.match(r"[])]?[\s:=,]*[-+]?\d[\d.,eE+-]*\s*($|[,;])", self.after)
        return bool(re.search(r"\d,?\s*$", self.before) or number_follows)

    @property
    def is_statement(self) -> bool:
        ends = re.match(r'(?i)\s*($|[]),;."]|(and|at|for)\b)', self.after)
        is_name = not self.before.strip() and self.unit.isupper()  # a sheet called CP or P
        return bool(ends) and not self.is_amount and not is_name

    @property
    def is_general(self) -> bool:
        """Tell whether the unit is of no column in particular, as in `Units: mm, mm/s`."""
        return not self.subject or bool(_ALL_COLUMNS.search(self.before, len(self.subject)))

    def names(self, pattern: str) -> bool:
        start = r"(^\W*|[,;:(.\"–-]\s*|\b(and|with|of)\s+)((all|the)\s+)*"
        others = r"((\s*[,&]\s*|\s+and\s+|\s+)[xyzuvw])*"
        return bool(re.search(rf"(?i){start}({spaced(pattern)}){others}$", self.subject))


def units_of(table: Table, name: str, quantity: ColumnKind, is_checked: bool = False) -> np.ndarray:
    """Return the unit in each row of a column, or '' where the file states none.

    A note that may or may not give the unit is refused, unless the caller `is_checked` otherwise.
    """
    kind, heading = quantity.units, table.headings[name]
    mentions = _mentions(table.notes, quantity)
    statements = [mention for mention in mentions if mention.is_statement]
    stated = [m.unit for m in statements if m.names(quantity.names)]
    stated = stated or [m.unit for m in statements if m.names(kind.nouns)]
    if not stated:
        general = [m for m in statements if m.is_general]
        # A list of units says nothing against a header, but a lone unit does.
        stated = [m.unit for m in general if not heading.unit or len(_WORD.findall(m.note)) < 3]
    cells = _unit_cells(table, name, quantity)
    units = {}
    for cell in dict.fromkeys(cells):
        # A long table's header may suit its velocities, and leave the pressures to the rows.
        in_header = heading.unit if not cell or kind.recognises(heading.unit) else ""
        units[cell] = kind.agreed([cell, in_header, *stated], name)
    if "" in units.values() and not is_checked:
        for mention in mentions + _mentions(table.other_notes, quantity):
            if _casts_doubt(mention, quantity):
                raise ValueError(
                    f"{name} has no unit, but {mention.note!r} mentions {mention.unit}. "
                    f"Give its unit in the header, one of {kind.examples}, in square brackets."
                )
    if "" in units.values() and not all(kind.is_si(unit) for unit in units.values() if unit):
        raise ValueError(
            f"{name} has the unit {max(units.values())!r} in some rows, but none in line "
            f"{table.lines[cells.index('')]}. Give each row its unit."
        )
    return np.array([units[cell] for cell in cells], str)


def si_factors(units: np.ndarray, name: str, quantity: ColumnKind) -> np.ndarray:
    """Return the factor that converts each row's unit to SI."""
    distinct, owners = np.unique(units, return_inverse=True)
    sizes = [quantity.units.size(unit, name) if unit else 1.0 for unit in distinct.tolist()]
    return np.array(sizes)[owners]


def mentions_units(notes: Iterable[str]) -> bool:
    return any(
        mention.is_statement for note in notes for mention in _units_in(note, note, ANY_UNITS)
    )


def _casts_doubt(mention: _Mention, quantity: ColumnKind) -> bool:
    kind, unit = quantity.units, mention.unit
    if kind.is_si(unit) or _APPARATUS.search(mention.subject):
        return False
    is_named = mention.names(f"{quantity.names}|{kind.nouns}")
    is_introduced = re.search(r"(?i)(\bin |[(\[]|\d )$", mention.before)
    if _ALSO_A_WORD.fullmatch(unit) and not (is_named or is_introduced):
        return mention.is_statement and mention.is_general
    if not mention.is_amount:
        return True
    # An `oil of 100 cP` or a scale in mm/px hints at the table's unit; `inlet 1 mm/s` does not.
    is_scale = is_pixels(unit) and "/" in unit
    return kind is VISCOSITY or is_scale or (is_named and not re.search(r"\d", mention.before[-3:]))


def _mentions(notes: list[str], quantity: ColumnKind) -> list[_Mention]:
    slash = re.compile(rf"(?i)\b({spaced(quantity.names)})[/_](?=\w)")
    known = ANY_UNITS | quantity.units
    found = (m for note in notes for m in _units_in(slash.sub(r"\1 in ", note), note, known))
    return [mention for mention in found if quantity.units.recognises(mention.unit)]


def _units_in(text: str, note: str, known: Units) -> Iterator[_Mention]:
    words, done, last_mention = list(_WORD.finditer(text)), 0, None
    for index, word in enumerate(words):
        if word.start() < done or not any(map(str.isalpha, word[0])):
            continue
        is_preposition = word[0].lower() == "in"
        if is_preposition and re.match(r"\s+\S", text[word.end() :]):
            continue
        for last in reversed(words[index : index + 3]):
            unit = text[word.start() : last.end()].rstrip(".")
            if not re.search(r"[][(),;:=]", unit) and known.recognises(unit):
                end = word.start() + len(unit)
                # The u of `u [m/s]` and the P of `P in kPa` are names.
                if len(unit) > 1 or not re.match(r"\s*([(\[]|in\b)", text[end:]):
                    mention = _Mention(unit, text[done : word.start()][-80:], text[end:], note)
                    done, last_mention = end, _inherit_subject(last_mention, mention)
                    yield last_mention
                break


def _inherit_subject(first: _Mention | None, second: _Mention) -> _Mention:
    """Give a listed unit the subject of the one before it, as in `gap in mm, µm`."""
    if first and not second.subject and not (first.is_general and first.is_statement):
        return second._replace(before=(first.before + first.unit + second.before)[-80:])
    return second


def _unit_cells(table: Table, name: str, quantity: ColumnKind) -> list[str]:
    """Return each row's entry in this column's own column of units, or else in a shared one."""
    place, shared = table.headings[name].place, []
    is_bare, measured = not table.headings[name].unit, table.places
    for column, title in enumerate(table.header):
        match = _UNIT_COLUMN.fullmatch(title)
        if column in measured or not (match or (not title and column == place + 1)):
            continue
        cells = [row[column] for row in table.rows]
        cells = ["" if GAP.fullmatch(cell) or NUMBER.fullmatch(cell) else cell for cell in cells]
        owner = (match[1] or match[2]) if match else ""
        fits = any(map(quantity.units.recognises, set(cells)))
        if owner:
            if re.fullmatch(f"(?i){spaced(f'{name}|{quantity.names}')}", owner):
                return cells
            if re.fullmatch(f"(?i){spaced(quantity.units.nouns)}", owner):
                shared = cells
        elif column == place + 1 and fits:
            return cells
        elif match and (name == "value" or (fits and (column - 1 in measured or is_bare))):
            shared = cells  # in a long table, whatever it holds is the value's unit
        elif match and column == place + 1 and not any(map(ANY_UNITS.recognises, set(cells))):
            return cells
    return shared or [""] * len(table.rows)
