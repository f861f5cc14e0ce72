import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import control
import httpx
import numpy as np
import pandas
import pytest
import scipy.io
import scipy.signal
from sysid_client import Client, JobFailed, ServiceError, Unreachable

from app.temporary import free_port
from tests.service.harness import Service, until
from tests.users.heater import CSV, ENDLESS, HEATER, OE, TEMP, TIME, job

COLUMNS = {"heater": HEATER, "temp": TEMP}
STAMPS = pandas.date_range("2024-03-31 01:50", periods=600, freq="2s", tz="Europe/Berlin")


@pytest.mark.parametrize(
    "source",
    [
        lambda: str(CSV),
        CSV.read_bytes,
        lambda: io.BytesIO(CSV.read_bytes()),
        lambda: {"t": TIME.tolist(), **COLUMNS},
        lambda: pandas.DataFrame(COLUMNS | {"mode": "auto"}, index=STAMPS),
        lambda: pandas.DataFrame(COLUMNS, index=TIME).convert_dtypes(),
    ],
)
@pytest.mark.filterwarnings("ignore:The column .mode.")
def test_every_kind_of_source_gives_the_same_record(client, source):
    frame = client.upload(source()).to_pandas()
    pandas.testing.assert_frame_equal(
        frame, pandas.DataFrame(COLUMNS, pandas.Index(TIME, name="time"))
    )
    assert frame.attrs["sample_time"] == 2


@pytest.mark.parametrize("rows", [5, 300_000])
def test_an_array_keeps_every_bit_and_its_gaps(client, rows):
    values = np.random.default_rng(0).normal(size=(rows, 2))
    values[3, 1] = np.nan
    stored = client.upload(values, sample_time=0.1).data()
    np.testing.assert_array_equal(np.column_stack([stored["column1"], stored["column2"]]), values)


def test_rows_dropped_from_a_frame_are_seen_as_a_gap(client):
    frame = pandas.DataFrame(COLUMNS).drop(range(100, 110))
    with pytest.raises(ServiceError, match="resample"), pytest.warns(match="not evenly spaced"):
        client.fit(frame, "heater", "temp", OE, sample_time=2)


def test_to_control_keeps_the_delay_the_sample_time_and_the_names(fit):
    plant, value = fit.to_control(), {name: s.value for name, s in fit.parameters.items()}
    assert (plant.dt, plant.input_labels, plant.output_labels) == (2, ["heater"], ["temp"])
    expected = scipy.signal.lfilter([0, 0, 0, value["b3"]], [1, value["f1"]], HEATER)
    np.testing.assert_allclose(
        control.forced_response(plant, U=HEATER).outputs, expected, atol=1e-9
    )


def test_the_matlab_file_repeats_the_simulation(fit, tmp_path):
    m = scipy.io.loadmat(fit.save_mat(tmp_path / "fit.mat"), simplify_cells=True)
    system = m["A"], m["B"][:, None], m["C"][None], m["D"], m["Ts"]
    y = scipy.signal.dlsim(system, HEATER[:400] - m["input_offset"], x0=m["initial_state"])[1][:, 0]
    # The first nk - 1 rows depend on inputs from before the log, and are not scored.
    rmse = np.sqrt(np.mean((y + m["output_offset"] - TEMP[:400])[2:] ** 2))
    assert rmse == pytest.approx(fit.fit["estimation"]["temp"].simulation_rmse)
    assert (m["InputName"], m["OutputName"], m["Ts"]) == ("heater", "temp", 2)
    assert (
        m["parameters"]["std"][list(m["parameters"]["name"]).index("f1")]
        == fit.parameters["f1"].std
    )


def test_several_outputs_each_get_a_model_by_default(client):
    second = scipy.signal.lfilter([0, 0.5], [1, -0.5], HEATER) + np.random.default_rng(0).normal(
        size=600
    )
    result = client.fit(COLUMNS | {"flow.1": second}, "heater", ["temp", "flow.1"])
    assert result.job.raw["spec"]["model"] == {"type": "auto"}
    assert "gain[flow.1,heater]" in repr(result)
    assert result.to_control().output_labels == ["temp", "flow_1"]
    np.testing.assert_allclose(control.dcgain(result.to_control()).ravel(), [0.6, 1], rtol=0.01)


