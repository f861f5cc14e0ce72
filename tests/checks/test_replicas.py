"""The likelihood by row adds up to the model's, and replicated data have the model's own law."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from core.families import family_for
from core.jobs.predictive import predictive
from core.local import Local
from core.methods.replicas import replicas_of
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.equations.chains import record, two_regime_likelihood, two_regimes

ROWS = 60
U, E, W = np.random.default_rng(2).standard_normal((3, ROWS))
Y = 5 + lfilter([0, 1], [1, -0.7], U) + lfilter([0.3, 0.1], [1, -0.6], E)
GAPS = np.where(np.isin(np.arange(ROWS), [0, 7, 8, 30]), np.nan, Y)
ARMAX = {"type": "armax", "na": 1, "nb": 1, "nc": 1}
BJ = {"type": "bj", "nb": 1, "nf": 1, "nc": 0, "nd": 1}
SPACE = {"type": "state_space", "order": 1}
EQUATIONS = {
    "type": "equations",
    "parameters": {"a": 0.7, "level": 5, "sd": 0.3},
    "states": {"x": {"initial": "0", "next": "a*x + u"}},
    "outputs": {"y": "normal(level + x, sd)"},
}
HIDDEN = EQUATIONS | {"states": {"x": {"initial": "normal(0, 1)", "next": "normal(a*x + u, 0.2)"}}}
PROCESS = {"type": "process", "lags": 1, "coloured_noise": False, "integrate_noise": False}
PROCESS["initial_state"] = "estimate"
SERIES = {"type": "armax", "na": 1, "nb": 0, "nc": 1}
DIFFERENCED = {"type": "bj", "nb": 0, "nf": 0, "nc": 1, "nd": 1, "offset": False}
DIFFERENCED["parameters"] = {"d1": {"value": -1, "fixed": True}}
# A model, its outputs, and whether it has an input.
CASES = {
    "armax": (ARMAX, {"y": Y}, True),
    "gaps": (ARMAX, {"y": GAPS}, True),
    "delay": (BJ | {"nk": 4}, {"y": Y}, True),
    "steady": (BJ | {"initial_state": "steady"}, {"y": GAPS}, True),
    "drift": (ARMAX | {"integrate_noise": True}, {"y": GAPS}, True),
    "steady drift": (BJ | {"integrate_noise": True, "initial_state": "steady"}, {"y": GAPS}, True),
    "series": (SERIES, {"y": GAPS}, False),
    "differenced": (DIFFERENCED, {"y": Y}, False),
    "by output": (BJ | {"outputs": {"z": {"nk": 3}}}, {"y": GAPS, "z": Y + W}, True),
    "state space": (SPACE, {"y": GAPS, "z": Y + W}, True),
    "state space at rest": (SPACE | {"initial_state": "steady", "nk": 2}, {"y": Y}, True),
    "bilinear": ({"type": "bilinear", "order": 1}, {"y": Y}, True),
    "equations": (EQUATIONS, {"y": GAPS}, True),
    "hidden state": (HIDDEN, {"y": GAPS}, True),
    "process": (PROCESS, {"y": GAPS}, True),
    "coloured process": (PROCESS | {"coloured_noise": True}, {"y": GAPS, "z": Y + W}, True),
    "drifting process": (PROCESS | {"integrate_noise": True}, {"y": GAPS}, True),
    "hammerstein": (
        {"type": "hammerstein_wiener", "order": 1, "input_nonlinearity": {"type": "polynomial"}},
        {"y": Y},
        True,
    ),
}


def posed(model, outputs, driven=True, fit_model=None):
    """Return a function from outputs to the MCMC problem on them, and a θ that suits them."""
    local = Local()

    def job(outputs, model, method):
        data = {"dataset": local.upload({"u": U} | outputs), "outputs": list(outputs)}
        return {
            "data": data | {"inputs": ["u"] * driven},
            "model": model,
            "method": {"type": method},
        }

    fit = local.run(job(outputs, fit_model or model, "pe"))
    values = {name: summary.value for name, summary in fit.parameters.items()}
    model = model if fit_model else {"type": "fitted", "job": local.last_job}

    def problem(outputs):
        return resolve(JobSpec.model_validate(job(outputs, model, "mcmc")), local)

    return problem, np.array([values.get(name, 5.0) for name in problem(outputs).parameters.names])


def total(problem, theta):
    family, scale = family_for(own := problem.undelayed()), own.likelihood_scale
    if problem.model.type == "process":
        scale = problem.data.observations / family.records.counts.sum()
    return family.bayesian().log_likelihood(theta) * scale


@pytest.mark.parametrize("name", CASES)
def test_rows_add_up_and_replicas_follow_the_model(name):
    """Under a Gaussian model, data of its own leave a χ² sum of squares: the log-likelihood of a
    replica has a known mean and variance, given its value where all errors are zero."""
    model, outputs, driven = CASES[name]
    (problem, theta), rng = posed(model, outputs, driven), np.random.default_rng(0)
    replicas = replicas_of(own := problem(outputs))
    rows = replicas.log_likelihoods(theta, rng)
    assert np.nansum(rows) == pytest.approx(total(own, theta), abs=1e-4)
    assert not np.nansum(rows[np.isnan(own.data.y).all(axis=1)])
    drawn = np.array([replicas.outputs(theta, rng) for _ in range(400)])
    drawn[:, np.isnan(own.data.y)] = np.nan

    def by_row(y):
        return replicas_of(problem(dict(zip(outputs, y.T, strict=True)))).log_likelihoods(
            theta, rng
        )

    # The mean of the replicas has errors of next to zero.
    squares = 2 * (by_row(drawn.mean(axis=0)) - np.array([by_row(y) for y in drawn[:60]]))
    counts = np.count_nonzero(~np.isnan(own.data.y), axis=1)
    scored = ~np.isnan(rows) & (counts > 0) & ~(drawn.std(axis=0) < 1e-9).any(axis=1)
    ratios = squares[:, scored].mean(axis=0) / counts[scored]
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    assert ratios.min() > 0.4 and ratios.max() < 2


@pytest.mark.parametrize("law", ["student_t", "laplace", "uniform"])
def test_other_noises(law):
    noisy = ARMAX | {"noise": {"distribution": law}}
    problem, theta = posed(noisy, {"y": Y}, fit_model=ARMAX)
    own, rng = problem({"y": Y}), np.random.default_rng(0)
    theta[own.parameters.index["noise_variance"]] *= 5
    assert replicas_of(own).log_likelihoods(theta, rng).sum() == pytest.approx(total(own, theta))
    assert replicas_of(problem({"y": GAPS})).log_likelihoods(theta, rng) is None


def test_the_rows_that_only_tell_a_diffuse_state_have_no_term():
    problem, theta = posed(SPACE | {"initial_state": "diffuse", "order": 2}, {"y": GAPS})
    replicas, rng = replicas_of(problem({"y": GAPS})), np.random.default_rng(0)
    assert np.flatnonzero(np.isnan(replicas.log_likelihoods(theta, rng))).tolist() == [1, 2]
    assert np.abs(replicas.outputs(theta, rng)[1:, 0] - Y[1:]).max() < 3


def test_particles_give_each_rows_likelihood():
    """With no memory in the state, a row's density is a convolution."""
    model = HIDDEN | {"outputs": {"y": "laplace(level + x, sd)"}}
    model["states"] = {"x": {"initial": "normal(0, a)", "next": "normal(0, a)"}}
    problem, _ = posed(model, {"y": Y}, fit_model=EQUATIONS)
    found = replicas_of(problem({"y": Y})).log_likelihoods(
        np.array([2, 5, 0.5]), np.random.default_rng(0)
    )
    x = np.linspace(-12, 12, 4001)
    exact = np.trapezoid(norm.pdf(x, 0, 2) * np.exp(-np.abs(Y[:, None] - 5 - x) / 0.5), x)
    np.testing.assert_allclose(found, np.log(exact), atol=0.15)


