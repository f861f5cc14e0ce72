"""Jobs that are data alone, and orders that are left to the same search."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

from core.errors import SpecError
from core.jobs.run import Run
from core.local import Local
from core.methods.selection.screening import outliers
from core.schema.job import JobSpec
from tests import situations
from tests.plants import fit

AUTO = {"type": "auto"}


def notes(result):
    return {note.code for note in result.notes}


def gain(result, output="y", source="u"):
    return result.derived[f"gain[{output},{source}]"]


def rows_late(result):
    """Return the rows until a step first shows, whichever family was chosen."""
    if result.continuous is None:
        return result.model.nk
    return 1 + round(result.continuous.dead_times[0][0])


def switching(rng, rows, hold):
    return np.repeat(rng.choice([-1.0, 1.0], rows // hold + 1), hold)[:rows]


@pytest.mark.parametrize("make", situations.TUNED)
def test_the_gains_are_found_or_the_verdict_says_not(local, make):
    made = make(rng := np.random.default_rng(0))
    result = json.loads(local.run(situations.job(local, rng, made)).to_json())
    accurate, _, _, misled = situations.judged(result, made)
    assert not misled and (accurate or not made.answerable)


def test_over_http_a_job_may_be_data_alone_and_its_model_can_be_used(service):
    made = situations.step(rng := np.random.default_rng(1))
    job = service.submit(situations.job(service, rng, made))
    result = service.result(job)
    assert situations.judged(result, made)[0] and result["verdict"]["level"] == "good"
    assert result["model"]["initial_state"] == "steady"
    assert result["search"][0]["model"] == result["model"]
    assert "start at rest" in result["notes"][0]["message"]
    spec = {"model": {"type": "fitted", "job": job}, "method": {"type": "step_response"}}
    response = service.run(spec)["step_response"]["channels"]["y0"]["u0"]["value"]
    assert response[-1] == pytest.approx(made.gains[0][0], rel=0.05)


def test_a_resumed_search_equals_an_unbroken_one():
    made = situations.running(np.random.default_rng(2), rows=150)
    made.y[70] += 30 * made.y.std()
    runs = [
        local.run(situations.job(local, np.random.default_rng(0), made))
        for local in (Local(), Local(resume=True))
    ]
    unbroken, resumed = (run.model_dump_json(exclude={"timing"}) for run in runs)
    assert unbroken == resumed


def test_validation_rows_play_no_part_in_the_choice(local):
    made, found = situations.running(np.random.default_rng(3), rows=600), []
    for last in (made.y[400:], -made.y[400:]):
        dataset = local.upload({"u": made.u, "y": np.r_[made.y[:400], last]})
        part = {"dataset": dataset, "inputs": ["u"], "outputs": ["y"]}
        parts = {"data": part | {"rows": [0, 400]}, "validation": part | {"rows": [400, 600]}}
        found.append(local.run(parts))
    assert found[0].parameters == found[1].parameters
    assert [result.verdict.level for result in found] == ["good", "unusable"]


def test_wood_and_berrys_column_has_its_four_gains_and_dead_times(local):
    rng, step = np.random.default_rng(0), 0.25
    gains, lags = [[12.8, -18.9], [6.6, -19.4]], [[16.7, 21], [10.9, 14.4]]
    dead = [[1, 3], [7, 3]]
    columns = {f"u{j}": switching(rng, 2000, 40) for j in range(2)}
    for i in range(2):
        y = 0.2 * rng.standard_normal(2000)
        for j in range(2):
            pole, delay = np.exp(-step / lags[i][j]), np.zeros(int(dead[i][j] / step) + 1)
            y += lfilter([*delay, gains[i][j] * (1 - pole)], [1, -pole], columns[f"u{j}"])
        columns[f"y{i}"] = y
    result = fit(local, columns, AUTO, outputs=("y0", "y1"))
    for i, j in np.ndindex(2, 2):
        assert gain(result, f"y{i}", f"u{j}").value == pytest.approx(gains[i][j], rel=0.01)
        assert abs(result.parameters[f"dead_time[y{i},u{j}]"].value - dead[i][j] / step) <= 1


def test_a_named_model_finds_a_steps_dead_time(local):
    pole, u = np.exp(-1 / 40), 1.0 * (np.arange(300) >= 30)
    y = 10 + lfilter([0] * 13 + [2 * (1 - pole)], [1, -pole], u)
    y += 0.03 * np.random.default_rng(2).standard_normal(300)
    result = fit(local, {"u": u, "y": y}, {"type": "oe", "nb": 1, "nf": 1, "nk": "auto"})
    assert abs(result.model.nk - 13) <= 1 and gain(result).value == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("model", [AUTO, {"type": "armax", "nk": "auto"}])
def test_dropouts_do_not_decide_the_structure(local, model):
    u = switching(rng := np.random.default_rng(1), 600, 30)
    y = 20 + lfilter([0, 0.1], [1, -0.95], u) + 0.05 * rng.standard_normal(600)
    y[rng.choice(np.arange(20, 600), 5, replace=False)] = 0
    result = fit(local, {"u": u, "y": y}, model, loss="huber")
    assert gain(result).value == pytest.approx(2, rel=0.1)
    assert ("outliers_set_aside" in notes(result)) == (model is AUTO)


def test_one_of_two_outputs_has_feedthrough(local):
    u = switching(rng := np.random.default_rng(0), 300, 5)
    clean = {"y": u + lfilter([0, 0.2], [1, -0.9], u), "z": lfilter([0, 0.2], [1, -0.8], u)}
    columns = {name: y + 0.05 * rng.standard_normal(300) for name, y in clean.items()}
    result = fit(local, columns | {"u": u}, AUTO, outputs=("y", "z"))
    assert [result.model.outputs[name].nk for name in "yz"] == [0, 1]
    assert [gain(result, name).value for name in "yz"] == pytest.approx([3, 1], rel=0.03)


@pytest.mark.parametrize("model", [AUTO, {"type": "armax"}])
def test_a_monthly_series_is_forecast_by_its_season(local, model):
    rng = np.random.default_rng(0)
    clean = 50 + 10 * np.tile(rng.standard_normal(12), 13)
    y = (clean + rng.standard_normal(156))[:144]
    fit(local, {"y": y}, model)
    data = {"dataset": local.upload({"y": np.r_[y, np.full(12, np.nan)]}), "outputs": ["y"]}
    fitted = {"type": "fitted", "job": local.last_job}
    ahead = local.run({"data": data, "model": fitted, "method": {"type": "predict"}})
    assert np.sqrt(np.mean((ahead.outputs["y"].value[-12:] - clean[-12:]) ** 2)) < 2


def test_an_input_that_does_nothing_has_a_gain_of_zero_with_an_interval(local):
    made = situations.running(rng := np.random.default_rng(4))
    result = fit(local, {"u": made.u, "idle": switching(rng, 1000, 25), "y": made.y}, AUTO)
    idle = gain(result, source="idle")
    assert idle.value == 0 and 0 < idle.std < 0.05 * abs(made.gains[0][0])


def test_the_tclab_step_test_has_its_gain(local, records):
    table = np.loadtxt(records / "log_tclab_step_pandas_index.csv", delimiter=",", skiprows=1)
    result = fit(local, {"u": table[:, 6], "y": table[:, 4]}, AUTO)
    assert gain(result).value == pytest.approx(0.69, rel=0.03)


def test_auto_takes_no_parameters_and_is_no_model_to_analyse(local):
    columns = {"u": np.arange(50.0), "y": np.sin(np.arange(50.0))}
    with pytest.raises(SpecError, match="no parameters until"):
        fit(local, columns, AUTO | {"parameters": {"b1": 1}})
    with pytest.raises(SpecError, match="needs a `model` with values"):
        fit(local, columns, AUTO, type="simulate")


def three_outputs(rows=2100):
    u = switching(rng := np.random.default_rng(5), rows, 10)
    poles = {"x": 0.5, "y": 0.7, "z": 0.9}
    columns = {name: lfilter([0, 2 * (1 - pole)], [1, -pole], u) for name, pole in poles.items()}
    return {name: y + 0.1 * rng.standard_normal(rows) for name, y in columns.items()} | {"u": u}


def test_the_outputs_of_a_long_record_are_searched_in_branches(local):
    data = {"dataset": local.upload(three_outputs()), "inputs": ["u"], "outputs": list("xyz")}
    spec = JobSpec.model_validate({"data": data, "seed": 0})
    assert len(Run(spec, local).advance(lambda: False).branches) == 3
    result = local.run({"data": data})
    for name in "xyz":
        alone = local.run({"data": data | {"outputs": [name]}})
        assert gain(result, name).value == pytest.approx(gain(alone, name).value, rel=1e-4)
        assert gain(result, name).std == pytest.approx(gain(alone, name).std, rel=1e-2)


def test_over_http_chains_follow_a_search_that_had_more_branches(service):
    data = {"dataset": service.upload(three_outputs()), "inputs": ["u"], "outputs": list("xyz")}
    result = service.run({"data": data, "method": {"type": "mcmc", "chains": 2}})
    assert result["converged"] and result["sampling"]["chains"] == 2
    gains = [result["derived"][f"gain[{name},u]"]["value"] for name in "xyz"]
    assert gains == pytest.approx([2, 2, 2], rel=0.02)


def test_a_smooth_misfit_is_not_set_aside_as_outliers():
    rows = np.arange(2000)
    residuals = 0.002 * np.random.default_rng(0).standard_normal(2000)
    for centre in (300, 900, 1500):
        residuals += 3 * np.exp(-(((rows - centre) / 6) ** 2))
    residuals[1200] += 1
    assert np.flatnonzero(outliers(residuals, residuals, [slice(0, 2000)])).tolist() == [1200]


def test_a_slight_drift_behind_coloured_noise_is_found(local):
    u = switching(rng := np.random.default_rng(0), 3000, 8)
    noise = lfilter([1], [1, -0.8], 0.05 * rng.standard_normal(3000))
    y = lfilter([0, 0.6], [1, -0.7], u) + noise + 0.008 * rng.standard_normal(3000).cumsum()
    result = fit(local, {"u": u, "y": y}, AUTO)
    assert result.model.integrate_noise and result.verdict.level == "good"
    assert gain(result).value == pytest.approx(2, rel=0.02)


def test_feedthrough_from_a_noisily_measured_input_is_not_taken_for_a_controller(local):
    """The sensor's noise makes the errors foretell the input, as feedback would."""
    rng, rows = np.random.default_rng(0), np.arange(1500)
    true = np.sin(2 * np.pi * rows / 24) + lfilter([0.2], [1, -0.9], rng.standard_normal(1500))
    y = lfilter([1.0, -0.7], [1, -0.8], true) + 0.1 * rng.standard_normal(1500)
    result = fit(local, {"u": true + 0.1 * rng.standard_normal(1500), "y": y}, AUTO)
    assert result.model.nk == 0 and gain(result).value == pytest.approx(1.5, rel=0.05)


