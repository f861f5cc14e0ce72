"""Intervals against the classical ones where those are exact, and by their coverage elsewhere."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz
from scipy.optimize import curve_fit
from scipy.signal import lfilter

from core.arrays import pack, unpack
from core.local import Local
from core.uncertainty.covariance import Information, estimate_from, placing
from core.uncertainty.propagation import Asymptotic
from core.uncertainty.small_sample import SmallSample
from tests import intervals as cases
from tests.equations import models
from tests.plants import fit
from tests.state_space import systems

THEOPHYLLINE = np.array([0.74, 2.84, 6.57, 10.5, 9.66, 8.58, 8.36, 7.47, 6.89, 5.94, 3.28])


def line(local, u, y, output="normal(a + b*u, sqrt(v))", **spreads):
    parameters = {"a": 1.0, "b": 1.0} | (spreads or {"v": models.free(1.0)})
    return models.run(
        local, {"u": u, "y": y}, models.equations(parameters, {}, {"y": output}), "pe"
    )


@pytest.fixture
def short():
    """A fit of a line to eight rows, and the textbook's figures for it."""
    local, u = Local(), np.linspace(1, 2, 8)
    y = 1 + 2 * u + 0.3 * np.random.default_rng(0).standard_normal(8)
    result, X = line(local, u, y), np.c_[np.ones(8), u]
    beta, (squares,), *_ = np.linalg.lstsq(X, y)
    return local, result, beta, squares, squares / 6 * np.linalg.inv(X.T @ X)


def test_a_short_nonlinear_regression_has_the_classical_t_intervals():
    result = cases.dose_fit(Local(), cases.TIMES, THEOPHYLLINE)
    best, covariance = curve_fit(cases.concentration, cases.TIMES, THEOPHYLLINE, [1.5, 0.08, 0.5])
    classical = stats.t.interval(0.95, 8, best, np.sqrt(covariance.diagonal()))
    found = [result.parameters[name].interval for name in cases.DOSE]
    np.testing.assert_allclose(np.transpose(found), classical, rtol=5e-3)


def test_a_variance_and_its_functions_have_the_chi_square_interval(short):
    local, result, beta, squares, covariance = short
    exact = squares / stats.chi2.ppf([0.975, 0.025], 6)
    assert result.parameters["v"].value == pytest.approx(squares / 8)
    assert result.parameters["v"].interval == pytest.approx(exact, rel=1e-3)
    expressions = {"sd": "sqrt(v)", "precision": "1/v", "end": "a + 3*b"}
    method = {"type": "functional", "expressions": expressions}
    values = cases.analysis(local, local.last_job, method).values
    assert values["sd"].interval == pytest.approx(np.sqrt(exact), rel=1e-3)
    assert values["precision"].interval == pytest.approx(1 / exact[::-1], rel=1e-2)
    end = stats.t.interval(0.95, 6, beta @ [1, 3], np.sqrt(covariance @ [1, 3] @ [1, 3]))
    assert values["end"].interval == pytest.approx(end, rel=1e-4)


def test_a_band_is_the_textbooks_prediction_interval(short):
    local, _, beta, squares, covariance = short
    data = {"dataset": local.upload({"u": [3.0, 3.0]}), "inputs": ["u"]}
    band = cases.analysis(local, local.last_job, {"type": "simulate"}, data=data).outputs["y"]
    std = np.sqrt(covariance @ [1, 3] @ [1, 3] + squares / 6)
    exact = stats.t.interval(0.95, 6, beta @ [1, 3], std)
    assert (band.lower[0], band.upper[0]) == pytest.approx(exact, rel=1e-4)


def test_an_estimate_stored_with_only_its_covariance_gives_normal_limits(short):
    local, result, *_ = short
    stored = unpack((whole := local.fits[job := local.last_job]).estimate)
    older = pack({key: stored[key] for key in ("names", "factor", "blind")})
    local.fits[job] = replace(whole, estimate=older)
    found = cases.analysis(local, job, {"type": "functional", "expressions": {"b": "b"}}).values
    b = result.parameters["b"]
    assert found["b"].interval == pytest.approx(stats.norm.interval(0.95, b.value, b.std))


def test_a_stated_variance_is_believed_unless_the_residuals_reject_it():
    u = np.linspace(1, 2, 30)
    y = 1 + 2 * u + 0.3 * np.random.default_rng(0).standard_normal(30)
    unit = np.sqrt(np.linalg.inv([[30, u.sum()], [u.sum(), u @ u]])[1, 1])
    right, wrong = (
        line(Local(), u, y, v=models.fixed(variance)).parameters["b"] for variance in (0.09, 1e-4)
    )
    assert right.interval == pytest.approx(stats.norm.interval(0.95, right.value, 0.3 * unit))
    assert wrong.std == pytest.approx(stats.linregress(u, y).stderr)


@pytest.mark.parametrize(
    ("spread", "powers"),
    [
        ("s*(a + b*u)/(a - b + 9)", [0.5, 0]),
        ("s + r*u", [0.5, 0.5]),
        ("sqrt(s + (r*u)^2)", [1, 0.5]),
    ],
)
def test_variances_and_standard_deviations_are_told_apart(spread, powers):
    local, u = Local(), np.linspace(0, 2, 200)
    y = 1 + 2 * u + (0.1 + 0.2 * u) * np.random.default_rng(0).standard_normal(200)
    spreads = {name: models.free(0.5) for name in "sr" if name in spread.replace("sqrt", "")}
    line(local, u, y, f"normal(a + b*u, {spread})", **spreads)
    found = unpack(local.fits[local.last_job].estimate)["noise_powers"]
    assert found.tolist() == [0, 0, *powers[: len(spreads)]]


