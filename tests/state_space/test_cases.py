"""Untidy plants and records, of the kinds that users of other tools have reported."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.plants import codes, poles
from tests.state_space.systems import (
    fixed,
    matrix,
    never_falls,
    random_system,
    record,
    respond,
    run,
    values_of,
)

both = pytest.mark.parametrize("kind", ["em", "pe"])


def system_of(A, B, C, q, r):
    A, B, C = (np.array(value, float, ndmin=2) for value in (A, B, C))
    return SimpleNamespace(A=A, B=B, C=C, Q=q * np.eye(len(A)), R=r * np.eye(len(C)))


def near(summary, truth):
    return abs(summary.value - truth) < 4 * summary.std


@both
def test_slow_pole_large_state_and_large_offset(local, kind):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(200, 1))
    y = respond(system_of(0.98, 1, 1, 0, 0.01), u - u.mean(), rng, np.array([50.0])) + 1000
    result = run(local, u, y, {"order": 1, "parameters": {"C": fixed(1)}}, kind)
    for name, truth in {"A[0,0]": 0.98, "x0[0]": 50, "offset": 1000}.items():
        assert near(result.parameters[name], truth) and result.parameters[name].std < 0.1


@both
@pytest.mark.parametrize("family", ["state_space", "bilinear"])
def test_units_and_offsets_change_no_pole(local, kind, family):
    rng = np.random.default_rng(1)
    system = random_system(rng, 2, 2, 2, bilinear=0.1 * (family == "bilinear"))
    system.D = rng.normal(size=(2, 2))
    (u, y), model = record(rng, system, 500), {"type": family, "order": 2, "feedthrough": True}
    plain = run(local, u, y, model, kind)
    scaled = run(local, u * [1e6, 1] + [3e6, -1e4], y * [1e-9, 1e3] + [2e-9, 1e7], model, kind)
    np.testing.assert_allclose(poles(scaled), poles(plain), atol=1e-4)


@both
def test_a_single_sine_gives_a_warning_and_no_tight_interval(local, kind):
    rng = np.random.default_rng(2)
    system, u = random_system(rng, 3, 1, 1), np.sin(0.3 * np.arange(800))[:, None]
    result = run(local, u, respond(system, u, rng), {"order": 3}, kind)
    gain = result.derived["gain[y0,u0]"]
    assert "weak_excitation" in codes(result) and (gain.std is None or gain.std > abs(gain.value))


def closed_loop():
    (e, reference), x, rows = np.random.default_rng(3).normal(size=(2, 1000)), 0.0, []
    for t in range(1000):
        y = x + 0.5 * e[t]
        rows.append([u := reference[t] - 0.5 * y, y])
        x = 1.05 * x + u + 0.25 * e[t]
    return np.hsplit(np.array(rows), 2)


@both
def test_unstable_plant_under_feedback(local, kind):
    result = run(local, *closed_loop(), {"order": 1}, kind)
    A, C, S, R = (result.parameters[f"{name}[0,0]"].value for name in "ACSR")
    assert near(result.derived["pole[0].real"], 1.05) and abs(A - S / R * C) < 1
    assert result.verdict.level == "good" and "closed_loop" in {note.code for note in result.notes}


def test_simulation_focus_says_that_it_cannot_fit_an_unstable_plant(local):
    assert "unstable_plant" in codes(
        run(local, *closed_loop(), {"order": 1}, "pe", focus="simulation")
    )


@both
@pytest.mark.parametrize("outputs", [1, 2])
def test_an_integrator_gives_the_input_that_holds_it_steady(local, kind, outputs):
    rng = np.random.default_rng(4)
    system = system_of([[1, 0.1], [0, 0.7]], [[0], [1]], np.eye(2)[:outputs], 1e-4, 0.01)
    u = rng.normal(size=(1000, 1)) + 0.2
    result = run(local, u + 5, respond(system, u, rng) + 100, {"order": 2}, kind)
    level = result.parameters["offset" if outputs == 1 else "offset[y0]"]
    assert near(result.parameters["input_offset"], 5) and level.fixed and result.converged
    assert "integrates" in result.notes[-1].message and result.fit.estimation["y0"].simulation > 95


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_chain_of_integrators_keeps_its_covariances(local, accelerate):
    rng = np.random.default_rng(5)
    system = system_of(np.eye(3) + 0.1 * np.eye(3, k=1), [[0], [0], [0.01]], [1, 0, 0], 1e-6, 0.01)
    u, model = rng.normal(size=(1000, 1)), {"offset": False, "initial_state": "diffuse"}
    model["parameters"] = {"A": fixed(system.A), "C": fixed(system.C), "S": fixed(0)}
    result = run(
        local, u, respond(system, u, rng), model, "em", accelerate=accelerate, max_iterations=500
    )
    Q = matrix(result, "Q", (3, 3))
    assert (Q == Q.T).all() and np.linalg.eigvalsh(Q)[0] > -1e-12 * Q.trace()
    assert never_falls(result) and near(result.parameters["R[0,0]"], 0.01)


@both
def test_the_other_output_is_used_while_one_is_missing(local, kind):
    rng = np.random.default_rng(6)
    u, y = record(rng, system := random_system(rng, 2, 1, 2), 300)
    y[100:200, 0] = np.nan
    neither = np.where(np.isnan(y[:, :1]), np.nan, y)
    some, none = (run(local, u, z, {"order": 2}, kind) for z in (y, neither))
    for result, z in ((some, y), (none, neither)):
        from_truth = run(local, u, z, {"parameters": values_of(system)}, kind)
        assert result.log_likelihood > from_truth.log_likelihood - 0.01
    assert some.converged and some.criteria.observations == 500
    assert some.derived["gain[y1,u0]"].std < 0.9 * none.derived["gain[y1,u0]"].std


@pytest.mark.parametrize("outputs", [4, 73])
def test_many_outputs_spare_states_and_bad_sensors(local, outputs):
    rng = np.random.default_rng(7)
    u, y = record(rng, random_system(rng, 2, 0, outputs), 300)
    y[:, 1], y[:, 3] = 4.2, y[:, 2]
    model = {"order": 4}
    if outputs > 4:
        model["parameters"] = {
            "S": fixed(0),
            "R": {"value": np.eye(outputs).tolist(), "fixed": (np.eye(outputs) == 0).tolist()},
        }
    result = run(local, u, y, model, "em", max_iterations=500)
    messages = {warning.code: warning.message for warning in result.warnings}
    assert "'y1'" in messages["constant_channel"] and "'y3'" in messages["collinear_channels"]
    assert np.isfinite([summary.value for summary in result.parameters.values()]).all()
    assert never_falls(result)


@both
def test_constant_and_collinear_inputs_are_named_and_change_nothing(local, kind):
    rng = np.random.default_rng(8)
    u, y = record(rng, random_system(rng, 2, 1, 1), 400)
    plain, padded = (run(local, z, y, {"order": 2}, kind) for z in (u, u * [1, 2, 0] + 1))
    assert {"constant_channel", "collinear_channels"} <= codes(padded)
    assert padded.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3)
    assert padded.derived["gain[y0,u0]"].std is None


@both
def test_an_outlier_is_named(local, kind):
    rng = np.random.default_rng(9)
    u, y = record(rng, random_system(rng, 2, 1, 1), 2000)
    y[700] += 50 * y.std()
    result = run(local, u, y, {"order": 2}, kind)
    assert any(w.code == "outlier" and "row 700" in w.message for w in result.warnings)


@both
def test_noise_free_data_give_the_exact_poles(local, kind):
    rng = np.random.default_rng(10)
    system, u = random_system(rng, 3, 1, 2), rng.normal(size=(300, 1))
    result = run(local, u, respond(system, u), {"order": 3}, kind)
    np.testing.assert_allclose(
        poles(result), np.sort_complex(np.linalg.eigvals(system.A)), atol=1e-7
    )
    assert result.converged


@both
def test_spare_states_converge_and_are_pointed_out(local, kind):
    rng = np.random.default_rng(11)
    result = run(local, *record(rng, random_system(rng, 2, 2, 2), 800), {"order": 6}, kind)
    assert result.converged and "pole_zero_cancellation" in codes(result)
