"""A column of text as numbers."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables import spelling
from app.tables.record import Options, unreadable
from core.arrays import Mask, Vector

Strings: TypeAlias = pa.ChunkedArray
_READS = {mark: re.compile(spelling.number(mark)) for mark in ".,"}


@dataclass(frozen=True)
class Parsed:
    """`values` are NaN where a cell is missing, and where it is `bad`. Times are seconds from
    `origin`, which is in seconds from 1970."""

    values: Vector
    bad: Mask
    unit: str | None = None
    origin: float = 0.0


def flags(booleans: Strings) -> Mask:
    return np.require(np.asarray(booleans.fill_null(False)), bool, "W")


def doubles(column: Strings) -> Vector:
    """Return NaN for null; raise ArrowInvalid if a cell is not a plain number."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    values, start = np.empty(len(column)), 0
    for chunk in chunks:
        values[start : start + len(chunk)] = chunk.cast(pa.float64(), safe=False)
        start += len(chunk)
    return values


def trimmed(column: Strings, missing: Sequence[str]) -> Strings:
    """Return the cells without blanks and quotes around them, and null where they are missing."""
    cells = pc.utf8_trim(column, ' \t"\u00a0')
    words = pa.array([*spelling.MISSING, *(word.strip().lower() for word in missing)])
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), words), None, cells)


def parse(column: Strings, mark: str, missing: Sequence[str]) -> Parsed:
    # Most columns need no more than one of the two quick casts.
    if not missing:
        padded = (first := column[0].as_py()) != first.strip()
        values = _plain(pc.ascii_trim_whitespace(column) if padded else column, mark)
        if values is not None:
            return _finite(values)
    cells = trimmed(column, missing)
    if (values := _plain(cells, mark)) is not None:
        return _finite(values)
    first = cells.drop_null()[0].as_py()
    if first.lower() in spelling.SWITCHES:
        places = pc.index_in(pc.ascii_lower(cells), pa.array(list(spelling.SWITCHES)))
        values = doubles(pa.array(spelling.SWITCHES.values()).take(places))
        return Parsed(values, np.isnan(values) & flags(cells.is_valid()))
    if unit := spelling.suffix(first):
        cells = pc.replace_substring_regex(cells, f" ?{re.escape(unit)}$", "")
    good = pc.match_substring_regex(cells, spelling.number(mark))
    cells = pc.if_else(good, cells, None)
    other = "," if mark == "." else "."
    cells = pc.replace_substring_regex(cells, f"[{other}{spelling.SPACERS}]", "")
    for old, new in (",.", "−-", "de", "De"):
        cells = pc.replace_substring(cells, old, new)
    parsed = _finite(doubles(cells))
    return Parsed(parsed.values, parsed.bad | flags(pc.invert(good)), unit)


def _plain(cells: Strings, mark: str) -> Vector | None:
    if mark == ",":
        cells = pa.chunked_array(map(_with_points, cells.chunks), pa.string())
    with contextlib.suppress(pa.ArrowInvalid):
        # A cast that fails is slow, so a few cells are tried first.
        doubles(cells[:100])
        return doubles(cells)
    return None


def _with_points(cells: pa.StringArray) -> pa.StringArray:
    """Exchange commas and points in the bytes, which is several times quicker than in each cell."""
    valid, offsets, _ = cells.buffers()
    text = pa.py_buffer(_bytes(cells).translate(bytes.maketrans(b",.", b".,")))
    return pa.Array.from_buffers(
        cells.type, len(cells), [valid, offsets, text], offset=cells.offset
    )


def _bytes(cells: pa.StringArray) -> bytes:
    return bytes(cells.buffers()[2] or b"")


def may_hold(column: Strings, characters: bytes) -> bool:
    """Whether any of these is among the column's bytes, which is quicker to see than in cells."""
    return any(c in text for text in map(_bytes, column.chunks) for c in characters)


def _finite(values: Vector) -> Parsed:
    bad = np.isinf(values)
    values[bad] = np.nan
    return Parsed(values, bad)


def decimal_marks(columns: Sequence[Strings], options: Options, delimiter: str | None) -> list[str]:
    """Return each column's decimal mark: the one that its own cells prove, or else the file's."""
    if options.decimal:
        return [options.decimal] * len(columns)
    samples = [_holding(column, ",") for column in columns]
    if not any(samples) and delimiter != ";":
        return ["."] * len(columns)
    for sample, column in zip(samples, columns, strict=True):
        sample += _holding(column, ".")
    proven = [_proven(sample) for sample in samples]
    known = set(filter(None, proven))
    for column, sample, mark in zip(columns, samples, proven, strict=True):
        either = [cell for cell in sample if _READS["."].match(cell)]
        if not mark and either and _in_doubt(either[0], column, known):
            raise unreadable(
                f"In {either[0]!r} the mark may be a decimal mark, or set thousands apart.",
                "Set `decimal` to '.' or to ','.",
            )
    usual = known.pop() if len(known) == 1 else "."
    return [mark or usual for mark in proven]


def _in_doubt(cell: str, column: Strings, known: set[str]) -> bool:
    """Whether a column of numbers like 1,234 or 1.234 is left open by the marks of the others."""
    own = "," if "," in cell else "."
    if known == {own}:
        return False
    # Where thousands are set apart, smaller whole numbers usually stand among them.
    smaller = bool(pc.any(pc.utf8_is_digit(column)).as_py())
    return not smaller if len(known) == 1 else own == "," or bool(known) or smaller


def _holding(column: Strings, mark: str) -> list[str]:
    """Return some of the cells that hold `mark`, from all parts of the column."""
    # Looking at the bytes first spares a search of every cell.
    chunks = [chunk for chunk in column.chunks if mark.encode() in _bytes(chunk)]
    column = pa.chunked_array(chunks[:: len(chunks) // 3 + 1], pa.string())
    rows = np.flatnonzero(flags(pc.match_substring(column, mark)))
    cells = (column[int(k)].as_py().strip(' \t"') for k in rows[:: len(rows) // 300 + 1])
    return [cell.removesuffix(spelling.suffix(cell) or "").strip() for cell in cells]


def _proven(sample: list[str]) -> str | None:
    point, comma = (sum(bool(_READS[mark].match(cell)) for cell in sample) for mark in ".,")
    return None if point == comma else "." if point > comma else ","
