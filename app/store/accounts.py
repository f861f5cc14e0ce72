"""An owner's row, and the count in it of the bytes that the owner has stored.

All is counted: blobs, draws, the text of specs and summaries, and an allowance for other rows.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from app.store.database import Database
from app.store.schema import owners

# For what else a job or a dataset has: its times, progress, verdict, tags and entries in indexes.
ROW_BYTES = 1024

_OWNER = owners.c.name == sa.bindparam("owner_name")
_STORED = sa.select(owners.c.stored).where(_OWNER)
# A process of an earlier release may have stored what it did not count.
_BALANCE = owners.c.stored + sa.bindparam("size")
_CHARGE = (
    owners.update()
    .where(_OWNER)
    .values(
        stored=sa.case((_BALANCE > 0, _BALANCE), else_=0),
        seconds=owners.c.seconds + sa.bindparam("spent"),
    )
)


def lock(connection: sa.Connection, owner: str, size: int = 0) -> None:
    """Lock the owner's row by charging it `size`, making it if there is none."""
    if not charge(connection, owner, size):
        dialect: Any = postgresql if connection.dialect.name == "postgresql" else sqlite
        connection.execute(dialect.insert(owners).values(name=owner).on_conflict_do_nothing())
        charge(connection, owner, size)


def charge(connection: sa.Connection, owner: str, size: int, seconds: float = 0.0) -> bool:
    """Return whether the owner has a row."""
    values = {"owner_name": owner, "size": size, "spent": seconds}
    return bool(connection.execute(_CHARGE, values).rowcount)


def stored(connection: sa.Connection, owner: str) -> int:
    return connection.scalar(_STORED, {"owner_name": owner}) or 0


def usage(database: Database, owner: str) -> int:
    with database.read() as connection:
        return stored(connection, owner)


def row_bytes(text: str) -> int:
    """Return the charge for the row of a job with this spec, or a dataset with this summary."""
    return ROW_BYTES + len(text.encode())
