"""A model with `rate` takes rows at the dataset's own times."""

import numpy as np
import pytest
from scipy import stats

from core.errors import SpecError
from core.problem.selection import select
from core.schema.data import DataSpec
from tests.equations.models import equations, job, run
from tests.equations.odes import DRAWN, least, rates, solution
from tests.plants import values

ABSORBED = rates(
    {"ka": 1, "ke": 0.1, "V": 0.4}, {"g": (4, "-ka*g"), "a": (0, "ka*g - ke*a")}, {"y": "a/V"}
)


def concentration(p, t):
    return 4 / p[2] * p[0] / (p[0] - p[1]) * (np.exp(-p[1] * t) - np.exp(-p[0] * t))


def sampled(t, seed=0):
    noise = 0.05 * np.random.default_rng(seed).standard_normal(len(t))
    return {"t": t, "y": concentration([2.5, 0.08, 0.5], t) + noise}


@pytest.mark.parametrize(
    "others",
    [[], [np.arange(5.0)], [3 * np.arange(6.0), np.array([0, 1, 1, 1, 2.2, 3.1])]],
    ids=["alone", "with even rows", "with another step and with replicates"],
)
def test_a_fit_is_least_squares_at_the_real_times(local, others):
    records = [sampled(t, i) for i, t in enumerate([DRAWN, *others])]
    t, y = (np.concatenate([record[name] for record in records]) for name in "ty")
    best, height = least(lambda p: concentration(p, t), y, [2.5, 0.08, 0.5])
    jobs = [job(local, record | {"t": 100 + record["t"]}, ABSORBED, "pe") for record in records]
    result = local.run(jobs[0] | {"data": [one["data"] for one in jobs]})
    assert values(result, "ka", "ke", "V") == pytest.approx(best, rel=1e-3)
    assert result.log_likelihood == pytest.approx(height, abs=1e-3)
    assert result.criteria.observations == len(y)
    assert result.plots.estimation["y"].times == pytest.approx(t)


def test_a_fit_to_even_rows_is_validated_and_run_at_any_times(local):
    spec = job(local, sampled(0.5 * np.arange(30)), ABSORBED, "pe")
    later = job(local, sampled(DRAWN, 1), ABSORBED, "pe")["data"]
    fit = local.run(spec | {"validation": later})
    assert fit.fit.validation["y"].simulation > 95
    curve = concentration(values(fit, "ka", "ke", "V"), DRAWN)
    fitted = {"data": later | {"outputs": []}, "model": {"type": "fitted", "job": local.last_job}}
    result = local.run(fitted | {"method": {"type": "simulate"}})
    assert result.outputs["y"].value == pytest.approx(curve, rel=1e-5)
    assert result.times == pytest.approx(DRAWN)


@pytest.mark.parametrize("intersample", ["hold", "linear"])
@pytest.mark.parametrize("method", ["simulate", "predict", "filter", "smooth"])
def test_inputs_and_the_clock_follow_the_times_in_every_analysis(local, method, intersample):
    u = np.random.default_rng(0).uniform(0, 2, len(DRAWN))

    def f(t, x, held):
        return (held if intersample == "hold" else np.interp(t, DRAWN, u)) + np.sin(t) - x**3

    x = solution(f, [1], DRAWN, u)[:, 0]
    model = rates(
        {}, {"x": (1, "u + sin(t) - x^3")}, {"y": "normal(x, 1)"}, intersample=intersample
    )
    result = run(local, {"t": DRAWN, "u": u, "y": x}, model, method)
    found = result.outputs["y"].value if result.outputs else result.states["x"].mean
    assert found == pytest.approx(x, abs=1e-5)
    if result.states:
        assert result.log_likelihood == pytest.approx(len(x) * stats.norm.logpdf(0))


def test_dt_is_the_time_to_the_next_row(local):
    states = {"x": {"initial": 0, "rate": "z^2"}, "z": {"initial": 0, "next": "z + dt"}}
    result = run(local, {"t": DRAWN}, equations({}, states, {"y": "x", "w": "z - t"}), "simulate")
    area = np.append(0, np.cumsum(DRAWN[:-1] ** 2 * np.diff(DRAWN)))
    assert result.outputs["y"].value == pytest.approx(area, rel=1e-5)
    assert result.outputs["w"].value == pytest.approx(0 * DRAWN, abs=1e-12)


@pytest.mark.parametrize(
    ("t", "own"),
    [
        (np.round(np.arange(300) / 30, 3), False),
        (1.7e9 + np.arange(300) / 100, False),
        (np.arange(300) + np.random.default_rng(0).uniform(-0.02, 0.02, 300), True),
        (np.array([0, 1, 2.1, 3.1, 4.1]), True),
    ],
    ids=["rounded", "epoch", "jitter", "few"],
)
def test_jitter_is_kept_but_not_the_rounding_of_even_times(local, t, own):
    spec = DataSpec(dataset=local.upload({"t": t, "y": t}, time="t"), outputs=["y"])
    assert select(spec, local, "data", own_times=True).uneven == own


@pytest.mark.parametrize(
    ("t", "model", "words"),
    [
        (np.append(DRAWN, 5), ABSORBED, "goes back, in row 11"),
        (DRAWN, equations({"a": 0.5}, {"x": (1, "a*x")}, {"y": "x"}), "Set `resample`"),
        (DRAWN, ABSORBED | {"intersample": "band_limited"}, "Set `resample`"),
    ],
)
def test_times_that_a_model_cannot_take_are_refused(local, t, model, words):
    with pytest.raises(SpecError, match=words):
        run(local, sampled(t), model, "pe")
