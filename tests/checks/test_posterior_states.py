"""The states under a posterior, against Gaussian conditioning on a grid of the parameters."""

import numpy as np
import pytest
from scipy.signal import lfilter

from core.local import Local
from tests.equations.chains import record, two_regimes

NILE = np.array([
    1120, 1160, 963, 1210, 1160, 1160, 813, 1230, 1370, 1140, 995, 935, 1110, 994, 1020,
    960, 1180, 799, 958, 1140, 1100, 1210, 1150, 1250, 1260, 1220, 1030, 1100, 774, 840,
], float)  # fmt: skip
LEVEL = {
    "type": "equations",
    "parameters": {
        "sq": {"value": 40, "prior": "half_normal(200)"},
        "sr": {"value": 120, "prior": "half_normal(200)"},
    },
    "states": {"x": {"initial": "normal(1000, 500)", "next": "normal(x, sq)"}},
    "outputs": {"y": "normal(x, sr)"},
}
ROWS = 40


def on_grid(seen):
    """Return the level's means and standard deviations given so many rows, over the posterior."""
    q, r = (grid.reshape(-1, 1, 1) for grid in np.meshgrid(*[np.arange(3, 400, 6.0)] * 2))
    level = 500.0**2 + q**2 * np.minimum.outer(np.arange(ROWS), np.arange(ROWS))
    measured, y = level[:, :30, :30] + r**2 * np.eye(30), NILE - 1000
    logs = np.linalg.slogdet(measured)[1] + np.linalg.solve(measured, y) @ y
    logs += (q.ravel() ** 2 + r.ravel() ** 2) / 200**2
    weights = np.exp((logs.min() - logs) / 2)
    gains = np.linalg.solve(measured[:, :seen, :seen], level[:, :seen])
    means = y[:seen] @ gains
    variances = level.diagonal(axis1=1, axis2=2) - (gains * level[:, :seen]).sum(axis=1)
    mean, square = (np.average(v, 0, weights) for v in (means, means**2 + variances))
    return 1000 + mean, np.sqrt(square - mean**2)


@pytest.fixture(scope="module")
def states():
    local = Local()
    data = {"dataset": local.upload({"y": NILE}), "outputs": ["y"]}
    local.run({"data": data, "model": LEVEL, "method": {"type": "mcmc", "target_ess": 3000}})
    longer = local.upload({"y": np.r_[NILE, [np.nan] * (ROWS - 30)]})
    job = {"data": data | {"dataset": longer}, "model": {"type": "fitted", "job": local.last_job}}
    return lambda **method: local.run(job | {"method": method})


@pytest.mark.parametrize("options", [{}, {"particles": 2000}])
def test_smoothed_states_have_the_parameters_doubt(states, options):
    result, (mean, std) = states(type="smooth", **options), on_grid(30)
    np.testing.assert_allclose(std[[29, 39]], [105.7, 255.3], rtol=0.01)
    np.testing.assert_allclose(result.states["x"].std, std, rtol=0.05)
    np.testing.assert_allclose((result.states["x"].mean - mean) / std, 0, atol=0.08)
    assert result.uncertainty == "draws"


@pytest.mark.parametrize("options", [{}, {"particles": 2000}])
def test_filtered_states_have_it_too(states, options):
    found, (mean, std) = states(type="filter", **options).states["x"], on_grid(9)
    assert found.std[8] == pytest.approx(std[8], rel=0.05)
    assert found.mean[8] == pytest.approx(mean[8], abs=0.08 * std[8])


def test_states_in_a_free_basis_are_those_of_the_reported_model(local):
    """Gibbs sampling wanders through the bases, in which a state may have any size and sign."""
    u, e = np.random.default_rng(0).standard_normal((2, 150))
    signal = lfilter([0, 1], [1, -0.8], u)
    data = {"dataset": local.upload({"u": u, "y": signal + 0.3 * e}), "inputs": ["u"]}
    data["outputs"], model = ["y"], {"type": "state_space", "order": 1, "offset": False}
    method = {"type": "mcmc", "sampler": "gibbs", "draws": 300, "chains": 2}
    gain = local.run({"data": data, "model": model, "method": method}).parameters["C[0,0]"].value
    fitted = {"type": "fitted", "job": local.last_job}
    (x,) = local.run({"data": data, "model": fitted, "method": {"type": "smooth"}}).states.values()
    errors, std = gain * np.array(x.mean) - signal, abs(gain) * np.array(x.std)
    assert std.max() < 0.3 and std[0] > 0.1
    assert np.abs(errors / std).max() < 3.5


def test_regimes_are_averaged_over_the_draws(local):
    """The last row is not measured, so its regime has the chance of staying in the one before."""
    y = np.r_[record(np.random.default_rng(0), 20), 12.0, np.nan]
    data = {"dataset": local.upload({"y": y}), "outputs": ["y"]}
    local.run({"data": data, "model": two_regimes(), "method": {"type": "mcmc", "draws": 100}})
    fitted, stays = {"type": "fitted", "job": local.last_job}, local.fit(local.last_job).draws
    for method in ("filter", "smooth"):
        found = local.run({"data": data, "model": fitted, "method": {"type": method}})
        assert found.states["z"].mean[-1] == pytest.approx(stays.column("p22").mean())
        assert "over 400 draws" in found.algorithm
