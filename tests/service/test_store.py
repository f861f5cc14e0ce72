"""The store's rules, on a database alone: turns, fencing, draws, migrations and retention."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.processes import StartError
from app.store import (
    accounts,
    blobs,
    datasets,
    discards,
    draws,
    jobs,
    migrate,
    results,
    retention,
    runs,
    schema,
    workers,
)
from app.store.database import Database, Now, Unavailable
from app.store.draws import StoredDraws
from core.jobs.run import Slice
from core.schema.job import JobSpec
from core.schema.progress import Progress
from core.schema.results import Result

SPEC = {"model": {"type": "oe"}, "method": {"type": "pe"}, "seed": 0}
PAUSED = Slice("paused", b"state", Progress())
SUCCEEDED = Slice("finished", None, Progress(), result=Result())


@pytest.fixture
def database(url):
    database = Database(url)
    migrate.upgrade(database)
    yield database
    database.engine.dispose()


def submit(database, owner="alice", **more):
    return jobs.submit(database, owner, JobSpec.model_validate(SPEC | more), quota=2000).id


def claim(database, pid=1):
    return runs.claim(database, "worker", pid)[0]


def commit(database, claim, piece, seconds=1.0):
    return runs.commit(database, claim, piece, seconds, allowance=100)


def branch_out(database, count, names=("a",)):
    job = submit(database)
    piece = Slice("waiting", b"lead", Progress(), None, names, [b"chain"] * count)
    commit(database, claim(database), piece)
    return job


def stored(database, job):
    return jobs.many(database, [job])[job]


def test_one_owners_thousand_jobs_do_not_starve_anothers_one(database):
    first, *_ = [submit(database) for _ in range(1000)]
    taken = claim(database)
    lone = submit(database, "bob")
    assert taken.job == first
    commit(database, taken, SUCCEEDED)
    assert claim(database).job == lone


def test_slots_are_shared_between_owners_whatever_their_number_of_runs(database):
    branch_out(database, 20)
    for _ in range(4):
        submit(database, "bob")
    owners = [stored(database, claim(database, pid).job).owner for pid in range(6)]
    assert sorted(owners) == ["alice"] * 3 + ["bob"] * 3


def test_new_work_goes_first_and_chains_take_turns(database):
    chains = branch_out(database, 3)
    running = claim(database)
    assert runs.probe(database, running) == (True, False)
    short = submit(database)
    assert runs.probe(database, running) == (True, True)
    commit(database, running, PAUSED)
    order = [claim(database, pid) for pid in range(4)]
    assert [one.job for one in order] == [short, chains, chains, chains]
    assert order[1].branch != running.branch


@contextlib.contextmanager
def clock_set_back(database, seconds):
    """Every statement in the block finds the database's clock so much earlier."""
    now = str(Now().compile(database.engine))

    def earlier(connection, cursor, statement, values, *_):
        return statement.replace(now, f"({now} - {seconds})"), values

    sa.event.listen(database.engine, "before_cursor_execute", earlier, retval=True)
    yield
    sa.event.remove(database.engine, "before_cursor_execute", earlier)


def test_owners_and_their_jobs_take_turns_when_the_clock_goes_back(database):
    def turns():
        for _ in range(4):
            commit(database, taken := claim(database), PAUSED)
            yield taken.job

    waiting = [submit(database, owner) for owner in ("alice", "bob") * 2]
    assert list(turns()) == waiting
    with clock_set_back(database, 3600):
        assert [list(turns()), list(turns())] == [waiting, waiting]
        assert submit(database) == claim(database).job


def test_a_dead_workers_lease_is_not_lengthened_when_the_clock_goes_back(database):
    submit(database)
    claim(database)
    assert [workers.renew(database, "worker", 1, 60) for _ in range(2)] == [False, True]
    with clock_set_back(database, 3600):
        assert (workers.slots(database), workers.holdings(database)[0].leased) == (0, False)
        assert not workers.renew(database, "worker", 1, 60)
        assert (workers.slots(database), workers.holdings(database)[0].leased) == (1, True)


def test_a_slice_is_stored_once_and_never_by_a_slot_that_lost_its_run(database):
    job = branch_out(database, 1)
    stale = claim(database)
    runs.release(database, stale)
    fresh = claim(database)

    def piece(value):
        return Slice("paused", bytes([value]), Progress(), np.full((2, 1), float(value)))

    assert runs.probe(database, stale)[0] is False
    outcomes = [commit(database, *one) for one in ((stale, piece(1)), *[(fresh, piece(2))] * 2)]
    assert outcomes == [False, True, False]
    assert runs.checkpoints(database, claim(database)) == (b"\2", [])
    assert StoredDraws(database, job, '["a"]').column("a").tolist() == [[2, 2]]


