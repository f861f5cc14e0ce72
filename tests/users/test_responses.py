"""Frequency responses through the client, the command and the report."""

import json

import numpy as np
import pytest

from tests import responses
from tests.files.reading import table
from tests.responses import FUNCTION

HERTZ = np.geomspace(0.01, 3, 80)
G = responses.ratio([2], [5, 1], 2 * np.pi * HERTZ, 0.7)
H = responses.noisy(np.random.default_rng(0), G, 0.02 * np.abs(G))


def test_a_complex_array_gives_a_model_a_report_and_a_controller(client, tmp_path):
    fit = client.fit_response(HERTZ, H, std=0.02 * np.abs(G), progress=False)
    assert fit.verdict.level == "good" and "u → y, estimation" in repr(fit)
    assert fit.parameters["dead_time"].value == pytest.approx(0.7, rel=0.01)
    assert fit.to_control().dcgain() == pytest.approx(2, rel=0.02)
    page = fit.save_report(tmp_path / "report.html").read_text()
    assert page.count('<path class="dots measured"') == 2 and "Step response" in page
    # With ti at the time constant, the loop is exp(-0.7 s)/(5 s) and crosses at 0.2 rad/s.
    margins = client.analyse(fit, "margins", controller={"kp": 0.5, "ti": 5})
    assert margins["phase_margin"]["value"] == pytest.approx(90 - np.degrees(0.14), abs=0.5)


@pytest.mark.parametrize("header", [True, False])
def test_the_command_fits_a_bode_table(sysid, tmp_path, header):
    columns = {"Freq (Hz)": HERTZ, "Gain (dB)": 20 * np.log10(abs(H)), "Phase": np.angle(H, True)}
    (tmp_path / "bode.csv").write_text(table(columns).split("\n", 1 - header)[-1])
    names = ("freq", "decibels=gain,phase=phase") if header else (1, "decibels=2,phase=3")
    words = "--frequency", names[0], "--response", names[1], "--model", "process", "--json"
    done = sysid("fit", "bode.csv", *words, "--validate", "90%:")
    assert done.returncode == 0 and "time" not in done.stderr, done.stderr
    result = json.loads(done.stdout)
    assert result["parameters"]["tau1"]["value"] == pytest.approx(5, rel=0.03)
    assert result["response_errors"]["validation"]["y"]["u"] < 0.05


def test_the_hammer_test_has_the_resonances_of_its_time_record(client, records):
    path, model = records / "frf_hammer_beam.mat", FUNCTION | {"poles": 6, "zeros": 6}
    lines = {"frequency": "Freq_domain", "responses": [{"complex": "Hf_chan_2"}]}
    fit = client.run({"data": {"dataset": client.upload(path), **lines}, "model": model}, False)
    found = np.array(fit["continuous"]["poles"])[:, 1] / (2 * np.pi)
    ringing = client.upload(path, variables=["Time_domain", "Time_chan_2"]).data()["Time_chan_2"]
    spectrum, hertz = abs(np.fft.rfft(ringing, 2**16)), np.fft.rfftfreq(2**16, 1 / 1280)
    for band in (hertz > 20) & (hertz < 50), hertz > 100:
        assert abs(found - hertz[band][spectrum[band].argmax()]).min() < 0.1


def test_the_four_port_is_closer_than_the_published_vector_fit(client, records):
    w, S = responses.four_port(records / "frf_four_port.s4p")
    fit = client.fit_response(w, S[:, 0, 1], FUNCTION | {"poles": 57}, unit="rad/s", progress=False)
    errors = responses.response_of(fit["continuous"], w)[:, 0, 0] - S[:, 0, 1]
    # scikit-rf 2.3 reaches 2.36e-4 with 57 poles on this channel alone.
    assert np.linalg.norm(errors) < 2.36e-4 * np.linalg.norm(S[:, 0, 1])
