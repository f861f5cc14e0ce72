"""With no input the default likelihood is the exact one. The oracle is statsmodels."""

import numpy as np
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.structural import UnobservedComponents
from statsmodels.tsa.statespace.varmax import VARMAX

from tests.plants import fit, values

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")


def fixed(**entries):
    return {name: {"value": value, "fixed": True} for name, value in entries.items()}


@pytest.mark.parametrize("method", ["pe", "em"])
@pytest.mark.parametrize(("a", "c", "gaps"), [([-1.1, 0.5], [0.5, 0.3], 0), ([-0.98], [-0.4], 0.1)])
def test_a_free_model_is_an_arma_model(local, method, a, c, gaps):
    rng = np.random.default_rng(0)
    y = 10 + lfilter([1, *c], [1, *a], rng.standard_normal(1150))[1000:]
    y[rng.random(150) < gaps] = np.nan
    result = fit(local, {"y": y}, {"type": "state_space", "order": len(a)}, type=method)
    other = SARIMAX(y, np.ones(150), order=(len(a), 0, len(c))).fit(disp=0, maxiter=200)
    assert (result.model.initial_state, result.converged) == ("stationary", True)
    assert result.log_likelihood == pytest.approx(other.llf, abs=1e-3)
    assert result.criteria.parameters == len(other.params)
    rmse = np.sqrt(np.nanmean((y - other.fittedvalues) ** 2))
    assert result.fit.estimation["y"].prediction_rmse == pytest.approx(rmse, rel=1e-3)


def test_a_vector_autoregression(local):
    e = np.random.default_rng(1).standard_normal((2, 300))
    first = lfilter([1], [1, -0.8], e[0])
    y = np.array([first, lfilter([1], [1, -0.5], e[1] + 0.4 * np.roll(first, 1))]).T[200:]
    block = fixed(C=np.eye(2).tolist(), R=0, S=0)
    model = {"type": "state_space", "order": 2, "offset": False, "parameters": block}
    result = fit(local, {"p": y[:, 0], "q": y[:, 1]}, model, outputs=("p", "q"))
    other = VARMAX(y, order=(1, 0), trend="n").fit(disp=0, cov_type="approx")
    entries = [result.parameters[f"A[{i},{j}]"] for i in range(2) for j in range(2)]
    assert result.log_likelihood == pytest.approx(other.llf, abs=1e-3)
    np.testing.assert_allclose([one.value for one in entries], other.params[:4], atol=2e-3)
    np.testing.assert_allclose([one.std for one in entries], other.bse[:4], rtol=0.1)


def test_a_fixed_unit_root_starts_diffuse(local):
    e = np.random.default_rng(2).standard_normal((2, 100))
    y = 50 + 0.5 * e[0].cumsum() + e[1]
    model = {"type": "state_space", "order": 1, "offset": False, "parameters": fixed(A=1, C=1, S=0)}
    result = fit(local, {"y": y}, model)
    other = UnobservedComponents(y, "llevel", use_exact_diffuse=True).fit(disp=0)
    assert result.model.initial_state == "diffuse"
    np.testing.assert_allclose(values(result, "R[0,0]", "Q[0,0]"), other.params, rtol=5e-3)


def test_a_free_response_keeps_its_initial_state(local):
    t = np.arange(200)
    y = 0.98**t * np.cos(0.3 * t) + 0.02 * np.random.default_rng(3).standard_normal(200)
    result = fit(local, {"y": y}, {"type": "state_space", "order": 2})
    assert result.model.initial_state == "estimate"
    assert np.hypot(*result.poles[0]) == pytest.approx(0.98, abs=2e-3)


@pytest.mark.parametrize("sampler", ["nuts", "gibbs"])
def test_the_posterior_is_that_of_the_exact_likelihood(local, sampler):
    e = np.random.default_rng(4).standard_normal((2, 120))
    y = (lfilter([1], [1, -0.9], e[0]) + 0.5 * e[1])[100:]
    block = fixed(C=1, Q=1, R=0.25, S=0) | {"A": {"prior": "normal(0.5, 1)"}}
    model = {"type": "state_space", "order": 1, "offset": False, "parameters": block}
    found = fit(local, {"y": y}, model, type="mcmc", sampler=sampler).parameters["A[0,0]"]
    other, grid = SARIMAX(y, order=(1, 0, 0), measurement_error=True), np.arange(-0.995, 1, 0.01)
    weights = np.exp([other.loglike([a, 0.25, 1]) - (a - 0.5) ** 2 / 2 for a in grid])
    mean = np.average(grid, weights=weights)
    std = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert found.value == pytest.approx(mean, abs=0.15 * std)
    assert found.std == pytest.approx(std, rel=0.1)
