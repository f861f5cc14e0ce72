import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.api import examples
from tests.service.harness import body, until
from tests.service.jobs import OE, chain, endless, job, plant, stable

EM = {"model": {"type": "state_space", "order": 1}, "method": "em"}


@pytest.fixture(scope="module")
def dataset(deployed):
    return deployed.upload(plant())


@pytest.mark.parametrize(
    "kind", [{}, {"method": {"type": "pe", "starts": 3}}, EM, {"method": "mcmc"}], ids=str
)
def test_the_service_returns_what_the_numerics_compute(deployed, dataset, local, kind):
    served = deployed.run(job(dataset, **kind))
    direct = local.run(job(local.upload(plant()), **kind))
    assert stable(served) == stable(json.loads(direct.to_json()))


def test_a_job_records_its_seed_and_versions(deployed, dataset):
    answer = deployed.http.post("/v1/jobs", json=job(dataset))
    accepted = body(answer, 202)
    assert answer.headers["Location"] == f"/v1/jobs/{accepted['id']}"
    result = body(deployed.http.get(f"{answer.headers['Location']}/result?wait=60"), 200)
    assert result["seed"] == accepted["spec"]["seed"]
    assert {"sysid", "numpy", "numba"} <= result["versions"].keys()
    ended = deployed.job(accepted["id"])
    assert (ended["status"], ended["progress"]["fraction"]) == ("succeeded", 1)
    assert ended["created_at"] <= ended["started_at"] <= ended["finished_at"]
    assert deployed.run(job(dataset, seed=2**64 - 1))["seed"] == 2**64 - 1


def test_the_examples_in_the_docs_run(deployed):
    (columns,) = examples.DATASETS.values()
    dataset = body(deployed.http.post("/v1/datasets", json=columns), 201)["id"]
    for example in examples.JOBS.values():
        result = deployed.run(example | {"data": example["data"] | {"dataset": dataset}})
        assert result["poles"][0] == pytest.approx([0.8, 0], abs=0.05)
    (extension,) = examples.EXTENSIONS.values()
    assert deployed.extend(deployed.last_job, **extension)["converged"]


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"data": {"outputs": ["Y"]}}, "data.outputs", "Did you mean 'y'?"),
        ({"data": {"rows": [0, 3]}}, "data.rows", "Too few rows"),
        ({"data": {"rows": [0, 999]}}, "data.rows", "200"),
        ({"data": {"dataset": "nothing"}}, "data.dataset", "no dataset"),
        ({"data": {"inputs": "u"}}, "data.inputs", "a list or an object"),
        ({"data": {"inputs": [1]}}, "data.inputs[0]", "string"),
        ({"data": {"outputs": ["\ud800"]}}, "data.outputs[0]", "string"),
        ({"model": {"nb": -1}}, "model.nb", "greater than or equal to 0"),
        ({"model": {"nb": "two"}}, "model.nb", "an integer or 'auto' or a list"),
        ({"model": {"nf": 400}}, "data.rows", "lower order"),
        ({"model": {"na": 2}}, "model", "no order na"),
        ({"model": {"type": "armx"}}, "model.type", "Did you mean"),
        ({"model": {"colour": 1}}, "model.colour", "unknown"),
        ({"model": {"parameters": {"b1": float("nan")}}}, "model.parameters.b1", "NaN"),
        ({"model": {"parameters": {"b1": {"prior": "n"}}}}, "model.parameters.b1.prior", "normal"),
        ({"method": {"type": "em"}}, "method.type", "no hidden state"),
        ({"method": {"tolerance": float("inf")}}, "method.tolerance", "Infinity"),
        ({"method": {"type": "mcmc", "draws": 10**10}}, "method.draws", "SYSID_MAX_DRAWS"),
    ],
    ids=ascii,
)
def test_a_bad_job_is_refused_at_submission_with_one_clear_fault(
    deployed, dataset, change, field, words
):
    spec = {name: part | change.get(name, {}) for name, part in job(dataset).items()}
    answer = deployed.http.post("/v1/jobs", content=json.dumps(spec))
    problem = body(answer, 422)
    assert answer.headers["Content-Type"] == "application/problem+json"
    assert [error["field"] for error in problem["errors"]] == [field]
    assert words in problem["detail"]
    assert problem["remedy"]


