import tracemalloc

import numpy as np
import pytest
from scipy import stats

from core.errors import EstimationError
from core.families import family_for
from core.forms.nonlinear import filter as kernels
from core.forms.nonlinear import marginal, weights
from core.forms.nonlinear.proposal import proposal
from core.local import Local
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.equations.models import equations, grid_filter, growth, growth_record, job, linear, run
from tests.test_random import LAWS


def form_of(columns, model):
    local = Local()
    problem = resolve(JobSpec.model_validate(job(local, columns, model, "filter")), local)
    return family_for(problem).nonlinear(), problem.parameters.given


def summary(result):
    means = [result.states[name].mean[row] for name in "xz" for row in (1, 8, 40)]
    return [result.log_likelihood, *means, result.states["x"].std[20], *result.score.values()]


def test_the_kalman_path_is_the_dense_gaussian_answer(local):
    y = np.array([0.3, np.nan, -1.2, 0.8, 2.0])
    model = equations(
        {"a": 0.8},
        {"x": ("normal(1, 2)", "normal(a*cos(k)*x + t, 0.5)")},
        {"y": "normal(k*x, 0.3)"},
    )

    def dense(a):
        mean, root = [1.0], np.diag([2.0, 0.5, 0.5, 0.5, 0.5])
        for k in range(1, 5):
            mean.append(a * np.cos(k) * mean[-1] + 0.1 * (k - 1))
            root[k] += a * np.cos(k) * root[k - 1]
        C, known = np.diag(np.arange(1.0, 6))[~np.isnan(y)], y[~np.isnan(y)]
        S = C @ root @ root.T @ C.T + 0.09 * np.eye(4)
        smoothed = mean + root @ root.T @ C.T @ np.linalg.solve(S, known - C @ mean)
        return stats.multivariate_normal(C @ mean, S).logpdf(known), smoothed

    result = run(local, {"y": y}, model, "smooth", 0.1)
    assert "Kalman" in result.algorithm
    assert result.log_likelihood == pytest.approx(dense(0.8)[0])
    assert result.states["x"].mean == pytest.approx(dense(0.8)[1])
    assert result.score["a"] == pytest.approx((dense(0.80001)[0] - dense(0.79999)[0]) / 2e-5)


@pytest.mark.parametrize("guide", [True, False])
def test_the_likelihood_is_unbiased(local, guide):
    columns, model = linear("random", rows=35)
    exact, (form, theta) = (
        run(local, columns, model, "filter").log_likelihood,
        form_of(columns, model),
    )
    moves = proposal(form.model, guide)
    arguments = moves.code, form.constants(theta), form.timeline.signals
    ratios = np.exp([kernels.log_likelihood(*arguments, key, 30, 2) - exact for key in range(6000)])
    assert moves.guided == guide
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < (0.08 if guide else 0.2)


@pytest.mark.parametrize(
    ("kind", "smoother", "particles"),
    [
        ("random", "exact", 300),
        ("random", "auto", 600),
        ("delay", "auto", 600),
        ("sum", "exact", 200),
    ],
)
def test_particles_agree_with_kalman(local, kind, smoother, particles):
    columns, model = linear(kind)
    exact = np.array(summary(run(local, columns, model, "smooth")))
    options = {"particles": particles, "smoother": smoother}
    runs = np.array(
        [summary(run(local, columns, model, "smooth", seed=i, **options)) for i in range(16)]
    )
    bias = 15 / particles * np.maximum(np.abs(exact), 1)
    assert (np.abs(runs.mean(axis=0) - exact) < 4 * stats.sem(runs) + bias).all()
    assert stats.sem(runs)[1:8].max() < 0.03


