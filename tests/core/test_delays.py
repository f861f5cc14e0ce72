"""Delays, which cost no states."""

import control
import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import dstep, freqz, lfilter
from sysid_client.results import _with_delay_states

from tests.plants import codes, fit, job, values

B, F = [0.3, 0.1], [1, -0.8]


def record(nk, rows=1500, seed=0, at_rest=False):
    rng, early = np.random.default_rng(seed), 0 if at_rest else nk + 100
    u = np.sign(rng.normal(size=rows + early)) + (0 if at_rest else 2)
    y = lfilter([0] * nk + B, F, u) + 0.05 * rng.normal(size=len(u))
    return {"u": u[early:], "y": y[early:]}


def oe(nk, **more):
    return {"type": "oe", "nb": 2, "nf": 1, "nk": nk, **more}


def polynomials(result, nk):
    b0, b1, f1 = values(result, f"b{nk}", f"b{nk + 1}", "f1")
    return np.r_[np.zeros(nk), b0, b1], np.r_[1, f1, np.zeros(nk)]


def analyse(local, source, **method):
    return local.run({"model": {"type": "fitted", "job": source}, "method": method})


@pytest.mark.parametrize("nk", [4, 400, 1200])
def test_a_fit_is_least_squares_on_the_rows_whose_inputs_are_known(local, nk):
    columns = record(nk)
    result = fit(local, columns, oe(nk))
    u, y = columns["u"][: 1 - nk], columns["y"][nk - 1 :]

    def errors(p):
        return y - p[3] - lfilter([0, *p[:2]], [1, p[2]], u, zi=p[4:])[0]

    best = least_squares(errors, [*B, F[1], 0, 0, 0], xtol=1e-14)
    np.testing.assert_allclose(values(result, f"b{nk}", f"b{nk + 1}", "f1"), best.x[:3], atol=2e-5)
    variance = np.mean(best.fun**2)
    assert result.fit.estimation["y"].simulation_rmse ** 2 == pytest.approx(variance, rel=1e-5)
    assert result.log_likelihood == pytest.approx(-750 * np.log(2 * np.pi * np.e * variance), 1e-5)
    assert sum(name.startswith("x0") for name in result.parameters) == 2
    assert result.parameters["input_offset"].value == pytest.approx(columns["u"].mean())
    assert result.model.nk == nk and len(result.poles) == nk + 1 and not codes(result)


@pytest.mark.parametrize(
    "model",
    [
        {"type": "arx", "na": 4, "nb": 1},
        {"type": "armax", "na": 1, "nb": 2, "nc": 1},
        {"type": "bj", "nb": 2, "nf": 1, "nc": 1, "nd": 2},
    ],
)
def test_the_estimate_is_that_with_a_free_state_for_each_row_of_delay(local, model):
    columns, model = record(9, 400), model | {"nk": 9}
    # White noise would leave C and D with no one optimum.
    columns["y"] += lfilter([1, 0.5], [1, -1.2, 0.6], np.random.default_rng(1).normal(0, 0.2, 400))
    short = fit(local, columns, model, tolerance=1e-9)
    long = fit(local, columns, model | {"parameters": {"x0": 0}}, tolerance=1e-9)
    assert len(long.parameters) > len(short.parameters)
    names = [name for name in short.parameters if name[0] in "abcdfo"]
    np.testing.assert_allclose(values(short, *names), values(long, *names), atol=2e-4)


@pytest.mark.parametrize("nk", [1, 15, 400])
def test_a_missed_echo_is_seen_at_any_delay(local, nk):
    u, e = np.random.default_rng(0).normal(size=(2, 3000))
    y = lfilter([0] * nk + [1] + [0] * 13 + [0.5], [1, -0.5], u) + lfilter([0.7], [1, -0.5], e)
    result = fit(
        local, {"u": u, "y": y}, {"type": "bj", "nb": 1, "nf": 1, "nc": 0, "nd": 1, "nk": nk}
    )
    test = result.residuals["y"].independence["u"]
    assert "residuals_depend_on_input" in codes(result)
    assert test.lags[np.argmax(test.correlation)] == nk + 14


@pytest.mark.parametrize("as_array", [False, True])
def test_a_results_values_can_be_given_back(local, as_array):
    columns = record(30)
    result = fit(local, columns, oe(30))
    given = {name: summary.value for name, summary in result.parameters.items()}
    if as_array:
        given["x0"] = [given.pop("x0[0]"), given.pop("x0[1]")]
    block = {name: {"value": value, "fixed": True} for name, value in given.items()}
    again = fit(local, columns, oe(30, parameters=block))
    assert again.log_likelihood == pytest.approx(result.log_likelihood)


def test_a_zero_start_loses_no_row(local):
    columns = record(600, at_rest=True)
    result = fit(local, columns, oe(600, initial_state="zero", offset=False))
    errors = columns["y"] - lfilter(*polynomials(result, 600), columns["u"])
    assert result.fit.estimation["y"].simulation_rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert result.parameters["noise_variance"].value == pytest.approx(np.mean(errors**2))


