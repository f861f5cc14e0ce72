"""Margins against closed-loop poles, which python-control's own margins sometimes miss."""

import control
import numpy as np
import pytest
from pydantic import ValidationError

from core.errors import SpecError
from core.systems.margins import margins
from tests.plants import BJ, box_jenkins, codes, fit, job, stable_polynomial

PI_CONTROL = {"numerator": [2, -1.9], "denominator": [1, -1]}


def stated(top, bottom):
    """The model of a transfer function in falling powers of z."""
    top, delay = np.divide(top, bottom[0]), len(bottom) - len(top)
    block = {f"b{lag}": value for lag, value in enumerate(top, delay)}
    block |= {f"a{lag}": value / bottom[0] for lag, value in enumerate(bottom[1:], 1)}
    return {"type": "arx", "na": len(bottom) - 1, "nb": len(top), "nk": delay, "parameters": block}


def of(local, top, bottom, **method):
    return local.run({"model": stated(top, bottom), "method": {"type": "margins", **method}})


def held(top, bottom, sample_time):
    plant = control.c2d(control.tf(top, bottom), sample_time)
    return plant.num[0][0], plant.den[0][0]


def test_the_papers_plant_crosses_at_the_nyquist_frequency(local):
    result = of(local, [0.2], [1, -0.8], controller=PI_CONTROL, require={"gain_margin": 4.7})
    assert result.gain_margin.value == pytest.approx(1.8 * 2 / (0.2 * 3.9))
    assert result.phase_margin.value == pytest.approx(101.45, abs=0.005)
    assert result.lower_gain_margin.value is None
    assert (result.probability_stable, result.probability_met) == (1, 0)


@pytest.mark.parametrize(
    ("sample_time", "gain", "phase"), [(0.05, 2.79, 31.5), (0.0005, 3.0, 32.6)]
)
def test_a_held_third_order_integrator(local, sample_time, gain, phase):
    result = of(local, *held([2], [1, 3, 2, 0], sample_time))
    assert result.gain_margin.value == pytest.approx(gain, abs=0.005)
    assert result.phase_margin.value == pytest.approx(phase, abs=0.05)
    assert result.probability_stable == 1


def test_a_phase_that_only_nears_minus_180_gives_no_gain_margin(local):
    loop = control.c2d(control.tf([1], [1, 1, 0]), 0.1, "tustin")
    result = of(local, loop.num[0][0], loop.den[0][0])
    assert (result.gain_margin.value, result.lower_gain_margin.value) == (None, None)
    assert result.phase_margin.value == pytest.approx(51.83, abs=0.005)


def test_an_unstable_plant_has_both_gain_margins(local):
    result = of(local, [1], [1, -1.2])
    assert (result.lower_gain_margin.value, result.gain_margin.value) == pytest.approx((0.2, 2.2))


def test_an_unstable_loop_is_said_to_be(local):
    result = of(local, [3], [1, -0.5])
    assert (result.probability_stable, result.gain_margin.value) == (0, pytest.approx(0.5))
    assert (result.peak_sensitivity.value, result.delay_margin.value) == (None, None)
    assert codes(result) == {"unstable_loop"}


def test_a_cancelled_integrator_is_not_stable(local):
    assert of(local, [0.1, -0.1], [1, -0.5, 0], controller=PI_CONTROL).probability_stable == 0


def random_loop(rng):
    """Resonant, delayed, unstable and integrating plants, under P or PI control."""
    order = rng.integers(1, 7)
    bottom = stable_polynomial(rng, order, rng.choice([0.9, 0.999, 1.1]))
    bottom = np.convolve(bottom, [1, -1]) if rng.random() < 0.2 else bottom
    top = stable_polynomial(rng, rng.integers(order + 1), 1.3) * 10 ** rng.uniform(-2.5, 0.3)
    bottom = np.r_[bottom, np.zeros(rng.choice([0, 0, 1, 3, 25]))]
    controller = ([1.0, -0.95], [1.0, -1.0]) if rng.random() < 0.4 else ([1.0], [1.0])
    return np.r_[np.zeros(len(bottom) - len(top)), top], bottom, *map(np.array, controller)


