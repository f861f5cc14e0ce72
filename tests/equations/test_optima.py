"""A point estimate does not depend on its start, and says when it has a rival."""

import numpy as np
import pytest

from core.local import Local
from tests.equations import multimodal, published
from tests.equations.models import equations, fixed, growth, growth_record, run
from tests.plants import codes, values


@pytest.mark.parametrize("make", [*multimodal.SEVERAL, *multimodal.SINGLE])
def test_a_blind_start_ends_where_the_truth_does(local, make):
    case = make(np.random.default_rng(0))
    best = run(local, case.columns, case.from_truth(), "pe", restarts=0)
    result = run(local, case.columns, case.model, "pe")
    assert result.converged and result.log_likelihood > best.log_likelihood - 0.01
    assert ("rival_optimum" in codes(result)) == (case.optima > 1)
    assert result.verdict.level != "good" or case.optima == 1


def test_stiff_kinetics_are_searched_through_their_limits(local):
    """Most starts end 8 or more below the best, where another rate is very fast or very slow."""
    columns, model = published.stat5(0).columns, published.stat5_model()
    logs = np.log10([*published.STAT5_ESTIMATES.values()])
    known = {
        name: own | {"value": x}
        for (name, own), x in zip(model["parameters"].items(), logs, strict=True)
    }
    best = run(local, columns, model | {"parameters": known}, "pe", restarts=0)
    result = run(local, columns, model, "pe")
    by_scipy = published.stat5_log_likelihood(columns, values(result, *known))
    assert result.log_likelihood == pytest.approx(by_scipy, abs=1e-4)
    assert by_scipy > best.log_likelihood - 0.01


def test_no_restarts_means_the_nearest_optimum(local):
    case = multimodal.tone(np.random.default_rng(0))
    near, best = (run(local, case.columns, case.model, "pe", restarts=n) for n in (0, None))
    assert near.log_likelihood < best.log_likelihood - 10


@pytest.mark.parametrize("method", ["pe", "em"])
def test_a_frequency_is_found_behind_process_noise(local, method):
    rng, x, y = np.random.default_rng(1), 0.0, np.empty(80)
    for k in range(80):
        y[k] = x + 0.3 * rng.standard_normal()
        x = np.tanh(x / 2) + np.cos(1.9 * (k + 1)) + 0.3 * rng.standard_normal()
    block = {"w": {"value": 0.4, "min": 0.1, "max": 3}, "q": {"value": 0.5, "min": 0}}
    states = {"x": ("0", "normal(tanh(x/2) + cos(w*k), q)")}
    result = run(local, {"y": y}, equations(block, states, {"y": "normal(x, 0.3)"}), method)
    assert result.parameters["w"].value == pytest.approx(1.9, abs=0.01)


def test_particles_tell_of_a_mirror_image(local):
    model = growth()
    model["parameters"] |= {"d": fixed(0.05), "r": fixed(0.1)}
    result = run(local, growth_record(np.random.default_rng(2), 60), model, "em", tolerance=0.5)
    assert any(w.code == "rival_optimum" and "c = -" in w.message for w in result.warnings)


def test_a_parameter_with_no_value_starts_where_its_prior_is(local):
    u = np.random.default_rng(3).standard_normal(40)
    y = 4 * u + np.random.default_rng(4).standard_normal(40)
    model = equations({"a": {"prior": "normal(-2, 0.5)"}}, {}, {"y": "normal(a^2*u, 1)"})
    assert run(local, {"u": u, "y": y}, model, "pe").parameters["a"].value < -1.8


def test_a_start_that_overflows_is_left_for_one_that_does_not(local):
    case = multimodal.logistic(np.random.default_rng(5))
    case.model["states"] = {"x": {"initial": "x0", "next": "x + r*x*(1 - x/limit)"}}
    case.model["parameters"]["r"] = {"value": 9, "min": 0, "max": 10}
    result = run(local, case.columns, case.model, "pe")
    assert result.parameters["limit"].value == pytest.approx(200, rel=0.1)


def test_an_input_that_moves_only_late_is_searched_on_the_whole_record(local):
    rng, u = np.random.default_rng(6), np.r_[np.zeros(2500), np.linspace(0, 20, 500)]
    y = np.sin(2.6 * u) + rng.standard_normal(3000)
    model = equations({"w": {"value": 0.5, "min": 0, "max": 4}}, {}, {"y": "normal(sin(w*u), 1)"})
    result = run(local, {"u": u, "y": y}, model, "pe")
    assert result.parameters["w"].value == pytest.approx(2.6, abs=0.03)


def test_a_search_resumes_exactly():
    case = multimodal.tone(np.random.default_rng(7), rows=500)
    results = [run(one, case.columns, case.model, "pe") for one in (Local(), Local(resume=True))]
    np.testing.assert_equal(*(result.model_dump(exclude={"timing"}) for result in results))
