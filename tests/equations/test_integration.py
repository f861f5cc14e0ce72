"""With no option set, every method fits the equations' solution and not an error of its own."""

import numpy as np
import pytest
from scipy import signal, stats
from scipy.optimize import minimize

from core.local import Local
from tests.equations.models import free, job, run
from tests.equations.odes import (
    least,
    linear_sde_likelihood,
    rates,
    robertson,
    robertson_curve,
    solution,
)
from tests.plants import stds, values

CHAINS = {"chains": 2, "warmup": 200, "draws": 400}


def codes(result):
    return {warning.code for warning in result.warnings}


def fast_lag(rate, a=4.0, rows=90):
    """Return a precise record of a lag that is far faster than its start, and its curve."""
    rng, t = np.random.default_rng(0), np.arange(float(rows))
    u = np.repeat(rng.choice([0.0, 1.0], rows // 3), 3)

    def curve(p):
        return solution(lambda t, x, u: p[0] * (u - x) - ("^3" in rate) * x**3, [0], t, u)[:, 0]

    model = rates({"a": free(0.5)}, {"x": (0, rate)}, {"y": "x"})
    return {"u": u, "y": curve([a]) + 1e-3 * rng.standard_normal(rows)}, model, curve


@pytest.mark.parametrize(
    ("rate", "a", "method"),
    [
        ("a*(u - x)", 4.0, "exact"),
        ("a*(u - x) - x^3", 4.0, "runge_kutta"),
        ("a*(u - x) - x^3", 150.0, "adaptive"),
    ],
)
def test_a_fit_that_ends_far_faster_than_it_began_is_that_of_scipy(local, rate, a, method):
    columns, model, curve = fast_lag(rate, a, 30)
    (best,), height = least(curve, columns["y"], [a])
    result = run(local, columns, model, "pe")
    assert result.converged and result.integration.method == method
    assert abs(values(result, "a") - best) < 0.02 * stds(result, "a")
    assert result.log_likelihood == pytest.approx(height, abs=0.02)
    fitted = {"model": {"type": "fitted", "job": local.last_job}}
    later = local.run(job(local, columns, model, "filter") | fitted)
    assert later.log_likelihood == pytest.approx(height, abs=0.02)


@pytest.mark.parametrize(
    ("method", "options"), [("pe", {}), ("pe", {"starts": 2}), ("mcmc", CHAINS)]
)
def test_a_run_that_is_refined_and_resumed_equals_an_unbroken_one(method, options):
    columns, model, curve = fast_lag("a*(u - x) - x^3", rows=30)
    whole, resumed = (run(Local(r), columns, model, method, **options) for r in (False, True))
    assert whole.parameters == resumed.parameters and whole.integration.substeps > 8
    assert abs(values(whole, "a") - least(curve, columns["y"], [4.0])[0]) < 0.3 * stds(whole, "a")


def test_a_stiff_start_does_not_slow_the_chains():
    columns, model, curve = fast_lag("a*(u - x) - x^3", a=0.5, rows=30)
    model |= {"parameters": model["parameters"] | {"a": free(300.0)}}
    whole, resumed = (run(Local(r), columns, model, "mcmc", **CHAINS) for r in (False, True))
    assert whole.parameters == resumed.parameters and whole.integration.method == "runge_kutta"
    assert abs(values(whole, "a") - least(curve, columns["y"], [0.5])[0]) < 0.3 * stds(whole, "a")


@pytest.mark.parametrize("spring", ["x", "sinh(x/100)*100"])
@pytest.mark.parametrize("method", ["pe", "mcmc", "simulate"])
def test_too_few_substeps_are_raised_for_every_method(local, method, spring):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.choice([0.0, 1.0], 30), 3)
    y = signal.lsim(([36], [1, 1, 36]), u, np.arange(90.0), interp=False)[1]
    states = {"x": (0, "v"), "v": (0, f"w^2*(u - {spring}) - d*v")}
    # The bounds rule out the aliases of w.
    parameters = {"w": free(6.0, 4, 6.25), "d": free(1.0), "noise_variance": 1e-4}
    model = rates(parameters, states, {"y": "x"}, substeps=4)
    if method == "simulate":
        assert run(local, {"u": u}, model, method).outputs["y"].value == pytest.approx(y, abs=0.01)
        return
    columns = {"u": u, "y": y + 0.01 * rng.standard_normal(90)}
    result = run(local, columns, model, method, **(CHAINS if method == "mcmc" else {}))
    assert (np.abs(values(result, "w", "d") - [6, 1]) < 3 * stds(result, "w", "d")).all()
    assert "coarse_integration" not in codes(result)


def test_stiff_kinetics_have_the_estimate_and_the_posterior_of_scipy(local):
    t = np.append(0, np.geomspace(0.1, 1e3, 11))
    y = robertson_curve(0.04, t) + 1e-3 * np.random.default_rng(0).standard_normal(12)
    model = robertson(free(0.01, 0, 1)) | {"outputs": {"y": "normal(p, 0.001)"}}
    grid = np.linspace(0.039, 0.041, 21)
    heights = np.array([stats.norm(robertson_curve(k, t), 1e-3).logpdf(y).sum() for k in grid])
    weights = np.exp(heights - heights.max()) / np.exp(heights - heights.max()).sum()
    mean, sd = weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)
    fit = run(local, {"t": t, "y": y}, model, "pe")
    (k1,) = values(fit, "k1")
    assert k1 == pytest.approx(mean, abs=0.05 * sd) and stds(fit, "k1") == pytest.approx(
        sd, rel=0.02
    )
    exact = stats.norm(robertson_curve(k1, t), 1e-3).logpdf(y).sum()
    assert fit.log_likelihood == pytest.approx(exact, abs=1e-4)
    options = {"sampler": "nuts", "chains": 1, "warmup": 100, "draws": 200}
    drawn = run(local, {"t": t, "y": y}, model, "mcmc", **options)
    assert drawn.parameters["k1"].value == pytest.approx(mean, abs=4 * drawn.parameters["k1"].mcse)
    assert "divergences" not in codes(drawn)


