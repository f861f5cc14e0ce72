"""Profiles, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.signal import lfilter
from scipy.stats import chi2, multivariate_normal

from core.errors import SpecError
from core.local import Local
from tests.checks.test_posterior_states import LEVEL, NILE

ROWS = 40
U, E = np.random.default_rng(1).standard_normal((2, ROWS))
Y = lfilter([0, 1], [1, -0.8], U) + 0.8 * E
DROP = chi2.ppf(0.95, 1) / 2
PLANT = {"offset": False, "initial_state": "zero"}
NO_NOISE = {"value": 0, "fixed": True}
MODELS = {
    "oe": ({"type": "oe", "nb": 1, "nf": 1} | PLANT, "f1", -1),
    "state_space": (
        {"type": "state_space", "order": 1}
        | PLANT
        | {"parameters": {"C": {"value": 1, "fixed": True}, "Q": NO_NOISE, "S": NO_NOISE}},
        "A[0,0]",
        1,
    ),
    "equations": (
        {
            "type": "equations",
            "parameters": {"a": 0.5, "b": 1},
            "states": {"x": {"initial": "0", "next": "a*x + b*u"}},
            "outputs": {"y": "x"},
        },
        "a",
        1,
    ),
}


def run(local, columns, model, **method):
    data = {"dataset": local.upload(columns), "outputs": ["y"]}
    data["inputs"] = [name for name in columns if name != "y"]
    return local.run({"data": data, "model": model, "method": {"type": "profile"} | method})


def fitted(local, columns, model, **options):
    fit = run(local, columns, model, **{"type": "pe"} | options)
    return fit, {"type": "fitted", "job": local.last_job}


def by_pole(pole):
    x = lfilter([0, 1], [1, -pole], U)
    return -ROWS / 2 * (1 + np.log(2 * np.pi * (Y @ Y - (x @ Y) ** 2 / (x @ x)) / ROWS))


def interval(profile, low, high, drop=DROP):
    top = minimize_scalar(lambda x: -profile(x), bounds=(low, high))
    return [brentq(lambda x: profile(x) + top.fun + drop, top.x, end) for end in (low, high)]


@pytest.mark.parametrize("name", MODELS)
def test_a_pole_has_one_profile_in_every_family(local, name):
    model, pole, sign = MODELS[name]
    fit, model = fitted(local, {"u": U, "y": Y}, model)
    result = run(local, {"u": U, "y": Y}, model, parameters=[pole])
    found = result.profiles[pole]
    exact = [by_pole(sign * value) for value in found.values]
    np.testing.assert_allclose(found.log_likelihood, exact, atol=1e-3)
    np.testing.assert_allclose(
        sorted(sign * np.array(found.interval)), interval(by_pole, 0.2, 0.99), atol=5e-4
    )
    assert found.ends == ("closed", "closed")
    assert (result.source, result.verdict) == (model["job"], fit.verdict)


def test_a_job_that_resumes_at_every_step_fits_first_and_profiles_all(local):
    results = [
        run(one, {"u": U, "y": Y}, MODELS["oe"][0], level=0.99) for one in (local, Local(True))
    ]
    assert results[0].profiles == results[1].profiles
    assert list(results[0].profiles) == ["b1", "f1", "noise_variance"]
    best = results[0].parameters["noise_variance"].value
    exact = interval(lambda v: -ROWS / 2 * (np.log(v) + best / v), 0.01, 10, chi2.ppf(0.99, 1) / 2)
    np.testing.assert_allclose(results[0].profiles["noise_variance"].interval, exact, rtol=2e-3)


def test_the_only_parameter_of_counts(local):
    model = {"type": "equations", "parameters": {"rate": 1}, "outputs": {"y": "poisson(rate)"}}
    found = run(local, {"y": [0, 1, 0, 2, 0, 0]}, model).profiles["rate"]
    exact = interval(lambda rate: 3 * np.log(rate) - 6 * rate, 1e-3, 9)
    np.testing.assert_allclose(found.interval, exact, rtol=3e-3)


def saturation(half):
    """Michaelis and Menten's law, at doses that never come near to saturating it."""
    return {"type": "equations", "parameters": {"top": 10, "half": half}} | {
        "outputs": {"y": "normal(top*u/(half + u), 0.05)"}
    }


