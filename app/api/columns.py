"""A dataset that is sent as JSON."""

import re
from contextlib import suppress
from typing import Annotated

import numpy as np
import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import FailFast, Field

from app import tables
from app.api import bodies
from app.api.errors import Refusal
from core.arrays import Vector
from core.errors import SpecError
from core.schema.base import Name, Spec
from core.schema.methods.base import Positive

_Column = Annotated[list[Annotated[float, Field(strict=True)] | None], FailFast()]
_TEXT_OR_LIST = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|\[')
# Bounds on the names and lists, and on all the text that is outside the lists.
_MOST_TOKENS, _REST_BYTES = 100_000, 4 * 2**20
_PIECE = _SMALL = 2**18
_REMEDY = 'Send {"columns": {name: [numbers]}}, with null for a missing value.'


class Columns(Spec):
    columns: dict[Name, _Column] = Field(min_length=1)
    """Lists of one length, with null for a missing value."""
    sample_time: Positive | None = None


def read(body: bytes, options: tables.Options, admit: tables.Admit) -> tables.Record:
    columns, sample_time = _parsed(body)
    first, rows = next((name, len(values)) for name, values in columns.items())
    for name, values in columns.items():
        if len(values) != rows or not rows:
            cause = f"It has {len(values)} values, and {first!r} has {rows}."
            remedy = "Give every column a value for each row, with null where one is missing."
            raise SpecError(f"columns.{name}", cause if rows else "It is empty.", remedy)
    stated = {"sample_time": options.sample_time or sample_time}
    return tables.from_columns(columns, options.model_copy(update=stated), admit)


def _parsed(body: bytes) -> tuple[dict[str, Vector], float | None]:
    try:
        rest, lists = _taken_apart(body)
        given = bodies.parse(rest, Columns)
        return {name: lists[int(k or 0)] for name, [k] in given.columns.items()}, given.sample_time
    except (SpecError, Refusal, RequestValidationError):
        if len(body) > _SMALL:
            raise
    # This takes many times the body's size, and tells most exactly what is wrong and where.
    given = bodies.parse(body, Columns)
    return {name: np.array(x, float) for name, x in given.columns.items()}, given.sample_time


def _taken_apart(body: bytes) -> tuple[bytes, list[Vector]]:
    """Return the JSON with `[k]` for its k-th list, and the lists, which must be of numbers."""
    rest, place, name = bytearray(), 0, b""
    lists: list[Vector] = []
    for _ in range(_MOST_TOKENS):
        token = _TEXT_OR_LIST.search(body, place, place + _REST_BYTES)
        end = token.end() if token else len(body)
        if len(rest) + end - place > _REST_BYTES:
            break
        rest += body[place:end]
        if token is None:
            return bytes(rest), lists
        place = end
        if token[0] != b"[":
            name = token[0][1:-1]
        elif (place := body.find(b"]", end)) < 0:
            raise Refusal(400, "body", "It is not valid JSON: a list has no end.", _REMEDY)
        else:
            rest += b"%d" % len(lists)
            lists.append(_numbers(body, end, place, name))
    raise SpecError("body", "It holds far more than names and lists of numbers.", _REMEDY)


def _numbers(body: bytes, start: int, stop: int, name: bytes) -> Vector:
    """Parse a list in pieces, between which other requests are served."""
    pieces: list[Vector] = []
    while start <= stop:
        end = body.find(b",", start + _PIECE, stop)
        text = body[start : stop if end < 0 else end]
        if (values := _as_numbers(text)) is None:
            bad = next(k for k, item in enumerate(text.split(b",")) if _as_numbers(item) is None)
            field = f"columns.{name.decode(errors='replace')}[{sum(map(len, pieces)) + bad}]"
            raise SpecError(field, "It should be a finite number or null.", _REMEDY)
        pieces.append(values)
        start += len(text) + 1
    return np.concatenate(pieces)


def _as_numbers(text: bytes) -> Vector | None:
    if text.strip() and not text.translate(None, b"0123456789+-.eE,nul \t\r\n"):
        with suppress(ValueError):
            return np.array(orjson.loads(b"[%s]" % text), float)
    return None
