"""A disk that is really full: a small file system in memory."""

import contextlib
import math
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa

from app.settings import Settings
from app.store import accounts, datasets, migrate, room
from app.store.database import Database, Full
from tests.service.deployment import Deployment
from tests.service.harness import body, until
from tests.service.jobs import endless, job, plant
from tests.service.servers import Postgres

MIB = 2**20


@pytest.fixture
def disk():
    # Postgres runs as another user, who may not enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="sysid-test-") as folder:
        command = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder]
        if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("mounting a small file system needs root on Linux")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


def free(disk):
    return shutil.disk_usage(disk).free / MIB


def fill(disk):
    """As another program would."""
    with contextlib.suppress(OSError), (disk / "other").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(MIB))


def database_on(disk, postgres):
    """Postgres keeps its log elsewhere, since it stops when that cannot be written."""
    (folder := disk / "tables").mkdir()
    shutil.chown(folder, postgres.folder.stat().st_uid)
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE TABLESPACE small LOCATION '{folder}'")
        connection.execute("CREATE DATABASE small TABLESPACE small")
    return postgres.url("small")


def add(database, name, mib):
    values = np.arange(mib * MIB / 8)
    column = datasets.summarise("y", values.copy(), None)
    summary = datasets.Dataset(id=name, created_at=0, rows=1, sample_time=None, columns=[column])
    datasets.add(database, "alice", summary, {"y": values})


def is_whole(database, name, mib):
    found = datasets.get(database, "alice", name).column("y")
    return np.array_equal(found, np.arange(mib * MIB / 8))


def test_a_job_fills_the_disk_and_deleting_it_restores_the_service(stack, disk, tmp_path):
    class Small(Deployment):
        def start_stores(self):
            self.settings["data_dir"] = disk
            super().start_stores()
            if self.postgres:
                self.settings["database_url"] = database_on(disk, self.postgres)
                self.database = Database.of(Settings(**self.settings))

    with Small(tmp_path, stack, (1,), preload=False) as service:
        (disk / "other").write_bytes(bytes(int(free(disk) - 16) * MIB))
        dataset = service.upload(plant(20))
        before = free(disk), accounts.usage(service.database, "alice")
        filler = service.submit(endless(dataset, thin=1, sampler="metropolis"))
        until(lambda: "full" in service.http.get("/readyz").text)
        assert service.job(filler)["status"] == "running"
        assert service.http.delete(f"/v1/jobs/{filler}").status_code == 204
        until(lambda: not service.traces_of(filler))
        assert accounts.usage(service.database, "alice") == before[1]
        assert free(disk) > before[0] - 4
        service.ready()
        assert service.run(job(dataset))["converged"]

        fill(disk)
        refused = service.http.post("/v1/datasets", content=b"y\n" + b"1.5\n" * 500_000)
        assert "Delete" in body(refused, 503)["remedy"]
        # Clearing away the refused upload may have freed some room.
        fill(disk)
        assert "full" in body(service.http.get("/readyz"), 503)["cause"]
        (disk / "other").unlink()
        service.ready()


def test_deleting_frees_a_disk_that_another_program_has_filled(stack, disk):
    with contextlib.ExitStack() as running:
        url = None
        if stack == "postgres":
            url = database_on(disk, running.enter_context(Postgres()))
        settings = Settings(data_dir=disk, database_url=url)
        database = migrate.open_database(settings)
        # Postgres returns only space at the end of a table. SQLite moves what lies behind.
        for name in ("kept", "deleted")[:: 1 if url else -1]:
            add(database, name, 24)
        database.engine.dispose()
        fill(disk)
        database = migrate.open_database(settings)
        with pytest.raises(Full):
            add(database, "refused", 12)
        fill(disk)
        assert not room.for_a_job(database)
        assert datasets.delete(database, "alice", "deleted")
        assert free(disk) > 20
        assert room.for_a_job(database)
        add(database, "next", 4)
        assert is_whole(database, "kept", 24) and is_whole(database, "next", 4)
        database.engine.dispose()


@pytest.mark.parametrize("spare_mib", [math.inf, 9])
def test_the_file_of_an_earlier_release_shrinks_too(disk, spare_mib):
    """With too little room to rewrite it at the start, that is done once it holds less."""
    file = disk / "sysid.sqlite"
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    migrate.upgrade(database := Database.of(Settings(data_dir=disk)))
    add(database, "deleted", 24)
    add(database, "kept", 2)
    assert database.row(sa.text("PRAGMA auto_vacuum")) == (0,)
    database.engine.dispose()
    (disk / "other").write_bytes(bytes(int(max(0, free(disk) - spare_mib) * MIB)))
    database = migrate.open_database(Settings(data_dir=disk))
    fill(disk)
    assert datasets.delete(database, "alice", "deleted")
    assert file.stat().st_size < 4 * MIB
    assert room.for_a_job(database) and is_whole(database, "kept", 2)
    database.engine.dispose()
