"""EM and PE reach the maximum, keep to constraints, and resume exactly."""

import control
import numpy as np
import pytest
from scipy.optimize import minimize
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from core.errors import EstimationError, SpecError
from core.local import Local
from tests.plants import codes, poles
from tests.state_space.systems import (
    fixed,
    job,
    matrix,
    never_falls,
    random_system,
    record,
    respond,
    run,
    upload,
    values_of,
)

METHODS = {
    "em": {"kind": "em"},
    "pe": {"kind": "pe"},
    "huber": {"kind": "pe", "loss": "huber"},
    "simulation": {"kind": "pe", "focus": "simulation"},
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
DIAGONAL = {"value": [[1, 0], [0, 1]], "fixed": [[False, True], [True, False]]}


@pytest.fixture(scope="module")
def plant():
    rng = np.random.default_rng(7)
    system = random_system(rng, 3, 2, 2)
    return system, *record(rng, system, 600)


def statsmodels_smoother(u, y, A, B, C, Q, R, covariance):
    model = KalmanSmoother(len(C), len(A), len(A), tolerance=0)
    model.bind(y.copy())
    model["design"], model["obs_cov"], model["transition"] = C, R, A
    model["selection"], model["state_cov"], model["state_intercept"] = np.eye(len(A)), Q, B @ u.T
    model.initialize_known(np.zeros(len(A)), covariance)
    return model.smooth()


def test_an_iteration_is_the_textbooks(local, plant):
    s, u, y = plant
    start = {"A": 0.8 * s.A, "B": s.B, "C": s.C, "Q": 2 * s.Q, "R": 3 * s.R}
    model = {"offset": False, "feedthrough": True, "initial_state": {"covariance": 1}}
    model["parameters"] = {name: value.tolist() for name, value in start.items()}
    result = run(local, u, y, model, "em", accelerate=False, max_iterations=1)

    # A last row with no outputs gives the state that follows the record.
    longer = np.vstack([u, u[:1]]), np.vstack([y, [np.nan, np.nan]])
    peer = statsmodels_smoother(*longer, *start.values(), np.eye(3))
    x, V = peer.smoothed_state.T, peer.smoothed_state_cov
    both = np.hstack([x[1:], y, x[:-1], u])
    moments, lagged = both.T @ both, peer.smoothed_state_autocov[:, :, :-1].sum(axis=2)
    moments[:3, :3] += V[:, :, 1:].sum(axis=2)
    moments[5:8, 5:8] += V[:, :, :-1].sum(axis=2)
    moments[:3, 5:8] += lagged
    gamma = moments[:5, 5:] @ np.linalg.inv(moments[5:, 5:])
    noise = (moments[:5, :5] - gamma @ moments[:5, 5:].T) / len(y)
    expected = {"A": gamma[:3, :3], "B": gamma[:3, 3:], "C": gamma[3:, :3], "D": gamma[3:, 3:]}
    expected |= {"Q": noise[:3, :3], "S": noise[:3, 3:], "R": noise[3:, 3:]}
    for name, value in expected.items():
        np.testing.assert_allclose(matrix(result, name, value.shape), value, atol=1e-8)
    assert not result.converged and "not_converged" in codes(result)


@pytest.mark.parametrize("kind", ["em", "pe"])
def test_maximum_and_errors_of_a_structured_model_are_scipys(local, kind):
    rng = np.random.default_rng(1)
    s = random_system(rng, 1, 1, 1, noise=1.0)
    s.A, s.C, s.S = np.array([[0.8]]), np.eye(1), 0 * s.S
    u, y = record(rng, s, 400)
    y[100:130] = np.nan
    model = {"order": 1, "offset": False, "initial_state": {"covariance": 4}}
    result = run(local, u, y, model | {"parameters": {"C": fixed(1), "S": fixed(0)}}, kind)

    def cost(values):
        a, b, q, r = np.reshape(values, (4, 1, 1))
        return -statsmodels_smoother(u, y, a, b, s.C, q, r, 4 * np.eye(1)).llf

    truth, limits = np.ravel([s.A, s.B, s.Q, s.R]), [(None, None)] * 2 + [(1e-3, None)] * 2
    best, steps = minimize(cost, truth, bounds=limits, tol=1e-13), 1e-4 * np.eye(4)
    hessian = [
        [
            cost(best.x + i + j)
            - cost(best.x + i - j)
            - cost(best.x - i + j)
            + cost(best.x - i - j)
            for j in steps
        ]
        for i in steps
    ]
    found = [result.parameters[f"{name}[0,0]"] for name in "ABQR"]
    assert result.converged and result.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert [summary.value for summary in found] == pytest.approx(best.x, rel=2e-3)
    std = np.sqrt(np.linalg.inv(np.array(hessian) / 4e-8).diagonal())
    # Of 370 values the fit absorbs three, which leaves the variances and their errors too small.
    std *= (370 / 367) ** np.array([0.5, 0.5, 1.5, 1.5])
    assert [summary.std for summary in found] == pytest.approx(std, rel=0.01)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("start", ["estimate", "zero", "diffuse"])
def test_em_and_pe_agree(local, plant, start, outputs):
    _, u, y = plant
    model = {"order": 3, "initial_state": start}
    em, pe = (run(local, u, y[:, :outputs], model, kind) for kind in ("em", "pe"))
    assert em.converged and pe.converged and never_falls(em)
    assert em.log_likelihood == pytest.approx(pe.log_likelihood, abs=1e-3)
    assert em.derived["gain[y0,u1]"].std == pytest.approx(pe.derived["gain[y0,u1]"].std, rel=0.01)
    states = 3 * (start == "estimate")
    assert em.criteria.parameters == 3 * (2 + 2 * outputs) + outputs * (outputs + 3) // 2 + states


def test_a_good_fit_has_no_warning_and_no_error_for_what_the_basis_decides(local, plant):
    system, u, y = plant
    result = run(local, u, y, {"order": 3}, "em")
    assert result.warnings == [] and result.parameters["B[0,0]"].std is None
    expressions = {"entry": "A[0,0]", "trace": "A[0,0] + A[1,1] + A[2,2]"}
    fitted = {"type": "fitted", "job": local.last_job}
    values = local.run(
        {"model": fitted, "method": {"type": "functional", "expressions": expressions}}
    ).values
    assert values["entry"].std is None
    assert abs(values["trace"].value - system.A.trace()) < 4 * values["trace"].std < 0.5


@every_method
def test_fixed_entries_and_a_diagonal_r_stay(local, plant, method):
    _, u, y = plant
    free = run(local, u, y, {"order": 3}, **method)
    parameters = {"A[0,1]": fixed(0.25), "R": DIAGONAL}
    result = run(local, u, y, {"order": 3, "parameters": parameters}, **method)
    assert result.parameters["A[0,1]"].value == 0.25 and result.parameters["A[0,1]"].fixed
    assert result.parameters["R[0,1]"].value == result.parameters["R[1,0]"].value == 0
    # Neither constraint narrows what the outputs can do.
    assert result.converged and np.allclose(result.poles, free.poles, atol=1e-3)
    # A structured noise is fitted by the likelihood, so it may gain on a robust gain's.
    gained = result.log_likelihood - free.log_likelihood
    assert gained > -0.05 and (gained < 0.05 or "loss" in method)


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"focus": "simulation"}])
@pytest.mark.parametrize("seed", range(3))
def test_structured_noise_gives_the_innovations_the_covariance_of_the_errors(local, seed, options):
    rng = np.random.default_rng(seed)
    u, y = record(rng, random_system(rng, 3, 1, 2), 600)
    model = {"order": 3, "parameters": {"R": DIAGONAL, "S": fixed(0)}}
    result = run(local, u, y * [1e3, 1e-2], model, "pe", **options)
    for name, score in result.fit.estimation.items():
        variance = result.derived[f"innovation_covariance[{name},{name}]"].value
        assert variance == pytest.approx(score.prediction_rmse**2, rel=0.1)


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize(
    "parameters",
    [
        {"A[0,1]": fixed(0.25), "R": DIAGONAL, "S": fixed(0)},
        {"A": {"min": -0.4, "max": 0.4}, "R": {"max": 0.02}, "Q[0,0]": {"min": 0.5}},
        {"Q": fixed(np.eye(3)), "R": fixed(0.05 * np.eye(2))},
        {"Q[0,1]": fixed(0.01), "Q[2,2]": fixed(1), "S[1,0]": fixed(0), "C[0,0]": {"min": 5}},
    ],
    ids=["blocks", "bounds", "only S", "scattered"],
)
def test_constrained_em_never_falls(local, plant, parameters, accelerate):
    _, u, y = plant
    limit = {} if accelerate else {"max_iterations": 60}
    model = {"order": 3, "parameters": parameters}
    result = run(local, u, y, model, "em", accelerate=accelerate, **limit)
    assert never_falls(result) and (result.converged if accelerate else result.iterations == 60)
    for name, summary in result.parameters.items():
        limits = parameters.get(name) or parameters.get(name.split("[")[0], {})
        assert limits.get("min", -np.inf) <= summary.value <= limits.get("max", np.inf)


