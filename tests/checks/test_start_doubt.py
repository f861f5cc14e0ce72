"""A simulation's band where the initial state is fitted, against least squares written out."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

ROWS, SETTLE, SD = 40, 6, 0.2
U, E = np.random.default_rng(0).standard_normal((2, ROWS))
DECAY = 0.9 ** np.arange(ROWS)
Y = lfilter([0, 1], [1, -0.9], U) + 3 * DECAY + SD * E
WHITE = SD**2 * np.eye(ROWS)
FILTER = np.tril(toeplitz(DECAY))
VALUES = {"b1": 1, "noise_variance": SD**2}
EQUATIONS = {
    "type": "equations",
    "parameters": {"a": 0.9},
    "states": {"x": {"initial": "normal(0, 10)", "next": "a*x + u"}},
    "outputs": {"y": f"normal(x, {SD})"},
}
MATRICES = {"A": [[0.9]], "B": [[1]], "C": [[1]], "Q": [[0.01]], "R": [[SD**2]], "S": [[0]]}
LAGGED = np.tril(toeplitz(np.r_[0, DECAY[:-1]]))
# A model, and the covariance of its disturbance.
CASES = {
    "oe": ({"type": "oe", "nb": 1, "nf": 1, "parameters": VALUES | {"f1": -0.9}}, WHITE),
    "arx": (
        {"type": "arx", "na": 1, "nb": 1, "parameters": VALUES | {"a1": -0.9}},
        FILTER @ WHITE @ FILTER.T,
    ),
    "bj": (
        {"type": "bj", "nb": 1, "nf": 1, "nc": 0, "nd": 1}
        | {"parameters": VALUES | {"f1": -0.9, "d1": -0.7}},
        SD**2 / (1 - 0.49) * toeplitz(0.7 ** np.arange(ROWS)),
    ),
    "process": (
        {
            "type": "process",
            "lags": 1,
            "dead_time": False,
            "offset": False,
            "initial_state": "estimate",
        }
        | {"parameters": {"gain": 10, "tau1": -1 / np.log(0.9), "noise_variance": SD**2}},
        WHITE,
    ),
    "equations": (EQUATIONS, WHITE),
    "process noise": (
        EQUATIONS | {"states": {"x": {"initial": "normal(0, 10)", "next": "normal(a*x + u, 0.1)"}}},
        WHITE + 0.01 * LAGGED @ LAGGED.T,
    ),
    "bilinear": (
        {"type": "bilinear", "order": 1, "parameters": MATRICES | {"F": 0}},
        WHITE + 0.01 * LAGGED @ LAGGED.T,
    ),
}


def simulate(local, model, **more):
    data = {"dataset": local.upload({"u": U, "y": Y}), "inputs": ["u"], "outputs": ["y"]} | more
    return local.run({"data": data, "model": model, "method": {"type": "simulate"}}).outputs["y"]


def start_variance(covariance, rows):
    weights = DECAY[:rows] / (DECAY[:rows] @ DECAY[:rows])
    return DECAY**2 * (weights @ covariance[:rows, :rows] @ weights)


@pytest.mark.parametrize("name", CASES)
def test_the_band_has_the_fitted_states_error(local, name):
    model, covariance = CASES[name]
    found, start = simulate(local, model, settle=SETTLE), start_variance(covariance, SETTLE)
    np.testing.assert_allclose(np.square(found.model_std), start, rtol=1e-6)
    np.testing.assert_allclose(np.square(found.std), start + covariance.diagonal(), rtol=1e-6)


@pytest.mark.parametrize("method", ["pe", "mcmc"])
def test_so_has_that_of_a_fit(local, method):
    """The plant is known, so in the first row little else is in doubt."""
    held = {name: {"value": value, "fixed": True} for name, value in (("b1", 1), ("f1", -0.9))}
    model = {"type": "oe", "nb": 1, "nf": 1, "offset": False, "parameters": held}
    data = {"dataset": local.upload({"u": U, "y": Y}), "inputs": ["u"], "outputs": ["y"]}
    fit = local.run({"data": data, "model": model, "method": {"type": method}})
    found = simulate(local, {"type": "fitted", "job": local.last_job})
    variance = start_variance(fit.parameters["noise_variance"].value * np.eye(ROWS), ROWS)
    np.testing.assert_allclose(found.model_std, np.sqrt(variance), rtol=0.1)


def test_a_state_that_the_settle_rows_cannot_tell_leaves_a_wide_band(local):
    values = VALUES | {"f1": -1.5, "f2": 0.56}
    found = simulate(local, {"type": "oe", "nb": 1, "nf": 2, "parameters": values}, settle=1)
    assert found.model_std[0] == pytest.approx(SD)
    assert max(found.model_std) > 0.9 * np.std(found.value)


def test_a_level_that_is_fitted_under_a_drift(local):
    model = {"type": "oe", "nb": 1, "nf": 1, "integrate_noise": True, "initial_state": "steady"}
    found = simulate(local, model | {"parameters": VALUES | {"f1": -0.9}})
    walk = SD**2 * (1 + np.minimum.outer(np.arange(ROWS), np.arange(ROWS)))
    np.testing.assert_allclose(np.square(found.model_std), walk.mean(), rtol=1e-6)