def test_a_vast_model_or_a_mass_of_faults_is_refused_without_being_laid_out(deployed):
    columns = {f"u{k}": [k, 1, 0] for k in range(101)}
    data = {"dataset": deployed.upload(columns), "inputs": [*columns][1:], "outputs": ["u0"]}
    vast = job("", model=OE | {"nf": 500}) | {"data": [data] * 1000}
    assert "over 1,000,000" in deployed.refusal(vast)["cause"]
    wrong = job("any", model=OE | {"parameters": {"b1": [["x"] * 500] * 500}})
    assert deployed.refusal(wrong)["field"] == "model.parameters.b1[0][0]"
    assert "too many" in deployed.refusal({str(k): 0 for k in range(50_000)})["cause"]


def test_all_faults_are_listed_together(deployed):
    problem = deployed.refusal({"data": [{"dataset": "a"}, {}], "model": {}, "priority": 1})
    fields = {error["field"] for error in problem["errors"]}
    assert fields == {"data[1].dataset", "model.type", "priority"}


@pytest.mark.parametrize(
    ("path", "status", "field"),
    [
        ("/v1/nothing", 404, "path"),
        ("/v1/jobs/%00", 404, "id"),
        (f"/v1/jobs/{'0' * 24}/result", 404, "id"),
        (f"/v1/jobs/{'0' * 24}?wait=nan", 422, "wait"),
        (f"/v1/jobs/{'0' * 24}?wiat=1", 422, "wiat"),
        ("/v1/jobs?status=done", 422, "status"),
        ("/v1/jobs?state=failed", 422, "state"),
        ("/v1/jobs?cursor=1", 422, "cursor"),
        ("/v1/jobs?label=plant", 422, "label"),
    ],
)
def test_a_bad_address_is_a_problem_too(deployed, path, status, field):
    assert body(deployed.http.get(path), status)["field"] == field


def test_a_running_job_reports_progress_and_a_cancel_keeps_its_draws(deployed, dataset):
    running = deployed.submit(endless(dataset))
    until(lambda: deployed.job(running)["progress"]["draws"])
    waited = body(deployed.http.get(f"/v1/jobs/{running}/result?wait=0.1"), 202)
    assert waited["status"] == "running"
    assert 0 < waited["progress"]["fraction"] < 1
    assert waited["progress"]["eta_seconds"] > 0
    assert 0 < waited["progress"]["acceptance"] < 1
    early = deployed.samples(running)["b1"]
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(deployed.job, running, wait=60)
        cancelled = deployed.cancel(running)
        assert cancelled["status"] == poll.result()["status"] == "cancelled"
    until(lambda: not deployed.busy_slots())
    kept = deployed.samples(running)["b1"]
    assert kept.shape == (2, cancelled["progress"]["draws"])
    assert (kept[:, : early.shape[1]] == early).all()
    assert "cancelled" in body(deployed.http.get(f"/v1/jobs/{running}/result"), 409)["cause"]
    assert deployed.cancel(running) == cancelled


def test_a_job_that_fails_gives_its_cause(deployed, dataset):
    narrow = {"noise_variance": {"value": 1e-12, "fixed": True}}
    model = OE | {"noise": {"distribution": "uniform"}, "parameters": narrow}
    failed = deployed.ended(deployed.submit(job(dataset, "mcmc", model)))
    problem = body(deployed.http.get(f"/v1/jobs/{failed['id']}/result"), 409)
    assert failed["status"] == "failed"
    assert problem["errors"] == [failed["error"]]
    assert "fault in sysid" not in problem["cause"]


