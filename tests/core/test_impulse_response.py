"""The regularised impulse response, as an estimate and as a linear model."""

import numpy as np
import pytest
from scipy.linalg import block_diag, toeplitz
from scipy.optimize import approx_fprime
from scipy.signal import dlsim, lfilter

from core.data.records import Data, Experiment
from core.errors import SpecError
from core.local import Local
from core.methods.impulse_response.kernel import MarginalLikelihood
from core.methods.impulse_response.regression import Regression, Shape
from tests import spectra
from tests.plants import codes, fit
from tests.spectra import curve, regularised, taps_judged

MODEL = {"type": "impulse_response"}
LAG = np.array([0, 0.4]), np.array([1, -0.8])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def analyse(local, job, method, **more):
    return local.run({"model": {"type": "fitted", "job": job}, "method": method, **more})


@pytest.mark.parametrize("lost", [0.0, 0.2, 0.7])
def test_the_marginal_likelihood_is_that_of_the_rows_written_out(rng, lost):
    u, y = rng.standard_normal((80, 2)), rng.standard_normal(80)
    y[rng.random(80) < lost] = np.nan
    data = Data((Experiment(u, y[:, None]),), ("a", "b"), ("y",))
    shape = Shape(np.arange(2), np.array([0, 3]), np.array([6, 4]), 9)
    objective = MarginalLikelihood(Regression(data, shape).normal(np.ones(1)), shape.taps, 1.0)
    z, rows = (u - u.mean(axis=0)) / u.std(axis=0), 9 + np.flatnonzero(~np.isnan(y[9:]))
    X = np.array([z[rows - k, j] for j, lags in enumerate([range(6), range(3, 7)]) for k in lags]).T
    X, target = X - X.mean(axis=0), (y[rows] - y[rows].mean()) / np.nanstd(y)

    def dense(point):
        blocks, prior = [], 0.0
        for (size, decay, rho, logit), count in zip(
            point[:-1].reshape(2, 4), shape.taps, strict=True
        ):
            power, lags = 0.35 + 0.65 / (1 + np.exp(-logit)), np.arange(count)
            s = np.exp(size - (lags / np.exp(decay)) ** power)
            blocks.append(np.outer(s, s) * toeplitz(np.tanh(rho) ** lags))
            prior += (decay - np.log(20)) ** 2 / 4 + (rho - 1) ** 2 / 4 + (logit - 1.5) ** 2 / 2
        covariance = X @ block_diag(*blocks) @ X.T + np.exp(point[-1]) * np.eye(len(rows))
        return (
            target @ np.linalg.solve(covariance, target) + np.linalg.slogdet(covariance)[1] + prior
        ) / 2

    point = rng.uniform(-1, 1, 9)
    assert objective.cost(point) == pytest.approx(dense(point))
    assert objective.expand(point).gradient == pytest.approx(approx_fprime(point, dense), abs=1e-4)


@pytest.mark.parametrize(
    "make",
    [spectra.process, spectra.coloured_noise, spectra.drift, spectra.long_delay, spectra.step],
)
def test_the_taps_are_near_the_truth_and_within_their_bands(local, rng, make):
    records = [make(rng) for _ in range(3)]
    results = [regularised(local, made) for made in records]
    fits, taps, sizes, _ = np.mean(list(map(taps_judged, results, records)), axis=0)
    assert fits > 88 and taps > 0.9 and sizes > 0.8
    assert {result["verdict"]["level"] for result in results} == {"good"}


def test_a_record_without_noise_is_fitted_exactly(local, rng):
    made = spectra.measured(rng, [LAG], rng.standard_normal(900), 600, 0.0)
    result = regularised(local, made)
    assert taps_judged(result, made)[0] > 99.99 and result["model"]["nk"] == [[1]]
    assert result["verdict"]["level"] == "good"


def test_a_controller_is_not_taken_for_the_plant(local, rng):
    result = regularised(local, made := spectra.closed_loop(rng))
    assert result["model"]["nk"][0][0] > 0 and taps_judged(result, made)[0] > 60


def test_a_faint_slow_mode_is_not_taken_for_noise(local, rng):
    b, a = spectra.mode(1.8, 0.008)
    plant = spectra.added(spectra.mode(0.2, 0.3), (0.5 * b, a))
    result = regularised(
        local, made := spectra.measured(rng, [plant], rng.standard_normal(4000), 3000)
    )
    assert taps_judged(result, made)[0] > 88 and result["verdict"]["level"] == "good"


def test_an_integrator_is_not_passed_off_as_a_response_that_ends(local, rng):
    made = spectra.measured(rng, [([0, 0.1], [1, -1])], rng.standard_normal(300), 300, 0.02)
    result = local.run({"data": made.data(local), "model": MODEL})
    assert result.verdict.level == "unusable" and "response_cut_off" in codes(result)