@pytest.mark.parametrize("most, end", [(None, "open"), (300, "bound")])
def test_an_interval_that_the_data_do_not_close(local, most, end):
    u = np.linspace(0.1, 1, 10)
    y = 10 * u / (10 + u)
    result = run(local, {"u": u, "y": y}, saturation({"value": 5, "min": 0, "max": most}))

    def by_half(half):
        x = u / (half + u)
        return -(y @ y - (x @ y) ** 2 / (x @ x)) / (2 * 0.05**2) + DROP

    found = result.profiles["half"]
    assert found.ends == ("closed", end) and found.interval[1] == most
    assert found.interval[0] == pytest.approx(brentq(by_half, 0.1, 10), rel=5e-3)
    assert "open_interval" in {warning.code for warning in result.warnings}
    assert result.verdict.level == "caution"


def test_a_better_optimum_is_told_and_profiled(local):
    model = {"type": "equations", "parameters": {"a": -1}}
    model["outputs"] = {"y": "normal(a^2 + 0.3*a*u, 2)"}
    u = np.resize([1.0, -1.0], 20)
    columns = {"u": u, "y": 1 + 0.3 * u}
    fit, model = fitted(local, columns, model, restarts=0)
    result = run(local, columns, model)
    assert fit.parameters["a"].value < 0
    assert result.parameters["a"].value == pytest.approx(1, abs=0.01)
    assert "better_optimum" in {warning.code for warning in result.warnings}
    exact = brentq(lambda a: 2.5 * ((a * a - 1) ** 2 + 0.09 * (a - 1) ** 2) - DROP, -2, -1)
    assert result.profiles["a"].interval[0] == pytest.approx(exact, abs=0.005)


def test_a_fit_that_was_stopped_early_is_found_out(local):
    model = MODELS["oe"][0] | {"parameters": {"f1": 0.5, "b1": 0.1}}
    _, model = fitted(local, {"u": U, "y": Y}, model, max_iterations=1, restarts=0)
    codes = {warning.code for warning in run(local, {"u": U, "y": Y}, model).warnings}
    assert {"better_optimum", "not_converged"} <= codes


def test_no_end_is_invented_when_the_time_runs_out(local):
    result = run(local, {"u": U, "y": Y}, MODELS["oe"][0], parameters=["f1"], max_seconds=1e-9)
    assert result.profiles["f1"].ends == ("unfinished", "unfinished")
    assert result.profiles["f1"].interval == (None, None) and result.verdict.level != "good"


@pytest.mark.parametrize(
    "model, names, words",
    [
        (MODELS["oe"][0], ["f2"], "no parameter 'f2'"),
        (MODELS["state_space"][0], ["C"], "C is fixed"),
        ({"type": "auto"}, ["b1"], "fit first"),
    ],
)
def test_refusals(local, model, names, words):
    with pytest.raises(SpecError, match=words):
        run(local, {"u": U, "y": Y}, model, parameters=names)


def test_a_dead_time_is_profiled_on_the_same_rows_throughout(local):
    """A free state leaves out the rows that a dead time reaches. They must stay the same."""
    rng = np.random.default_rng(5)
    u = rng.choice([-1.0, 1.0], 20).repeat(6)
    y = lfilter([0, 0, 0, 0, 0.1, 0.1], [1, -0.8], u) + 0.4 * rng.standard_normal(120)
    model = {"type": "process", "lags": 1, "initial_state": "estimate"}
    model |= {"coloured_noise": False, "integrate_noise": False}
    result = run(local, {"u": u, "y": y}, model, parameters=["dead_time"])
    found = result.profiles["dead_time"]
    assert np.ptp(np.ceil(found.values)) >= 2 and found.ends == ("closed", "closed")
    assert "better_optimum" not in {warning.code for warning in result.warnings}
    np.testing.assert_allclose(found.interval, result.parameters["dead_time"].interval, atol=0.15)


@pytest.mark.parametrize("names", [["sr"], ["sq", "sr"]])
def test_a_ridge_that_overtakes_the_first_is_found(local, names):
    """The best level is a constant, but with less sensor noise a wandering one does better."""
    steps = np.minimum.outer(np.arange(len(NILE)), np.arange(len(NILE)))

    def by_sensor(sr):
        covariances = (500**2 + sq**2 * steps + sr**2 * np.eye(30) for sq in range(1, 200, 5))
        return max(multivariate_normal.logpdf(NILE - 1000, cov=one) for one in covariances)

    result = run(local, {"y": NILE}, LEVEL, parameters=names)
    found = result.profiles["sr"]
    assert result.parameters["sq"].value < 1e-3
    assert by_sensor(found.interval[0]) == pytest.approx(found.threshold, abs=0.02)
    np.testing.assert_allclose(found.log_likelihood, [*map(by_sensor, found.values)], atol=0.03)
