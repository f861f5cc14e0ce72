"""Delimited text: its encoding and separator, and its cells as strings."""

import codecs
import csv
import io
import itertools
import re
import statistics
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4 import UnicodeDammit

from app.tables import cells, labview, layout, preamble, serial, spelling
from app.tables.cells import Body
from app.tables.formats import SUPPORTED
from app.tables.numbers import flags, may_hold
from app.tables.record import Admit, Draft, Options, unreadable
from core.errors import SpecError

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_QUOTED = r'^"((?:[^"]|"")*)"[,;\s]*$'
_ARROW = r"^([0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{3}) -> "
_SEPARATED = re.compile(rb":\d\d[^\s,;|]{0,20}[,;|][^\d\s]|[,;|]\d{1,4}[-/.]\d\d?[-/.]\d+ ")
_HEAD_BYTES = 2**22
BLANKS = " "


def read(data: bytes, options: Options, admit: Admit) -> Draft:
    draft = Draft(how={"format": "text"})
    data = _utf8(data, options, draft)
    if data.startswith(b"LabVIEW Measurement"):
        admit(_lines_in(data) // 2, 1)
        return labview.read(_whole_lines(pa.py_buffer(data), admit), options, admit, draft)
    lines, offset = _head(data, options.skip_rows)
    admit(1, _least_width(lines[-5:]))
    if _are_quoted_whole(lines) or _follow_arrows(lines):
        data = _unwrapped(data, lines, admit)
        lines, offset = _head(data, options.skip_rows)
    cut = not data.endswith((b"\n", b"\r"))
    if not options.delimiter and (signs := serial.signs(lines)):
        admit(*serial.least_size(data, lines, signs))
        return serial.read(
            _whole_lines(pa.py_buffer(data), admit), signs, cut, options, admit, draft
        )
    delimiter = options.delimiter or _delimiter(lines)
    rows, ends = _rows(lines, delimiter)
    found = layout.find(rows, options, aligned=delimiter != BLANKS)
    if delimiter == BLANKS and found.header is None and found.start and options.header is not False:
        # Names that hold blanks are set apart by several.
        heading = lines[ends[found.start - 1] - 1].decode().strip()
        rows[found.start - 1] = re.split(r"\s{2,}|\t", heading)
        found = layout.find(rows, options, aligned=False)
    _refuse_split_decimals(rows, found, delimiter, options)
    found = preamble.note(rows, found, draft)
    top = ends[found.start - 1] if found.start else 0
    offset += sum(map(len, lines[:top]))
    below = _lines_in(data) - top - options.skip_rows - 1
    admit(below, 1)
    # Every other line may be empty.
    least = max(len(rows) - found.start, below // 2)
    admit(least, sum(map(bool, found.names)) or len(found.names) - 1)
    draft.how["delimiter"] = delimiter
    if found.header is not None:
        draft.how["header_line"] = options.skip_rows + ends[found.header]
    body = _body(pa.py_buffer(data)[offset:], delimiter, len(found.names), admit)
    body.lines += options.skip_rows + top
    body.cut = cut
    body.delimiter = delimiter
    if data.find(b'"', offset) >= 0:
        _refuse_swallowed_rows(body, delimiter)
    try:
        return cells.convert(body, found, options, draft)
    finally:
        # Arrow's allocator would keep a few times the file's size for later.
        body.columns.clear()
        pa.default_memory_pool().release_unused()


def _lines_in(data: bytes) -> int:
    end = ord("\n" if b"\n" in data[:_HEAD_BYTES] else "\r")
    pieces = np.array_split(np.frombuffer(data, np.uint8), len(data) // 2**20 + 1)
    return sum(int(np.count_nonzero(piece == end)) for piece in pieces)


def _utf8(data: bytes, options: Options, draft: Draft) -> bytes:
    if not data:
        raise unreadable(
            "It is empty.", "Send the file's contents; with curl, write -F file=@PATH."
        )
    text = UnicodeDammit(data, [options.encoding or ""], user_encodings=["utf-8", "cp1252"])
    draft.how["encoding"] = name = text.original_encoding
    if options.encoding not in (None, name):
        raise SpecError("encoding", f"The file is not in {options.encoding}.", "Leave it out.")
    if name != "utf-8" or text.contains_replacement_characters:
        data = (text.unicode_markup or "").encode(errors="replace")
    # A logger that loses power leaves zeros at the end, and DOS a Ctrl-Z.
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\0\x1a")
    if b"\0" in data[:4096]:
        raise unreadable("It is not text.", f"If it is UTF-16, set `encoding`. {SUPPORTED}")
    return data


def _head(data: bytes, skip: int) -> tuple[list[bytes], int]:
    """Return the first lines after those to skip, and where they begin."""
    lines = _LINE.finditer(data)
    offset = next((line.end() for line in itertools.islice(lines, max(skip - 1, 0), skip)), 0)
    if skip and not offset:
        return [], 0
    near = itertools.takewhile(lambda line: line.start() < offset + _HEAD_BYTES, lines)
    return [line[0] for line in itertools.islice(near, layout.HEAD)], offset


def _are_quoted_whole(lines: list[bytes]) -> bool:
    """Whether each line is one quoted cell, as a spreadsheet saves what it could not split."""

    def inside(some: list[bytes]) -> list[str]:
        found = (re.match(_QUOTED, line.decode().strip()) for line in some if len(line) < 10**5)
        return [each[1] for each in found if each and re.search(r"[,;\t|]", each[1])]

    last = [line for line in lines[-20:] if line.strip()]
    # "1,5" is a number, unless it stands below "u,y".
    texts = [text for text in inside(last + lines[:1]) if spelling.kind(text) == "text"]
    return len(inside(last)) > len(last) / 2 and bool(texts)


def _follow_arrows(lines: list[bytes]) -> bool:
    """Whether lines of a table follow the time at which Arduino's serial monitor showed them."""
    timed = sum(bool(re.match(_ARROW.encode(), line)) for line in lines[-20:])
    return timed > len(lines[-20:]) / 2 and not serial.signs(lines)


def _unwrapped(data: bytes, head: list[bytes], admit: Admit) -> bytes:
    """Return the lines as plain rows."""
    lines = _whole_lines(pa.py_buffer(data), admit)
    if _follow_arrows(head):
        delimiter = _delimiter([re.sub(_ARROW.encode(), b"", line) for line in head])
        lines = pc.replace_substring_regex(lines, rf"{_ARROW}( *\pL.*)", rf"{delimiter}\2")
        lines = pc.replace_substring_regex(lines, _ARROW, rf"\1{delimiter}")
    else:
        bare = pc.replace_substring(pc.replace_substring_regex(lines, _QUOTED, r"\1"), '""', '"')
        lines = pc.if_else(pc.match_substring_regex(lines, _QUOTED), bare, lines)
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return bytes(whole[0].as_buffer()) + b"\n" * data.endswith((b"\n", b"\r"))


def _least_width(lines: list[bytes]) -> int:
    """Return a count of columns that is quick to take, and too low if anything."""
    cells = [len(re.findall(rb"[^\s,;|]+", line)) for line in lines]
    return statistics.median_low(cells or [0]) // 3


def _rows(lines: Sequence[bytes], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return trimmed cells, and the number of the line on which each row ends."""
    texts = [line.decode() for line in lines]
    if delimiter == BLANKS:
        texts = [text.replace("\t", " ").strip() for text in texts]
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    try:
        found = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error:
        cause = f"Line {reader.line_num} has a very long cell, or follows an unclosed quote."
        raise unreadable(cause, "Correct it, or set `delimiter` or `skip_rows`.") from None
    return [row for row, _ in found], [end for _, end in found]


def _delimiter(lines: list[bytes]) -> str:
    """Return the separator that makes values of the largest share of the cells."""

    def share(delimiter: str) -> float:
        bulk = layout.typical(_rows(lines[-count:], delimiter)[0])
        if not bulk or statistics.median_high(map(len, bulk)) < 2:
            return 0.0
        kinds = list(itertools.chain(*bulk))
        # Blanks and commas also stand within times and numbers.
        doubt = {BLANKS: 0.7, ",": 0.75}.get(delimiter, 1.0)
        headed = any(_are_names(row, len(bulk[0])) for row in _rows(lines[:30], delimiter)[0])
        values = kinds.count("value")
        if delimiter == BLANKS and (values < kinds.count("text") or separated):
            return 0.0
        return (doubt + 0.5 * headed) * values / (values + kinds.count("text"))

    if lines and (told := re.fullmatch(rb'"?sep=([\t,;|])"?\s*', lines[0])):
        return told[1].decode()
    count = min(200, 60 + 2**16 // max(map(len, lines[-60:]), default=1))
    # In `2024-01-31 10:00:00,a,b` the blank makes a value of half the cells, yet separates none.
    separated = any(_SEPARATED.search(line, 0, 200) for line in lines[-3:])
    return max(("\t", ";", "|", ",", BLANKS), key=share)


def _are_names(row: list[str], width: int) -> bool:
    """An index, or a separator at the end of each line, leaves a column with no name."""
    names = [cell for cell in row if cell]
    full = len(row) == width and len(names) >= max(width - 1, 2)
    return full and all(spelling.kind(name) == "text" for name in names)


def _refuse_split_decimals(
    rows: list[list[str]], found: layout.Layout, delimiter: str, options: Options
) -> None:
    """One column with decimal commas looks like two of whole numbers."""
    if delimiter != "," or options.delimiter or found.header is not None:
        return
    texts = [",".join(row) for row in rows[found.start :] if row]
    if not all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in texts):
        return
    titled = found.start and len(rows[found.start - 1]) == 1
    if titled or options.decimal == "," or any(re.search(r",0\d|^-0,|^[^,]*$", t) for t in texts):
        raise unreadable(
            f"{texts[0]!r} may be one number with a decimal comma, or two numbers.",
            "Set `delimiter` to `semicolon` for one, or to `comma` for two.",
        )


def _refuse_swallowed_rows(body: Body, delimiter: str) -> None:
    """A quote that is not closed makes one cell of the rows below it."""
    row = rf"[\r\n]\s*[-+]?[0-9][^\r\n]*\x{{{ord(delimiter):x}}}"
    for column in (column for column in body.columns if may_hold(column, b"\r\n")):
        if (found := flags(pc.match_substring_regex(column, row))).any():
            cause = f"A quote on line {body.lines[found.argmax()]} is not closed."
            raise unreadable(cause, "Close it, or remove it.")


def _whole_lines(data: pa.Buffer, admit: Admit) -> pa.StringArray:
    return _body(data, "\x1f", 1, admit).columns[0].combine_chunks()


def _body(data: pa.Buffer, delimiter: str, width: int, admit: Admit) -> Body:
    if delimiter == BLANKS:
        words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(_whole_lines(data, admit)))
        return Body.of_lists(words, width, admit)
    odd: list[tuple[int, str]] = []

    def keep(row: pyarrow.csv.InvalidRow) -> str:
        odd.append((row.number, row.text))
        return "skip"

    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data if data.size else b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_HEAD_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=delimiter != "\x1f" and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=keep,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        remedy = "Look for an unclosed quote, or set `delimiter` or `encoding`."
        raise unreadable(f"It is not delimited text: {str(error)[:200]}", remedy) from None
    admit(table.num_rows + len(odd) - layout.HEAD, width - 1)
    body = Body(table.columns, np.full(table.num_rows, width))
    if odd:
        rows = (_split(text, delimiter) for _, text in odd)
        lists = pa.array(rows, pa.list_(pa.string()))
        body = body.merged(Body.of_lists(lists, width, admit), [number - 1 for number, _ in odd])
    return body


def _split(text: str, delimiter: str) -> list[str]:
    if spelling.is_comment(text) or len(text) > csv.field_size_limit():
        return [text[:1000]]
    lines = io.StringIO(text, newline="")
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
