"""Margins against closed-loop poles, which python-control's own margins sometimes miss."""

import control
import numpy as np
import pytest
from pydantic import ValidationError
from scipy.signal import tf2ss

from core.errors import SpecError
from core.systems.continuous import ContinuousPlants
from core.systems.controllers import pid
from core.systems.transfers import Transfers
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
        found = Transfers.in_z(top[None], bottom[None], 1.0).margins(k_top, k_bottom)
        upper, lower, phase, delay, peak, stable, _ = found[0]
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


def in_s(top, bottom, dead_time=0.0):
    matrices = (matrix[None] for matrix in tf2ss(top, bottom))
    return Transfers.in_s(ContinuousPlants(*matrices, np.full((1, 1, 1), dead_time)))


def random_continuous_loop(rng):
    """Resonant, unstable, integrating and biproper plants, with or without a dead time."""
    rates = 10 ** rng.uniform(-1, 0.7, rng.integers(1, 4))
    poles = list(-rates * np.where(rng.random(len(rates)) < 0.1, -0.3, 1))
    if rng.random() < 0.4:
        pair = 10 ** rng.uniform(-0.5, 0.7) * complex(-(10 ** rng.uniform(-2, 0)), 1)
        poles += [pair, pair.conjugate()]
    zeros = rng.normal(-1, 2, rng.integers(len(poles) + 1))
    top, bottom = np.atleast_1d(np.poly(zeros)), np.poly(poles)
    top *= abs(bottom[-1]) / top[-1] * 10 ** rng.uniform(-1.2, 0.5)
    bottom = np.r_[bottom, 0] if rng.random() < 0.15 else bottom
    controller = pid(1.0, rng.choice([None, 3.0, 30.0]), rng.choice([0, 0.3]), 10.0)
    return top, bottom, rng.choice([0, 10 ** rng.uniform(-1.5, 0.5)]), controller


def test_random_continuous_loops_against_pade_poles_and_a_fine_grid():
    rng, stable_loops, w = np.random.default_rng(0), 0, np.geomspace(1e-5, 1e4, 60000)
    for _ in range(300):
        top, bottom, dead_time, (k_top, k_bottom) = random_continuous_loop(rng)
        found = in_s(top, bottom, dead_time).margins(k_top, k_bottom)
        upper, lower, phase, delay, peak, stable, crossover = found[0]
        N, D = np.convolve(top, k_top), np.convolve(bottom, k_bottom)
        L = np.polyval(N, 1j * w) / np.polyval(D, 1j * w) * np.exp(-1j * w * dead_time)
        ahead, behind = control.pade(dead_time, 20)

        def growth(gain, N=np.convolve(N, ahead), D=np.convolve(D, behind)):  # noqa: B008
            return np.roots(np.polyadd(D, gain * N)).real.max()

        assert stable == (growth(1) < 0)
        # Padé's approximation has the dead time's phase only for the first few turns.
        if upper < np.inf and upper * np.abs(L[w * dead_time > 25]).max(initial=0) < 0.99:
            assert growth(upper * 0.999) < 0 < growth(upper * 1.001)
            assert lower == 0 or growth(lower * 1.001) < 0 < growth(lower * 0.999)
        if stable:
            stable_loops += 1
            assert upper < np.inf or growth(1e4) < 0
            at = np.flatnonzero(np.diff(np.abs(L) > 1))
            lead = np.angle(-L[at])
            assert phase == pytest.approx(np.degrees(np.abs(lead)).min(initial=np.inf), abs=1)
            spare = (lead % (2 * np.pi) / w[at]).min(initial=np.inf if abs(L[-1]) < 1 else 0)
            assert (delay, crossover) == pytest.approx((spare, w[at].max(initial=0)), rel=0.02)
            assert peak == pytest.approx(np.abs(1 / (1 + L)).max(), rel=0.01)
    assert stable_loops > 100


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
def test_an_integrator_with_a_dead_time_has_its_textbook_margins_in_any_unit(unit):
    found = in_s([0.5], [unit, 0], unit).margins(*pid(1.0, None, 0.0, 10.0))[0]
    expected = [np.pi, 0, 90 - np.degrees(0.5), (np.pi - 1) * unit]
    np.testing.assert_allclose(found[:4], expected, rtol=1e-8)


def test_modes_that_lie_decades_apart_keep_their_numerator():
    poles, w = -np.geomspace(1e-4, 1e4, 7), np.geomspace(1e-6, 1e6, 25)
    parts = np.diag(poles), -poles[:, None], np.ones((1, 7)), np.zeros((1, 1)), np.zeros((1, 1))
    plants = ContinuousPlants(*(part[None] for part in parts))
    expected = (poles / (poles - 1j * w[:, None])).sum(axis=1)
    np.testing.assert_allclose(Transfers.in_s(plants).undelayed_response(w), expected, rtol=1e-7)


def test_a_pid_controller_is_its_tustin_form_on_a_discrete_plant(local):
    s = control.tf("s")
    ideal = 0.8 * (1 + 1 / (6 * s) + 2 * s / (1 + 2 * s / 5))
    in_z = control.c2d(ideal, 1, "tustin")
    forms = [
        {"numerator": list(k.num[0][0]), "denominator": list(k.den[0][0])} for k in (in_z, ideal)
    ]
    forms = [forms[0], forms[1] | {"domain": "s"}, {"kp": 0.8, "ti": 6, "td": 2, "filter": 5}]
    found = [of(local, [0.1], [1, -0.9, 0, 0], controller=form) for form in forms]
    margins = [(one.gain_margin.value, one.phase_margin.value) for one in found]
    np.testing.assert_allclose(margins, [margins[0]] * 3)
    assert [len(one.notes) for one in found] == [0, 1, 1]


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
    with pytest.raises(SpecError, match="Filter the derivative"):
        of(local, [1], [1, 0], controller={"numerator": [1, 1], "domain": "s"})
    with pytest.raises(ValidationError, match="ti"):
        of(local, [1], [1, 0], controller={"kp": 1, "ti": 0})
