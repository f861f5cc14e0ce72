"""Connections to SQLite or Postgres, with the same guarantees on both."""

import copy
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import sqlalchemy as sa
from filelock import Timeout
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

from app.processes import out_of_space
from app.settings import Settings
from app.store.sqlite_file import LOCK_SECONDS, SqliteFile

# On Postgres a migration holds this advisory lock alone, and other writes share it.
MIGRATION_LOCK = int.from_bytes(b"sysid")
STORED_FORMAT = "SELECT version_num FROM alembic_version"
_POOL = {"pool_size": 8, "max_overflow": 8, "pool_timeout": LOCK_SECONDS}
_TRANSIENT = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError)
# Postgres's disk_full, and SQLite's. It reports a quota or a limit on files as a failed write.
_FULL = ("53100", "SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")


class Unavailable(Exception):
    """The database is down, locked or full. A write that raised this may still have committed."""


class Full(Unavailable):
    """The database's disk has no room for a write."""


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
        self.file = SqliteFile(str(url.database)) if url.get_backend_name() == "sqlite" else None
        self.engine = _sqlite(url, self.file) if self.file else _postgres(url, idle)
        # Once this is set, a write is refused if the stored format has become another.
        self.format: str | None = None
        self.met_full = False
        self._with_reserve = False

    @classmethod
    def of(cls, settings: Settings) -> "Database":
        if settings.database_url:
            return cls(settings.database_url.get_secret_value(), idle=settings.lease_seconds)
        return cls(sa.URL.create("sqlite", database=str(settings.file("sysid.sqlite"))))

    def with_reserve(self) -> "Database":
        """Return the same database, whose writes may use the reserve of `app.store.room`."""
        same = copy.copy(self)
        same._with_reserve = True
        return same

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.TimeoutError, Timeout) as error:
            raise Unavailable("the database is busy") from error
        except (*_TRANSIENT, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            if _is_full(error):
                self.met_full = True
                raise Full(cause) from error
            if isinstance(error, OSError):
                raise
            raise Unavailable(cause) from error

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[sa.Connection]:
        """Unless `durable`, a power cut may undo it until a later write is."""
        with self.read() as connection:
            if self.file:
                transaction = self._sqlite_transaction(connection, self.file, durable)
            else:
                share = f"; SELECT pg_advisory_xact_lock_shared({MIGRATION_LOCK})"
                begin = connection.info["begin"] + (share if self.format else "")
                transaction = _transaction(connection, begin)
            with transaction:
                if (
                    self.format
                    and connection.exec_driver_sql(STORED_FORMAT).scalar() != self.format
                ):
                    raise Unavailable("the stored format has changed")
                yield connection

    @contextmanager
    def _sqlite_transaction(
        self, connection: sa.Connection, file: SqliteFile, durable: bool
    ) -> Iterator[None]:
        with file.locked(), file.reserve_lent(connection) if self._with_reserve else nullcontext():
            if connection.info.get("durable") != durable:
                level = "FULL" if durable else "NORMAL"
                connection.exec_driver_sql(f"PRAGMA synchronous = {level}")
                connection.info["durable"] = durable
            try:
                with _transaction(connection, "BEGIN IMMEDIATE"):
                    yield
                    if not self._with_reserve:
                        file.require_room(connection)
            except Exception as error:
                # What was rolled back still takes up the log, and so the last of the disk.
                if _is_full(error):
                    file.empty_log(connection)
                raise

    def rows(self, query: sa.Executable, **values: Any) -> list[Any]:
        with self.read() as connection:
            return list(connection.execute(query, values).all())

    def row(self, query: sa.Executable, **values: Any) -> Any:
        """Return the first row, or None."""
        return next(iter(self.rows(query, **values)), None)


@contextmanager
def _transaction(connection: sa.Connection, begin: str) -> Iterator[None]:
    try:
        connection.exec_driver_sql(begin)
        yield
        connection.commit()
    except BaseException:
        connection.rollback()
        raise


def _is_full(error: Exception) -> bool:
    codes = (
        getattr(getattr(error, "orig", None), n, None) for n in ("sqlstate", "sqlite_errorname")
    )
    return out_of_space(error) or any(code in _FULL for code in codes)


def _sqlite(url: sa.URL, file: SqliteFile) -> sa.Engine:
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
            with file.locked():
                # Long blobs take half the time that they do with the default of 4 KB.
                connection.execute("PRAGMA page_size = 16384")
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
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