def test_an_unstable_plant_in_a_loop_is_not_traded_for_one_that_simulates(local):
    rng = np.random.default_rng(0)
    reference, u, y = switching(rng, 1500, 20), np.zeros(1500), np.zeros(1501)
    for t, load in enumerate(0.1 * rng.standard_normal(1500)):
        u[t] = reference[t] - 0.5 * y[t]
        y[t + 1] = 1.1 * y[t] + u[t] + 0.05 * u[t] ** 2 + load
    result = fit(local, {"u": u, "y": y[:-1]}, AUTO)
    assert np.abs(np.linalg.eigvals(result.system.A)).max() == pytest.approx(1.1, abs=0.03)


def test_settle_rows_that_a_delay_hides_are_no_cause_for_alarm(local):
    u = switching(rng := np.random.default_rng(0), 1500, 25)
    y = lfilter([0] * 40 + [0.1], [1, -0.95], u) + 0.02 * rng.standard_normal(1500)
    part = {"dataset": local.upload({"u": u, "y": y}), "inputs": ["u"], "outputs": ["y"]}
    validation = part | {"rows": [1000, 1500], "settle": 20}
    result = local.run({"data": part | {"rows": [0, 1000]}, "validation": validation})
    assert result.verdict.level == "good"
    assert result.fit.validation["y"].simulation_rmse == pytest.approx(0.02, rel=0.2)


