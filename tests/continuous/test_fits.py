"""Fits in continuous time, with whatever the model leaves open chosen from the data."""

import numpy as np
import pytest
from scipy import signal
from scipy.optimize import least_squares

from core.local import Local
from tests.continuous.plants import (
    RAO_GARNIER,
    WHITE,
    assert_near,
    data,
    lagged,
    random_step_test,
    rao_garnier,
    response,
    switching,
)

PROCESS = {"type": "process"}
STATE_SPACE = {"type": "state_space", "continuous": True}


def test_the_estimate_and_its_errors_are_those_of_least_squares_on_the_closed_form(local):
    t = np.arange(400.0)
    u = 1.0 * (t >= 30)
    y = 5 + lagged(t, u, 2, [40, 12], 7.3) + 0.01 * np.random.default_rng(0).normal(size=400)
    result = local.run({"data": data(local, {"u": u, "y": y}), "model": PROCESS | {"lags": 2}})
    peer = least_squares(lambda p: p[4] + lagged(t, u, p[0], p[1:3], p[3]) - y, [2, 40, 12, 7, 5])
    stds = np.sqrt(np.linalg.inv(peer.jac.T @ peer.jac).diagonal() * 2 * peer.cost / 395)
    for name, value, std in zip(("gain", "tau1", "tau2", "dead_time"), peer.x, stds, strict=False):
        assert result.parameters[name].value == pytest.approx(value, abs=0.02 * std)
        assert result.parameters[name].std == pytest.approx(std, rel=0.05)
    assert result.model.initial_state == "steady" and result.verdict.level == "good"


@pytest.mark.parametrize("noise", ["white", "coloured", "drifting"])
def test_the_noise_is_recognised(local, noise):
    rng, t = np.random.default_rng(1), np.arange(1500.0)
    u, (e, w) = switching(rng, 1500, 40), 0.05 * rng.normal(size=(2, 1500))
    slow = {"white": 0, "coloured": signal.lfilter([1], [1, -0.8], w), "drifting": w.cumsum() / 3}
    y = lagged(t, u, 2, [20], 4.4) + e + slow[noise]
    y[rng.random(1500) < 0.1] = np.nan
    columns = {"u": u[300:], "y": y[300:]}
    result = local.run({"data": data(local, columns), "model": PROCESS | {"lags": 1}})
    chosen = result.model.coloured_noise, result.model.integrate_noise
    assert chosen == (noise == "coloured", noise == "drifting") and result.verdict.level == "good"
    assert_near(result, {"gain": 2, "tau1": 20, "dead_time": 4.4})


@pytest.mark.parametrize(
    ("top", "bottom", "truth"),
    [
        ([2], [25, 2, 1], {"gain": 2, "omega": 0.2, "zeta": 0.2}),
        ([-30, 2], [160, 28, 1], {"gain": 2, "tau1": 20, "tau2": 8, "tau_zero": -15}),
    ],
)
def test_a_resonance_and_an_inverse_response_are_chosen(local, top, bottom, truth):
    rng, t = np.random.default_rng(2), np.arange(700.0)
    u = switching(rng, 700, 25)
    y = response(t, u, top, bottom, 6.5) + 0.05 * rng.normal(size=700)
    result = local.run({"data": data(local, {"u": u[150:], "y": y[150:]}), "model": PROCESS})
    assert result.model.lags == 2
    assert_near(result, truth | {"dead_time": 6.5})


def test_an_integrator_finds_the_input_that_holds_it(local):
    rng, t = np.random.default_rng(3), np.arange(600.0)
    u = 40 + switching(rng, 600, 30)
    fine = signal.lsim(
        ([0.1], [6, 1, 0]), np.repeat(u - 40.2, 4), np.arange(2400) / 4, interp=False
    )
    y = np.interp(t - 3.25, fine[0], fine[1]) + 0.03 * rng.normal(size=600)
    model = PROCESS | {"integrator": True, "lags": 1}
    result = local.run({"data": data(local, {"u": u[100:], "y": y[100:]}), "model": model})
    assert_near(result, {"gain": 0.1, "tau1": 6, "dead_time": 3.25, "input_offset": 40.2})
    assert result.verdict.level == "good"


def test_equal_lags_and_no_dead_time_have_finite_intervals(local):
    t, rng = np.arange(300.0), np.random.default_rng(4)
    y = response(t, 1.0 * (t >= 20), [1], [400, 39, 1]) + 0.01 * rng.normal(size=300)
    columns = {"u": 1.0 * (t >= 20), "y": y}
    result = local.run({"data": data(local, columns), "model": PROCESS | {"lags": 2}})
    first, second = (result.parameters[name] for name in ("tau1", "tau2"))
    assert first.value == pytest.approx(second.value, rel=0.01) and first.value >= second.value
    assert 0.3 < first.std < 5 and result.verdict.level == "good"


