"""Delayed inputs, against SciPy's solver restarted at every change of the delayed input."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from core.errors import SpecError
from core.families import family_for
from core.forms.nonlinear.likelihood import Likelihood
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.equations.dead_times import lag_and_delay
from tests.equations.models import equations, fixed, free, job, run

RATES = {
    "linear": ("(g*delay(u, tau) - x)/T", lambda x, u: (2 * u - x) / 1.5),
    "mild": ("(g*delay(u, tau) - x - x^3)/T", lambda x, u: (2 * u - x - x**3) / 1.5),
    "stiff": ("(g*delay(u, tau) - x - x^3)*90/T", lambda x, u: (2 * u - x - x**3) * 60),
}


def plant(rate, tau, output="normal(x, s)", **more):
    parameters = {"g": 2.0, "T": free(1.5), "tau": tau, "s": 0.05}
    return equations(parameters, {"x": {"initial": "0", "rate": rate}}, {"y": output}, **more)


def record(uneven, rows=25):
    rng = np.random.default_rng(1)
    gaps = rng.choice([0, 0.1, 0.1, 0.3, 2.0], rows - 1) if uneven else np.full(rows - 1, 0.5)
    return np.r_[0, gaps.cumsum()], rng.standard_normal(rows)


def solved(rate, t, u, tau, kind="hold"):
    x, found = [0.0], {0.0: 0.0}
    for a, b in pairwise(np.unique(np.r_[t, (t + tau).clip(0, t[-1])])):
        i = np.searchsorted(t, (a + b) / 2 - tau, side="right") - 1
        slope = (u[i + 1] - u[i]) / (t[i + 1] - t[i]) if i >= 0 and kind == "linear" else 0.0

        def f(now, x, i=i, slope=slope):
            return rate(x, u[max(i, 0)] + slope * (now - tau - t[i]))

        x = solve_ivp(f, (a, b), x, "LSODA", rtol=1e-10, atol=1e-12).y[:, -1]
        found[b] = x[0]
    return np.array([found[now] for now in t])


def likelihood_of(local, columns, model, kind="deterministic"):
    family = family_for(resolve(JobSpec.model_validate(job(local, columns, model, "pe")), local))
    entry = family.parameters.index["tau"]
    return Likelihood(family.nonlinear(), np.array([entry]), kind), family.first_guess, entry


def assert_exact_slope(likelihood, theta, entry):
    """At a whole number of rows there is a corner, and the slope is that of a longer delay."""
    step = 1e-6 * np.eye(len(theta))[entry]
    values = [likelihood.value(theta + k * step) for k in (1, 2, 3)]
    expected = (-5 * values[0] + 8 * values[1] - 3 * values[2]) / 2e-6
    assert abs(expected) > 0.1
    assert likelihood.evaluate(theta).gradient[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "uneven", "kind", "method"),
    [
        ("linear", False, "hold", "exact"),
        ("linear", True, "linear", "exact"),
        ("mild", False, "linear", "runge_kutta"),
        ("mild", True, "hold", None),
        ("stiff", False, "hold", "adaptive"),
        ("stiff", True, "linear", "adaptive"),
    ],
)
def test_a_rate_is_solved_across_the_changes_of_a_delayed_input(local, name, uneven, kind, method):
    (t, u), (text, rate) = record(uneven), RATES[name]
    y = solved(rate, t, u, 1.37, kind)
    columns, model = {"t": t, "u": u, "y": y}, plant(text, 1.37, intersample=kind)
    result = run(local, columns, model, "filter")
    assert method in (None, result.integration.method)
    assert result.states["x"].mean == pytest.approx(y, abs=1e-4 * np.ptp(y))
    # A stiff state shows only a change of its input that comes just before a row.
    for tau in (1.49,) if name == "stiff" else (0.0, 1.0, 1.23):
        assert_exact_slope(*likelihood_of(local, columns, plant(text, tau, intersample=kind)))


def test_a_band_limited_input_is_delayed_as_the_smooth_signal(local):
    t = np.arange(120.0)
    model = plant(RATES["linear"][0], 3.4, intersample="band_limited")
    found = run(local, {"u": np.sin(1.5 * t), "y": 0 * t}, model, "filter").states["x"].mean
    expected = (2 / (1 + 2.25j) * np.exp(1.5j * (t - 3.4))).imag
    assert found[40:100] == pytest.approx(expected[40:100], abs=1e-3)


def test_next_and_outputs_interpolate_rows_and_begin_from_the_inputs_before(local):
    t, u = record(False)
    states = {"x": ("0", "delay(u, tau)"), "z": ("0", "lag(u, 2)")}
    model = equations({"tau": 1.2, "s": 1}, states, {"y": "normal(delay(u, 2*tau), s)"})
    spec = job(local, {"u": u, "y": 0 * u}, model, "filter", 0.5)
    spec["data"]["inputs_before"] = {"u": 7.0}
    result = local.run(spec)

    def past(tau):
        return np.interp(t - tau, np.r_[-0.5, t], np.r_[7.0, u])

    assert result.states["x"].mean[1:] == pytest.approx(past(1.2)[:-1])
    assert result.states["z"].mean[1:] == pytest.approx(past(1.0)[:-1])
    assert result.log_likelihood == pytest.approx(-0.5 * (past(2.4) ** 2 + np.log(2 * np.pi)).sum())
    assert_exact_slope(*likelihood_of(local, {"u": u, "y": t}, model))


def test_an_output_sees_the_same_held_input_as_a_rate(local):
    t, u = 0.1 * np.arange(40), np.random.default_rng(0).standard_normal(40)
    for tau, rows in ((0.3, 3), (0.25, 3), (0.0, 0)):
        model = plant("delay(u, tau)", tau, "normal(delay(u, tau), 1)")
        y = u[(np.arange(40) - rows).clip(0)]
        result = run(local, {"t": t, "u": u, "y": y}, model, "filter")
        assert result.log_likelihood == pytest.approx(-20 * np.log(2 * np.pi))


def test_a_diffusion_beside_a_delay_keeps_its_exact_likelihood(local):
    t, u = record(True)
    y = solved(RATES["linear"][1], t, u, 1.37)
    y_noisy = y + 0.3 * np.random.default_rng(2).standard_normal(len(t))
    model = plant(RATES["linear"][0], 1.37)
    model["states"]["x"]["diffusion"] = "0.4"
    result = run(local, {"t": t, "u": u, "y": y_noisy}, model, "smooth")
    decay = np.exp(-np.abs(t - t[:, None]) / 1.5) - np.exp(-(t + t[:, None]) / 1.5)
    covariance = 0.4**2 * 1.5 / 2 * decay + 0.05**2 * np.eye(len(t))
    misfit = (y_noisy - y) @ np.linalg.solve(covariance, y_noisy - y)
    expected = -0.5 * (misfit + np.linalg.slogdet(2 * np.pi * covariance)[1])
    assert result.log_likelihood == pytest.approx(expected, abs=1e-5)
    slope = (
        solved(RATES["linear"][1], t, u, 1.3701) - solved(RATES["linear"][1], t, u, 1.3699)
    ) / 2e-4
    assert result.score["tau"] == pytest.approx(
        slope @ np.linalg.solve(covariance, y_noisy - y), rel=1e-3
    )


@pytest.mark.parametrize(
    ("rate", "said"),
    [
        ("delay(x, 1)", "takes an input"),
        ("delay(y, 1)", "use lag"),
        ("delay(u)", "a name and a time"),
        ("delay(u, -1)", "cannot be negative"),
        ("delay(u, tau*x)", "may change between two rows"),
        ("delay(u, t/2)", "may change between two rows"),
    ],
)
def test_a_delay_that_has_no_meaning_is_refused(local, rate, said):
    t, u = record(False)
    with pytest.raises(SpecError, match=said) as refusal:
        run(local, {"u": u, "y": t}, plant(rate, fixed(1)), "filter")
    assert refusal.value.field == "model.states.x.rate"


@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize("method", ["pe", "mcmc"])
def test_a_long_delay_is_found_from_its_bounds_whatever_the_sign_of_the_gain(local, method, seed):
    columns, model, truth = lag_and_delay(np.random.default_rng(seed), "white", 400, 150)
    result = run(local, columns, model, method)
    assert result.termination == "converged"
    for name, value in truth.items():
        found = result.parameters[name]
        assert abs(found.value - value) < 4 * found.std < 0.5 * abs(value)
