"""SQLite's file on its disk: the write lock, and the room that lets a full disk be cleared.

A commit goes to the log, and is copied to the file later. Were there no room for that copy, the
log could never be emptied, so a commit that would not fit is refused. Deleting writes to the log
too, and for that a reserve file holds some of the disk.
"""

import errno
import os
import resource
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

LOCK_SECONDS = 20
MIB = 2**20
# For the pages of a commit that are still in SQLite's cache, and so not yet in the log.
MARGIN = 4 * MIB
# The reserve takes at most an eighth of the disk, and leaves the log room for a small commit.
RESERVE, _LEFT_FOR_LOG = 16 * MIB, MIB
_READERS_MILLISECONDS = 500


class SqliteFile:
    def __init__(self, path: str) -> None:
        self.path = Path(os.path.realpath(path))
        self._lock, self._reserve = FileLock(f"{self.path}.lock"), Path(f"{self.path}.reserve")

    def locked(self, seconds: float = LOCK_SECONDS) -> AbstractContextManager[object]:
        """SQLite before 3.51.3 can lose a commit that overlaps another connection's checkpoint.

        Checkpoints run inside a commit, after SQLite has let go of its own write lock. This lock is
        held until the commit returns, so the two never overlap on any version.
        """
        return self._lock.acquire(seconds, poll_interval=0.001)

    def free(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def can_grow_to(self, size: int) -> bool:
        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if limit != resource.RLIM_INFINITY and size > limit:
            return False
        growth = size - self.path.stat().st_size
        return growth <= 0 or growth + MARGIN <= self.free()

    def require_room(self, connection: sa.Connection) -> None:
        """Raise unless the file could take in what `connection` is about to commit."""
        if not self.can_grow_to(pages_bytes(connection, "page_count")):
            raise OSError(errno.ENOSPC, "the disk has no room for the database to grow")

    def empty_log(self, connection: sa.Connection) -> None:
        """Under the lock: give the log's space back to the disk, unless a long read needs it."""
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_READERS_MILLISECONDS}").all()
        with suppress(sa.exc.OperationalError):
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * LOCK_SECONDS}").all()

    def release_reserve(self) -> None:
        with suppress(FileNotFoundError):
            os.truncate(self._reserve, 0)

    def fill_reserve(self) -> None:
        """Under the lock: bring the reserve as near to its size as the disk allows."""
        with suppress(OSError), self._reserve.open("ab") as file:
            disk = shutil.disk_usage(self.path.parent)
            lacking = min(RESERVE, disk.total // 8) - file.tell()
            file.write(bytes(max(0, min(lacking, disk.free - _LEFT_FOR_LOG))))

    @contextmanager
    def reserve_lent(self, connection: sa.Connection) -> Iterator[None]:
        """Under the lock, so that no other writer can take the room."""
        self.release_reserve()
        try:
            self.empty_log(connection)
            yield
        finally:
            self.empty_log(connection)
            self.fill_reserve()


def pages_bytes(connection: sa.Connection, count: str) -> int:
    """Return the bytes of the database's `page_count`, or of its `freelist_count`."""
    if "page_size" not in connection.info:
        connection.info["page_size"] = connection.exec_driver_sql("PRAGMA page_size").scalar()
    pages = connection.exec_driver_sql(f"PRAGMA {count}").scalar_one()
    return int(pages * connection.info["page_size"])
