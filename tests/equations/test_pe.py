import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares, minimize
from scipy.signal import lfilter

from core.errors import EstimationError
from core.local import Local
from tests.equations.models import (
    GROWTH,
    equations,
    fixed,
    free,
    growth,
    growth_record,
    job,
    linear,
    run,
)
from tests.plants import codes, stds, values

TIMES = 0.25 * np.arange(160)


def predators(theta):
    a, b, c, x0 = theta

    def rates(t, s):
        return [a * s[0] - b * s[0] * s[1], b * s[0] * s[1] - c * s[1]]

    return solve_ivp(rates, TIMES[[0, -1]], [x0, 1], "DOP853", TIMES, rtol=1e-10, atol=1e-10).y


def test_an_oscillator_is_fitted_from_far_off_as_scipy_does_from_the_truth(local):
    truth = [1.0, 0.5, 0.8, 4.0]
    y = predators(truth) + [[0.1], [0.2]] * np.random.default_rng(0).standard_normal((2, 160))
    y[1, 20:60] = np.nan
    states = {
        "x": {"initial": "x0", "rate": "a*x - meals"},
        "z": {"initial": 1, "rate": "meals - c*z"},
    }
    outputs = {"prey": "normal(x, 0.1)", "hunters": "normal(z, 0.2)"}
    model = equations(
        {"a": 2, "b": 0.2, "c": 1.6, "x0": 3}, states, outputs, define={"meals": "b*x*z"}
    )
    spec = job(local, {"prey": y[0], "hunters": y[1]}, model, "pe", 0.25)
    result, names = local.run(spec), ("a", "b", "c", "x0")
    exact = least_squares(
        lambda p: np.nan_to_num((predators(p) - y) / [[0.1], [0.2]]).ravel(), truth
    )
    spread = np.sqrt(np.linalg.inv(exact.jac.T @ exact.jac).diagonal())
    assert result.converged and not result.warnings
    assert (np.abs(values(result, *names) - exact.x) < 0.02 * spread).all()
    np.testing.assert_allclose(stds(result, *names), spread, rtol=0.25)


def test_an_unstable_plant_is_fitted_from_a_stable_start(local):
    rng, (x, u) = np.random.default_rng(0), np.zeros((2, 1000))
    for t in range(999):
        u[t] = rng.standard_normal() - 0.5 * x[t]
        x[t + 1] = 1.05 * x[t] + 0.02 * np.sin(x[t]) + u[t]
    model = equations(
        {"a": 0.9, "b": 0.5, "g": 0}, {"x": ("0", "a*x + g*sin(x) + b*u")}, {"y": "x"}
    )
    result = run(local, {"u": u, "y": x + 0.01 * rng.standard_normal(1000)}, model, "pe")
    assert (np.abs(values(result, *"abg") - [1.05, 1, 0.02]) < 4 * stds(result, *"abg")).all()
    assert result.parameters["noise_variance"].value == pytest.approx(1e-4, rel=0.2)
    assert result.fit.estimation["y"].prediction > 98
    (note,) = (note for note in result.notes if note.code == "fitted_in_pieces")
    restarts = result.criteria.parameters - 4
    assert f"afresh {restarts} times" in note.message
    # The noise alone has this log-likelihood, give or take 22.
    assert result.log_likelihood == pytest.approx(-500 * np.log(2 * np.pi * np.e * 1e-4), abs=70)


def test_each_experiment_has_its_own_unknown_state_and_validation_settles(local):
    rng = np.random.default_rng(0)

    def part(x0, **more):
        u, x = rng.uniform(0, 2, 120), np.full(120, x0)
        for t in range(119):
            x[t + 1] = x[t] - 0.2 * np.sqrt(x[t]) + 0.3 * u[t]
        dataset = local.upload({"v": u, "level": x + 0.02 * rng.standard_normal(120)})
        return {"dataset": dataset, "inputs": {"u": "v"}, "outputs": ["level"]} | more

    states = {"h": ("normal(1, 10)", "h - w[0]*sqrt(max(h, 0)) + w[1]*u")}
    spec = {
        "data": [part(0.5), part(9.0)],
        "validation": part(5.0, settle=10),
        "model": equations({"w": [0.1, 0.1], "sd": 1}, states, {"y": "normal(h, sd)"}),
        "method": {"type": "pe"},
    }
    result = local.run(spec)
    assert values(result, "w[0]", "w[1]", "sd") == pytest.approx([0.2, 0.3, 0.02], abs=0.003)
    assert result.fit.validation["level"].simulation_rmse < 0.025
    broken = Local(resume=True)
    broken.tables = local.tables
    assert broken.run(spec).parameters == result.parameters


