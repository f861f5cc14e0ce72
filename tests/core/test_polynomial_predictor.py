"""The polynomial kernels against SciPy's filters, differences and a dense Gaussian."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from core.families import family_for
from core.families.polynomial.filters import divide, roots_within
from core.numerics.signals import autoregression, lagged_gram
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.plants import fit, job, stable_polynomial

GENERAL = {
    "type": "polynomial",
    "na": 2,
    "nb": [2, 3],
    "nf": [2, 1],
    "nk": [0, 3],
    "nc": 2,
    "nd": 1,
}
MODELS = [
    GENERAL,
    GENERAL | {"nf": [0, 5], "nd": 0, "nc": 7},
    GENERAL | {"offset": False, "initial_state": "zero"},
    GENERAL | {"parameters": {"input_offset": {"fixed": False}}},
    {"type": "oe", "nb": 2, "nf": 2},
    {"type": "arx", "na": 0, "nb": 6},
    {"type": "bj", "nb": 1, "nf": 2, "nc": 3, "nd": 1},
]


def family_and_theta(local, model, rows=(300,), missing=(), slow=False, **method):
    rng = np.random.default_rng(3)
    spec = job(None, model, ["u", "v"], **method)
    parts = []
    for size in rows:
        u, v, y = rng.standard_normal((3, size))
        y[list(missing)] = np.nan
        parts.append(spec["data"] | {"dataset": local.upload({"u": u, "v": v, "y": y})})
    family = family_for(resolve(JobSpec(**spec | {"data": parts}), local).for_estimation())
    theta, s = rng.standard_normal(family.parameters.size), family.structure
    for part in (s.a, *s.f, s.c, s.d):
        degree = part.stop - part.start
        roots = np.poly([0.999, 0.9][:degree] + [0.1] * (degree - 2))
        theta[part] = np.atleast_1d(roots if slow else stable_polynomial(rng, degree, 0.8))[1:]
    theta[s.variance] = 0.7
    return family, theta


@pytest.mark.parametrize("degree", range(9))
def test_recursion_and_stability_test_match_scipy_and_roots(degree):
    rng = np.random.default_rng(degree)
    polynomial, x = stable_polynomial(rng, degree), rng.standard_normal(50)
    expected, radius = lfilter([1], polynomial, x), np.abs(np.roots(polynomial)).max(initial=1e-3)
    divide(x, polynomial[1:].copy())
    np.testing.assert_allclose(x, expected, atol=1e-10)
    assert roots_within(polynomial[1:].copy(), 1.001 * radius, x)
    assert roots_within(polynomial[1:].copy(), 0.999 * radius, x) == (degree == 0)


def test_lagged_gram_is_that_of_the_lagged_signals():
    z = np.random.default_rng(0).standard_normal((3, 5000))
    lagged = np.vstack([z[:, 4 - i : 5000 - i] for i in range(5)])
    np.testing.assert_allclose(lagged_gram(z, 4), lagged @ lagged.T, atol=1e-9)


def test_autoregression_recovers_a_vector_process():
    A, z = np.array([[0.5, 0.4], [-0.2, 0.1]]), np.random.default_rng(0).standard_normal((20000, 2))
    for t in range(1, len(z)):
        z[t] += A @ z[t - 1]
    lags, noise = autoregression(z.T.copy(), 5)
    np.testing.assert_allclose(lags[0], A, atol=0.03)
    np.testing.assert_allclose(noise, np.eye(2), atol=0.04)


@pytest.mark.parametrize("model", MODELS)
def test_errors_are_those_of_the_equation_and_of_the_realisation(local, model):
    family, theta = family_and_theta(local, model)
    s, (record,), (experiment,) = family.structure, family.records, family.data.experiments
    theta[s.x0] = 0
    system = family.system(theta)
    v = lfilter(np.r_[1, theta[s.a]], [1], record.y - system.y0)
    for i, delay in enumerate(s.orders.nk):
        top, bottom = np.r_[np.zeros(delay), theta[s.b[i]]], np.r_[1, theta[s.f[i]]]
        v -= lfilter(top, bottom, record.u[i] - system.u0[i])
    expected = lfilter(np.r_[1, theta[s.d]], np.r_[1, theta[s.c]], v)
    errors = family.predictors(family.problem.method)[0].errors(theta)
    np.testing.assert_allclose(errors[:, 0], expected, atol=1e-9)
    predicted = system.predict(experiment, state=np.zeros(len(system.A))).mean
    np.testing.assert_allclose(record.y - predicted[:, 0], expected, atol=1e-8)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"rows": (9000, 40)},
        {"slow": True},
        {"focus": "simulation"},
        {"missing": (0, 7, 8), "rows": (50, 60)},
        {"missing": (*range(20, 30), *range(31, 90, 2), 250)},
    ],
)
def test_jacobian_matches_differences(local, model, case):
    family, theta = family_and_theta(local, model, **case)
    predictor = family.predictors(family.problem.method)[0]
    chart = predictor.chart(theta)
    J = np.zeros((chart.size, family.data.rows))
    for rows, columns, block in chart.blocks:
        J[columns, rows] = block[:, :, 0]
    known = ~np.isnan(family.data.y[:, 0])
    for column, direction in zip(
        J, (np.eye(chart.size) if chart.basis is None else chart.basis).T, strict=True
    ):
        step = np.zeros(len(theta))
        step[chart.entries] = 1e-6 * direction
        e = {n: predictor.errors(theta + n * step)[known, 0] for n in (-2, -1, 1, 2)}
        expected = (8 * (e[1] - e[-1]) - (e[2] - e[-2])) / 12e-6
        tolerance = 1e-5 * np.abs(expected).max() + 1e-6 * np.abs(e[1]).max()
        np.testing.assert_allclose(column[known], expected, atol=tolerance)


def test_likelihood_with_gaps_is_the_dense_gaussian_one(local):
    rng = np.random.default_rng(1)
    u = rng.standard_normal(200)
    y = lfilter([0, 1], [1, -1.2, 0.5], u) + lfilter(
        [1, 0.6], [1, -1.2, 0.5], rng.standard_normal(200)
    )
    y[rng.random(200) < 0.2] = y[50:70] = np.nan
    model = {"type": "armax", "na": 2, "nb": 1, "nc": 1, "offset": False, "initial_state": "zero"}
    result, known = fit(local, {"u": u, "y": y}, model), ~np.isnan(y)

    def dense(a1, a2, b1, c1, variance):
        H = np.tril(toeplitz(lfilter([1, c1], [1, a1, a2], np.eye(1, 200)[0])))[known]
        mean = lfilter([0, b1], [1, a1, a2], u)[known]
        return multivariate_normal(mean, variance * H @ H.T).logpdf(y[known])

    best = np.array([summary.value for summary in result.parameters.values()])
    assert result.log_likelihood == pytest.approx(dense(*best), abs=1e-8)
    for step in 0.003 * np.vstack([np.eye(5), -np.eye(5)]):
        assert dense(*(best + step)) < result.log_likelihood
