"""Tuned controllers, against a grid of controllers on a grid of frequencies."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from core.errors import SpecError
from tests import loops
from tests.plants import codes, fit, job

W = np.geomspace(1e-3, 100, 4000)


def lags(local, gain, poles, dead_time, **method):
    """Tune gain exp(-dead_time s)/∏(s - pole), stated as equations with rows 0.01 apart."""
    drives = [f"{gain}*delay(u, {dead_time})", *(f"x{i}" for i in range(len(poles)))]
    states = {
        f"x{i}": {"initial": 0, "rate": f"{pole}*x{i} + {drives[i]}"}
        for i, pole in enumerate(poles)
    }
    model = {"type": "equations", "states": states, "outputs": {"y": drives[-1]}}
    dataset = local.upload({"u": [0, 1], "y": [0, 1]}, 0.01)
    return local.run(job(dataset, model, **{"type": "tune"} | method))


def loop_gain(G, kp, ti, td=0.0, filter=10.0):
    s = 1j * W
    return G * kp * (1 + 1 / (ti * s) + td * s / (1 + td * s / filter))


def is_stable(L, unstable_poles):
    """By Nyquist's criterion, for a loop with one integrator or two."""
    angle = np.unwrap(np.angle(1 + L))
    start = (angle[..., 0] + np.pi * unstable_poles + 1.25 * np.pi) % (2 * np.pi) - 1.25 * np.pi
    return (np.abs(start + angle[..., -1] - angle[..., 0] - np.pi * unstable_poles) < 1) & (
        start < 0
    )


@pytest.mark.parametrize(
    ("gain", "poles", "dead_time", "kind", "limit"),
    [
        (1, [-1, -1, -1], 0, "pi", 1.4),
        (-0.3, [-0.1], 1, "pi", 1.6),
        (1, [-1, -1, -1], 15, "pi", 2.0),
        (1, [0], 1, "pi", 2.0),
        (1, [0.15], 1, "pi", 2.0),
        (1, [-0.2, -1], 1, "pid", 1.6),
        (-2, [0, -1], 0.5, "pid", 1.6),
    ],
)
def test_no_controller_nearby_has_more_integral_gain(local, gain, poles, dead_time, kind, limit):
    result = lags(
        local, gain, poles, dead_time, controller=kind, require={"peak_sensitivity": limit}
    )
    G = gain * np.exp(-1j * W * dead_time) / np.polyval(np.poly(poles), 1j * W)
    found, unstable = result.controller, sum(pole > 0 for pole in poles)
    L = loop_gain(G, **found.model_dump())
    assert result.verdict.level == "good" and is_stable(L, unstable)
    assert np.abs(1 / (1 + L)).max() == pytest.approx(limit, rel=1e-3)
    assert result.peak_sensitivity.value == pytest.approx(limit, rel=1e-4)
    factors = np.geomspace(0.5, 2, 41 if kind == "pid" else 200)[:, None]
    for td in found.td * factors[::2] if kind == "pid" else [0.0]:
        L = loop_gain(G, found.kp * factors, found.ti * factors / 1.005, td)
        robust = np.abs(1 + L).min(axis=1) > 1 / limit
        assert not is_stable(L[robust], unstable).any()


def test_the_published_controller_of_three_equal_lags(local):
    """Åström, Panagopoulos and Hägglund (1998)."""
    found = lags(local, 1, [-1, -1, -1], 0, require={"peak_sensitivity": 1.4}).controller
    assert (found.kp, found.ti) == pytest.approx((0.633, 1.95), rel=0.01)


def test_the_closed_loop_is_that_of_python_control(local):
    result = lags(local, 1, [-0.2, -1], 1, controller="pid")
    found, curves, s = result.controller, result.closed_loop, control.tf("s")
    K = found.kp * (1 + 1 / (found.ti * s) + found.td * s / (1 + found.td * s / found.filter))
    G, time = control.tf(*control.pade(1, 8)) / (s + 0.2) / (s + 1), np.array(curves.time)
    even = np.linspace(0, time[-1], 2000)
    for band, system in (
        (curves.setpoint, control.feedback(G * K)),
        (curves.disturbance, control.feedback(G, K)),
        (curves.control, control.feedback(K, G)),
    ):
        expected = np.interp(time, even, control.step_response(system, even).outputs)
        later = time > 0.5
        assert np.abs(band.value - expected)[later].max() < 0.02 * np.abs(expected).max()
    assert curves.setpoint.value[-1] == pytest.approx(1, abs=0.01)


def noisy_step(rng, noise=0.1):
    u = 1.0 * (np.arange(150) >= 10)
    return {"u": u, "y": lfilter([0] * 5 + [-0.2], [1, -0.9], u) + noise * rng.normal(size=150)}


