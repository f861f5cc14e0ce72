"""Prediction-error estimates against answers reached another way."""

import numpy as np
import pytest
from scipy.optimize import least_squares, linprog
from scipy.signal import lfilter

from core.errors import EstimationError
from core.local import Local
from tests.plants import BJ, BJ_TRUTH, box_jenkins, codes, fit, job, random_plant, stds, values

AT_REST = {"offset": False, "initial_state": "zero"}
ARX = {"type": "arx", "na": 2, "nb": 2}


@pytest.fixture
def columns():
    return box_jenkins(np.random.default_rng(0))


def arx_regression(columns):
    u, y = columns["u"], columns["y"]
    return np.c_[-y[1:-1], -y[:-2], u[1:-1], u[:-2], np.ones(len(y) - 2)], y[2:]


def bj_errors(theta, columns):
    b1, b2, f1, f2, c1, d1 = theta
    return lfilter([1, d1], [1, c1], columns["y"] - lfilter([0, b1, b2], [1, f1, f2], columns["u"]))


def test_arx_is_least_squares_with_its_standard_errors(local, columns):
    result, (X, y) = fit(local, columns, ARX), arx_regression(columns)
    beta, squares, *_ = np.linalg.lstsq(X, y)
    std = np.sqrt(squares / (len(y) - 5) * np.linalg.inv(X.T @ X).diagonal())
    np.testing.assert_allclose(values(result, "a1", "a2", "b1", "b2"), beta[:4], rtol=1e-7)
    np.testing.assert_allclose(stds(result, "a1", "a2", "b1", "b2"), std[:4], rtol=1e-6)
    assert result.log_likelihood == pytest.approx(-500 * (np.log(2 * np.pi * squares / 1000) + 1))
    assert result.criteria.aic == pytest.approx(-2 * result.log_likelihood + 2 * 8)


def test_absolute_loss_is_the_linear_programme(local, columns):
    result, (X, y) = fit(local, columns, ARX, loss="absolute"), arx_regression(columns)
    beta = -linprog(-y, A_eq=X.T, b_eq=np.zeros(5), bounds=(-1, 1)).eqlin.marginals
    names = "a1", "a2", "b1", "b2"
    assert (np.abs(values(result, *names) - beta[:4]) < 0.1 * stds(result, *names)).all()


@pytest.mark.parametrize(
    "block",
    [{}, {"b1": {"max": 0.9}, "f2": {"min": 0.72}}, {"c1": {"prior": "uniform(-0.1, 0.1)"}}],
)
def test_bounded_optimum_is_scipys(local, columns, block):
    result = fit(local, columns, BJ | AT_REST | {"parameters": block})
    lower, upper = np.full(6, -np.inf), np.full(6, np.inf)
    if "b1" in block:
        upper[0], lower[3] = 0.9, 0.72
    if "c1" in block:
        lower[4], upper[4] = -0.1, 0.1
    start = np.clip(list(BJ_TRUTH.values()), lower + 1e-3, upper - 1e-3)
    best = least_squares(bj_errors, start, bounds=(lower, upper), args=(columns,), xtol=1e-13)
    np.testing.assert_allclose(values(result, *BJ_TRUTH), best.x, atol=2e-4)
    assert result.converged
    assert ("on_bound" in codes(result)) == bool(block)


def test_fixed_entries_stay_and_the_rest_is_optimal(local, columns):
    block = {"f2": {"value": 0.65, "fixed": True}, "noise_variance": {"value": 0.3, "fixed": True}}
    result = fit(local, columns, BJ | AT_REST | {"parameters": block})
    best = least_squares(
        lambda p: bj_errors(np.insert(p, 3, 0.65), columns), [1, 0.5, -1.45, 0.4, -0.8]
    )
    np.testing.assert_allclose(values(result, *BJ_TRUTH), np.insert(best.x, 3, 0.65), atol=1e-3)
    std = np.sqrt(0.3 * np.linalg.inv(best.jac.T @ best.jac).diagonal())
    np.testing.assert_allclose(stds(result, *BJ_TRUTH), np.insert(std, 3, 0), rtol=0.01)
    assert result.parameters["noise_variance"].value == 0.3
    assert result.parameters["f2"].fixed