def pendulum(rows=400):
    rng, x = np.random.default_rng(0), np.zeros((rows, 2))
    u = 3 * rng.standard_normal(rows)
    for t in range(rows - 1):
        angle, speed = x[t]
        x[t + 1] = (
            angle + 0.1 * speed,
            0.9 * speed - np.sin(angle) + 0.1 * u[t] + 0.1 * rng.standard_normal(),
        )
    states = {"x": ("0", "x + 0.1*v"), "v": ("0", "normal(a*v - g*sin(x) + 0.1*u, sqrt(q))")}
    model = equations(
        {"a": 0.7, "g": 0.6, "q": 0.1, "r": 0.1}, states, {"y": "normal(sin(x), sqrt(r))"}
    )
    return {"u": u, "y": np.sin(x[:, 0]) + 0.05 * rng.standard_normal(rows)}, model


def test_the_extended_predictor_maximises_a_textbook_filters_likelihood(local):
    columns, model = pendulum()

    def cost(theta):
        a, g, q, r = theta
        m, P, total = np.zeros(2), np.zeros((2, 2)), 0.0
        for u, y in zip(columns["u"], columns["y"], strict=True):
            H = np.array([np.cos(m[0]), 0])
            S, e = H @ P @ H + r, y - np.sin(m[0])
            total += 0.5 * (np.log(2 * np.pi * S) + e * e / S)
            m, P = m + P @ H * e / S, P - np.outer(P @ H, P @ H) / S
            F = np.array([[1, 0.1], [-g * np.cos(m[0]), a]])
            m = np.array([m[0] + 0.1 * m[1], a * m[1] - g * np.sin(m[0]) + 0.1 * u])
            P = F @ P @ F.T + np.diag([0, q])
        return total

    result = run(local, columns, model, "pe")
    theta, spread = values(result, *"agqr"), stds(result, *"agqr")
    assert "extended" in result.algorithm and not result.warnings
    assert result.trace["log_likelihood"][-1] == pytest.approx(-cost(theta))
    better = minimize(lambda z: cost(theta + spread * z), np.zeros(4), options={"maxiter": 2})
    assert cost(theta) - better.fun < 1e-3
    assert (np.abs(theta - [0.9, 1, 0.01, 0.0025]) < 3.5 * spread).all()


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_robust_loss_keeps_the_meaning_of_the_variances(local, loss):
    columns, model = pendulum(2000)
    plain, robust = (run(local, columns, model, "pe", loss=name) for name in ("quadratic", loss))
    spread = stds(plain, *"agqr")
    assert (np.abs(values(robust, *"agqr") - values(plain, *"agqr")) < 2.5 * spread).all()
    np.testing.assert_allclose(
        stds(robust, *"agqr"), spread * (1.05 if loss == "huber" else 1.2), rtol=0.2
    )


def test_the_particle_predictor_serves_where_linearising_fails(local):
    model = growth(a=0.45, b=22, c=7)
    model["parameters"] |= {"d": fixed(0.05), "q": fixed(1), "r": fixed(0.1)}
    record = growth_record(np.random.default_rng(0), 400)
    result = run(local, record, model, "pe", predictor="particle")
    assert "particle predictor" in result.algorithm
    assert (np.abs(values(result, *"abc") - [0.5, 25, 8]) < 3.5 * stds(result, *"abc")).all()
    assert result.parameters["b"].std < 1.5


@pytest.mark.parametrize("seed", [7, 8])
def test_by_default_a_prediction_with_several_modes_is_scored_by_its_density(local, seed):
    record, start = growth_record(np.random.default_rng(seed)), growth(a=0.4, b=30, c=6, d=0.06)
    result = run(local, record, start, "pe", seed=seed)
    truth = run(local, record, growth(), "filter").log_likelihood
    assert result.converged and truth - 1 < result.log_likelihood < truth + 11
    assert (np.abs(values(result, *GROWTH) - [*GROWTH.values()]) < 4 * stds(result, *GROWTH)).all()


