"""A particle fit ends at the maximum of the model's own likelihood, and reports that likelihood."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from core.forms.nonlinear.twist import Twist, is_differentiable
from core.local import Local
from core.methods.particle.likelihood import log_likelihood
from core.methods.particle.score import pool
from tests.equations import counts, edges
from tests.equations.models import equations, fixed, grid_filter, growth, growth_record, linear, run
from tests.equations.test_particles import form_of
from tests.plants import stds, values


@pytest.mark.parametrize(("method", "seed"), [("em", 0), ("em", 1), ("em", 2), ("pe", 3)])
def test_counts_end_within_the_tolerance_of_a_grid_filters_maximum(local, method, seed):
    columns, model = counts.hidden_counts(np.random.default_rng(seed))
    result = run(local, columns, model, method, seed=seed)
    theta = values(result, *counts.NAMES)
    best, errors = counts.grid_maximum(columns["y"], theta)
    exact = counts.by_grid(columns["y"], theta)
    assert result.converged and best - exact < 0.05
    assert abs(result.log_likelihood - exact) < 4 * result.log_likelihood_mcse < 0.25
    np.testing.assert_allclose(stds(result, *counts.NAMES), errors, rtol=0.15)


def test_an_epidemic_reaches_its_published_maximum(local):
    result = run(local, *counts.influenza(), "em", 1 / 12, tolerance=0.3)
    assert result.converged
    published, error = counts.INFLUENZA_MAXIMUM
    assert result.log_likelihood == pytest.approx(published, abs=0.3 + 2 * error)


@pytest.mark.parametrize(("curve", "seed"), [("cube", 0), ("cube", 1)])
def test_the_edge_of_a_support_is_fitted_by_maximum_likelihood(local, curve, seed):
    columns, model = edges.uniform_sensor(np.random.default_rng(seed), curve)
    result = run(local, columns, model, "pe")
    theta, errors = values(result, *"asw"), stds(result, *"asw")
    assert result.converged and edges.shortfall(columns["y"], curve, theta, errors) < 0.05


def test_a_narrow_support_gets_the_particles_to_start_with(local):
    y = lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal(15))
    model = equations(
        {"a": 0.3}, {"x": ("normal(0, 1)", "normal(a*x, 1)")}, {"y": "uniform(x - 0.01, x + 0.01)"}
    )
    result = run(local, {"y": y}, model, "em", max_iterations=2)
    assert values(result, "a") == pytest.approx(y[1:] @ y[:-1] / (y[:-1] @ y[:-1]), abs=0.1)


def test_probes_resume_from_a_checkpoint():
    case = edges.uniform_sensor(np.random.default_rng(0), "cube")
    whole, resumed = (run(Local(resume), *case, "pe", tolerance=0.3) for resume in (False, True))
    assert whole.converged and whole.parameters == resumed.parameters


def test_the_extended_predictor_reports_the_models_likelihood_and_not_its_own(local):
    result = run(local, *counts.influenza(), "pe", 1 / 12, predictor="extended")
    published, error = counts.INFLUENZA_MAXIMUM
    assert published - 1 < result.log_likelihood < published + 2 * error
    assert result.trace["log_likelihood"][-1] > published + 3


def test_an_estimate_is_not_below_its_start_whatever_the_limit(local):
    columns, model = counts.hidden_counts(np.random.default_rng(0), start=counts.TRUTH)
    found = [counts.by_grid(columns["y"], counts.TRUTH)]
    for limit in (1, 10, 100):
        result = run(local, columns, model, "em", max_iterations=limit)
        found.append(counts.by_grid(columns["y"], values(result, *counts.NAMES)))
        assert result.termination == ("converged" if limit == 100 else "max_iterations")
    assert (np.diff(found) > -0.1).all()


def test_a_start_that_widening_would_lose_is_kept(local):
    record = growth_record(np.random.default_rng(0), q=0)
    start = run(local, record, growth(q=1e-6), "filter")
    result = run(local, record, growth(q=1e-6), "em", max_iterations=2)
    assert result.log_likelihood > start.log_likelihood - 4 * start.log_likelihood_mcse


@pytest.mark.parametrize("kind", ["random", "sum"])
def test_looking_ahead_is_exact_on_a_linear_model_along_any_path(local, kind):
    columns, model = linear(kind)
    exact, (form, theta) = run(local, columns, model, "smooth"), form_of(columns, model)
    twist = Twist(form, theta, np.random.default_rng(0).standard_normal((60, 2)))
    found = twist.filter(0, 4000, history=True)
    assert found.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-8)
    assert twist.score(twist.paths(found, 1, 4000)) == pytest.approx(
        list(exact.score.values()), abs=0.5
    )


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("clip(x, -1, 2) + sqrt(max(x, 0))", True),
        ("where(x > 0, x + 1, x)", False),
        ("max(x, 1) + (x <= 1)", False),
        ("min(floor(x), 3)", False),
    ],
)
def test_a_corner_is_no_jump(output, expected):
    model = equations({"a": 0.5}, {"x": ("0", "normal(a*x, 1)")}, {"y": f"normal({output}, 1)"})
    assert is_differentiable(form_of({"y": np.zeros(5)}, model)[0].model) == expected


def test_the_score_along_a_guided_path_holds_across_a_corner():
    rng, grid = np.random.default_rng(0), np.linspace(-2, 2, 301)
    x = lfilter([0.15], [1, -0.7], rng.standard_normal(30))
    y = np.minimum(x, 0.0) + 0.4 * rng.standard_normal(30)
    model = equations(
        {"a": 0.6, "s": 0.12, "top": 0.1},
        {"x": ("normal(0, 0.2)", "normal(a*x, s)")},
        {"y": "normal(min(x, top), 0.4)"},
    )

    def exact(a, s, top):
        move = stats.norm.pdf(grid[:, None], a * grid, s)
        seen = stats.norm.pdf(y[:, None], np.minimum(grid, top), 0.4)
        return grid_filter(grid, stats.norm.pdf(grid, 0, 0.2), lambda _: move, seen.__getitem__, 30)

    form, theta = form_of({"y": y}, model)
    twist = Twist(form, theta, exact(*theta)[1][:, None])
    found = twist.score(twist.paths(twist.filter(0, 50_000, history=True), 1, 50_000))
    slopes = [(exact(*theta + d)[0] - exact(*theta - d)[0]) / 0.02 for d in 0.01 * np.eye(3)]
    assert found == pytest.approx(slopes, abs=0.3)


def test_a_robust_loss_on_the_particle_predictor_reports_the_models_likelihood(local):
    y = growth_record(np.random.default_rng(0), rows=40)["y"]
    result = run(local, {"y": y}, growth(), "pe", loss="huber", max_iterations=3)
    (a, b, c, d, q, r), grid = values(result, *"abcdqr"), np.linspace(-24, 24, 801)

    def move(t):
        drift = a * grid + b * grid / (1 + grid**2) + c * np.cos(1.2 * (t + 1))
        return np.exp(-0.5 * (grid[:, None] - drift) ** 2 / q) / np.sqrt(2 * np.pi * q)

    seen = stats.norm.pdf(y[:, None], d * grid**2, np.sqrt(r))
    exact, _ = grid_filter(grid, stats.norm.pdf(grid, 0, np.sqrt(5)), move, seen.__getitem__, 40)
    assert "particle predictor" in result.algorithm
    assert abs(result.log_likelihood - exact) < 4 * result.log_likelihood_mcse < 0.5


def test_the_likelihood_of_a_long_record_with_little_noise(local):
    columns, model = linear("delay", rows=20_000)
    model["parameters"] |= {"q": 1e-4, "s": 1.3, "z0": fixed(0.3)}
    exact = run(local, columns, model, "filter").log_likelihood - np.nansum(columns["y"])
    # A log-normal of a logarithm is the same model, which no Kalman filter will recognise.
    model["outputs"]["y"], columns["y"] = "lognormal(x + 0.5*z, s)", np.exp(columns["y"])
    value, error = log_likelihood(*form_of(columns, model), key=0)
    assert value == pytest.approx(exact, abs=0.05) and error < 0.05


@pytest.mark.parametrize(("method", "particles"), [("filter", 100), ("smooth", 300)])
def test_one_run_tells_the_scatter_over_seeds(local, method, particles):
    columns, model = counts.hidden_counts(np.random.default_rng(0), 300, counts.TRUTH)
    runs = [run(local, columns, model, method, seed=i, particles=particles) for i in range(80)]
    scatter = np.std([result.log_likelihood for result in runs], ddof=1)
    told = np.sqrt(np.mean([result.log_likelihood_mcse**2 for result in runs]))
    assert told == pytest.approx(scatter, rel=0.3)


@pytest.mark.parametrize(
    ("case", "particles"),
    [
        ((growth_record(np.random.default_rng(0)), growth()), 100),
        (counts.influenza(0.004369, 1.913, 0.999), 200),
    ],
    ids=["a filter that loses track", "states that never forget"],
)
def test_the_error_is_not_understated_with_too_few_particles(local, case, particles):
    runs = [run(local, *case, "filter", 1 / 12, seed, particles=particles) for seed in range(40)]
    scatter = np.std([result.log_likelihood for result in runs], ddof=1)
    told = np.sqrt(np.mean([result.log_likelihood_mcse**2 for result in runs]))
    assert 0.7 * scatter < told < 1.5 * scatter


@pytest.mark.parametrize("spread", [0.7, 3.0])
def test_pooling_removes_the_bias_of_a_score(spread):
    """With ℓ normal, weighting by exp(ℓ) moves the score's mean by its covariance with ℓ."""
    z, other = np.random.default_rng(0).standard_normal((2, 20_000))
    found = pool(spread * z, (z + other - spread)[:, None])
    assert abs(found.score[0]) < 4 * np.linalg.norm(found.errors) < spread / 4