def test_optimum_on_the_edge_of_stability_is_reached(local):
    """Differenced white noise has its zero on the unit circle."""
    rng = np.random.default_rng(5)
    u, e = rng.standard_normal((2, 200))
    columns = {"u": u, "y": lfilter([0, 1], [1, -0.5], u) + lfilter([1, -1], [1, -0.5], e)}
    model = {"type": "armax", "na": 1, "nb": 1, "nc": 1, "initial_state": "estimate"}
    result = fit(local, columns, model)
    c1 = result.parameters["c1"].value
    held = fit(local, columns, model | {"parameters": {"c1": {"value": c1, "fixed": True}}})
    assert -1 < c1 < -0.999
    assert result.converged
    assert result.log_likelihood == pytest.approx(held.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("kind", ["oe", "armax", "bj"])
def test_own_start_is_as_good_as_the_truth(local, kind):
    rng, missed = np.random.default_rng(11), 0
    for _ in range(50):
        plant = random_plant(rng, kind)
        own = fit(local, plant.columns, plant.model)
        told = fit(local, plant.columns, plant.model | {"parameters": plant.truth})
        missed += values(own, "noise_variance") > 1.01 * values(told, "noise_variance")
    assert missed <= 1


@pytest.mark.parametrize(
    ("method", "heavy", "gaps"),
    [
        ({}, False, 0.0),
        ({}, False, 0.15),
        ({"loss": "huber"}, True, 0.0),
        ({"loss": "absolute"}, True, 0.0),
        ({"focus": "simulation"}, False, 0.0),
        ({"focus": "simulation", "loss": "huber"}, True, 0.1),
    ],
)
def test_standard_errors_are_the_spread_over_records(local, method, heavy, gaps):
    rng, scores = np.random.default_rng(2), []
    for _ in range(100):
        columns = box_jenkins(rng, 600, (lambda n: rng.standard_t(3, n)) if heavy else None)
        columns["y"][rng.random(600) < gaps] = np.nan
        result = fit(local, columns, BJ, **method)
        scores.append(
            (values(result, *BJ_TRUTH) - list(BJ_TRUTH.values())) / stds(result, *BJ_TRUTH)
        )
    # The root mean square of 100 standard normals is within 0.28 of 1 at four deviations.
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(scores), axis=0)), 1, atol=0.28)


def test_simulation_focus_minimises_the_simulation_error(local, columns):
    result = fit(local, columns, {"type": "arx", "na": 1, "nb": 1} | AT_REST, focus="simulation")
    best = least_squares(
        lambda p: columns["y"] - lfilter([0, p[1]], [1, p[0]], columns["u"]), [0, 1]
    )
    np.testing.assert_allclose(values(result, "a1", "b1"), best.x, atol=2e-3)


def test_experiments_share_a_model_and_not_a_state(local):
    rng, parts = np.random.default_rng(4), []
    for state in (20.0, -35.0, 0.0):
        u = rng.standard_normal(80)
        y = lfilter([0, 1], [1, -0.9], u, zi=[state])[0] + 0.01 * rng.standard_normal(80)
        parts.append(job(local.upload({"u": u, "y": y}), None)["data"])
    model = {"type": "oe", "nb": 1, "nf": 1, "offset": False}
    result = local.run(job(None, model) | {"data": parts})
    found = values(result, "b1", "f1", "x0[0,0]", "x0[1,0]", "x0[2,0]")
    np.testing.assert_allclose(found, [1, -0.9, 20, -35, 0], atol=0.02)


