"""Read viscosity against shear rate, as rheometers export it."""

import contextlib
import os
import warnings
from collections import Counter
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from .._summary import summarise
from .errors import FilePath, naming
from .sweeps import curves_in
from .tables.finder import find_tables
from .tables.headers import ColumnKind, TableSchema
from .tables.settings import TEMPERATURE, in_si, stated_settings
from .tables.stated_units import si_factors, units_of
from .tables.table import Choice, Table, choose
from .tables.units import RATE, STRESS, VISCOSITY

_GAMMA_DOT = "[γɣ] (\u0307|dot)|gamma dot"
_STRESS = ColumnKind("(shear )?stress( [τσ])?|tau|τ|schubspannung", STRESS)
_QUANTITIES = {
    "shear rate": ColumnKind(
        f"(shear |(shear )?strain )?rate( ({_GAMMA_DOT}))?|{_GAMMA_DOT}|gp|scherrate", RATE
    ),
    "viscosity": ColumnKind(
        "(apparent |dynamic )?(shear )?visc(osity)?( [ημ])?|eta|mu|[ημ]|viskosit.t", VISCOSITY
    ),
    "stress": _STRESS,
}
_ANY_TWO = [("shear rate", "stress"), ("viscosity", "stress"), ("shear rate", "viscosity")]
_SCHEMA = TableSchema(_QUANTITIES, _ANY_TWO, repeatable=("viscosity", "stress", "shear rate"))
_WITH_TEMPERATURE = _SCHEMA._replace(quantities=_QUANTITIES | {"temperature": TEMPERATURE})
_NO_ROW = "No row has a positive shear rate and viscosity."


class FlowCurve(eqx.Module):
    """A flow curve holds a rheometer's measurements, in the order measured.

    It can be sliced and masked like an array, as in `curve[curve.shear_rate > 0.1]`.

    Attributes:
        shear_rate: In 1/s.
        viscosity: In Pa·s.
        name: What the file calls this curve.
        temperature: In K, for each point; None unless the file states one, with its unit.
    """

    shear_rate: Float[np.ndarray, " count"]
    viscosity: Float[np.ndarray, " count"]
    name: str = eqx.field(static=True, default="")
    temperature: Float[np.ndarray, " count"] | None = None

    @property
    def stress(self) -> Float[np.ndarray, " count"]:
        """The shear stress, in Pa."""
        return np.asarray(self.shear_rate) * np.asarray(self.viscosity)

    def __len__(self) -> int:
        return len(self.shear_rate)

    def __getitem__(self, rows: Any) -> "FlowCurve":
        pick = lambda each: np.atleast_1d(np.broadcast_to(each, len(self))[rows]).copy()
        temperature = None if self.temperature is None else pick(self.temperature)
        return FlowCurve(pick(self.shear_rate), pick(self.viscosity), self.name, temperature)

    def __repr__(self) -> str:
        arrays = self.shear_rate, self.viscosity
        if not all(isinstance(a, np.ndarray) and a.ndim == 1 and a.size for a in arrays):
            return summarise(self)
        rates, viscosities = (f"{array.min():.3g} to {array.max():.3g}" for array in arrays)
        name = f"{self.name!r}, " if self.name else ""
        return f"FlowCurve({name}{self.shear_rate.size} points, {rates} 1/s, {viscosities} Pa·s)"


def read_flow_curve(path: FilePath, curve: Choice = None) -> FlowCurve:
    """Read two of shear rate, viscosity and stress from a text file or workbook, in SI units.

    Where it holds several samples, steps or sweeps, `curve` is an index, a name or part of one;
    the error lists them. A list of these joins the curves. Rows without a positive shear rate and
    viscosity are dropped, with a warning.
    """
    with naming(path):
        file = _CurveFile(path)
        found = file.joined(choose(file.labels, file.sizes, curve, "curve"))
    _warn(path, (file.tables[0].unread() if curve is None else []) + file.doubts)
    return found


def read_flow_curves(path: FilePath) -> dict[str, FlowCurve]:
    """Read every flow curve of a file, as `read_flow_curve` would, by name and in the file's order.

    A curve without a name, or whose name another has too, gets its index as well.
    """
    with naming(path):
        file, curves = _CurveFile(path), {}
        chosen = choose(file.labels, file.sizes, range(len(file.sizes)), "curve")
        counts = Counter(name for _, name in chosen)
        for index, name in chosen:
            key = name if name and counts[name] == 1 else f"{name or 'curve'} ({index})"
            if file.has_points(index):
                curves[key] = file.joined([(index, key)], subject=f" of {key!r}")
            else:
                file.doubts.append(f"left out {key!r}. {_NO_ROW}")
        if not curves:
            raise ValueError(_NO_ROW)
    _warn(path, [doubt for table in file.tables for doubt in table.unread()] + file.doubts)
    return curves


