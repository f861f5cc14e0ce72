"""Responses, likelihoods and exports, against answers reached another way."""

import numpy as np
import pytest
from scipy import signal, stats

from core.errors import SpecError
from core.schema.job import JobSpec
from tests.continuous.plants import WHITE, data, lagged, response, switching

PROCESS = {"type": "process"}
MODELS = [
    (PROCESS, {"gain": 2, "tau1": 9, "tau2": 0.02, "dead_time": 3.3}, [2], [0.18, 9.02, 1]),
    (
        PROCESS,
        {"gain": -2, "omega": 0.5, "zeta": 0.2, "tau1": 4, "tau_zero": -3, "dead_time": 0.4},
        [6, -2],
        np.convolve([4, 0.8, 1], [4, 1]),
    ),
    (
        {"type": "transfer_function", "dead_time": True},
        {"b0": 1, "b1": 0, "b2": 3, "b3": 1, "b4": 2, "a0": 2, "a1": 5, "a2": 9, "a3": 3}
        | {"dead_time": 1.7},
        [2, 1, 3, 0, 1],
        [1, 3, 9, 5, 2],
    ),
    (
        {"type": "state_space", "continuous": True},
        {"A": [[0, 1], [-4, -0.5]], "B": [[0], [3]], "C": [[1, 0]]},
        [3],
        [1, 0.5, 4],
    ),
]


@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize(("model", "values", "top", "bottom"), MODELS)
def test_a_stated_model_simulates_exactly_at_any_times(local, model, values, top, bottom, even):
    rng = np.random.default_rng(0)
    t = 0.5 * np.arange(120) if even else np.r_[0, rng.exponential(0.5, 119).cumsum()]
    u = np.r_[0, np.repeat(rng.normal(size=17), 7)]
    job = {"model": model | {"parameters": values}, "method": {"type": "simulate"}}
    result = local.run(job | {"data": data(local, {"t": t, "u": u})})
    expected = response(t, u, top, bottom, values.get("dead_time", 0))
    assert result.outputs["y"].value == pytest.approx(expected, abs=1e-9)
    if even:
        matrices = (*(np.array(getattr(result.system, name)) for name in "ABCD"), 0.5)
        sampled = signal.dlsim(matrices, u, x0=result.system.initial_state)[1][:, 0]
        assert sampled == pytest.approx(expected, abs=1e-8)


def test_an_integrator_ramps_after_its_dead_time(local):
    t = np.arange(30.0)
    model = PROCESS | {"integrator": True, "parameters": {"gain": 0.5, "dead_time": 2.25}}
    job = {"model": model, "method": {"type": "simulate"}}
    result = local.run(job | {"data": data(local, {"u": 1.0 * (t >= 4)})})
    assert result.outputs["y"].value == pytest.approx(0.5 * np.maximum(t - 6.25, 0))


@pytest.mark.parametrize("drift", [0.0, 0.3])
def test_the_likelihood_is_that_of_the_noise_at_its_own_times(local, drift):
    rng = np.random.default_rng(1)
    t = np.r_[0, rng.choice([0.3, 1.0, 1.0, 1.0, 4.0], 79).cumsum()]
    u = 1.0 * (t > 10)
    noise = 0.2 * rng.standard_normal(80)
    noise[[5, 40, 41]] = np.nan
    values = {"gain": 2, "tau1": 8, "dead_time": 1.5, "noise_variance": 0.05, "noise_share": 0.6}
    values |= {"noise_time": 5} | ({"drift_share": drift} if drift else {"offset": 0})
    fixed = {name: {"value": value, "fixed": True} for name, value in values.items()}
    model = PROCESS | {"lags": 1, "initial_state": "steady", "integrate_noise": bool(drift)}
    columns = {"t": t, "u": u, "y": lagged(t, u, 2, [8], 1.5) + noise}
    result = local.run({"data": data(local, columns), "model": model | {"parameters": fixed}})
    a, k = np.exp(-1 / 5), 0.6 * (1 - drift)
    t, noise = t[~np.isnan(noise)], noise[~np.isnan(noise)]
    stationary = k + a * k * drift / (1 - a) + (a * k) ** 2 / (1 - a * a)
    covariance = stationary * a ** np.abs(t - t[:, None]) + (1 - k - drift) * np.eye(77)
    covariance += drift**2 * np.minimum(t, t[:, None])
    taken = np.diff(np.eye(77), axis=0) if drift else np.eye(77)
    law = stats.multivariate_normal(cov=0.05 * taken @ covariance @ taken.T)
    assert result.log_likelihood == pytest.approx(law.logpdf(taken @ noise) * 77 / len(taken))