def test_a_linear_physical_model_needs_no_particles(local):
    rng, x = np.random.default_rng(0), np.zeros((1500, 2))
    u = np.repeat(rng.choice([0.0, 1.0], 50), 30)
    for t in range(1499):
        room, wall = x[t]
        flow = np.array([0.3 * (wall - room) + 0.8 * u[t], 0.1 * (room - wall) - 0.05 * wall])
        x[t + 1] = x[t] + flow + [0.05, 0] * rng.standard_normal(2)
    truth = {"k1": 0.3, "k2": 0.1, "k3": 0.05, "gain": 0.8, "sq": 0.05, "sr": 0.1}
    starts = {
        n: free(v * (1.3 if i % 2 else 0.7), v / 10, 10 * v)
        for i, (n, v) in enumerate(truth.items())
    }
    states = {
        "room": ("0", "normal(room + k1*(wall - room) + gain*u, sq)"),
        "wall": ("0", "wall + k2*(room - wall) - k3*wall"),
    }
    model = equations(starts, states, {"y": "normal(room, sr)"})
    columns = {"u": u, "y": x[:, 0] + 0.1 * rng.standard_normal(1500)}
    results = [run(local, columns, model, *how) for how in (["pe"], ["em"])]
    results.append(run(local, columns, model, "pe", predictor="extended"))
    for result in results:
        assert "particle" not in result.algorithm and result.converged and not codes(result)
        assert result.log_likelihood == pytest.approx(results[0].log_likelihood, abs=0.01)
        assert (
            np.abs(values(result, *truth) - list(truth.values())) < 3.5 * stds(result, *truth)
        ).all()


def test_discrete_and_continuous_states_mix(local):
    states = {
        "x": {"initial": 0, "rate": "z + 2*t"},
        "z": {"initial": 1, "next": "z + x + ramp(k)"},
    }
    tables = {"ramp": {"x": [0, 10], "y": [0, 5]}}
    model = equations({}, states, {"y": "x", "w": "z"}, tables=tables, substeps=3)
    result = run(local, {"u": np.zeros(4)}, model, "simulate", 2.0)
    assert result.outputs["y"].value == pytest.approx([0, 6, 21, 58])
    assert result.outputs["w"].value == pytest.approx([1, 1.5, 8.5, 31])


def test_a_stiff_model_gets_the_substeps_it_needs(local):
    model = equations({"a": 40}, {"x": {"initial": 1, "rate": "a*(u - x)"}}, {"y": "x"})
    u = np.random.default_rng(0).standard_normal(30)
    assert run(local, {"u": u}, model, "simulate").outputs["y"].value[1:] == pytest.approx(
        u[:-1], abs=1e-4
    )


@pytest.mark.parametrize(
    ("method", "options"), [("simulate", {}), ("predict", {}), ("predict", {"horizon": 3})]
)
def test_forecasts_by_particles_are_those_of_kalman(local, method, options):
    columns, model = linear("delay")
    if method == "simulate":
        del columns["y"]
    exact = run(local, columns, model, method, **options).outputs["y"]
    model["outputs"]["y"] = "student_t(1e6, x + 0.5*z, s)"
    ours = run(local, columns, model, method, **options).outputs["y"]
    assert ours.value == pytest.approx(exact.value, abs=0.1)
    assert ours.std == pytest.approx(exact.std, rel=0.05)


def test_a_fit_carries_its_uncertainty_into_particle_predictions(local):
    columns = growth_record(np.random.default_rng(4), 200)
    spec = job(local, columns, growth(), "em", tolerance=0.5)
    local.run(spec)
    fitted = {"type": "fitted", "job": local.last_job}
    band = local.run(spec | {"model": fitted, "method": {"type": "predict"}}).outputs["y"]
    assert np.mean((band.lower < columns["y"]) & (columns["y"] < band.upper)) > 0.88
    assert 0 < np.median(np.divide(band.model_std, band.std)) < 0.4