def test_a_posterior_that_reaches_into_stiffness_is_not_cut_off_there(local):
    """The data say only that the lag is fast, so most of the posterior is the prior's."""
    rng, t = np.random.default_rng(0), np.arange(8.0)
    u = rng.standard_normal(8)
    y = np.append(0, u[:-1]) + 0.1 * rng.standard_normal(8)
    parameters = {"l": {"value": 0.0, "prior": "normal(3, 2)"}}
    model = rates(parameters, {"x": (0, "exp(l)*(u - sinh(x/100)*100)")}, {"y": "normal(x, 0.1)"})
    grid = np.linspace(-3, 13, 400)
    curves = [signal.lfilter([0, 1 - p], [1, -p], u) for p in np.exp(-np.exp(grid))]
    weights = stats.norm(3, 2).pdf(grid) * stats.norm(curves, 0.1).pdf(y).prod(axis=1)
    found = run(local, {"t": t, "u": u, "y": y}, model, "mcmc", **CHAINS).parameters["l"]
    assert found.value == pytest.approx(weights @ grid / weights.sum(), abs=4 * found.mcse)


def test_validation_data_that_are_stiffer_are_integrated_as_well(local):
    def record(level):
        u = level * np.random.default_rng(0).uniform(0.5, 1, 30)
        y = solution(lambda t, x, u: u - 0.2 * x**3, [0], np.arange(30.0), u)[:, 0]
        return {"u": u, "y": y + 0.01 * np.random.default_rng(1).standard_normal(30)}

    model = rates({"a": 0.3}, {"x": (0, "u - a*x^3")}, {"y": "x"})
    spec = job(local, record(1.0), model, "pe")
    result = local.run(spec | {"validation": job(local, record(1e3), model, "pe")["data"]})
    assert result.fit.validation["y"].simulation > 98


@pytest.mark.parametrize(("step", "noise"), [(0.2, 0.01), (0.4, 1e-6)])
def test_a_plant_whose_simulation_runs_away_is_judged_by_its_predictions(local, step, noise):
    rng, (u, x) = np.random.default_rng(0), np.zeros((2, 300))
    for k in range(299):
        u[k] = rng.standard_normal() - 3 * x[k]
        path = solution(lambda t, x, u: x + 0.1 * x**3 + u, [x[k]], np.array([0, step]), u[k:])
        x[k + 1] = path[1, 0]
    model = rates({"a": 0.8, "b": 0.0}, {"x": (0, "a*x + b*x^3 + u")}, {"y": "x"})
    fit = run(local, {"u": u, "y": x + noise * rng.standard_normal(300)}, model, "pe", step)
    assert (np.abs(values(fit, "a", "b") - [1, 0.1]) < 3 * stds(fit, "a", "b")).all()
    assert (fit.integration.substeps == 4) == (noise == 0.01) and stds(fit, "b") < 5 * noise