def test_a_misjudged_step_of_a_nonlinear_plant_is_no_outlier(local):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(0, 1, 20), 100)
    y = lfilter([0, 0.3], [1, -0.7], u + 0.3 * u**2) + 1e-4 * rng.standard_normal(2000)
    model = {"type": "armax", "na": 2, "nb": 2, "nc": 1, "nk": 1}
    codes = [warning.code for warning in fit(local, {"u": u, "y": y}, model).warnings]
    assert "nonlinear" in codes and "outlier" not in codes
    y[1050] += 0.1
    assert "outlier" in [warning.code for warning in fit(local, {"u": u, "y": y}, model).warnings]


def lag(u, gain=2.0, constant=20, delay=3):
    pole = np.exp(-1 / constant)
    return lfilter([0] * (delay + 1) + [gain * (1 - pole)], [1, -pole], u)


@pytest.mark.parametrize("stepped", [True, False])
def test_a_slow_mode_beside_a_fast_one_is_not_taken_for_a_drift(local, stepped):
    rng = np.random.default_rng(7)
    u = 1.0 * (np.arange(600) > 40) if stepped else switching(rng, 2000, 20)
    y = lag(u, 1.3, 6) + lag(u, 0.7, 170) + 0.04 * rng.standard_normal(len(u))
    assert gain(fit(local, {"u": u, "y": y}, AUTO)).value == pytest.approx(2, rel=0.04)


