"""The samplers for models with hidden states, against quadrature and against each other."""

import numpy as np
import pytest
from scipy.signal import lfilter

from core.errors import EstimationError, SpecError
from tests.equations.models import equations, growth, growth_record
from tests.mcmc import posteriors
from tests.mcmc.posteriors import assert_matches, draws_of, grid, sample, weights_of
from tests.plants import codes, fit


@pytest.fixture(scope="module")
def hidden():
    columns = posteriors.hidden_record(np.random.default_rng(0))
    columns["y"][[5, 30, 31]] = np.nan
    return columns, *posteriors.hidden_posterior(columns["y"])


@pytest.mark.parametrize("sampler", ["auto", "nuts", "gibbs"])
def test_matrices_match_quadrature(local, hidden, sampler):
    columns, points, weights = hidden
    result = sample(local, columns, posteriors.HIDDEN_MATRICES, sampler=sampler, draws=1500)
    for name, exact in points.items():
        assert_matches(result.parameters[f"{name.upper()}[0,0]"], exact, weights)


@pytest.mark.parametrize("sampler", ["auto", "nuts", "pmmh", "pgas"])
def test_particle_samplers_agree_with_the_exact_ones(local, hidden, sampler):
    columns, points, weights = hidden
    result = sample(local, columns, posteriors.HIDDEN_EQUATIONS, sampler=sampler)
    assert result.converged and (result.sampling.particles is None) == (sampler in ("auto", "nuts"))
    for name, exact in points.items():
        assert_matches(result.parameters[name], exact, weights)


def assert_agree(one, other):
    for name, first in one.items():
        if first.std:
            second = other[name]
            assert abs(first.value - second.value) < 4 * np.hypot(first.mcse, second.mcse), name
            ess = min(first.ess_tail, second.ess_tail)
            assert first.std == pytest.approx(second.std, rel=6 / np.sqrt(ess)), name


@pytest.mark.parametrize("memory", ["delay", "lasting"])
def test_particle_gibbs_follows_deterministic_states_through_several_experiments(local, memory):
    rng, results = np.random.default_rng(1), []
    second = {"delay": "b*x", "lasting": "0.5*d + b*x"}[memory]
    model = equations(
        {
            "a": {"value": 0.5, "min": -1, "max": 1},
            "b": {"value": 0.5, "prior": "normal(0.5, 0.3)"},
        },
        {"x": ("normal(0, 1)", "normal(a*x - 0.3*d, 0.7)"), "d": ("b", second)},
        {"y": "normal(x + d, 0.5)"},
    )
    records = [posteriors.hidden_record(rng, rows=rows) for rows in (20, 15)]
    data = [{"dataset": local.upload(record), "outputs": ["y"]} for record in records]
    for sampler in ("auto", "pgas"):
        method = {"type": "mcmc", "sampler": sampler, "draws": 3000}
        results.append(local.run({"data": data, "model": model, "method": method}).parameters)
    assert_agree(*results)


def test_states_and_parameters_together_agree_with_particles(local):
    rng = np.random.default_rng(2)
    x = lfilter([0.4], [1, -0.9], rng.standard_normal(100))
    columns, model = {"y": np.exp(x / 2) * rng.standard_normal(100)}, posteriors.volatility()
    joint = sample(local, columns, model)
    assert joint.sampling.sampler == "nuts" and joint.converged
    assert_agree(joint.parameters, sample(local, columns, model, sampler="pmmh").parameters)


def test_states_with_two_modes_are_left_to_particles(local):
    columns, model = growth_record(np.random.default_rng(3), 50), growth()
    for name in "dr":
        model["parameters"][name] = {"value": {"d": 0.05, "r": 0.1}[name], "fixed": True}
    result = sample(local, columns, model, draws=600, chains=2)
    assert result.sampling.sampler in ("pmmh", "pgas")
    # The states and c may all change their sign.
    assert [mode.share for mode in result.modes] == pytest.approx([0.5, 0.5], abs=0.1)
    sizes = np.abs([draws_of(local)[name].ravel() for name in "abc"])
    assert np.abs((sizes.mean(axis=1) - [0.5, 25, 8]) / sizes.std(axis=1)).max() < 4


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_deterministic_equations_match_quadrature(local, sampler):
    y = 2 * 0.8 ** np.arange(12) + 0.3 * np.random.default_rng(4).standard_normal(12)
    model = equations(
        {"a": {"value": 0.5, "min": 0, "max": 1}},
        {"x": ("normal(1, 2)", "a*tanh(x/4)*4")},
        {"y": "normal(x, 0.3)"},
    )
    points = grid(a=np.linspace(0.001, 0.999, 500), x=np.linspace(0, 4, 400))
    x = points["x"]
    total = -((x - 1) ** 2) / 8
    for value in y:
        total, x = total - (value - x) ** 2 / 0.18, points["a"] * np.tanh(x / 4) * 4
    result = sample(local, {"y": y}, model, sampler=sampler)
    assert_matches(result.parameters["a"], points["a"], weights_of(total))


