"""Fits to measured frequency responses."""

import numpy as np
import pytest
import scipy.optimize
import scipy.signal
from pydantic import ValidationError

from core.errors import SpecError
from core.forms.frequency.blocks import Path
from core.local import Local
from core.schema.models.continuous import PROCESS, STATE_SPACE, TRANSFER_FUNCTION, Block
from tests import responses
from tests.responses import FUNCTION, RAO_GARNIER, data, noisy, ratio, response_of

W = np.geomspace(0.1, 100, 150)
G = ratio(*RAO_GARNIER, W)
FOURTH = FUNCTION | {"poles": 4, "zeros": 1}
TRUE = {"b0": 1600, "b1": -6400, "a0": 1600, "a1": 416, "a2": 408, "a3": 5}
LAGS = {"gain": 2, "tau1": 1, "tau2": 0.3, "dead_time": 0.4}
PROCESS_RESPONSE = ratio([2], [0.3, 1.3, 1], W, 0.4)


def fit(response, model=None, share=0.03, w=W, local=None, **job):
    local = local or Local()
    measured = noisy(np.random.default_rng(0), response, share * np.abs(response))
    return local.run(
        {"data": data(local, w, measured), **({"model": model} if model else {}), **job}
    )


def assert_near(result, truth):
    for name, value in truth.items():
        found = result.parameters[name]
        assert abs(found.value - value) < 4 * found.std < 0.2 * abs(value), name


def codes(result):
    return {warning.code for warning in result.warnings}


def found_response(result, w=W):
    return response_of(result.continuous.model_dump(), w)


@pytest.mark.parametrize(
    "block",
    [
        Block(TRANSFER_FUNCTION, 3, range(1), range(1), [0, 1, -1, -1, 2, 3, 4, 5]),
        Block(PROCESS, 4, range(1), range(1), [0, 1, -1, -1, 2, 3, 4, 5]),
        Block(STATE_SPACE, 2, range(1), range(1), [*range(9), -1]),
    ],
)
def test_derivatives_agree_with_differences(block):
    theta = np.random.default_rng(0).uniform(0.5, 1, max(block.places) + 1)
    path, steps = Path([block]), 1e-6 * np.eye(len(theta))
    slopes = path.with_slopes(theta, W, np.arange(len(theta)))[1]
    moved = [path.response(theta + step, W) - path.response(theta - step, W) for step in steps]
    np.testing.assert_allclose(slopes, np.divide(moved, 2e-6), rtol=1e-5, atol=1e-8)


def test_with_std_it_is_weighted_least_squares():
    local, std = Local(), np.hypot(0.05 * np.abs(G), 0.05)
    H = noisy(np.random.default_rng(1), G, std)
    result = local.run({"data": data(local, W, H, std), "model": FOURTH})

    def errors(x):
        return ((ratio(x[1::-1], [1, *x[:1:-1]], W) - H) / std).view(float)

    best = scipy.optimize.least_squares(errors, list(TRUE.values()), x_scale="jac", xtol=1e-14)
    stds = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal() * 2 * best.cost / (300 - 6))
    found = [result.parameters[name] for name in TRUE]
    assert (np.abs([one.value for one in found] - best.x) < 0.05 * stds).all()
    np.testing.assert_allclose([one.std for one in found], stds, rtol=0.01)
    assert result.verdict.level == "good"


def test_without_std_the_errors_are_about_those_of_the_true_weights():
    local, std = Local(), 0.03 * np.abs(G)
    H = noisy(np.random.default_rng(2), G, std)
    told, untold = (local.run({"data": data(local, W, H, s), "model": FOURTH}) for s in (std, None))
    for name in TRUE:
        assert untold.parameters[name].std == pytest.approx(told.parameters[name].std, rel=0.25)


def test_an_exact_response_gives_the_exact_model():
    result = fit(G, share=0)
    assert (result.model.poles, result.model.zeros, result.verdict.level) == (4, 1, "good")
    assert {k: result.parameters[k].value for k in TRUE} == pytest.approx(TRUE, rel=1e-7)


def test_data_alone_choose_a_process_with_its_dead_time():
    result = fit(PROCESS_RESPONSE)
    assert (result.model.type, result.verdict.level) == ("process", "good")
    assert_near(result, LAGS)
    assert result.equation.startswith("y/u = ") and "exp(-0.4" in result.equation


def test_an_integrator_is_found():
    result = fit(ratio([2], [0.5, 1, 0], W, 0.05))
    assert result.model.integrator is True
    assert_near(result, {"gain": 2, "tau1": 0.5, "dead_time": 0.05})


def test_a_dead_time_is_found_though_the_last_lines_are_turns_apart():
    model = FUNCTION | {"poles": 2, "zeros": 0, "dead_time": True}
    assert_near(fit(ratio([4], [1, 0.4, 4], W, 3.0), model), {"dead_time": 3, "a0": 4, "a1": 0.4})