def test_the_exact_smoother_is_the_double_sum():
    form, theta = form_of(growth_record(np.random.default_rng(0), 12), growth(r=2.0))
    filtered = form.filter(theta, 1, 21, history=True)
    x, w = filtered.history[:, 0, :21], np.exp(filtered.history[:, 1, :21])
    w /= w.sum(axis=1, keepdims=True)
    smoothed, by_b = w.copy(), 0.0
    for t in range(10, -1, -1):
        drift = 0.5 * x[t] + 25 * x[t] / (1 + x[t] ** 2) + 8 * np.cos(1.2 * (t + 1))
        pairs = w[t] * stats.norm.pdf(x[t + 1, :, None], drift)
        pairs *= (smoothed[t + 1] / pairs.sum(axis=1))[:, None]
        smoothed[t] = pairs.sum(axis=0)
        by_b += (pairs * (x[t + 1, :, None] - drift) * x[t] / (1 + x[t] ** 2)).sum()
    states, score, _ = marginal.smooth(
        form, theta, np.array([1]), filtered, slice(0, 12), np.zeros(24)
    )
    np.testing.assert_allclose(states[:, 0, 0], (smoothed * x).sum(axis=1), rtol=1e-10)
    assert score[0] == pytest.approx(by_b, rel=1e-9)


def test_the_growth_model_agrees_with_quadrature(local):
    y, g = growth_record(np.random.default_rng(0), 40)["y"], np.linspace(-30, 30, 601)
    value, means = grid_filter(
        g,
        stats.norm.pdf(g, 0, 5**0.5),
        lambda t: stats.norm.pdf(
            g[:, None], 0.5 * g + 25 * g / (1 + g * g) + 8 * np.cos(1.2 * (t + 1))
        ),
        lambda t: stats.norm.pdf(y[t], 0.05 * g * g, 0.1**0.5),
        len(y),
    )
    result = run(local, {"y": y}, growth(), "smooth", particles=20_000)
    assert result.log_likelihood == pytest.approx(value, abs=0.5)
    assert np.sqrt(np.mean((result.states["x"].mean - means) ** 2)) < 0.05
    assert not result.warnings


@pytest.mark.parametrize(("name", "arguments", "reference"), LAWS)
def test_every_distribution_serves_as_a_state(local, name, arguments, reference):
    text = f"{name}({', '.join(f'{value}*p' for value in arguments)})"
    model = equations({"p": 1.0}, {"x": (text, text)}, {"y": "normal(x, 1)"})
    y = np.array([np.nan, np.nan, reference.median()])
    result = run(local, {"y": y}, model, "filter", particles=40_000)
    assert result.states["x"].mean[:2] == pytest.approx(
        [reference.mean()] * 2, abs=reference.std() / 40
    )
    x = reference.ppf(np.linspace(0, 1, 100_001)[1:-1])
    assert result.log_likelihood == pytest.approx(np.log(stats.norm.pdf(y[2], x).mean()), abs=0.3)


def test_experiments_add_up_and_a_missing_output_leaves_the_other(local):
    columns, model = linear("random")
    model["outputs"]["w"] = "normal(x, 2)"
    columns["w"] = np.where(np.arange(60) % 3, np.nan, 1.0)
    spec = job(local, columns, model, "smooth")
    parts = [spec["data"] | {"rows": rows} for rows in ([0, 25], [25, 60])]
    alone = [local.run(spec | {"data": part}) for part in parts]
    for options in ({}, {"particles": 4000}, {"particles": 1000, "smoother": "exact"}):
        both = local.run(spec | {"data": parts, "method": {"type": "smooth", **options}})
        assert both.log_likelihood == pytest.approx(sum(r.log_likelihood for r in alone), abs=0.4)
        assert both.states["x"].mean == pytest.approx(
            alone[0].states["x"].mean + alone[1].states["x"].mean, abs=0.3
        )
        for name in ("m", "z0"):
            assert both.score[name] == pytest.approx(sum(r.score[name] for r in alone), abs=0.15)


def test_a_diffusion_has_the_likelihood_of_its_exact_sampling(local):
    columns, _ = linear("random")
    state = {"initial": "normal(0, 1)", "rate": "-a*x + u", "diffusion": "s"}
    continuous = equations({"a": 1.5, "s": 0.7}, {"x": state}, {"y": "normal(x, 1)"})
    moved = "normal(exp(-a*dt)*x + (1 - exp(-a*dt))/a*u, s*sqrt((1 - exp(-2*a*dt))/(2*a)))"
    sampled = continuous | {"states": {"x": {"initial": "normal(0, 1)", "next": moved}}}
    exact, ours = (run(local, columns, model, "smooth", 0.5) for model in (sampled, continuous))
    assert ours.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-4)
    assert ours.score == pytest.approx(exact.score, abs=1e-3)
    assert ours.states["x"].std == pytest.approx(exact.states["x"].std, abs=1e-5)
    forced = run(local, columns, continuous, "smooth", 0.5, particles=2000)
    assert np.std(np.subtract(forced.states["x"].mean, exact.states["x"].mean)) < 0.04