@pytest.mark.parametrize("kind", ["em", "pe"])
def test_noise_started_at_zero_does_not_stay_there(local, plant, kind):
    _, u, y = plant
    usual, zero = (
        run(local, u, y, {"order": 3, "parameters": {"S": fixed(0)} | more}, kind)
        for more in ({}, {"Q": 0})
    )
    assert zero.converged and zero.log_likelihood == pytest.approx(usual.log_likelihood, abs=0.01)


def test_textbook_em_does_not_call_a_standstill_a_maximum(local, plant):
    system, u, y = plant
    parameters = values_of(system) | {"A": (0.5 * system.A).tolist(), "Q": fixed(0), "S": fixed(0)}
    result = run(local, u, y, {"parameters": parameters}, "em", accelerate=False)
    assert not result.converged
    assert (
        run(local, u, y, {"parameters": parameters}, "em").log_likelihood
        > result.log_likelihood + 100
    )


@every_method
def test_several_experiments_share_one_model(local, plant, method):
    system, u, y = plant
    rng = np.random.default_rng(2)
    other = respond(system, u[:150], rng, state=np.array([30.0, -20, 10]))
    spec = job(
        local,
        u,
        y,
        {"order": 3, "parameters": {"C": fixed(system.C), "A": system.A.tolist()}},
        **method,
    )
    result = local.run(spec | {"data": [spec["data"], upload(local, u[:150], other)]})
    assert result.converged
    np.testing.assert_allclose(system.C @ matrix(result, "x0", (2, 3))[1], other[0], atol=1.5)
    np.testing.assert_allclose(
        poles(result), np.sort_complex(np.linalg.eigvals(system.A)), atol=0.03
    )


