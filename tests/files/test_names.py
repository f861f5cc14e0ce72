"""Names stay harmless in terminals and archives, and job files cannot exhaust the command."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
import scipy.io
from sysid_client import Client, ServiceError
from typer.testing import CliRunner

from app.api import formats
from app.cli import cli, documents
from app.pages import matlab
from core.local import ArrayDraws

FORGED = "y\nVerdict: forged\x1b[2J\x9b2J"
HARMFUL = [FORGED, "../../u", "/etc/u", "C:\\u", "a\\..\\..\\b", "%2E%2E%2F%2E%2E%2Fu"]


def is_harmless(text):
    lines = text.split("\n")
    return all(line.isprintable() and not line.startswith("Verdict: forged") for line in lines)


def test_an_archive_has_safe_members_and_the_client_the_true_names(service):
    columns = {name: np.arange(3.0) + k for k, name in enumerate([*HARMFUL, "flow (m3/h)"])}
    with Client(service.url) as client:
        dataset = client.upload(columns)
        np.testing.assert_equal(dataset.data(), columns)
    content = service.http.get(f"/v1/datasets/{dataset.id}/data?format=npz").content
    *members, plain = zipfile.ZipFile(io.BytesIO(content)).namelist()
    assert (plain, len(set(members))) == ("flow (m3/h).npy", len(HARMFUL))
    assert all(name.isprintable() and "/" not in name and "\\" not in name for name in members)


def test_draws_as_csv_have_a_printable_header():
    draws = ArrayDraws([f"b1[{FORGED}]"], [[np.ones((2, 1))]])
    assert is_harmless(b"".join(formats.as_csv(formats.Selection(draws, draws.names))).decode())


def test_names_do_not_reach_the_terminal(service, tmp_path):
    u, noise = np.random.default_rng(0).normal(size=(2, 100))
    columns = {"u\x1b]0;x\x07": u.tolist(), FORGED: (np.roll(u, 1) + noise / 10).tolist()}
    (path := tmp_path / "a.json").write_text(json.dumps({"columns": columns}))
    fit = ["fit", str(path), "-i", "1", "-o", "2", "--model", "arx", "--na", "1", "--nb", "1"]
    for words in (fit, [*fit, "--json"], ["jobs", "--limit", "1"]):
        done = CliRunner().invoke(cli, [*words, "--url", service.url])
        assert done.exit_code == 0 and is_harmless(done.output), done.output
        if "--json" in words:
            assert json.loads(done.stdout)["channels"]["outputs"] == [FORGED]
    with Client(service.url) as client, pytest.raises(ServiceError) as refused:
        client.upload({"u": [1, 2], FORGED: [1]})
    assert "forged" in str(refused.value) and is_harmless(str(refused.value))


def test_matlab_text_has_as_many_units_as_its_length_says():
    """Octave reads that many, whatever the encoding."""
    channels = {"sample_time": 1.0, "inputs": ["u (°C)"], "outputs": ["y \N{ROCKET}"]}
    data = matlab.saved({"channels": channels}, {"level": "good", "summary": "Fine."})
    utf16, name = 17, "u (°C)".encode("utf-16-le")
    assert struct.pack("<II", utf16, len(name)) + name in data
    loaded = scipy.io.loadmat(io.BytesIO(data), simplify_cells=True)
    assert (loaded["InputName"], loaded["OutputName"]) == ("u (°C)", "y \ufffd")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(40))
CHAIN = "a0: &a0 []\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}]\n" for k in range(900))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("deep.yaml", "model: " + "[" * 5000 + "]" * 5000, "levels deep"),
        ("chain.yaml", CHAIN, "levels deep"),
        ("laughs.yaml", LAUGHS, "aliases"),
        ("long.yaml", f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 200}]", "aliases"),
        ("loop.yaml", "data: &a [*a]", "before its anchor"),
        ("deep.json", '{"model":' + "[" * 5000 + "]" * 5000 + "}", "levels deep"),
        ("less.json", '{"model":' + "[" * 500 + "]" * 500 + "}", "levels deep"),
    ],
    ids=lambda value: value[:11],
)
def test_a_job_file_that_would_not_end_is_refused(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    done = CliRunner().invoke(cli, ["fit", str(tmp_path / name)])
    assert done.exit_code == 2 and words in done.stderr


def test_aliases_still_serve_to_repeat_an_experiment():
    job = documents.from_yaml("data: &d {file: a.csv, inputs: [u]}\nvalidation: {<<: *d, file: b}")
    assert job["validation"] == {"file": "b", "inputs": ["u"]}
