"""The verdict: no green light on a wrong model, and no alarm on a sound experiment."""

import numpy as np
import pytest
from scipy.signal import lfilter

from core.reports.verdict import verdict

OE = {"type": "oe", "nb": 1, "nf": 1}
BJ = {"type": "bj", "nb": 1, "nf": 1, "nc": 1, "nd": 1}
ARX = {"type": "arx", "na": 1, "nb": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def lag(u, pole=0.9, gain=2.0):
    return lfilter([0, gain * (1 - pole)], [1, -pole], u)


def steps(rng, rows=1000, hold=20):
    return np.cumprod(np.where(rng.random(rows) < 1 / hold, -1.0, 1.0))


def noise(rng, size, rows=1000, pole=0.0):
    return lfilter([1], [1, -pole], size * rng.standard_normal(rows))


def data(local, y, **inputs):
    return {"dataset": local.upload(inputs | {"y": y}), "inputs": list(inputs), "outputs": ["y"]}


def fit(local, u, y, model=OE, validation=None, **method):
    job = {"data": data(local, y, u=u), "model": model, "method": {"type": "pe", **method}}
    if validation:
        job["validation"] = data(local, validation[1], u=validation[0])
    return local.run(job)


def analyse(local, method, **more):
    return local.run({"model": {"type": "fitted", "job": local.last_job}, "method": method, **more})


def judged(result):
    return result.verdict.level, {warning.code for warning in result.warnings}


def is_unusable(result, code):
    return result.verdict.level == "unusable" and code in judged(result)[1]


def gain(result):
    return result.derived["gain[y,u]"].value


GOOD = "good", set()


def loop(rng, moves, rows=1500):
    """A PI controller that acts in the row it measures, against a wandering load."""
    load = np.cumsum(noise(rng, 0.01, rows)) + noise(rng, 0.02, rows)
    top = np.array([1.0, -0.9])
    closed = np.convolve([1, -0.9], [1, -1]) + np.convolve([0, 0.2], top)
    u = lfilter(np.convolve([1, -0.9], top), closed, moves * steps(rng, rows, 50) - load)
    return u, lag(u) + load


def test_the_worst_warning_decides_and_an_unknown_one_is_not_good():
    assert verdict([], True).level == verdict([], None).level == "good"
    assert verdict(["new_code"], True).level == verdict(["outlier"], True).level == "caution"
    assert verdict(["outlier", "clipped_output"], True).level == "unusable"
    assert verdict([], False).level == verdict([], None, verdict([], False)).level == "unusable"


@pytest.mark.parametrize("stored_earlier", [False, True])
def test_an_analysis_is_no_better_than_its_fit(local, rng, stored_earlier):
    y = lag(lag(u := steps(rng))) + noise(rng, 0.1)
    first = fit(local, u, y, BJ, max_iterations=1)
    assert is_unusable(first, "not_converged") and first.source is None
    if stored_earlier:
        first.verdict = None
    source, result = local.last_job, analyse(local, {"type": "step_response"})
    assert is_unusable(result, "not_converged") and result.source == source


@pytest.mark.parametrize("pole", [0, 0.9, 0.99])
@pytest.mark.parametrize("model", [OE, BJ, {"type": "armax", "nk": "auto"}])
def test_an_output_that_is_noise_is_unusable(local, rng, model, pole):
    result = fit(local, steps(rng), noise(rng, 1, pole=pole), model)
    assert is_unusable(result, "no_input_effect")


def test_a_large_drift_spoils_only_the_simulation_fit(local, rng):
    u = steps(rng, 3000)
    y = (
        lag(u)
        + np.cumsum(noise(rng, 0.3, 3000))
        + noise(rng, 0.2, 3000)
        + 30 * (np.arange(3000) / 3000)
    )
    model = OE | {"type": "bj", "nc": 1, "nd": 0, "integrate_noise": True}
    result = fit(local, u[:2000], y[:2000], model, (u[2000:], y[2000:]))
    assert result.fit.estimation["y"].simulation < 30
    assert judged(result) == GOOD and gain(result) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("later", ["noise", "shifted", "at rest"])
def test_validation_fails_unless_there_is_nothing_to_explain(local, rng, later):
    u, v = steps(rng), steps(rng) * (later != "at rest")
    other = {"noise": 0, "shifted": lag(v) + 1.8, "at rest": 0}[later] + noise(rng, 0.1)
    result = fit(local, u, lag(u) + noise(rng, 0.1), OE, (v, other))
    assert result.fit.validation["y"].simulation < 5
    assert (
        judged(result) == GOOD if later == "at rest" else is_unusable(result, "validation_failed")
    )


@pytest.mark.parametrize("method", [{"type": "predict", "horizon": 5}, {"type": "simulate"}])
@pytest.mark.parametrize(("factor", "level"), [(1, "good"), (1.3, "caution"), (-1, "unusable")])
def test_a_model_says_when_it_no_longer_fits(local, rng, method, factor, level):
    u, v = steps(rng), steps(rng)
    fit(local, u, lag(u) + noise(rng, 0.1))
    later = data(local, factor * lag(v) + noise(rng, 0.1), u=v)
    assert analyse(local, method, data=later).verdict.level == level


@pytest.mark.parametrize(
    "model", [BJ, ARX | {"nb": 2, "nk": 0}, {"type": "state_space", "order": 2}]
)
def test_a_loop_that_nothing_excites_is_unusable(local, rng, model):
    u, y = loop(rng, 0)
    assert is_unusable(fit(local, u.round(4), y.round(4), model), "unexcited_loop")


def test_a_coarse_log_of_such_a_loop_is_not_good(local, rng):
    u, y = loop(rng, 0)
    model = {"type": "armax", "na": 1, "nb": 2, "nc": 1, "nk": 0}
    assert "feedback" in judged(fit(local, u.round(2), y.round(2), model))[1]


@pytest.mark.parametrize("moves", [0.05, 0.2, 1])
def test_a_loop_with_set_point_moves_is_a_sound_experiment(local, rng, moves):
    result = fit(local, *loop(rng, moves), BJ)
    assert judged(result) == GOOD and gain(result) == pytest.approx(2, rel=0.15)


def test_a_loop_needs_a_delay_and_a_noise_model(local, rng):
    u, y = loop(rng, 0.05)
    assert is_unusable(fit(local, u, y, BJ | {"nb": 2, "nk": 0}), "controller_fitted")
    assert "feedback" in judged(fit(local, u, y, OE))[1]


@pytest.mark.parametrize("direct", [1, -1])
def test_feedthrough_is_not_taken_for_feedback(local, rng, direct):
    u = noise(rng, 1, pole=0.5)
    y = lag(u) + direct * u + noise(rng, 0.01)
    assert judged(fit(local, u, y, OE | {"nb": 2, "nk": 0})) == GOOD
    missed = fit(local, u, y, {"type": "armax", "na": 2, "nb": 2, "nc": 2})
    assert any("feedthrough" in warning.message for warning in missed.warnings)


def test_a_past_output_may_be_an_input(local, rng):
    u = rng.standard_normal(1000)
    y = lfilter([1], [1, -0.8], np.r_[0, u[:-1]] + noise(rng, 0.1))
    columns, model = data(local, y, u=u, last=np.r_[0, y[:-1]]), ARX | {"na": 0, "nk": [1, 0]}
    assert judged(local.run({"data": columns, "model": model, "method": {"type": "pe"}})) == GOOD


def test_real_open_loop_records_show_no_feedback(local, records):
    _, coolant, concentration, _ = np.loadtxt(records / "daisy_cstr.dat").T
    result = fit(local, coolant, concentration, OE | {"nb": 2, "nf": 2})
    assert not judged(result)[1] & {"feedback", "controller_fitted", "unexcited_loop"}


@pytest.mark.parametrize("nb", [[1, 1], [1, 0]])
@pytest.mark.parametrize(("own", "level"), [(0.002, "unusable"), (0.5, "good")])
def test_inputs_must_move_apart(local, rng, nb, own, level):
    u = steps(rng)
    v = 0.8 * u + own * steps(rng)
    columns = data(local, lag(u - 0.5 * nb[1] * v) + noise(rng, 0.2), u=u, v=v)
    result = local.run(
        {"data": columns, "model": OE | {"nb": nb, "nf": nb}, "method": {"type": "pe"}}
    )
    assert judged(result) == (GOOD if level == "good" else ("unusable", {"collinear_inputs"}))


def test_a_clipped_sensor_is_named_and_the_advice_finds_the_gain(local, rng):
    y = np.minimum(lag(u := steps(rng)) + noise(rng, 0.05), 1.0)
    assert is_unusable(fit(local, u, y), "clipped_output")
    mended = fit(local, u, np.where(y < 1, y, np.nan))
    assert judged(mended) == GOOD and gain(mended) == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(("grain", "size"), [(0.25, 0.0), (0.25, 0.05), (0.001, 0.0)])
def test_a_coarse_sensor_on_a_plant_that_rests_is_good(local, rng, grain, size):
    y = lag(u := steps(rng, 20_000, 80)) + noise(rng, size, 20_000)
    assert judged(fit(local, u, np.round(y / grain) * grain)) == GOOD


def test_a_flaw_too_small_to_matter_fails_no_test(local, rng):
    u = steps(rng, 50_000)
    result = fit(local, u, lag(lfilter([0.95, 0.05], [1], u)) + noise(rng, 0.05, 50_000, 0.05))
    assert result.residuals["y"].whiteness.p_value < 1e-6
    assert judged(result) == GOOD and gain(result) == pytest.approx(2, rel=0.005)


@pytest.mark.parametrize(("pole", "level"), [(0.97, "good"), (0.998, "unusable"), (1, "good")])
def test_a_step_test_must_settle_unless_the_plant_integrates(local, rng, pole, level):
    u = (np.arange(200) >= 40) * 1.0
    y = lfilter([0, 1], [1, -pole], u)
    result = fit(local, u, y / y.max() + noise(rng, 0.02, 200), OE | {"initial_state": "steady"})
    assert judged(result) == (GOOD if level == "good" else ("unusable", {"test_too_short"}))


def test_a_wide_interval_is_not_good(local, rng):
    u = rng.standard_normal(300)
    result = fit(local, u, lag(u, 0.97) + noise(rng, 0.35, 300))
    assert "uncertain_gain" in judged(result)[1]


def test_a_step_at_the_first_row_is_advised_of_inputs_before(local, rng):
    u = np.ones(100)
    job = {
        "data": data(local, lag(u) + noise(rng, 0.01, 100), u=u),
        "model": OE,
        "method": {"type": "pe"},
    }
    blind = local.run(job)
    assert is_unusable(blind, "constant_channel") and "inputs_before" in blind.warnings[-1].message
    job["data"]["inputs_before"] = {"u": 0}
    result = local.run(job)
    assert judged(result) == GOOD and gain(result) == pytest.approx(2, rel=0.01)


def test_a_constant_dose_is_no_fault_in_equations(local, rng):
    y = lag(u := np.ones(100)) + noise(rng, 0.01, 100)
    model = {
        "type": "equations",
        "states": {"x": {"next": "a*x + b*u", "initial": 0}},
        "outputs": {"y": "normal(x, s)"},
        "parameters": {"a": {"value": 0.8}, "b": {"value": 0.1}, "s": {"value": 0.1, "min": 0}},
    }
    assert judged(fit(local, u, y, model)) == GOOD


def test_many_lines_in_a_narrow_band_are_not_weak_excitation(local, rng):
    angles = np.outer(np.arange(8000), np.arange(1, 100)) * 2 * np.pi / 4000
    u = np.sin(angles + rng.uniform(0, 2 * np.pi, 99)).sum(axis=1)
    result = fit(local, u, lag(u) + noise(rng, 0.1, 8000), {"type": "arx", "na": 10, "nb": 10})
    assert "weak_excitation" not in judged(result)[1]


@pytest.mark.parametrize("place", ["input", "output", "nowhere"])
def test_a_curve_is_found_where_it_is(local, rng, place):
    u = np.repeat(rng.uniform(-1, 1, 100), 10)
    z = lag(u + 0.5 * u**2 * (place == "input"))
    result = fit(local, u, z + 0.3 * z**2 * (place == "output") + noise(rng, 0.05, pole=0.7), BJ)
    said = [warning.message for warning in result.warnings if warning.code == "nonlinear"]
    assert judged(result) == GOOD if place == "nowhere" else f"at the {place}" in said[0]
