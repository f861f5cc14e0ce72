"""The filter and smooth jobs."""

import numpy as np
import pytest
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

from core.errors import EstimationError, SpecError
from tests.state_space.systems import job, random_system, record, run, upload, values_of

STARTS = ["estimate", "zero", "diffuse", {"mean": [1, 0, -1], "covariance": 2}]


@pytest.mark.parametrize("start", STARTS, ids=str)
@pytest.mark.parametrize("kind", ["state_space", "bilinear"])
def test_score_agrees_with_differences(local, kind, start):
    rng = np.random.default_rng(3)
    system = random_system(rng, 3, 2, 2, bilinear=0.1 * (kind == "bilinear"))
    u, y = record(rng, system, 160)
    y[20:30, 0] = y[50] = np.nan
    values = values_of(system) | {"D": 0.1, "offset": [0.1, -0.2], "input_offset": [0.05, 0.1]}
    values |= {"x0": 0.3} if start == "estimate" else {}
    data = upload(local, u, y)
    data = [data | {"rows": [0, 100]}, data | {"rows": [100, 160]}]

    def result(method, changes):
        model = {"type": kind, "initial_state": start, "parameters": values | changes}
        return local.run({"data": data, "model": model, "method": {"type": method}})

    def moved(name, step):
        stem, index = name.rstrip("]").split("[")
        index = tuple(int(i.lstrip("uy")) for i in index.split(","))
        array = np.array(values[stem]) + np.zeros({"D": (2, 2), "x0": (2, 3)}.get(stem, ()))
        array[index] += step
        if stem in "QR":
            array[index[::-1]] = array[index]
        return result("filter", {stem: array.tolist()}).log_likelihood

    score = result("smooth", {}).score
    last = {name.split("[")[0]: name for name in score}
    for name in [*last.values(), "Q[0,1]", "R[1,0]", "A[0,1]"]:
        slope = (
            8 * (moved(name, 1e-5) - moved(name, -1e-5)) - moved(name, 2e-5) + moved(name, -2e-5)
        ) / 12e-5
        assert score[name] == pytest.approx(slope, rel=1e-6, abs=1e-6), name


def test_nile_level_is_statsmodels(service):
    y = nile.load().data.volume.to_numpy(float, copy=True)
    y[20:40] = np.nan
    peer = UnobservedComponents(y, "llevel", use_exact_diffuse=True).smooth([15099, 1469.1])
    model = {
        "initial_state": "diffuse",
        "parameters": {"A": [[1]], "C": 1, "Q": 1469.1, "R": 15099},
    }
    expected = {
        "filter": (peer.filtered_state, peer.filtered_state_cov),
        "smooth": (peer.smoothed_state, peer.smoothed_state_cov),
    }
    for kind, (mean, variance) in expected.items():
        result = run(service, np.empty((100, 0)), y[:, None], model, kind)
        assert result["log_likelihood"] == pytest.approx(peer.llf, rel=1e-10)
        np.testing.assert_allclose(result["states"]["x[0]"]["mean"], mean[0], rtol=1e-7)
        np.testing.assert_allclose(result["states"]["x[0]"]["std"], variance[0, 0] ** 0.5, 1e-6)


@pytest.mark.parametrize("start", STARTS, ids=str)
def test_filter_of_a_fit_has_its_likelihood(local, start):
    rng = np.random.default_rng(4)
    u, y = record(rng, random_system(rng, 3, 1, 2), 400)
    spec = job(local, u, y, {"order": 3, "initial_state": start}, "em")
    fit = local.run(spec)
    fitted = {"type": "fitted", "job": local.last_job}
    again = local.run(spec | {"model": fitted, "method": {"type": "filter"}})
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)


def test_rank_one_noise_and_a_nearly_exact_sensor_stay_finite(local):
    rng = np.random.default_rng(5)
    system = random_system(rng, 4, 1, 1)
    system.Q, system.S, system.R = system.B @ system.B.T, 0 * system.S, np.array([[1e-10]])
    u, y = record(rng, system, 10_000)
    result = run(
        local, u, y, {"initial_state": "diffuse", "parameters": values_of(system)}, "smooth"
    )
    states = np.array([track.mean for track in result.states.values()])
    assert np.isfinite([track.std for track in result.states.values()]).all()
    np.testing.assert_allclose(system.C @ states, y.T, atol=1e-4)


def test_values_that_give_no_likelihood_are_refused(local):
    u, y = np.random.default_rng(0).normal(size=(2, 50, 1))
    values = {"A": [[0.5]], "B": 1, "C": 1, "Q": 1}
    with pytest.raises(SpecError, match=r"R\[0,0\] has no value"):
        run(local, u, y, {"parameters": values}, "filter")
    with pytest.raises(SpecError, match="negative eigenvalue"):
        run(local, u, y, {"parameters": values | {"R": 1, "S": 2}}, "filter")
    with pytest.raises(SpecError, match="shape of 1 states"):
        model = {"initial_state": {"covariance": [1, 2]}, "parameters": values | {"R": 1}}
        run(local, u, y, model, "filter")
    with pytest.raises(EstimationError, match="no variance"):
        run(local, u, y, {"initial_state": "zero", "parameters": values | {"R": 0}}, "smooth")
