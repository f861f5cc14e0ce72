"""`auto` on records with a step that no input explains, or an input that nothing answers."""

import numpy as np
import pytest
from scipy.signal import lfilter

from core.data.steps import UnmeasuredStep
from core.jobs.checkpoint import Checkpoint, Metadata
from core.methods.selection.screening import outliers
from core.methods.stages import Findings
from core.problem.problem import Selection
from tests import situations
from tests.plants import fit

AUTO, PLANT, GAIN = {"type": "auto"}, ([0, 0, 0, 0.1], [1, -0.95]), 2.0


def codes(messages):
    return {message.code for message in messages}


def disturbed(rows, through):
    rng = np.random.default_rng(0)
    u, step = situations.telegraph(rng, rows, 20), 1.0 * (np.arange(rows) >= 0.6 * rows)
    return u, step, lfilter(*PLANT, u) + 3 * lfilter(*through, step) + rng.normal(0, 0.05, rows)


@pytest.mark.parametrize("through", [([1], [1]), PLANT], ids=["at the sensor", "through the plant"])
def test_the_gain_is_as_if_the_step_had_been_measured(local, through):
    u, step, y = disturbed(800, through)
    result = fit(local, {"u": u, "y": y}, AUTO)
    data = {"dataset": local.upload({"u": u, "d": step, "y": y}), "outputs": ["y"]}
    told = local.run({"data": data | {"inputs": ["u", "d"]}}).derived["gain[y,u]"]
    found = result.derived["gain[y,u]"]
    assert found.value == pytest.approx(GAIN, rel=0.01)
    assert found.value == pytest.approx(told.value, abs=told.std)
    assert found.std == pytest.approx(told.std, rel=0.3)
    assert "step_taken_out" in codes(result.notes) and result.verdict.level == "good"


def test_later_rows_validate_at_the_later_level(local):
    u, _, y = disturbed(260, ([1], [1]))
    part = {"dataset": local.upload({"u": u, "y": y}), "inputs": ["u"], "outputs": ["y"]}
    parts = {"data": part | {"rows": [0, 200]}, "validation": part | {"rows": [200, 260]}}
    assert local.run(parts).fit.validation["y"].simulation > 85


def test_a_checkpoint_keeps_the_steps():
    step = UnmeasuredStep(7, (0.1,), (1.0, -0.9))
    findings = Findings(selection=Selection({}, {}, steps=[[], [step]]))
    saved = Checkpoint.from_bytes(Checkpoint(Metadata(findings=findings), step).to_bytes())
    assert (saved.metadata.findings.selection, saved.state) == (findings.selection, step)


@pytest.mark.parametrize("size", [-1.6, 0.5, 1.5])
def test_a_jump_after_a_step_test_is_not_taken_for_the_response(local, size):
    t = np.arange(400)
    y = lfilter(*PLANT, u := 1.0 * (t >= 50)) + size * (t >= 280)
    result = fit(local, {"u": u, "y": y + np.random.default_rng(0).normal(0, 0.02, 400)}, AUTO)
    assert result.derived["gain[y,u]"].value == pytest.approx(GAIN, rel=0.02)
    assert "unexplained_step" in codes(result.warnings) and result.verdict.level == "caution"


def test_steps_do_not_hide_a_gain_that_differs_from_move_to_move(local):
    u = np.repeat([0.0, 1, 2, 3, 4], 150)
    y = lfilter(*PLANT, np.minimum(u, 3 + 0.2 * (u - 3)))
    result = fit(local, {"u": u, "y": y + np.random.default_rng(0).normal(0, 0.02, 750)}, AUTO)
    assert not {"step_taken_out", "unexplained_step"} & codes(result.notes + result.warnings)
    assert result.verdict.level != "good"


def test_long_coloured_noise_has_no_outlier():
    noise = lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(500_000))
    y = noise + 0.4 * np.random.default_rng(1).standard_normal(len(noise))
    y[1000] += 15
    assert np.flatnonzero(outliers(y, y, [slice(0, len(y))])).tolist() == [1000]


@pytest.mark.parametrize("real", [False, True])
def test_a_wild_input_is_a_glitch_unless_the_plant_answers_it(local, real):
    rng = np.random.default_rng(0)
    logged = (usual := situations.telegraph(rng, 600, 20)).copy()
    logged[[0, 200, 201, 450]] = -30
    y = lfilter(*PLANT, logged if real else usual) + rng.normal(0, 0.05, 600)
    result = fit(local, {"u": logged, "y": y}, AUTO)
    assert result.derived["gain[y,u]"].value == pytest.approx(GAIN, rel=0.02)
    assert ("input_glitches" in codes(result.notes)) != real
    assert result.verdict.level == "good"


def test_a_step_does_not_hide_a_clipped_sensor(local):
    u, _, y = disturbed(800, ([1], [1]))
    result = fit(local, {"u": u, "y": np.minimum(y, np.quantile(y, 0.94))}, AUTO)
    assert "clipped_output" in codes(result.warnings) and result.verdict.level == "unusable"
    assert "step_taken_out" not in codes(result.notes)
