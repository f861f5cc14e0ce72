"""Simulation, prediction, responses and functionals, against SciPy and against repeated fits."""

import control
import numpy as np
import pytest
from scipy.signal import freqz, lfilter

from core.errors import EstimationError, SpecError
from tests.plants import BJ, BJ_TRUTH, box_jenkins, codes, fit, job, values

STATED = BJ | {"parameters": BJ_TRUTH | {"noise_variance": 0.25}}
B, F, C, D = [0, 1, 0.5], [1, -1.5, 0.7], [1, 0.4], [1, -0.8]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def analyse(local, kind, model=None, columns=None, sample_time=None, **method):
    model = model or {"type": "fitted", "job": local.last_job}
    spec = {"model": model, "method": {"type": kind, **method}}
    if columns:
        outputs = [name for name in columns if name == "y"]
        spec["data"] = job(local.upload(columns, sample_time), None, outputs=outputs)["data"]
    return local.run(spec)


def test_new_inputs_are_simulated_from_rest_with_the_noise_band(local, rng):
    u = rng.standard_normal(100)
    output = analyse(local, "simulate", STATED, {"u": u}).outputs["y"]
    np.testing.assert_allclose(output.value, lfilter(B, F, u), atol=1e-12)
    impulse = lfilter(C, D, np.eye(1, 100)[0])
    np.testing.assert_allclose(output.std, 0.5 * np.linalg.norm(impulse))
    assert output.model_std is None
    known = analyse(local, "simulate", STATED, {"u": u}, initial_state=[0, 0]).outputs["y"]
    np.testing.assert_allclose(known.std, 0.5 * np.sqrt(np.cumsum(impulse**2)))


@pytest.mark.parametrize("horizon", [1, 4])
def test_prediction_is_the_textbook_filter(local, rng, horizon):
    u, e = rng.standard_normal((2, 300))
    columns = {"u": u, "y": lfilter(B, F, u) + lfilter(C, D, e)}
    result = analyse(local, "predict", STATED | {"initial_state": "zero"}, columns, horizon=horizon)
    unforeseen = lfilter(lfilter(C, D, np.eye(1, horizon)[0]), [1], e)
    np.testing.assert_allclose(result.outputs["y"].value, columns["y"] - unforeseen, atol=1e-9)
    assert result.fit.estimation["y"].prediction_rmse == pytest.approx(
        np.sqrt(np.mean(unforeseen**2))
    )


def test_prediction_runs_past_the_last_measurement(local, rng):
    columns = box_jenkins(rng, 200)
    columns["y"][150:] = np.nan
    one, ten = (analyse(local, "predict", STATED, columns, horizon=h).outputs["y"] for h in (1, 10))
    assert (one.value[159], one.std[159]) == pytest.approx((ten.value[159], ten.std[159]))
    assert one.std[199] == pytest.approx(0.5 * np.linalg.norm(lfilter(C, D, np.eye(1, 50)[0])))


def test_responses_are_scipys_in_units_of_time(local):
    delayed = STATED | {
        "nk": 20,
        "parameters": {"b20": 1, "b21": 0.5, "f1": -1.5, "f2": 0.7, "c1": 0, "d1": 0},
    }
    top, columns = np.r_[np.zeros(19), B], {"u": [0.0]}
    frequency = analyse(local, "frequency_response", delayed, columns, 0.1, frequencies=[1, 30])
    _, fine = freqz(top, F, np.linspace(0, 3, 3001))
    channel = frequency.frequency_response.channels["y"]["u"]
    np.testing.assert_allclose(channel.magnitude.value, np.abs(fine[[100, 3000]]))
    np.testing.assert_allclose(
        channel.phase.value, np.degrees(np.unwrap(np.angle(fine)))[[100, 3000]]
    )
    step = analyse(local, "step_response", delayed, columns, 0.1).step_response
    np.testing.assert_allclose(
        step.channels["y"]["u"].value, lfilter(top, F, np.ones(len(step.time)))
    )
    assert (step.time[10], step.channels["y"]["u"].value[-1]) == pytest.approx((1, 7.5), rel=0.01)


def test_asymptotic_bands_cover_the_true_responses(local, rng):
    angles, covered = [0.05, 0.4, 1.5], []
    true = freqz(B, F, angles)[1]
    for _ in range(100):
        fit(local, box_jenkins(rng), BJ)
        model = {"type": "fitted", "job": local.last_job}
        response = analyse(
            local, "frequency_response", model, frequencies=angles
        ).frequency_response
        step = analyse(local, "step_response", model, steps=12).step_response.channels["y"]["u"]
        pairs = [
            (response.channels["y"]["u"].magnitude, np.abs(true)),
            (response.channels["y"]["u"].phase, np.degrees(np.unwrap(np.angle(true)))),
            (step, lfilter(B, F, np.ones(12))),
        ]
        covered.append([np.mean((b.lower <= x) & (x <= b.upper)) for b, x in pairs])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.045)


