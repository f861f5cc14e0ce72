import numpy as np
import pytest
from scipy import stats

from core.local import Local
from core.methods.particle.estep import Steps
from core.numerics.optimiser.scoring import Box
from tests.equations.models import (
    GROWTH,
    equations,
    fixed,
    free,
    growth,
    growth_record,
    linear,
    run,
)
from tests.equations.test_particles import form_of
from tests.plants import codes, stds, values


@pytest.mark.parametrize(
    ("kind", "smoother"), [("random", "exact"), ("delay", "auto"), ("sum", "auto")]
)
def test_particle_em_finds_the_kalman_maximum_and_its_errors(local, kind, smoother):
    columns, model = linear(kind, rows=300)
    model["parameters"] |= {
        "a": 0.3,
        "b": 0.5,
        "g": 0.2,
        "q": 1e-4,
        "z0": fixed(0.3),
        "m": fixed(0),
    }
    exact, names = run(local, columns, model, "em"), ("a", "b", "g", "q", "s")
    # A log-normal of a logarithm is the same model, which no Kalman filter will recognise.
    model["outputs"]["y"], columns["y"] = "lognormal(x + 0.5*z, s)", np.exp(columns["y"])
    ours = run(local, columns, model, "em", smoother=smoother, particles=200, tolerance=0.1)
    assert ours.converged and "particle" in ours.algorithm and "particle" not in exact.algorithm
    # One standard error is the half unit of log-likelihood that is allowed below.
    assert (np.abs(values(ours, *names) - values(exact, *names)) < stds(exact, *names)).all()
    np.testing.assert_allclose(stds(ours, *names), stds(exact, *names), rtol=0.3)
    gap = ours.log_likelihood + np.nansum(np.log(columns["y"])) - exact.log_likelihood
    assert -0.5 - 4 * ours.log_likelihood_mcse < gap < 4 * ours.log_likelihood_mcse < 0.5


def test_the_m_step_is_the_closed_form():
    columns = growth_record(np.random.default_rng(0))
    form, theta = form_of(columns, growth(a=0.4, b=20, q=4))
    box = Box(np.full(6, -np.inf), np.full(6, np.inf), np.zeros(6, bool))
    steps = Steps(form, np.arange(6), box, exact=False)
    paths = steps.expect(theta, 1, 200, 16)[1]
    x, y = paths[:, 0], np.repeat(columns["y"], 16)
    wave = np.broadcast_to(np.cos(1.2 * np.arange(1, 100))[:, None], x[1:].shape)
    regressors = np.stack([x[:-1], x[:-1] / (1 + x[:-1] ** 2), wave], -1).reshape(-1, 3)
    abc, q = np.linalg.lstsq(regressors, x[1:].ravel())[:2]
    d, r = np.linalg.lstsq(x.reshape(-1, 1) ** 2, y)[:2]
    closed = np.r_[abc, d, q / len(regressors), r / len(y)]
    np.testing.assert_allclose(steps.maximise(theta, paths, most=2), closed, rtol=1e-8)


@pytest.mark.parametrize("q", [1.0, 0.001, 0.0])
def test_no_process_noise_is_found_from_any_start_of_it(local, q):
    rng = np.random.default_rng(1)
    for _ in range(4):
        start = {name: GROWTH[name] * rng.uniform(0.5, 1.5) for name in "abcdr"}
        result = run(local, growth_record(rng, q=0), growth(q=q, **start), "em", particles=100)
        errors = values(result, *"abcd") - [GROWTH[name] for name in "abcd"]
        assert result.converged and result.parameters["q"].value < 0.003
        assert (np.abs(errors) < 4 * stds(result, *"abcd")).all()
        assert result.parameters["b"].std < 0.4


def test_the_growth_model_with_process_noise(local):
    columns = growth_record(np.random.default_rng(2), 300)
    result = run(local, columns, growth(a=0.4, b=30, c=6, d=0.06, q=0.01), "em")
    # The sensor hides the sign of x, and so that of c.
    assert result.converged
    assert codes(result) - {"residuals_not_white", "outlier"} == {"rival_optimum"}
    assert (
        np.abs(values(result, *GROWTH) - list(GROWTH.values())) < 3.5 * stds(result, *GROWTH)
    ).all()


