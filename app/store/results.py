"""A job's result, and its outline: the same with no more rows of each signal than a chart shows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import orjson
import sqlalchemy as sa

from app.store import blobs, schema
from app.store.database import Conflict, Database
from core.numerics.thinning import peaks
from core.schema.results import Result

POINTS = 1500
# The fields that have a value for each row, and the curve in each whose peaks are kept.
_SIGNALS = {"outputs": "value", "states": "mean"}
# A result of up to this many bytes is read whole.
SHORT = 2**20
# Only `Covariance.matrix`, its last field, begins so: no string can hold a bare quote, and nothing
# that a user names is a list of lists.
_MATRIX = b'],"matrix":[['

# Joins the pieces of a result, and may raise if they come to too much.
Join = Callable[[Iterable[bytes]], bytes]

_blobs, _jobs = schema.blobs.c, schema.jobs.c
_RESULT = (_blobs.parent == sa.bindparam("job"), _blobs.name == "result")
_UNCHANGED = sa.exists().where(
    _jobs.id == sa.bindparam("job"), _jobs.finished == sa.bindparam("finished")
)
_SIZE = sa.select(sa.func.sum(sa.func.length(_blobs.data))).where(*_RESULT).correlate(None)
_OPENING = sa.select(
    _SIZE.scalar_subquery().label("size"),
    sa.case((sa.func.length(_blobs.data) <= SHORT, _blobs.data)).label("data"),
).where(*_RESULT, _blobs.part == 0, _UNCHANGED)
_PART = sa.select(_blobs.data).where(*_RESULT, _blobs.part == sa.bindparam("part"), _UNCHANGED)


def encoded(result: Result, estimate: bytes | None) -> dict[str, bytes | None]:
    """Return what is stored of a job that has succeeded, by the names of its blobs."""
    outline = None
    if signals := {field: found for field in _SIGNALS if (found := getattr(result, field))}:
        rest = result.model_dump_json(exclude_unset=True, exclude=set(_SIGNALS))
        outline = orjson.dumps(_thinned(orjson.loads(rest) | signals))
    return {"result": result.to_json().encode(), "estimate": estimate, "outline": outline}


def opening(database: Database, job: Any) -> tuple[int, bytes | None]:
    """Return the length of the stored result of a row of `jobs`, and the result if it is short.

    The length is 0 if the job has since been deleted or extended.
    """
    row = database.row(_OPENING, job=job.id, finished=job.finished)
    return (int(row.size), row.data if row.size <= SHORT else None) if row else (0, None)


def parts(database: Database, job: Any, size: int) -> Iterator[bytes]:
    """Yield that result of `size` bytes, holding no connection in between."""
    part = 0
    while size:
        row = database.row(_PART, job=job.id, finished=job.finished, part=part)
        if row is None:
            raise Conflict("id", "The job has just been deleted or extended.", "Look at it again.")
        size, part = size - len(row.data), part + 1
        yield row.data


def with_verdict(stored: bytes, verdict: str) -> bytes:
    """Return a result's first part, which has its verdict unless an earlier release wrote it."""
    key = b'{"verdict":'
    if stored.startswith(key):
        return stored
    return b"".join([key, verdict.encode(), b",", memoryview(stored)[1:]])


def without_covariance(database: Database, job: Any) -> Iterator[bytes]:
    """Yield that result with no rows in its covariance matrix, which is most of a long fit."""
    size, short = opening(database, job)
    pieces, held = parts(database, job, size) if short is None else iter([short]), b""
    for piece in pieces:
        before, found, rest = (held + piece).partition(_MATRIX)
        if found:
            yield before + _MATRIX[:-1] + b"]"
            while b"}" not in rest:
                rest = next(pieces)
            yield rest[rest.index(b"}") :]
            yield from pieces
            return
        # The key may begin in one piece and end in the next.
        held = before[-len(_MATRIX) :]
        yield before[: -len(_MATRIX)]
    yield held


def outline(database: Database, job: Any, join: Join = b"".join) -> dict[str, Any] | None:
    """Each signal has its `rows` beside its curves. The covariance matrix may be empty."""
    with database.read() as connection:
        if stored := blobs.read(connection, job.id, "outline"):
            return dict(orjson.loads(stored))
    rest = join(without_covariance(database, job))
    return _thinned(orjson.loads(rest)) if rest else None


def _thinned(result: dict[str, Any]) -> dict[str, Any]:
    return result | {
        field: {name: _at_peaks(dict(curves), lead) for name, curves in result[field].items()}
        for field, lead in _SIGNALS.items()
        if result.get(field)
    }


def _at_peaks(curves: Mapping[str, Any], lead: str) -> dict[str, Any]:
    rows = peaks(np.asarray(curves[lead], float), POINTS).tolist()
    kept = {
        key: np.array([curve[k] for k in rows], float).tolist()
        for key, curve in curves.items()
        if curve is not None
    }
    return kept | {"rows": rows}
