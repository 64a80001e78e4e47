"""Tables of measured velocities and pressures, long or wide."""

import warnings

import numpy as np

from .errors import FilePath
from .tables.cells import GAP
from .tables.finder import find_tables
from .tables.headers import Layout, Quantity
from .tables.table import Table, choose
from .tables.units import LENGTH, PRESSURE, SPEED, Units

_NAMES = {
    letter: f"(mean )?({letter}|[uv] {axis}|vel(ocity)? [{letter}{axis}]|[{letter}{axis}] velocity)"
    "( mean| avg)?"
    for letter, axis in zip("uvw", "xyz", strict=True)
} | {"p": "(mean |static )?(p|pressure)( mean| avg)?"}
_UNITS = {"u": SPEED, "v": SPEED, "w": SPEED, "p": PRESSURE}
_AXES = {
    axis: Quantity(f"{axis}( pos(ition)?| coord(inate)?)?|pos(ition)? {axis}", LENGTH)
    for axis in "xyz"
}
_SIGMA = "(sigma|σ|uncertainty)"
# How PIV programs mark a vector that was masked, rejected or filled in from its neighbours.
_IS_INVALID = {
    "flags": lambda flag: flag != 0,
    "mask": lambda flag: flag != 0,
    "is nan": lambda flag: flag != 0,
    "is valid": lambda flag: flag == 0,
    "valid": lambda flag: flag == 0,
    "chc": lambda flag: flag <= 0,
    "vector type": lambda flag: (flag == 0) | (flag == 2),
}
_LONG = Layout(
    _AXES
    | {"quantity": Quantity("quantity"), "unit": Quantity("units?")}
    | {name: Quantity(name, SPEED | PRESSURE) for name in ("value", "sigma")},
    [["x"], ["y"], ["quantity"], ["value"]],
    prefers_bare_names=True,
)
_WIDE = Layout(
    _AXES
    | {letter: Quantity(names, _UNITS[letter]) for letter, names in _NAMES.items()}
    | {
        f"sigma_{letter}": Quantity(f"{_SIGMA} ({names})|({names}) {_SIGMA}", _UNITS[letter])
        for letter, names in _NAMES.items()
    }
    | {"sigma": Quantity(_SIGMA, SPEED | PRESSURE)}
    | {name: Quantity(name) for name in _IS_INVALID},
    [["x"], ["y"], list(_NAMES)],
)


Readings = tuple[np.ndarray, np.ndarray, np.ndarray | None, str]  # points, value, sigma, letters


def quantities(dim: int) -> list[str]:
    return [*"uvw"[:dim], "p"]


def probe_readings(path: FilePath, key: int | str | None) -> Readings:
    tables: list[Table] = []
    for found in find_tables(path, [_LONG, _WIDE]):
        if tables and _continues(tables[-1], found):
            tables[-1].rows.extend(found.rows)
            tables[-1].lines.extend(found.lines)
        else:
            tables.append(found)
    sizes = [len(found.rows) for found in tables]
    table = tables[choose([found.labels for found in tables], sizes, key, "table")[0]]
    return _long(table) if "quantity" in table.headings else _wide(table)


def _continues(first: Table, second: Table) -> bool:
    columns = lambda table: [(h.name, h.place, h.unit) for h in table.headings.values()]
    same_sheet = first.labels.get("sheet") == second.labels.get("sheet")
    return second.continues and same_sheet and columns(first) == columns(second)


def _sizes(columns: list[tuple[str, str, Units]]) -> list[float]:
    """The factor to SI for each name, unit and kind. Beside millimetres, no unit means nothing."""
    sizes = [units.size(unit, name) if unit else 1.0 for name, unit, units in columns]
    bare = [name for name, unit, _ in columns if not unit]
    for (name, unit, _), size in zip(columns, sizes, strict=True):
        if bare and size != 1:
            raise ValueError(
                f"{name} has the unit {unit!r}, but {bare[0]} has none. "
                "Give each column its unit, as in 'x [mm]'."
            )
    return sizes


def _check_positions(table: Table, numbers: dict[str, np.ndarray], measured: np.ndarray) -> None:
    if not measured.any():
        raise ValueError("It has no measurements: every value is a gap, or marked as invalid.")
    for axis in filter(numbers.__contains__, "xyz"):
        table.require(axis, ~np.isnan(numbers[axis]) | ~measured, "a number")


def _as_written(table: Table) -> Table:
    """Under a plain header nothing is converted, and only a plain z is a coordinate."""
    headings = dict(table.headings)
    if "z" in headings and headings["z"].text.lower() != "z" and not headings["z"].unit:
        del headings["z"]
    if headings.pop("unit", None):
        units = SPEED | PRESSURE
        scaled = (u for u in table.cells("unit") if units.knows(u) and not units.is_si(u))
        if unit := next(scaled, None):
            message = f"Values in {unit} are not converted, since x has no unit, as in 'x [mm]'."
            warnings.warn(message, stacklevel=5)
    return table._replace(headings=headings)


