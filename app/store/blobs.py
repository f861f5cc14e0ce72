"""Named byte strings of any length, stored in parts because both databases cap a value."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.store.schema import blobs

PART = 4 * 2**20

# A row of `blobs`.
Part = dict[str, Any]

_NAMED = (blobs.c.parent == sa.bindparam("parent"), blobs.c.name == sa.bindparam("name"))
_READ = sa.select(blobs.c.data).where(*_NAMED).order_by(blobs.c.part)
_LENGTH = sa.func.length(blobs.c.data)
_DELETE = blobs.delete().where(*_NAMED).returning(_LENGTH)
_CLEAR = blobs.delete().where(blobs.c.parent == sa.bindparam("parent")).returning(_LENGTH)
_INSERT = blobs.insert()


def read(connection: sa.Connection, parent: str, name: str) -> bytes | None:
    parts = connection.scalars(_READ, {"parent": parent, "name": name}).all()
    return b"".join(parts) if parts else None


def parts(parent: str, name: str, data: bytes | memoryview) -> list[Part]:
    view, starts = memoryview(data), enumerate(range(0, len(data), PART))
    place = {"parent": parent, "name": name}
    return [place | {"part": part, "data": view[start : start + PART]} for part, start in starts]


def insert(connection: sa.Connection, rows: Sequence[Part]) -> None:
    if rows:
        connection.execute(_INSERT, rows)


def add(connection: sa.Connection, parent: str, name: str, data: bytes) -> int:
    """Return the bytes that this adds."""
    insert(connection, parts(parent, name, data))
    return len(data)


def replace(connection: sa.Connection, parent: str, name: str, data: bytes | None) -> int:
    """Return the bytes that this adds, less those that it frees."""
    freed: int = sum(connection.scalars(_DELETE, {"parent": parent, "name": name}))
    return add(connection, parent, name, data or b"") - freed


def clear(connection: sa.Connection, parent: str) -> int:
    """Return the bytes that this frees."""
    return sum(connection.scalars(_CLEAR, {"parent": parent}))
