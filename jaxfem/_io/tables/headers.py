"""Tell which column of a table holds what, from the words in its header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .units import NO_UNITS, Units


class Quantity(NamedTuple):
    """What a column may hold. `names` is a pattern, where a space is any punctuation or none."""

    names: str
    units: Units = NO_UNITS

    def unit_in(self, heading: str) -> str | None:
        """The unit that follows this quantity's name: '' for none, None for another name."""
        names = self.names.replace(" ", r"[\s_.:-]*")
        named = lambda rest: re.fullmatch(rf"(?is)(?:{names}){rest}", heading)
        if named(r"[.:]?"):
            return ""
        if match := named(r"[\s_.,]*(?P<unit>[(\[/].*)"):
            return match["unit"]
        match = named(r"[\s_.,]+(?:in[\s_]+)?(?P<unit>.+)")
        return match["unit"] if match and self.units.recognises(match["unit"]) else None


class Layout(NamedTuple):
    """A kind of table. Its header names a quantity from each group in `needs`."""

    quantities: dict[str, Quantity]
    needs: Sequence[Sequence[str]]
    prefers_bare_names: bool = False  # `x` beside `x [mm]` is otherwise refused

    def lacks(self, headings: Sequence["Heading"]) -> list[str]:
        names = {heading.name for heading in headings}
        return [" or ".join(group) for group in self.needs if names.isdisjoint(group)]


class Heading(NamedTuple):
    name: str
    place: int
    text: str
    unit: str


def uncommented(cells: list[str], separator: str) -> list[str]:
    """A row without the mark that numpy.savetxt or MATLAB puts before a header."""
    if separator == " " and cells[0] in ("#", "%"):
        return cells[1:]
    return [cell.lstrip("#% ") for cell in cells]


def headings_in(cells: list[str], layout: Layout) -> list[Heading]:
    return [
        Heading(name, place, cell, unit)
        for place, cell in enumerate(cells)
        if cell[:1].isalpha()
        for name, quantity in layout.quantities.items()
        if (unit := quantity.unit_in(cell)) is not None
    ]


def side_by_side(headings: list[Heading], layout: Layout) -> list[list[Heading]]:
    """The headings of each table in a row. Another table starts where the first name recurs."""
    starts = [i for i, heading in enumerate(headings) if heading.name == headings[0].name]
    groups = [headings[i:j] for i, j in zip(starts, [*starts[1:], None], strict=True)]
    if any(layout.lacks(group) for group in groups):
        groups = [headings]
    return [_one_of_each(group, layout) for group in groups]


def _one_of_each(headings: list[Heading], layout: Layout) -> list[Heading]:
    chosen = []
    for name in dict.fromkeys(heading.name for heading in headings):
        rivals = [heading for heading in headings if heading.name == name]
        units = layout.quantities[name].units
        bare = [h for h in rivals if layout.prefers_bare_names and h.text.lower() == name]
        best = bare or [h for h in rivals if not h.unit or units.knows(h.unit)] or rivals[:1]
        if len(best) > 1:
            raise ValueError(
                f"It has two columns called {name}: {best[0].text!r} and {best[1].text!r}. "
                "Remove or rename one."
            )
        chosen += best
    return chosen