def test_one_sinusoid_cannot_choose_a_model_but_can_fit_a_named_one(local):
    u = np.sin(np.arange(1200) / 5)
    columns = {"u": u[400:], "y": lag(u)[400:] + 0.02 * np.random.default_rng(0).normal(size=800)}
    assert fit(local, columns, AUTO).verdict.level == "unusable"
    named = fit(local, columns, {"type": "oe", "nb": 1, "nf": 1, "nk": 4})
    assert named.verdict.level == "good" and gain(named).value == pytest.approx(2, rel=0.1)


def test_a_gain_that_changes_is_told_and_the_advice_finds_it(local):
    u = switching(rng := np.random.default_rng(3), 1500, 30)
    y = lag(u * np.where(np.arange(1500) > 700, 1.4, 1)) + 0.05 * rng.standard_normal(1500)
    data = {"dataset": local.upload({"u": u, "y": y}), "inputs": ["u"], "outputs": ["y"]}
    assert "plant_changed" in [warning.code for warning in local.run({"data": data}).warnings]
    later = local.run({"data": data | {"rows": [750, 1500]}})
    assert later.verdict.level == "good" and gain(later).value == pytest.approx(2.8, rel=0.02)


@pytest.mark.parametrize("fault", ["frozen", "interpolated"])
def test_rows_that_are_no_readings_are_set_aside(local, fault):
    u = switching(rng := np.random.default_rng(4), 1200, 50)
    y = lag(u) + 0.03 * rng.standard_normal(1200)
    if fault == "frozen":
        y[520:640] = y[520]
    else:
        kept = np.flatnonzero(rng.random(1200) < 0.15)
        y = np.interp(np.arange(1200), kept, y[kept], left=np.nan, right=np.nan)
    result = fit(local, {"u": u, "y": y}, AUTO)
    assert "held_values" in notes(result) and result.verdict.level == "good"
    assert gain(result).value == pytest.approx(2, rel=0.01) and rows_late(result) == 4


def test_a_controller_that_saturates_is_not_taken_for_feedthrough(local):
    rng = np.random.default_rng(5)
    reference = switching(rng, 1500, 150)
    load = lfilter([0.01], [1, -0.98], rng.normal(size=1500)) + 0.01 * rng.normal(size=1500)
    u, y, state, integral = np.zeros(1500), np.zeros(1500), 0.0, 0.0
    for t in range(1500):
        y[t] = state + load[t]
        integral = np.clip(integral + (reference[t] - y[t]) / 20, -0.7, 0.7)
        u[t] = np.clip(1.2 * (reference[t] - y[t]) + integral, -0.7, 0.7)
        state = 0.95 * state + 0.1 * u[t - 3]
    result = fit(local, {"u": u, "y": y}, AUTO)
    assert rows_late(result) == 4 and gain(result).value == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize("row", [1, 2, 3])
def test_a_free_start_does_not_swallow_a_step_in_the_first_rows(local, row):
    u = 1.0 * (np.arange(500) >= row)
    y = lag(lag(u, 2, 45, 5), 1, 14, 0) + 0.02 * np.random.default_rng(row).standard_normal(500)
    assert gain(fit(local, {"u": u, "y": y}, AUTO)).value == pytest.approx(2, rel=0.03)
