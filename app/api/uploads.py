"""From an upload's body to the bytes of its file, refusing what is over a limit as soon as that
shows, and so before it is held in memory or parsed."""

import io
import itertools
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from app import tables
from app.api import limits
from app.api.errors import Refusal
from app.api.spool import PIECE, Body
from app.settings import Settings
from app.tables import formats
from core.errors import SpecError

# Of a line of text, and of JSON between two commas. A piece is no longer, so none is within one.
LINE_BYTES = PIECE
# Enough to tell the format by.
_HEAD_BYTES = 4096
# JSON below a remark or a fence must be refused as JSON, or its line would pass for a row.
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"|(.{0,200}\n){1,5}\s*\{\s*"columns"\s*:\s*\{')
_COLUMN = re.compile(rb'"\s*+:\s*+\[')
# Text may have an empty line after each row, and so many lines of headings. Its reader counts rows.
_LINES_PER_ROW, _HEADINGS = 2, 10_000
# Blanks say nothing of the number of cells.
_DELIMITERS = (b",", b";", b"\t", b"|")
_ONE_PART = "Send one part, named `file`, and give options in the query."


@dataclass(frozen=True)
class Upload:
    data: bytes
    name: str | None
    is_json: bool


def unpacked(body: Body, content_type: str, options: tables.Options, settings: Settings) -> Upload:
    kind, parameters = parse_options_header(content_type)
    pieces, form = body.pieces(), _Form()
    if kind.lower() == b"multipart/form-data":
        pieces = form.file(pieces, parameters.get(b"boundary", b""))
    first: list[bytes] = []
    head = b""
    while len(head) < _HEAD_BYTES and (piece := next(pieces, None)) is not None:
        first.append(piece)
        head += piece[:_HEAD_BYTES]
    pieces = itertools.chain(first, pieces)
    if is_json := kind.lower() == b"application/json" or bool(_JSON.match(head)):
        pieces = _screened_json(pieces, settings)
    elif formats.is_text(head):
        pieces = _screened_table(_screened_lines(pieces), options, settings)
    data = _gathered(pieces, body)
    return Upload(data, form.filename, is_json)


def _gathered(pieces: Iterator[bytes], body: Body) -> bytes:
    """Until the file is known to be within the limits, it takes no more memory than was sent."""
    if body.gzipped:
        with tempfile.SpooledTemporaryFile(PIECE) as file:
            for piece in pieces:
                file.write(piece)
            file.seek(0)
            return file.read()
    # A buffer that grew would be copied again and again.
    buffer = io.BytesIO(bytes(body.sent))
    buffer.writelines(pieces)
    buffer.truncate()
    return buffer.getvalue()


def _count(piece: bytes, character: bytes) -> int:
    """As `bytes.count`, at several times its speed."""
    if character not in piece:
        return 0
    return int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord(character)))


def _run_after(piece: bytes, run: int, ends: tuple[bytes, ...], what: str, remedy: str) -> int:
    """Return the bytes since the last of `ends`, of which there were `run` before this piece."""
    found = [place for end in ends if (place := piece.find(end)) >= 0]
    if run + min(found, default=len(piece)) > LINE_BYTES:
        raise SpecError("body", f"{what} is longer than {LINE_BYTES:,} bytes.", remedy)
    return len(piece) - 1 - max(map(piece.rfind, ends)) if found else run + len(piece)


def _screened_json(pieces: Iterator[bytes], settings: Settings) -> Iterator[bytes]:
    values = columns = run = 0
    for piece in pieces:
        columns += len(_COLUMN.findall(piece)) if b'"' in piece else 0
        limits.require(settings, "max_columns", columns, "body", "It has at least {} columns")
        values += sum(_count(piece, character) for character in (b",", b"[", b"{"))
        limits.require(settings, "max_json_values", values, "body", "It has at least {} values")
        remedy = "Give each column as a list of numbers."
        run = _run_after(piece, run, (b",",), "The JSON between two commas", remedy)
        yield piece


def _screened_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    run, has_line = 0, False
    for piece in pieces:
        has_line = has_line or b"\n" in piece or b"\r" in piece
        # A logger that loses power leaves the rest of its file as zeros, which are no line.
        text = piece.rstrip(b"\0") if has_line else piece
        remedy = "Give each sample a line of its own, and each signal a column."
        run = _run_after(text, run, (b"\n", b"\r"), "A line", remedy)
        yield piece


def _screened_table(
    pieces: Iterator[bytes], options: tables.Options, settings: Settings
) -> Iterator[bytes]:
    """Count line ends and delimiters, from where the text is long enough to be over a limit."""
    size = feeds = returns = cells = 0
    others, delimiter = options.skip_rows + options.skip_footer + _HEADINGS, None
    for piece in pieces:
        if (size := size + len(piece)) > min(settings.max_rows, settings.max_values):
            feeds += _count(piece, b"\n")
            returns += 0 if feeds else _count(piece, b"\r")
            rows = ((feeds or returns) - others) // _LINES_PER_ROW
            limits.require(settings, "max_rows", rows, "body", "It has at least {} rows")
            delimiter = delimiter or max(_DELIMITERS, key=piece[-_HEAD_BYTES:].count)
            # Headings may have as many delimiters as a line has bytes.
            values = (cells := cells + _count(piece, delimiter)) - LINE_BYTES
            limits.require(settings, "max_values", values, "body", "It has at least {} values")
        yield piece


class _Form:
    """A multipart form whose only part is `file`."""

    def __init__(self) -> None:
        self.filename: str | None = None
        self._found = self._ended = False
        self._header, self._disposition = bytearray(), b""
        self._data: list[bytes] = []

    def file(self, pieces: Iterator[bytes], boundary: bytes) -> Iterator[bytes]:
        if not boundary:
            raise _unreadable("its Content-Type has no boundary")
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._on_header,
                    "on_header_value": self._on_header,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_headers_finished,
                    "on_part_data": lambda data, start, end: self._data.append(data[start:end]),
                    "on_part_end": self._on_part_end,
                },
            )
            for piece in pieces:
                parser.write(piece)
                yield b"".join(self._data)
                self._data.clear()
        except FormParserError as error:
            raise _unreadable(str(error)[:200]) from None
        if not self._found:
            raise _no_file()
        if not self._ended:
            raise _unreadable("it is cut short")

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        name = b"content-disposition"
        if self._header.lower().startswith(name):
            self._disposition = bytes(self._header[len(name) :])
        self._header.clear()

    def _on_headers_finished(self) -> None:
        _, given = parse_options_header(self._disposition)
        self._disposition = b""
        if b"name" not in given:
            raise _unreadable("a part has no name")
        if (name := given[b"name"].decode(errors="replace")) != "file":
            raise SpecError(name, "The form has no such part.", _ONE_PART)
        if self._found:
            raise _unreadable("it has several files")
        if b"filename" not in given:
            raise _no_file()
        self._found, self.filename = (
            True,
            given[b"filename"].decode(errors="replace")[-200:] or None,
        )

    def _on_part_end(self) -> None:
        self._ended = True


def _unreadable(cause: str) -> Refusal:
    return Refusal(400, "body", f"The form cannot be read: {cause}.", _ONE_PART)


def _no_file() -> SpecError:
    return SpecError("file", "The form holds no file.", "With curl, write -F file=@PATH.")
