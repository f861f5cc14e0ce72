import numba
import numpy as np
import pytest
from scipy import stats

from core.language.distributions import CODES, DISTRIBUTIONS, Prior
from core.numerics import densities, elementary, random

LAWS = [
    ("normal", (1.0, 2.0), stats.norm(1, 2)),
    ("student_t", (3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    ("laplace", (1.0, 2.0), stats.laplace(1, 2)),
    ("uniform", (-1.0, 3.0), stats.uniform(-1, 4)),
    ("lognormal", (0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    ("half_normal", (2.0,), stats.halfnorm(scale=2)),
    ("exponential", (2.0,), stats.expon(scale=0.5)),
    ("gamma", (0.4, 2.0), stats.gamma(0.4, scale=0.5)),
    ("gamma", (6.25, 2.0), stats.gamma(6.25, scale=0.5)),
    ("inv_gamma", (2.5, 0.3), stats.invgamma(2.5, scale=0.3)),
    ("beta", (20.0, 1.5), stats.beta(20, 1.5)),
    ("poisson", (3.0,), stats.poisson(3)),
    ("poisson", (40.0,), stats.poisson(40)),
    ("poisson", (1e6,), stats.poisson(1e6)),
    ("binomial", (12.0, 0.8), stats.binom(12, 0.8)),
    ("binomial", (5000.0, 0.3), stats.binom(5000, 0.3)),
    ("neg_binomial", (7.0, 2.0), stats.nbinom(2, 2 / 9)),
]


def padded(arguments):
    return (*arguments, 0.0, 0.0)[:3]


@pytest.mark.parametrize(("name", "arguments", "reference"), LAWS)
def test_draws_follow_their_distribution(name, arguments, reference):
    x = np.array([random.draw(CODES[name], 5, i, *padded(arguments)) for i in range(20_000)])
    ranks = reference.cdf(x)
    if DISTRIBUTIONS[name].discrete:
        ranks -= np.random.default_rng(0).random(len(x)) * reference.pmf(x)
    assert stats.kstest(ranks, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(("name", "arguments", "reference"), LAWS)
def test_log_densities_match_scipy(name, arguments, reference):
    discrete = DISTRIBUTIONS[name].discrete
    exact = reference.logpmf if discrete else reference.logpdf
    for x in [*reference.ppf([0.01, 0.4, 0.97]), -5.0]:
        value, slope = densities.log_density(CODES[name], x, *padded(arguments))
        assert value == pytest.approx(exact(x), rel=1e-9)
        if np.isfinite(value) and not discrete:
            h = 1e-6 * abs(x)
            assert slope == pytest.approx((exact(x + h) - exact(x - h)) / (2 * h), rel=1e-5)


def test_priors_add_up_and_a_flat_one_adds_nothing():
    codes, arguments = densities.encode([Prior("normal", (1.0, 2.0)), None])
    slopes = np.empty(2)
    value = densities.log_prior(codes, arguments, np.array([0.0, 9.0]), slopes)
    assert value == pytest.approx(stats.norm(1, 2).logpdf(0))
    assert slopes.tolist() == [0.25, 0.0]


def test_normals_are_independent_within_and_between_streams():
    z = np.empty((4, 500_001))
    for i, row in enumerate(z):
        random.fill_normal(random.split(1, i) if i < 2 else i, 0, row)
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-4
    assert abs(np.mean(np.abs(z) > 4) / (2 * stats.norm.sf(4)) - 1) < 0.35
    half = z.shape[1] // 2
    views = np.vstack([z[:, :half], z[:, 1 : half + 1], z[:, half : 2 * half]])
    for values in (views, views**2):
        assert np.abs(np.corrcoef(values) - np.eye(12)).max() < 4.5 / np.sqrt(half)


def test_successive_uniforms_fill_the_cube_evenly():
    u = np.empty(3_000_000)
    random.fill_uniform(0, 0, u)
    counts = np.histogramdd(u.reshape(-1, 3), bins=16, range=[(0, 1)] * 3)[0]
    assert 1e-4 < stats.chisquare(counts.ravel()).pvalue < 1 - 1e-4


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_elementary_functions_match_numpy(name):
    function = getattr(elementary, name)
    rng = np.random.default_rng(0)
    edges = [0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 709.7, 709.9, -800, 1e308]
    x = np.r_[rng.uniform(-700, 700, 5000), 10 ** rng.uniform(-300, 300, 5000), edges]
    x = np.r_[x, rng.uniform(-1, 2, 5000)]
    ours = numba.njit(lambda x: [function(value) for value in x])(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ours, getattr(np, name)(x), rtol=1e-15)
