"""A step at the first row and a drifting output, over HTTP."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.plants import job


@pytest.mark.parametrize(
    "model", [{"type": "oe", "nb": 1, "nf": 1}, {"type": "state_space", "order": 1}]
)
def test_inputs_before_give_the_gain_of_a_step_at_the_first_row(service, model):
    y = -2 * np.expm1(-np.arange(100) / 15) + 0.01 * np.random.default_rng(0).normal(size=100)
    spec = job(service.upload({"u": np.ones(100), "y": y}), model)
    spec["data"]["inputs_before"] = {"u": 0}
    result = service.run(spec)
    assert result["derived"]["gain[y,u]"]["value"] == pytest.approx(2, abs=0.02)
    assert result["model"]["initial_state"] == "steady"
    assert "constant_channel" not in [warning["code"] for warning in result["warnings"]]


def test_a_drifting_output_is_fitted_and_predicted(service):
    rng = np.random.default_rng(2)
    u = np.repeat(rng.choice([-1.0, 1.0], 30), 20)
    noise = np.cumsum(0.03 * rng.normal(size=600)) + 0.05 * rng.normal(size=600)
    dataset = service.upload({"u": u, "y": lfilter([0, 0.2], [1, -0.9], u - u[0]) + noise})
    model = {"type": "bj", "nb": 1, "nf": 1, "nc": 1, "nd": 0, "integrate_noise": True}
    result = service.run(job(dataset, model | {"initial_state": "steady"}))
    gain = result["derived"]["gain[y,u]"]
    assert gain["value"] == pytest.approx(2, abs=3 * gain["std"])
    assert result["fit"]["estimation"]["y"]["simulation_rmse"] == pytest.approx(
        noise.std(), rel=0.1
    )
    given = {name: summary["value"] for name, summary in result["parameters"].items()}
    spec = job(dataset, model | {"parameters": given}) | {"method": {"type": "predict"}}
    std = service.run(spec)["outputs"]["y"]["std"]
    assert std[0] is None
    assert std[-1] ** 2 == pytest.approx(given["noise_variance"])