def test_a_stored_slice_forgives_earlier_crashes(database):
    job = submit(database)
    for _ in range(3):
        runs.release(database, claim(database), runs.STRIKES - 1)
        commit(database, claim(database), PAUSED)
    assert stored(database, job).status == "running"
    runs.release(database, claim(database), runs.STRIKES)
    assert stored(database, job).status == "failed"
    assert not workers.holdings(database)


def test_a_run_that_overstays_its_allowance_fails(database):
    job = submit(database)
    for status in ("running", "failed"):
        commit(database, claim(database), PAUSED, seconds=60)
        assert stored(database, job).status == status
    assert "SYSID_MAX_SECONDS" in stored(database, job).error
    assert runs.claim(database, "worker", 1) is None


def test_a_job_that_an_upgrade_restarts_has_its_whole_allowance_again(database):
    job = submit(database)
    for piece in (PAUSED, replace(PAUSED, restarted=True)):
        commit(database, claim(database), piece, seconds=60)
    assert (stored(database, job).status, stored(database, job).seconds) == ("running", 120)


def test_a_cancel_beats_a_result_that_comes_later(database):
    job = submit(database)
    running = claim(database)
    jobs.cancel(database, "alice", job)
    assert not commit(database, running, SUCCEEDED)
    assert (stored(database, job).status, accounts.usage(database, "alice")) == (
        "cancelled",
        row_bytes(database),
    )
    assert not workers.holdings(database)


@pytest.mark.parametrize("read_ahead", [1, 20_000, 2**30])
def test_draws_read_the_same_by_parameter_and_by_block(database, monkeypatch, read_ahead):
    for name, size in (("PART", 8000), ("TILE", 1500), ("READ_AHEAD", read_ahead)):
        monkeypatch.setattr(draws, name, size)
    names = list("abcdefg")
    job = branch_out(database, 2, names)
    values = np.random.default_rng(0).standard_normal((2, 600, 7))
    cuts = {0: iter([(0, 1), (1, 70), (70, 600)]), 1: iter([(0, 400), (400, 405), (405, 555)])}
    for _ in range(3):
        for one in (claim(database, 1), claim(database, 2)):
            new = values[one.branch, slice(*next(cuts[one.branch]))]
            commit(database, one, Slice("paused", b"state", Progress(), new))
    found = StoredDraws(database, job, stored(database, job).draw_names)
    assert found.shape == (2, 555)
    for name in "abcdefggca":
        assert np.array_equal(found.column(name), values[:, :555, names.index(name)])
    for chain in range(2):
        assert np.array_equal(np.concatenate(list(found.blocks(chain))), values[chain, :555])


def test_retention_spares_what_is_recent_unfinished_or_needed(database):
    def dataset(name):
        add_dataset(database, name, {})
        return {"dataset": name}

    def succeeded(**more):
        job = submit(database, **more)
        commit(database, claim(database), SUCCEEDED)
        return job

    old, parent = succeeded(data=dataset("of old")), succeeded()
    with database.write() as connection:
        connection.execute(schema.jobs.update().values(finished=1.0))
    recent = succeeded(data=dataset("of recent"))
    child = submit(database, model={"type": "fitted", "job": parent})
    assert retention.purge(database, days=1) == 2
    assert jobs.many(database, [old, parent, recent, child]).keys() == {parent, recent, child}
    assert [one.id for one in datasets.page(database, "alice", None, 9).items] == ["of recent"]


def add_dataset(database, name, columns):
    summary = datasets.Dataset(id=name, created_at=0, rows=1, sample_time=None, columns=[])
    datasets.add(database, "alice", summary, columns)


def row_bytes(database):
    texts = sa.select(schema.jobs.c.spec).union_all(sa.select(schema.datasets.c.summary))
    return sum(1024 + len(text.encode()) for (text,) in database.rows(texts))


@pytest.mark.parametrize("ending", [jobs.cancel, jobs.delete])
def test_a_spec_and_a_checkpoint_count_while_they_are_kept(database, ending):
    job = submit(database, labels={"é": "é" * 1000})
    for checkpoint in (b"a long state", b"short"):
        commit(database, claim(database), Slice("paused", checkpoint, Progress()))
        assert accounts.usage(database, "alice") == row_bytes(database) + len(checkpoint)
    ending(database, "alice", job)
    assert accounts.usage(database, "alice") == row_bytes(database)


