"""Excel workbooks, read with openpyxl, which streams a sheet however sparse it is."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import openpyxl
from openpyxl.utils.escape import unescape

from sumpick.documents.errors import check_archive, convert_parse_errors
from sumpick.records.record import InvalidCell
from sumpick.runtime.context import LOADING_LOCK

MAX_INFLATED = 200_000_000  # bytes of XML
_STRICT_NAMESPACE = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
_HIDDEN_OR_FORMULA = re.compile(rb"hidden=.(?:1|true)|[<:]f[ >]")
_UNCOMPUTED = "is a formula with no computed value. Open the workbook in a spreadsheet program, and save it"


def read_sheets(content: bytes, location: str) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield the name and rows of each visible sheet. Cells are strings; hidden and strikethrough cells are blank."""
    # openpyxl warns about missing styles.
    with convert_parse_errors("xlsx", location), LOADING_LOCK, warnings.catch_warnings(action="ignore"):
        check_archive(content, MAX_INFLATED)
        archive = zipfile.ZipFile(stream := io.BytesIO(content))
        metadata = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        if _STRICT_NAMESPACE.search(metadata):
            stream = _convert_strict_namespaces(archive)
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    # XlsxWriter stores 0 as the value of every formula, and requests a recalculation.
    placeholders = ("", "0") if re.search(rb"fullCalcOnLoad=.(?:1|true)", metadata) else ("",)
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            yield sheet.title, _read_rows(sheet, placeholders, location)


def _convert_strict_namespaces(archive: zipfile.ZipFile) -> io.BytesIO:
    """Convert a Strict Open XML workbook to the transitional namespaces, since openpyxl supports no others."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as converted:
        for name in dict.fromkeys(archive.namelist()):
            content = _STRICT_NAMESPACE.sub(rb"http://schemas.openxmlformats.org/\1/2006/", archive.read(name))
            converted.writestr(name, content)
    return stream


def _read_rows(sheet: Any, placeholders: tuple[str, ...], location: str) -> Iterator[list[str]]:
    def format_cell(cell: Any) -> str:
        if not hasattr(cell, "row") or cell.row in hidden_rows or cell.column in hidden_columns:
            return ""
        if formulas and cell.coordinate in formulas:
            return InvalidCell(f"={formulas[cell.coordinate]}", _UNCOMPUTED)
        if cell.value is None or cell.font.strike:
            return ""
        if cell.data_type == "e":
            return InvalidCell(cell.value, "is a formula error. Correct or clear the cell")
        return unescape(str(cell.value)).replace("\r\n", "\n")

    with convert_parse_errors("xlsx", location):
        hidden_rows, hidden_columns, formulas = _scan_sheet(sheet, placeholders)
        sheet.reset_dimensions()  # some writers store wrong ones
        for row in sheet.iter_rows():
            yield list(map(format_cell, row))


def _scan_sheet(sheet: Any, placeholders: tuple[str, ...]) -> tuple[set[int], set[int], dict[str, str]]:
    """Return the hidden rows, hidden columns and uncomputed formulas by cell, which openpyxl does not expose here."""
    with sheet._get_source() as source:
        xml = source.read()
    rows, columns, formulas = set(), set[int](), {}
    for _, element in ElementTree.iterparse(io.BytesIO(xml)) if _HIDDEN_OR_FORMULA.search(xml) else ():
        tag, is_hidden = element.tag.rpartition("}")[2], element.get("hidden") in ("1", "true")
        if tag == "col" and is_hidden:
            columns.update(range(int(element.get("min", 0)), min(int(element.get("max", 0)), 16_384) + 1))
        elif tag == "c" and element.get("t", "n") == "n" and (formula := element.findtext("{*}f")) is not None:
            if element.findtext("{*}v", "") in placeholders:
                formulas[element.get("r", "")] = formula
        elif tag == "row":
            if is_hidden:
                rows.add(int(element.get("r", 0)))
            element.clear()
    return rows, columns, formulas
