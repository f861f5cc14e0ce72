"""Databases as operators have them: each works, or is named at start with a remedy that works."""

import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

from app.api import examples
from app.processes import StartError
from app.settings import Settings
from app.store import jobs, migrate
from app.store.database import Database
from core.schema.job import JobSpec
from tests.service.harness import Service, body, until
from tests.service.intermediaries import PgBouncer

LABELS = {"température": "25 ℃, 温度 🌡"}
SPEC = JobSpec.model_validate({"labels": LABELS})


@pytest.fixture(scope="module")
def pooler(postgres):
    with PgBouncer(postgres) as server:
        yield server


def execute(url, *statements):
    database = Database(url)
    with database.write() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
    database.engine.dispose()


def opened(url):
    return migrate.open_database(Settings(database_url=url))


def assert_serves(url):
    database = opened(url)
    job = jobs.submit(database, "alice", SPEC, quota=100).id
    assert JobSpec.model_validate_json(jobs.many(database, [job])[job].spec).labels == LABELS
    database.engine.dispose()


def new_role(url):
    """Return the name of a role with no privileges, and its URL."""
    role = f"role_{secrets.token_hex(4)}"
    execute(url, f"CREATE ROLE {role} LOGIN", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    return role, url.replace("//sysid@", f"//{role}@")


def set_default(url, setting):
    execute(url, f"ALTER DATABASE {sa.make_url(url).database} SET {setting}")


class TestPgBouncer:
    def test_jobs_run_while_long_polls_outnumber_the_sessions(self, pooler, tmp_path):
        with Service(tmp_path, database_url=pooler.new_database(), workers=1) as service:
            (columns,) = examples.DATASETS.values()
            dataset = body(service.http.post("/v1/datasets", json=columns), 201)["id"]
            spec = next(iter(examples.JOBS.values()))
            spec = spec | {"data": spec["data"] | {"dataset": dataset}}
            with ThreadPoolExecutor(12) as threads:
                results = list(threads.map(service.run, [spec] * 24))
            assert len({result["parameters"]["b1"]["value"] for result in results}) == 1
            assert service.http.delete(f"/v1/jobs/{service.last_job}").status_code == 204
        assert '"error"' not in service.log.read_text()

    def test_our_settings_hold_in_our_transactions_and_reach_no_other_client(self, pooler):
        url = pooler.new_database()
        database = opened(url)
        for _ in range(10):
            with database.write() as connection:
                assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "20s"
        left = "SELECT current_setting('lock_timeout'), count(*) FROM pg_prepared_statements"
        with psycopg.connect(url) as one, psycopg.connect(url) as other:
            assert [client.execute(left).fetchone() for client in (one, other)] == [("0", 0)] * 2

    def test_a_direct_connection_still_prepares_its_statements(self, postgres):
        with opened(postgres.new_database()).read() as connection:
            assert connection.connection.driver_connection.prepare_threshold is not None


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_write_that_waited_sees_the_other_whatever_the_default_isolation(postgres, level):
    url = postgres.new_database()
    set_default(url, f"default_transaction_isolation = '{level}'")
    database = opened(url)
    job = jobs.submit(database, "alice", SPEC, quota=100)
    waiting = sa.text("SELECT 1 FROM pg_locks WHERE NOT granted")
    with ThreadPoolExecutor(1) as thread:
        with database.write() as connection:
            jobs.end(connection, jobs.lock(connection, job.id), "failed")
            cancelling = thread.submit(jobs.cancel, database, "alice", job.id)
            until(lambda: database.row(waiting))
        assert cancelling.result().status == "failed"


def test_sql_ascii_keeps_any_text(postgres):
    assert_serves(postgres.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0"))


def test_another_client_encoding_keeps_any_text(postgres, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    assert_serves(postgres.new_database())


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1251", "EUC_JP"])
def test_a_narrow_encoding_is_named(postgres, encoding):
    with pytest.raises(StartError, match=f"{encoding}.*--encoding UTF8"):
        opened(postgres.new_database(f"ENCODING '{encoding}' TEMPLATE template0"))


def test_a_read_only_database_is_named(postgres):
    url = postgres.new_database()
    set_default(url, "default_transaction_read_only = on")
    with pytest.raises(StartError, match=r"read-only.*primary"):
        opened(url)


@pytest.mark.parametrize("revoked", ["CREATE", "ALL"])
def test_a_role_that_may_not_create_tables(postgres, revoked):
    url = postgres.new_database()
    role, limited = new_role(url)
    execute(url, f"REVOKE {revoked} ON SCHEMA public FROM PUBLIC")
    with pytest.raises(StartError, match="GRANT USAGE, CREATE ON SCHEMA public"):
        opened(limited)
    execute(url, f"GRANT USAGE, CREATE ON SCHEMA public TO {role}")
    assert_serves(limited)


def test_a_role_needs_only_the_rows_of_tables_that_another_has_made(postgres):
    url = postgres.new_database()
    opened(url)
    role, limited = new_role(url)
    execute(url, f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    with pytest.raises(StartError, match="may not read and write") as said:
        opened(limited)
    execute(url, str(said.value).partition("run ")[2].partition(";")[0])
    assert_serves(limited)


VERSION = "CREATE TABLE alembic_version (version_num text)"


@pytest.mark.parametrize("revision", ["ae1027a6acf", "1", migrate.FORMAT, "20240101", None])
def test_another_applications_migrations_are_named_and_left_alone(url, revision):
    rows = [f"INSERT INTO alembic_version VALUES ('{revision}')"] if revision else []
    execute(url, VERSION, *rows)
    with pytest.raises(StartError, match=r"did not make: alembic_version.*of its own"):
        opened(url)
    assert sa.inspect(Database(url).engine).get_table_names() == ["alembic_version"]


def test_another_applications_table_is_named(url):
    execute(url, "CREATE TABLE jobs (id integer)")
    with pytest.raises(StartError, match="did not make: jobs"):
        opened(url)


def test_a_schema_of_its_own_lets_it_share_a_database(postgres):
    url = postgres.new_database()
    execute(url, VERSION, "CREATE TABLE jobs (id integer)")
    role, own = new_role(url)
    with pytest.raises(StartError, match="CREATE SCHEMA sysid"):
        opened(own)
    execute(
        url,
        f"CREATE SCHEMA sysid AUTHORIZATION {role}",
        f"ALTER ROLE {role} SET search_path = sysid",
    )
    assert_serves(own)


def test_an_old_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StartError, match=r"SQLite 3\.34\.1.*3\.35"):
        migrate.open_database(Settings(data_dir=tmp_path))


@pytest.mark.parametrize("path", ["notes.txt", "notes.txt/sysid.sqlite", "."])
def test_a_path_that_is_no_database_is_named_at_once(tmp_path, caplog, path):
    (tmp_path / "notes.txt").write_text("This is not a database. " * 10)
    with pytest.raises(StartError, match=r"cannot be used.*SYSID_DATABASE_URL"):
        opened(f"sqlite:///{tmp_path}/{path}")
    assert "waiting" not in caplog.text
