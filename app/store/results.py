"""A job's result, and its outline: the same with no more rows of each signal than a chart shows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from app.store import blobs
from app.store.database import Database
from core.numerics.thinning import peaks
from core.schema.results import Result

POINTS = 1500
# The fields that have a value for each row, and the curve in each whose peaks are kept.
_SIGNALS = {"outputs": "value", "states": "mean"}


def encoded(result: Result, estimate: bytes | None) -> dict[str, bytes | None]:
    """Return what is stored of a job that has succeeded, by the names of its blobs."""
    outline = None
    if signals := {field: found for field in _SIGNALS if (found := getattr(result, field))}:
        rest = result.model_dump_json(exclude_unset=True, exclude=set(_SIGNALS))
        outline = orjson.dumps(_thinned(orjson.loads(rest) | signals))
    return {"result": result.to_json().encode(), "estimate": estimate, "outline": outline}


def text(database: Database, job: str) -> bytes | None:
    with database.read() as connection:
        return blobs.read(connection, job, "result")


def with_verdict(stored: bytes, verdict: str) -> bytes:
    """Return a result's text, which begins with its verdict unless an earlier release wrote it."""
    opening = b'{"verdict":'
    if stored.startswith(opening):
        return stored
    return b"".join([opening, verdict.encode(), b",", memoryview(stored)[1:]])


def outline(database: Database, job: str) -> dict[str, Any] | None:
    """Each signal has its `rows` beside its curves."""
    with database.read() as connection:
        if stored := blobs.read(connection, job, "outline"):
            return dict(orjson.loads(stored))
    whole = text(database, job)
    return None if whole is None else _thinned(orjson.loads(whole))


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
