import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas
import pytest
import scipy.io

from app.api.formats import Selection, as_csv
from app.temporary import free_port
from core.local import ArrayDraws
from tests.service.harness import until
from tests.users.heater import CSV, ENDLESS, GAIN, HEATER, OE, TEMP, job

NAMES = "--input", "heater", "--output", "temp"
ORDERS = "--model", "oe", "--nb", 1, "--nf", 1, "--nk", 3


def test_fit_alone_starts_a_service_chooses_a_model_and_leaves_only_what_was_asked(sysid, tmp_path):
    done = sysid("fit", CSV, *NAMES, "--report", "r.html", "--mat", "m.mat", url=None)
    assert done.returncode == 0, done.stderr
    assert "Process model (lags 1)" in done.stdout
    assert "temp, estimation" in done.stdout
    gain = next(line for line in done.stdout.splitlines() if line.startswith("gain["))
    assert float(gain.split()[1]) == pytest.approx(GAIN, rel=0.01)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.mat", "r.html"]


def test_an_order_in_continuous_time_names_its_family(sysid):
    done = sysid("fit", CSV, *NAMES, "--poles", 1, "--zeros", 0, "--dead-time", "--json")
    result = json.loads(done.stdout)
    assert result["model"]["type"] == "transfer_function"
    assert result["parameters"]["dead_time"]["value"] == pytest.approx(4, abs=0.5)


def test_ctrl_c_still_saves_the_draws_of_a_temporary_service(service, tmp_path):
    settings = [f"--set=method.{name}={value}" for name, value in ENDLESS.items()]
    words = ["fit", CSV, *NAMES, *ORDERS, *settings, "--samples", tmp_path / "draws.npz"]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "app", *map(str, words)],
        env=service.environment(workers=1),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job ignores SIGINT, and so would all that it starts.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        assert any(" draws," in line for line in command.stderr)
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait(120) == 130
    assert np.load(tmp_path / "draws.npz")["f1"].size


def test_a_job_file_in_either_language_and_options_give_one_result(sysid, tmp_path):
    data = {"inputs": ["heater"], "outputs": ["temp"], "rows": [0, 450]}
    spec = {"data": data, "validation": {"rows": [450, 600]}, "model": OE}
    (tmp_path / "job.json").write_text(json.dumps(spec))
    (tmp_path / "job.yaml").write_text(
        f"data: {{file: {CSV}, inputs: heater, outputs: [temp], rows: [0, 450]}}\n"
        "validation: {rows: [450, 600]}\nmodel: {type: oe, nb: 1, nf: 1, nk: 1}\nmethod: pe\n"
    )
    runs = [
        sysid("fit", CSV, "-i", "HEATER", "-o", 3, *ORDERS, "--validate", "75%:", "--json"),
        sysid("fit", CSV, "--job", "job.json", "--json"),
        sysid("fit", "job.yaml", "--set", "model.nk=3", "--json"),
    ]
    first, *others = (json.loads(run.stdout)["fit"] for run in runs)
    assert first["validation"]["temp"]["simulation"] > 95
    assert others == [first, first]


def test_a_job_file_is_pointed_at_a_folder_or_at_another_record(sysid, tmp_path):
    data = {"file": CSV.name, "inputs": ["heater"], "outputs": ["temp"], "rows": [0, 400]}
    spec = {"data": data, "validation": [{"rows": [400, 450]}, {"rows": [450, 600]}], "model": OE}
    (tmp_path / "job.json").write_text(json.dumps(spec))
    lost = sysid("fit", "job.json")
    assert lost.returncode == 2 and "--folder" in lost.stderr
    assert "temp, validation[1]" in sysid("fit", "job.json", "--folder", CSV.parent).stdout
    both, last = (
        json.loads(sysid("fit", CSV, "--job", "job.json", "--json", *more).stdout)
        for more in ((), ("--validate", "450:"))
    )
    assert both["validations"][1] == last["fit"]["validation"] != both["fit"]["validation"]
    assert "validations" not in last


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ((), 2, "'time', 'heater', 'temp'"),
        (("-i", "heat", "-o", "temp"), 2, "no column 'heat'"),
        ((*NAMES, "--model", "armx"), 2, "Did you mean"),
        ((*NAMES, "--report", "absent/r.html"), 2, "cannot be written"),
        ((*NAMES, "--url", f"127.0.0.1:{free_port()}"), 3, "sysid serve"),
        ((*NAMES, *ORDERS, "--method", "mcmc", "--set", "method.draws=20"), 4, ""),
    ],
)
def test_the_exit_code_says_what_went_wrong(sysid, words, code, message):
    done = sysid("fit", CSV, *words)
    assert done.returncode == code, done.stderr
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_long_job_is_followed_cancelled_and_its_draws_fetched(sysid, client, record, tmp_path):
    labels = {"rig": "[red]\x1b[2J"}
    running = client.submit(job(record, ENDLESS, labels=labels))
    try:
        until(lambda: running.refresh().raw["progress"]["draws"])
        listed = sysid("jobs", "--status", "running").stdout
        assert running.id in listed
        assert "draws" in listed
        assert "rig=[red]?[2J" in listed
        assert sysid("result", running.id, "--no-wait").returncode == 5
        assert json.loads(sysid("cancel", running.id, "--json").stdout)["status"] == "cancelled"
    finally:
        running.cancel()
    assert sysid("status", "last").returncode == sysid("result", running.id).returncode == 1
    table = pandas.read_csv(io.StringIO(sysid("samples", running.id).stdout))
    assert table["f1"].to_numpy() == pytest.approx(running.samples()["f1"][0])
    assert sysid("report", running.id).returncode == 0
    assert "was cancelled" in (tmp_path / f"{running.id}.html").read_text()


def test_progress_is_written_while_a_job_runs(client, record, capsys, monkeypatch):
    monkeypatch.setattr("sysid_client.progress.LINE_SECONDS", 0)
    running = client.submit(job(record, ENDLESS))
    until(lambda: running.refresh().raw["progress"]["draws"])
    with pytest.raises(TimeoutError):
        running.wait(timeout=0.6)
    running.cancel()
    assert " draws" in capsys.readouterr().err


def test_exported_draws_carry_no_formula():
    names = ["=1+1", "+A1", "-A1", "@SUM(A1)", "b3[=cmd]"]
    header = next(as_csv(Selection(ArrayDraws(names), names))).decode().strip().split(",")
    assert header[2:] == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "b3[=cmd]"]


def test_help_loads_nothing_heavy():
    code = "import sys, app.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "httpx", "pydantic", "rich.console", "sysid_client"}


def test_a_record_replaces_a_jobs_own_and_not_one_that_validates_it(sysid, client, tmp_path):
    other = client.upload({"heater": HEATER[:99], "temp": TEMP[:99]}, sample_time=2).id
    data = {"dataset": "gone", "inputs": ["heater"], "outputs": ["temp"]}
    spec = {"data": data, "validation": {"dataset": other}, "model": OE}
    (tmp_path / "job.json").write_text(json.dumps(spec))
    sent = json.loads(sysid("fit", CSV, "--job", "job.json", "--detach", "--json").stdout)["spec"]
    assert client.dataset(sent["data"]["dataset"]).rows == 600
    assert sent["validation"]["dataset"] == other


def test_fit_does_not_save_over_its_record(sysid, tmp_path):
    scipy.io.savemat(record := tmp_path / "run.mat", {"heater": HEATER, "temp": TEMP})
    before = record.read_bytes()
    assert "overwrite" in sysid("fit", record, *NAMES, "--mat", "run.mat").stderr
    assert record.read_bytes() == before
