"""LabVIEW's text format: a file header, then segments that may each have a header of their own."""

import contextlib
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from app.tables import cells
from app.tables.layout import Layout
from app.tables.record import Admit, Draft, Options, unreadable
from core.arrays import Vector


@dataclass
class _Segment:
    header: dict[str, list[str]] = field(default_factory=dict)
    rows: int = 0

    def numbers(self, key: str) -> list[float]:
        with contextlib.suppress(ValueError):
            return [float(cell.replace(",", ".")) for cell in self.header.get(key, []) if cell]
        return []

    def began(self) -> datetime:
        hours, minutes, seconds = map(float, self.header["Time"][0].replace(",", ".").split(":"))
        day = datetime.strptime(self.header["Date"][0], "%Y/%m/%d")
        return day + timedelta(hours=hours, minutes=minutes, seconds=seconds)


def read(data: bytes, options: Options, admit: Admit, draft: Draft) -> Draft:
    admit(data.count(b"\n") // 2, 1)
    delimiter = options.delimiter or ("," if b"Separator,Comma" in data[:1000] else "\t")
    segments, lines, rows = _split(data.decode(errors="replace").splitlines(), delimiter)
    if not rows or "X_Value" not in segments[0].header:
        raise unreadable("The LabVIEW file has no rows of numbers.", "Save it again with its data.")
    first = segments[0]
    steps = {step for segment in segments for step in segment.numbers("Delta_X")}
    if len(steps) > 1 or any(s.header.get("X_Value") != first.header["X_Value"] for s in segments):
        cause = "The LabVIEW file's channels or segments differ in their rate or their names."
        raise unreadable(cause, "Save those that belong together in a file of their own.")
    names = ["X_Value", *first.header["X_Value"]]
    body = cells.Body.of_lists(pa.array(rows), len(names), admit)
    body.lines, body.delimiter = np.array(lines), delimiter
    units = ["", *first.header.get("Y_Unit_Label", []), *[""] * len(names)]
    # With no name, the columns of times and of comments are dropped if they are empty.
    timed = any(row[0] for row in rows)
    names = [
        "" if name.startswith("Comment") or (name == "X_Value" and not timed) else name
        for name in names
    ]
    draft.how |= {"format": "labview", "delimiter": delimiter, "segments": len(segments)}
    if stated := first.header.get("Decimal_Separator", [""])[0]:
        options = options.model_copy(update={"decimal": options.decimal or stated})
    cells.convert(body, Layout(0, 0, names, units), options, draft)
    if steps and min(steps) > 0 and not timed:
        draft.sample_time = min(steps)
        if len(segments) > 1 and len(body.lines) == len(rows):
            draft.columns = {"X_Value": _times(segments, min(steps))} | draft.columns
    return draft


def _split(lines: list[str], delimiter: str) -> tuple[list[_Segment], list[int], list[list[str]]]:
    """Return the segments, and the line numbers and cells of the rows of data."""
    segments, numbers, rows, special = [_Segment()], [], [], False
    for number, line in enumerate(lines, 1):
        row = [cell.strip() for cell in line.split(delimiter)]
        if row[0] in ("***Start_Special***", "***End_Special***"):
            special = "Start" in row[0]
        elif special or not any(row):
            continue
        elif row[0][:1].isalpha() or row[0].startswith("*"):
            if segments[-1].rows:
                segments.append(_Segment(dict(segments[-1].header)))
            segments[-1].header[row[0]] = row[1:]
        else:
            segments[-1].rows += 1
            numbers.append(number)
            rows.append(row)
    return [segment for segment in segments if segment.rows], numbers, rows


def _times(segments: list[_Segment], step: float) -> Vector:
    """Return the time of each row, which shows any pause between segments."""
    starts = [(segment.numbers("X0") or [0.0])[0] for segment in segments]
    if not np.all(np.diff(starts) > 0):
        with contextlib.suppress(KeyError, IndexError, ValueError, OverflowError):
            starts = [(s.began() - segments[0].began()).total_seconds() for s in segments]
    parts = zip(starts, segments, strict=True)
    return np.concatenate([start + step * np.arange(segment.rows) for start, segment in parts])
