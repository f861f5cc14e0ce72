"""Finding the table among the first rows of a text file or a sheet."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from app.tables import spelling
from app.tables.record import Options, unreadable

Row = Sequence[str]

# The table must begin within this many rows of the top.
HEAD = 2000


@dataclass(frozen=True)
class Layout:
    """Rows count from 0 among those given. Both lists have one cell for each column."""

    start: int
    header: int | None
    names: list[str]
    units: list[str]


def typical(rows: Sequence[Row]) -> list[list[str]]:
    """Return the kinds of the cells of the last rows that look like data."""
    mostly: list[list[str]] = []
    partly: list[list[str]] = []
    for row in reversed(rows):
        kinds = [spelling.kind(cell) for cell in row]
        if "value" in kinds and not spelling.is_comment(row[0]):
            partly.append(kinds)
            mostly += [kinds] * (kinds.count("value") > kinds.count("text"))
        if len(partly) >= min(40, 8 + 2000 // (len(row) + 1)):
            break
    return mostly if len(mostly) > max(1, len(partly) / 8) else partly


def find(rows: Sequence[Row], options: Options, aligned: bool = True) -> Layout:
    """Return the layout of trimmed cells. Unless `aligned`, a row's cells may be mere words."""
    missing = set(options.missing)
    rows = [["nan" if cell in missing else cell for cell in row] for row in rows]
    if not (bulk := typical(rows)):
        remedy = "Send a table of numbers, or set `delimiter` or `skip_rows`."
        raise unreadable("It has no rows of numbers.", remedy)
    width = statistics.mode(map(len, bulk))
    counts = [[kinds[i] for kinds in bulk if i < len(kinds)] for i in range(width)]
    valued = [i for i, c in enumerate(counts) if c.count("value") >= max(c.count("text"), 1)]
    valued = valued or [i for i, c in enumerate(counts) if "value" in c]
    usual = statistics.median_low(sum(k[i] == "value" for i in valued if k[i:]) for k in bulk)
    start = _start(rows, valued, usual)
    above = [] if options.header is False else _headings(rows, start, valued, width, aligned)
    first = list(rows[start])
    # pandas writes `,0,1` above columns that have no names.
    numbered = first[1:] and first == ["", *map(str, range(len(first) - 1))]
    if not above and (options.header or (numbered and options.header is None)):
        above, start = [(start, first)], start + 1
    if not above:
        return Layout(start, None, [""] * width, [""] * width)
    units: list[str] = []
    while len(above) > 1 and _are_units(above[-1][1], above[-2][1]):
        units = above.pop()[1]
    header, names = above[-1]
    width = max(width, len(names))
    return Layout(start, header, _padded(names, width), _padded(units, width))


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _count(row: Row, valued: list[int]) -> tuple[int, int]:
    """Return how many of the columns of numbers hold a value in this row, and how many text."""
    if row and spelling.is_comment(row[0]):
        return 0, 1
    kinds = [spelling.kind(row[i]) for i in valued if i < len(row)]
    return kinds.count("value"), kinds.count("text")


def _start(rows: Sequence[Row], valued: list[int], usual: int) -> int:
    """Return the first row of data: the first full one, or flawed ones directly above it."""
    counts = (_count(row, valued) for row in rows)
    start = next((k for k, (values, _) in enumerate(counts) if values >= max(usual, 1)), 0)
    for k in reversed(range(start)):
        values, texts = _count(rows[k], valued)
        if not any(rows[k]) or (spelling.is_comment(rows[k][0]) and _data_above(rows, k, valued)):
            continue
        if texts:
            # A flawed row of data is kept, so that it is reported and not passed over.
            if not values or k + 1 < start or values + texts < usual:
                break
        elif not values and not any(rows[k][i].strip("-") for i in valued if rows[k][i:]):
            break
        start = k
    return start


def _data_above(rows: Sequence[Row], k: int, valued: list[int]) -> bool:
    values, texts = _count(rows[k - 1], valued) if k else (0, 0)
    return bool(values and not texts)


def _headings(
    rows: Sequence[Row], start: int, valued: list[int], width: int, aligned: bool
) -> list[tuple[int, list[str]]]:
    """Return the run of rows above the data that could hold names or units, from the top."""
    found: list[tuple[int, list[str]]] = []
    for k in reversed(range(max(start - 12, 0), start)):
        cells = list(rows[k])
        if all(re.fullmatch(r"[#%]?\s*(?:[-=_*+:]{3,})?", cell) for cell in cells):
            if found and not any(cells) and not _are_units(found[0][1], []):
                break
            continue
        if remark := spelling.is_comment(cells[0]) and (len(cells[0]) > 1 or not aligned):
            cells[0] = cells[0].lstrip("#%/` ")
            cells = cells if aligned or cells[0] else cells[1:]
        if not aligned:
            cells = cells if len(cells) == width else _regrouped(cells, rows[start])
        filled = sum(bool(cells[i]) for i in valued if i < len(cells))
        enough = filled > len(valued) / 2 or (filled and not cells[0])
        if len(cells) > valued[-1] and enough and (aligned or len(cells) == width):
            found.insert(0, (k, cells))
        elif found:
            break
        elif aligned and not remark and k == start - 1 and 1 < filled == len(cells):
            raise unreadable(
                f"The row {', '.join(cells)[:200]!r} has {len(cells)} names, and the rows below "
                f"it have {valued[-1] + 1} values.",
                "Name every column. If a decimal comma is also the separator, save the file with "
                "semicolons. If that row is a title, set `header` to false.",
            )
    # A remark between the names and the data is not taken for the names.
    plain = [(k, cells) for k, cells in found if not spelling.is_comment(rows[k][0])]
    return plain if plain and plain[0] == found[0] and not _are_units(found[-1][1], []) else found


def _regrouped(words: list[str], first: Row) -> list[str]:
    """Return `time (s)` and `y` for the words of `time (s) y`, above the first row of data."""
    names = re.split(r" (?![\[(])", " ".join(words))
    # A date and its time of day share one name, and R gives none to the numbers of its rows.
    unnamed = len(names) == len(first) - 1 and (first[0] == "1" or spelling.is_stamp(first[0]))
    return [""] * unnamed + names


def _are_units(cells: list[str], above: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    units = sum(map(spelling.is_unit, filled))
    # Rigol's oscilloscopes write the start and the increment among the units.
    if cells[0] == "Sequence" and spelling.kind(filled[-1]) == "value":
        return True
    if above and not all(above[1 : len(filled)]):
        # Names of groups leave gaps, and names of columns do not.
        return units == len(filled) and len(set(filled)) < len(filled)
    repeats = len(set(filled)) < len(filled) and len(set(above)) == len(above) > 0
    return units > len(filled) / 2 or cells[0] == "s" or repeats
