"""The bytes of deleted jobs and datasets go a piece at a time, so that other writers do not wait.

The transaction that deletes a large one leaves its ID in `discards`. Its request then clears what
it can in a few seconds, and a worker the rest. An owner is credited with each piece as it goes.
"""

import math
import time
from contextlib import suppress
from itertools import accumulate

import sqlalchemy as sa

from app.store import accounts, room
from app.store.database import Database, Unavailable
from app.store.schema import blobs, discards, draws
from app.store.sqlite_file import MIB

# Less than AT_ONCE goes with the job or dataset itself.
AT_ONCE, PIECE, PIECE_ROWS = MIB, 16 * MIB, 2000
REQUEST_SECONDS = 5.0
# Those who wait for SQLite's lock try once a millisecond.
PAUSE = 0.002

_PENDING = sa.select(discards)
_LOCK = sa.select(discards.c.id).where(discards.c.id == sa.bindparam("id")).with_for_update()


def discard(connection: sa.Connection, parent: str, owner: str) -> None:
    """In the transaction that deletes a job or a dataset. Call `follow_up` after it."""
    if not _delete(connection, parent, owner, AT_ONCE):
        connection.execute(discards.insert().values(id=parent, owner=owner))


def follow_up(database: Database, parent: str) -> None:
    """Free the space of what was just deleted, unless that means waiting for others' first."""
    with suppress(Unavailable):
        if parent in (found := pending(database)) or not found:
            finish(database, REQUEST_SECONDS)
        if not found and room.is_littered(database):
            room.vacuum(database)
            room.fill_reserve(database)


def pending(database: Database) -> dict[str, str]:
    """Return the owner of each ID whose space has yet to be freed."""
    return {row.id: row.owner for row in database.rows(_PENDING)}


def finish(database: Database, seconds: float = math.inf) -> None:
    """Delete what has been discarded and give its space back, or stop after `seconds`."""
    resumed, found = time.monotonic(), pending(database)
    deadline = resumed + seconds

    def may_go_on() -> bool:
        """SQLite's lock has no queue, so leave it free for as long as the last piece held it."""
        nonlocal resumed
        time.sleep(max(PAUSE, time.monotonic() - resumed) if database.file else 0.0)
        resumed = time.monotonic()
        return resumed < deadline

    for parent, owner in found.items():
        while not _delete_piece(database, parent, owner):
            if not may_go_on():
                return
    while database.file and room.shrink(database):
        if not may_go_on():
            return
    if found:
        if database.file is None:
            room.vacuum(database)
        _forget(database, list(found))
        room.fill_reserve(database)


@room.freeing
def _delete_piece(database: Database, parent: str, owner: str) -> bool:
    with database.write(durable=False) as connection:
        if connection.scalar(_LOCK, {"id": parent}) is None:
            return True
        return _delete(connection, parent, owner, PIECE)


@room.freeing
def _forget(database: Database, parents: list[str]) -> None:
    with database.write(durable=False) as connection:
        connection.execute(discards.delete().where(discards.c.id.in_(parents)))


def _delete(connection: sa.Connection, parent: str, owner: str, budget: int) -> bool:
    """Delete rows until they make up `budget` bytes, and return whether they ran out first."""
    freed, done = 0, True
    for table in (draws, blobs):
        of, *place = table.primary_key
        first = sa.select(sa.func.length(table.c.data), *place).where(of == parent).order_by(*place)
        rows = connection.execute(first.limit(PIECE_ROWS)).all()
        totals = list(accumulate((row[0] for row in rows), initial=freed))
        if count := sum(total < budget for total in totals[:-1]):
            up_to = sa.tuple_(*place) <= sa.tuple_(*rows[count - 1][1:])
            connection.execute(table.delete().where(of == parent, up_to))
        freed = totals[count]
        if not (done := freed < budget and len(rows) < PIECE_ROWS):
            break
    accounts.charge(connection, owner, -freed)
    return done
