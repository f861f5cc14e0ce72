"""Delimited text in UTF-8."""

import csv
import math

import numpy as np

from app.tables.record import Admit, Options, Record
from core.errors import SpecError

_MISSING = ("", "na", "nan", "null")


def read(data: bytes, options: Options, admit: Admit) -> Record:
    """Return a file's columns; raise SpecError, naming the line, if it cannot be read."""
    admit(data.count(b"\n") - 1, 1)
    try:
        lines = data.decode("utf-8-sig").strip("\r\n").splitlines() or [""]
        marks = "\t;," if options.decimal == "." else "\t;"
        delimiter = options.delimiter or next((mark for mark in marks if mark in lines[0]), " ")
        admit(len(lines) - 1, lines[0].strip(delimiter).count(delimiter) + 1)
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except (ValueError, csv.Error) as error:
        raise SpecError("body", f"It is not delimited text: {error}.", "Save it as CSV.") from None
    width = max((i + 1 for row in rows for i, cell in enumerate(row) if cell.strip()), default=0)
    first = [_number(cell, options.decimal) for cell in rows[0]]
    header = None in first if options.header is None else options.header
    given = dict(enumerate(cell.strip() for cell in rows[0])) if header else {}
    names = [given.get(i) or f"column{i + 1}" for i in range(width)]
    if len(rows) <= header or not width or len(set(names)) < width:
        cause = "It has no rows of numbers, or two columns of one name."
        raise SpecError("body", cause, "Give each column a name of its own and some values.")
    admit(len(rows) - header, width)
    values = np.full((width, len(rows) - header), np.nan)
    for k, row in enumerate(rows[header:]):
        for i, cell in enumerate(row[:width]):
            if (number := _number(cell, options.decimal)) is None:
                cause = f"Line {k + header + 1} has {cell!r} for {names[i]!r}, which is no number."
                raise SpecError("body", cause, "Correct it, or set `delimiter` or `decimal`.")
            values[i, k] = number
    how = {"format": "text", "delimiter": delimiter, "decimal": options.decimal, "header": header}
    return Record(dict(zip(names, values, strict=True)), options.sample_time, how)


def _number(cell: str, decimal: str) -> float | None:
    if cell.strip().lower() in _MISSING:
        return math.nan
    try:
        number = float(cell.replace(decimal, "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
