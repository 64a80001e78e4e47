"""Viscosity against shear rate, as rheometers export it."""

import itertools
import os
import re
import warnings
from collections.abc import Iterator

import equinox as eqx
import numpy as np
from jaxtyping import Float

from .._summary import summarise
from .errors import FilePath, naming
from .tables.finder import find_tables
from .tables.headers import Layout, Quantity
from .tables.rows import LABEL
from .tables.table import Table, choose
from .tables.units import PRESSURE, RATE, VISCOSITY

_GAMMA_DOT = "[γɣ] (\u0307|dot)|gamma dot"
_QUANTITIES = {
    "shear rate": Quantity(
        f"(shear |(shear )?strain )?rate( ({_GAMMA_DOT}))?|{_GAMMA_DOT}|gp|scherrate", RATE
    ),
    "viscosity": Quantity(
        "(apparent |dynamic )?(shear )?visc(osity)?( [ημ])?|eta|mu|[ημ]|viskosit.t", VISCOSITY
    ),
    "stress": Quantity("(shear )?stress( [τσ])?|tau|τ|schubspannung", PRESSURE),
}
_ANY_TWO = [("shear rate", "stress"), ("viscosity", "stress"), ("shear rate", "viscosity")]
_LAYOUT = Layout(_QUANTITIES, _ANY_TWO, repeatable=("viscosity", "stress", "shear rate"))
_MILLI = re.compile(r"(?i)\b(mPa\W?s|cPs?|centipoise)\b")
_LABEL_COLUMN = re.compile(rf"(?i)({LABEL})[\s_]*(id|name|no\.?|number)?")


class FlowCurve(eqx.Module):
    """A rheometer's measurements, in the order measured.

    Attributes:
        shear_rate: In 1/s.
        viscosity: In Pa·s.
        name: What the file calls this curve.
    """

    shear_rate: Float[np.ndarray, " count"]
    viscosity: Float[np.ndarray, " count"]
    name: str = eqx.field(static=True, default="")

    def __repr__(self) -> str:
        arrays = self.shear_rate, self.viscosity
        if not all(isinstance(a, np.ndarray) and a.ndim == 1 and a.size for a in arrays):
            return summarise(self)
        rates, viscosities = (f"{array.min():.3g} to {array.max():.3g}" for array in arrays)
        name = f"{self.name!r}, " if self.name else ""
        return f"FlowCurve({name}{self.shear_rate.size} points, {rates} 1/s, {viscosities} Pa·s)"


def read_flow_curve(path: FilePath, curve: int | str | None = None) -> FlowCurve:
    """A text file or workbook with two of shear rate, viscosity and stress, converted to SI.

    Where it holds several curves, `curve` is an index, a name or part of one; the error lists
    them. Rows without a positive shear rate and viscosity are dropped, with a warning.
    """
    with naming(path):
        tables = find_tables(path, [_LAYOUT])
        curves = [(table, *part) for table in tables for part in _curves_in(table)]
        labels = [table.labels | own for table, own, _ in curves]
        index, name = choose(labels, [len(rows) for *_, rows in curves], curve, "curve")
        table, _, rows = curves[index]
        rate, viscosity = (values[rows] for values in _rate_and_viscosity(table))
        kept = (rate > 0) & (viscosity > 0) & np.isfinite(rate) & np.isfinite(viscosity)
        if not kept.any():
            raise ValueError("No row has a positive shear rate and viscosity.")
    for doubt in _doubts(table, rate, kept):
        warnings.warn(f"{os.fspath(path)}: {doubt}", stacklevel=2)
    return FlowCurve(rate[kept], viscosity[kept], name)


def _doubts(table: Table, rate: np.ndarray, kept: np.ndarray) -> Iterator[str]:
    if not kept.all():
        yield (
            f"dropped {(~kept).sum()} of {kept.size} rows, "
            "whose shear rate or viscosity is missing or not positive."
        )
    if restarts := _restarts(rate[kept]):
        yield (
            f"{restarts + 1} sweeps are read as one curve. "
            "If they differ, tell them apart in a column called sample."
        )
    is_bare = "viscosity" in table.headings and not table.headings["viscosity"].unit
    if is_bare and (unit := _MILLI.search(" ".join(table.labels.values()))):
        yield (
            f"the viscosity is read in Pa·s, though the title mentions {unit[0]}. "
            "Give the unit in the header, as in 'viscosity [mPa·s]'."
        )


