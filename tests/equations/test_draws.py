"""Random draws in `define`, and several moves in a row, against likelihoods worked out by hand."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar

from core.errors import SpecError
from core.families import family_for
from core.methods.mcmc.lookahead import looking_ahead
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.equations import counts
from tests.equations.models import equations, fixed, free, job, run


def test_substeps_repeat_a_move_with_their_own_time(local):
    u = np.arange(1.0, 6)
    states = {"x": ("1", "x + dt*(u - x) + t*k"), "total": ("0", "(substep > 1)*total + substep*u")}
    model = equations({}, states, {"y": "normal(x, dt)"}, substeps=4)
    found, x = run(local, {"u": u, "y": u}, model, "filter", 2.0), [1.0]
    for row in range(4):
        x.append(x[-1])
        for move in range(4):
            x[-1] += 0.5 * (u[row] - x[-1]) + (2 * row + 0.5 * move) * (row + 1)
    assert found.states["x"].mean == pytest.approx(x)
    assert found.states["total"].mean == pytest.approx([0, *(10 * u[:-1])])
    assert found.log_likelihood == pytest.approx(stats.norm.logpdf(u, x, 2).sum())


@pytest.mark.parametrize("substeps", [1, 3])
def test_a_shared_normal_draw_leaves_the_kalman_filter_exact(local, substeps):
    """The second draw reads the first, and one `next` is a distribution that reads both."""
    y, h = np.random.default_rng(0).standard_normal(12), 1 / substeps
    model = equations(
        {"s": 0.7},
        {"x": ("0", "0.8*x + w + t"), "z": ("normal(0, 1)", "normal(0.5*z + v - 2*w, dt)")},
        {"y": "normal(x + z, 0.3)"},
        define={"v": "normal(0.5*w + 0.1*x, 0.4)", "w": "normal(0, s)"},
        substeps=substeps,
    )
    A, G = np.array([[0.8, 0], [0.1, 0.5]]), np.array([[0.7, 0, 0], [-1.5 * 0.7, 0.4, h]])
    mean, P, expected = np.zeros(2), np.diag([0.0, 1]), 0.0
    for row, value in enumerate(y):
        gain = P.sum(axis=1) / (variance := P.sum() + 0.09)
        expected += stats.norm.logpdf(value, mean.sum(), np.sqrt(variance))
        mean, P = mean + gain * (value - mean.sum()), P - np.outer(gain, gain) * variance
        for move in range(substeps):
            mean, P = A @ mean + [row + move * h, 0], A @ P @ A.T + G @ G.T
    result = run(local, {"y": y}, model, "smooth")
    assert "Kalman" in result.algorithm
    assert list(result.states) == ["x", "z"]
    assert result.log_likelihood == pytest.approx(expected)


def deaths(rate):
    """Of 60 animals some leave in each half of a row, and a share of those is found."""
    model = equations(
        {"rate": rate, "p": fixed(0.6)},
        {"N": ("60", "N - gone"), "found": ("0", "(substep > 1)*found + seen")},
        {"y": "binomial(found, 0.9)"},
        define={"gone": "binomial(N, 1 - exp(-rate*dt))", "seen": "binomial(gone, p)"},
        substeps=2,
    )
    return {"y": [np.nan, 9, 4, 6, 2, 3, 0, 1]}, model


def multinomial(rate):
    y = deaths(rate)[0]["y"][1:]
    shares = 0.54 * -np.diff(np.exp(-rate * np.arange(len(y) + 1)))
    return stats.multinomial.logpmf([*y, 60 - sum(y)], 60, [*shares, 1 - shares.sum()])


@pytest.mark.parametrize("method", ["pe", "em"])
def test_a_fit_of_counts_ends_at_the_maximum(local, method):
    result = run(local, *deaths(free(0.6)), method)
    best = -minimize_scalar(lambda rate: -multinomial(rate), bounds=(0.01, 2)).fun
    assert result.termination == "converged"
    assert multinomial(result.parameters["rate"].value) > best - 0.05
    assert result.log_likelihood == pytest.approx(best, abs=0.1)


def test_the_posterior_of_counts_is_that_by_quadrature(local):
    result = run(local, *deaths(free(0.6, 0, 1)), "mcmc")
    grid = np.linspace(0.005, 0.995, 100)
    weights = np.exp([multinomial(rate) for rate in grid])
    mean, rate = np.average(grid, weights=weights), result.parameters["rate"]
    assert rate.value == pytest.approx(mean, abs=4 * rate.mcse)
    assert rate.std**2 == pytest.approx(np.average((grid - mean) ** 2, weights=weights), rel=0.3)


def test_a_parameter_that_only_moves_a_threshold_for_a_draw_is_fitted(local):
    rng = np.random.default_rng(0)
    y = np.r_[np.nan, (rng.uniform(size=30) < 0.3) + 0.4 * rng.standard_normal(30)]
    model = equations(
        {"p": free(0.7, 0, 1)},
        {"x": ("0", "chance < p")},
        {"y": "normal(x, 0.4)"},
        define={"chance": "uniform(0, 1)"},
    )

    def exact(p):
        return np.log([p, 1 - p] @ stats.norm.pdf(y[1:], [[1], [0]], 0.4)).sum()

    result = run(local, {"y": y}, model, "em")
    best = -minimize_scalar(lambda p: -exact(p), bounds=(0, 1)).fun
    assert exact(result.parameters["p"].value) > best - 0.05


def test_the_epidemic_has_its_published_likelihood_and_can_be_predicted(local):
    columns, model = counts.daily_influenza(0.004369, 1.913, 0.999)
    result, (value, error) = run(local, columns, model, "filter"), counts.INFLUENZA_MAXIMUM
    assert result.log_likelihood == pytest.approx(value, abs=2 * error)
    predicted = run(local, columns, model, "predict").outputs["y"]
    by_states = run(local, *counts.influenza(0.004369, 1.913, 0.999), "predict", 1 / 12)
    assert predicted.value == pytest.approx(by_states.outputs["y"].value[::12], rel=0.1, abs=3)


@pytest.mark.parametrize(
    ("state", "output", "field", "said"),
    [
        (("0", "d"), "poisson(d + 1)", "outputs.y", "between rows"),
        (("d", "x"), "poisson(x + 1)", "states.x.initial", "before the first row"),
        ({"initial": "0", "rate": "d"}, "x", "states.x.rate", "model with a `rate`"),
        (("0", "x + poisson(2)"), "x", "states.x.next", "name in `define`"),
    ],
)
def test_a_draw_where_none_is_made_is_refused(local, state, output, field, said):
    model = equations({}, {"x": state}, {"y": output}, define={"d": "poisson(2)"})
    with pytest.raises(SpecError, match=said) as refusal:
        run(local, {"y": [1, 2, 3]}, model, "filter")
    assert refusal.value.field == f"model.{field}"


def test_a_chain_on_the_epidemic_looks_ahead_along_a_path_that_serves_other_values_too(local):
    spec = JobSpec.model_validate(job(local, *counts.daily_influenza(), "mcmc"))
    family, (value, error) = family_for(resolve(spec, local)), counts.INFLUENZA_MAXIMUM
    density = looking_ahead(family.bayesian(), family.first_guess)(64).density
    values = [
        density([0.004369, 1.913, 0.999, family.first_guess[3]], key=key) for key in range(100)
    ]
    assert np.log(np.exp(values).mean()) == pytest.approx(value, abs=2 * error)
    assert np.var(values) < 2
