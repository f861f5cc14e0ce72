"""`nk` on a state-space model."""

import control
import numpy as np
import pytest
from scipy.signal import dlsim

from core.errors import SpecError
from tests.plants import codes, fit, job

A, B = np.array([[0.8, 0.2], [-0.2, 0.7]]), np.array([[1.0, 0.0], [0.5, -1.0]])
C, D = np.array([[1.0, 0.0], [0.5, 1.0]]), np.array([[0.0, 0.6], [0.0, -0.3]])
MODEL = {"type": "state_space", "order": 2, "nk": [150, 0]}
Z = np.exp(0.3j)


def record(early=300):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(800 + early, 2))
    u[0] = 0
    shifted = np.column_stack([np.r_[np.zeros(149), u[:-149, 0]], u[:, 1]])
    y = dlsim((A, B, C, D, 1), shifted)[1] + 0.05 * rng.normal(size=u.shape)
    return dict(zip("uvyz", np.hstack([u + 2, y - 1])[early:].T, strict=True))


def response(result):
    s = result.system
    return control.ss(s.A, s.B, s.C, s.D, 1)(Z)


TRUTH = control.ss(A, B, C, D, 1)(Z) * [Z**-149, 1]


@pytest.mark.parametrize(
    ("more", "method"),
    [
        ({}, {}),
        ({}, {"type": "em"}),
        ({}, {"focus": "simulation"}),
        ({"order": "auto"}, {}),
        ({"initial_state": "steady"}, {}),
        ({"initial_state": "zero", "parameters": {"input_offset": 2}}, {}),
        ({}, {"type": "mcmc", "sampler": "gibbs", "draws": 100, "chains": 2}),
    ],
)
def test_the_plant_is_found_with_its_delay(local, more, method):
    columns = record(0 if "initial_state" in more else 300)
    result = fit(local, columns, MODEL | more, "yz", **method)
    np.testing.assert_allclose(response(result), TRUTH, atol=0.04)
    assert result.model.order == 2 and result.model.nk == [150, 0]
    assert result.parameters["D[0,0]"].fixed and not result.parameters["D[0,1]"].fixed
    assert result.fit.estimation["z"].simulation_rmse == pytest.approx(0.05, 0.1)
    assert method.get("type") == "mcmc" or not codes(result)


def test_it_is_the_model_of_the_shifted_record(local):
    columns = record()
    shifted = {name: x[:-149] if name == "u" else x[149:] for name, x in columns.items()}
    plain = fit(local, shifted, MODEL | {"nk": [1, 0]}, "yz")
    smoothed = local.run(job(local.upload(shifted), fitted(local), "uv", "yz", type="smooth"))
    result = fit(local, columns, MODEL, "yz")
    model, dataset, s = fitted(local), local.upload(columns), result.system
    assert result.log_likelihood / 800 == pytest.approx(plain.log_likelihood / 651, 1e-5)
    ours = local.run(job(dataset, model, "uv", "yz", type="smooth"))
    assert ours.log_likelihood == pytest.approx(smoothed.log_likelihood, 1e-5)
    for track in ours.states.values():
        assert np.isnan(track.mean).tolist() == [True] * 149 + [False] * 651
    u = np.array([columns["u"], columns["v"]]) - np.c_[s.input_offset]
    y = control.forced_response(control.ss(s.A, s.B, s.C, s.D, 1), U=u, X0=s.initial_state).outputs
    own = local.run(job(dataset, model, "uv", "yz", type="simulate")).outputs["z"].value
    np.testing.assert_allclose(own[149:], y[1, 149:] + s.output_offset[1], atol=1e-5)


def fitted(local):
    return {"type": "fitted", "job": local.last_job}


@pytest.mark.parametrize(
    ("fields", "steps"),
    [
        ({}, [0, 1, 1.5, 1.75, 1.875]),
        ({"nk": 3}, [0, 0, 0, 1, 1.5]),
        ({"nk": 0}, [2, 3, 3.5, 3.75, 3.875]),
        ({"feedthrough": True}, [2, 3, 3.5, 3.75, 3.875]),
        ({"nk": 3, "feedthrough": True}, [0, 0, 0, 2, 3]),
    ],
)
def test_nk_is_the_first_row_of_the_response(local, fields, steps):
    values = {"A": 0.5, "B": 1, "C": 1} | ({"D": 2} if 2 in steps else {})
    model = {"type": "state_space", "order": 1, "parameters": values} | fields
    curve = local.run({"model": model, "method": {"type": "step_response", "steps": 5}})
    assert curve.step_response.channels["y"]["u"].value == pytest.approx(steps)
    data = {"dataset": local.upload({"u": np.ones(5)}), "inputs": ["u"]}
    run = local.run({"model": model, "data": data, "method": {"type": "simulate"}})
    assert run.outputs["y"].value == pytest.approx(steps)


@pytest.mark.parametrize("fields", [{"nk": [1]}, {"nk": 800}, {"type": "bilinear"}])
def test_refusals(local, fields):
    with pytest.raises(SpecError) as caught:
        fit(local, record(), MODEL | fields, "yz")
    assert caught.value.field == "model.nk"
