"""Laws that hold for every family, each on several seeded records."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter

from core.errors import JobError
from tests.equations.models import equations
from tests.plants import codes, is_restricted, random_plant
from tests.state_space.systems import random_system, record, upload

MODEL_WARNINGS = {"pole_zero_cancellation", "coarse_integration"}


def case(u, y, model, method="pe", **more):
    u, y = (np.reshape(signal, (len(y), -1)) for signal in (u, y))
    return SimpleNamespace(u=u, y=y, model=model, method=method, **more)


def polynomial(rng):
    plant = random_plant(rng, "bj", 300)
    return case(plant.columns["u"], plant.columns["y"], plant.model)


def bounded_polynomial(rng):
    u = rng.standard_normal(200)
    y = lfilter([0, 1], [1, -0.8], u) + 0.3 * rng.standard_normal(200)
    return case(u, y, {"type": "oe", "nb": 1, "nf": 1, "parameters": {"f1": {"min": -0.7}}})


def state_space(rng, outputs=1, method="pe"):
    u, y = record(rng, random_system(rng, 3, 1, outputs), 200)
    return case(u, y, {"type": "state_space", "order": 3}, method)


def state_space_by_em(rng):
    return state_space(rng, 2, "em")


def state_space_with_gaps(rng):
    made = state_space(rng, 2)
    made.y[1:][rng.random(made.y.shape)[1:] < 0.1] = np.nan
    return made


def bilinear(rng):
    u, y = record(rng, random_system(rng, 1, 1, 1, bilinear=0.2), 200)
    return case(u, y, {"type": "bilinear", "order": 1})


def hammerstein(rng):
    u = rng.standard_normal(400)
    y = lfilter([0, 1], [1, -0.7], u.clip(-0.8, 1.1)) + 0.1 * rng.standard_normal(400)
    model = {"type": "hammerstein_wiener", "order": 1, "input_nonlinearity": {"type": "saturation"}}
    return case(u, y, model)


def _state(rng, rows=200):
    u, x = rng.uniform(0, 2, rows), np.zeros(rows)
    for t in range(1, rows):
        x[t] = 0.8 * x[t - 1] + np.tanh(0.7 * u[t - 1])
    return u, x


def deterministic_equations(rng):
    u, x = _state(rng)
    model = equations({"a": 0.5, "b": 1.5}, {"x": ("0", "a*x + tanh(b*u0)")}, {"y0": "x"})
    return case(u, x + 0.2 * rng.standard_normal(len(x)), model)


def counts(rng):
    u, x = _state(rng)
    states, outputs = {"x": ("0", "a*x + tanh(b*u0)")}, {"y0": "poisson(exp(x))"}
    return case(u, rng.poisson(np.exp(x)), equations({"a": 0.5, "b": 1.5}, states, outputs))


def linear_equations(rng):
    u, w, e = rng.standard_normal((3, 200))
    spread = {"value": 1, "min": 0}
    model = equations(
        {"a": 0.1, "q": spread, "r": spread},
        {"x": ("0", "normal(a*x + u0, q)")},
        {"y0": "normal(x, r)"},
    )
    return case(u, lfilter([0, 1], [1, -0.8], u + 0.5 * w) + 0.3 * e, model)


BLACK_BOXES = [polynomial, bounded_polynomial, state_space, state_space_by_em]
BLACK_BOXES += [state_space_with_gaps, bilinear, hammerstein]
FAMILIES = [*BLACK_BOXES, deterministic_equations, counts, linear_equations]
seeds = pytest.mark.parametrize("seed", range(3))


def run(local, made, method=None, model=None, **options):
    spec = {"data": upload(local, made.u, made.y), "model": model or made.model}
    return local.run(spec | {"method": {"type": method or made.method, **options}})


@seeds
@pytest.mark.parametrize("make", FAMILIES)
def test_a_looser_limit_never_gives_a_worse_fit(local, make, seed):
    made = make(np.random.default_rng(seed))
    fits = [run(local, made, max_iterations=most) for most in (1, 2, 4, 10, 30, None, 100_000)]
    for group in (False, True):
        # A restricted fit climbs another criterion, which its trace holds.
        alike = [fit for fit in fits if is_restricted(fit) == group]
        tops = [fit.trace["log_likelihood"][-1] if group else fit.log_likelihood for fit in alike]
        assert (np.diff(tops) > -1e-6).all()
    assert fits[-1].parameters == fits[-2].parameters and fits[-1].converged
    for fit in fits:
        assert fit.termination in ("converged", "max_iterations")
        assert fit.converged == (fit.termination == "converged") != ("not_converged" in codes(fit))


def log_likelihood_at(local, made, values):
    """By a job that searches for nothing; -inf where the values are not allowed."""
    model = made.model | {
        "parameters": {
            name: {"value": value, "fixed": True} | made.limits.get(name, {})
            for name, value in values.items()
        }
    }
    try:
        return run(local, made, "pe" if "nb" in model else "filter", model).log_likelihood
    except JobError:
        return -np.inf


@seeds
@pytest.mark.parametrize("make", FAMILIES)
def test_converged_means_that_no_parameter_can_move_to_any_gain(local, make, seed):
    """Each is moved both ways, by steps from a thousandth of its standard error to a third."""
    made = make(np.random.default_rng(seed))
    given = made.model.get("parameters", {})
    made.limits = {n: {"min": s["min"]} for n, s in given.items() if isinstance(s, dict)}
    if is_restricted(fit := run(local, made)):
        fit = run(local, made, model=made.model | {"initial_state": "estimate"})
    values = {name: summary.value for name, summary in fit.parameters.items()}
    top = log_likelihood_at(local, made, values)
    assert fit.converged and top == pytest.approx(fit.log_likelihood, abs=1e-3)
    for name in (name for name, summary in fit.parameters.items() if not summary.fixed):
        size = fit.parameters[name].std or abs(values[name]) / 10
        moves = size * np.outer([1, -1], [1e-3, 1e-2, 0.05, 0.3]).ravel()
        others = [log_likelihood_at(local, made, values | {name: values[name] + m}) for m in moves]
        assert max(others) < top + 1e-3, name


@seeds
@pytest.mark.parametrize("make", BLACK_BOXES)
def test_units_and_offsets_change_nothing(local, make, seed):
    made = make(np.random.default_rng(seed))
    moved = case(1e5 * (made.u + 20), 1e-7 * (made.y - 300), made.model, made.method)
    one, other = run(local, made), run(local, moved)
    shift = np.count_nonzero(~np.isnan(made.y)) * np.log(1e-7)
    assert other.log_likelihood + shift == pytest.approx(one.log_likelihood, abs=0.01)
    assert np.array(other.poles) == pytest.approx(np.array(one.poles), abs=0.01)
    assert codes(other) == codes(one)
    gains = [result.derived["gain[y0,u0]"] for result in (one, other)]
    assert gains[1].value / gains[1].std == pytest.approx(gains[0].value / gains[0].std, rel=0.02)


@seeds
@pytest.mark.parametrize("make", [deterministic_equations, linear_equations])
def test_the_units_of_a_parameter_change_nothing(local, make, seed):
    made = make(np.random.default_rng(seed))
    (state,) = made.model["states"].values()
    scaled = made.model | {
        "parameters": made.model["parameters"] | {"a": 1e6 * made.model["parameters"]["a"]},
        "states": {"x": state | {"next": state["next"].replace("a*x", "1e-6*a*x")}},
    }
    one, other = run(local, made).parameters["a"], run(local, made, model=scaled).parameters["a"]
    assert abs(other.value / 1e6 - one.value) < 0.02 * one.std
    assert other.std / 1e6 == pytest.approx(one.std, rel=0.01)


def first_order_record(rng):
    u = rng.standard_normal(400)
    return u, lfilter([0, 1], [1, -0.7], u) + 0.2 * rng.standard_normal(400)


def relay(rng, sd):
    """A mass that a constant force always pushes back: no equal steps meet its jumps precisely."""
    u, quarters = rng.standard_normal(30), np.arange(30) / np.sqrt(0.6) + 1
    x = 0.3 * (1 - (quarters % 2 - 1) ** 2) * (-1) ** (quarters // 2)
    states = {"x": {"initial": "0.3", "rate": "v"}, "v": {"initial": "0", "rate": "-sign(x)"}}
    model = equations({"g": 1.0}, states, {"y0": f"normal(x + g*u0, {sd})"})
    return case(u, x + u + sd * rng.standard_normal(30), model)


@seeds
@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize("family", ["polynomial", "state_space", "equations"])
def test_every_method_gives_the_same_warnings_about_the_model(local, family, faulty, seed):
    rng, order = np.random.default_rng(seed), 3 if faulty else 1
    made, methods = case(*first_order_record(rng), None), ["pe", "mcmc"]
    if family == "polynomial":
        made.model = {"type": "oe", "nb": order, "nf": order}
    elif family == "state_space":
        made.model, methods = {"type": "state_space", "order": order}, [*methods, "em"]
    else:
        made = relay(rng, 1e-3 if faulty else 1.0)
    found = []
    for method in methods:
        options = {"chains": 2, "warmup": 200, "draws": 200} if method == "mcmc" else {}
        found.append(run(local, made, method, **options))
        found.append(run(local, made, "simulate", {"type": "fitted", "job": local.last_job}))
    if family == "equations":
        found.append(run(local, made, "filter"))
    assert [bool(codes(result) & MODEL_WARNINGS) for result in found] == [faulty] * len(found)
