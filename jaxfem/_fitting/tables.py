"""Lay out sentences and tables as text for terminals, and as HTML for notebooks."""

import html

Table = list[tuple[str, ...]]  # the first row is the heading; the last column holds remarks
TextOrTable = str | Table


def _text_table(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    sides = "<" + ">" * (len(widths) - 2) + "<"
    line = lambda row: "  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip()
    return "\n" + "\n".join(map(line, table)) + "\n"


def as_text(blocks: list[TextOrTable]) -> str:
    return "\n".join(b if isinstance(b, str) else _text_table(b) for b in blocks).strip("\n")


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
