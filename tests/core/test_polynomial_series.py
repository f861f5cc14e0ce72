"""A time series gets its exact likelihood. The oracles are statsmodels and the dense Gaussian."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.statespace.sarimax import SARIMAX

from tests.plants import fit, job, stds, values

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")


def series(a, c, rows, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    y = 10 + lfilter([1, *c], [1, *a], rng.standard_normal(rows + 5000))[5000:]
    return np.where(rng.random(rows) < gaps, np.nan, y)


def fixed(**entries):
    return {name: {"value": value, "fixed": True} for name, value in entries.items()}


def names(na, nc):
    return [f"a{i + 1}" for i in range(na)] + [f"c{i + 1}" for i in range(nc)]


def oracle(y, result, na, nc):
    """Return statsmodels' model with a mean, and our estimate in its order and signs."""
    found = values(result, "offset", *names(na, nc), "noise_variance")
    found[1 : 1 + na] *= -1
    return SARIMAX(y, np.ones(len(y)), order=(na, 0, nc), tolerance=0), found


@pytest.mark.parametrize(
    ("a", "c", "rows", "gaps"),
    [
        ([-0.6], [], 50, 0),
        ([], [-0.5, 0.3], 80, 0),
        ([-1.1, 0.4], [0.5], 150, 0),
        ([-1.1, 0.4], [0.5], 150, 0.2),
        ([-0.995], [], 200, 0),
        ([-1.8, 0.98], [0.3], 200, 0),
        ([], [-0.93], 200, 0.05),
    ],
)
def test_the_estimate_is_the_maximum_of_the_exact_likelihood(local, a, c, rows, gaps):
    y = series(a, c, rows, gaps=gaps)
    y[0] = np.nan if gaps else y[0]
    result = fit(local, {"y": y}, {"type": "armax", "na": len(a), "nc": len(c)})
    other, found = oracle(y, result, len(a), len(c))
    assert (result.model.initial_state, result.converged) == ("stationary", True)
    assert result.log_likelihood == pytest.approx(other.loglike(found), abs=1e-6)
    assert result.log_likelihood > max(other.fit(s, disp=0).llf for s in (None, found)) - 1e-3
    assert result.criteria.parameters == len(found)
    errors = other.smooth(found, cov_type="oim").bse[1:-1]
    np.testing.assert_allclose(stds(result, *names(len(a), len(c))), errors, rtol=0.15)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_fixed_differencing_conditions_on_the_first_rows(local, gaps):
    delta = np.convolve([1, -1], [1, 0, 0, 0, -1])
    y = 1e3 + lfilter([1], delta, series([-0.5], [0, 0, 0, -0.6], 120) - 10)
    y[np.random.default_rng(1).random(120) < gaps] = np.nan
    y[2] = np.nan if gaps else y[2]
    block = fixed(c1=0, c2=0, c3=0, **{f"d{i}": delta[i] for i in range(1, 6)})
    model = {"type": "polynomial", "na": 1, "nc": 4, "nd": 5, "parameters": block}
    result = fit(local, {"y": y}, model)
    orders = {"order": (1, 1, 0), "seasonal_order": (0, 1, 1, 4)}
    other = SARIMAX(y, **orders, use_exact_diffuse=True).fit(disp=0)
    found = values(result, "a1", "c4", "noise_variance") * [-1, 1, 1]
    np.testing.assert_allclose(found, other.params, atol=2e-3)
    assert result.log_likelihood == pytest.approx(other.llf + 2.5 * np.log(2 * np.pi), abs=1e-3)
    assert result.parameters["offset"].fixed


@pytest.mark.parametrize("variance", [{}, {"value": 2.0, "fixed": True}, {"max": 0.7}])
def test_experiments_share_a_model_and_each_starts_from_its_law(local, variance):
    from scipy.optimize import minimize

    records = [series([-0.8], [0.4], rows, seed) for seed, rows in enumerate((30, 12, 45))]
    model = {"type": "armax", "na": 1, "nc": 1, "parameters": {"noise_variance": variance}}
    data = [job(local.upload({"y": y}), model, ())["data"] for y in records]
    result = local.run({"data": data, "model": model, "method": {"type": "pe"}})

    def cost(x):
        covariances = arma_acovf([1, x[0]], [1, x[1]], 45, x[3])
        laws = (multivariate_normal(cov=toeplitz(covariances[: len(y)])) for y in records)
        return -sum(law.logpdf(y - x[2]) for law, y in zip(laws, records, strict=True))

    found = values(result, "a1", "c1", "offset", "noise_variance")
    limits = (variance.get("value", 0.1), variance.get("value", variance.get("max", 9)))
    best = minimize(cost, found, bounds=[(-0.99, 0.99)] * 2 + [(0, 20), limits])
    assert result.log_likelihood == pytest.approx(-cost(found), abs=1e-6)
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize(("pole", "first"), [(1.03, 0), (0.8, 60)])
def test_an_explosion_or_a_transient_is_fitted_from_its_first_rows(local, pole, first):
    e = np.random.default_rng(2).standard_normal(200)
    e[0] += first
    y = lfilter([1], [1, -pole], e)
    result = fit(local, {"y": y}, {"type": "arx", "na": 1})
    assert result.model.initial_state == "estimate"
    assert -values(result, "a1")[0] == pytest.approx(np.polyfit(y[:-1], y[1:], 1)[0], abs=1e-4)


