"""Spreadsheets. Their cells are spelt out, and then read like those of a text file."""

import io
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import python_calamine
import xlrd

from app.tables import cells, layout
from app.tables.record import Admit, Draft, Options, listed
from core.errors import SpecError
from core.spec.base import suggest

Sheets = dict[str, Callable[[], list[list[Any]]]]


def read(kind: str, data: bytes, options: Options, admit: Admit) -> Draft:
    sheets = _xlsx(data) if kind == "xlsx" else _xls(data)
    draft, names = Draft(how={"format": kind}), list(sheets)
    for name in [_chosen(options.sheet, names)] if options.sheet else names:
        rows = sheets[name]()[options.skip_rows :]
        head = [[_spelt(cell).strip() for cell in row] for row in rows[: layout.HEAD]]
        if layout.typical(head):
            break
    found = layout.find(head, options)
    admit(len(rows) - found.start, len(found.names))
    draft.how["sheet"] = name
    if others := [] if options.sheet else [other for other in names if other != name]:
        message = f"Only the sheet {name!r} is read. Set `sheet` for {listed(others)}."
        draft.warn("other_sheets", message)
    if found.header is not None:
        draft.how["header_line"] = options.skip_rows + found.header + 1
    spelt = ([_spelt(cell) for cell in row] for row in rows[found.start :])
    body = cells.Body.of_lists(pa.array(spelt, pa.list_(pa.string())), len(found.names), admit)
    body.lines += options.skip_rows + found.start
    return cells.convert(body, found, options, draft)


def _chosen(sheet: str, names: list[str]) -> str:
    numbered = {str(place): name for place, name in enumerate(names, 1)}
    if sheet in names or sheet in numbered:
        return sheet if sheet in names else numbered[sheet]
    raise SpecError("sheet", f"There is no sheet {sheet!r}.", suggest(sheet, names))


def _spelt(cell: Any) -> str:
    if isinstance(cell, float):
        # With a fourth decimal, the point of 1.234 cannot be taken to set thousands apart.
        text = repr(cell).removesuffix(".0")
        return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell)


def _xlsx(data: bytes) -> Sheets:
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))

    def rows(name: str) -> Callable[[], list[list[Any]]]:
        return lambda: book.get_sheet_by_name(name).to_python(skip_empty_area=False)

    return {name: rows(name) for name in book.sheet_names}


def _xls(data: bytes) -> Sheets:
    book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO())

    def value(cell: xlrd.sheet.Cell) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment: datetime = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment
        return "#N/A" if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    def rows(sheet: xlrd.sheet.Sheet) -> Callable[[], list[list[Any]]]:
        return lambda: [[value(cell) for cell in row] for row in sheet.get_rows()]

    return {sheet.name: rows(sheet) for sheet in book.sheets()}
