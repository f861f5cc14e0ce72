"""Spectra and impulse responses as a user gets them: by the client, with their reports."""

import numpy as np
import pytest
from sysid_client import Client

from tests import spectra


@pytest.fixture
def client(service):
    with Client(service.url) as own:
        yield own


def page(result, tmp_path):
    return result.save_report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_spectrum_has_a_summary_tables_and_a_report(client, service, tmp_path):
    rng = np.random.default_rng(0)
    made = spectra.measured(rng, [spectra.mode(0.5, 0.02)], rng.standard_normal(3000), 2000)
    result = client.run({"data": made.data(service), "method": {"type": "spectrum"}})
    assert result.verdict.level == "good"
    assert repr(result).startswith("Spectrum") and "u0 → y" in repr(result)
    frame = result.to_pandas()
    truth = np.abs(made.response(frame.index.to_numpy())[:, 0])
    assert np.abs(frame["y", "u0", "magnitude", "value"] - truth).max() < 0.03
    assert result.to_pandas("coherence").max().item() > 0.99
    html = page(result, tmp_path)
    assert all(title in html for title in ("Magnitude", "Coherence of y", "Noise spectrum of y"))


def test_a_report_lays_the_data_over_the_bode_plot(client, service, tmp_path):
    made, _ = spectra.hidden_mode(np.random.default_rng(5))
    result = client.run({"data": made.data(service), "model": {"type": "oe", "nb": 1, "nf": 1}})
    assert "resonance" in result.verdict.summary
    assert page(result, tmp_path).count('<path class="dots second"') == 2


def test_an_impulse_response_goes_to_python_control_and_to_its_report(client, service, tmp_path):
    rng = np.random.default_rng(0)
    made = spectra.measured(rng, [([0, 0.4], [1, -0.8])], rng.standard_normal(1500), 1000)
    result = client.run({"data": made.data(service), "model": {"type": "impulse_response"}})
    assert result.verdict.level == "good" and "g[3]" not in repr(result)
    assert result.to_control().dcgain() == pytest.approx(result.quantities["gain[y,u0]"].value)
    taps = result.to_pandas()["y", "u0", "value"]
    assert taps[:3].tolist() == pytest.approx([0, 0.4, 0.32], abs=0.01)
    assert "Impulse response" in page(result, tmp_path)
    assert client.analyse(result, "step_response").verdict.level == "good"