@pytest.mark.parametrize("drifts", [False, True])
@pytest.mark.parametrize("start", ["steady", "estimate"])
def test_a_step_test_with_a_long_delay(local, start, drifts):
    u = 3.0 + (np.arange(1000) >= 50)
    noise = np.random.default_rng(0).normal(0, 0.002, 1000)
    y = 7 + lfilter([0] * 400 + [0.4], F, u - 3) + (noise.cumsum() if drifts else noise)
    model = oe(400, nb=1, initial_state=start, integrate_noise=drifts)
    result = fit(local, {"u": u, "y": y}, model)
    assert result.derived["gain[y,u]"].value == pytest.approx(2, 0.02)
    assert result.fit.estimation["y"].prediction_rmse == pytest.approx(0.002, 0.1)


def test_responses_and_margins_have_the_delay(local):
    b, f = polynomials(result := fit(local, record(40), oe(40)), 40)
    source = local.last_job
    curve = analyse(local, source, type="frequency_response", frequencies=[0.01, 0.3, 3.0])
    fine = np.linspace(0.001, 3, 3000)
    exact = freqz(b, f, fine)[1]
    channel = curve.frequency_response.channels["y"]["u"]
    np.testing.assert_allclose(channel.magnitude.value, np.abs(exact)[[9, 299, -1]], 1e-5)
    phase = np.degrees(np.unwrap(np.angle(exact)))[[9, 299, -1]]
    np.testing.assert_allclose(channel.phase.value, phase, 1e-5)
    steps = dstep((np.trim_zeros(b), f, 1), n=200)[1][0][:, 0]
    step = analyse(local, source, type="step_response", steps=90).step_response
    np.testing.assert_allclose(step.channels["y"]["u"].value, steps[:90], atol=1e-6)
    plot = result.plots.step_response
    rows = np.array(plot.time, int)
    np.testing.assert_allclose(plot.channels["y"]["u"].value, steps[rows], atol=1e-3)
    found = analyse(
        local, source, type="margins", controller={"numerator": [0.3], "denominator": [1]}
    )
    crossing = np.interp(np.pi, -np.unwrap(np.angle(exact)), np.abs(exact))
    assert found.gain_margin.value == pytest.approx(1 / (0.3 * crossing), 1e-4)


def test_the_exported_system_and_its_state_give_the_simulation(local):
    columns = record(60, 400)
    s = fit(local, columns, oe(60)).system
    plant = control.ss(s.A, s.B, s.C, s.D, 1)
    y = control.forced_response(plant, U=columns["u"] - s.input_offset, X0=s.initial_state).outputs
    spec = job(local.upload(columns), {"type": "fitted", "job": local.last_job}, type="simulate")
    for more in ({}, {"initial_state": s.initial_state}):
        own = local.run(spec | {"method": spec["method"] | more}).outputs["y"].value
        np.testing.assert_allclose(own, y + s.output_offset, atol=1e-8)


def test_a_very_long_delay_is_exported_apart(local):
    result = fit(local, record(1200), oe(1200))
    s, z = result.delayed_system, np.exp(0.3j)
    assert result.system is None
    matrices = _with_delay_states([np.array(m) for m in (s.A, s.B, s.C, s.D)], np.array(s.delays))
    exact = freqz(*polynomials(result, 1200), [0.3])[1][0]
    assert control.ss(*matrices, 1)(z) == pytest.approx(exact)


def test_inputs_and_experiments_of_different_lengths(local):
    rng = np.random.default_rng(1)
    u, v = rng.normal(size=(2, 1500))
    y = lfilter([0] * 200 + [1], F, u) + lfilter([0, 0, -2], [1, -0.5], v)
    dataset = local.upload({"u": u, "v": v, "y": y + 0.05 * rng.normal(size=1500)})
    spec = job(dataset, {"type": "oe", "nb": 1, "nf": 1, "nk": [200, 2]}, "uv")
    part = spec["data"]
    spec["data"] = [part | {"rows": rows} for rows in ([300, 900], [900, 1000])]
    result = local.run(spec | {"validation": part | {"rows": [1000, 1500]}})
    assert result.derived["gain[y,u]"].value == pytest.approx(5, 0.02)
    assert result.derived["gain[y,v]"].value == pytest.approx(-4, 0.02)
    assert result.fit.validation["y"].simulation_rmse == pytest.approx(0.05, 0.15)


def test_a_posterior_agrees_with_the_fit(local):
    columns = record(300, 700)
    point = fit(local, columns, oe(300))
    drawn = fit(local, columns, oe(300), type="mcmc", draws=1500, chains=2)
    for name in ("b300", "f1"):
        std = point.parameters[name].std
        assert abs(drawn.parameters[name].value - point.parameters[name].value) < 0.4 * std
        assert drawn.parameters[name].std == pytest.approx(std, 0.25)
    assert drawn.model.nk == 300 and drawn.fit.estimation["y"].simulation > 85


@pytest.mark.parametrize("method", ["simulate", "predict"])
def test_the_band_allows_for_inputs_from_before_the_record(local, method):
    fit(local, record(30), {"type": "oe", "nb": 2, "nf": 1, "nk": 30})
    fresh = record(30, 300, seed=1)
    spec = job(local.upload(fresh), {"type": "fitted", "job": local.last_job}, type=method)
    band = local.run(spec).outputs["y"]
    inside = (band.lower <= fresh["y"]) & (fresh["y"] <= band.upper)
    assert inside[:29].mean() > 0.9 and max(band.std[30:]) < 0.07
