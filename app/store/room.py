"""Room on the database's disk: whether there is any, a reserve of it, and giving it back.

Deleting needs some room before it frees any. SQLite's reserve is a file. Postgres's is a table,
since TRUNCATE is the one way to free its space at once.
"""

import functools
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from app.store import blobs, schema
from app.store.database import Database, Full, Now, new_id
from app.store.sqlite_file import MARGIN, MIB, pages_bytes

P = ParamSpec("P")
T = TypeVar("T")

# What a small job needs.
JOB_BYTES = MIB // 2
# SQLite's file is cut once this much of it is free, by at most SHRINK_BYTES in a transaction.
SLACK_BYTES, SHRINK_BYTES = MIB, 2 * MIB
# While the service runs, a file is rewritten only if it holds no more than this.
REWRITE_BYTES = 128 * MIB
# After this, what an older transaction holds is left to Postgres's own vacuuming.
OLDER_SECONDS = 2.0
_INCREMENTAL = 2
_REFUSED = sa.select(sa.exists().where(Now() - schema.workers.c.full_at < 60))
_OLDER = sa.text(
    "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() "
    "AND backend_type = 'client backend' AND xact_start < :deleted)"
)
_FILL = sa.text(
    f"INSERT INTO reserve SELECT repeat('0', {schema.FILLER}) "
    f"FROM generate_series(1, {2 * MIB // schema.FILLER}) WHERE NOT EXISTS (SELECT FROM reserve)"
)

log = logging.getLogger(__name__)


def freeing(
    function: Callable[Concatenate[Database, P], T],
) -> Callable[Concatenate[Database, P], T]:
    """Have a function that meets a full disk try again, with the reserve."""

    @functools.wraps(function)
    def attempt(database: Database, /, *arguments: P.args, **options: P.kwargs) -> T:
        with suppress(Full):
            return function(database, *arguments, **options)
        if database.file is None:
            # A role that does not own the table has to do without.
            with suppress(sa.exc.ProgrammingError), database.write() as connection:
                connection.exec_driver_sql("TRUNCATE reserve")
        return function(database.with_reserve(), *arguments, **options)

    return attempt


def fill_reserve(database: Database) -> None:
    with suppress(Full):
        if database.file:
            with database.read(), database.file.locked():
                database.file.fill_reserve()
        else:
            with database.write() as connection:
                connection.execute(_FILL)


def for_a_job(database: Database) -> bool:
    """Return whether a small job could be stored.

    Postgres does not tell how full its disk is, so that is tried once a write has been refused.
    """
    if file := database.file:
        with database.read() as connection:
            size, unused = (pages_bytes(connection, n) for n in ("page_count", "freelist_count"))
        return file.free() >= JOB_BYTES and file.can_grow_to(size + max(0, JOB_BYTES - unused))
    if database.met_full:
        database.met_full = False
        with suppress(Full), database.write(durable=False) as connection:
            blobs.add(connection, new_id(), "trial", bytes(JOB_BYTES))
            connection.rollback()
    return not database.met_full


def is_littered(database: Database) -> bool:
    """Whether Postgres has lately refused a write, whose rows take up room until it vacuums."""
    return database.file is None and (database.met_full or bool(database.row(_REFUSED)[0]))


@freeing
def vacuum(database: Database) -> None:
    """Have Postgres free deleted rows now. It reuses their space, or returns it if it is last.

    It keeps what any transaction from before the deletion could see, so those are waited for.
    """
    with database.read() as connection:
        deleted = connection.scalar(sa.select(sa.func.clock_timestamp()))
        deadline = time.monotonic() + OLDER_SECONDS
        while connection.scalar(_OLDER, {"deleted": deleted}) and time.monotonic() < deadline:
            time.sleep(0.02)
        connection.exec_driver_sql("VACUUM blobs, draws")


@freeing
def shrink(database: Database) -> bool:
    """Give some of the free pages of SQLite's file to the disk, and return whether any are left."""
    assert database.file
    with database.read() as connection:
        if (unused := pages_bytes(connection, "freelist_count")) < SLACK_BYTES:
            return False
        can_shrink = _can_shrink(connection)
        pages = min(unused, SHRINK_BYTES) // connection.info["page_size"]
    if not can_shrink:
        rewrite(database, REWRITE_BYTES)
        return False
    with database.write(durable=False) as connection:
        # Python's driver steps this statement once, which frees one page.
        for _ in range(pages):
            connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
    if more := unused - SHRINK_BYTES >= SLACK_BYTES:
        return more
    with database.read() as connection, database.file.locked():
        database.file.empty_log(connection)
    return False


def _can_shrink(connection: sa.Connection) -> bool:
    return connection.exec_driver_sql("PRAGMA auto_vacuum").scalar() == _INCREMENTAL


def rewrite(database: Database, most: float) -> None:
    """Make a SQLite file from before format 4 able to shrink, if it holds at most `most` bytes
    and there is room for a copy of them. Other writers wait meanwhile."""
    file = database.file
    assert file
    with database.read() as connection:
        used = pages_bytes(connection, "page_count") - pages_bytes(connection, "freelist_count")
        if _can_shrink(connection) or used > most:
            return
        # Another process may be at it, for as long as it takes.
        with file.locked(seconds=-1), file.reserve_lent(connection):
            if not _can_shrink(connection) and used + MARGIN <= file.free():
                log.info("rewriting the database, so that it can shrink", extra={"bytes": used})
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                with suppress(sa.exc.OperationalError):
                    connection.exec_driver_sql("VACUUM")
        if not _can_shrink(connection):
            log.warning(
                "the database's file cannot shrink until its disk, and TMPDIR, each have room "
                "for a copy of its data",
                extra={"bytes": used},
            )