def test_experiments_have_their_own_times_rests_and_levels(local):
    rng, parts = np.random.default_rng(5), []
    for before, after, level in ((10, 15, 3), (30, 22, 44)):
        t = np.r_[0, rng.uniform(0.2, 3, 150).cumsum()]
        u = np.full(151, float(after))
        y = level + lagged(t, u, 2, [30], 8.2, before) + 0.1 * rng.normal(size=151)
        parts.append(data(local, {"t": t, "u": u, "y": y}, inputs_before={"u": before}))
    result = local.run({"data": parts, "model": PROCESS | {"lags": 1}, "validation": parts[0]})
    assert_near(result, {"gain": 2, "tau1": 30, "dead_time": 8.2, "rest_output[1]": 44})
    assert result.verdict.level == "good" and result.fit.validation["y"].simulation > 93


def two_by_two(rng, rows=900):
    t = 0.5 * np.arange(rows)
    columns, truth = {f"u{j}": switching(rng, rows, 40) for j in range(2)}, {}
    plants = [
        [(12.8, [16.7], 1.1), (-18.9, [21], 3.2)],
        [(6.6, [11, 4], 7.3), (-19.4, [14.4], 2.9)],
    ]
    for i, row in enumerate(plants):
        columns[f"y{i}"] = 0.1 * rng.normal(size=rows)
        for j, (gain, lags, dead_time) in enumerate(row):
            columns[f"y{i}"] += lagged(t, columns[f"u{j}"], gain, lags, dead_time)
            own = {"gain": gain, "tau1": lags[0], "dead_time": dead_time}
            truth |= {f"{name}[y{i},u{j}]": value for name, value in own.items()}
    return {name: column[100:] for name, column in columns.items()}, truth


def test_each_channel_has_its_own_lags_and_dead_time(local):
    columns, truth = two_by_two(np.random.default_rng(6))
    model = PROCESS | {"zero": False, "underdamped": False}
    result = local.run({"data": data(local, columns, 0.5), "model": model})
    assert result.model.lags == {"y0,u0": 1, "y0,u1": 1, "y1,u0": 2, "y1,u1": 1}
    assert_near(result, truth)
    assert result.verdict.level == "good"


@pytest.mark.parametrize("model", [{"type": "transfer_function"}, STATE_SPACE])
def test_rao_and_garniers_system_is_found_with_its_orders(local, model):
    u, clean = (signal[:2500] for signal in rao_garnier())
    y = clean + clean.std() / np.sqrt(10) * np.random.default_rng(7).normal(size=2500)
    result = local.run({"data": data(local, {"u": u, "y": y}, 0.01), "model": model})
    poles = np.sort_complex([complex(*pole) for pole in result.continuous.poles])
    assert poles == pytest.approx(np.sort_complex(np.roots([1, 5, 408, 416, 1600])), rel=0.02)
    if model["type"] == "transfer_function":
        assert result.model.zeros == 1
        assert_near(result, RAO_GARNIER)


def spring(rng):
    t = np.r_[0, rng.uniform(0.05, 0.4, 399).cumsum()]
    u = switching(rng, 400, 9)
    signals = {f"y{k}": response(t, u, [3, 0][: k + 1], [1, 0.5, 4]) for k in range(2)}
    return {"t": t, "u": u} | {name: y + 0.05 * rng.normal(size=400) for name, y in signals.items()}


def test_a_structured_state_space_model_needs_no_starting_values(local):
    parameters = {"C": {"value": [[1, 0], [0, 1]], "fixed": True}}
    parameters |= {
        n: {"value": v, "fixed": True} for n, v in {"A[0,0]": 0, "A[0,1]": 1, "B[0,0]": 0}.items()
    }
    model = STATE_SPACE | {"order": 2, "parameters": parameters}
    result = local.run({"data": data(local, spring(np.random.default_rng(8))), "model": model})
    assert_near(result, {"A[1,0]": -4, "A[1,1]": -0.5, "B[1,0]": 3})


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_the_posterior_agrees_with_the_estimate(local, sampler):
    rng, t = np.random.default_rng(9), np.arange(300.0)
    u, noise = switching(rng, 300, 20), signal.lfilter([1, -0.4], [1, -0.8], rng.normal(size=300))
    columns = {"u": u, "y": lagged(t, u, 2, [10], 3.5) + 0.05 * noise}
    model = PROCESS | {"lags": 1, "initial_state": "steady", "integrate_noise": False}
    job = {"data": data(local, columns), "model": model | {"coloured_noise": True}}
    point = local.run(job)
    drawn = local.run(
        job | {"method": {"type": "mcmc", "sampler": sampler, "chains": 2, "draws": 400}}
    )
    for name in ("gain", "tau1"):
        own, other = drawn.parameters[name], point.parameters[name]
        assert abs(own.value - other.value) < 0.7 * other.std < 0.9 * own.std < 2 * other.std


