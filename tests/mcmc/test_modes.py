"""Posteriors with several modes, against quadrature."""

import numpy as np
import pytest
from scipy import stats

from core.local import Local
from tests.equations import multimodal
from tests.equations.models import equations
from tests.mcmc import posteriors
from tests.mcmc.posteriors import assert_matches, draws_of, grid, sample, weights_of
from tests.plants import codes

_RNG = np.random.default_rng(0)
U = _RNG.standard_normal(40)
SQUARED = {"u": U, "y": 4 * U + _RNG.standard_normal(40)}


def squared(**a):
    return equations({"a": a}, {}, {"y": "normal(a^2*u, 1)"})


def assert_shares(result, name, values, weights):
    """Two modes lie on either side of zero in the named parameter."""
    assert result.converged and len(result.modes) == 2 and "several_modes" in codes(result)
    assert result.modes[0].share >= result.modes[1].share
    for mode in result.modes:
        own = values * mode.parameters[name].value > 0
        assert abs(mode.share - np.average(own, weights=weights)) < 4 * mode.share_mcse < 0.08
        mean = np.average(values[own], weights=weights[own])
        assert abs(mode.parameters[name].value - mean) < 0.3 * mode.parameters[name].std
    assert_matches(result.parameters[name], values, weights)


@pytest.mark.parametrize("sampler", ["auto", "metropolis", "nuts"])
def test_modes_of_other_heights_and_shapes_get_their_weights(local, sampler):
    """The slope is a^2 on one side and 3 |a| s on the other, which makes a narrow, tilted mode."""
    block = {"a": {"value": 1, "prior": "normal(0.3, 2)"}, "s": {"prior": "lognormal(0, 0.4)"}}
    model = equations(block, {}, {"y": "normal(where(a > 0, a^2, -3*a*s)*u, s)"})
    points = grid(a=np.linspace(-3, 3, 2400), s=np.linspace(0.4, 2.5, 400))
    a, s = points.values()
    slope, y = np.where(a > 0, a * a, -3 * a * s), SQUARED["y"]
    squares = y @ y - 2 * slope * (U @ y) + slope**2 * (U @ U)
    total = stats.norm.logpdf(a, 0.3, 2) + stats.lognorm.logpdf(s, 0.4)
    weights = weights_of(total - 40 * np.log(s) - squares / (2 * s * s))
    result = sample(local, SQUARED, model, sampler=sampler, target_ess=4000)
    assert_shares(result, "a", a, weights)
    assert_matches(result.parameters["s"], s, weights)
    assert result.fit.estimation["y"].simulation > 60


@pytest.mark.parametrize("sampler", ["auto", "pmmh"])
def test_the_sign_of_a_hidden_state_is_weighed_with_and_without_particles(local, sampler):
    y = posteriors.hidden_record(np.random.default_rng(1), rows=30)["y"]
    block = {"c": {"value": 1, "prior": "normal(0.3, 1)"}}
    model = equations(
        block, {"x": ("normal(0, 1)", "normal(0.8*x, 0.7)")}, {"y": "normal(c*x, 0.55)"}
    )
    c = np.linspace(-3, 3, 1200)
    total, mean, variance = stats.norm.logpdf(c, 0.3, 1), 0.0, 1.0
    for value in y:
        spread, error = c * c * variance + 0.55**2, value - c * mean
        total = total - 0.5 * (np.log(spread) + error**2 / spread)
        mean = 0.8 * (mean + c * variance * error / spread)
        variance = 0.64 * variance * 0.55**2 / spread + 0.49
    assert_shares(sample(local, {"y": y}, model, sampler=sampler), "c", c, weights_of(total))


def test_a_random_initial_state_changes_sign_with_its_gain(local):
    y = 2 * 0.8 ** np.arange(12) + 0.2 * np.random.default_rng(2).standard_normal(12)
    block = {"c": {"value": 1, "prior": "normal(0, 2)"}}
    model = equations(block, {"x": ("normal(0.3, 1)", "0.8*x")}, {"y": "normal(c*tanh(x), 0.2)"})
    points = grid(c=np.linspace(-9, 9, 900), x=np.linspace(-5, 5, 1000))
    c, x = points.values()
    total = -(c**2) / 8 - (x - 0.3) ** 2 / 2
    for t, value in enumerate(y):
        total -= (value - c * np.tanh(0.8**t * x)) ** 2 / 0.08
    assert_shares(sample(local, {"y": y}, model), "c", c, weights_of(total))


def test_three_labels_give_six_equal_modes(local):
    t = np.arange(60)
    y = sum(np.exp(-((t - centre) ** 2) / 8) for centre in (12, 30, 47))
    y = y + 0.1 * np.random.default_rng(3).standard_normal(60)
    block = {f"m{i}": {"value": 20 + i, "min": 0, "max": 60} for i in (1, 2, 3)}
    bumps = " + ".join(f"exp(-(t - {name})^2/8)" for name in block)
    result = sample(local, {"y": y}, equations(block, {}, {"y": f"normal({bumps}, 0.1)"}))
    assert result.converged and len(result.modes) == 6
    assert all(abs(mode.share - 1 / 6) < 4 * mode.share_mcse for mode in result.modes)


@pytest.mark.parametrize("start", [{}, {"value": 2}])
def test_a_mode_that_the_prior_rules_out_is_left(local, start):
    result = sample(local, SQUARED, squared(prior="normal(-2, 0.5)", **start))
    assert [mode.share for mode in result.modes] == [1] and result.verdict.level == "good"
    assert result.parameters["a"].interval[1] < -1.8


@pytest.mark.parametrize("seed", range(3))
def test_predators_and_prey_are_found_from_any_start(local, seed):
    case = multimodal.predators(np.random.default_rng(seed))
    result = sample(local, case.columns, case.model, tuple(case.columns), draws=250)
    for name, truth in case.truth.items():
        assert abs(result.parameters[name].value - truth) < 4 * result.parameters[name].std


def test_more_modes_than_can_be_weighed_are_not_converged(local):
    model = equations({"a": {"min": -60, "max": 60}}, {}, {"y": "normal(8*sin(a)*u, 1)"})
    result = sample(local, SQUARED, model, draws=100)
    assert (result.converged, result.termination) == (False, "stalled")
    assert any("more modes" in warning.message for warning in result.warnings)


def test_a_search_for_modes_resumes_exactly():
    runners, results = (Local(), Local(resume=True)), []
    for runner in runners:
        result = sample(runner, SQUARED, squared(value=1, prior="normal(0, 3)"), draws=200)
        results.append(result.model_dump(exclude={"timing"}))
    np.testing.assert_equal(*map(draws_of, runners))
    np.testing.assert_equal(*results)
