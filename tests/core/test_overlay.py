"""The data's own response beside a model's, and the warning of a resonance that the model
misses."""

import re

import numpy as np
import pytest
from scipy.signal import freqz, lfilter

from tests import spectra
from tests.plants import codes, fit, poles, random_plant

LAG = {"type": "oe", "nb": 1, "nf": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def inside(result, truth):
    points = result.plots.spectrum["y"]["u0"]
    size = np.abs(truth(np.array(points.frequencies))[:, 0])
    return (points.magnitude.lower <= size) & (size <= points.magnitude.upper)


@pytest.mark.parametrize("delay", [0, 150])
def test_a_missed_resonance_shows_and_the_advice_finds_it(local, rng, delay):
    angle, lag = 1.2, (np.array([0, 0.1]), np.array([1, -0.9]))
    b, a = spectra.mode(angle, 0.005)
    top, bottom = spectra.added(lag, (0.25 * b, a))
    made = spectra.measured(
        rng, [(np.r_[np.zeros(delay), top], bottom)], rng.standard_normal(6000), 4000, 0.4
    )
    job, model = {"data": made.data(local)}, LAG | {"nk": delay + 1}
    result = local.run(job | {"model": model})
    (warning,) = (w for w in result.warnings if w.code == "missed_resonance")
    assert float(re.search(r"at (\S+) radians", warning.message)[1]) == pytest.approx(
        angle, abs=0.006
    )
    assert result.verdict.level == "caution" and "resonance" in result.verdict.summary
    points = result.plots.spectrum["y"]["u0"]
    near = np.abs(np.array(points.frequencies) - angle) < 0.02
    assert np.array(points.magnitude.lower)[near].max() > 2 * abs(freqz(*lag, [angle])[1][0])
    better = local.run(job | {"model": model | {"nb": 3, "nf": 3}})
    assert better.verdict.level == "good"
    assert np.angle(poles(better)).max() == pytest.approx(angle, abs=0.003)


def test_right_models_raise_no_alarm(local, rng):
    for kind in ("oe", "armax", "bj") * 8:
        plant = random_plant(rng, kind)
        assert "missed_resonance" not in codes(fit(local, plant.columns, plant.model))


def test_the_harmonics_of_a_mild_distortion_are_no_resonance(local, rng):
    for period in (40, 100, 250):
        u = np.sign(np.sin(2 * np.pi * (np.arange(2000) + 0.5) / period))
        x = lfilter([0, 0.05], [1, -0.95], u)
        y = x + 0.05 * x**3 + rng.normal(0, 0.002, 2000)
        assert "missed_resonance" not in codes(fit(local, {"u": u, "y": y}, LAG))


def test_a_tone_in_the_noise_is_no_resonance(local, rng):
    u = rng.standard_normal(2000)
    y = lfilter([0, 0.1], [1, -0.9], u) + 0.3 * np.sin(np.arange(2000)) + rng.normal(0, 0.01, 2000)
    assert "missed_resonance" not in codes(fit(local, {"u": u, "y": y}, LAG))


@pytest.mark.parametrize(
    "make", [spectra.process, spectra.drift, spectra.lost_rows, spectra.experiments]
)
def test_the_points_follow_the_plant_and_not_the_model(local, rng, make):
    made = make(rng)
    result = local.run({"data": made.data(local), "model": {"type": "arx", "na": 1, "nb": 1}})
    points, curves = result.plots.spectrum["y"]["u0"], result.plots.frequency_response
    model = np.interp(
        points.frequencies, curves.frequencies, curves.channels["y"]["u0"].magnitude.value
    )
    truth = np.abs(made.response(np.array(points.frequencies))[:, 0])
    errors = [np.abs(size - truth).mean() for size in (points.magnitude.value, model)]
    assert len(truth) > 5 and errors[0] < errors[1] / 1.5


def test_the_points_of_a_closed_loop_are_not_the_controllers(local, rng):
    made = spectra.closed_loop(rng)
    top, bottom = made.plants[0]
    delay, order = int(np.flatnonzero(top)[0]), len(bottom) - 1
    model = {"type": "bj", "nb": order, "nf": order, "nk": delay, "nc": 0, "nd": 1}
    result = local.run({"data": made.data(local), "model": model})
    assert "missed_resonance" not in codes(result)
    assert len(held := inside(result, made.response)) > 3 and held.mean() > 0.8


def test_a_long_record_is_judged_where_its_input_moves(local, rng):
    u = np.r_[np.zeros(70_000), rng.standard_normal(30_000)]
    made = spectra.measured(rng, [([0, 0.1], [1, -0.9])], u, len(u))
    result = local.run({"data": made.data(local), "model": LAG})
    assert len(held := inside(result, made.response)) > 25 and held.mean() > 0.8
