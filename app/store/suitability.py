"""Whether a database can serve. What it lacks is named at start, with the remedy."""

import sqlalchemy as sa

from app.processes import StartError
from app.store import schema

# The first with RETURNING.
OLDEST_SQLITE = (3, 35, 0)
# SQL_ASCII converts nothing, so it gives back the UTF-8 that it was given.
_ENCODINGS = ("UTF8", "SQL_ASCII")
_VERSION_TABLE = "alembic_version"
# Every format has these, which tell our `alembic_version` from another application's.
_OUR_MARK = {"blobs", "draws", "runs"}
# insufficient_privilege, and invalid_schema_name for a search path with no schema to create in.
_FORBIDDEN = ("42501", "3F000")
_LACKING = sa.text(
    "SELECT DISTINCT name FROM unnest(CAST(:tables AS text[])) AS name, "
    "unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege "
    "WHERE NOT has_table_privilege(to_regclass(name), privilege) ORDER BY name"
)
_OWN_PLACE = (
    "give sysid a database of its own or, on Postgres, a role with a schema of its own "
    "(CREATE SCHEMA sysid AUTHORIZATION role; ALTER ROLE role SET search_path = sysid)"
)


def require_recent_sqlite() -> None:
    # A Python that was built without it can still run on Postgres and Redis.
    import sqlite3

    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        found, needed = (
            ".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, OLDEST_SQLITE)
        )
        raise StartError(
            f"this Python has SQLite {found}, and sysid needs {needed} or later; use a Python "
            "that brings its own, as uv's and conda's do, or set SYSID_DATABASE_URL and "
            "SYSID_BROKER_URL to use Postgres and Redis"
        )


def require_suitable(connection: sa.Connection) -> None:
    """Refuse a database that could not hold what users send, or that another application uses."""
    if connection.dialect.name == "postgresql":
        _require_suitable_postgres(connection)
    tables = set(sa.inspect(connection).get_table_names())
    if _VERSION_TABLE in tables and tables >= _OUR_MARK:
        return
    if taken := tables & {_VERSION_TABLE, *schema.metadata.tables}:
        raise StartError(
            f"the database has tables that sysid needs but did not make: "
            f"{', '.join(sorted(taken))}; {_OWN_PLACE}"
        )


def _require_suitable_postgres(connection: sa.Connection) -> None:
    role, encoding, read_only = connection.exec_driver_sql(
        "SELECT quote_ident(current_user), current_setting('server_encoding'), "
        "current_setting('transaction_read_only')::boolean"
    ).one()
    if encoding not in _ENCODINGS:
        raise StartError(
            f"the database's encoding, {encoding}, cannot hold every name; make another with "
            "`createdb --encoding UTF8 --locale C --template template0`, and move any data "
            "with pg_dump and pg_restore"
        )
    if read_only:
        raise StartError(
            "the database is read-only; point SYSID_DATABASE_URL at the primary and not at a "
            "standby, or turn default_transaction_read_only off"
        )
    ours = [_VERSION_TABLE, *schema.metadata.tables]
    if lacking := connection.scalars(_LACKING, {"tables": ours}).all():
        raise StartError(
            f"the role {role} may not read and write {', '.join(lacking)}; if these tables are "
            f"sysid's, run GRANT SELECT, INSERT, UPDATE, DELETE ON {', '.join(lacking)} TO {role}; "
            f"otherwise {_OWN_PLACE}"
        )


def refusal(error: BaseException) -> StartError:
    """Return what to say when opening or migrating the database fails, and waiting cannot help."""
    cause = str(error).partition("\n")[0]
    if getattr(error, "sqlstate", None) in _FORBIDDEN:
        return StartError(
            f"the database's role may not create or alter sysid's tables ({cause}); start once "
            "as a role that may, or make this one the owner of the tables and "
            "GRANT USAGE, CREATE ON SCHEMA public TO it"
        )
    return StartError(
        f"the database cannot be used ({cause}); check SYSID_DATABASE_URL or, without it, "
        "--data-dir and who may write there"
    )


def may_pass(error: BaseException | None) -> bool:
    """Whether to wait for a database that is unavailable. A file is there now or never."""
    code: str = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
    return not code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY"))
