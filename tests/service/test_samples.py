import io

import arviz
import numpy as np
import pandas as pd
import pytest

from tests.service.harness import body, until
from tests.service.jobs import chain, job, plant, stable

NAMES = ['=u/s,"a"', "débit"]


@pytest.fixture(scope="module")
def dataset(deployed):
    return deployed.upload(plant())


@pytest.fixture(scope="module")
def sampled(deployed):
    """A job whose parameters have awkward names, and whose chains span several stored blocks."""
    first, second = plant(), plant(seed=1)
    columns = {NAMES[0]: first["u"], NAMES[1]: second["u"], "y": first["y"] + second["y"]}
    spec = chain(deployed.upload(columns), 60_000, chains=2, thin=1, sampler="metropolis")
    spec["data"]["inputs"] = NAMES
    return deployed.submit(spec), deployed.result(deployed.last_job)


def download(caller, job, **query):
    answer = caller.http.get(f"/v1/jobs/{job}/samples", params=query)
    assert answer.status_code == 200, answer.text
    return io.BytesIO(answer.content)


def test_the_draws_are_those_that_were_summarised(deployed, sampled):
    job, result = sampled
    for name, draws in deployed.samples(job).items():
        assert draws.shape == (2, 60_000)
        assert draws.mean() == pytest.approx(result["parameters"][name]["value"], rel=1e-9)


def test_every_format_holds_the_same_draws(deployed, sampled, tmp_path):
    job, query = sampled[0], {"start": 11, "thin": 7}
    expected = {name: draws[:, 11::7] for name, draws in deployed.samples(job).items()}
    table = pd.read_csv(download(deployed, job, format="csv", **query), dtype=str)
    archive = np.load(download(deployed, job, format="npz", **query))
    (tmp_path / "draws.nc").write_bytes(download(deployed, job, format="netcdf", **query).read())
    posterior = arviz.from_netcdf(tmp_path / "draws.nc").posterior
    thinned = deployed.samples(job, **query)
    for name, draws in expected.items():
        assert np.array_equal(thinned[name], draws)
        assert np.array_equal(archive[name], draws)
        assert [float(cell) for cell in table[name]] == draws.ravel().tolist()
        assert np.array_equal(posterior[name.replace("/", "∕")], draws)
    assert list(posterior.draw) == list(map(int, table.draw.unique())) == list(range(11, 60_000, 7))


@pytest.mark.parametrize("format", ["json", "csv", "npz", "netcdf"])
def test_no_draws_are_a_valid_answer(deployed, sampled, format):
    assert download(deployed, sampled[0], format=format, start=10**6).read()


def test_parameters_are_chosen_by_name(deployed, sampled):
    job = sampled[0]
    entries = [f"b1[{name}]" for name in NAMES]
    assert list(deployed.samples(job, parameters="b1", thin=1000)) == entries
    listed = f"noise_variance,{entries[0]}"
    assert list(deployed.samples(job, parameters=listed, thin=1000)) == listed.split(",", 1)
    assert list(deployed.samples(job, parameters=entries[::-1], thin=1000)) == entries[::-1]
    problem = body(deployed.http.get(f"/v1/jobs/{job}/samples?parameters=noise_var"), 422)
    assert "noise_variance" in problem["remedy"]


def assert_same_jobs(caller, one, other):
    assert stable(caller.result(one)) == stable(caller.result(other))
    np.testing.assert_equal(caller.samples(one), caller.samples(other))


def test_an_extended_job_equals_one_that_was_asked_for_more(deployed, dataset):
    short, long = deployed.submit(chain(dataset, 700)), deployed.submit(chain(dataset, 3000))
    deployed.result(short)
    refusal = body(deployed.http.post(f"/v1/jobs/{short}/extend", json={"draws": 700}), 422)
    assert "at least 701" in refusal["remedy"]
    deployed.extend(short, 1500)
    deployed.extend(short, 3000)
    assert deployed.job(short)["spec"] == deployed.job(long)["spec"]
    assert_same_jobs(deployed, short, long)


def test_a_cancelled_job_is_resumed_by_extending_it(deployed, dataset):
    spec = chain(dataset, 2000, chains=2, thin=200, warmup=500, sampler="metropolis")
    stopped = deployed.submit(spec)
    until(lambda: deployed.job(stopped)["progress"]["fraction"], pause=0.01)
    assert deployed.cancel(stopped)["status"] == "cancelled"
    deployed.extend(stopped, 2000)
    assert_same_jobs(deployed, stopped, deployed.submit(spec))


def test_a_point_estimate_has_no_draws(deployed, dataset):
    deployed.run(job(dataset))
    path = f"/v1/jobs/{deployed.last_job}"
    assert "mcmc" in body(deployed.http.get(f"{path}/samples"), 409)["cause"]
    assert "mcmc" in body(deployed.http.post(f"{path}/extend", json={"draws": 9}), 409)["cause"]