def test_57_poles_at_gigahertz():
    rng, w = np.random.default_rng(3), np.linspace(3e9, 3e10, 500)
    response, poles = responses.resonances(rng, 28, w, damping=(0.003, 0.008))
    response += 4e9 / (1j * w + 1e10)
    result = fit(response, FUNCTION | {"poles": 57}, 1e-4, w)
    assert result.model.partial_fractions is True
    np.testing.assert_allclose(found_response(result, w)[:, 0, 0], response, atol=1e-3)
    names = [name for name in result.derived if name.endswith(".frequency")]
    found = sorted((result.derived[name].value, result.derived[name].std) for name in names)
    values, stds = np.transpose(found)
    assert (np.abs(values - np.sort([*np.abs(poles), 1e10])) < 4.5 * stds).all()
    assert np.median(stds / values) < 1e-5


def two_by_two(local):
    """Every pole has residues of rank one but the lag at -1, which both outputs have alone."""
    rng, mode, lag = np.random.default_rng(4), ratio([25], [1, 0.5, 25], W), ratio([1], [1, 1], W)
    S = mode[:, None, None] * np.outer([1, -2], [0.5, 1]) + lag[:, None, None] * np.eye(2)
    measured = {key: noisy(rng, one, 0.01) for key, one in responses.by_channel(S).items()}
    return S, data(local, W, measured)


@pytest.mark.parametrize(
    ("model", "states"), [(FUNCTION, 10), ({"type": "state_space", "continuous": True}, 4)]
)
def test_several_channels(model, states):
    S, given = two_by_two(local := Local())
    result = local.run({"data": given, "model": model})
    assert len(result.continuous.A) == states
    np.testing.assert_allclose(found_response(result), S, atol=0.02)
    gain = result.derived["gain[b2,a1]"]
    assert abs(gain.value + 1) < 4 * gain.std < 0.02
    for i, (real, imaginary) in enumerate(result.continuous.poles):
        if imaginary >= 0:
            assert result.derived[f"pole[{i}].time_constant"].value == pytest.approx(-1 / real)


def test_fixed_values_and_bounds_hold():
    parameters = {"gain": {"value": 2, "fixed": True}, "dead_time": {"max": 0.3999}}
    result = fit(PROCESS_RESPONSE, {"type": "process", "lags": 2, "parameters": parameters})
    assert result.parameters["gain"].fixed and result.parameters["dead_time"].value <= 0.3999
    assert_near(result, {"tau1": 1, "tau2": 0.3})


def test_a_fitted_model_lends_its_values():
    first = fit(PROCESS_RESPONSE, {"type": "process", "lags": 2}, local=(local := Local()))
    model = {"type": "fitted", "job": local.last_job, "parameters": {"tau2": {"fixed": True}}}
    second = fit(1.5 * PROCESS_RESPONSE, model, local=local)
    assert second.parameters["tau2"].value == first.parameters["tau2"].value
    assert_near(second, {"gain": 3, "tau1": 1})


def test_the_posterior_agrees_with_the_asymptotic_errors():
    model = {"type": "process", "lags": 2}
    point = fit(PROCESS_RESPONSE, model)
    drawn = fit(PROCESS_RESPONSE, model, method={"type": "mcmc", "sampler": "nuts", "draws": 250})
    for name in LAGS:
        one, other = point.parameters[name], drawn.parameters[name]
        assert abs(one.value - other.value) < 0.3 * one.std
        assert other.std == pytest.approx(one.std, rel=0.2)


def test_a_resumed_search_is_an_unbroken_one():
    first, second = (fit(G, FUNCTION, local=Local(resume=resume)) for resume in (False, True))
    assert first.parameters == second.parameters


def test_a_search_that_runs_out_of_time_says_so():
    result = fit(G, method={"type": "pe", "max_seconds": 1e-6})
    assert (result.termination, result.verdict.level) == ("max_seconds", "unusable")


UNSTABLE = ratio([2], [1, 2, -3], W)


@pytest.mark.parametrize(
    ("response", "model", "code", "level"),
    [
        (G, FUNCTION | {"poles": 2, "zeros": 1}, "residuals_not_white", "caution"),
        (G, FUNCTION | {"poles": 6, "zeros": 3}, "pole_zero_cancellation", "caution"),
        (G * (1 + 0.5 * (np.arange(150) == 20)), FOURTH, "outlier", "caution"),
        (ratio([1], [1, 3, 3, 1], W), {"type": "process", "lags": 3}, "close_lags", "caution"),
        (UNSTABLE, FUNCTION | {"poles": 2}, "unstable_response", "unusable"),
        (G.conj(), FUNCTION, "unstable_response", "unusable"),
        (noisy(np.random.default_rng(5), 0 * G, 1), FUNCTION, "no_input_effect", "unusable"),
    ],
)
def test_verdicts(response, model, code, level):
    result = fit(response, model)
    assert code in codes(result) and result.verdict.level == level
    assert max(real for real, _ in result.continuous.poles) < 0


def test_an_unstable_plant_is_fitted_if_that_is_allowed():
    assert_near(fit(UNSTABLE, FUNCTION | {"stable": False}), {"b0": 2, "a0": -3, "a1": 2})


