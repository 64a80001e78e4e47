"""Tell which column of a table holds what, from the words in its header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .units import NO_UNITS, Units


def spaced(names: str) -> str:
    """Return the regular expression with each space matching any punctuation, or none."""
    return names.replace(" ", r"[\s_.:-]*")


class ColumnKind(NamedTuple):
    """A kind of column is known by a pattern of `names`, to be `spaced`, and by its units."""

    names: str
    units: Units = NO_UNITS

    def unit_in(self, heading: str) -> str | None:
        """Return the unit after this kind's name: '' for none, and None for another name."""
        named = lambda rest: self._match(rest, heading)
        if named(r"[.:]?"):
            return ""
        if match := named(r"[\s_.,]*(?P<unit>[(\[/].*)"):
            return match["unit"]
        match = named(r"[\s_.,]+(?:in[\s_]+)?(?P<unit>.+)")
        return match["unit"] if match and self.units.recognises(match["unit"]) else None

    def unit_after(self, label: str, heading: str) -> str | None:
        """Return the unit where a label follows the name, as in `viscosity 20 °C [cP]`."""
        if not (match := self._match(rf"[\s_.,:(-]+(?P<rest>{label}.*)", heading)):
            return None
        rest = match["rest"]
        if bracket := re.search(r"(\[.*\]|\(.*\))$", rest):
            return bracket[0]
        words = re.findall(r"[^\s_,/()[\]]+", rest)
        for start, word in enumerate(words):
            for stop in range(len(words), start, -1):
                unit = " ".join(words[start:stop])
                is_last = stop == len(words)
                # Before a label, a lone letter is a label too.
                if self.units.recognises(unit) and word != "in" and (is_last or len(unit) > 1):
                    is_amount = start and words[start - 1].isdigit() and not is_last
                    return rest if is_amount else unit  # `100 cP oil` is refused as a unit
        if rest.endswith(")"):
            return None
        return bracket[0] if (bracket := re.search(r"\[.*\]", rest)) else ""

    def fits(self, heading: "Heading") -> bool:
        return not heading.unit or self.units.knows(heading.unit)

    def _match(self, rest: str, heading: str) -> re.Match[str] | None:
        return re.fullmatch(rf"(?is)(?:{spaced(self.names)}){rest}", heading)


class TableSchema(NamedTuple):
    """A schema lists the columns that a table may have. It needs one of each group in `needs`."""

    quantities: dict[str, ColumnKind]
    needs: Sequence[Sequence[str]]
    repeatable: Sequence[str] = ()  # these may have a labelled column for each of several tables

    def lacks(self, headings: Sequence["Heading"]) -> list[str]:
        names = {heading.name for heading in headings}
        return [" or ".join(group) for group in self.needs if names.isdisjoint(group)]


class Heading(NamedTuple):
    name: str
    place: int
    text: str
    unit: str


def uncommented(cells: list[str], separator: str) -> list[str]:
    """Return a row without the comment mark that numpy.savetxt or MATLAB puts before a header."""
    if separator == " " and cells[0] in ("#", "%"):
        return cells[1:]
    return [cell.lstrip("#% ") for cell in cells]


def headings_in(cells: list[str], schema: TableSchema) -> list[Heading]:
    """Return a heading for each cell of a row that names one of the schema's columns."""
    found = {
        place: Heading(name, place, cell, unit)
        for place, cell in enumerate(cells)
        if cell[:1].isalpha()
        for name, quantity in schema.quantities.items()
        if (unit := quantity.unit_in(cell)) is not None
    }
    for name in schema.repeatable:
        quantity = schema.quantities[name]
        plain = [h.place for h in found.values() if h.name == name and quantity.fits(h)]
        # Beside a plain `viscosity`, `viscosity 2` is another, but `viscosity error` is not.
        labelled = {
            place: Heading(name, place, cell, unit)
            for place, cell in enumerate(cells)
            if place not in plain
            and (unit := quantity.unit_after(r"\d" if plain else r"\w", cell)) is not None
        }
        if len(plain) + len(labelled) > 1:  # a lone label may be an unknown unit
            found |= labelled
    return [found[place] for place in sorted(found)]


def side_by_side(headings: list[Heading], schema: TableSchema) -> list[list[Heading]]:
    """Return the headings of each table in a row. The next starts where the first name recurs."""
    starts = [i for i, heading in enumerate(headings) if heading.name == headings[0].name]
    groups = [headings[i:j] for i, j in zip(starts, [*starts[1:], None], strict=True)]
    if any(schema.lacks(group) for group in groups):
        groups = [headings]
    return [table for group in groups for table in _split_repeated(group, schema)]


def _split_repeated(headings: list[Heading], schema: TableSchema) -> list[list[Heading]]:
    """Return the headings of one table, or of one for each column of a repeatable quantity."""
    single, repeated = [], {}
    # Where the columns with units make a whole table, a bare `x` beside `x [mm]` is an index.
    explicit = [h for h in headings if schema.quantities[h.name].units.knows(h.unit)]
    explicit = [] if schema.repeatable or schema.lacks(explicit) else explicit
    for name in dict.fromkeys(heading.name for heading in headings):
        rivals = [heading for heading in headings if heading.name == name]
        rivals = [heading for heading in rivals if heading in explicit] or rivals
        best = list(filter(schema.quantities[name].fits, rivals)) or rivals[:1]
        if len(best) > 1:
            repeated[name] = best
        else:
            single += best
    name = next((name for name in schema.repeatable for h in headings if h.name == name), "")
    own = repeated.get(name, [])
    if not repeated or (name and not schema.lacks(single + own)):
        return [[*single, heading] for heading in own] or [single]
    first, second, *_ = next(iter(repeated.values()))
    raise ValueError(
        f"It has two columns called {first.name}: {first.text!r} and {second.text!r}. "
        "Remove or rename one."
    )
