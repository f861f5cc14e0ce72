"""Jobs of all three methods through each fault: each ends once, as an unbroken run does."""

import contextlib
import json

import numpy as np
import pytest

from core.local import Local
from tests.service import faults
from tests.service.deployment import Deployment
from tests.service.harness import alive, body, until
from tests.service.jobs import endless, job, long_jobs, plant, stable

ROWS = 20_000


@pytest.fixture(scope="module")
def unbroken():
    """The result and the draws of each long job, computed without the service."""
    local, outcomes = Local(), []
    for spec in long_jobs(local.upload(plant(ROWS))):
        result = stable(json.loads(local.run(spec).to_json()))
        draws = local.fit(local.last_job).draws
        outcomes.append((result, draws and {name: draws.column(name) for name in draws.names}))
    return outcomes


@pytest.fixture(scope="module")
def fragile(stack, tmp_path_factory):
    settings = {"slice_seconds": 0.05, "lease_seconds": 2, "max_memory_bytes": "256MiB"}
    with Deployment(tmp_path_factory.mktemp("faults"), stack, (1, 1), True, **settings) as service:
        service.dataset = service.upload(plant(ROWS))
        yield service


@contextlib.contextmanager
def long_jobs_running(service, unbroken):
    service.ready()
    ended = service.metric("sysid_jobs_ended_total")
    jobs = [service.submit(spec) for spec in long_jobs(service.dataset)]
    until(lambda: all(service.job(one)["seconds"] for one in jobs), pause=0.01)
    others = []
    yield others
    for one, (result, draws) in zip(jobs, unbroken, strict=True):
        assert stable(service.result(one)) == result
        if draws:
            np.testing.assert_equal(service.samples(one), draws)
    for one in others:
        service.ended(one)
    assert service.metric("sysid_jobs_ended_total") == ended + len(jobs) + len(others)
    assert service.metric("sysid_jobs") == service.metric("sysid_runs_ready") == 0


def short_job(service, **more):
    spec = job(service.dataset, **more)
    spec["data"]["rows"] = [0, 200]
    return spec


@pytest.mark.parametrize(
    "fault",
    [
        faults.slot_killed,
        faults.slot_frozen,
        faults.worker_killed,
        faults.worker_frozen,
        faults.api_killed,
        faults.everything_killed,
    ],
)
def test_a_process_dies_or_freezes(fragile, unbroken, fault):
    with long_jobs_running(fragile, unbroken), fault(fragile):
        pass


def test_sigterm_loses_no_slice(fragile, unbroken):
    with long_jobs_running(fragile, unbroken):
        lost = fragile.metric("sysid_interruptions_total")
        workers = list(fragile.workers)
        with faults.worker_terminated(fragile):
            assert [worker.wait() for worker in workers if not alive(worker)] == [0]
            assert fragile.metric("sysid_interruptions_total") == lost


def test_writes_commit_although_their_callers_see_a_timeout(fragile, unbroken):
    with long_jobs_running(fragile, unbroken) as others, faults.answers_lost(fragile):
        statuses = set()
        for key in "abc":
            request = {"json": short_job(fragile), "headers": {"Idempotency-Key": key}}
            statuses.add(fragile.http.post("/v1/jobs", **request).status_code)
            others.append(body(fragile.http.post("/v1/jobs", **request), 202)["id"])
        assert statuses == {202, 503}
        assert {fragile.ended(one)["status"] for one in others} == {"succeeded"}


def assert_unavailable(answer):
    assert body(answer, 503)["remedy"]
    assert int(answer.headers["Retry-After"]) > 0


def test_a_full_disk(fragile, unbroken):
    with long_jobs_running(fragile, unbroken), faults.disk_full(fragile):
        assert_unavailable(fragile.http.post("/v1/jobs", json=short_job(fragile)))
        assert_unavailable(fragile.http.post("/v1/datasets", content=b"y\n" + b"1.5\n" * 300_000))
        until(lambda: not fragile.answers("/readyz"))
        assert fragile.http.get("/v1/jobs").status_code == 200


def test_a_service_whose_slots_cannot_start_again_is_not_ready(fragile):
    (flag := fragile.folder / "slots-crash").touch()
    for slot in fragile.slots():
        slot.kill()
    until(lambda: not fragile.answers("/readyz"))
    flag.unlink()
    fragile.ready()


def test_a_run_that_always_kills_its_slot_fails_alone(fragile, unbroken):
    with long_jobs_running(fragile, unbroken) as others:
        others.append(fragile.submit(short_job(fragile, labels={"sabotage": "kill"})))
        assert "died again and again" in fragile.ended(others[0])["error"]["cause"]
    deaths = [r for r in fragile.records() if r["message"] == "a slot died"]
    assert sum(record["job_id"] == others[0] for record in deaths) == 3


def test_a_run_that_outgrows_the_memory_limit_fails(fragile):
    bloated = fragile.ended(fragile.submit(short_job(fragile, labels={"sabotage": "bloat"})))
    assert "SYSID_MAX_MEMORY_BYTES" in bloated["error"]["cause"]


def test_a_fault_in_the_program_fails_the_job_and_is_logged(fragile):
    failed = fragile.ended(fragile.submit(short_job(fragile, labels={"sabotage": "raise"})))
    assert "ZeroDivisionError" in failed["error"]["cause"]
    assert "a detail" not in json.dumps(failed)
    (record,) = (
        r for r in fragile.records() if r.get("job_id") == failed["id"] and "exception" in r
    )
    assert "a detail" in record["exception"]


def test_a_cancel_frees_a_slot_that_is_stuck_in_a_step(fragile):
    stuck = fragile.submit(short_job(fragile, labels={"sabotage": "stall"}))
    (slot,) = until(fragile.busy_slots)
    fragile.cancel(stuck)
    until(lambda: not alive(slot) and not fragile.busy_slots())


@pytest.mark.parametrize("stack", ["postgres"], indirect=True)
class TestStores:
    @pytest.mark.parametrize("fault", [faults.redis_wiped, faults.redis_down, faults.redis_frozen])
    def test_redis_fails(self, fragile, unbroken, fault):
        with long_jobs_running(fragile, unbroken) as others, fault(fragile):
            others.append(fragile.submit(short_job(fragile)))
            if fault is not faults.redis_wiped:
                assert_unavailable(fragile.http.get("/readyz"))

    def test_a_job_accepted_while_redis_is_down_runs_on_every_worker_when_it_is_back(self, fragile):
        with faults.redis_down(fragile):
            accepted = fragile.submit(endless(fragile.dataset, draws=1_000_000, thin=1000))
        until(lambda: len(fragile.busy_slots()) == 2)
        fragile.cancel(accepted)

    def test_postgres_restarts(self, fragile, unbroken):
        with long_jobs_running(fragile, unbroken), faults.postgres_down(fragile):
            for path in ("/readyz", "/v1/datasets", f"/v1/jobs/{fragile.last_job}?wait=60"):
                assert_unavailable(fragile.http.get(path))
            assert_unavailable(fragile.http.post("/v1/jobs", json=short_job(fragile)))
            assert fragile.http.get("/healthz").status_code == 200
            assert "sysid_database_up 0" in fragile.http.get("/metrics").text
