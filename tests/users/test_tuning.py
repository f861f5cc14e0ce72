"""From a file to a controller, by the command and by the client."""

import json
from types import SimpleNamespace

import control
import numpy as np
import pytest
from sysid_client import Result

from tests import loops
from tests.users.heater import CSV, GAIN, TAU

FIT = "fit", CSV, "-i", "heater", "-o", "temp"


def test_one_command_takes_a_file_to_a_controller(sysid, tmp_path):
    done = sysid(*FIT, "--tune", "pid", "--report", "r.html")
    assert done.returncode == 0, done.stderr
    assert "gain[temp,heater]" in done.stdout and "td s/filter)) with kp = " in done.stdout
    assert "Closed loop" in (tmp_path / "r-tune.html").read_text()
    done = sysid(*FIT, "--tune", "pi", "--set", "tune.require.peak_sensitivity=1.3", "--json")
    both = json.loads(done.stdout)
    found, s = both["tune"]["controller"], 1j * np.geomspace(1e-3, 1.5, 1000)
    assert both["fit"]["derived"]["pole[0].time_constant"]["value"] == pytest.approx(TAU, rel=0.02)
    # A process model is chosen, whose margins are continuous. Its dead time is two rows, or 4 s.
    L = found["kp"] * (1 + 1 / (found["ti"] * s)) * GAIN * np.exp(-4 * s) / (TAU * s + 1)
    assert 1.22 < np.abs(1 / (1 + L)).max() < 1.38
    assert sysid(*FIT, "--tune", "pd").returncode == 2


def test_a_tuned_controller_goes_back_into_margins(client, fit):
    tuned = client.analyse(fit, "tune")
    margins = client.analyse(fit, "margins", controller=tuned.controller)
    assert margins.quantities == tuned.quantities
    assert f"kp = {tuned.controller['kp']:.4g}" in repr(margins)
    assert tuned.to_pandas()["setpoint", "value"].iloc[-1] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("dead_times", [[[0, 200], [0, 200]], [[300, 0], [10, 200]]])
def test_a_continuous_system_has_its_dead_times_by_pade(dead_times):
    A, B, C, D = np.random.default_rng(0).normal(size=(4, 2, 2))
    plant = {"A": A.tolist(), "B": B.tolist(), "C": C.tolist(), "D": D.tolist()}
    raw = {"continuous": plant | {"dead_times": dead_times}}
    raw["channels"] = {"inputs": ["a", "b"], "outputs": ["y", "z"]}
    system, s = Result(SimpleNamespace(), raw).to_control(continuous=True), 0.01j
    expected = control.ss(A, B, C, D)(s) * np.exp(-s * np.array(dead_times))
    assert system.isctime(strict=True) and system.input_labels == ["a", "b"]
    np.testing.assert_allclose(system(s), expected, rtol=1e-6)


def test_the_tclab_step_as_it_was_saved(sysid, records):
    file = records / "log_tclab_step_pandas_index.csv"
    done = sysid(
        "fit", file, "-i", "Q1", "-o", "T1", "--model", "process", "--tune", "pi", "--json"
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)["tune"]["controller"]
    assert 1.3 < loops.peak_sensitivity(loops.Process(0.695, (141.4, 19.6), 0.1), **found) < 1.6