def test_predictions_are_those_of_the_innovations_form_that_the_noise_is_stated_in(local):
    rng, t = np.random.default_rng(2), np.arange(600.0)
    u, e, a = switching(rng, 600, 20), 0.1 * rng.standard_normal(600), np.exp(-1 / 5)
    noise = e + signal.lfilter([0, a * 0.42], [1, -a], e) + signal.lfilter([0, 0.3], [1, -1], e)
    y = lagged(t, u, 2, [8], 1.5) + noise
    values = {"gain": 2, "tau1": 8, "dead_time": 1.5, "noise_variance": 0.01}
    values |= {"noise_share": 0.6, "noise_time": 5, "drift_share": 0.3}
    job = {"data": data(local, {"u": u, "y": y}), "model": PROCESS | {"parameters": values}}
    one, two = (local.run(job | {"method": {"type": "predict", "horizon": k}}) for k in (1, 2))
    assert (y - one.outputs["y"].value)[300:] == pytest.approx(e[300:], abs=1e-6)
    gain = a * 0.42 + 0.3
    assert (y - two.outputs["y"].value)[300:] == pytest.approx(e[300:] + gain * e[299:-1], abs=1e-6)
    assert two.outputs["y"].std[-1] == pytest.approx(0.1 * np.hypot(1, gain))


@pytest.mark.parametrize("dead_time", [False, True])
def test_the_discrete_system_of_a_fit_gives_its_simulation(local, dead_time):
    rng, t = np.random.default_rng(3), np.arange(400.0)
    u = switching(rng, 400, 15)
    y = 7 + lagged(t, u, 2, [12, 4], 2.6 * dead_time) + 0.05 * rng.standard_normal(400)
    model = PROCESS | WHITE | {"lags": 2, "dead_time": dead_time}
    result = local.run({"data": data(local, {"u": u[100:], "y": y[100:]}), "model": model})
    system, plot = result.system, result.plots.estimation["y"]
    matrices = (*(np.array(getattr(system, name)) for name in "ABCD"), 1.0)
    found = signal.dlsim(matrices, u[100:] - system.input_offset, x0=system.initial_state)[1]
    assert found[3:, 0] + system.output_offset == pytest.approx(plot.simulated[3:], abs=1e-3)


@pytest.mark.parametrize(
    ("model", "field", "words"),
    [
        (PROCESS | {"lags": 1, "underdamped": True}, "model.lags", "two lags"),
        (PROCESS | {"lags": 0}, "model.lags", "no pole"),
        (PROCESS | {"lags": {"y,v": 1}}, "model.lags", "no channel 'y,v'"),
        (PROCESS | {"parameters": {"dead_time": 500}}, "model.parameters.dead_time", "record"),
        (PROCESS | {"parameters": {"tau1": 0}}, "model.parameters.tau1", "is 0"),
        (
            PROCESS | {"parameters": {"tau1": {"max": 2}, "tau2": {"min": 3}}},
            "model.parameters.tau2",
            "longest lag",
        ),
        ({"type": "transfer_function", "poles": 1, "zeros": 2}, "model.zeros", "not proper"),
        (
            {"type": "state_space", "continuous": True, "parameters": {"Q": 1}},
            "model.parameters.Q",
            "at the outputs",
        ),
    ],
)
def test_a_refusal_names_its_field_and_cause(local, model, field, words):
    columns = {"u": np.arange(50.0) // 10, "y": np.sin(np.arange(50.0))}
    with pytest.raises(SpecError, match=words) as refusal:
        local.run({"data": data(local, columns), "model": model})
    assert refusal.value.field == field


def test_only_a_linear_state_space_model_is_continuous():
    for model in ({"type": "bilinear", "continuous": True}, {"type": "state_space", **WHITE}):
        with pytest.raises(ValueError, match="continuous"):
            JobSpec.model_validate({"model": model})