@pytest.mark.parametrize("method", ["pe", "simulate", "filter"])
@pytest.mark.parametrize(
    ("moved", "seen", "words"),
    [("sqrt(a*x) - 1", "x", "states.x.next: At row 3"), ("x - a", "log(x)", "outputs.y: At row 2")],
)
def test_an_undefined_value_is_named_with_its_row_and_equation(local, method, moved, seen, words):
    # Within these bounds no other start does better.
    model = equations({"a": free(1, 0.9, 1.1)}, {"x": ("1.5", moved)}, {"y": f"normal({seen}, 1)"})
    columns = {"u": np.arange(12.0)} if method == "simulate" else {"y": np.arange(12.0)}
    with pytest.raises(EstimationError, match=words):
        run(local, columns, model, method)


def test_a_start_at_the_edge_of_a_root_does_not_stop_the_search(local):
    rng, x = np.random.default_rng(0), np.zeros(100)
    u = rng.uniform(0, 3, 100)
    for t in range(99):
        x[t + 1] = np.sqrt(0.1 * x[t]) + u[t]
    model = equations({"a": 4}, {"x": ("0", "sqrt(a*x) + u")}, {"y": "x"})
    result = run(local, {"u": u, "y": x + 0.05 * rng.standard_normal(100)}, model, "pe")
    assert result.parameters["a"].value == pytest.approx(0.1, abs=0.01) and not result.warnings


def test_a_hidden_state_that_overflows_in_the_next_piece_does_not_stop_the_search(local):
    y = predators([1.0, 0.5, 0.8, 4.0])[0] + 0.1 * np.random.default_rng(0).standard_normal(160)
    states = {
        "x": {"initial": "x0", "rate": "a*x - b*x*z"},
        "z": {"initial": 1, "rate": "b*x*z - c*z"},
    }
    model = equations({"a": 0.74, "b": 2.56, "c": 1.34, "x0": 4.45}, states, {"y": "x"}, substeps=4)
    result = run(local, {"y": y}, model, "pe", 0.25)
    assert values(result, "a", "b", "c", "x0") == pytest.approx([1.0, 0.5, 0.8, 4.0], rel=0.05)


@pytest.mark.parametrize("pole", [0.5, 0.999])
def test_the_first_state_is_that_of_least_squares_however_long_it_is_remembered(local, pole):
    rng, fading = np.random.default_rng(0), pole ** np.arange(5000)
    y = 3 * fading + 0.1 * rng.standard_normal(5000)
    model = equations({"a": pole}, {"x": ("0", "a*x")}, {"y": "normal(x, 0.1)"})
    spec = job(local, {"y": np.append(y, 0)}, model, "simulate")
    spec["data"]["settle"] = len(y)
    first = local.run(spec).outputs["y"].value[0]
    assert first == pytest.approx(y @ fading / (fading @ fading), rel=1e-6)


@pytest.mark.parametrize("first", [0.02, 0.4])
def test_the_limits_of_two_noises_follow_the_profile_likelihood(local, first):
    """From a known state, a small first error gives the likelihood a peak at next to no `r`."""
    rows, rng = 60, np.random.default_rng(1)
    y = lfilter([0, 0.5], [1, -0.8], rng.standard_normal(rows)) + 0.3 * rng.standard_normal(rows)
    y[0] = first
    model = equations(
        {"q": free(1.0), "r": free(first**2)},
        {"x": ("0", "normal(0.8*x, sqrt(q))")},
        {"y": "normal(x, sqrt(r))"},
    )
    result = run(local, {"y": y}, model, "pe")
    paths = lfilter([0, 1], [1, -0.8], np.eye(rows), axis=0)
    powers, turn = np.linalg.eigh(paths @ paths.T)
    q, r = np.meshgrid(np.linspace(0.01, 1, 200), np.linspace(0.001, 0.6, 200))
    variances = q[..., None] * powers + r[..., None]
    exact = -0.5 * (np.log(2 * np.pi * variances) + (y @ turn) ** 2 / variances).sum(axis=-1)
    accepted = exact > result.log_likelihood - 1.92
    assert result.parameters["r"].interval[1] == pytest.approx(r[accepted].max(), rel=0.2)
    assert result.parameters["q"].interval[0] < 1.2 * q[accepted & (r == r[accepted].max())].mean()
