"""Spreadsheets. Their cells are spelt out, and then read like those of a text file."""

import io
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import python_calamine
import xlrd

from app.tables import cells, layout
from app.tables.record import Admit, Draft, Options, listed
from core.errors import SpecError
from core.wording import suggest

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
    rows, width = rows[found.start :], len(found.names)
    columns = [_column([row[i] for row in rows]) for i in range(width)]
    body = cells.Body(columns, np.full(len(rows), width))
    body.lines += options.skip_rows + found.start
    return cells.convert(body, found, options, draft)


def _chosen(sheet: str, names: list[str]) -> str:
    numbered = {str(place): name for place, name in enumerate(names, 1)}
    if sheet in names or sheet in numbered:
        return sheet if sheet in names else numbered[sheet]
    raise SpecError("sheet", f"There is no sheet {sheet!r}.", suggest(sheet, names))


def _column(values: Sequence[Any]) -> pa.ChunkedArray:
    floats = pa.array([x if type(x) is float else None for x in values], pa.float64())
    text = floats.cast(pa.string())
    # With an exponent, the point of 1.234 cannot be taken to set thousands apart.
    doubtful = pc.equal(pc.binary_slice(text.cast(pa.binary()), -4, -3), b".")
    doubtful = pc.and_not(doubtful, pc.match_substring(text, "e"))
    text = pc.if_else(doubtful, pc.binary_join_element_wise(text, "e0", ""), text)
    if floats.null_count:
        others = [None if type(x) is float else _spelt(x) for x in values]
        text = pc.coalesce(text, pa.array(others, pa.string()))
    return pa.chunked_array([text])


def _spelt(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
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

    def row(sheet: xlrd.sheet.Sheet, k: int) -> list[Any]:
        plain = {xlrd.XL_CELL_DATE, xlrd.XL_CELL_ERROR}.isdisjoint(sheet.row_types(k))
        return list(sheet.row_values(k) if plain else map(value, sheet.row(k)))

    def rows(sheet: xlrd.sheet.Sheet) -> Callable[[], list[list[Any]]]:
        return lambda: [row(sheet, k) for k in range(sheet.nrows)]

    return {sheet.name: rows(sheet) for sheet in book.sheets()}
