"""The least of an xlsx file that a reader accepts, so that tests need no writer."""

import io
import re
import zipfile


def workbook(sheets):
    """The bytes of a workbook, from each sheet's name and comma-separated text."""
    tabs = "".join(f'<sheet name="{name}" r:id="s{i}"/>' for i, name in enumerate(sheets))
    parts = {
        "_rels/.rels": _links("officeDocument", {"book": "xl/workbook.xml"}),
        "xl/workbook.xml": f'<workbook xmlns:r="{_KINDS}"><sheets>{tabs}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": _links(
            "worksheet", {f"s{i}": f"worksheets/{i}.xml" for i in range(len(sheets))}
        ),
    }
    for i, text in enumerate(sheets.values()):
        rows = (f"<row>{''.join(map(_cell, line.split(',')))}</row>" for line in text.splitlines())
        data = f"<sheetData>{''.join(rows)}</sheetData>"
        parts[f"xl/worksheets/{i}.xml"] = f"<worksheet>{data}</worksheet>"
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, part in parts.items():
            archive.writestr(zipfile.ZipInfo(name), part)
    return content.getvalue()


_KINDS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def _links(kind, targets):
    link = f'<Relationship Id="{{}}" Type="{_KINDS}/{kind}" Target="{{}}"/>'
    return f"<Relationships>{''.join(link.format(*t) for t in targets.items())}</Relationships>"


def _cell(text):
    if re.fullmatch(r"-?[\d.]+", text):
        return f"<c><v>{text}</v></c>"
    return f'<c t="inlineStr"><is><t>{text}</t></is></c>'