def test_an_outlier_is_named_and_bounded_noise_fails_at_its_row(local):
    columns = growth_record(np.random.default_rng(1))
    columns["y"][41] = -16.0
    result = run(local, columns, growth(), "filter", particles=200)
    assert np.isfinite(result.log_likelihood)
    columns["y"][41] = 300.0
    (warning,) = run(local, columns, growth(), "filter").warnings
    assert warning.code == "weight_collapse" and "row 41 in model.outputs.y" in warning.message
    bounded = growth() | {"outputs": {"y": "uniform(d*x^2 - 2 - r, d*x^2 + 2)"}}
    with pytest.raises(EstimationError, match=r"model.outputs.y: At row 41 .* collapsed"):
        run(local, columns, bounded, "filter")


def test_an_overflow_is_named_with_its_row_and_equation(local):
    states = {"x": ("normal(0, 1)", "normal(x, 1)"), "z": ("2", "z^10")}
    model, y = equations({}, states, {"y": "laplace(x, 1)"}), {"y": np.zeros(9)}
    with pytest.raises(EstimationError, match=r"model.states.z.next: At row 4 .* overflows"):
        run(local, y, model, "filter")
    model = equations({}, {"x": ("2", "normal(sqrt(x), 1)")}, {"y": "laplace(x, 1)"})
    (warning,) = run(local, y, model, "filter").warnings
    assert "model.states.x.next" in warning.message and "row 2" in warning.message


def test_a_filters_memory_does_not_grow_with_rows_times_particles(local):
    columns = growth_record(np.random.default_rng(0), 3000)
    run(local, columns, growth(), "filter", particles=10)
    tracemalloc.start()
    run(local, columns, growth(), "filter", particles=10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6


@pytest.mark.parametrize(
    ("method", "options"),
    [("filter", {"particles": 300_000}), ("smooth", {"particles": 1200, "smoother": "exact"})],
)
def test_a_resumed_run_equals_an_unbroken_one(method, options):
    columns = growth_record(np.random.default_rng(0), 60)
    whole, broken = (
        run(Local(resume), columns, growth(), method, **options) for resume in (False, True)
    )
    assert (whole.states, whole.score) == (broken.states, broken.score)


def test_resampling_is_unbiased():
    w, counts = np.array([0.0, 0.5, 0.05, 0.0, 1.3, 0.15, 0.0, 0.0]), np.zeros(8)
    parents, chosen, keep, other = (
        np.empty(24, int),
        np.empty(200_000, int),
        np.empty(7),
        np.empty(7, int),
    )
    for u in (np.arange(1000) + 0.5) / 1000:
        weights.systematic(w, 7, 2.0, u, parents)
        counts += np.bincount(parents[:7], minlength=8)
    np.testing.assert_allclose(counts / 7000, w / 2, atol=1e-3)
    weights.alias_table(w, 7, 2.0, keep, other)
    weights.alias_draws(keep, other, 7, 3, chosen)
    np.testing.assert_allclose(np.bincount(chosen, minlength=8) / len(chosen), w / 2, atol=5e-3)


def test_new_values_and_data_need_no_compilation(local, monkeypatch):
    def smoothed(b):
        table = {"map": {"x": [-40, 0, 40], "y": [80 + b, 0, 80]}}
        model = growth(b=b) | {"tables": table, "outputs": {"y": "normal(d*map(x), 9*r)"}}
        return run(local, growth_record(np.random.default_rng(b), b), model, "smooth")

    smoothed(25)
    monkeypatch.setattr(
        "core.numerics.codegen.native._code", lambda *_: pytest.fail("it compiled again")
    )
    assert len(smoothed(20).states["x"].mean) == 20