def test_a_std_that_is_too_small_is_noticed_and_not_believed():
    local, H = Local(), noisy(np.random.default_rng(6), G, 0.2)
    result = local.run({"data": data(local, W, H, 0.02), "model": FOURTH})
    assert codes(result) == {"errors_exceed_std"}
    assert_near(result, TRUE)


def test_validation_shows_what_lies_beyond_the_lines():
    whole = data(local := Local(), W, noisy(np.random.default_rng(7), G, 0.01 * np.abs(G)))
    job = {"data": whole | {"rows": [0, 90]}, "validation": whole | {"rows": [100, 150]}}
    result = local.run(job | {"model": FUNCTION | {"poles": 2, "zeros": 1}})
    assert "validation_failed" in codes(result)
    assert local.run(job | {"data": whole, "model": FOURTH}).verdict.level == "good"


def test_every_notation_and_order_of_rows_gives_one_model():
    local, w = Local(), np.r_[0, W]
    H = noisy(np.random.default_rng(8), ratio(*RAO_GARNIER, w), 0.1)
    expected = local.run({"data": data(local, w, H), "model": FOURTH}).parameters
    order = np.random.default_rng(0).permutation(len(w))
    columns = {"f": w / (2 * np.pi), "size": abs(H), "dB": 20 * np.log10(abs(H))}
    columns |= {"angle": np.degrees(np.unwrap(np.angle(H))), "H.real": H.real, "H.imag": H.imag}
    dataset = local.upload({name: np.r_[x[order], np.nan] for name, x in columns.items()})
    polar = [{"magnitude": "size", "phase": "angle"}, {"decibels": "dB", "phase": "angle"}]
    for response in (*polar, {"complex": "H"}):
        part = {"dataset": dataset, "frequency": "f", "responses": [response]}
        halves = [part | {"rows": [0, 70]}, part | {"rows": [70, 152]}]
        found = local.run({"data": halves, "model": FOURTH}).parameters
        for name in TRUE:
            assert found[name].value == pytest.approx(expected[name].value, rel=1e-8)


@pytest.mark.parametrize("form", [False, True])
def test_the_fit_feeds_the_analyses(form):
    fit(G, FUNCTION | {"poles": 4, "partial_fractions": form}, 1e-5, local=(local := Local()))
    model, times = {"type": "fitted", "job": local.last_job}, 0.037 * np.arange(400)
    u = np.sign(np.sin(times))
    record = {"dataset": local.upload({"u": u}, sample_time=0.037), "inputs": ["u"]}
    result = local.run({"data": record, "model": model, "method": {"type": "simulate"}})
    y = scipy.signal.lsim(RAO_GARNIER, u, times, interp=False)[1]
    np.testing.assert_allclose(result.outputs["y"].value, y, atol=0.01)
    asked = {"type": "frequency_response", "frequencies": [2.0, 500.0]}
    curve = local.run({"model": model, "method": asked}).frequency_response.channels["y"]["u"]
    np.testing.assert_allclose(curve.magnitude.value, abs(ratio(*RAO_GARNIER, np.r_[2, 500])), 0.01)


RECTANGULAR = {"real": "re", "imaginary": "im"}


@pytest.mark.parametrize(
    ("part", "job", "words"),
    [
        ({"frequency": "omega"}, {}, "suggests another unit"),
        ({"frequency": "re"}, {}, "Negative frequencies"),
        ({"frequency": "freq"}, {}, "no column 'freq'"),
        ({"frequency": None}, {}, "need both"),
        ({"inputs": ["re"]}, {}, "is for records in time"),
        ({"rows": [0, 3]}, {"model": FOURTH}, "Too few lines"),
        ({"responses": [{"real": "re", "phase": "im"}]}, {}, "it has phase, real"),
        ({"responses": [{"magnitude": "re", "phase": "im"}]}, {}, "give it as `decibels`"),
        ({"responses": [RECTANGULAR | {"std": "im"}]}, {}, "standard deviation in row 0"),
        ({"responses": [RECTANGULAR, RECTANGULAR]}, {}, "twice"),
        (
            {"responses": [RECTANGULAR, RECTANGULAR | {"input": "v", "output": "z"}]},
            {},
            "no response from 'v' to 'y'",
        ),
        ({}, {"model": {"type": "arx", "na": 1, "nb": 1}}, "cannot be fitted to frequency"),
        ({}, {"method": {"type": "em"}}, "does not apply to frequency responses"),
        ({}, {"method": {"type": "pe", "loss": "huber"}}, "for records in time"),
        ({}, {"validation": {"dataset": "dataset-0", "outputs": ["re"]}}, "of one kind"),
    ],
)
def test_refusals(part, job, words):
    dataset = (local := Local()).upload({"f": W, "omega": W, "re": G.real, "im": G.imag})
    given = {"dataset": dataset, "frequency": "f", "responses": [RECTANGULAR]} | part
    with pytest.raises((SpecError, ValidationError), match=words):
        local.run({"data": given, **job})