def test_noise_that_vanishes_under_counts_leaves_the_exact_estimate(local):
    rng, x = np.random.default_rng(3), np.zeros(200)
    u = rng.standard_normal(200)
    for t in range(199):
        x[t + 1] = 0.8 * x[t] + 0.3 * u[t]
    # Counts that scatter less than a Poisson's leave nothing for process noise to explain.
    columns = {"u": u, "y": rng.binomial(np.ceil(4 * np.exp(2 + x)).astype(int), 0.25)}
    parameters, outputs = {"a": 0.5, "b": 0.1, "c": 1.5}, {"y": "poisson(exp(c + x))"}
    noisy = equations(
        parameters | {"q": free(0.1)}, {"x": ("0", "normal(a*x + b*u, sqrt(q))")}, outputs
    )
    ours = run(local, columns, noisy, "em")
    exact = run(local, columns, equations(parameters, {"x": ("0", "a*x + b*u")}, outputs), "pe")
    assert ours.converged and ours.parameters["q"].value == 0
    assert (np.abs(values(ours, *"abc") - values(exact, *"abc")) < 0.3 * stds(exact, *"abc")).all()
    a, b, c = values(exact, *"abc")
    for t in range(199):
        x[t + 1] = a * x[t] + b * u[t]
    assert exact.log_likelihood == pytest.approx(
        stats.poisson.logpmf(columns["y"], np.exp(c + x)).sum()
    )


def volatility(rows=400):
    rng, x = np.random.default_rng(0), np.zeros(rows)
    for t in range(rows - 1):
        x[t + 1] = 0.9 * x[t] + 0.5 * rng.standard_normal()
    model = equations(
        {"phi": free(0.5, -1, 1), "s": 1.0, "beta": 2.0},
        {"x": ("0", "normal(phi*x, s)")},
        {"y": "normal(0, beta*exp(x/2))"},
    )
    return {"y": np.exp(x / 2) * rng.standard_normal(rows)}, model


def test_what_the_data_cannot_separate_has_no_standard_error(local):
    columns, model = volatility()
    model["parameters"]["g"], model["outputs"]["y"] = 1.0, "normal(0, beta*exp(g*x/2))"
    result = run(local, columns, model, "em", tolerance=0.3)
    assert [name for name, s in result.parameters.items() if s.std is None] == ["s", "g"]
    assert abs(np.prod(values(result, "s", "g"))) == pytest.approx(0.5, abs=0.2)


def test_the_textbook_iteration_says_when_it_has_not_arrived(local):
    columns, model = volatility()
    best = run(local, columns, model, "em")
    brief = run(local, columns, model, "em", accelerate=False, max_iterations=3, particles=50)
    assert (brief.converged, brief.iterations) == (False, 3) and "not_converged" in codes(brief)
    long = run(
        local,
        columns,
        model,
        "em",
        accelerate=False,
        averaging=True,
        max_iterations=400,
        particles=100,
    )
    assert long.log_likelihood > best.log_likelihood - 0.5 > brief.log_likelihood


@pytest.mark.parametrize("vanishing", [True, False])
def test_a_resumed_run_equals_an_unbroken_one(vanishing):
    record = growth_record(np.random.default_rng(0), q=0), growth(b=20)
    columns, model = record if vanishing else volatility(150)
    whole, broken = (
        run(Local(resume), columns, model, "em", tolerance=0.3) for resume in (False, True)
    )
    assert (whole.parameters, whole.trace) == (broken.parameters, broken.trace)


def test_a_long_record_gets_the_particles_that_keep_track_of_it(local):
    record, start = growth_record(np.random.default_rng(2), 1000), growth(a=0.4, b=30, c=6, d=0.06)
    result = run(local, record, start, "em", seed=2, max_iterations=48)
    assert values(result, *"abcdqr") == pytest.approx([0.5, 25, 8, 0.05, 1, 0.1], rel=0.25)