@pytest.mark.parametrize("horizon", [1, 3])
def test_predictions_and_scores_are_those_of_the_exact_filter(local, horizon):
    y = series([-0.7], [-0.9, 0.5], 60, gaps=0.1)
    spec = job(local.upload({"y": y}), {"type": "armax", "na": 1, "nc": 2}, ())
    result = local.run(spec)
    other, found = oracle(y, result, 1, 2)
    filtered = other.smooth(found)
    rmse = np.sqrt(np.nanmean((y - filtered.fittedvalues) ** 2))
    assert result.fit.estimation["y"].prediction_rmse == pytest.approx(rmse, rel=1e-6)
    block = dict(zip(names(1, 2), values(result, *names(1, 2)), strict=True))
    block |= {"offset": found[0], "noise_variance": found[-1]}
    spec |= {"model": spec["model"] | {"parameters": block}}
    ours = local.run(spec | {"method": {"type": "predict", "horizon": horizon}}).outputs["y"]
    for row in (3, 4, 59):
        ahead = filtered.get_prediction(row + 1 - horizon, row, dynamic=True)
        assert ours.value[row] == pytest.approx(ahead.predicted_mean[-1], abs=1e-6)
        assert ours.std[row] == pytest.approx(ahead.se_mean[-1], rel=1e-6)


def test_a_stored_fit_with_initial_states_keeps_them(local):
    """Results of the first release have `x0`, and a model that does not say so."""
    model = {"type": "armax", "na": 1, "nc": 1}
    spec = job(local.upload({"y": series([-0.7], [0.5], 80)}), model, ())
    old = local.run(spec | {"model": model | {"initial_state": "estimate"}})
    old.model = type(old.model).model_validate(model)
    spec["model"] = {"type": "fitted", "job": local.last_job}
    again, predicted = local.run(spec), local.run(spec | {"method": {"type": "predict"}})
    assert values(again, "a1", "x0[0]") == pytest.approx(values(old, "a1", "x0[0]"), abs=1e-2)
    assert predicted.fit.estimation == old.fit.estimation


def test_a_search_ranks_by_the_exact_bic(local):
    y = series([], [-0.8], 200)
    result = fit(local, {"y": y}, {"type": "armax"})
    assert (result.model.na, result.model.nc) == (0, 1)
    bic = SARIMAX(y, np.ones(200), order=(0, 0, 1)).fit(disp=0).bic
    assert result.search[0].score == pytest.approx(bic, abs=0.05)


def test_a_robust_loss_keeps_the_stationary_start(local):
    e = np.random.default_rng(3).standard_t(2.5, 600)
    y = lfilter([1, 0.5], [1, -0.7], e)[100:]
    result = fit(local, {"y": y}, {"type": "armax", "na": 1, "nc": 1}, loss="huber")
    assert (result.model.initial_state, result.converged) == ("stationary", True)
    assert (np.abs(values(result, "a1", "c1") - [-0.7, 0.5]) < 3 * stds(result, "a1", "c1")).all()


@pytest.mark.parametrize("sampler", ["metropolis", "nuts"])
def test_the_posterior_is_that_of_the_exact_likelihood(local, sampler):
    y = series([-0.7], [0.5], 25, gaps=0.1)
    block = {name: {"prior": "uniform(-1, 1)"} for name in ("a1", "c1")}
    block |= fixed(offset=10, noise_variance=1)
    model = {"type": "armax", "na": 1, "nc": 1, "parameters": block}
    result = fit(local, {"y": y}, model, type="mcmc", sampler=sampler)
    other, grid = SARIMAX(y - 10, order=(1, 0, 1)), np.linspace(-0.98, 0.98, 50)
    weights = np.exp([[other.loglike([-a, c, 1]) for c in grid] for a in grid])
    for name, marginal in zip(("a1", "c1"), (weights.sum(1), weights.sum(0)), strict=True):
        mean = np.average(grid, weights=marginal)
        std = np.sqrt(np.average((grid - mean) ** 2, weights=marginal))
        assert result.parameters[name].value == pytest.approx(mean, abs=0.15 * std)
        assert result.parameters[name].std == pytest.approx(std, rel=0.1)
