"""Find the vectors that PIV programs mark as masked, rejected or interpolated."""

import re
from collections.abc import Callable

import numpy as np

from .tables.cells import GAP, to_float
from .tables.headers import ColumnKind
from .tables.table import Table

_GOOD = "valid|validity|validated|ok|good|accepted|enabled|measured|passed"
_BAD = (
    "invalid|masked|nan|outliers?|rejected|spurious|bad|disabled|excluded|failed|outside"
    "|interpolated|replaced|substituted|filled"
)
_ANSWERS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_IS_INVALID: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **dict.fromkeys(["flags?", "mask", "status", *_BAD.split("|")], lambda flag: flag != 0),
    **dict.fromkeys(_GOOD.split("|"), lambda flag: flag <= 0),
    "chc": lambda flag: flag <= 0,
    "(vector type|type vector)": lambda flag: (flag != 1) & (flag != 3),
}
_RULES = {re.sub(r"\|.*|[(?]", "", names): names for names in _IS_INVALID}
FLAGS = {
    name: ColumnKind(rf"(is |vector )?{names}( flag| code| vectors?)?\??")
    for name, names in _RULES.items()
}
_PLACEHOLDERS = [999, 999.9, 999.99, 999.999, 9999, 9999.9, 99999, 999999, 9.99e9, 9.999e9]
_DANTEC = re.compile(r"(?i)dantec|dynamic ?studio|flow ?manager|dsexport|>>\*data\*<<")
_DAVIS = re.compile(r"DaVis|(?i:lavision|#davis|velocity \|v\|)|\bB0\d{4}\b")


def is_dantec(table: Table) -> bool:
    return any(map(_DANTEC.search, [*table.notes, *table.other_notes]))


def is_piv(table: Table) -> bool:
    """Tell whether a table has the columns of flags that OpenPIV, PIVlab or TSI Insight write."""
    signatures = [{"flags", "mask"}, {"vector type"}, {"nan"}, {"chc"}]
    return any(names <= table.headings.keys() for names in signatures)


def flagged(table: Table) -> dict[str, np.ndarray]:
    """Return a mask of the rows that each column of flags marks as invalid, by its title."""
    names = [name for name in FLAGS if name in table.headings]
    marks = {repr(table.headings[name].text): _flagged_by(table, name) for name in names}
    is_verdict = lambda cell: cell.lower() != "nan" and re.fullmatch(_BAD, cell.lower())
    for place in set(range(len(table.header))) - table.places:  # any column may say `rejected`
        cells = [row[place] for row in table.rows]
        if verdicts := [cell for cell in set(cells) if cell.isalpha() and is_verdict(cell)]:
            marks[repr(table.header[place])] = np.isin(cells, verdicts)
    return marks


def _flagged_by(table: Table, name: str) -> np.ndarray:
    cells, owners = np.unique([cell.lower() for cell in table.cells(name)], return_inverse=True)
    flags = np.array([_ANSWERS.get(cell, to_float(cell)) for cell in cells])
    matching = lambda words: np.array([bool(re.fullmatch(words, cell)) for cell in cells])
    good, bad, gap = matching(_GOOD), matching(_BAD) & (cells != "nan"), matching(GAP)
    known = good | bad | gap | ~np.isnan(flags) | (name == "status" and len(cells) == 1)
    table.require(name, known[owners], "a number, true or false, or valid or invalid")
    if name == "status" and not is_dantec(table) and 0 < np.nan_to_num(flags).max() <= 1:
        if (flags == 0).any():
            raise ValueError(
                f"The column {table.headings[name].text!r} does not say whether 0 or 1 marks a "
                "valid vector. Call it 'valid' if 1 does, or 'invalid' if 0 does."
            )
        flags = np.zeros_like(flags)
    return (bad | (~good & _IS_INVALID[_RULES[name]](np.nan_to_num(flags))))[owners]


def placeholders(velocity: np.ndarray) -> np.ndarray:
    """Mark the rows whose `velocity`, in the file's unit, is a placeholder such as -9999."""
    nines = np.isin(np.abs(velocity), _PLACEHOLDERS)
    alike = (velocity == velocity[:, :1]).all(axis=1) & (velocity.shape[1] > 1)
    is_absurd = (-velocity > 1e3) | (velocity > 1e9)  # a lone 999 may well be in mm/s
    return (nines & (alike[:, None] | is_absurd)).any(axis=1)


def masked_zeros(table: Table, velocity: np.ndarray) -> np.ndarray:
    """Mark the zeros that DaVis writes for masked vectors, unless it has a column `isValid`."""
    is_davis = any(map(_DAVIS.search, [*table.notes, *table.other_notes, *table.header]))
    return ~velocity.any(axis=1) & (is_davis and "valid" not in table.headings)
