"""Polynomial models of public records, over HTTP."""

import numpy as np

from tests.plants import job


def test_gas_furnace_as_saved_gives_the_reference_fit(service, records):
    dataset = service.upload_file(records / "bj_gas_furnace.csv", sample_time=9)
    model = {"type": "bj", "nb": 3, "nc": 0, "nd": 2, "nf": 2, "nk": 3}
    result = service.run(job(dataset, model, ["column1"], ["column2"]))
    found = [result["parameters"][name] for name in ("b3", "b4", "b5", "f1", "f2", "d1", "d2")]
    reference = np.array([-0.532, -0.371, -0.508, -0.567, 0.013, -1.529, 0.629])
    std = np.array([0.074, 0.147, 0.156, 0.207, 0.143, 0.047, 0.049])
    assert (np.abs([summary["value"] for summary in found] - reference) < 0.5 * std).all()
    np.testing.assert_allclose([summary["std"] for summary in found], std, rtol=0.15)
    assert (result["converged"], result["warnings"]) == (True, [])
    assert result["system"]["sample_time"] == 9


def test_an_output_error_search_does_not_follow_the_gas_furnaces_drift(service, records):
    dataset = service.upload_file(records / "bj_gas_furnace.csv")
    result = service.run(job(dataset, {"type": "oe", "nk": "auto"}, ["column1"], ["column2"]))
    assert result["model"]["nk"] == 3 and np.hypot(*result["poles"][0]) < 0.8
    assert abs(result["derived"]["gain[column2,column1]"]["value"] + 3.16) < 0.15


def test_a_search_finds_the_gas_furnaces_delay_and_gain(service, records):
    dataset = service.upload_file(records / "bj_gas_furnace.csv")
    result = service.run(job(dataset, {"type": "bj", "nk": "auto"}, ["column1"], ["column2"]))
    assert result["model"]["nk"] == result["search"][0]["orders"]["nk"] == 3
    # Box and Jenkins chose these orders by hand, and their model has a gain of -3.16.
    theirs = {"type": "bj", "nb": 3, "nc": 0, "nd": 2, "nf": 1, "nk": 3}
    published = service.run(job(dataset, theirs, ["column1"], ["column2"]))
    assert result["criteria"]["bic"] <= published["criteria"]["bic"]
    gain = result["derived"]["gain[column2,column1]"]
    assert abs(gain["value"] + 3.16) < gain["std"] < 0.2