def test_a_repeated_submission_is_charged_once(database):
    spec, once = JobSpec.model_validate(SPEC), jobs.Idempotency("key", "digest")
    assert len({jobs.submit(database, "alice", spec, 9, once=once).id for _ in range(2)}) == 1
    assert accounts.usage(database, "alice") == row_bytes(database)


def test_an_earlier_format_has_its_specs_counted_and_abridged(url):
    database, parameters = Database(url), {"é": {"value": [0.5] * 10_000}}
    spec = json.dumps(
        SPEC | {"model": {"type": "oe", "parameters": parameters}}, ensure_ascii=False
    )
    row = {"id": "a", "owner": "alice", "status": "queued", "created": 0, "progress": "{}"}
    migrate.upgrade(database, "3")
    with database.write() as connection:
        accounts.lock(connection, "alice")
        connection.execute(schema.jobs.insert(), row | {"spec": spec})
        blobs.add(connection, "a", "checkpoint/lead", b"state")
    migrate.upgrade(database)
    assert accounts.usage(database, "alice") == row_bytes(database) + len(b"state")
    [listed] = jobs.page(database, "alice", None, [], None, 9).items
    assert (json.loads(listed.spec), stored(database, "a").spec) == (SPEC, spec)
    database.engine.dispose()


def test_an_owner_is_charged_for_what_is_stored_until_it_is_deleted(database):
    add_dataset(database, "record", {"u": np.ones(100), "y": np.ones(100)})
    job = branch_out(database, 1)
    commit(database, claim(database), Slice("finished", b"state", Progress(), np.ones((10, 1))))
    commit(database, claim(database), Slice("finished", b"lead", Progress(), result=Result()))
    rest = row_bytes(database) + len(b"state") + len(b"lead")
    assert accounts.usage(database, "alice") == rest + 1600 + 80 + len("{}")
    jobs.extend(database, stored(database, job), JobSpec.model_validate(SPEC), quota=9)
    commit(database, claim(database), replace(SUCCEEDED, estimate=b"four"))
    assert accounts.usage(database, "alice") == rest - len(b"lead") + 1600 + 80 + len("{}") + 4
    jobs.delete(database, "alice", job)
    datasets.delete(database, "alice", "record")
    assert accounts.usage(database, "alice") == 0


def test_a_large_deletion_goes_in_pieces_and_is_finished_after_its_request(database, monkeypatch):
    def left():
        lengths = (sa.func.length(table.c.data) for table in (schema.draws, schema.blobs))
        return sum(size for length in lengths for (size,) in database.rows(sa.select(length)))

    def another_writes(_):
        sizes.append(left())
        submit(database, "bob")

    for name, value in (("AT_ONCE", 8000), ("PIECE", 24_000), ("REQUEST_SECONDS", 0)):
        monkeypatch.setattr(discards, name, value)
    job, sizes = branch_out(database, 1), []
    for _ in range(20):
        commit(database, claim(database), replace(PAUSED, draws=np.ones((1000, 1))))
    sizes.append(left() - 8000)
    monkeypatch.setattr(discards, "time", Mock(sleep=another_writes, monotonic=time.monotonic))
    assert jobs.delete(database, "alice", job)
    assert not jobs.many(database, [job])
    assert accounts.usage(database, "alice") == left() > 0
    discards.finish(database)
    assert list(np.diff(sizes)) == [-24_000] * 6
    assert (left(), accounts.usage(database, "alice"), discards.pending(database)) == (0, 0, {})


def test_what_an_earlier_release_did_not_count_leaves_no_owner_in_credit(database):
    add_dataset(database, "record", {"y": np.ones(100)})
    with database.write() as connection:
        connection.execute(schema.owners.update().values(stored=8))
    datasets.delete(database, "alice", "record")
    assert accounts.usage(database, "alice") == 0


def test_a_full_account_fails_jobs_and_keeps_their_draws(database):
    chains, piece = branch_out(database, 1), Slice("paused", b"x", Progress(), np.ones((10, 1)))
    room = accounts.usage(database, "alice") + 50
    for status in ("running", "failed"):
        runs.commit(database, claim(database), piece, 1.0, allowance=100, room=room)
        assert stored(database, chains).status == status
    assert StoredDraws(database, chains, '["a"]').shape == (1, 20)
    fit = submit(database)
    runs.commit(database, claim(database), SUCCEEDED, 1.0, allowance=100, room=50)
    assert "SYSID_MAX_OWNER_BYTES" in stored(database, fit).error
    assert accounts.usage(database, "alice") == row_bytes(database) + len(b"leadx") + 160
    assert not workers.holdings(database)


