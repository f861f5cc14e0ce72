"""Spreadsheets. Their cells are spelt out, and then read like those of a text file."""

import functools
import io
import zipfile
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import python_calamine
import xlrd

from app.tables import cells, layout, preamble, text
from app.tables.record import Admit, Draft, Options, listed
from app.tables.time_names import DAY
from core.errors import SpecError
from core.wording import suggest

Sheets = dict[str, Callable[[], list[list[Any]]]]
_TIMES = (date, time, timedelta)
# A count of days below this, ten years, is no date.
_LONGEST = 3650
# For steps shorter than this many seconds, a millisecond matters.
_FINE = 0.1


def read(kind: str, data: bytes, options: Options, admit: Admit) -> Draft:
    sheets = _xlsx(data) if kind == "xlsx" else _xls(data)
    draft, names = Draft(how={"format": kind}), list(sheets)
    for name in [_chosen(options.sheet, names)] if options.sheet else names:
        rows = sheets[name]()[options.skip_rows :]
        head = [[_spelt(cell).strip() for cell in row] for row in rows[: layout.HEAD]]
        if layout.typical(head):
            break
    if not layout.typical(head) and (lines := _lines(rows)):
        # A CSV file that was opened with another separator has each line in one cell.
        draft = text.read(lines, options.model_copy(update={"skip_rows": 0}), admit)
        draft.how |= {"format": kind, "sheet": name}
        return draft
    found = preamble.note(head, layout.find(head, options), draft)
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


def _lines(rows: list[list[Any]]) -> bytes:
    single = all(len(row) == 1 and isinstance(row[0], str) for row in rows)
    return "".join(f"{row[0]}\n" for row in rows).encode() if single else b""


def _chosen(sheet: str, names: list[str]) -> str:
    numbered = {str(place): name for place, name in enumerate(names, 1)}
    if sheet in names or sheet in numbered:
        return sheet if sheet in names else numbered[sheet]
    raise SpecError("sheet", f"There is no sheet {sheet!r}.", suggest(sheet, names))


def _column(values: Sequence[Any]) -> pa.ChunkedArray:
    floats = pa.array([x if type(x) is float else None for x in values], pa.float64())
    spelt = floats.cast(pa.string())
    # With an exponent, the point of 1.234 cannot be taken to set thousands apart.
    doubtful = pc.equal(pc.binary_slice(spelt.cast(pa.binary()), -4, -3), b".")
    doubtful = pc.and_not(doubtful, pc.match_substring(spelt, "e"))
    spelt = pc.if_else(doubtful, pc.binary_join_element_wise(spelt, "e0", ""), spelt)
    if floats.null_count:
        others = [None if type(x) is float else _spelt(x) for x in values]
        spelt = pc.coalesce(spelt, pa.array(others, pa.string()))
    return pa.chunked_array([spelt])


def _spelt(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        clock = (datetime.min + timedelta(0, cell.seconds, cell.microseconds)).time()
        return f"{cell.days} days {clock}" if cell.days else str(clock)
    return str(cell)


def _moment(serial: float) -> date | timedelta:
    """Return what a count of days stands for: a date, or if it is small, the time since a start."""
    seconds = serial * DAY
    if serial < _LONGEST:
        return timedelta(seconds=seconds)
    # Fifteen digits hold a date to some microseconds, which would pass for jitter.
    seconds = rounded if abs((rounded := round(seconds, 3)) - seconds) < 1e-5 else seconds
    moment = datetime(1899, 12, 30) + timedelta(seconds=seconds)
    return moment.date() if serial.is_integer() else moment


def _xlsx(data: bytes) -> Sheets:
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))

    def rows(name: str) -> list[list[Any]]:
        found = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        if columns := _inexact_times(found):
            serials = _unformatted(data).get_sheet_by_name(name).to_python(skip_empty_area=False)
            for row, raw in zip(found, serials, strict=True):
                for i in columns:
                    if isinstance(row[i], _TIMES) and isinstance(serial := raw[i], float):
                        row[i] = _moment(serial)
        return found

    return {name: functools.partial(rows, name) for name in book.sheet_names}


def _inexact_times(rows: list[list[Any]]) -> list[int]:
    """Return the columns whose times calamine may have spoilt. It rounds them to a millisecond,
    and takes a time past 24 hours for a date in 1900."""

    def seconds(cell: Any) -> float:
        if isinstance(cell, timedelta):
            return cell.total_seconds()
        return float(3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6)

    def is_inexact(cells: list[Any]) -> bool:
        if any(isinstance(cell, date) and cell.year < 1910 for cell in cells):
            return True
        clocks = [seconds(cell) for cell in cells if isinstance(cell, time | datetime | timedelta)]
        return len(clocks) > 1 and bool(np.median(np.abs(np.diff(clocks))) < _FINE)

    middle = rows[len(rows) // 2 :][:20] + rows[-20:]
    timed = {i for row in middle for i, cell in enumerate(row) if isinstance(cell, _TIMES)}
    return [i for i in timed if is_inexact([row[i] for row in middle])]


def _unformatted(data: bytes) -> python_calamine.CalamineWorkbook:
    """Return a workbook without its styles, so that its dates are numbers."""
    with (
        zipfile.ZipFile(io.BytesIO(data)) as book,
        zipfile.ZipFile(file := io.BytesIO(), "w") as bare,
    ):
        for name in book.namelist():
            if not name.startswith("xl/styles."):
                bare.writestr(name, book.read(name))
    file.seek(0)
    return python_calamine.CalamineWorkbook.from_filelike(file)


def _xls(data: bytes) -> Sheets:
    book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO())

    def value(cell: xlrd.sheet.Cell) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return _moment(float(cell.value))
        return "#N/A" if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    def row(sheet: xlrd.sheet.Sheet, k: int) -> list[Any]:
        plain = {xlrd.XL_CELL_DATE, xlrd.XL_CELL_ERROR}.isdisjoint(sheet.row_types(k))
        return list(sheet.row_values(k) if plain else map(value, sheet.row(k)))

    def rows(sheet: xlrd.sheet.Sheet) -> Callable[[], list[list[Any]]]:
        return lambda: [row(sheet, k) for k in range(sheet.nrows)]

    return {sheet.name: rows(sheet) for sheet in book.sheets()}