def test_a_free_basis_is_sampled_for_what_does_not_depend_on_it(local):
    columns = spring(np.random.default_rng(10))
    del columns["y1"]
    job = {"data": data(local, columns), "model": STATE_SPACE | WHITE | {"order": 2}}
    point, drawn = local.run(job), local.run(job | {"method": {"type": "mcmc", "chains": 2}})
    own, other = (result.derived["gain[y0,u]"] for result in (drawn, point))
    assert drawn.converged and own.value == pytest.approx(other.value, abs=0.3 * other.std)
    assert own.std == pytest.approx(other.std, rel=0.2)


def test_units_change_nothing(local):
    columns, _ = random_step_test(np.random.default_rng(11), "drifting")
    moved = {"u": 1e5 * (columns["u"] + 20), "y": 1e-7 * (columns["y"] - 300)}
    one, other = (
        local.run({"data": data(local, own, step), "model": PROCESS | {"lags": 2}})
        for own, step in ((columns, 1.0), (moved, 1e-4))
    )
    assert other.log_likelihood + 500 * np.log(1e-7) == pytest.approx(one.log_likelihood, abs=0.01)
    for name, unit in (("gain", 1e-12), ("tau1", 1e-4), ("dead_time", 1e-4)):
        assert other.parameters[name].std / unit == pytest.approx(
            one.parameters[name].std, rel=0.03
        )


def test_a_resumed_search_equals_an_unbroken_one():
    columns, _ = random_step_test(np.random.default_rng(12))
    runs = [
        local.run({"data": data(local, columns), "model": PROCESS | {"lags": 2}})
        for local in (Local(), Local(resume=True))
    ]
    assert len({run.model_dump_json(exclude={"timing"}) for run in runs}) == 1


def test_auto_prefers_a_process_model_and_takes_uneven_times(local):
    rng = np.random.default_rng(13)
    for t in (np.arange(400.0), np.r_[0, rng.exponential(1, 399).cumsum()]):
        u = switching(rng, 400, 40)
        y = lagged(t, u, 2, [15], 3.6) + 0.05 * rng.normal(size=400)
        y[200] += 5
        result = local.run({"data": data(local, {"t": t, "u": u, "y": y})})
        assert result.model.type == "process" and result.search[0].model == result.model
        assert {"model_chosen", "outliers_set_aside"} <= {note.code for note in result.notes}
        assert_near(result, {"gain": 2, "tau1": 15, "dead_time": 3.6})


def test_over_http_the_tclab_step_as_saved_has_its_textbook_model(service, records):
    dataset = service.upload_file(records / "log_tclab_step_pandas_index.csv")
    part = {"dataset": dataset, "inputs": ["Q1"], "outputs": ["T1"]}
    result = service.run({"data": part, "model": PROCESS | {"lags": 1}})
    found = [result["parameters"][name]["value"] for name in ("gain", "tau1", "dead_time")]
    assert found == pytest.approx([0.69, 146, 19], rel=0.05)


def test_clean_data_give_the_simplest_model_exactly(local):
    t = np.arange(200.0)
    columns = {"u": 1.0 * (t >= 20), "y": lagged(t, 1.0 * (t >= 20), 2, [25], 6.4)}
    for model in (PROCESS, {"type": "auto"}):
        result = local.run({"data": data(local, columns), "model": model})
        assert result.model.lags == 1 and not result.model.integrate_noise
        assert result.parameters["dead_time"].value == pytest.approx(6.4)


def test_needless_poles_of_a_transfer_function_are_told(local):
    rng, t = np.random.default_rng(14), np.arange(300.0)
    u = switching(rng, 300, 20)
    job = {"data": data(local, {"u": u, "y": lagged(t, u, 2, [9], 0) + 0.1 * rng.normal(size=300)})}
    for poles in (1, 3):
        model = {"type": "transfer_function", "poles": poles, "zeros": poles - 1}
        codes = [warning.code for warning in local.run(job | {"model": model}).warnings]
        assert ("pole_zero_cancellation" in codes) == (poles == 3)


def test_a_drift_is_not_taken_for_a_disturbance_that_a_step_hides(local):
    rng, drifting = np.random.default_rng(15), 0
    for _ in range(8):
        columns, truth = random_step_test(rng, "drifting")
        model = PROCESS | {"lags": 1 + ("tau2" in truth), "initial_state": "steady"}
        drifting += local.run({"data": data(local, columns), "model": model}).model.integrate_noise
    assert drifting >= 6


def test_auto_at_uneven_times_goes_beyond_a_process_model(local):
    rng = np.random.default_rng(16)
    t, u = np.r_[0, rng.uniform(0.3, 1.7, 299).cumsum()], switching(rng, 300, 6)
    bottom = np.convolve([25, 2, 1], [2, 0.3, 1])
    y = response(t, u, [2], bottom) + 0.03 * rng.normal(size=300)
    result = local.run({"data": data(local, {"t": t, "u": u, "y": y})})
    assert (result.model.type, result.model.poles) == ("transfer_function", 4)
    assert_near(result, {"gain[y,u]": 2})