def test_several_inputs_have_their_own_orders_and_names(local):
    rng = np.random.default_rng(6)
    gas, air, e = rng.standard_normal((3, 2000))
    y = lfilter([0, 0, 2], [1, -0.8], gas) + lfilter([1, -0.5], [1, -1, 0.5], air) + 0.1 * e
    model = {"type": "oe", "nb": [1, 2], "nf": [1, 2], "nk": [2, 0]}
    result = fit(local, {"gas": gas, "air": air, "y": y}, model)
    found = values(result, "b2[gas]", "f1[gas]", "b0[air]", "b1[air]", "f1[air]", "f2[air]")
    np.testing.assert_allclose(found, [2, -0.8, 1, -0.5, -1, 0.5], atol=0.01)
    assert not result.warnings


def test_a_time_series_agrees_with_statsmodels(local):
    from statsmodels.tsa.arima.model import ARIMA

    y = 10 + lfilter([1, 0.5], [1, -1.1, 0.4], np.random.default_rng(7).standard_normal(3000))
    result = fit(local, {"y": y}, {"type": "armax", "na": 2, "nc": 1})
    other = ARIMA(y, order=(2, 0, 1)).fit()
    found = values(result, "offset", "a1", "a2", "c1", "noise_variance") * [1, -1, -1, 1, 1]
    assert (np.abs(found - other.params) < 0.2 * other.bse).all()


def test_noise_free_data_give_the_plant_and_no_warning(local):
    u = np.random.default_rng(8).standard_normal(300)
    columns = {"u": u, "y": lfilter([0, 1, 0.5], [1, -1.5, 0.7], u)}
    result = fit(local, columns, {"type": "oe", "nb": 2, "nf": 2})
    np.testing.assert_allclose(values(result, "b1", "b2", "f1", "f2"), [1, 0.5, -1.5, 0.7], 1e-9)
    assert result.converged
    assert not result.warnings


def test_running_out_of_iterations_is_said(local, columns):
    far = {"b1": 5, "f1": 0.5, "f2": 0.1}
    result = fit(local, columns, BJ | {"parameters": far}, max_iterations=2)
    assert (result.converged, result.iterations) == (False, 2)
    assert "not_converged" in codes(result)


def test_an_unstable_start_fails_with_a_remedy(local, columns):
    block = {"f1": {"value": -3, "fixed": True}, "f2": {"value": 0, "fixed": True}}
    with pytest.raises(EstimationError, match="unstable"):
        fit(local, columns, BJ | {"parameters": block})


@pytest.mark.parametrize(
    ("model", "method"),
    [(BJ, {"starts": 3}), (BJ, {"focus": "simulation"}), ({"type": "arx", "nk": "auto"}, {})],
)
def test_a_resumed_run_equals_an_unbroken_one(model, method):
    columns = box_jenkins(np.random.default_rng(9), 300)
    runs = [fit(Local(resume), columns, model, **method) for resume in (False, True)]
    unbroken, resumed = (run.model_dump_json(exclude={"timing"}) for run in runs)
    assert unbroken == resumed


def test_many_denominators_do_not_chase_the_noise_of_the_first_rows(local):
    rng = np.random.default_rng(0)
    u, sizes = rng.standard_normal((8, 1100)), np.linspace(0.3, 1, 8)
    y = sum(lfilter([0, 1, 0.5], [1, -1.2 * a, 0.7 * a], x) for a, x in zip(sizes, u, strict=True))
    columns = {f"u{i}": x[100:] for i, x in enumerate(u)}
    for noise in (0.5, 1e-6):
        columns["y"] = y[100:] + noise * rng.standard_normal(1000)
        result = fit(local, columns, {"type": "oe", "nb": 2, "nf": 2})
        names = [f"f2[u{i}]" for i in range(8)]
        assert result.converged and result.iterations < 30
        assert (np.abs(values(result, *names) - 0.7 * sizes) < 4 * stds(result, *names)).all()
        assert result.fit.estimation["y"].prediction_rmse < 1.1 * noise
