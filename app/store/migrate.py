"""Bringing a database to this release's stored format."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from app.processes import StartError
from app.settings import Settings
from app.store import room, suitability
from app.store.database import MIGRATION_LOCK, STORED_FORMAT, Database, Full, Unavailable

# The stored format: the last revision in migrations/versions. It covers what blobs hold too.
FORMAT = "4"
_PATIENCE = 60.0
_WATCH_SECONDS = 1.0

log = logging.getLogger(__name__)


def open_database(settings: Settings) -> Database:
    """Return the database in the current format, waiting a while for it to come up."""
    database, deadline = Database.of(settings), time.monotonic() + _PATIENCE
    if database.engine.name == "sqlite" or settings.broker_url is None:
        suitability.require_recent_sqlite()
    while True:
        try:
            with database.read() as connection:
                suitability.require_suitable(connection)
            room.freeing(upgrade)(database)
            if database.file:
                room.rewrite(database, math.inf)
            room.fill_reserve(database)
        except Unavailable as error:
            # Even to be read, SQLite needs a small file beside its own.
            if isinstance(error, Full) and database.file:
                database.file.release_reserve()
            if time.monotonic() > deadline or not suitability.may_pass(error.__cause__):
                raise suitability.refusal(error) from None
            log.warning("waiting for the database", extra={"cause": str(error)})
            time.sleep(2)
        except (sa.exc.DBAPIError, OSError) as error:
            raise suitability.refusal(getattr(error, "orig", error)) from None
        else:
            return of_this_format(database)


def of_this_format(database: Database) -> Database:
    """Have a database refuse writes once another release has migrated it."""
    database.format = FORMAT
    return database


def require_current(database: Database) -> None:
    with database.read() as connection:
        found = connection.exec_driver_sql(STORED_FORMAT).scalar()
    if found not in (FORMAT, None):
        raise StartError(
            f"the database now has format {found}, and this process writes format {FORMAT}; "
            "start the release that migrated it"
        )


def when_superseded(database: Database, stop: Callable[[], object]) -> Callable[[], None]:
    """Call `stop` from a thread if the stored format changes.

    Return a function for when the process has stopped, which raises StartError if that was why.
    """
    reasons: list[StartError] = []

    def watch() -> None:
        while not reasons:
            time.sleep(_WATCH_SECONDS)
            try:
                # A restore may leave the table missing for a while.
                with suppress(Unavailable, sa.exc.ProgrammingError):
                    require_current(database)
            except StartError as reason:
                reasons.append(reason)
        stop()

    def explain() -> None:
        if reasons:
            raise reasons[0]

    threading.Thread(target=watch, name="format", daemon=True).start()
    return explain


def upgrade(database: Database, target: str = FORMAT) -> None:
    """Migrate in one transaction, under a lock, so that processes may start together."""
    with database.read() as connection:
        found = _format(connection)
    if found == target:
        return
    if found is not None and int(found) > int(FORMAT):
        raise StartError(
            f"the database has format {found}, and this release reads up to {FORMAT}; "
            "upgrade sysid, or restore a backup"
        )
    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    config = Config()
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    with database.write() as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(
                "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0"
            )
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, target)


def _format(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql(STORED_FORMAT).scalar()
