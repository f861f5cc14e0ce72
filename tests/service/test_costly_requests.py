"""Requests that ask for much, on an API with the default limits whose memory is capped."""

import asyncio
import gzip
import io
import json
import os
import resource
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from fastapi import Response

from app import logs
from app.api.turns import Turns
from app.api.work import Work, apart
from app.settings import Settings
from app.store import accounts, blobs, jobs, listing, results
from core.errors import SpecError
from core.schema.job import JobSpec
from core.schema.results import Result
from tests.service import costly
from tests.service.costly import packed, upload
from tests.service.deployment import Deployment
from tests.service.harness import body
from tests.service.jobs import OE, job, plant

HEADROOM = 300 * 2**20
on_one_stack = pytest.mark.parametrize("stack", ["sqlite"], indirect=True)


@pytest.fixture(scope="module")
def capped(stack, tmp_path_factory):
    """With no worker. Its children may raise the cap to their own."""
    with Deployment(tmp_path_factory.mktemp("costly"), stack, ()) as service:
        service.dataset = service.upload(plant(10))
        if sys.platform == "linux":
            cap = service.api.memory_info().data + HEADROOM
            service.api.rlimit(resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
        yield service


@pytest.fixture
def service(capped):
    yield capped
    for item in body(capped.http.get("/v1/jobs"), 200)["items"]:
        capped.http.delete(f"/v1/jobs/{item['id']}")


@on_one_stack
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (costly.many_columns, "SYSID_MAX_COLUMNS"),
        (lambda: packed(b"", b"1,", 500_000_000), "A line is longer"),
        (lambda: packed(b"u,y\n1,2\n", b"1", 500_000_000), "A line is longer"),
        (lambda: packed(b"", b"\0", 500_000_000), "A line is longer"),
        (lambda: packed(b"y\n", b"1\n", 500_000_000), "SYSID_MAX_ROWS"),
        (lambda: packed(b"", b"1;" * 999 + b"1\n", 500_000_000), "SYSID_MAX_VALUES"),
        (lambda: packed(b'{"columns": {"y": [', b"1,", 500_000_000), "SYSID_MAX_JSON_VALUES"),
        (lambda: packed(b'{"columns": {"y": [', b"1", 500_000_000), "between two commas"),
        (lambda: packed(b'{"columns": {', b'"a":1,', 40_000_000), "far more than names"),
    ],
)
def test_a_small_upload_that_unpacks_to_much(service, content, cause):
    assert cause in body(upload(service, content()), 422)["cause"]


@on_one_stack
def test_a_form_is_screened_as_a_bare_file_is(service):
    opening = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    answer = upload(service, packed(opening, b"1,", 500_000_000), **kind)
    assert "A line is longer" in body(answer, 422)["cause"]
    whole = gzip.compress(opening + b"y\n1\n2\n\r\n--b--\r\n")
    assert body(upload(service, whole, **kind), 201)["rows"] == 2
    cut = upload(service, gzip.compress(opening + b"y\n1\n2\n"), **kind)
    assert "cut short" in body(cut, 400)["cause"]


@on_one_stack
def test_zeros_after_a_log_are_no_line(service):
    assert body(upload(service, packed(b"y\n1\n2\n", b"\0", 2**22)), 201)["rows"] == 2


@on_one_stack
def test_archives_of_countless_empty_things(service):
    assert "members" in body(upload(service, gzip.compress(b"") * 30_000), 400)["cause"]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for k in range(5000):
            archive.writestr(f"{k:01000}.npy", b"")
    answer = service.http.post("/v1/datasets", content=file.getvalue())
    assert "too many files" in body(answer, 422)["cause"]


@on_one_stack
@pytest.mark.parametrize("bad", [b"NaN", b'"1"', b"[]", b"1e999", b""])
def test_a_fault_in_long_json_is_named_without_parsing_it_all(service, bad):
    text = b'{"columns": {"y": [' + b"0.5," * 300_000 + bad + b",[]" * 4_000_000 + b"]}}"
    answer = service.http.post("/v1/datasets", content=text)
    assert body(answer, 422)["field"] == "columns.y[300000]"


@on_one_stack
@pytest.mark.parametrize("timed", [False, True])
def test_resampled_rows_are_counted_before_they_are_made(service, timed):
    dataset = service.upload({"time": np.arange(10.0), **plant(10)}) if timed else service.dataset
    spec = costly.resampled(dataset)
    for asked in (spec, spec | {"data": spec["data"][0], "validation": spec["data"]}):
        assert "SYSID_MAX_MEMORY_BYTES" in service.refusal(asked)["cause"]
    service.submit(costly.resampled(dataset, 3, 0.01))


@on_one_stack
def test_outputs_that_the_data_lack_are_counted(service):
    model = OE | {"outputs": {f"y{k}": {} for k in range(1000)}}
    data = [{"dataset": service.upload(plant(1000)), "inputs": ["u"]}] * 1000
    problem = service.refusal({"data": data, "model": model, "method": {"type": "simulate"}})
    assert "SYSID_MAX_MEMORY_BYTES" in problem["cause"]