def test_an_impossible_measurement_is_named(local):
    columns = posteriors.hidden_record(np.random.default_rng(5), rows=30)
    columns["y"][17] = 500
    block = {"a": {"value": 0.5, "prior": "uniform(0, 1)"}}
    model = equations(
        block, {"x": ("normal(0, 1)", "normal(a*x, 1)")}, {"y": "uniform(x - 2, x + 2)"}
    )
    with pytest.raises(EstimationError, match="row 17"):
        sample(local, columns, model)


def second_order(rng, rows, bilinear=0.0):
    u, x, y = rng.standard_normal(rows), np.zeros(2), np.empty(rows)
    for t in range(rows):
        y[t] = 5 + x[0] + 0.3 * rng.standard_normal()
        x = np.array([[0.7, 0.4], [-0.4, 0.7]]) @ x + np.array([1 + bilinear * x[1], 0.5]) * u[t]
        x += 0.3 * rng.standard_normal(2)
    return {"u": u, "y": y}


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("state_space", {}),
        ("state_space", {"sampler": "gibbs", "draws": 600}),
        ("bilinear", {"sampler": "gibbs", "draws": 600}),
    ],
)
def test_a_free_basis_is_summarised_by_what_does_not_depend_on_it(local, kind, method):
    columns = second_order(np.random.default_rng(6), 400, 0.2 * (kind == "bilinear"))
    model = {"type": kind, "order": 2}
    point, result = fit(local, columns, model), sample(local, columns, model, **method)
    for name in ("pole[0].real", "pole[0].imag", "gain[y,u]"):
        drawn, asymptotic = result.derived[name], point.derived[name]
        assert abs(drawn.value - asymptotic.value) < 0.6 * asymptotic.std
        assert drawn.std == pytest.approx(asymptotic.std, rel=0.3)
    assert result.parameters["A[0,1]"].std is None and result.parameters["offset"].std > 0
    assert method or (result.converged and not codes(result))
    # The values are one model, which fits nearly as well as the best.
    again = fit(local, columns, {"type": "fitted", "job": local.last_job}, type="filter")
    assert again.log_likelihood > point.log_likelihood - 10


def test_gibbs_keeps_fixed_entries_bounds_and_a_fixed_initial_state(local):
    rng = np.random.default_rng(7)
    columns = second_order(rng, 40) | {"z": rng.standard_normal(40)}
    columns["z"][10:15] = np.nan
    fixed = {"A": [[0.7, 0.4], [-0.4, 0.7]], "C": [[1, 0], [0, 0]], "S": 0, "x0[0]": 0.5}
    block = {name: {"value": value, "fixed": True} for name, value in fixed.items()}
    block |= {
        "A[0,0]": {"fixed": False, "min": 0.65},
        "Q": {"value": [[0.1, 0], [0, 0.1]], "fixed": True},
    }
    block |= {"Q[0,0]": {"fixed": False, "prior": "inv_gamma(3, 0.3)"}}
    model = {"type": "state_space", "order": 2, "parameters": block}
    exact = sample(local, columns, model, ("y", "z"), sampler="nuts")
    gibbs = sample(local, columns, model, ("y", "z"), sampler="gibbs", draws=1500)
    assert_agree(exact.parameters, gibbs.parameters)
    assert draws_of(local)["A[0,0]"].min() > 0.65 and gibbs.parameters["A[0,1]"].fixed


def test_gibbs_refuses_what_it_could_never_move(local):
    block = {name: {"value": 0, "fixed": True} for name in "QS"}
    model = {"type": "state_space", "order": 2, "parameters": block}
    with pytest.raises(SpecError, match="singular"):
        sample(local, second_order(np.random.default_rng(8), 100), model, sampler="gibbs")


@pytest.mark.parametrize("seed", range(6))
def test_a_posterior_in_a_free_basis_is_one_model_whichever_draw_is_best(local, seed):
    columns = second_order(np.random.default_rng(9), 200)
    columns["z"] = columns["y"] + 0.2 * np.random.default_rng(10).standard_normal(200)
    result = sample(
        local, columns, {"type": "state_space", "order": 2}, ("y", "z"), seed, draws=100
    )
    fitted = {"type": "fitted", "job": local.last_job}
    again = fit(local, columns, fitted, ("y", "z"), type="filter")
    assert again.log_likelihood == pytest.approx(result.log_likelihood, abs=5)