def _warn(path: FilePath, doubts: list[str]) -> None:
    for doubt in dict.fromkeys(doubts):
        warnings.warn(f"{os.fspath(path)}: {doubt}", stacklevel=3)


def _are_usable(columns: np.ndarray) -> np.ndarray:
    return ((columns > 0) & np.isfinite(columns)).all(0)


class _CurveFile:
    """The curves of one file. Their numbers are read, and judged, only when they are asked for."""

    def __init__(self, path: FilePath):
        self.tables, self.doubts = find_tables(path, [_SCHEMA]), []
        self._curves = [
            (i, *part) for i, table in enumerate(self.tables) for part in curves_in(table)
        ]
        self.labels = [self.tables[i].labels | own for i, own, _ in self._curves]
        self.sizes = [len(rows) for *_, rows in self._curves]
        self._noted = stated_settings(self.tables, {"temperature": TEMPERATURE})
        self._with_temperature = self.tables
        # A column of temperatures must not change how the tables are found and split.
        if any(TEMPERATURE.unit_in(cell) is not None for t in self.tables for cell in t.header):
            with contextlib.suppress(ValueError):
                again = find_tables(path, [_WITH_TEMPERATURE])
                if [table.lines for table in again] == [table.lines for table in self.tables]:
                    self._with_temperature = again

    def _columns(self, index: int) -> np.ndarray:
        table, _, rows = self._curves[index]
        return np.array(_rate_and_viscosity(self.tables[table], rows))

    def _temperature(self, index: int) -> np.ndarray:
        """Return each row's temperature, or NaN where the file states none beyond doubt."""
        number, _, rows = self._curves[index]
        table, noted = self._with_temperature[number], self._noted[number].get("temperature")
        with contextlib.suppress(ValueError):
            if "temperature" in table.headings:
                return in_si(table, "temperature", TEMPERATURE, rows, is_setting=True)
            if noted is not None:
                return np.full(len(rows), noted.value())
        return np.full(len(rows), np.nan)

    def has_points(self, index: int) -> bool:
        return bool(_are_usable(self._columns(index)).any())

    def joined(self, chosen: list[tuple[int, str]], subject: str = "") -> FlowCurve:
        """Return some curves as one, without the rows that cannot be used."""
        columns = np.concatenate([self._columns(index) for index, _ in chosen], axis=1)
        if not (kept := _are_usable(columns)).any():
            raise ValueError(_NO_ROW)
        if not kept.all():
            self.doubts.append(
                f"dropped {(~kept).sum()} of {kept.size} rows{subject}, "
                "whose shear rate or viscosity is missing or not positive."
            )
        temperature = np.concatenate([self._temperature(index) for index, _ in chosen])[kept]
        name = " + ".join(filter(None, (name for _, name in chosen)))
        is_stated = np.isfinite(temperature).any()
        return FlowCurve(
            columns[0, kept], columns[1, kept], name, temperature if is_stated else None
        )


def _rate_and_viscosity(table: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    names = [name for name in _QUANTITIES if name in table.headings][:2]
    values = table.numbers(names, rows)
    own, is_bare = table.only(rows), False
    has_spare_stress = len(table.headings) == len(_QUANTITIES)
    for name in names:
        is_checked = name == "viscosity" and has_spare_stress and table.headings["stress"].unit
        units = units_of(own, name, _QUANTITIES[name], bool(is_checked))
        values[name] *= si_factors(units, name, _QUANTITIES[name])
        is_bare |= name == "viscosity" and "" in units
    with np.errstate(all="ignore"):
        if "viscosity" not in values:
            return values["shear rate"], values["stress"] / values["shear rate"]
        if "shear rate" not in values:
            return values["stress"] / values["viscosity"], values["viscosity"]
        if has_spare_stress and is_bare:
            sizes = si_factors(units_of(own, "stress", _STRESS), "stress", _STRESS)
            stress = table.numbers(["stress"], rows)["stress"] * sizes
            _check_against_stress(stress, values["shear rate"] * values["viscosity"])
    return values["shear rate"], values["viscosity"]


def _check_against_stress(stress: np.ndarray, expected: np.ndarray) -> None:
    """Refuse a viscosity without a unit if the stress shows that it is not in Pa·s."""
    ratios = (expected / stress)[(expected > 0) & (stress > 0)]
    if ratios.size and not 0.2 < (ratio := np.median(ratios)) < 5:
        raise ValueError(
            f"The viscosity has no unit, and is {ratio:.3g} times the stress over the shear rate. "
            "Give the units in the header, as in 'viscosity [mPa·s]'."
        )
