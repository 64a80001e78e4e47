"""A fit's findings in words and tables, for terminals and notebooks."""

import html
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from .uncertainty import Uncertainty
from .unknowns import entry_names, named_numbers
from .verdicts import ParameterVerdict

Table = list[tuple[str, ...]]  # the first row is the heading
TextOrTable = str | Table

_MOST_ROWS = 30  # beyond this, an array has one row
_MOST_NAMES = 6
_STRONG_CORRELATION = 0.95


class Findings(NamedTuple):
    """The statistics that a summary needs beyond the parameters and their standard errors."""

    uncertainty: Uncertainty
    verdicts: np.ndarray
    data_sets: list[dict[str, tuple[int, float]]]  # by name, the count and χ²; a list keeps order
    noise_is_estimated: bool


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_NAMES:
        items = [*items[: _MOST_NAMES - 1], f"{len(items) - _MOST_NAMES + 1} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def parameter_table(params: PyTree, std: PyTree, verdicts: dict[str, ParameterVerdict]) -> Table:
    numbers, errors = named_numbers(params), jax.tree.leaves(std)
    is_long = sum(np.size(array) for _, array in numbers.values()) > _MOST_ROWS
    table: Table = [("parameter", "value", "standard error", "")]
    for index, (name, array) in numbers.items():
        names = entry_names(name, np.shape(array))
        if is_long and len(names) > 1:
            unknown = sum(verdicts.get(entry) == ParameterVerdict.NOT_DETERMINED for entry in names)
            remark = f"{unknown} not determined" if unknown else ""
            remark = remark if names[0] in verdicts else "fixed"
            table.append((name, f"{len(names)} numbers", "", remark))
            continue
        rows = zip(names, np.ravel(array), np.ravel(errors[index]), strict=True)
        for entry, value, error in rows:
            if entry in verdicts:
                remark = verdicts[entry].name.lower().replace("_", " ") if verdicts[entry] else ""
                table.append((entry, f"{value:.6g}", f"{error:.3g}", remark))
            else:
                table.append((entry, f"{value:.6g}", "", "fixed"))
    return table


def remarks_on_parameters(
    verdicts: dict[str, ParameterVerdict], uncertainty: Uncertainty
) -> Iterator[str]:
    """Yield warnings about parameters that are undetermined, on a bound or strongly correlated."""
    having = lambda *kinds: [name for name, verdict in verdicts.items() if verdict in kinds]
    if unknown := having(ParameterVerdict.NOT_DETERMINED):
        yield (
            f"The data do not determine {_listed(unknown)}: very different values fit as well. "
            "Measure over a wider range, hold some parameters in `fixed`, or use a simpler model."
        )
    if bounded := having(ParameterVerdict.ON_LOWER_BOUND, ParameterVerdict.ON_UPPER_BOUND):
        yield (
            f"The fit ended on a bound of {_listed(bounded)}. Standard errors ignore bounds; "
            "`fixed` holds a parameter there."
        )
    if len(verdicts) <= _MOST_ROWS:
        names, correlation = list(verdicts), uncertainty.correlation()
        pairs = np.argwhere(np.triu(abs(correlation) > _STRONG_CORRELATION, 1))
        if strong := [f"{names[i]} with {names[j]} ({correlation[i, j]:.3f})" for i, j in pairs]:
            yield f"Strong correlations: {_listed(strong)}."


def remarks_on_data(findings: Findings, chi_squared: float) -> Iterator[TextOrTable]:
    """Yield remarks on the noise and the goodness of fit, and a table of χ² by data set."""
    freedom = findings.uncertainty.freedom
    scatter = np.sqrt(chi_squared / max(freedom, 1))
    if findings.noise_is_estimated and freedom:
        yield f"Standard errors assume the noise that the residuals show, {scatter:.3g}."
    elif findings.noise_is_estimated:
        yield "No measurement is left over to estimate the noise from. Give `sigma`."
    elif freedom and chi_squared > freedom + 5 * np.sqrt(2 * freedom):
        yield (
            f"The residuals are {scatter:.3g} times `sigma`, so the standard errors are too small. "
            "Either the model misses something, or the noise is larger than stated."
        )
    if 1 < len(findings.data_sets) <= _MOST_ROWS:
        yield [("data", "measurements", "chi-squared", "")] + [
            (name, str(count), f"{share:.6g}", "")
            for data_set in findings.data_sets
            for name, (count, share) in data_set.items()
        ]


def _text_table(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    line = lambda row: "  ".join(map("{:{}{}}".format, row, "<>><", widths)).rstrip()
    return "\n" + "\n".join(map(line, table)) + "\n"


def as_text(blocks: list[TextOrTable]) -> str:
    return "\n".join(b if isinstance(b, str) else _text_table(b) for b in blocks).rstrip()


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _html_table(table: Table) -> str:
    rows = (
        "".join(_element("td" if i else "th", cell) for cell in row) for i, row in enumerate(table)
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def as_html(blocks: list[TextOrTable]) -> str:
    body = "".join(_element("p", b) if isinstance(b, str) else _html_table(b) for b in blocks)
    # Without these classes a notebook typesets what stands between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
