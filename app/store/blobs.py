"""Named byte strings of any length, stored in parts because both databases cap a value."""

import sqlalchemy as sa

from app.store.schema import blobs

PART = 4 * 2**20

_NAMED = (blobs.c.parent == sa.bindparam("parent"), blobs.c.name == sa.bindparam("name"))
_READ = sa.select(blobs.c.data).where(*_NAMED).order_by(blobs.c.part)
_DELETE = blobs.delete().where(*_NAMED)
_CLEAR = blobs.delete().where(blobs.c.parent == sa.bindparam("parent"))
_INSERT = blobs.insert()


def read(connection: sa.Connection, parent: str, name: str) -> bytes | None:
    parts = connection.scalars(_READ, {"parent": parent, "name": name}).all()
    return b"".join(parts) if parts else None


def add(connection: sa.Connection, parent: str, name: str, data: bytes | memoryview) -> None:
    for part, start in enumerate(range(0, len(data), PART)):
        piece = bytes(data[start : start + PART])
        connection.execute(_INSERT, {"parent": parent, "name": name, "part": part, "data": piece})


def replace(connection: sa.Connection, parent: str, name: str, data: bytes | None) -> None:
    connection.execute(_DELETE, {"parent": parent, "name": name})
    add(connection, parent, name, data or b"")


def clear(connection: sa.Connection, parent: str) -> None:
    connection.execute(_CLEAR, {"parent": parent})