def test_random_loops_against_their_poles_and_a_fine_grid():
    rng, stable_loops = np.random.default_rng(0), 0
    z = np.exp(
        1j * (angles := np.r_[np.geomspace(1e-6, 0.01, 3000), np.linspace(0.01, np.pi, 30000)])
    )
    for _ in range(400):
        top, bottom, k_top, k_bottom = random_loop(rng)
        upper, lower, phase, delay, peak, stable = margins(
            top[None], bottom[None], k_top, k_bottom
        )[0]
        N, D = np.convolve(top, k_top), np.convolve(bottom, k_bottom)

        def radius(gain, N=N, D=D):
            return np.abs(np.roots(D + gain * N)).max(initial=0)

        assert stable == (radius(1) < 1)
        if not np.isnan(upper):
            inside = np.geomspace(
                max(lower, 1e-3 * min(upper, 1)), min(upper, 1e3 * max(lower, 1)), 12
            )
            assert max(map(radius, inside[1:-1])) < 1
            assert upper == np.inf or radius(upper * 0.9999) < 1 < radius(upper * 1.0001)
            assert lower == 0 or radius(lower * 1.0001) < 1 < radius(lower * 0.9999)
        else:
            assert min(map(radius, np.geomspace(1e-3, 1e3, 25))) > 1 - 1e-9
        if stable:
            stable_loops += 1
            L = np.polyval(N, z) / np.polyval(D, z)
            at = np.flatnonzero(np.diff(np.abs(L) > 1))
            share = (1 - np.abs(L[at])) / (np.abs(L[at + 1]) - np.abs(L[at]))
            lead = np.angle(-(L[at] + share * (L[at + 1] - L[at])))
            assert phase == pytest.approx(np.degrees(np.abs(lead)).min(initial=np.inf), abs=0.2)
            crossover = angles[at] + share * (angles[at + 1] - angles[at])
            assert delay == pytest.approx(
                (lead % (2 * np.pi) / crossover).min(initial=np.inf), rel=0.01
            )
            assert peak == pytest.approx(np.abs(1 / (1 + L)).max(), rel=0.01)
    assert stable_loops > 100


def test_asymptotic_margins_have_the_spread_of_repeated_fits(local):
    rng, found = np.random.default_rng(1), []
    method = {"type": "margins", "controller": {"numerator": [0.2]}, "require": {"gain_margin": 3}}
    for _ in range(60):
        fit(local, box_jenkins(rng), BJ)
        found.append(
            local.run({"model": {"type": "fitted", "job": local.last_job}, "method": method})
        )
    gains = [result.gain_margin for result in found]
    assert np.std([g.value for g in gains]) == pytest.approx(
        np.mean([g.std for g in gains]), rel=0.3
    )
    # The true gain margin is 3, so the probability of meeting it is uniform.
    assert np.mean([result.probability_met for result in found]) == pytest.approx(0.5, abs=0.15)


def test_delay_margin_is_in_units_of_time(local):
    data = job(local.upload({"u": [0, 1], "y": [0, 1]}, 0.5), None)["data"]
    spec = {"model": stated([0.5], [1, -1]), "method": {"type": "margins"}}
    in_rows, in_time = (local.run(spec | more).delay_margin.value for more in ({}, {"data": data}))
    crossover = 2 * np.arcsin(0.25)
    assert (in_rows, in_time) == pytest.approx(np.array([1, 0.5]) * (np.pi / crossover - 1) / 2)


def test_bad_loops_are_refused(local):
    with pytest.raises(ValidationError, match="future outputs"):
        of(local, [1], [1, 0], controller={"numerator": [1, 1], "denominator": [0, 1]})
    with pytest.raises(SpecError, match="no input 'v'"):
        of(local, [1], [1, 0], input="v")
