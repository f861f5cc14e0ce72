"""A state-space model of a plant that starts at rest. The oracle is SciPy."""

import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.signal import lfilter

from core.errors import SpecError
from tests.plants import codes, job, values

FIRST = {"type": "state_space", "order": 1}
STEADY = FIRST | {"initial_state": "steady"}
NO_PROCESS_NOISE = {name: {"value": 0, "fixed": True} for name in "QS"}


def gain(result):
    found = result.derived["gain[y,u]"]
    return found.value, found.std


def step(t, gain, level, lag):
    return level - gain * np.expm1(-t / lag)


def step_job(local, model, **method):
    y = step(np.arange(100), 2, 7, 15) + 0.01 * np.random.default_rng(0).normal(size=100)
    spec = job(local.upload({"u": np.full(100, 4.0), "y": y}), model, **method)
    spec["data"]["inputs_before"] = {"u": 3}
    return spec | {"seed": 1}, curve_fit(step, np.arange(100), y, [2, 7, 15])


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (FIRST, {}),
        ({"type": "state_space"}, {}),
        (FIRST, {"focus": "simulation"}),
        (FIRST, {"type": "em"}),
        (FIRST | {"parameters": NO_PROCESS_NOISE}, {"type": "mcmc"}),
    ],
)
def test_a_step_at_the_first_row_gives_the_gain(local, model, method):
    spec, (best, covariance) = step_job(local, model, **method)
    result, error = local.run(spec), covariance[0, 0] ** 0.5
    assert (result.model.initial_state, len(result.poles)) == ("steady", 1)
    assert not any(name.startswith("x0") for name in result.parameters)
    assert gain(result)[0] == pytest.approx(best[0], abs=error)
    assert error / 2 < gain(result)[1] < 2 * error
    assert "constant_channel" not in codes(result)


def test_the_operating_point_must_be_the_rest(local):
    with pytest.raises(SpecError, match="inputs at rest"):
        local.run(step_job(local, STEADY | {"offset": False})[0])


@pytest.mark.parametrize("pole", [0.9, 1.0])
def test_experiments_rest_at_their_own_levels(local, pole):
    rng, data = np.random.default_rng(4), []
    for rest, level, size in ((2.0, 10.0, 1.0), (2.0 if pole == 1 else 6.0, 18.0, -0.5)):
        change = size * ((np.arange(150) >= 5) & (np.arange(150) < 90))
        y = level + lfilter([0, 0.2], [1, -pole], change) + 0.02 * rng.normal(size=150)
        data.append(job(local.upload({"u": rest + change, "y": y}), STEADY)["data"])
    result = local.run({"data": data, "model": STEADY, "method": {"type": "pe"}})
    a, b, c = values(result, "A[0,0]", "B[0,0]", "C[0,0]")
    assert (a, b * c) == pytest.approx((pole, 0.2), abs=3e-3)
    assert result.fit.estimation["y"].simulation_rmse < 0.025


def test_a_simulation_of_new_data_rests_only_if_they_say_so(local):
    fitted = local.run(step_job(local, FIRST)[0])
    t, (size, _) = np.arange(40), gain(fitted)
    lag, level = -1 / np.log(fitted.poles[0][0]), values(fitted, "offset")[0]
    model = {"type": "fitted", "job": local.last_job}
    spec = job(local.upload({"u": np.full(40, 6.0)}), model, outputs=())
    spec["method"] = {"type": "simulate"}
    assert local.run(spec).outputs["y"].value == pytest.approx(step(t, 3 * size, level, lag))
    spec["data"]["inputs_before"] = {"u": 5}
    expected = step(t, size, level + 2 * size, lag)
    assert local.run(spec).outputs["y"].value == pytest.approx(expected)