@pytest.mark.parametrize("method", [{"type": "pe"}, {"type": "mcmc", "draws": 1000}])
def test_margins_confirms_the_probability_and_a_stronger_controller_misses_it(local, method):
    model = {"type": "oe", "nb": 1, "nf": 1, "nk": 5, "initial_state": "steady"}
    fit(local, noisy_step(np.random.default_rng(0)), model, **method)
    fitted, require = {"type": "fitted", "job": local.last_job}, {"peak_sensitivity": 1.6}
    tuned = local.run({"model": fitted, "method": {"type": "tune", "probability": 0.9}})
    found, band = tuned.controller.model_dump(), tuned.closed_loop.disturbance
    assert found["kp"] < 0 and tuned.verdict.level == "good"
    assert (np.array(band.lower) <= band.value).all() and min(band.upper) > min(band.value)

    def chance(**changes):
        margins = {"type": "margins", "controller": found | changes, "require": require}
        return local.run({"model": fitted, "method": margins, "seed": 1}).probability_met

    assert 0.9 <= chance() == pytest.approx(tuned.probability_met, abs=0.01)
    for factor in (0.9, 0.97, 1.03, 1.1):
        assert chance(kp=factor * found["kp"], ti=factor * found["ti"] / 1.02) < 0.9


def test_where_no_controller_does_there_is_none(local):
    result = lags(local, 1, [1.5], 1)
    assert (result.controller, result.verdict.level) == (None, "unusable")
    assert "keeps the loop stable" in result.warnings[0].message
    assert "nearest has a peak sensitivity" in lags(local, 1, [0.5], 1).warnings[0].message
    model = {"type": "oe", "nb": 1, "nf": 1, "nk": 5, "initial_state": "steady"}
    model["parameters"] = {"f1": {"value": -0.9, "fixed": True}}
    fit(local, noisy_step(np.random.default_rng(0), noise=15), model)
    fitted = {"type": "fitted", "job": local.last_job}
    result = local.run({"model": fitted, "method": {"type": "tune", "probability": 0.999}})
    assert result.controller is None and "too uncertain" in result.warnings[0].message


def test_a_model_that_sets_no_limit_is_not_believed_beyond_its_data(local):
    result = lags(local, 1, [-1], 0)
    assert codes(result) == {"gain_unlimited"}
    found = result.controller
    assert abs(found.kp * (1 + 1 / (100j * found.ti)) / (100j + 1)) == pytest.approx(1, rel=0.01)


def test_requirements_that_allow_a_ringing_loop(local):
    result = lags(local, 1, [0], 1, require={"gain_margin": 2})
    assert codes(result) == {"fragile_loop"}
    for require in ({}, {"peak_sensitivity": 1}, {"gain_margin": 0.5}):
        with pytest.raises(SpecError, match=r"method\.require"):
            lags(local, 1, [0], 1, require=require)


def test_lags_that_the_data_hardly_tell_apart_are_drawn_within_their_bounds(local):
    plant = loops.Process(2.0, (60.0, 15.0), 12.3)
    dataset = local.upload(*loops.step_test(np.random.default_rng(0), plant))
    local.run(job(dataset, {"type": "process", "lags": 3}))
    fitted = {"type": "fitted", "job": local.last_job}
    result = local.run({"model": fitted, "method": {"type": "tune"}})
    assert 1.4 < loops.peak_sensitivity(plant, **result.controller.model_dump()) < 1.7
    assert 1 < result.gain_margin.interval[0] < result.gain_margin.value


def test_a_fit_to_a_frequency_response_is_tuned_in_s(local):
    plant, w = loops.Process(2e-3, (6e-4, 1e-4), 2e-4), np.geomspace(1e2, 3e4, 80)
    noise = np.random.default_rng(0).normal(0, 0.01, (80, 2)) @ [1, 1j]
    G = plant.response(w) * (1 + noise)
    dataset = local.upload({"w": w, "re": G.real, "im": G.imag})
    data = {"dataset": dataset, "frequency": "w", "frequency_unit": "rad/s"}
    data["responses"] = [{"input": "u", "output": "y", "real": "re", "imaginary": "im"}]
    model = {"type": "transfer_function", "poles": 2, "zeros": 0, "dead_time": True}
    local.run({"data": data, "model": model})
    fitted = {"type": "fitted", "job": local.last_job}
    result = local.run({"model": fitted, "method": {"type": "tune", "controller": "pid"}})
    assert 1.55 < loops.peak_sensitivity(plant, **result.controller.model_dump()) < 1.62
