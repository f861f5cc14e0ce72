"""Priors and bounds that name other parameters, against SciPy and quadrature."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import integrate, optimize, signal, stats
from scipy.special import logsumexp

from core.errors import SpecError
from core.language.evaluate import evaluate
from core.language.graph import constant, variable
from core.language.priors import Rule, read_prior
from tests.equations.models import equations, fixed, job, run
from tests.mcmc.posteriors import assert_matches, draws_of, grid, weights_of
from tests.plants import values

U, V, E = np.random.default_rng(0).standard_normal((3, 30))
SHARES = {"u": U, "v": V, "y": 0.7 * U + 0.6 * V + 0.8 * E}
SIMPLEX = {"a": {"min": 0}, "b": {"min": 0, "max": "1 - a"}}


def shares(block, output="normal(a*u + b*v, 0.8)"):
    return equations(block, {}, {"y": output})


def log_likelihood(a, b):
    return stats.norm.logpdf(SHARES["y"], np.outer(a, U) + np.outer(b, V), 0.8).sum(axis=1)


@pytest.mark.parametrize(
    ("output", "law"),
    [("normal(a*u + b*v, 0.8)", stats.norm), ("student_t(4, a*u + b*v, 0.8)", stats.t(4))],
)
@pytest.mark.parametrize(
    ("bound", "edge"), [("1 - a", lambda a: 1 - a), ("0.6 - a^2", lambda a: 0.6 - a * a)]
)
def test_an_estimate_ends_on_a_bound_between_parameters(local, output, law, bound, edge):
    best = optimize.minimize_scalar(
        lambda a: -law.logpdf((SHARES["y"] - a * U - edge(a) * V) / 0.8).sum(), bounds=(0, 1)
    ).x
    fit = run(local, SHARES, shares(SIMPLEX | {"b": {"min": 0, "max": bound}}, output), "pe")
    assert values(fit, "a", "b") == pytest.approx([best, edge(best)], abs=2e-3)
    assert fit.converged and "on_bound" in [warning.code for warning in fit.warnings]


@pytest.mark.parametrize("options", [{}, {"particles": 200}])
def test_em_keeps_two_spreads_in_order(local, options):
    w, e = np.random.default_rng(1).standard_normal((2, 60))
    y, lags = signal.lfilter([1], [1, -0.8], w) + 0.3 * e, np.subtract.outer(*[np.arange(60)] * 2)
    F = np.tril(0.8 ** np.abs(lags))

    def cost(s):
        return -stats.multivariate_normal(cov=s * s * (F @ F.T + np.eye(60))).logpdf(y)

    best = optimize.minimize_scalar(cost, bounds=(0.1, 2))
    states = {"x": ("normal(0, q)", "normal(0.8*x, q)")}
    model = equations({"q": {"value": 0.5, "max": "r"}, "r": 1}, states, {"y": "normal(x, r)"})
    fit = run(local, {"y": y}, model, "em", **options)
    q, r = values(fit, "q", "r")
    assert q <= r * (1 + 1e-9) and fit.converged
    assert (q, r) == pytest.approx([best.x] * 2, abs=0.03 if options else 1e-3)


@pytest.mark.parametrize("sampler", ["auto", "nuts", "smc"])
def test_with_no_priors_the_density_is_flat_over_the_joint_region(local, sampler):
    middles = (np.arange(400) + 0.5) / 400
    points = grid(a=middles, b=middles)
    a, b = points.values()
    cover = np.clip(400 * (1 - a - b) + 0.5, 0, 1)
    total = log_likelihood(a, b)
    result = run(local, SHARES, shares(SIMPLEX), "mcmc", sampler=sampler)
    assert result.converged and result.priors["b"] == "flat on (0, 1 - a)"
    for name in "ab":
        assert_matches(result.parameters[name], points[name], weights_of(total) * cover)
    assert (sum(draws_of(local)[name] for name in "ab") < 1).all()
    if sampler == "smc":
        exact = logsumexp(total, b=cover) + np.log(2 / 400**2)
        assert abs(result.log_evidence - exact) < 4 * result.log_evidence_mcse <= 0.1


@pytest.mark.parametrize("sampler", ["nuts", "smc"])
def test_a_prior_is_normalised_within_its_bounds_whatever_its_hyperparameter(local, sampler):
    block = {"m": {"prior": "normal(-1, 2)"}, "a": {"min": 0, "prior": "normal(m, 0.5)"}}
    points = grid(m=np.linspace(-12, 6, 500), a=(np.arange(400) + 0.5) / 200)
    m, a = points.values()
    total = stats.norm.logpdf(m, -1, 2) + stats.truncnorm.logpdf(a, -m / 0.5, np.inf, m, 0.5)
    total += np.tile(log_likelihood(a[:400], [0.5]), 500)
    result = run(local, SHARES, shares(block | {"b": fixed(0.5)}), "mcmc", sampler=sampler)
    assert result.converged and result.priors["a"] == "normal(m, 0.5) on (0, inf)"
    for name in "ma":
        assert_matches(result.parameters[name], points[name], weights_of(total))
    if sampler == "smc":
        exact = logsumexp(total) + np.log(18 / 499 / 200)
        assert abs(result.log_evidence - exact) < 4 * result.log_evidence_mcse <= 0.1


@pytest.mark.parametrize("noise", [0.05, 3.0])
def test_a_hierarchy_has_no_funnel_whether_its_data_are_strong_or_weak(local, noise):
    levels, *errors = np.random.default_rng(2).standard_normal((5, 6))
    measured = 100 + levels + 2 * noise * np.array(errors)
    mean = " + ".join(f"w[{i}]*(row == {i + 1})" for i in range(6))
    block = {"w": {"value": [1.0] * 6, "prior": "normal(mu, tau)"}, "mu": {}}
    block["tau"] = {"prior": "half_normal(2)"}
    columns = {"y": measured.ravel(), "row": np.tile(np.arange(1.0, 7), 4)}
    y = measured.mean(axis=0)
    model = equations(block, {}, {"y": f"normal({mean}, {2 * noise})"})
    result = run(local, columns, model, "mcmc")
    points = grid(mu=np.linspace(85, 115, 600), tau=np.linspace(0.005, 10, 1000))
    mu, tau = points.values()
    total = stats.norm.logpdf(y, mu[:, None], np.hypot(tau, noise)[:, None]).sum(axis=1)
    assert result.converged and not result.sampling.divergences
    for name in points:
        assert_matches(result.parameters[name], points[name], weights_of(total - tau**2 / 8))


@pytest.mark.parametrize(
    ("text", "cut", "law"),
    [
        ("normal(p, 0.1)", (4, 5), stats.truncnorm(20, 30, 2, 0.1)),
        ("lognormal(0, p)", (0, np.inf), stats.lognorm(2)),
        ("lognormal(0, p)", (0, 3), stats.lognorm(2)),
        ("cauchy(1, p)", (-np.inf, 0), stats.cauchy(1, 2)),
        ("student_t(3, 0, p)", (0, np.inf), stats.t(3, 0, 2)),
        ("laplace(p, 1)", (1, 4), stats.laplace(2)),
        ("half_normal(p)", (1, np.inf), stats.halfnorm(0, 2)),
        ("exponential(p)", (0, 1), stats.expon(0, 0.5)),
        ("uniform(-1, p)", (0, np.inf), stats.uniform(-1, 3)),
        ("gamma(p, 3)", (0, np.inf), stats.gamma(2, 0, 1 / 3)),
        ("inv_gamma(p, 3)", (0, np.inf), stats.invgamma(2, 0, 3)),
        ("beta(p, 3)", (0, 1), stats.beta(2, 3)),
    ],
)
def test_a_coordinate_has_its_prior_for_any_stiffness_and_pull(text, cut, law):
    rule, z = Rule((variable("p"),), read_prior(text), (), (), cut, *cut), variable("z")
    stiffness, pull, at = constant(0.7), constant(0.4), np.linspace(-25, 3, 20_001)
    x, _, log_density = rule.placed(z, stiffness, pull)
    back = rule.coordinate(rule.unbounded(x), stiffness, pull)
    x, log_density, back = evaluate([x, log_density, back], {"p": 2.0, "z": at})
    shares = integrate.cumulative_trapezoid(np.exp(log_density), at, initial=0)
    assert shares == pytest.approx((law.cdf(x) - law.cdf(x[0])) / np.diff(law.cdf(cut)), abs=1e-5)
    assert back[-4000:] == pytest.approx(at[-4000:], abs=1e-6)


def test_a_fixed_parameter_keeps_its_bound_on_a_free_one(local):
    model = shares({"a": {"min": 0, "max": 1}, "b": fixed(0.6) | {"max": "1 - 2*a^2"}})
    a = np.linspace(0, 0.2**0.5, 2000)
    result = run(local, SHARES, model, "mcmc")
    assert_matches(result.parameters["a"], a, weights_of(log_likelihood(a, [0.6])))


def test_a_profile_follows_a_bound_between_parameters(local):
    result = run(local, SHARES, shares(SIMPLEX), "profile", parameters=["a"])
    for a in result.profiles["a"].interval:
        best = log_likelihood([a], np.linspace(0, 1 - a, 200)).max()
        assert result.log_likelihood - best == pytest.approx(1.92, abs=0.03)


def test_a_constant_expression_suits_every_family(local):
    block = {"b0": {"max": "pi/10", "prior": "normal(log(2), 1/3)"}}
    model = {"type": "arx", "na": 1, "nb": 1, "nk": 0}
    spec = job(local, {"u": U, "y": SHARES["y"]}, shares({}), "pe")
    fit = local.run(spec | {"model": model | {"parameters": block}})
    assert values(fit, "b0") == pytest.approx([np.pi / 10])
    with pytest.raises(SpecError, match=r"b0\.max: Only in `equations`"):
        local.run(spec | {"model": model | {"parameters": {"b0": {"max": "a1"}}}})


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"a": {"max": "b"}, "b": {"min": "a"}}, "circle: . needs . needs"),
        ({"a": {"prior": "normal(a, 1)"}, "b": 1}, "circle: a needs a"),
        ({"a": 1, "b": {"max": "1 - alfa"}}, r"b\.max: The model has no parameter 'alfa'"),
        ({"a": 1, "b": {"prior": "normal(u, 1)"}}, "may name only parameters"),
        ({"a": 0.8, "b": {"value": 0.5, "max": "1 - a"}}, "b is 0.5, above its max, .* 0.2"),
        ({"a": 1.5, "b": {"min": 0, "max": "1 - a"}}, r"a is 1.5, outside the range \[-inf, 1\]"),
        ({"a": 1.5, "b": {"min": 0, "max": "1 - a^2"}}, "above its max"),
        ({"a": {"prior": "normal(m, 1)"}, "b": 1, "m": 0}, "m is only in priors or bounds"),
        ({"a": {"prior": "gamma(b, 1)", "max": 3}, "b": 1}, "no closed form"),
        ({"a": {"max": "w"}, "b": 1, "w": fixed([1, 2])}, r"Name one, as in w\[0\]"),
    ],
)
def test_links_that_cannot_hold_are_refused(local, block, message):
    with pytest.raises(SpecError, match=message):
        run(local, SHARES, shares(block), "pe")


@pytest.mark.parametrize("setting", [{"max": "1 -"}, {"prior": "normal(m)"}, {"prior": "m + 1"}])
def test_text_that_is_no_bound_or_prior_is_refused(local, setting):
    with pytest.raises(ValidationError, match=r"ends too early|normal\(mean, sd\)|a distribution"):
        run(local, SHARES, shares({"a": setting, "b": 1}), "pe")
