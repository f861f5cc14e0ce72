"""Schemathesis against the running service: no 500, and no answer outside the schema."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode, checks

from app.api import examples
from tests.service.harness import body

EXAMPLES = int(os.environ.get("SYSID_FUZZ_EXAMPLES", 15))
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


@pytest.fixture(scope="module")
def described(deployed):
    return schemathesis.openapi.from_dict(body(deployed.http.get("/openapi.json"), 200))


@pytest.fixture(scope="module")
def known(deployed):
    """IDs that exist, since a generated one would never get past the first check."""
    (columns,) = examples.DATASETS.values()
    dataset = body(deployed.http.post("/v1/datasets", json=columns), 201)["id"]
    specs = [job | {"data": job["data"] | {"dataset": dataset}} for job in examples.JOBS.values()]
    jobs = [deployed.ended(deployed.submit(spec))["id"] for spec in specs]
    return {"datasets": [dataset], "jobs": jobs, "data": specs[0]["data"]}


def check(case, deployed, known):
    turn = len(repr((case.path_parameters, case.query, case.body)))
    if "{id}" in case.path and case.method != "DELETE" and turn % 4:
        ids = known[case.path.split("/")[2]]
        case.path_parameters = {"id": ids[turn % len(ids)]}
    if case.path == "/v1/jobs" and isinstance(case.body, dict) and turn % 4:
        case.body["data"] = known["data"]
    key = {"Authorization": deployed.http.headers["Authorization"]}
    answer = case.call(base_url=deployed.url, headers=key, timeout=120)
    if answer.status_code == 202:
        deployed.cancel(answer.json()["id"])
    case.validate_response(answer, checks=checks.CHECKS.get_by_names(CHECKS))
    return answer.status_code


@pytest.mark.parametrize("mode", GenerationMode)
def test_every_answer_is_in_the_schema(described, deployed, known, mode):
    checks.load_all_checks()
    statuses = set()
    for found in described.get_all_operations():
        operation = found.ok()
        if mode is GenerationMode.NEGATIVE and not operation.path.startswith("/v1"):
            continue

        @given(operation.as_strategy(generation_mode=mode))
        @settings(
            max_examples=EXAMPLES,
            deadline=None,
            derandomize=True,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        def fuzz(case):
            statuses.add(check(case, deployed, known))

        fuzz()
    assert {200, 404, 422} <= statuses
