"""Noise before the output nonlinearity: the filter, EM and the blind case."""

import numpy as np
import pytest
from scipy.signal import freqz, lfilter
from scipy.stats import norm, sem

from core.local import Local
from tests.hammerstein_wiener import systems as s

NAMES, TRUTH = list(s.BOTH_TRUTH), np.array(list(s.BOTH_TRUTH.values()))
NOISY = s.BOTH | {"process_noise": True}
PROCESS = {"output_nonlinearity": {"type": "gaussian_process"}}


def fitted(runner, method, **more):
    return runner.run(
        {"model": {"type": "fitted", "job": runner.last_job}, "method": method} | more
    )


def test_the_guided_filter_is_unbiased_and_smooths_as_a_grid_does(local):
    rng = np.random.default_rng(0)
    y = np.clip(lfilter([0.6], [1, -0.8], rng.standard_normal(40)), -0.5, 1)
    y += 0.1 * rng.standard_normal(40)
    y[7] = np.nan
    grid, step = np.linspace(-6, 6, 1201, retstep=True)
    moves, exact = norm.pdf(grid[:, None], 0.8 * grid, 0.6) * step, 0.0
    weights = norm.pdf(grid, 0, 0.6) * step
    for value in y:
        weights = weights * np.nan_to_num(norm.pdf(value, np.clip(grid, -0.5, 1), 0.1), nan=1.0)
        exact, last = exact + np.log(weights.sum()), weights / weights.sum()
        weights = moves @ last
    values = {"a1": -0.8, "process_variance": 0.36, "noise_variance": 0.01}
    model = {"order": 1, "output_nonlinearity": s.SATURATION, "initial_state": "zero"}
    model["parameters"] = values | {"y.lower": -0.5, "y.upper": 1}
    runs = [s.run(local, {"y": y}, model, "filter", seed, particles=200) for seed in range(200)]
    ratios = np.exp(np.array([run["log_likelihood"] for run in runs]) - exact)
    assert abs(ratios.mean() - 1) < 4 * sem(ratios) < 0.25
    smoothed = s.run(local, {"y": y}, model, "smooth", particles=2000)["states"]["z"]
    assert smoothed["mean"][-1] == pytest.approx(last @ grid, abs=0.3 * smoothed["std"][-1])


def test_the_blind_example(service):
    result = s.run(service, s.blind_record(np.random.default_rng(0)), s.BLIND, "em", particles=100)
    ends = ["y1.lower", "y1.upper", "y2.lower", "y2.upper"]
    errors = s.read(result, ends) - [-0.8, 1.2, -0.5, 0.7]
    assert abs(s.upper_pole(result) - 0.9 * np.exp(0.5j)) < 0.05
    assert (abs(errors) < np.minimum(0.15, 4 * s.read(result, ends, "std"))).all()
    assert result["converged"]
    A, B, C = (np.array(result["system"][name]) for name in "ABC")
    response = [(C @ np.linalg.matrix_power(A, k) @ B)[0, 0] for k in range(200)]
    assert np.linalg.norm(response) == pytest.approx(1, abs=0.15)
    assert set(result["nonlinearities"]["outputs"]) == {"y1", "y2"}
    page = service.http.get(f"/v1/jobs/{service.last_job}/report").text
    curves = page.partition(">Nonlinearities<")[2].partition("<h2")[0]
    assert "y1 (output)" in curves and "y2 (output)" in curves and "w → y1" in page
    angles = np.array([0.1, 0.5, 2.0])
    found = fitted(service, {"type": "frequency_response", "frequencies": list(angles)})
    band = found["frequency_response"]["channels"]["y1"]["w"]["magnitude"]
    truth = abs(freqz(*s.unit_filter(0.9 * np.exp(0.5j)), angles)[1])
    assert (abs(band["value"] - truth) < np.minimum(4 * np.array(band["std"]), truth / 3)).all()


def test_pe_of_a_blind_model_uses_particles(local):
    result = s.run(local, s.blind_record(np.random.default_rng(0), rows=500), s.BLIND)
    assert "particle" in result["algorithm"]
    np.testing.assert_allclose(s.read(result, ["y2.lower", "y2.upper"]), [-0.5, 0.7], atol=0.15)


