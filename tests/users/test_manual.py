"""The manual's examples, run as they are written. Blocks marked `console` are not run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import control
import pytest

from app.tables import Options
from tests.users.heater import GAIN, ROOT, TAU


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def checkout(service, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYSID_URL", service.url)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def shell(block):
    script = block.replace("http://127.0.0.1:8000", os.environ["SYSID_URL"])
    return subprocess.check_output(["bash", "-euo", "pipefail", "-c", script], text=True)


def python(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    return names


def near(summary, truth):
    return abs(summary.value - truth) < 4 * summary.std < 0.05 * truth


def test_the_quick_start():
    command, requests = blocks("quickstart.md", "sh")
    assert "Process model (lags 1)" in shell(command)
    assert "Good. " in Path("heater.html").read_text()
    gain = json.loads(shell(requests))["derived"]["gain[temp,heater]"]["value"]
    assert gain == pytest.approx(GAIN, rel=0.01)
    assert python("quickstart.md")["gain"] == pytest.approx(GAIN, rel=0.01)


def test_the_worked_examples():
    found = python("examples.md")
    assert (found["delay"], found["held_out"] > 95) == (3, True)
    assert near(found["physical"].quantities["gain"], GAIN)
    assert near(found["physical"].quantities["tau"], TAU)
    loop = control.tf(*found["controller"].values(), 2) * found["fit"].to_control()
    margin = found["margins"].quantities["gain_margin"].value
    assert margin == pytest.approx(control.stability_margins(loop, method="frd")[0], rel=0.02)
    assert found["margins"]["probability_met"] == 1
    assert found["settled"]["lower"] < 21 + 80 * GAIN < found["settled"]["upper"]
    assert found["mended"]["criteria"]["observations"] == 570
    assert near(found["split"].quantities["gain[temp,heater]"], GAIN)


def test_the_job_file():
    parameters = json.loads(shell(*blocks("examples.md", "sh")))["parameters"]
    for name, truth in {"gain": GAIN, "tau": TAU, "room": 21, "noise": 0.2}.items():
        assert abs(parameters[name]["value"] - truth) < 4 * parameters[name]["std"] < truth / 5


def test_the_models_in_the_table_for_matlab_are_accepted(client, record):
    text = (ROOT / "docs" / "matlab.md").read_text()
    models = [json.loads(found) for found in re.findall(r'\{"type".*?\}', text)]
    for model in models:
        method, model = (
            (model, {"type": "oe", "nb": 1, "nf": 1}) if model["type"] == "pe" else ("pe", model)
        )
        assert client.fit(record, "heater", "temp", model, method).log_likelihood
    assert len(models) > 6


def test_every_option_of_an_upload_is_in_the_manual():
    text = (ROOT / "docs" / "files.md").read_text().partition("## Options")[2]
    assert [name for name in Options.model_fields if f"`{name}`" not in text] == []
