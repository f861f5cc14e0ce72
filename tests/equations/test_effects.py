"""Random effects, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import differentiate, optimize, signal, stats
from scipy.special import logsumexp

from core.errors import SpecError
from core.local import Local
from tests.equations.models import equations, fixed
from tests.equations.odes import DRAWN, rates
from tests.equations.populations import (
    ABSORPTION,
    KINETICS,
    LINES,
    absorption_likelihood,
    effect,
    lines,
    lines_likelihood,
    one_effect_likelihood,
    patients,
    study,
)
from tests.mcmc.posteriors import assert_matches, grid, weights_of
from tests.plants import values

RECORDS = lines(np.random.default_rng(0))
SIMPLEX = {"method": "Nelder-Mead", "tol": 1e-3}
NAMES = "mu", "tau", "slope", "s"


def assert_maximum(fit, likelihood, names, within=0.005):
    """The estimate is the maximum of `likelihood`, and `log_likelihood` is its value there."""
    estimate = values(fit, *names)
    best = optimize.minimize(lambda p: -likelihood(*p), estimate, tol=1e-2)
    assert fit.converged and fit.log_likelihood == pytest.approx(likelihood(*estimate), abs=within)
    assert likelihood(*estimate) > -best.fun - within


@pytest.mark.parametrize("method", ["pe", "em"])
def test_a_linear_mixed_model_has_its_exact_maximum_errors_and_modes(method):
    def likelihood(*p):
        return lines_likelihood(RECORDS, *p)

    local = Local(resume=method == "em")
    fit = local.run(study(local, RECORDS, LINES, method))
    assert_maximum(fit, likelihood, NAMES, 1e-3)
    assert fit.criteria.parameters == 4 and fit.verdict.level == "good"
    estimate = np.array(values(fit, *NAMES))
    once = {"initial_step": 0.02, "maxiter": 1, "order": 2}
    hessian = differentiate.hessian(
        lambda p: np.apply_along_axis(lambda x: likelihood(*x), 0, p), estimate, **once
    )
    covariance = np.linalg.inv(-hessian.ddf)
    errors = [fit.parameters[name].std for name in NAMES]
    assert errors == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.01)
    mu, tau, slope, s = estimate
    kept, first = 5 * tau**2 / (5 * tau**2 + s**2), RECORDS[0]
    level, given = fit.parameters["level[0]"], s * np.sqrt(kept / 5)
    assert level.value == pytest.approx(mu + kept * np.mean(first["y"] - slope * first["u"] - mu))
    assert given < level.std < 1.05 * given


def test_effects_may_depend_on_each_other_and_be_many(local):
    """Six are too many for a grid."""
    rng = np.random.default_rng(1)
    X = np.cos(np.outer(np.arange(9), np.arange(6)) / 3)
    mix = np.eye(6) + 0.8 * np.outer(np.arange(6) == 1, np.arange(6) == 0)
    y = rng.standard_normal((10, 6)) @ (X @ mix).T + 0.5 * rng.standard_normal((10, 9))
    block = {f"b{j}": effect("normal(0, tau)") for j in range(6)}
    block |= {"b1": effect("normal(c*b0, tau)"), "tau": 1, "c": 0, "s": 1}
    mean = " + ".join(f"b{j}*cos((k - 1)*{j}/3)" for j in range(6))
    model = equations(block, {}, {"y": f"normal({mean}, s)"})
    fit = local.run(study(local, [{"y": one} for one in y], model, restarts=0))

    def likelihood(tau, c, s):
        Z = tau * X @ (np.eye(6) + c / 0.8 * (mix - np.eye(6)))
        return stats.multivariate_normal(cov=Z @ Z.T + s * s * np.eye(9)).logpdf(y).sum()

    assert_maximum(fit, likelihood, ("tau", "c", "s"), 0.04)
    assert 0 < fit.log_likelihood_mcse <= 0.01


NODES = np.linspace(-25, 25, 5001)


def test_the_likelihood_of_sparse_binary_data_is_not_laplaces(local):
    rng = np.random.default_rng(2)
    y = rng.random((40, 3)) < 1 / (1 + np.exp(-rng.normal(0.5, 2.5, (40, 1))))
    given = stats.bernoulli.logpmf(y[:, :, None], 1 / (1 + np.exp(-NODES))).sum(axis=1)
    block = {"mu": 0, "tau": 1, "b": effect("normal(mu, tau)")}
    model = equations(block, {}, {"y": "binomial(1, 1/(1 + exp(-b)))"})
    fit = local.run(study(local, [{"y": one} for one in y], model, restarts=0))

    def likelihood(mu, tau):
        return one_effect_likelihood(given, stats.norm.logpdf(NODES, mu, tau), NODES)

    assert_maximum(fit, likelihood, ("mu", "tau"), 0.02)


def test_an_effect_with_two_modes_has_both_counted(local):
    rng = np.random.default_rng(3)
    y = rng.normal(0.5, 1.5, (12, 1)) ** 2 + 0.5 * rng.standard_normal((12, 3))
    given = stats.norm.logpdf(y[:, :, None], NODES**2, 0.5).sum(axis=1)
    model = equations({"tau": 1, "b": effect("normal(0.5, tau)")}, {}, {"y": "normal(b^2, 0.5)"})
    fit = local.run(study(local, [{"y": one} for one in y], model, restarts=0))

    def likelihood(tau):
        return one_effect_likelihood(given, stats.norm.logpdf(NODES, 0.5, tau), NODES)

    assert_maximum(fit, likelihood, ("tau",), 0.02)
    assert [warning.code for warning in fit.warnings] == ["rival_optimum"]


def test_gamma_effects_make_counts_negative_binomial(local):
    rng = np.random.default_rng(4)
    y = rng.poisson(rng.gamma(2, 3, (30, 1)), (30, 2))
    block = {"shape": 1, "rate": 1, "m": effect("gamma(shape, rate)")}
    model = equations(block, {}, {"y": "poisson(m)"})
    fit = local.run(study(local, [{"y": one} for one in y], model))

    def likelihood(shape, rate):
        split = stats.binom.logpmf(y[:, 0], y.sum(axis=1), 0.5)
        return (stats.nbinom.logpmf(y.sum(axis=1), shape, rate / (rate + 2)) + split).sum()

    assert_maximum(fit, likelihood, ("shape", "rate"), 0.01)
    assert fit.verdict.level == "good"


def test_effects_beside_linear_process_noise(local):
    rng, F = np.random.default_rng(5), np.tril(0.7 ** np.abs(np.subtract.outer(*[range(12)] * 2)))
    y = signal.lfilter([1], [1, -0.7], rng.standard_normal((8, 12))) + rng.normal(2, 3, (8, 1))
    y += 0.5 * rng.standard_normal(y.shape)
    block = {"mu": 0, "tau": 1, "q": 0.5, "level": effect("normal(mu, tau)")}
    states = {"x": ("normal(0, q)", "normal(0.7*x, q)")}
    model = equations(block, states, {"y": "normal(level + x, 0.5)"})
    fit = local.run(study(local, [{"y": one} for one in y], model, "em", restarts=0))

    def likelihood(mu, tau, q):
        covariance = tau**2 + q * q * F @ F.T + 0.25 * np.eye(12)
        return stats.multivariate_normal(cov=covariance).logpdf(y - mu).sum()

    assert_maximum(fit, likelihood, ("mu", "tau", "q"))


def test_effects_in_a_nonlinear_equation_and_its_initial_state(local):
    def curve(start):
        return 10 / (1 + (10 / start[..., None] - 1) * np.exp(-0.6 * DRAWN))

    rng, nodes = np.random.default_rng(6), np.linspace(-3, 3, 2001)
    y = curve(rng.lognormal(0, 0.5, 6)) + 0.2 * rng.standard_normal((6, len(DRAWN)))
    given = stats.norm.logpdf(y[:, None], curve(np.exp(nodes)), 0.2).sum(axis=2)
    block = {"mu": 0.5, "tau": 1, "x0": effect("lognormal(mu, tau)")}
    model = rates(block, {"x": ("x0", "0.6*x*(1 - x/10)")}, {"y": "normal(x, 0.2)"})
    fit = local.run(study(local, [{"t": DRAWN, "y": one} for one in y], model, restarts=0))

    def likelihood(mu, tau):
        return one_effect_likelihood(given, stats.norm.logpdf(nodes, mu, tau), nodes)

    assert_maximum(fit, likelihood, ("mu", "tau"), 0.02)


def test_a_spread_that_vanishes_is_told(local):
    records = lines(np.random.default_rng(0), tau=0.0)
    records = [r | {"y": r["y"] - np.mean(r["y"] - 0.5 * r["u"]) * 0.9} for r in records]
    fit = local.run(study(local, records, LINES))
    assert_maximum(fit, lambda *p: lines_likelihood(records, *p), NAMES)
    assert "on_bound" in [warning.code for warning in fit.warnings]
    assert 0.1 < fit.parameters["tau"].interval[1] < 1.5


def test_a_mean_that_is_written_twice_is_not_identifiable(local):
    model = LINES | {"outputs": {"y": "normal(level + slope, s)"}}
    fit = local.run(study(local, RECORDS, model, restarts=0))
    assert [fit.parameters[name].std is None for name in NAMES] == [True, False, True, False]


@pytest.mark.parametrize(("tau", "sampler"), [(0.1, "auto"), (20.0, "auto"), (0.5, "smc")])
def test_the_posterior_of_a_population_is_right_by_quadrature(local, tau, sampler):
    """The mean is written in the equation, so with strong data each effect must follow it."""
    y = np.array([r["y"] - 0.5 * r["u"] for r in lines(np.random.default_rng(7), 5, 4, tau)])
    block = {"mu": {"prior": "normal(0, 30)"}, "tau": {"prior": f"half_normal({2 * tau + 1})"}}
    model = equations(block | {"b": effect("normal(0, tau)")}, {}, {"y": "normal(mu + b, 1)"})
    result = local.run(study(local, [{"y": one} for one in y], model, "mcmc", sampler=sampler))
    wide, means = 2 * tau + 1, y.mean(axis=1)
    axes = {
        "mu": np.linspace(-3, 3, 600) * wide + means.mean(),
        "tau": np.arange(0.5, 500) * wide / 120,
    }
    mu, tau = (points := grid(**axes)).values()
    total = stats.norm.logpdf(means, mu[:, None], np.hypot(tau, 0.5)[:, None]).sum(axis=1)
    total += stats.norm.logpdf(mu, 0, 30) + stats.halfnorm.logpdf(tau, 0, wide)
    assert result.converged and not result.sampling.divergences
    for name in points:
        assert_matches(result.parameters[name], points[name], weights_of(total))
    first = result.parameters["b[0]"]
    expected = np.average((means[0] - mu) * tau**2 / (tau**2 + 0.25), weights=weights_of(total))
    assert first.value == pytest.approx(expected, abs=4 * first.mcse)
    if sampler == "smc":
        within = stats.norm.logpdf(y - means[:, None]).sum() - 5 * stats.norm.logpdf(0, 0, 0.5)
        exact = logsumexp(total) + within + np.log(6 * wide / 599 * wide / 120)
        assert abs(result.log_evidence - exact) < 4 * result.log_evidence_mcse <= 0.1
    else:
        assert result.sampling.evaluations < 20 * result.sampling.draws * result.sampling.chains


def test_chains_that_cannot_weigh_a_second_mode_have_not_converged(local):
    model = LINES | {"outputs": {"y": "normal(level + slope^2*u, s)"}}
    result = local.run(
        study(local, lines(np.random.default_rng(0), 6, 30), model, "mcmc", draws=200)
    )
    assert not result.converged and any("several modes" in w.message for w in result.warnings)


@pytest.mark.parametrize("method", ["pe", "mcmc"])
def test_new_experiments_have_effects_of_their_own(local, method):
    fit = local.run(study(local, RECORDS, LINES, method))
    fitted, (mu, tau, slope, s) = {"type": "fitted", "job": local.last_job}, values(fit, *NAMES)
    u, y = np.array([0.0, 1.0, 2.0]), np.array([9.0, 9.5, 10.0])

    def simulated(record, model=fitted, **more):
        data = study(local, [record], LINES)["data"][0] | more
        return local.run({"data": data, "model": model, "method": {"type": "simulate"}}).outputs[
            "y"
        ]

    unseen = simulated({"u": u})
    assert unseen.value == pytest.approx(mu + slope * u, abs=0.05)
    assert 1 < unseen.std[0] / np.sqrt(tau**2 + s**2 + fit.parameters["mu"].std ** 2) * 1.03 < 1.15
    if method == "pe":
        kept = tau**2 / (tau**2 + s**2)
        told = simulated({"u": u, "y": y}, settle=1)
        assert told.value == pytest.approx(mu + kept * (9 - mu) + slope * u)
        given = simulated({"u": u}, fitted | {"parameters": {"level": -4}})
        assert given.value == pytest.approx(slope * u - 4)


def test_the_fits_own_effects_are_used_where_they_are_fixed(local):
    spec = study(local, RECORDS, LINES, restarts=0)
    fit = local.run(spec | {"validation": study(local, RECORDS[:2], LINES)["data"]})
    assert fit.fit.validation["y"].simulation > 0
    own = {"type": "fitted", "job": local.last_job, "parameters": {"level": {"fixed": True}}}
    method = {"type": "functional", "expressions": {"gap": "level[7] - level[0]"}}
    (gap,) = local.run({"model": own | {"parameters": {}}, "method": method}).values.values()
    assert gap.value == pytest.approx(np.diff(values(fit, "level[0]", "level[7]")))
    assert gap.std == pytest.approx(2**0.5 * fit.parameters["level[0]"].std, rel=0.1)
    blind = [data | {"outputs": []} for data in spec["data"]]
    result = local.run({"data": blind, "model": own, "method": {"type": "simulate"}})
    level, slope = values(fit, "level[7]", "slope")
    assert result.outputs["y"].value[-5:] == pytest.approx(level + slope * RECORDS[7]["u"])
    with pytest.raises(SpecError, match="fitted to 8 experiments, and these are 2"):
        local.run({"data": blind[:2], "model": own, "method": {"type": "simulate"}})


def test_one_subject_is_estimated_under_a_known_population(local):
    block = {name: fixed(value) for name, value in zip(NAMES, (3, 2, 0.5, 1), strict=True)}
    model, record = LINES | {"parameters": LINES["parameters"] | block}, RECORDS[0]
    mean = 3 + 20 / 21 * np.mean(record["y"] - 0.5 * record["u"] - 3)
    fit = local.run(study(local, [record], model))
    assert fit.log_likelihood == pytest.approx(lines_likelihood([record], 3, 2, 0.5, 1))
    for result, within in ((fit, 1e-6), (local.run(study(local, [record], model, "mcmc")), 0.05)):
        level = result.parameters["level[0]"]
        assert (level.value, level.std) == pytest.approx((mean, (4 / 21) ** 0.5), abs=within)


def test_the_profile_of_a_spread_is_that_of_the_marginal_likelihood(local):
    block = LINES["parameters"] | {"mu": fixed(3), "slope": fixed(0.5)}
    spec = study(local, RECORDS, LINES | {"parameters": block}, "profile", parameters=["tau"])
    result = local.run(spec)
    for tau in result.profiles["tau"].interval:
        least = optimize.minimize_scalar(
            lambda s, tau=tau: -lines_likelihood(RECORDS, 3, tau, 0.5, s), bounds=(0.1, 3)
        )
        assert result.log_likelihood + least.fun == pytest.approx(1.92, abs=0.03)


def test_the_prior_alone_draws_effects_from_their_population(local):
    block = {"mu": {"prior": "normal(1, 3)"}, "tau": {"prior": "half_normal(4)"}, "s": fixed(1)}
    model = LINES | {"parameters": LINES["parameters"] | block | {"slope": {}}}
    result = local.run(study(local, RECORDS, model, "mcmc", prior_only=True))
    level = result.parameters["level[3]"]
    assert (level.value, level.std) == pytest.approx((1, 5), abs=0.6) and result.converged


def test_effects_on_nonlinear_hidden_noise_are_drawn_with_the_states(local):
    rng, nodes = np.random.default_rng(8), np.linspace(-8, 8, 321)
    y = rng.poisson(np.exp(rng.normal(1, 0.7, (4, 1)) + 0.3 * rng.standard_normal((4, 5))))
    block = {"mu": {"prior": "normal(0, 2)"}, "b": effect("normal(mu, 0.7)")}
    model = equations(block, {"x": ["normal(b, 0.3)"] * 2}, {"y": "poisson(exp(x))"})
    result = local.run(study(local, [{"y": one} for one in y], model, "mcmc"))
    rows = stats.poisson.pmf(y[:, :, None], np.exp(nodes)) @ stats.norm.pdf(
        nodes[:, None], nodes, 0.3
    )
    given = rows.prod(axis=1) @ stats.norm.pdf(nodes[:, None], nodes, 0.7)
    assert_matches(result.parameters["mu"], nodes, given.prod(axis=0) * stats.norm.pdf(nodes, 0, 2))


NOISY = {"states": {"x": {"initial": "0", "next": "normal(sin(x), 1)"}}}


@pytest.mark.parametrize(
    ("block", "more", "method", "message"),
    [
        ({}, {}, {"type": "pe", "loss": "huber"}, r"method\.loss"),
        ({}, {}, {"type": "smooth"}, "Give 'level' a value"),
        ({}, {}, {"type": "step_response"}, "Give 'level' a value"),
        ({}, NOISY, {"type": "em"}, "Use 'mcmc'"),
        ({"level[1]": fixed(1)}, {}, {"type": "pe"}, "shares its settings"),
        ({"level": effect("normal(mu, tau)", min="slope")}, {}, {"type": "pe"}, "must be numbers"),
        ({"slope": {"max": "level[0]"}}, {}, {"type": "mcmc"}, "its own experiment alone"),
    ],
)
def test_what_random_effects_cannot_do_is_refused(local, block, more, method, message):
    model = LINES | {"parameters": LINES["parameters"] | block} | more
    with pytest.raises(SpecError, match=message):
        local.run(study(local, RECORDS, model) | {"method": method})


def test_absorption_over_http(service):
    records = patients(np.random.default_rng(0), 6)
    fit = service.run(study(service, records, ABSORPTION, restarts=0))
    estimate = [fit["parameters"][name]["value"] for name in KINETICS]
    best = optimize.minimize(lambda p: -absorption_likelihood(records, *p), estimate, **SIMPLEX)
    assert fit["log_likelihood"] == pytest.approx(-best.fun, abs=0.01)
    assert fit["verdict"]["level"] == "good" and fit["parameters"]["ka[5]"]["std"] > 0
