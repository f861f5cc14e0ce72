"""A plant at rest, and a disturbance that drifts. The oracles are statsmodels and SciPy."""

import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.signal import lfilter
from statsmodels.tools.numdiff import approx_hess
from statsmodels.tsa.statespace.sarimax import SARIMAX

from core.errors import SpecError
from core.families import family_for
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.plants import codes, fit, job, stds, values

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")

OE = {"type": "oe", "nb": 1, "nf": 1}
STEADY = {"initial_state": "steady"}
DRIFT = {"type": "bj", "nb": 1, "nf": 1, "nc": 1, "nd": 0, "integrate_noise": True}


def response(u, b=0.2, f=-0.9, before=None):
    return lfilter([0, b], [1, f], u - (u[0] if before is None else before))


def binary(rng, rows, hold=15):
    return np.repeat(rng.choice([-1.0, 1.0], rows // hold + 1), hold)[:rows]


def gain(result):
    found = result.derived["gain[y,u]"]
    return found.value, found.std


def record(seed, drifts, rows=300, gaps=0.0):
    rng = np.random.default_rng(seed)
    u, e = 3 + binary(rng, rows), 0.05 * rng.standard_normal(rows + 200)
    noise = lfilter([1, -0.5], np.convolve([1, -0.7], [1, -1.0 * drifts]), e)[200:]
    y = np.where(rng.random(rows) < gaps, np.nan, 20 + response(u) + noise)
    if gaps:
        y[:3] = np.nan
    return {"u": u, "y": y}


def oracle(columns, drifts, b, f, c, d, variance, offset=0.0):
    """Return statsmodels' filter of what the plant leaves, with an exactly diffuse level."""
    left = columns["y"] - offset - response(columns["u"], b, f)
    model = SARIMAX(left, order=(1, int(drifts), 1), tolerance=0)
    if drifts:
        from statsmodels.tsa.statespace.initialization import Initialization

        start = Initialization(model.k_states)
        start.set(0, "diffuse")
        start.set((1, model.k_states), "stationary")
        model.ssm.initialization, model.loglikelihood_burn = start, 0
    return model.filter([-d, c, variance]), left


def experiments(local, parts, model, **more):
    data = [{"dataset": local.upload(p), "inputs": ["u"], "outputs": ["y"], **more} for p in parts]
    return local.run({"data": data, "model": model, "method": {"type": "pe"}})


@pytest.mark.parametrize("model", [OE, {"type": "armax", "na": 1, "nb": 1, "nc": 1}, DRIFT])
def test_a_step_at_the_first_row_gives_the_gain(local, model):
    u, t = np.ones(100), np.arange(100)
    y = 7 + 2 * (1 - np.exp(-t / 15)) + 0.01 * np.random.default_rng(0).normal(size=100)
    result = experiments(local, [{"u": u, "y": y}], model, inputs_before={"u": 0})
    best, covariance = curve_fit(
        lambda t, k, y0, tau: y0 + k * -np.expm1(-t / tau), t, y, [2, 7, 9]
    )
    assert result.model.initial_state == "steady"
    assert gain(result)[0] == pytest.approx(best[0], abs=1e-4 if model is OE else 0.02)
    assert not codes(result) & {"constant_channel", "weak_excitation"}
    assert result.fit.estimation["y"].simulation > 97
    if model is OE:
        assert gain(result)[1] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.15)
        assert values(result, "offset", "input_offset") == pytest.approx([best[1], 0], abs=1e-4)


def test_inputs_before_must_name_an_input(local):
    with pytest.raises(SpecError, match="no input 'v'"):
        experiments(local, [record(0, False)], OE, inputs_before={"v": 0})


@pytest.mark.parametrize("gaps", [0.0, 0.25])
@pytest.mark.parametrize("drifts", [False, True])
def test_the_estimate_maximises_the_exact_likelihood(local, drifts, gaps):
    columns = record(1, drifts, gaps=gaps)
    result = fit(local, columns, DRIFT | STEADY | {"nd": 1, "integrate_noise": drifts})
    names = ["b1", "f1", "c1", "d1", "noise_variance", *["offset"] * (not drifts)]
    found, first = values(result, *names), np.isnan(columns["y"]).argmin()

    def likelihood(theta):
        return oracle(columns, drifts, *theta)[0].llf_obs[first + drifts :].sum()

    assert result.converged
    assert not any(name.startswith("x0") for name in result.parameters)
    assert result.log_likelihood == pytest.approx(likelihood(found), abs=1e-6)
    errors = np.sqrt(np.linalg.inv(-approx_hess(found, likelihood)).diagonal())
    for step in np.diag(errors):
        assert abs(likelihood(found + step / 100) - likelihood(found - step / 100)) < 2e-3


@pytest.mark.parametrize("gaps", [0.0, 0.25])
@pytest.mark.parametrize(
    "model",
    [
        DRIFT,
        DRIFT | STEADY,
        DRIFT | {"initial_state": "zero", "nk": 0},
        DRIFT | STEADY | {"integrate_noise": False, "nd": 1, "nk": 3},
        {"type": "armax", "na": 1, "nb": 1, "nc": 2, "integrate_noise": True},
        {"type": "arx", "na": 2, "nb": 1, "offset": False} | STEADY,
    ],
)
def test_one_step_errors_give_the_likelihood(local, model, gaps):
    columns = record(2, model.get("integrate_noise", False), gaps=gaps)
    spec = job(local.upload(columns), model, tolerance=1e-9)
    result, problem = local.run(spec), resolve(JobSpec.model_validate(spec), local)
    family, theta = family_for(problem), values(result, *problem.parameters.names)
    experiment = problem.data.experiments[0]
    track = family.dynamics(theta).predict(experiment, state=family.known_state(theta, 0))
    terms = (experiment.y - track.mean) ** 2 / track.variance + np.log(2 * np.pi * track.variance)
    assert -0.5 * terms[np.isfinite(terms)].sum() == pytest.approx(result.log_likelihood, abs=1e-4)
    assert np.isinf(terms).sum() == model.get("integrate_noise", False)


@pytest.mark.parametrize("drifts", [False, True])
def test_predictions_ahead_are_those_of_a_kalman_filter(local, drifts):
    columns, row, horizon = record(3, drifts, gaps=0.25), 14, 4
    given = {"b1": 0.2, "f1": -0.9, "c1": -0.5, "d1": -0.7, "noise_variance": 0.0025, "offset": 20}
    model = DRIFT | STEADY | {"nd": 1, "integrate_noise": drifts}
    model["parameters"] = given | {"input_offset": columns["u"][0]}
    spec = job(local.upload(columns), model) | {"method": {"type": "predict", "horizon": horizon}}
    found = local.run(spec).outputs["y"]
    early = columns | {"y": np.where(np.arange(300) > row - horizon, np.nan, columns["y"])}
    other, _ = oracle(early, drifts, *given.values())
    mean = 20 + response(columns["u"])[row] + other.forecasts[0, row]
    assert found.value[row] == pytest.approx(mean, abs=1e-8)
    assert found.std[row] ** 2 == pytest.approx(other.forecasts_error_cov[0, 0, row], rel=1e-6)


@pytest.mark.parametrize("model", [OE, {"type": "armax", "na": 1, "nb": 1, "nc": 1}, DRIFT])
@pytest.mark.parametrize("pole", [0.9, 1.0])
def test_experiments_rest_at_their_own_levels(local, model, pole):
    rng, parts = np.random.default_rng(4), []
    for rest, level, step in ((2.0, 10.0, 1.0), (2.0 if pole == 1 else 6.0, 18.0, -0.5)):
        u = rest + step * ((np.arange(150) >= 5) & (np.arange(150) < 90))
        parts.append({"u": u, "y": level + response(u, f=-pole) + 0.02 * rng.normal(size=150)})
    result = experiments(local, parts, model | STEADY)
    names = ["b1", "a1" if "na" in model else "f1"]
    assert values(result, *names) == pytest.approx([0.2, -pole], abs=3e-3)
    assert result.fit.estimation["y"].simulation_rmse < 0.025
    if "integrate_noise" not in model:
        assert values(result, "offset", "rest_output[1]") == pytest.approx([10, 18], abs=0.03)


def test_an_unstable_plant_in_a_loop_may_start_at_rest(local):
    rng = np.random.default_rng(5)
    reference, e, (u, y) = binary(rng, 400), 0.05 * rng.standard_normal(400), np.zeros((2, 400))
    for t in range(1, 400):
        y[t] = 1.05 * y[t - 1] + 0.5 * u[t - 1] + e[t]
        u[t] = reference[t] - 0.8 * y[t]
    result = fit(local, {"u": u, "y": y}, {"type": "arx", "na": 1, "nb": 1} | STEADY)
    assert result.converged
    assert (abs(values(result, "a1", "b1") - [-1.05, 0.5]) < 3 * stds(result, "a1", "b1")).all()


@pytest.mark.parametrize("model", [OE | STEADY, DRIFT | STEADY, DRIFT])
def test_new_data_are_not_taken_to_be_at_rest(local, model):
    rng = np.random.default_rng(6)
    u = binary(rng, 400)
    u[190:] *= -u[189] * u[190]
    shift = 5.0 * (np.arange(400) >= 193) * ("integrate_noise" in model)
    dataset = local.upload({"u": u, "y": response(u) + shift + 0.02 * rng.normal(size=400)})
    spec = job(dataset, model)
    later = spec["data"] | {"rows": [193, 400]}
    spec |= {"data": spec["data"] | {"rows": [0, 190]}, "validation": later | {"settle": 60}}
    assert local.run(spec).fit.validation["y"].simulation_rmse < 0.035


def test_a_drifting_series_is_an_arima_model(local):
    y = record(7, True)["y"] - response(record(7, True)["u"])
    result = fit(local, {"y": y}, {"type": "armax", "na": 1, "nc": 1, "integrate_noise": True})
    other = SARIMAX(np.diff(y), order=(1, 0, 1), tolerance=0)
    found = values(result, "a1", "c1", "noise_variance") * [-1, 1, 1]
    assert result.log_likelihood == pytest.approx(other.loglike(found), abs=1e-5)
    assert result.log_likelihood > other.fit(disp=0).llf - 1e-3


@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        (DRIFT | STEADY, "nuts"),
        (DRIFT | {"noise": {"distribution": "student_t"}}, "nuts"),
        (DRIFT | STEADY | {"integrate_noise": False, "nd": 1}, "auto"),
    ],
)
def test_the_posterior_agrees_with_the_likelihood(local, model, sampler):
    spec = job(local.upload(record(8, model["integrate_noise"], gaps=0.1)), model) | {"seed": 1}
    point = local.run(spec)
    result = local.run(spec | {"method": {"type": "mcmc", "sampler": sampler}})
    assert result.converged
    assert gain(result)[0] == pytest.approx(gain(point)[0], abs=0.3 * gain(point)[1])
    assert gain(result)[1] == pytest.approx(gain(point)[1], rel=0.25)
    assert values(result, "offset") == pytest.approx(values(point, "offset"), abs=0.05)