def test_jobs_are_filtered_and_paged(deployed, dataset):
    labels = {"batch": "é" * 1000, "a:b": "c=d"}
    ids = [deployed.submit(job(dataset, labels=labels | {"k": str(k)})) for k in range(5)]
    ids.append(deployed.cancel(deployed.submit(endless(dataset) | {"labels": labels}))["id"])
    for one in ids:
        deployed.ended(one)

    def listed(**query):
        page = body(deployed.http.get("/v1/jobs", params={"limit": 2, **query}), 200)
        rest = listed(**query | {"cursor": page["next"]}) if page["next"] else []
        return [item["id"] for item in page["items"]] + rest

    assert listed(label=f"batch:{labels['batch']}") == ids[::-1]
    assert listed(label="a:b=c=d", status="cancelled") == ids[5:]
    assert listed(label=["a:b=c=d", "k=3"]) == [ids[3]]
    assert listed()[:6] == ids[::-1]


def test_concurrent_submissions_with_one_key_make_one_job(deployed, dataset):
    spec = job(dataset, labels={"test": "once"})

    def submit(spec, caller=deployed):
        return caller.http.post("/v1/jobs", json=spec, headers={"Idempotency-Key": "k-1"})

    with ThreadPoolExecutor(16) as pool:
        answers = [body(answer, 202) for answer in pool.map(submit, [spec] * 16)]
    assert len({(answer["id"], answer["spec"]["seed"]) for answer in answers}) == 1
    assert body(submit(dict(reversed(spec.items()))), 202)["id"] == answers[0]["id"]
    assert len(body(deployed.http.get("/v1/jobs?label=test=once"), 200)["items"]) == 1
    assert body(submit(spec | {"seed": 1}), 422)["field"] == "Idempotency-Key"
    other = submit(job(deployed.bob.upload(plant())), deployed.bob)
    assert body(other, 202)["id"] != answers[0]["id"]


def test_what_a_running_job_needs_cannot_be_deleted(deployed):
    dataset = deployed.upload(plant())
    deployed.run(chain(dataset))
    parent = deployed.last_job
    child = deployed.submit(endless(dataset) | {"model": {"type": "fitted", "job": parent}})
    paths = [f"/v1/datasets/{dataset}", f"/v1/jobs/{parent}"]
    for path in paths:
        assert child in body(deployed.http.delete(path), 409)["cause"]
    extension = deployed.http.post(f"/v1/jobs/{parent}/extend", json={"draws": 900})
    assert child in body(extension, 409)["cause"]
    until(lambda: deployed.job(child)["progress"]["draws"])
    for path in [f"/v1/jobs/{child}", *paths]:
        assert deployed.http.delete(path).status_code == 204
        assert deployed.http.get(path).status_code == 404
    until(lambda: not deployed.busy_slots())
    assert not deployed.traces_of(dataset, parent, child)


def test_a_fit_outlives_its_dataset(deployed):
    dataset = deployed.upload(plant())
    fit = deployed.run(job(dataset))
    assert deployed.http.delete(f"/v1/datasets/{dataset}").status_code == 204
    model = {"type": "fitted", "job": deployed.last_job}
    response = deployed.run({"model": model, "method": {"type": "step_response"}})["step_response"]
    first = response["channels"]["y"]["u"]["value"][1]
    assert first == pytest.approx(fit["parameters"]["b1"]["value"])


def equations(next_state):
    states = {"x": {"initial": "0", "next": next_state}}
    outputs = {"y": "normal(x, 0.1)"}
    return {"type": "equations", "parameters": {"a": 0.5}, "states": states, "outputs": outputs}


@pytest.mark.parametrize(
    ("model", "method", "words"),
    [
        (OE, {"particles": 100}, "no hidden state"),
        (equations("a*x + u"), {"particles": 100}, "process noise"),
        (equations("a*x + u"), {"sampler": "pgas"}, "process noise"),
        (equations("normal(a*tanh(x) + u, 1)"), {"sampler": "metropolis"}, "exactly"),
        (equations("poisson(1 + a^2*x + u^2)"), {"sampler": "nuts"}, "discrete"),
        (
            {"type": "state_space", "order": 1, "parameters": {"x0": {"min": 0}}},
            {"sampler": "gibbs"},
            "no bounds on x0",
        ),
    ],
)
def test_a_sampler_that_cannot_run_is_refused_at_submission(deployed, model, method, words):
    spec = job(deployed.upload(plant()), {"type": "mcmc", **method}, model)
    assert words in deployed.refusal(spec)["cause"]
