"""A dataset that is sent as JSON."""

import re
from contextlib import suppress
from typing import Annotated

import numpy as np
import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import FailFast, Field

from app import tables
from app.api import bodies, limits
from app.api.errors import Refusal
from app.settings import Settings
from core.arrays import Vector
from core.errors import SpecError
from core.schema.base import Name, Spec
from core.schema.methods.base import Positive

_Column = Annotated[list[Annotated[float, Field(strict=True)] | None], FailFast()]
_TEXT_OR_LIST = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|\[')
_MOST_TOKENS = 100_000
_PIECE = 2**18


class Columns(Spec):
    columns: dict[Name, _Column] = Field(min_length=1)
    """Lists of one length, with null for a missing value."""
    sample_time: Positive | None = None


def read(body: bytes, options: tables.Options, settings: Settings) -> tables.Record:
    # Parsed JSON takes many times the room of a file's numbers, so it is counted first.
    count = body.count(b",") + body.count(b"[") + body.count(b"{")
    limits.require(settings, "max_json_values", count, "body", "The JSON holds about {} values")
    columns, sample_time = _parsed(body)
    first, rows = next((name, len(values)) for name, values in columns.items())
    for name, values in columns.items():
        if len(values) != rows or not rows:
            cause = f"It has {len(values)} values, and {first!r} has {rows}."
            remedy = "Give every column a value for each row, with null where one is missing."
            raise SpecError(f"columns.{name}", cause if rows else "It is empty.", remedy)
    stated = {"sample_time": options.sample_time or sample_time}
    return tables.from_columns(columns, options.model_copy(update=stated))


def _parsed(body: bytes) -> tuple[dict[str, Vector], float | None]:
    with suppress(ValueError, Refusal, RequestValidationError):
        rest, lists = _taken_apart(body)
        given = bodies.parse(rest, Columns)
        return {name: lists[int(k or 0)] for name, [k] in given.columns.items()}, given.sample_time
    # This is slow, and names the place of a fault.
    given = bodies.parse(body, Columns)
    return {name: np.array(x, float) for name, x in given.columns.items()}, given.sample_time


def _taken_apart(body: bytes) -> tuple[bytes, list[Vector]]:
    """Return the JSON with `[k]` for its k-th list, and the lists, which must be of numbers."""
    rest: list[bytes] = []
    lists: list[Vector] = []
    place = 0
    while token := _TEXT_OR_LIST.search(body, place):
        if len(rest) > _MOST_TOKENS:
            raise ValueError("too many names")
        rest.append(body[place : token.end()])
        place = token.end()
        if token[0] == b"[":
            rest.append(b"%d" % len(lists))
            lists.append(_numbers(body, place, place := body.index(b"]", place)))
    return b"".join([*rest, body[place:]]), lists


def _numbers(body: bytes, start: int, stop: int) -> Vector:
    """Parse a list in pieces, between which other requests are served."""
    pieces = []
    while start <= stop:
        end = body.find(b",", start + _PIECE, stop)
        text = body[start : stop if end < 0 else end]
        if text.translate(None, b"0123456789+-.eE,nul \t\r\n") or not text.strip():
            raise ValueError("not a list of numbers")
        pieces.append(np.array(orjson.loads(b"[%s]" % text), float))
        start += len(text) + 1
    return np.concatenate(pieces)