def test_a_functional_is_the_delta_method(local, rng):
    estimate = fit(local, box_jenkins(rng), BJ)
    texts = {"gain": "(b1 + b2)/(1 + f1 + f2)", "state": "x0[1]", "none": "log(f1)"}
    result = analyse(local, "functional", expressions=texts)
    b1, b2, f1, f2 = values(estimate, "b1", "b2", "f1", "f2")
    gain = (b1 + b2) / (1 + f1 + f2)
    slope = np.array([1, 1, -gain, -gain]) / (1 + f1 + f2)
    std = np.sqrt(slope @ np.array(estimate.covariance.matrix)[:4, :4] @ slope)
    assert (result.values["gain"].value, result.values["gain"].std) == pytest.approx(
        (gain, std), rel=1e-4
    )
    assert estimate.derived["gain[y,u]"].std == pytest.approx(std, rel=1e-4)
    assert result.values["state"].std == pytest.approx(estimate.parameters["x0[1]"].std)
    assert (result.values["none"].value, codes(result)) == (None, {"undefined"})


def test_a_functional_is_given_only_where_the_data_determine_it(local, rng):
    columns = box_jenkins(rng)
    fit(local, columns | {"v": 2 * columns["u"]}, {"type": "arx", "na": 2, "nb": 1})
    result = analyse(local, "functional", expressions={"one": "b1[u]", "both": "b1[u] + 2*b1[v]"})
    assert result.values["one"].std is None
    assert 0 < result.values["both"].std < 0.1


def test_validation_estimates_its_state_from_the_settling_rows_alone(local, rng):
    columns = box_jenkins(rng)
    spec = job(local.upload(columns), BJ)
    spec |= {"validation": spec["data"] | {"rows": [600, 1000], "settle": 50}}
    spec["data"] = spec["data"] | {"rows": [0, 600]}
    result = local.run(spec)
    b1, b2, f1, f2, y0, u0 = values(result, "b1", "b2", "f1", "f2", "offset", "input_offset")
    u, y = columns["u"][600:] - u0, columns["y"][600:] - y0
    left = y - lfilter([0, b1, b2], [1, f1, f2], u)
    free = lfilter([1], [1, f1, f2], np.eye(2, 400)).T
    left = (left - free @ np.linalg.lstsq(free[:50], left[:50])[0])[50:]
    expected = 100 * (1 - np.linalg.norm(left) / np.linalg.norm(y[50:] - y[50:].mean()))
    assert result.fit.validation["y"].simulation == pytest.approx(expected)


def test_a_fitted_model_starts_another_estimation(local, rng):
    first = fit(local, box_jenkins(rng), BJ)
    model = {"type": "fitted", "job": local.last_job, "parameters": {"c1": {"fixed": True}}}
    columns = box_jenkins(rng)
    columns["u"] += 3
    second = fit(local, columns, model)
    assert values(second, "c1") == values(first, "c1")
    assert values(second, "input_offset") == pytest.approx(columns["u"].mean())
    np.testing.assert_allclose(values(second, *BJ_TRUTH), list(BJ_TRUTH.values()), atol=0.1)


def test_a_simulation_that_overflows_fails(local):
    unstable = {"type": "arx", "na": 1, "nb": 1, "parameters": {"a1": -3, "b1": 1}}
    with pytest.raises(EstimationError, match=r"not finite at row 64\d"):
        analyse(local, "simulate", unstable, {"u": np.ones(1000)})


def test_plots_keep_the_peaks_of_a_long_record(local, rng):
    columns = box_jenkins(rng, 50_000)
    plots = fit(local, columns, BJ).plots
    curve = plots.estimation["y"]
    assert len(curve.rows) <= 3000
    assert {columns["y"].argmax(), columns["y"].argmin()} <= set(curve.rows)
    np.testing.assert_allclose(curve.measured, columns["y"][curve.rows], rtol=1e-5)
    np.testing.assert_allclose(plots.zeros, [[-0.5, 0]], atol=0.02)


def test_poles_are_read_as_python_control_reads_them(local):
    columns = box_jenkins(np.random.default_rng(0))
    derived = local.run(job(local.upload(columns, 0.1), BJ)).derived
    fitted = {"type": "fitted", "job": local.last_job}
    system = local.fits[local.last_job].result.system
    plant = control.ss(system.A, system.B, system.C, system.D, 0.1)
    frequency, damping = (own[0] for own in control.damp(plant, doprint=False)[:2])
    found = [derived[f"pole[0].{name}"] for name in ("frequency", "damping", "time_constant")]
    assert [s.value for s in found] == pytest.approx([frequency, damping, 1 / frequency / damping])
    expressions = {"own": "-2*dt/log(f2)", "named": "1/(pole[0].damping*pole[0].frequency)"}
    method = {"type": "functional", "expressions": expressions}
    for summary in local.run({"model": fitted, "method": method}).values.values():
        assert summary.interval == pytest.approx(found[2].interval, rel=1e-5)
    with pytest.raises(SpecError, match=r"no pole\[5\].damping"):
        local.run({"model": fitted, "method": method | {"expressions": {"x": "pole[5].damping"}}})
