"""Bringing a database to this release's stored format."""

import logging
import time
from pathlib import Path

import sqlalchemy as sa

from app.processes import StartError
from app.settings import Settings
from app.store import suitability
from app.store.database import Database, Unavailable

# The stored format: the last revision in migrations/versions. It covers what blobs hold too.
FORMAT = "4"
_ADVISORY_LOCK = int.from_bytes(b"sysid")
_PATIENCE = 60.0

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
            upgrade(database)
        except Unavailable as error:
            if time.monotonic() > deadline or not suitability.may_pass(error.__cause__):
                raise suitability.refusal(error) from None
            log.warning("waiting for the database", extra={"cause": str(error)})
            time.sleep(2)
        except (sa.exc.DBAPIError, OSError) as error:
            raise suitability.refusal(getattr(error, "orig", error)) from None
        else:
            return database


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
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, target)


def _format(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