def test_tables_keep_names_and_time(client, record, fit):
    assert fit.to_pandas().loc["f1", "std"] == fit.parameters["f1"].std
    step = client.analyse(fit, "step_response", steps=6).to_pandas()["temp", "heater", "value"]
    assert step.index.tolist() == [0, 2, 4, 6, 8, 10]
    assert step[4] == 0 < step[6] == pytest.approx(fit.parameters["b3"].value)


def test_draws_reach_arviz_and_pandas_and_can_be_extended(client, record):
    result = client.run(job(record, {"type": "mcmc", "draws": np.int64(50), "chains": 2}))
    posterior = result.to_arviz().posterior
    assert posterior["f1"].shape == (2, 50)
    assert float(posterior["f1"].mean()) == pytest.approx(result.parameters["f1"].value)
    np.testing.assert_array_equal(result.to_pandas("samples").loc[1, "f1"], posterior["f1"][1])
    assert result.job.extend(80).result()["sampling"]["draws"] == 80


def test_errors_carry_the_services_words(client, record):
    with pytest.raises(ServiceError, match="Did you mean 'temp'") as caught:
        client.fit(record, "heater", "Temp")
    assert (caught.value.status, caught.value.field) == (422, "data.outputs")
    running = client.submit(job(record, ENDLESS))
    with pytest.raises(TimeoutError):
        running.result(timeout=0.1)
    with pytest.raises(JobFailed, match="cancelled"):
        running.cancel().result()
    with pytest.raises(Unreachable, match="sysid serve"):
        Client(f"127.0.0.1:{free_port()}", patience=0).job("any")


def test_a_submission_whose_answer_is_lost_makes_one_job(service, record):
    lost = []

    def lose_the_first(response):
        if not lost:
            lost.append(response)
            raise httpx.ReadError("the connection dropped")

    with Client(service.url) as client:
        client._connection.http.event_hooks["response"] = [lose_the_first]
        made = client.submit(job(record, labels={"sent": "twice"}))
        assert lost[0].status_code == 202
        assert [found.id for found in client.jobs(labels={"sent": "twice"})] == [made.id]


def test_a_wait_outlasts_a_restart_of_the_service(tmp_path):
    own = Service(tmp_path, workers=1)
    api, asked = own.start("api"), threading.Event()
    with ThreadPoolExecutor() as pool, Client(own.url, patience=120) as client:
        try:
            until(lambda: own.answers("/healthz"))
            queued = client.submit(job(client.upload(CSV)))
            client._connection.http.event_hooks["request"] = [lambda _: asked.set()]
            waiting = pool.submit(queued.result, timeout=300)
            asked.wait()
            own.kill(api)
            own.start()
            assert waiting.result().converged
        finally:
            own.kill()


def test_the_client_imports_none_of_the_servers_libraries():
    code = "import sys, sysid_client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"app", "core", "fastapi", "pydantic", "scipy", "pandas", "numba"}


@pytest.mark.parametrize("names", [("rig.u", "rig.y"), ("u  1", "y."), ("u", "u.npy"), ("u", "y")])
def test_columns_keep_their_names_whatever_their_length(client, monkeypatch, names):
    monkeypatch.setattr("sysid_client.datasets._JSON_VALUES", 10)
    columns = dict(zip(names, (HEATER, TEMP), strict=True))
    np.testing.assert_equal(client.upload(columns).data(), columns)


def test_a_frames_column_of_text_is_not_left_out_in_silence(client):
    frame = pandas.DataFrame({"when": STAMPS.astype(str), **COLUMNS})
    with pytest.warns(UserWarning, match="'when'.*to_datetime") as caught:
        assert list(client.upload(frame).columns) == list(COLUMNS)
    assert caught[0].filename == __file__