def test_costly_jobs_are_vetted_apart_with_the_same_answers(service):
    """Were they vetted in the API, each of these would take more than its headroom."""
    spec = job(service.upload(plant(20_000)))
    many = spec | {"data": [spec["data"]] * 1000, "labels": {"a": "b"}}
    once = [
        service.http.post("/v1/jobs", json=many, headers={"Idempotency-Key": "k"}) for _ in "12"
    ]
    assert once[0].headers["Location"] == f"/v1/jobs/{body(once[1], 202)['id']}"
    faults = job(service.dataset, model=OE | {"nb": [[]] * 300_000})
    assert "too many faults" in service.refusal(faults)["cause"]
    names = [f"c{k}" for k in range(400)]
    wide = {"dataset": service.upload({n: [k, 1, 2] for k, n in enumerate(names)})}
    wide |= {"inputs": names[:200], "outputs": names[200:]}
    problem = service.refusal({"data": wide, "model": {"type": "oe", "nb": 500, "nf": 500}})
    assert "40,000,000 parameters" in problem["cause"]


def hog(work, _, size):
    return Response(np.empty(size, np.uint8)[:0].tobytes(), 204)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_work_apart_has_a_limit_on_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    settings = Settings(data_dir=tmp_path, max_memory_bytes="1GiB")
    logs.about.set({})
    assert apart(hog, Work(settings, None, "alice"), b"", 2**30).status_code == 204
    with pytest.raises(SpecError, match="SYSID_MAX_MEMORY_BYTES"):
        apart(hog, Work(settings, None, "alice"), b"", 3 * 2**30)


def test_job_bodies_count_towards_the_owners_limit(stack, tmp_path):
    with Deployment(tmp_path, stack, (), max_owner_bytes=800_000) as service:
        spec, key = costly.long_job(service.upload(plant(10)), 10_000), {"Idempotency-Key": "k"}
        first = body(service.http.post("/v1/jobs", json=spec, headers=key), 202)["id"]
        service.submit(spec)
        assert "SYSID_MAX_OWNER_BYTES" in service.refusal(spec)["cause"]
        assert body(service.http.post("/v1/jobs", json=spec, headers=key), 202)["id"] == first
        service.http.delete(f"/v1/jobs/{first}")
        service.submit(spec)
        assert 2 * 300_000 < accounts.usage(service.database, "alice") < 800_000


def test_a_list_abridges_long_specs(service):
    spec = costly.long_job(service.dataset, 1000)
    long = service.submit(spec | {"data": [spec["data"]] * 2})
    short = service.submit(job(service.dataset))
    first, second = body(service.http.get("/v1/jobs"), 200)["items"]
    assert first == service.job(short) | {"abridged": False}
    assert service.job(long)["spec"]["model"]["tables"] == spec["model"].pop("tables")
    assert (second["abridged"], second["spec"]["data"]) == (True, [spec["data"]])
    assert second["spec"]["model"].keys() == spec["model"].keys()
    JobSpec.model_validate(second["spec"])


def test_a_page_ends_early_and_the_next_goes_on(service):
    spec = JobSpec(labels={str(k): "x" * 1000 for k in range(32)})
    made = [jobs.submit(service.database, "bob", spec, quota=99).id for _ in range(40)]
    first = body(answer := service.bob.http.get("/v1/jobs"), 200)
    second = body(service.bob.http.get("/v1/jobs", params={"cursor": first["next"]}), 200)
    assert len(answer.content) < 1.05 * listing.PAGE_BYTES and second["next"] is None
    assert [item["id"] for item in first["items"] + second["items"]] == made[::-1]
    for one in made:
        jobs.delete(service.database, "bob", one)


def test_a_long_result_is_streamed_and_is_no_fit(service):
    value = np.random.default_rng(0).normal(size=500_000).tolist()
    model = OE | {"parameters": {"b1": 1, "f1": -0.5}}
    result = Result(outputs={"y": {"value": value}})
    done = costly.succeeded(service, job(service.dataset, "simulate", model), result)
    answer = service.http.get(f"/v1/jobs/{done}/result")
    assert int(answer.headers["Content-Length"]) > 2 * blobs.PART
    assert answer.json() == json.loads(result.to_json()) | {"verdict": service.job(done)["verdict"]}
    assert service.refusal(costly.step_response(done))["field"] == "model.job"

    row = jobs.many(service.database, [done])[done]
    parts = results.parts(service.database, row, results.opening(service.database, row)[0])
    next(parts)
    service.http.delete(f"/v1/jobs/{done}")
    with pytest.raises(results.Conflict):
        next(parts)


def test_a_long_fit_is_used_without_its_covariance_but_is_saved_with_it(service):
    result = costly.long_fit(700)
    done = costly.succeeded(service, job(service.dataset), result)
    assert service.http.get(f"/v1/jobs/{done}/report").status_code == 200
    saved = scipy.io.loadmat(io.BytesIO(service.http.get(f"/v1/jobs/{done}/result.mat").content))
    assert saved["covariance"]["matrix"].item().tolist() == result.covariance.matrix
    service.submit(costly.step_response(done))


def test_one_owner_cannot_hold_every_turn():
    async def crowd():
        turns, free, running = Turns(2), threading.Event(), []

        def hold():
            running.append(None)
            free.wait(60)

        held = [asyncio.create_task(turns.run("alice", hold)) for _ in range(10)]
        while len(running) < 2:
            await asyncio.sleep(0.001)
        seen = await turns.run("bob", len, running)
        free.set()
        await asyncio.gather(*held)
        return seen, len(running)

    assert asyncio.run(crowd()) == (2, 10)
