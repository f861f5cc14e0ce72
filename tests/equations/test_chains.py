"""Hidden Markov chains, against a sum over all their paths."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize

from core.errors import EstimationError
from tests.equations import chains
from tests.equations.models import equations, fixed, free, job, run

U, Y = np.array([0.3, 1, 0, 0.5, 0.9, 0.2]), np.array([0, 2, np.nan, 5, 1, 3])


def ladder(a=0.4):
    """Three levels, with two moves a row, of which the second draw reads the first."""
    return equations(
        {"a": a, "b": 0.3},
        {"z": ("binomial(1, b)", "z + up - down")},
        {"y": "poisson(0.5 + 2*z)"},
        define={"up": "binomial(z < 2, a*u)", "down": "binomial((z > 0)*(1 - up), b)"},
        substeps=2,
    )


def all_paths(a=0.4, rows=6, seen=6):
    """Return each path, and its probability with the first `seen` outputs."""
    paths = np.array(list(product(range(3), repeat=rows)))
    chances = np.array([0.7, 0.3, 0])[paths[:, 0]]
    for row in range(rows - 1):
        up = a * U[row]
        P = np.array([[1 - up, up, 0], [0.3 * (1 - up), 0.7 * (1 - up), up], [0, 0.3, 0.7]])
        chances = chances * (P @ P)[paths[:, row], paths[:, row + 1]]
    densities = stats.poisson.pmf(Y[:seen], 0.5 + 2 * paths[:, :seen])
    return paths, chances * np.nanprod(densities, axis=1)


def test_filter_smoother_score_and_predictions_are_exact(local):
    paths, chances = all_paths()
    spec = job(local, {"u": U, "y": Y}, ladder(), "smooth")
    smoothed = local.run(spec | {"data": [spec["data"]] * 2})
    mean = np.average(paths, axis=0, weights=chances)
    variance = np.average((paths - mean) ** 2, axis=0, weights=chances)
    assert smoothed.log_likelihood == pytest.approx(2 * np.log(chances.sum()))
    assert smoothed.states["z"].mean == pytest.approx(np.tile(mean, 2))
    assert smoothed.states["z"].std == pytest.approx(np.tile(np.sqrt(variance), 2))
    slope = np.log(all_paths(0.40001)[1].sum() / all_paths(0.39999)[1].sum()) / 2e-5
    assert smoothed.score["a"] == pytest.approx(2 * slope)

    def means(ahead):
        each = (all_paths(rows=n, seen=max(n - ahead, 0)) for n in range(1, len(Y) + 1))
        return np.array([np.average(paths[:, -1], weights=chances) for paths, chances in each])

    filtered = run(local, {"u": U, "y": Y}, ladder(), "filter")
    assert filtered.states["z"].mean == pytest.approx(means(0))
    for horizon in (1, 2):
        predicted = run(local, {"u": U, "y": Y}, ladder(), "predict", horizon=horizon)
        assert predicted.outputs["y"].value == pytest.approx(0.5 + 2 * means(horizon))
    by_particles = run(local, {"u": U, "y": Y}, ladder(), "filter", particles=4000)
    assert "particle" in by_particles.algorithm
    assert by_particles.log_likelihood == pytest.approx(filtered.log_likelihood, abs=0.15)


@pytest.mark.parametrize(("method", "means"), [("pe", (3, 9)), ("em", (4, 5.5))])
def test_a_fit_has_the_maximum_and_its_curvature(local, method, means):
    y = chains.record(np.random.default_rng(0), 200, means)
    model = chains.two_regimes(mu1=free(1, 0, 4.7), mu2=free(30, 4.7))
    result = run(local, {"y": y}, model, method)

    def cost(theta):
        return -chains.two_regime_likelihood(y, *theta)

    best = minimize(cost, [0.7, 0.9, *means], bounds=[(0.01, 0.99)] * 2 + [(0, 20)] * 2)
    steps = 1e-4 * np.eye(4)
    at = best.x[:, None, None]
    ends = [
        i * j * cost(at + i * steps[:, :, None] + j * steps[:, None])
        for i, j in product((1, -1), repeat=2)
    ]
    errors = np.sqrt(np.linalg.inv(sum(ends) / 4e-8).diagonal())
    assert result.termination == "converged"
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert [one.std for one in result.parameters.values()] == pytest.approx(errors, rel=0.02)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_the_posterior_is_that_by_quadrature(local, sampler):
    y = chains.record(np.random.default_rng(1), 40)
    model = chains.two_regimes(mu1=fixed(3), p22=fixed(0.9))
    result = run(local, {"y": y}, model, "mcmc", sampler=sampler)
    p11, mu2 = np.meshgrid(np.linspace(0.005, 0.995, 100), np.linspace(8, 10, 100))
    weights = np.exp(chains.two_regime_likelihood(y, p11, 0.9, 3, mu2)) * stats.norm.pdf(mu2, 10)
    for name, grid in (("p11", p11), ("mu2", mu2)):
        mean, found = np.average(grid, weights=weights), result.parameters[name]
        assert found.value == pytest.approx(mean, abs=4 * found.mcse)
        spread = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        assert found.std == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize("seed", [0, 4])
def test_three_regimes_are_found_from_a_start_with_all_alike(local, seed):
    """On the first record a regime can shrink to a spike, and on the second two fall out of use."""
    columns, blind, right = chains.three_regimes(np.random.default_rng(seed))
    best = run(local, columns, right, "pe", restarts=0)
    found = run(local, columns, blind, "pe", seed=seed)
    assert found.termination == "converged"
    # The first row may suit another regime a little better.
    assert -0.01 < found.log_likelihood - best.log_likelihood < 1


def test_a_change_of_variance_that_never_goes_back_is_found(local):
    """No output's mean reads the state, and the rows after the change are far from the others."""
    y = np.random.default_rng(0).standard_normal(100) * np.repeat([1, 100], [60, 40])
    model = equations(
        {"p": free(0.5, 0, 1), "a": free(1), "b": free(1)},
        {"z": ("0", "binomial(1, max(z, p))")},
        {"y": "normal(0, where(z, b, a))"},
    )
    found = run(local, {"y": y}, model, "pe").parameters
    expected = [1 / 60, np.sqrt(np.mean(y[:60] ** 2)), np.sqrt(np.mean(y[60:] ** 2))]
    assert [one.value for one in found.values()] == pytest.approx(expected, rel=0.02)


def test_an_impossible_measurement_is_named(local):
    model = equations({}, {"z": ("0", "binomial(2, 0.5)")}, {"y": "binomial(z, 0.5)"})
    with pytest.raises(EstimationError, match="At row 2 no value"):
        run(local, {"y": [0, 1, 3, 1]}, model, "filter")