@pytest.mark.parametrize(
    "model", [DRIFT, DRIFT | STEADY, DRIFT | {"nd": 1, "integrate_noise": False}]
)
@pytest.mark.parametrize("seed", [2, 3])
def test_under_a_drift_the_level_is_the_best_constant(local, model, seed):
    rng = np.random.default_rng(seed)
    u = binary(rng, 900, 20)
    y = response(u) + 0.005 * np.arange(900) + 0.05 * rng.normal(size=900)
    spec = job(local.upload({"u": u, "y": y}), model)
    later = spec["data"] | {"rows": [600, 900]}
    result = local.run(spec | {"data": spec["data"] | {"rows": [0, 600]}, "validation": later})
    left, (offset, point) = y - response(u), values(result, "offset", "input_offset")
    assert gain(result)[0] == pytest.approx(2, abs=0.05)
    assert offset + 2 * (u[0] - point) == pytest.approx(left[:600].mean(), abs=0.05)
    assert result.fit.estimation["y"].simulation_rmse == pytest.approx(left[:600].std(), rel=0.06)
    # New data fit an initial state beside the constant.
    squares = np.linalg.lstsq(np.c_[np.ones(300), 0.9 ** np.arange(300)], left[600:])[1][0]
    found = result.fit.validation["y"].simulation_rmse
    assert found == pytest.approx(np.sqrt(squares / 300), rel=0.06)
