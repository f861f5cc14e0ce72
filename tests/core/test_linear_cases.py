"""Inputs on which other tools have gone wrong, for polynomial models."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from tests.plants import BJ, box_jenkins, codes, fit, job, poles, stds, values

FIRST_ORDER = {"type": "oe", "nb": 1, "nf": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_gas_furnace_as_saved_has_the_right_gain(local, records):
    gas, co2 = np.loadtxt(records / "bj_gas_furnace.csv", delimiter=",").T
    result = fit(local, {"u": gas, "y": co2}, {"type": "arx", "na": 2, "nb": 3, "nk": 3})
    assert -3.5 < result.derived["gain[y,u]"].value < -2.7


def test_slow_pole_large_state_and_offset_are_recovered(local, rng):
    u = rng.standard_normal(200)
    u -= u.mean()
    y = 1000 + lfilter([0, 1], [1, -0.98], u, zi=[50])[0] + 0.05 * rng.standard_normal(200)
    result = fit(local, {"u": u, "y": y}, FIRST_ORDER)
    found, std = values(result, "f1", "x0[0]", "offset"), stds(result, "f1", "x0[0]", "offset")
    assert (np.abs(found - [-0.98, 50, 1000]) < 4 * std).all()
    assert (std < [1e-4, 0.1, 0.1]).all()


@pytest.mark.parametrize("method", [{}, {"loss": "huber"}, {"focus": "simulation"}])
@pytest.mark.parametrize("gaps", [[], [5, 100, 101]])
def test_units_and_offsets_change_no_pole(local, rng, method, gaps):
    columns, model = box_jenkins(rng), BJ | {"nk": 0, "nb": 3}
    columns["y"][gaps] = np.nan
    scaled = {"u": 1e6 * (columns["u"] + 40), "y": 1e-9 * (columns["y"] - 1000)}
    plain, other = fit(local, columns, model, **method), fit(local, scaled, model, **method)
    np.testing.assert_allclose(poles(other), poles(plain), atol=1e-7)
    np.testing.assert_allclose(stds(other, "f1"), stds(plain, "f1"), rtol=1e-4)
    assert other.fit.estimation["y"].simulation == pytest.approx(
        plain.fit.estimation["y"].simulation
    )


def test_a_wrong_delay_is_not_hidden_by_a_good_one_step_fit(local, rng):
    u = np.repeat(rng.standard_normal(20), 100)
    y = lfilter(np.r_[np.zeros(15), 0.01], [1, -0.99], u) + 0.001 * rng.standard_normal(2000)
    result = fit(local, {"u": u, "y": y}, {"type": "arx", "na": 1, "nb": 1})
    score = result.fit.estimation["y"]
    assert score.prediction > score.naive > 95 > score.simulation
    assert "residuals_depend_on_input" in codes(result)


@pytest.mark.parametrize("model", [{"type": "oe", "nf": 3}, {"type": "arx", "na": 3}])
def test_a_single_sine_gives_no_tight_intervals(local, rng, model):
    u = np.sin(0.3 * np.arange(1000))
    y = lfilter([0, 1, 0.5, 0.2], np.poly([0.8, 0.5, 0.3]), u) + 0.05 * rng.standard_normal(1000)
    result = fit(local, {"u": u[200:], "y": y[200:]}, model | {"nb": 3})
    assert "weak_excitation" in codes(result)
    assert list(stds(result, "b1", "b2", "b3")) == [None] * 3
    assert result.derived["gain[y,u]"].std is None


def test_an_unstable_plant_under_feedback(local, rng):
    r, e = rng.standard_normal((2, 2000))
    u, y = np.zeros((2, 2000))
    for t in range(1, 2000):
        y[t] = 1.05 * y[t - 1] + 0.5 * u[t - 1] + 0.3 * (e[t] + 0.4 * e[t - 1])
        u[t] = r[t] - 0.8 * y[t]
    result = fit(local, {"u": u, "y": y}, {"type": "armax", "na": 1, "nb": 1, "nc": 1})
    assert (
        np.abs(values(result, "a1", "b1", "c1") - [-1.05, 0.5, 0.4])
        < 4 * stds(result, "a1", "b1", "c1")
    ).all()
    assert not result.warnings and "closed_loop" in {note.code for note in result.notes}


@pytest.mark.parametrize("model", [FIRST_ORDER, {"type": "armax", "na": 1, "nb": 1, "nc": 1}])
def test_an_integrator_gives_the_input_that_holds_it_steady(local, rng, model):
    u = 7.05 + rng.standard_normal(1000)
    level = 300 + lfilter(
        [0, 0.1], [1, -1], u - 7 + (model is not FIRST_ORDER) * 0.02 * rng.standard_normal(1000)
    )
    result = fit(local, {"u": u, "y": level + 0.02 * rng.standard_normal(1000)}, model)
    assert result.parameters["input_offset"].value == pytest.approx(7, abs=0.003)
    assert result.parameters["offset"].fixed
    assert "input_offset" in result.notes[0].message
    assert result.fit.estimation["y"].simulation > 95
    assert result.converged


def test_a_fixed_integrator_is_served_too(local, rng):
    u = 7.05 + rng.standard_normal(1000)
    y = 300 + lfilter([0, 0.1], [1, -1], u - 7) + 0.02 * rng.standard_normal(1000)
    result = fit(
        local, {"u": u, "y": y}, FIRST_ORDER | {"parameters": {"f1": {"value": -1, "fixed": True}}}
    )
    np.testing.assert_allclose(values(result, "b1", "input_offset"), [0.1, 7], rtol=2e-3)
    assert result.derived["gain[y,u]"].std is None


def test_a_plant_sampled_fast_keeps_its_standard_errors(local, rng):
    true = np.sort([0.995, 0.99, 0.97, 0.95])
    u = np.repeat(rng.standard_normal(100), 200)
    y = lfilter([0, np.prod(1 - true)], np.poly(true), u) + 1e-4 * rng.standard_normal(20000)
    result = fit(local, {"u": u, "y": y}, {"type": "oe", "nb": 1, "nf": 4})
    for i, pole in enumerate(true[::-1]):
        summary = result.derived[f"pole[{i}].real"]
        assert abs(summary.value - pole) < 4 * summary.std < 0.002
    assert not result.warnings


def test_search_finds_a_sparse_plant_and_prints_it(local, rng):
    u = rng.standard_normal(1000)
    y = lfilter([1], [1, 0, 0.25], lfilter([0, 0, 0.8], [1], u) + 1e-5 * rng.standard_normal(1000))
    result = fit(local, {"u": u, "y": y}, {"type": "arx", "nk": "auto", "offset": False})
    assert (result.model.na, result.model.nb, result.model.nk) == (2, 1, 2)
    assert result.equation.endswith("+ 0.25 q^-2) y = (0.8 q^-2) u + e")
    assert [c.score for c in result.search] == sorted(c.score for c in result.search)


def test_search_over_many_inputs_stays_small(local, rng):
    u, delays = rng.standard_normal((6, 3000)), [1, 4, 0, 12, 2, 7]
    drive = sum(lfilter(np.r_[np.zeros(nk), 1], [1], x) for nk, x in zip(delays, u, strict=True))
    y = lfilter([1], [1, -1.2, 0.5], drive + 0.3 * rng.standard_normal(3000))
    result = fit(
        local, {f"u{i}": x for i, x in enumerate(u)} | {"y": y}, {"type": "arx", "nk": "auto"}
    )
    found = values(result, *(f"b{nk}[u{i}]" for i, nk in enumerate(delays)))
    np.testing.assert_allclose(found, 1, atol=0.03)
    # Among some hundred lags, one may be significant by chance.
    assert (result.model.na, np.count_nonzero(np.array(result.model.nb) > 1) <= 1) == (2, True)
    assert len(result.search) < 30 * len(delays)


def test_search_is_not_misled_by_coloured_noise(local, rng):
    found = [fit(local, box_jenkins(rng), {"type": "oe"}).model for _ in range(5)]
    assert {(model.nb, model.nf) for model in found} <= {(2, 2), (3, 2), (2, 3)}


def test_search_does_not_take_the_controller_for_feedthrough(local, rng):
    r, e = rng.standard_normal((2, 2000))
    y = lfilter([0, 0.5], [1, -0.5], r) + lfilter([1], [1, -0.5], e)
    result = fit(local, {"u": r - 0.8 * y, "y": y}, {"type": "arx", "nk": "auto"})
    assert result.model.nk == 1
    np.testing.assert_allclose(values(result, "a1", "b1"), [-0.9, 0.5], atol=0.08)


def test_a_plant_that_has_changed_is_warned_of(local, rng):
    spec, later = job(local.upload(box_jenkins(rng)), BJ), box_jenkins(rng)
    for gain, expected in ((1, set()), (2, {"validation_worse", "validation_failed"})):
        held_out = spec["data"] | {"dataset": local.upload(later | {"u": gain * later["u"]})}
        assert codes(local.run(spec | {"validation": held_out})) == expected


def test_search_finds_box_jenkins_orders(local, rng):
    result = fit(local, box_jenkins(rng, 2000), {"type": "bj", "nk": "auto"})
    assert result.search[0].orders == {"nb": 2, "nc": 1, "nd": 1, "nf": 2, "nk": 1}


@pytest.mark.parametrize("model", [BJ, {"type": "armax", "na": 2, "nb": 2, "nc": 6}])
def test_an_exported_delay_simulates_the_same_in_python_control(local, rng, model):
    columns = box_jenkins(rng)
    columns = {"u": columns["u"][2:] + 5, "y": columns["y"][:-2] - 9}
    spec = job(local.upload(columns, 0.5), model | {"nk": 3})
    result = local.run(spec)
    s = result.system
    plant = control.ss(s.A, s.B, s.C, s.D, s.sample_time)
    y = control.forced_response(plant, U=columns["u"] - s.input_offset, X0=s.initial_state).outputs
    y = y + s.output_offset
    fitted = {"type": "fitted", "job": local.last_job}
    own = local.run(spec | {"model": fitted, "method": {"type": "simulate"}}).outputs["y"].value
    np.testing.assert_allclose(own, y, atol=1e-9)
    lost = result.delayed_system.delays[0][0] if result.delayed_system else 0
    rmse = np.sqrt(np.mean((y - columns["y"])[lost:] ** 2))
    assert result.fit.estimation["y"].simulation_rmse == pytest.approx(rmse)
    assert result.fit.estimation["y"].simulation > 70


def test_an_outlier_is_named_and_huber_ignores_it(local, rng):
    u = rng.standard_normal(500)
    y = lfilter([0, 1], [1, -0.8], u) + 0.1 * rng.standard_normal(500)
    y[123] += 5
    plain, robust = (
        fit(local, {"u": u, "y": y}, FIRST_ORDER, loss=loss) for loss in ("quadratic", "huber")
    )
    assert "row 123" in next(w.message for w in plain.warnings if w.code == "outlier")
    assert stds(robust, "b1") < 0.5 * stds(plain, "b1")


def test_constant_and_collinear_inputs_are_named(local, rng):
    columns = box_jenkins(rng)
    columns |= {"twice": 2 * columns["u"], "stuck": np.full(1000, 0.1)}
    result = fit(local, columns, {"type": "arx", "na": 2, "nb": 2})
    said = {warning.code: warning.message for warning in result.warnings}
    assert "'stuck'" in said["constant_channel"]
    assert "'twice' is collinear with 'u'" in said["collinear_channels"]
    assert list(stds(result, "b1[u]", "b1[twice]", "b1[stuck]")) == [None] * 3
    assert 0 < result.parameters["a1"].std < 0.05


def test_good_fits_have_no_warning_and_bands_leave_out_one_percent(local, rng):
    results = [fit(local, box_jenkins(rng), BJ) for _ in range(200)]
    assert sum(bool(result.warnings) for result in results) <= 2
    for pick in (lambda tests: tests.whiteness, lambda tests: tests.independence["u"]):
        tests = [pick(result.residuals["y"]) for result in results]
        outside = np.mean([np.abs(test.correlation) > test.band for test in tests])
        assert 0.005 < outside < 0.014


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"nc": 0, "nd": 0}, "residuals_not_white"),
        ({"nb": 1, "nf": 1}, "residuals_depend_on_input"),
        ({"nb": 3, "nf": 3}, "pole_zero_cancellation"),
    ],
)
def test_a_wrong_order_is_warned_of(local, rng, change, code):
    assert code in codes(fit(local, box_jenkins(rng), BJ | change))