def test_a_hidden_markov_chain_has_its_exact_rows():
    problem, theta = posed(two_regimes(), outputs := {"y": record(np.random.default_rng(0), ROWS)})
    found = replicas_of(problem(outputs)).log_likelihoods(theta, None)
    assert found[:9].sum() == pytest.approx(two_regime_likelihood(outputs["y"][:9], *theta))


def test_a_disturbance_at_uneven_times_has_its_own_covariance(local):
    times, rng = np.cumsum(0.2 + np.abs(W)), np.random.default_rng(0)
    values = {"gain": 3, "tau1": 3, "noise_variance": 0.1, "noise_share": 0.6, "noise_time": 4}
    model = PROCESS | {"coloured_noise": True, "initial_state": "steady", "dead_time": False}
    data = {"dataset": local.upload({"t": times, "u": U, "y": Y}, time="t"), "inputs": ["u"]}
    job = {"data": data | {"outputs": ["y"]}, "model": model | {"parameters": values}}
    problem = resolve(JobSpec.model_validate(job | {"method": {"type": "mcmc"}}), local)
    replicas, theta = replicas_of(problem), np.nan_to_num(problem.parameters.given)
    assert replicas.log_likelihoods(theta, rng).sum() == pytest.approx(total(problem, theta))
    drawn = np.array([replicas.outputs(theta, rng)[:, 0] for _ in range(1000)])
    neighbours = np.cov(drawn.T).diagonal(1) / np.exp(-np.diff(times) / 4)
    assert neighbours.mean() == pytest.approx(drawn.var(axis=0).mean() - 0.04, rel=0.04)


def test_rows_with_random_effects_are_those_of_each_drawn_effect(local):
    priors = {
        "level": {"by_experiment": True, "prior": "normal(mu, 2)"},
        "mu": {"prior": "normal(0, 9)"},
    }
    model = {"type": "equations", "parameters": priors, "outputs": {"y": "normal(level, 1)"}}
    data = [{"dataset": local.upload({"y": y}), "outputs": ["y"]} for y in Y.reshape(3, -1)]
    local.run(job := {"data": data, "model": model, "method": {"type": "mcmc", "draws": 20}})
    found = predictive(local.last_job, JobSpec.model_validate(job), local, None, range(3, 20, 4))
    draws = local.fit(local.last_job).draws
    levels = np.stack([draws.column(f"level[{i}]")[:, 3::4] for i in range(3)], axis=2)
    np.testing.assert_allclose(found[0].values, norm.logpdf(Y, levels.repeat(ROWS // 3, axis=2)))