@pytest.mark.parametrize("fault", [Unavailable, SystemExit])
def test_a_dataset_that_is_cut_off_is_never_seen_and_is_cleared(database, monkeypatch, fault):
    def insert(connection, rows, real=blobs.insert):
        if rows[0]["name"] == "column/1":
            raise fault
        real(connection, rows)

    with monkeypatch.context() as patch, pytest.raises(fault):
        patch.setattr(datasets, "BATCH", 80)
        patch.setattr(blobs, "insert", insert)
        add_dataset(database, "cut", {"u": np.ones(10), "y": np.ones(10)})
    assert datasets.get(database, "alice", "cut") is None
    add_dataset(database, "next", {"y": np.ones(10)})
    assert database.rows(sa.select(schema.blobs.c.parent)) == [("next",)]
    assert accounts.usage(database, "alice") == row_bytes(database) + 80


def test_an_outline_keeps_the_peaks_whether_or_not_it_was_stored(database):
    value = np.random.default_rng(0).normal(size=20_000)
    value[5], value[12_345] = np.nan, 9.0
    result = Result(outputs={"y": {"value": value.tolist(), "upper": (value + 1).tolist()}}, seed=3)
    job = submit(database)
    commit(database, claim(database), replace(SUCCEEDED, result=result))
    outline = results.outline(database, stored(database, job))
    y = outline["outputs"]["y"]
    assert (outline["seed"], y["upper"][y["rows"].index(12_345)]) == (3, 10.0)
    assert len(y["rows"]) <= results.POINTS
    with database.write() as connection:
        blobs.replace(connection, job, "outline", None)
    assert results.outline(database, stored(database, job)) == outline


@pytest.mark.parametrize("part", [5, 13, 64, 2**22])
def test_a_covariance_is_passed_over_wherever_the_parts_end(database, monkeypatch, part):
    monkeypatch.setattr(blobs, "PART", part)
    monkeypatch.setattr(results, "SHORT", part)
    decoy = '],"matrix":[[1]]}'
    covariance = {"names": [decoy, "}"], "matrix": [[1.5, None], [None, 2e-9]]}
    for more in ({}, {"covariance": covariance}):
        result = Result(equation=decoy, trace={"a": [1], "matrix": [2]}, seed=3, **more)
        job = submit(database)
        commit(database, claim(database), replace(SUCCEEDED, result=result))
        read = json.loads(b"".join(results.without_covariance(database, stored(database, job))))
        emptied = {name: covariance | {"matrix": []} for name in more}
        assert read == json.loads(result.to_json()) | emptied


def test_the_migrations_make_the_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_processes_that_start_together_migrate_once_and_lose_no_write(url):
    script = """
import sys, alembic.command, sqlalchemy as sa
from app.store import database, migrate, schema
store = database.Database(sys.argv[1])
print(flush=True), input()
migrate.upgrade(store)
for _ in range(50):
    with store.write() as connection:
        connection.execute(schema.workers.insert().values(id=database.new_id(), slots=0, expires=0))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    started = [subprocess.Popen([sys.executable, "-c", script, url], **pipes) for _ in range(4)]
    for process in started:
        process.stdout.readline()
    for process in started:
        os.write(process.stdin.fileno(), b"\n")
    for process in started:
        process.communicate()
        assert process.returncode == 0
    assert len(Database(url).rows(sa.select(schema.workers))) == 200


def test_a_later_format_is_refused_untouched(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(StartError, match="format 99"):
        migrate.upgrade(database)


def test_nothing_is_written_once_another_release_has_migrated(database, url):
    job = submit(migrate.of_this_format(database))
    with Database(url).write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(Unavailable, match="format"):
        jobs.delete(database, "alice", job)
    assert stored(database, job).status == "queued"


def test_runs_that_waited_by_the_clock_keep_their_turn(url):
    migrate.upgrade(database := Database(url), "3")
    now = time.time()
    with database.write() as connection:
        connection.execute(schema.owners.insert().values(name="alice", seconds=50.0))
        for job, due in (("a", now - 5), ("b", now - 700), ("c", now + 3600)):
            run = {"job": job, "branch": 0, "owner": "alice", "state": "ready", "urgent": False}
            connection.execute(schema.runs.insert().values(**run, due=due))
    migrate.upgrade(database)
    new = submit(database)
    order = database.rows(sa.select(schema.runs.c.job, schema.runs.c.due).order_by("due"))
    assert [run.job for run in order] == ["b", new, "a", "c"]
    assert order[-1].due == 50