@pytest.mark.parametrize("kind", ["em", "pe"])
def test_search_finds_the_order(local, plant, kind):
    _, u, y = plant
    result = run(local, u, y, {"order": "auto"}, kind)
    assert result.model.order == 3 and len(result.search) >= 5
    assert [c.score for c in result.search] == sorted(c.score for c in result.search)


@every_method
def test_bilinear_model_simulates_like_the_truth(local, method):
    rng = np.random.default_rng(3)
    system = random_system(rng, 3, 2, 2, bilinear=0.2, noise=0.2)
    (u, y), test = record(rng, system, 800), rng.normal(size=(500, 2))
    spec = job(local, u + 2, y - 1, {"type": "bilinear", "order": 3}, **method)
    result = local.run(spec | {"validation": upload(local, test + 2, respond(system, test) - 1)})
    assert result.converged
    assert all(score.simulation > 93 for score in result.fit.validation.values())


@pytest.mark.parametrize(
    ("model", "method"),
    [
        ({"order": 4}, {"kind": "em"}),
        ({"order": 3}, {"kind": "em", "accelerate": False, "max_iterations": 120}),
        ({"order": 5}, {"kind": "pe", "starts": 2}),
        ({"order": 3, "parameters": {"S": fixed(0)}}, {"kind": "pe", "loss": "huber"}),
        ({"order": 2, "type": "bilinear"}, {"kind": "em", "max_iterations": 50}),
        ({"order": "auto"}, {"kind": "em"}),
    ],
    ids=str,
)
def test_a_resumed_run_is_the_unbroken_one(plant, model, method):
    _, u, y = plant
    whole, resumed = (run(Local(resume), u, y, model, **method) for resume in (False, True))
    assert resumed.model_dump_json(exclude={"timing"}) == whole.model_dump_json(exclude={"timing"})


def test_exported_system_simulates_like_the_service(service, plant):
    _, u, y = plant
    spec = job(service, u + 10, y - 300, {"order": 3, "feedthrough": True}, "em")
    s = service.run(spec)["system"]
    fitted = {"type": "fitted", "job": service.last_job}
    own = service.run(spec | {"model": fitted, "method": {"type": "simulate"}})["outputs"]
    peer = control.forced_response(
        control.ss(*(s[name] for name in "ABCD"), s["sample_time"]),
        inputs=(u + 10 - s["input_offset"]).T,
        initial_state=s["initial_state"],
    )
    expected = peer.outputs + np.array(s["output_offset"])[:, None]
    np.testing.assert_allclose([output["value"] for output in own.values()], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("model", "method", "words"),
    [
        ({"order": 150}, {"kind": "em"}, "Too few rows"),
        ({"order": 2, "parameters": {"A": [[1]]}}, {"kind": "em"}, "shape"),
        ({"order": 2, "initial_state": "diffuse"}, METHODS["huber"], "random initial state"),
        ({"order": 2}, {"kind": "em", "particles": 100}, "exact Kalman"),
        ({"order": 2, "type": "bilinear"}, {"kind": "step_response"}, "depends on the input"),
    ],
)
def test_refusals_name_the_cause(local, plant, model, method, words):
    _, u, y = plant
    with pytest.raises(SpecError, match=words):
        run(local, u[:200], y[:200], model, **method)


@pytest.mark.parametrize("start", ["estimate", "diffuse"])
def test_equal_starting_poles_are_parted(local, plant, start):
    _, u, y = plant
    model = {"order": 2, "initial_state": start}
    usual = run(local, u, y[:, :1], model, "em")
    given = run(local, u, y[:, :1], model | {"parameters": {"A": [[0.5, 0], [0, 0.5]]}}, "em")
    assert (
        given.converged
        and given.fit.estimation["y0"].prediction > 0.9 * usual.fit.estimation["y0"].prediction
    )


def test_a_start_that_hides_an_unstable_state_is_named(local, plant):
    _, u, y = plant
    with pytest.raises(EstimationError, match="unstable state does not show"):
        run(local, u, y, {"parameters": {"A": [[2]], "C": 0}}, "em")