def test_the_time_of_a_dose_is_estimated(local):
    t = np.arange(0.0, 12.0)

    def curve(p):
        return np.where(t > p[0], (1 - np.exp(-p[1] * (t - p[0]))) / p[1], 0)

    y = curve([2.6, 0.5]) + 0.01 * np.random.default_rng(0).standard_normal(12)
    model = rates({"begin": 2.0, "a": 1.0}, {"x": (0, "(t > begin) - a*x")}, {"y": "x"})
    found = values(run(local, {"y": y}, model, "pe"), "begin", "a")
    assert found == pytest.approx(least(curve, y, [2.6, 0.5])[0], rel=1e-3)


def shaken(uneven, spring="x"):
    """Return a record and a model of a mass on a spring, with noise in the force alone."""
    rng = np.random.default_rng(0)
    t = np.cumsum(np.append(0, rng.uniform(0.1, 1.0, 59) if uneven else np.full(59, 0.5)))
    u, x, y = rng.standard_normal(60), np.zeros(2), np.zeros(60)
    for k, h in enumerate(np.diff(t) / 100):
        for z in rng.standard_normal(100):
            x[1] += h * (u[k] - 2 * x[0] - 0.6 * x[1]) + 0.5 * np.sqrt(h) * z
            x[0] += h * x[1]
        y[k + 1] = x[0] + 0.02 * rng.standard_normal()

    def likelihood(p):
        A, noise = np.array([[0, 1], [-p[0], -p[1]]]), np.diag([0, p[2] ** 2])
        return linear_sde_likelihood(A, [0, 1], noise, np.array([1, 0]), 0.02, t, u, y)

    states = {"x": (0, "v"), "v": (0, f"u - a*{spring} - d*v", "s")}
    model = rates({"a": 2.0, "d": 0.6, "s": 0.5}, states, {"y": "normal(x, 0.02)"})
    return {"t": t, "u": u, "y": y}, model, likelihood


@pytest.mark.parametrize("uneven", [False, True])
def test_a_linear_diffusion_has_its_exact_likelihood(local, uneven):
    columns, model, likelihood = shaken(uneven)
    start = np.array([2.0, 0.6, 0.5])
    smoothed = run(local, columns, model, "smooth")
    assert smoothed.log_likelihood == pytest.approx(likelihood(start), abs=1e-8)
    slopes = [(likelihood(start + d) - likelihood(start - d)) / 2e-5 for d in 1e-5 * np.eye(3)]
    assert list(smoothed.score.values()) == pytest.approx(slopes, rel=1e-5)
    best = minimize(lambda p: -likelihood(p), start, tol=1e-3)
    for method, options in ("em", {}), ("pe", {}), ("pe", {"predictor": "extended"}):
        fit = run(local, columns, model, method, **options)
        assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)


def test_particles_and_a_nonlinear_diffusion_come_near_the_exact_likelihood(local):
    columns, model, likelihood = shaken(True, "sinh(x/100)*100")
    best = minimize(lambda p: -likelihood(p), [2.0, 0.6, 0.5], tol=1e-3)
    fit = run(local, columns, model, "pe", predictor="extended")
    assert (np.abs(values(fit, "a", "d", "s") - best.x) < 0.5 * stds(fit, "a", "d", "s")).all()
    model = rates({"a": 3.0}, {"x": (0, "u - a*x", "0.5")}, {"y": "normal(x, 0.3)"})
    t, u, y = columns.values()
    exact = linear_sde_likelihood(-3 * np.eye(1), [1], np.eye(1) / 4, np.ones(1), 0.3, t, u, y)
    found = run(local, columns, model, "filter", particles=2000)
    assert found.log_likelihood == pytest.approx(exact, abs=4 * found.log_likelihood_mcse)