def _restarts(rate: np.ndarray) -> int:
    """How often a steady sweep jumps back to its start. Shuffled rates are no sweep."""
    steps = np.diff(np.log(rate))
    backwards = np.abs(steps[steps * np.sign(steps).sum() < 0])
    jumps = (backwards > np.ptp(np.log(rate)) / 2).sum()
    return jumps if jumps == backwards.size and 3 * (jumps + 1) <= rate.size else 0


def _rate_and_viscosity(table: Table) -> tuple[np.ndarray, np.ndarray]:
    names = [name for name in _QUANTITIES if name in table.headings][:2]
    values = table.numbers(names)
    for name in names:
        if unit := table.headings[name].unit:
            values[name] *= _QUANTITIES[name].units.size(unit, name)
    with np.errstate(all="ignore"):
        if "viscosity" not in values:
            return values["shear rate"], values["stress"] / values["shear rate"]
        if "shear rate" not in values:
            return values["stress"] / values["viscosity"], values["viscosity"]
        if "stress" in table.headings and not table.headings["viscosity"].unit:
            _check_against_stress(table, values["shear rate"] * values["viscosity"])
    return values["shear rate"], values["viscosity"]


def _check_against_stress(table: Table, expected: np.ndarray) -> None:
    """The stress tells whether a viscosity without a unit is in Pa·s."""
    unit = table.headings["stress"].unit or "Pa"
    stress = table.numbers(["stress"])["stress"] * PRESSURE.size(unit, "stress")
    ratios = (expected / stress)[(expected > 0) & (stress > 0)]
    if ratios.size and not 0.2 < (ratio := np.median(ratios)) < 5:
        raise ValueError(
            f"The viscosity has no unit, and is {ratio:.3g} times the stress over the shear rate. "
            "Give the units in the header, as in 'viscosity [mPa·s]'."
        )


def _curves_in(table: Table) -> list[tuple[dict[str, str], list[int]]]:
    """The labels and rows of each curve. Other columns, such as `sample`, tell them apart."""
    measured = [heading.place for heading in table.headings.values()]
    rows = [i for i, cells in enumerate(table.rows) if any(cells[place] for place in measured)]
    labels: list[dict[str, str]] = [{} for _ in rows]
    for place, title in enumerate(table.header):
        # A merged cell holds its label in the first row alone.
        column = (table.rows[i][place] for i in rows)
        cells = list(itertools.accumulate(column, lambda above, cell: cell or above))
        is_label = _LABEL_COLUMN.fullmatch(title) and len(set(cells)) < len(cells)
        if is_label or (place not in measured and _parts_sweeps(table, rows, cells)):
            for own, cell in zip(labels, cells, strict=True):
                own[title] = cell if cell[:1].isalpha() else f"{title} {cell}".strip()
    curves: dict[tuple[str, ...], tuple[dict[str, str], list[int]]] = {}
    for row, own in zip(rows, labels, strict=True):
        curves.setdefault(tuple(own.values()), (own, []))[1].append(row)
    return list(curves.values()) or [({}, [])]


def _parts_sweeps(table: Table, rows: list[int], cells: list[str]) -> bool:
    """Whether the sweep repeats for each value in a column, one after the other or in turns."""
    values, owners, lengths = np.unique(cells, return_inverse=True, return_counts=True)
    if len(values) < 2 or lengths.min() < 2:
        return False
    name = "shear rate" if "shear rate" in table.headings else "stress"
    swept = table.numbers(list(table.headings))[name][rows]
    sweeps = np.split(swept[np.argsort(owners, kind="stable")], np.cumsum(lengths)[:-1])
    in_turns = np.count_nonzero(np.diff(owners)) >= len(values)
    if in_turns and (np.ptp(lengths) or not np.allclose(sweeps, sweeps[0], rtol=0.01, atol=0)):
        return False
    return max(map(np.fmin.reduce, sweeps)) < min(map(np.fmax.reduce, sweeps))