@pytest.mark.parametrize("rows", [4000, 200_000])
@pytest.mark.parametrize("every", [1, 3])
def test_coloured_errors_widen_an_output_error_fit_as_their_true_covariance_says(rows, every):
    rng = np.random.default_rng(0)
    u = cases.noise(rng, rows, 0.9)
    y = np.r_[0, u[:-1]] + cases.noise(rng, rows, 0.9)
    y[np.arange(rows) % every > 0] = np.nan
    found = fit(Local(), {"u": u, "y": y}, {"type": "oe", "nb": 1, "nf": 0}).parameters["b1"]
    # For two such series the variance is Σ ρ² over all lags, over their length.
    exact = np.sqrt((1 + 0.81**every) / (1 - 0.81**every) * every / rows)
    assert found.std == pytest.approx(exact, rel=15 / np.sqrt(rows))


def test_an_output_that_is_seldom_read_has_intervals_by_its_own_count():
    rng, u = np.random.default_rng(0), np.linspace(0, 1, 400)
    y, z = u + rng.standard_normal((2, 400))
    z[np.arange(400) % 50 > 0] = np.nan
    parameters = dict.fromkeys("abc", 0.5) | {"v": models.free(1.0), "w": models.free(1.0)}
    outputs = {"y": "normal(a*u, sqrt(v))", "z": "normal(b*u + c, sqrt(w))"}
    model = models.equations(parameters, {}, outputs)
    found = models.run(Local(), {"u": u, "y": y, "z": z}, model, "pe").parameters
    alone = stats.linregress(u[::50], z[::50])
    exact = stats.t.interval(0.95, 6, alone.slope, alone.stderr)
    assert found["b"].interval == pytest.approx(exact, rel=1e-3)
    exact = 8 * found["w"].value / stats.chi2.ppf([0.975, 0.025], 6)
    assert found["w"].interval == pytest.approx(exact, rel=1e-3)


def test_leaving_entries_out_changes_no_interval():
    rng = np.random.default_rng(0)
    small = SmallSample(np.array([2.0, 2.2, 2.5, 3.0, 4.0]))
    whole = Asymptotic(np.ones(5), rng.standard_normal((5, 5)), np.empty((5, 0)), small)
    full, cut = (
        each.bounds(lambda thetas: thetas[:, :2] @ toeplitz([1.0, 0.3]))
        for each in (whole, whole.without(np.arange(5) >= 2))
    )
    np.testing.assert_allclose([cut.std, cut.upper], [full.std, full.upper], rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "code"),
    [
        ({"type": "armax", "na": 0, "nb": 1, "nc": 1}, "noise_model_in_doubt"),
        ({"type": "armax", "na": 1, "nb": 1, "nc": 1}, "on_bound"),
        ({"type": "state_space", "order": 1}, "on_bound"),
    ],
)
def test_a_noise_zero_on_the_unit_circle_is_told(model, code):
    u, e = np.random.default_rng(0).standard_normal((2, 200))
    for zero, told in ((1.0, True), (0.5, False)):
        y = np.r_[0, u[:-1]] + lfilter([1, -zero], [1], e)
        result = fit(Local(), {"u": u, "y": y}, model | {"initial_state": "estimate"})
        assert (code in {message.code for message in result.warnings + result.notes}) == told
        if code == "noise_model_in_doubt":
            assert (result.parameters["c1"].interval is None) == told
            assert result.parameters["b1"].interval is not None


def test_fpe_is_the_determinant_of_the_errors_covariance():
    rng = np.random.default_rng(0)
    system = systems.random_system(rng, 2, 1, 2)
    system.R += 0.5
    result = systems.run(Local(), *systems.record(rng, system, 500), {"order": 2}, "pe")
    # At the maximum of the likelihood the innovation covariance is the errors' own.
    k, R = result.criteria.parameters, systems.matrix(result, "R", (2, 2))
    assert result.criteria.fpe == pytest.approx(np.linalg.det(R) * (500 + k) / (500 - k), rel=0.01)


@pytest.mark.parametrize(
    "name",
    [
        "equations, 11 rows",
        "equations, proportional noise, 15 rows",
        "equations, correlation 0.8, 100 rows",
    ],
)
def test_intervals_cover(name):
    """Within 93% to 97%, but for three standard errors of the count."""
    case = (cases.SHORT | cases.COLOURED)[name]
    covered, error = cases.coverage(case, np.random.default_rng(0), 300)["all"]
    assert abs(covered - 95) < 2 + 3 * error


@pytest.mark.parametrize(("flatter", "stretch"), [(0.25, 2.0), (4.0, 1.0)])
def test_an_interval_follows_the_flatter_side_of_the_likelihood(flatter, stretch):
    def rise(move):
        return 0.5 * 100 * move[0] ** 2 * (flatter if move[0] < 0 else 5.0)

    one = np.ones(1, bool)
    information = Information(np.array([[100.0]]), placing(one), ~one, rise=rise)
    found = estimate_from(np.zeros(1), [information], 0.0, "").asymptotic.entries(~one)
    assert (found.std[0], found.upper[0]) == pytest.approx((0.1, 0.195996 * stretch), rel=1e-5)
