"""The evidence and the draws of tempered SMC, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

from core.errors import EstimationError, SpecError
from core.local import Local
from tests.equations.models import equations
from tests.mcmc import posteriors
from tests.mcmc.posteriors import AT_REST, assert_matches, draws_of, sample, weights_of
from tests.mcmc.test_modes import SQUARED, assert_shares, squared


def regression():
    """Return a record, a linear model with normal priors, and its evidence."""
    rng = np.random.default_rng(0)
    u, t = rng.standard_normal(50), np.arange(50) / 50
    y = 1 + 2 * u - t + 0.5 * rng.standard_normal(50)
    block = {name: {"prior": "normal(0, 3)"} for name in "abcd"}
    model = equations(block, {}, {"y": "normal(a + b*u + c*t/50 + d*u^2, 0.5)"})
    X = np.column_stack([np.ones(50), u, t, u * u])
    exact = stats.multivariate_normal(cov=9 * X @ X.T + 0.25 * np.eye(50)).logpdf(y)
    return {"u": u, "y": y}, model, exact


def two_signs():
    """Return the same for a posterior of two modes, whose prior a bound cuts; and its grid."""
    a = np.linspace(-2.5, 4, 6500)
    total = stats.truncnorm.logpdf(a, -1.5, np.inf, 0.5, 2)
    total += stats.norm.logpdf(SQUARED["y"], a[:, None] ** 2 * SQUARED["u"]).sum(axis=1)
    exact = logsumexp(total) + np.log(a[1] - a[0])
    return SQUARED, squared(prior="normal(0.5, 2)", min=-2.5), exact, a, weights_of(total)


def assert_evidence(result, exact):
    assert abs(result.log_evidence - exact) < 4 * result.log_evidence_mcse <= 0.1


def test_the_evidence_of_a_linear_model(local):
    columns, model, exact = regression()
    result = sample(local, columns, model, sampler="smc")
    assert result.converged and result.sampling.sampler == "smc"
    assert_evidence(result, exact)


def test_the_evidence_and_the_shares_of_two_modes(local):
    columns, model, exact, a, weights = two_signs()
    result = sample(local, columns, model, sampler="smc")
    assert_evidence(result, exact)
    assert_shares(result, "a", a, weights)


def test_a_prior_is_normalised_over_the_stable_models(local):
    rng = np.random.default_rng(1)
    u, f = rng.standard_normal(30), np.linspace(-0.9995, 0.9995, 2000)
    y = lfilter([0, 1], [1, -0.5], u) + rng.standard_normal(30)
    block = {name: {"value": 1, "fixed": True} for name in ("b1", "noise_variance")}
    block["f1"] = {"prior": "normal(0, 1.5)"}
    total = stats.truncnorm.logpdf(f, -1 / 1.5, 1 / 1.5, 0, 1.5)
    total += [stats.norm.logpdf(y, lfilter([0, 1], [1, one], u)).sum() for one in f]
    model = {"type": "oe", "nb": 1, "nf": 1, "parameters": block, **AT_REST}
    result = sample(local, {"u": u, "y": y}, model, sampler="smc")
    assert_evidence(result, logsumexp(total) + np.log(f[1] - f[0]))
    assert_matches(result.parameters["f1"], f, weights_of(total))


def test_particles_stand_for_the_likelihood_of_a_random_state(local):
    y = np.array([3.0, 5.0, 2.0, 4.0])
    model = equations(
        {"m": {"prior": "normal(0, 1)"}}, {"x": ("normal(m, 0.5)", "x")}, {"y": "poisson(exp(x))"}
    )
    x = np.linspace(-5, 5, 2001)
    total = stats.norm.logpdf(x, 0, 1.25**0.5) + stats.poisson.logpmf(y[:, None], np.exp(x)).sum(0)
    result = sample(local, {"y": y}, model, sampler="smc", particles=16)
    assert_evidence(result, logsumexp(total) + np.log(x[1] - x[0]))


def test_a_resumed_run_equals_an_unbroken_one():
    runners, results = (Local(), Local(resume=True)), []
    for runner in runners:
        result = sample(runner, *regression()[:2], sampler="smc", chains=2, draws=150)
        results.append(result.model_dump(exclude={"timing"}))
    np.testing.assert_equal(*map(draws_of, runners))
    np.testing.assert_equal(*results)
    assert not results[0]["converged"]


def test_with_no_time_there_is_no_evidence(local):
    result = sample(local, *regression()[:2], sampler="smc", max_seconds=1e-9)
    assert result.termination == "max_seconds" and result.log_evidence is None


def test_default_priors_are_refused(local):
    columns = posteriors.hidden_record(np.random.default_rng(0))
    with pytest.raises(SpecError, match=r"your own prior for .*a1"):
        sample(local, columns, {"type": "arx", "na": 1}, sampler="smc")


def test_data_that_the_priors_cannot_reach_are_named(local):
    model = equations({"a": {"prior": "normal(0, 100)"}}, {}, {"y": "uniform(a - 0.1, a + 0.1)"})
    with pytest.raises(EstimationError, match="Next to none of its draws"):
        sample(local, {"y": np.array([0.95, 1.05])}, model, sampler="smc")
