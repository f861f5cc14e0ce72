"""LabVIEW's text format: a file header, then segments that may each have a header of their own."""

import contextlib
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables import cells
from app.tables.layout import Layout
from app.tables.numbers import flags
from app.tables.own_times import SCAN, Signals, merge
from app.tables.record import Admit, Draft, Options, distinct, unreadable
from core.arrays import Mask, Matrix


@dataclass
class _Segment:
    header: dict[str, list[str]] = field(default_factory=dict)
    rows: int = 0

    def number(self, key: str, column: int) -> float | None:
        """Return a field of the channel in a column, counted from 0 after the first."""
        with contextlib.suppress(KeyError, IndexError, ValueError):
            return float(self._cell(key, column).replace(",", "."))
        return None

    def began(self, column: int) -> datetime | None:
        with contextlib.suppress(KeyError, IndexError, ValueError, OverflowError):
            h, m, s = map(float, self._cell("Time", column).replace(",", ".").split(":"))
            day = datetime.strptime(self._cell("Date", column), "%Y/%m/%d")
            return day + timedelta(hours=h, minutes=m, seconds=s)
        return None

    def _cell(self, key: str, column: int) -> str:
        """A field that is given once holds for every channel."""
        cells = self.header[key]
        return cells[column] if any(cells[1:]) else cells[0]


def read(lines: pa.StringArray, options: Options, admit: Admit, draft: Draft) -> Draft:
    by_commas = any(line.startswith("Separator,Comma") for line in lines[:30].to_pylist())
    delimiter = options.delimiter or ("," if by_commas else "\t")
    segments, is_row = _split(lines, delimiter)
    if not segments or "X_Value" not in segments[0].header:
        raise unreadable("The LabVIEW file has no rows of numbers.", "Save it again with its data.")
    rows = pc.split_pattern(lines.filter(is_row), delimiter)
    first = segments[0]
    if any(s.header.get("X_Value") != first.header["X_Value"] for s in segments):
        cause = "The LabVIEW file's segments differ in the names of their channels."
        raise unreadable(cause, "Save those that belong together in a file of their own.")
    names = ["X_Value", *first.header["X_Value"]]
    body = cells.Body.of_lists(rows, len(names), admit)
    body.lines, body.delimiter = np.flatnonzero(is_row) + 1, delimiter
    units = ["", *first.header.get("Y_Unit_Label", []), *[""] * len(names)]
    # With no name, the columns of times and of comments are dropped if they are empty.
    filled = [flags(pc.not_equal(pc.ascii_trim_whitespace(c), "")) for c in body.columns]
    timed = bool(filled[0].any())
    names = [
        "" if name.startswith("Comment") or (name == "X_Value" and not timed) else name
        for name in names
    ]
    draft.how |= {"format": "labview", "delimiter": delimiter, "segments": len(segments)}
    if stated := first.header.get("Decimal_Separator", [""])[0]:
        options = options.model_copy(update={"decimal": options.decimal or stated})
    numbers = body.lines
    cells.convert(body, Layout(0, 0, names, units), options, draft)
    # With a column of times for each channel, those say all.
    if names.count("X_Value") < 2:
        kept = np.isin(numbers, body.lines, kind="table")
        channels = {
            name: _Channel(i - 1, filled[i], kept)
            for i, name in enumerate(distinct(names, Draft()))
            if i and name in draft.columns and name not in options.ignore and filled[i].any()
        }
        _add_times(draft, channels, segments, timed, admit)
    return draft


@dataclass(frozen=True)
class _Channel:
    """Of the file's rows, those in which a channel is `filled`, and those that were `kept`."""

    column: int
    filled: Mask
    kept: Mask


def _add_times(
    draft: Draft, channels: dict[str, _Channel], segments: list[_Segment], timed: bool, admit: Admit
) -> None:
    columns = [channel.column for channel in channels.values()]
    steps = np.array([[s.number("Delta_X", i) or 0 for i in columns] for s in segments])
    # Single values that were written in a loop have only the times in their rows.
    if not steps.size or steps.min() <= 0 or (timed and segments[0].number("Samples", 0) == 1):
        return
    starts = _starts(segments, columns)
    together = (
        not np.ptp(steps, axis=1).any() and np.ptp(starts, axis=1).max() <= SCAN * steps.min()
    )
    if together and (timed or len(segments) == 1):
        draft.steps |= {} if timed else {"Delta_X": float(steps[0, 0])}
        return
    segment = np.repeat(np.arange(len(segments)), [s.rows for s in segments])
    groups = []
    for i, (name, channel) in enumerate(channels.items()):
        rows = np.flatnonzero(channel.filled | together)
        own = segment[rows]
        times = starts[own, i] + steps[own, i] * (np.arange(len(own)) - np.searchsorted(own, own))
        values = draft.columns[name][(channel.filled | together)[channel.kept]]
        groups.append(Signals(times[channel.kept[rows]], {name: values}))
        if together:
            draft.columns = {"X_Value": groups[0].times} | draft.columns
            return
    merge(draft, "X_Value", groups, admit)


def _starts(segments: list[_Segment], columns: list[int]) -> Matrix:
    """Return the start of each segment's channels: by `X0` where that tells, or else by `Time`."""
    starts = np.array([[s.number("X0", i) or 0.0 for i in columns] for s in segments])
    began = [[s.began(i) for i in columns] for s in segments]
    if not (first := began[0][0]) or not all(map(all, began)):
        return starts
    dated = np.array([[((t or first) - first).total_seconds() for t in row] for row in began])
    by_segment = starts if (np.diff(starts[:, 0]) > 0).all() else dated
    by_channel = starts if np.ptp(starts, axis=1).any() else dated
    return np.asarray(by_segment[:, :1] + by_channel - by_channel[:, :1])


def _split(lines: pa.StringArray, delimiter: str) -> tuple[list[_Segment], Mask]:
    """Return the segments, and which of the lines are rows of data."""
    is_text = flags(pc.match_substring_regex(lines, r"^ *[\pL*]"))
    is_row = ~is_text & flags(pc.not_equal(pc.ascii_trim(lines, f" \t{delimiter}"), ""))
    places = np.flatnonzero(is_text).tolist()
    segments, special = [_Segment()], False
    ends = [*places[1:], len(lines)]
    for place, end, line in zip(places, ends, lines.filter(is_text).to_pylist(), strict=True):
        key, *values = (cell.strip() for cell in line.split(delimiter))
        if key in ("***Start_Special***", "***End_Special***"):
            special = "Start" in key
        elif not special:
            if segments[-1].rows:
                segments.append(_Segment(dict(segments[-1].header)))
            segments[-1].header[key] = values
        if special:
            is_row[place:end] = False
        segments[-1].rows += int(np.count_nonzero(is_row[place:end]))
    return [segment for segment in segments if segment.rows], is_row