def test_em_finds_the_breakpoints_that_pe_misses(service):
    columns = s.both_record(np.random.default_rng(0), process=0.2)
    em, pe = s.run(service, columns, NOISY, "em"), s.run(service, columns, s.BOTH)
    assert (abs(s.read(em, NAMES) - TRUTH) < 4 * s.read(em, NAMES, "std")).all()
    widths = [np.diff(s.read(result, NAMES[-2:]))[0] for result in (em, pe)]
    assert widths[1] < 2.35 < widths[0] < 2.45


def test_particles_agree_with_the_kalman_filter_on_a_linear_sensor(local):
    """The backward pass judges a path by its next few rows only, which must not bias EM."""
    rng = np.random.default_rng(1)
    u, w, e = rng.standard_normal((3, 500))
    y = lfilter([0, 1], [1, -0.8], np.clip(u, -1, 1)) + lfilter([0.3], [1, -0.8], w) + 0.3 * e
    model = {"order": 1, "input_nonlinearity": s.SATURATION, "process_noise": True}
    model |= {"noise_order": 1, "parameters": {"c1": {"value": 0.5, "fixed": True}}}
    rough = s.run(local, {"u": u, "y": y}, model, "em", particles=400)
    # The corners give the likelihood several summits, so the exact fit starts on the same one.
    data = s.job(local, {"u": u, "y": y}, model)["data"]
    exact = fitted(local, {"type": "em"}, data=data).model_dump()
    names = ["a1", "b1", "u.lower", "u.upper", "process_variance", "noise_variance"]
    assert "particle" in rough["algorithm"] and "particle" not in exact["algorithm"]
    assert (
        abs(s.read(rough, names) - s.read(exact, names)) < 0.5 * s.read(exact, names, "std")
    ).all()


@pytest.mark.parametrize(
    ("model", "method", "options"),
    [
        (s.BOTH, "pe", {"starts": 2}),
        (NOISY, "em", {"max_iterations": 3}),
        (PROCESS | {"process_noise": True}, "mcmc", {"chains": 1, "warmup": 10, "draws": 10}),
    ],
)
def test_a_resumed_run_is_the_same(model, method, options):
    columns = s.both_record(np.random.default_rng(0), rows=150, process=0.1)
    whole, cut = (s.run(Local(resume), columns, model, method, **options) for resume in (0, 1))
    np.testing.assert_equal(whole | {"timing": 0}, cut | {"timing": 0})


def test_draws_agree_with_the_asymptotic_errors_and_feed_margins(service):
    columns = s.both_record(np.random.default_rng(0))
    margins = {"type": "margins", "controller": {"numerator": [0.2], "denominator": [1]}}
    # Just beyond the dead zone, and short of the saturation, both curves have a slope of 1.
    margins["operating_point"] = {"u": 0.45}
    pe, by_pe = s.run(service, columns, s.BOTH), fitted(service, margins)
    mcmc, by_draws = s.run(service, columns, s.BOTH, "mcmc"), fitted(service, margins)
    std = s.read(pe, NAMES, "std")
    assert mcmc["converged"] and (abs(s.read(mcmc, NAMES) - s.read(pe, NAMES)) < 0.5 * std).all()
    np.testing.assert_allclose(s.read(mcmc, NAMES, "std"), std, rtol=0.25)
    # The loop's poles reach the unit circle where a2 + k b2 = 1.
    for margin in (by_pe["gain_margin"], by_draws["gain_margin"]):
        assert abs(margin["value"] - 0.35 / 0.25 / 0.2) < 4 * margin["std"] < 1.5


def test_a_fit_starts_another_and_simulates_new_inputs(local):
    columns, _ = s.wiener_record(np.random.default_rng(0), np.square)
    model = {"output_nonlinearity": {"type": "polynomial"}}
    first, data = s.run(local, columns, model), s.job(local, columns, model)["data"]
    again = fitted(local, {"type": "pe"}, data=data)
    assert again.log_likelihood == pytest.approx(first["log_likelihood"], abs=0.01)
    assert again.warnings == []
    other, z = s.wiener_record(np.random.default_rng(1), np.square)
    simulated = fitted(local, {"type": "simulate"}, data=s.job(local, other, model)["data"])
    assert np.std(simulated.outputs["y"].value[30:] - z[30:] ** 2) < 0.03


def test_the_heat_exchanger_gains_from_an_input_curve(service, records):
    fits = s.heat_exchanger_fits(service, records)
    print(fits)
    linear = max(fits["linear"], fits["state_space"])
    assert min(fits["polynomial"], fits["piecewise_linear"]) > linear + 5
