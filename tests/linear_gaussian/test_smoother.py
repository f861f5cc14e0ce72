"""The recursions against the dense Gaussian of all states and outputs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, stats

from core.numerics.kalman import smoother
from core.numerics.kalman.forecast import forecast
from core.numerics.kalman.steady import lyapunov, steady_state

CASES = {
    "settling": {"rows": 150},
    "gaps": {"rows": 150, "gaps": True},
    "time-varying": {"rows": 30, "varying": True, "gaps": True},
    "singular noise": {"rows": 60, "rank": 2, "gaps": True},
    "beyond the small loops": {"rows": 40, "n": 7, "p": 3},
}
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def draw(rows, n=3, p=2, rank=None, varying=False, gaps=False):
    rng = np.random.default_rng(1)
    count = rows if varying else 1
    G = rng.normal(size=(count, n + p, n)) * 0.7 / np.sqrt(n)
    root, start = rng.normal(size=(count, n + p, rank or n + p)), rng.normal(size=(n, n))
    drive, y = rng.normal(size=(rows, n + p)), rng.normal(size=(rows, p))
    if gaps:
        y[3:6], y[9:25, 0], y[-1, 1] = np.nan, np.nan, np.nan
    noise = root @ root.transpose(0, 2, 1)
    return smoother.Matrices(G, noise, drive, rng.normal(size=n), start @ start.T), y


def dense(model, y):
    """Return the mean and covariance of [x[t]; y[t]] for all t, and which entries are outputs."""
    rows, (size, n) = len(y), model.G.shape[1:]
    G, noise = (np.broadcast_to(a, (rows, *a.shape[1:])) for a in (model.G, model.noise))
    x, X, means, maps = model.mean, np.eye(n, n + rows * size), [], []
    for t in range(rows):
        z, Z = G[t] @ x + model.drive[t], G[t] @ X + np.eye(size, X.shape[1], n + t * size)
        means, maps = [*means, x, z[n:]], [*maps, X, Z[n:]]
        x, X = z[:n], Z[:n]
    M = np.vstack(maps)
    return np.concatenate(means), M @ linalg.block_diag(model.covariance, *noise) @ M.T


def conditioned(model, y):
    """Return the log-likelihood, and the mean and variance of [x; y] by row."""
    mean, covariance = dense(model, y)
    values = np.hstack([np.full((len(y), len(model.mean)), np.nan), y]).ravel()
    seen = ~np.isnan(values)
    inner = covariance[np.ix_(seen, seen)]
    gain = np.linalg.solve(inner, covariance[seen]).T
    value = stats.multivariate_normal.logpdf(values[seen], mean[seen], inner)
    variance = covariance.diagonal() - (gain * covariance[:, seen]).sum(axis=1)
    mean = mean + gain @ (values - mean)[seen]
    return value, mean.reshape(len(y), -1), variance.reshape(len(y), -1)


@cases
def test_smoother_is_the_dense_conditional(case):
    model, y = draw(**case)
    n, found = len(model.mean), smoother.smooth(model, y, variances=True)
    value, mean, variance = conditioned(model, y)
    assert found.log_likelihood == pytest.approx(value, rel=1e-10)
    assert smoother.log_likelihood(model, y) == found.log_likelihood
    np.testing.assert_allclose(found.mean, mean[:, :n], atol=1e-8)
    np.testing.assert_allclose(found.variance, variance[:, :n], atol=1e-8)
    np.testing.assert_allclose(found.covariance.sum(0).diagonal(), variance[:, :n].sum(0), 1e-8)


@cases
def test_filter_and_forecast_condition_on_the_past_alone(case):
    model, y = draw(**case)
    n, past = len(model.mean), np.where(np.arange(len(y))[:, None] <= 20, y, np.nan)
    _, mean, variance = conditioned(model, past)
    found = smoother.filtered(model, y)
    np.testing.assert_allclose([a[20] for a in found], [mean[20, :n], variance[20, :n]], atol=1e-8)
    for horizon in (1, 2, 7):
        row, found = 20 + horizon, forecast(model, y, horizon)
        expected = mean[row, n:], variance[row, n:]
        np.testing.assert_allclose([a[row] for a in found], expected, atol=1e-8)


@cases
@pytest.mark.parametrize("diffuse", [False, True])
def test_gradient_agrees_with_differences(case, diffuse):
    model, y = draw(**case)
    model.diffuse, rng = diffuse, np.random.default_rng(2)
    gradient = smoother.smooth(model, y).gradient
    for name in ("G", "noise", "drive", "mean", "covariance"):
        value = getattr(model, name)
        move = rng.normal(size=value.shape)
        if name in ("noise", "covariance"):
            move = move @ value + (move @ value).swapaxes(-1, -2)
            move = move if "rank" not in case else value
        ahead, behind = (
            smoother.log_likelihood(replace(model, **{name: value + h * move}), y)
            for h in (1e-6, -1e-6)
        )
        slope = np.vdot(getattr(gradient, name), move)
        assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6, abs=1e-6)


def test_diffuse_start_is_the_limit_of_a_vague_one():
    model, y = draw(rows=400)
    exact = smoother.smooth(replace(model, diffuse=True), y, variances=True)
    vague = smoother.smooth(replace(model, covariance=1e8 * np.eye(3)), y, variances=True)
    assert exact.log_likelihood == pytest.approx(vague.log_likelihood + 1.5 * np.log(1e8), abs=1e-4)
    np.testing.assert_allclose(exact.mean, vague.mean, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(exact.variance, vague.variance, rtol=1e-4)
    mean, _ = smoother.filtered(replace(model, diffuse=True), y)
    assert np.isnan(mean[0]).all()
    np.testing.assert_allclose(mean[-1], exact.mean[-1], atol=1e-8)


@pytest.mark.parametrize("noise_on", [slice(None), slice(0, 3), slice(3, None)])
def test_steady_state_is_scipys_for_an_unstable_plant(noise_on):
    model, _ = draw(rows=1)
    G, noise = 4 * model.G[0], np.zeros((5, 5))
    noise[noise_on, noise_on] = model.noise[0][noise_on, noise_on]
    A, C, found = G[:3], G[3:], steady_state(G, noise)
    P = linalg.solve_discrete_are(A.T, C.T, noise[:3, :3], noise[3:, 3:], s=noise[:3, 3:])
    np.testing.assert_allclose(found.P, P, rtol=1e-7, atol=1e-9)
    L = A - found.K @ C
    np.testing.assert_allclose(lyapunov(L, P), linalg.solve_discrete_lyapunov(L.T, P), 1e-8)
