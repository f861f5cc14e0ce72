"""Lists that stay small, however large the things in them."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson
import sqlalchemy as sa

from app.store.database import Database

T = TypeVar("T")

# A page ends with the item that takes its text to this length.
PAGE_BYTES = 2**20
# A longer spec is abridged in a list, by leaving out each field that is longer than LONG_FIELD.
LONG_SPEC, LONG_FIELD = 16 * 2**10, 2**10
# What a model or a method cannot be without.
_REQUIRED = ("outputs",)


@dataclass(frozen=True)
class Page(Generic[T]):
    """`next` is the last item's ID if more follow."""

    items: list[T]
    next: str | None


def page(
    database: Database, sizes: sa.Select[Any, Any], whole: sa.Select[Any], limit: int
) -> Page[Any]:
    """Return the `whole` rows of the first items in `sizes`, which gives each one's ID and size."""
    found = database.rows(sizes.limit(limit + 1))
    ids, total = list[str](), 0
    for item, size in found[:limit]:
        ids.append(item)
        if (total := total + size) >= PAGE_BYTES:
            break
    key = whole.selected_columns.id
    rows = database.rows(whole.where(key.in_(ids)).order_by(key.desc())) if ids else []
    return Page(rows, ids[-1] if len(found) > len(ids) else None)


def abridged(spec: str) -> str | None:
    """Return what a list shows of a job's spec, or None if it shows all."""
    if len(spec) <= LONG_SPEC:
        return None
    job = orjson.loads(spec)
    for part in ("data", "validation"):
        if isinstance(job.get(part), list):
            job[part] = job[part][:1]
    for part in job.keys() & {"model", "method"}:
        job[part] = {
            name: value
            for name, value in job[part].items()
            if name in _REQUIRED or len(orjson.dumps(value)) <= LONG_FIELD
        }
    return orjson.dumps(job).decode()
