import re

import pytest

from app.api.main import PUBLIC
from tests.service.deployment import KEYS
from tests.service.harness import Caller, body, until
from tests.service.jobs import chain, job, plant


@pytest.fixture(scope="module")
def owned(deployed):
    """The IDs of a dataset and a job of alice's."""
    dataset = deployed.upload(plant())
    deployed.run(chain(dataset) | {"labels": {"secret": "yes"}})
    return {"datasets": dataset, "jobs": deployed.last_job}


def operations(service):
    paths = body(service.stranger.http.get("/openapi.json"), 200)["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods]


def test_every_route_with_data_needs_a_key(deployed, owned):
    assert not any(path.startswith(("/v1", "/metrics")) for path in PUBLIC)
    wrong = [deployed.stranger, Caller(deployed.url, KEYS["alice"][:-1])]
    for method, path in operations(deployed):
        for caller in wrong:
            answer = caller.http.request(method, path.format(id=owned["jobs"]))
            assert answer.status_code == (200 if path in PUBLIC else 401), path
    assert deployed.stranger.http.get("/metrics").headers["WWW-Authenticate"] == "Bearer"
    assert deployed.stranger.http.get("/docs").status_code == 200


def test_an_upload_is_refused_before_it_is_read(deployed):
    head = "POST /v1/datasets HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n"
    assert deployed.answer_to(head).startswith("HTTP/1.1 401")


def test_what_another_owns_looks_like_what_does_not_exist(deployed, owned):
    def answer(method, path, id):
        problem = body(deployed.bob.http.request(method, path.format(id=id), json={}), 404)
        return problem["detail"]

    routes = [(method, path) for method, path in operations(deployed) if "{id}" in path]
    assert len(routes) >= 9
    for method, path in routes:
        theirs = owned[path.split("/")[2]]
        assert answer(method, path, theirs) == answer(method, path, "0" * 24)
    for kind, theirs in owned.items():
        assert theirs not in deployed.bob.http.get(f"/v1/{kind}").text
        assert deployed.http.get(f"/v1/{kind}/{theirs}").status_code == 200
    assert body(deployed.bob.http.get("/v1/jobs?label=secret=yes"), 200)["items"] == []


def test_a_job_cannot_refer_to_what_another_owns(deployed, owned):
    own, theirs = job(deployed.bob.upload(plant())), job(owned["datasets"])["data"]
    for change, field in (
        ({"data": theirs}, "data.dataset"),
        ({"data": [own["data"], theirs]}, "data[1].dataset"),
        ({"validation": theirs}, "validation.dataset"),
        ({"model": {"type": "fitted", "job": owned["jobs"]}}, "model.job"),
    ):
        assert deployed.bob.refusal(own | change)["field"] == field


def test_logs_carry_ids_and_no_keys(deployed, owned):
    deployed.stranger.http.get(f"/v1/jobs/{KEYS['bob']}?key={KEYS['bob']}")
    spec = job(owned["datasets"])
    answer = deployed.http.post("/v1/jobs", json=spec, headers={"X-Request-ID": "trace-42"})
    assert answer.headers["X-Request-ID"] == "trace-42"

    def story():
        ours = (record for record in deployed.records() if record.get("request_id") == "trace-42")
        return {record["message"] for record in ours if record.get("job_id") == answer.json()["id"]}

    until(lambda: story() == {"job accepted", "job succeeded"})
    assert not re.search("|".join(KEYS.values()), deployed.log.read_text())


def test_metrics_count_jobs_and_name_nobody(deployed, owned):
    before = deployed.metric("sysid_jobs_ended_total", status="succeeded")
    deployed.run(job(owned["datasets"]))
    assert deployed.metric("sysid_jobs_ended_total", status="succeeded") > before
    assert deployed.metric("sysid_slots") == 2
    assert deployed.metric("sysid_http_request_seconds_count", route="/v1/jobs/{id}", status="200")
    assert not re.search("|".join(["alice", *owned.values()]), deployed.http.get("/metrics").text)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "sysid.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "localhost:80@sysid.example"}, 403),
        ({"Origin": "http://sysid.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
    ],
    ids=str,
)
def test_without_keys_foreign_hosts_and_origins_are_refused(service, headers, status):
    assert service.http.get("/v1/jobs", headers=headers).status_code == status