@pytest.mark.parametrize("delay", [0, 40])
def test_it_is_a_linear_model_like_any_other(local, rng, delay):
    plant = np.r_[np.zeros(delay), LAG[0]], LAG[1]
    made, later = (
        spectra.measured(rng, [plant], rng.standard_normal(1500), 1000, 0.1, ([1], [1, -0.8]))
        for _ in range(2)
    )
    result = local.run({"data": made.data(local), "validation": later.data(local), "model": MODEL})
    job, s = local.last_job, result.system
    assert result.verdict.level == "good" and result.fit.validation["y"].simulation > 87
    assert result.derived["gain[y,u0]"].value == pytest.approx(2, rel=0.05)
    assert result.parameters["d[1]"].value == pytest.approx(-0.8, abs=0.06)
    assert result.model.nk == [[delay + 1]]

    simulated = analyse(local, job, {"type": "simulate"}, data=made.data(local)).outputs["y"]
    system = *map(np.array, (s.A, s.B, s.C, s.D)), 1.0
    y = dlsim(system, made.u[0] + 3 - s.input_offset, x0=s.initial_state)[1][:, 0] + s.output_offset
    assert y[100:] == pytest.approx(simulated.value[100:], abs=1e-6)
    for method in ({"type": "simulate"}, {"type": "predict"}, {"type": "predict", "horizon": 3}):
        band = analyse(local, job, method, data=later.data(local)).outputs["y"]
        inside = (band.lower <= later.y[0] - 20) & (later.y[0] - 20 <= band.upper)
        assert 0.88 < inside.mean() < 0.99

    stated = {"type": "oe", "nb": 1, "nf": 1, "nk": delay + 1}
    stated["parameters"] = {f"b{delay + 1}": 0.4, "f1": -0.8}
    control = {"type": "margins", "controller": {"numerator": [0.005, 0], "denominator": [1, -1]}}
    steps, frequencies = (
        {"type": "step_response", "steps": 80},
        {"type": "frequency_response", "frequencies": [0.1, 1]},
    )
    for method, read in (
        (control, lambda r: [r.phase_margin.value, r.peak_sensitivity.value]),
        (steps, lambda r: r.step_response.channels["y"].popitem()[1].value),
        (frequencies, lambda r: r.frequency_response.channels["y"].popitem()[1].phase.value),
    ):
        truth = read(local.run({"model": stated, "method": method}))
        assert read(analyse(local, job, method)) == pytest.approx(truth, rel=0.05, abs=0.02)


def test_each_channel_has_its_own_delay_and_a_resumed_run_is_the_same(rng):
    u, delays = rng.standard_normal((2, 1200)), [[1, 30], [12, 0]]
    columns = {"a": u[0], "b": u[1]}
    for name, own in zip("yz", delays, strict=True):
        parts = (lfilter(np.r_[np.zeros(d), 0.4], LAG[1], x) for d, x in zip(own, u, strict=True))
        columns[name] = sum(parts) + 0.05 * rng.standard_normal(1200)
    columns["z"][rng.random(1200) < 0.1] = np.nan
    result, resumed = (fit(Local(resume), columns, MODEL, ("y", "z")) for resume in (False, True))
    assert result.parameters == resumed.parameters and not codes(result)
    assert result.model.nk == delays
    for output, own in zip("yz", delays, strict=True):
        for name, delay in zip("ab", own, strict=True):
            taps = curve(dict(result.impulse_response.channels[output][name]))
            assert taps[delay : delay + 3] == pytest.approx([0.4, 0.32, 0.256], abs=0.01)
            assert result.derived[f"gain[{output},{name}]"].value == pytest.approx(2, rel=0.05)


def test_limits_cut_it_short_and_refusals_name_their_field(local, rng):
    data = spectra.damped(rng).data(local)
    job = {"data": data, "model": MODEL}
    assert codes(local.run(job | {"method": {"type": "pe", "max_iterations": 1}})) >= {
        "not_converged"
    }
    for field, change in {
        "method.type": {"method": {"type": "mcmc"}},
        "method.loss": {"method": {"type": "pe", "loss": "huber"}},
        "data.inputs": {"data": data | {"inputs": []}},
        "data.rows": {"data": data | {"rows": [0, 20]}},
        "model.nk": {"model": MODEL | {"nk": [[1, 2]]}},
        "model.parameters": {"model": MODEL | {"parameters": {"offset": 0}}},
    }.items():
        with pytest.raises(SpecError) as refusal:
            local.run(job | change)
        assert refusal.value.field == field
