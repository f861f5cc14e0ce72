"""Connections to SQLite or Postgres, with the same guarantees on both."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

from app.settings import Settings

LOCK_SECONDS = 20
_POOL = {"pool_size": 8, "max_overflow": 8, "pool_timeout": LOCK_SECONDS}
_TRANSIENT = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError)


class Unavailable(Exception):
    """The database is down, locked or full. A write that raised this may still have committed."""


class Conflict(Exception):
    """What is stored forbids the change. The arguments are the field, the cause and a remedy."""


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, which all workers share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


def new_id() -> str:
    """Return 24 hexadecimal digits that sort by time."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


class Database:
    """Reads see what is committed, statement by statement; a write is one transaction."""

    def __init__(self, url: str | sa.URL, *, idle: float = 10.0) -> None:
        """Postgres drops a transaction that is `idle` for this long: its process is frozen."""
        url = sa.make_url(url)
        self._lock: FileLock | None = None
        if url.get_backend_name() == "sqlite":
            self._lock = FileLock(f"{os.path.realpath(str(url.database))}.lock")
            self.engine = _sqlite(url, self._lock)
        else:
            self.engine = _postgres(url, idle)

    @classmethod
    def of(cls, settings: Settings) -> "Database":
        if settings.database_url:
            return cls(settings.database_url.get_secret_value(), idle=settings.lease_seconds)
        return cls(sa.URL.create("sqlite", database=str(settings.file("sysid.sqlite"))))

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except _TRANSIENT as error:
            raise Unavailable(str(error.orig).partition("\n")[0]) from error
        except (sa.exc.TimeoutError, Timeout) as error:
            raise Unavailable("the database is busy") from error

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[sa.Connection]:
        """Unless `durable`, a power cut may undo it until a later write is."""
        with self.read() as connection, _held(self._lock):
            if self._lock and connection.info.get("durable") != durable:
                connection.exec_driver_sql(
                    f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}"
                )
                connection.info["durable"] = durable
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE" if self._lock else connection.info["begin"]
            )
            try:
                yield connection
                connection.commit()
            except BaseException:
                connection.rollback()
                raise

    def rows(self, query: sa.Executable, **values: Any) -> list[Any]:
        with self.read() as connection:
            return list(connection.execute(query, values).all())

    def row(self, query: sa.Executable, **values: Any) -> Any:
        """Return the first row, or None."""
        return next(iter(self.rows(query, **values)), None)


def _held(lock: FileLock | None) -> AbstractContextManager[object]:
    """SQLite before 3.51.3 can lose a commit that overlaps another connection's WAL checkpoint.

    Checkpoints run inside a commit, after SQLite has let go of its own write lock. This lock is
    held until the commit returns, so the two never overlap on any version.
    """
    return lock.acquire(LOCK_SECONDS, poll_interval=0.001) if lock else nullcontext()


def _sqlite(url: sa.URL, lock: FileLock) -> sa.Engine:
    engine = sa.create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        connect_args={"timeout": LOCK_SECONDS},
        **_POOL,
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            with _held(lock):
                # Long blobs take half the time that they do with the default of 4 KB.
                connection.execute("PRAGMA page_size = 16384")
                connection.execute("PRAGMA journal_mode = WAL").fetchone()
        connection.execute("PRAGMA wal_autocheckpoint = 500").fetchone()
        # Some builds zero all that is deleted, which for long chains holds the lock for minutes.
        connection.execute("PRAGMA secure_delete = FAST").fetchone()
        connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")

    return engine


def _postgres(url: sa.URL, idle: float) -> sa.Engine:
    # Without these, a connection to a host that has vanished would wait for hours.
    timeouts = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}
    options = {name: value for name, value in timeouts.items() if name not in url.query}
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        pool_pre_ping=True,
        connect_args=options | {"client_encoding": "utf8"},
        **_POOL,
    )
    settings = (
        # Every query has an index. A plan kept from when a table was small would go on scanning it,
        # or use an index that has since grown long.
        "enable_seqscan = off",
        "plan_cache_mode = force_custom_plan",
        "jit = off",
        f"idle_in_transaction_session_timeout = {round(1000 * idle)}",
        f"lock_timeout = {1000 * LOCK_SECONDS}",
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, record: Any) -> None:
        # Whatever the server's default: a guarded update must see the row that it waited for.
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        if _is_pooled(connection):
            # The next transaction may get another session, and this one may go to a stranger.
            connection.prepare_threshold = None
            begin += "".join(f"; SET LOCAL {setting}" for setting in settings)
        else:
            connection.execute("; ".join(f"SET {setting}" for setting in settings))
        connection.commit()
        record.info["begin"] = begin

    return engine


def _is_pooled(connection: Any) -> bool:
    """A pooler such as PgBouncer greets its client with a process ID that it has made up."""
    (serving,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    return bool(serving != connection.info.backend_pid)