def _long(table: Table) -> Readings:
    needed = (table.headings[name] for name in ("x", "y", "value"))
    if plain := all(h.text.lower() == h.name and not h.unit for h in needed):
        table = _as_written(table)
    axes = [axis for axis in "xyz" if axis in table.headings]
    measured = [name for name in ("value", "sigma") if name in table.headings]
    numbers = table.numbers([*axes, *measured], trust_points=plain)
    if plain and table.separator == ";":
        try:
            table.check_decimal_marks(sorted(numbers))
        except ValueError as doubt:
            warnings.warn(f"{doubt} It is read as a decimal point.", stacklevel=4)
    known = quantities(len(axes))
    letters = np.array([cell.lower() for cell in table.cells("quantity")])
    demand = f"one of {', '.join(known)} in {len(axes)}D"
    present = ~np.isnan(numbers["value"])
    _check_positions(table, numbers, present)
    table.require("quantity", np.isin(letters, known) | ~present, demand)
    if "sigma" in numbers:
        table.require("sigma", (numbers["sigma"] > 0) | ~present, "positive")
    units = table.cells("unit") if "unit" in table.headings else [""] * len(letters)
    units = np.array(["" if GAP.fullmatch(unit) else unit for unit in units])
    for letter, unit in dict.fromkeys(map(tuple, np.c_[letters, units][present].tolist())):
        rows = (letters == letter) & (units == unit)
        columns = [(axis, table.headings[axis].unit, LENGTH) for axis in axes]
        for name in measured:
            own = unit or table.headings[name].unit
            columns.append((f"{name} of {letter}", own, _UNITS[letter]))
        for name, size in zip([*axes, *measured], _sizes(columns), strict=True):
            numbers[name][rows] *= size
    if not present.all():
        message = f"Dropped {(~present).sum()} of {present.size} rows, which have no value."
        warnings.warn(message, stacklevel=4)
    numbers = {name: column[present] for name, column in numbers.items()}
    points = np.column_stack([numbers[axis] for axis in axes])
    return points, numbers["value"], numbers.get("sigma"), "".join(letters[present])


def _wide(table: Table) -> Readings:
    headings = table.headings
    axes = [axis for axis in "xyz" if axis in headings]
    letters = [letter for letter in quantities(len(axes)) if letter in headings]
    if "w" in headings and "z" not in headings:
        warnings.warn("The column w is left out, since there is no column z.", stacklevel=4)
    sigmas = _sigma_columns(table, letters)
    kinds = [_UNITS[letter] for letter in letters]
    names, kinds = [*axes, *letters, *sigmas], [LENGTH] * len(axes) + kinds + kinds[: len(sigmas)]
    flags = [name for name in _IS_INVALID if name in headings]
    numbers = table.numbers([*names, *flags])
    sizes = _sizes([(n, headings[n].unit, kind) for n, kind in zip(names, kinds, strict=True)])
    in_si = np.column_stack([numbers[n] * size for n, size in zip(names, sizes, strict=True)])
    points, values, sigma = np.split(in_si, [len(axes), len(axes) + len(letters)], axis=1)

    present = ~np.isnan(values)
    invalid = np.zeros(len(values), bool)
    for name in flags:
        invalid |= _IS_INVALID[name](np.nan_to_num(numbers[name]))
    if dropped := (invalid & present.any(axis=1)).sum():
        marks = " or ".join(repr(headings[name].text) for name in flags)
        message = f"Dropped {dropped} of {invalid.size} rows, which {marks} marks as invalid."
        warnings.warn(message, stacklevel=4)
    present[invalid] = False
    _check_positions(table, numbers, present.any(axis=1))
    for column, name in enumerate(sigmas):
        table.require(name, (numbers[name] > 0) | ~present[:, column], "positive")
    rows, columns = np.nonzero(present)
    spelt = "".join(np.array(letters)[columns])
    return points[rows], values[present], sigma[present] if sigmas else None, spelt


def _sigma_columns(table: Table, letters: list[str]) -> list[str]:
    """The column with each quantity's uncertainty, or none at all."""
    own = lambda letter: f"sigma_{letter}" if f"sigma_{letter}" in table.headings else "sigma"
    sigmas = [own(letter) for letter in letters]
    if not any(name in table.headings for name in sigmas):
        return []
    for letter, name in zip(letters, sigmas, strict=True):
        shared = letter == "p" and sigmas.count(name) > 1  # one number cannot be in m/s and Pa
        if shared or name not in table.headings:
            raise ValueError(
                f"{letter} has no uncertainty of its own. Add a column sigma_{letter}."
            )
    return sigmas
