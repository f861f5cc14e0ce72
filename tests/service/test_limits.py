"""Each limit, tried on an API whose memory is capped."""

import gzip
import json
import resource
import sys

import pytest

from tests.service.deployment import Deployment
from tests.service.harness import body, until
from tests.service.jobs import OE, chain, endless, job, plant

LIMITS = {
    "max_upload_bytes": "16MiB",
    "max_job_bytes": "100KiB",
    "max_rows": 100_000,
    "max_columns": 50,
    "max_values": 400_000,
    "max_json_values": 300_000,
    "max_order": 20,
    "max_particles": 5000,
    "max_draws": 1_000_000,
    "max_memory_bytes": "64MiB",
    "max_storage_bytes": "10MiB",
    "max_seconds": 100,
    "max_queued_jobs": 3,
}
HEADROOM = 400 * 2**20


@pytest.fixture(scope="module")
def capped(stack, tmp_path_factory):
    """With no worker, so that jobs stay queued."""
    with Deployment(tmp_path_factory.mktemp("limits"), stack, (), **LIMITS) as service:
        service.dataset = service.upload(plant(100_000))
        if sys.platform == "linux":
            cap = service.api.memory_info().data + HEADROOM
            service.api.rlimit(resource.RLIMIT_DATA, (cap, cap))
        yield service
        assert service.http.get("/healthz").status_code == 200


def names_limit(answer, status, limit):
    return f"SYSID_{limit.upper()}" in body(answer, status)["cause"]


@pytest.mark.parametrize("route", ["datasets", "jobs"])
def test_a_declared_size_is_refused_before_the_body_is_sent(capped, route):
    key = capped.http.headers["Authorization"]
    head = f"POST /v1/{route} HTTP/1.1\r\nAuthorization: {key}\r\nContent-Length: {10**12}\r\n\r\n"
    assert capped.answer_to(head).startswith("HTTP/1.1 413")


@pytest.mark.parametrize(("route", "limit"), [("datasets", "upload"), ("jobs", "job")])
def test_a_body_is_limited_as_it_streams_and_after_decompression(capped, route, limit):
    line = b"1" * 1023 + b"\n"
    chunks = (line * 2**10 for _ in range(17))
    four_gigabytes = iter([gzip.compress(line * 2**12)] * 1024)
    for content, headers in ((chunks, {}), (four_gigabytes, {"Content-Encoding": "gzip"})):
        answer = capped.http.post(f"/v1/{route}", content=content, headers=headers)
        assert names_limit(answer, 413, f"max_{limit}_bytes")


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (lambda: b"y\n" + b"1\n" * 8_000_000, "max_rows"),
        (lambda: (b"1," * 20_000 + b"1\n") * 40, "max_columns"),
        (lambda: (b"1," * 49 + b"1\n") * 99_000, "max_values"),
        (lambda: json.dumps({"columns": {"y": [0.5] * 100_001}}), "max_rows"),
        (lambda: json.dumps({"columns": {str(k): [0] for k in range(51)}}), "max_columns"),
        (lambda: b'{"columns": {"y": [' + b"[]," * 5_000_000 + b"0]}}", "max_json_values"),
    ],
)
def test_a_table_over_a_limit(capped, content, limit):
    assert names_limit(capped.http.post("/v1/datasets", content=content()), 422, limit)


@pytest.mark.parametrize(
    ("spec", "field", "limit"),
    [
        (lambda d: job(d, model=OE | {"nb": [21]}), "model.nb", "max_order"),
        (lambda d: job(d, "em", {"type": "state_space", "order": 21}), "model.order", "max_order"),
        (lambda d: chain(d, particles=5001), "method.particles", "max_particles"),
        (lambda d: chain(d, 10**10), "method.draws", "max_draws"),
        (lambda d: chain(d, 200_000), "method.draws", "max_storage_bytes"),
        (lambda d: job(d) | {"data": [job(d)["data"]] * 1000}, "data", "max_memory_bytes"),
        (lambda d: job(d, "em", {"type": "state_space", "order": 20}), "model", "max_memory_bytes"),
        (lambda d: job(d, {"type": "pe", "max_seconds": 101}), "method.max_seconds", "max_seconds"),
    ],
)
def test_a_job_over_a_limit(capped, spec, field, limit):
    answer = capped.http.post("/v1/jobs", json=spec(capped.dataset))
    assert names_limit(answer, 422, limit)
    assert answer.json()["field"] == field


def test_unfinished_jobs_are_limited_by_owner(capped):
    queued = [capped.submit(job(capped.dataset)) for _ in range(3)]
    assert capped.job(queued[0])["spec"]["method"]["max_seconds"] == 100
    answer = capped.http.post("/v1/jobs", json=job(capped.dataset))
    assert names_limit(answer, 429, "max_queued_jobs")
    assert "Retry-After" in answer.headers
    capped.bob.submit(job(capped.bob.upload(plant())))
    capped.cancel(queued[0])
    capped.submit(job(capped.dataset))
    assert "No worker" in body(capped.http.get("/readyz"), 503)["cause"]


def test_a_worker_ends_a_step_that_takes_too_long_and_deletes_what_is_old(stack, tmp_path):
    settings = {"max_step_seconds": 1, "retention_days": 5 / 86_400}
    with Deployment(tmp_path, stack, (1,), sabotage=True, **settings) as service:
        dataset = service.upload(plant())
        stalled = service.submit(endless(dataset) | {"labels": {"sabotage": "stall"}})
        assert "SYSID_MAX_STEP_SECONDS" in service.ended(stalled)["error"]["cause"]
        until(lambda: not service.traces_of(dataset, stalled))


def test_what_an_owner_stores_is_limited(stack, tmp_path):
    with Deployment(tmp_path, stack, (), max_owner_bytes=100_000) as service:
        small, large = service.upload(plant(100)), service.upload(plant(5000))
        again = {"columns": {"y": [0.5] * 5000}}
        assert names_limit(service.http.post("/v1/datasets", json=again), 422, "max_owner_bytes")
        assert "SYSID_MAX_OWNER_BYTES" in service.refusal(chain(small))["cause"]
        service.bob.upload(plant(5000))
        service.http.delete(f"/v1/datasets/{large}")
        service.submit(chain(small))
