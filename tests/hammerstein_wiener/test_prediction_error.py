"""Output-error fits: their starts, their gauge and their uncertainty."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import dlsim, lfilter

from tests.hammerstein_wiener import systems as s

POLYNOMIAL, PIECEWISE = {"type": "polynomial"}, {"type": "piecewise_linear"}
NAMES, TRUTH = list(s.BOTH_TRUTH), np.array(list(s.BOTH_TRUTH.values()))
POLE, RNG = 0.7 + 0.4j, np.random.default_rng(3)
U, E = RNG.standard_normal((2, 1500)), 0.05 * RNG.standard_normal((3, 1500))


def plant(v, b=(0, 0.3, 0.1)):
    return lfilter(b, [1, -1.4, 0.65], v)


def assert_recovered(result, variance=0.0025):
    assert abs(s.upper_pole(result) - POLE) < 0.01
    assert (result["converged"], result["warnings"]) == (True, [])
    noises = [name for name in result["parameters"] if name.startswith("noise_variance")]
    np.testing.assert_allclose(s.read(result, noises), variance, rtol=0.25)


def test_the_estimate_and_its_errors_are_those_of_scipy(local):
    columns = s.both_record(np.random.default_rng(0))
    result = s.run(local, columns, s.BOTH)

    def errors(p):
        z = lfilter([0, *p[2:4]], [1, *p[:2]], s.dead_zone(columns["u"], *p[4:6]), zi=p[9:])[0]
        return columns["y"] - np.clip(z + p[8], *p[6:8])

    found = least_squares(errors, np.r_[TRUTH, 0, 0, 0])
    std = np.sqrt(np.linalg.inv(found.jac.T @ found.jac).diagonal() * found.fun.var())[:8]
    assert (abs(s.read(result, NAMES) - found.x[:8]) < 0.1 * std).all()
    np.testing.assert_allclose(s.read(result, NAMES, "std"), std, rtol=0.15)
    curve = result["nonlinearities"]["outputs"]["y"]
    assert curve["std"][0] == pytest.approx(result["parameters"]["y.lower"]["std"], rel=1e-3)


def test_the_exported_blocks_simulate_the_fit(local):
    columns = {"u": U[0] + 4, "y": np.exp(0.5 * plant(np.tanh(U[0]), (0.2, 0.3, 0.1))) + E[0]}
    model = {"input_nonlinearity": PIECEWISE, "output_nonlinearity": POLYNOMIAL}
    result = s.run(local, columns, model | {"feedthrough": True})
    f, h = result["nonlinearities"]["inputs"]["u"], result["nonlinearities"]["outputs"]["y"]
    system = result["system"]
    v = np.interp(columns["u"], f["x"], f["value"]) - system["input_offset"]
    z = dlsim((*(system[name] for name in "ABCD"), 1), v, x0=system["initial_state"])[1][:, 0]
    simulated = np.interp(z + system["output_offset"], h["x"], h["value"])
    np.testing.assert_allclose(
        simulated, result["plots"]["estimation"]["y"]["simulated"], atol=0.01
    )
    assert z.std() == pytest.approx(1, abs=0.1)
    assert v.std() == pytest.approx(U[0].std(), rel=0.1)
    assert "scale_fixed" in s.codes(result["notes"])
    assert_recovered(result)


EXPRESSION = {"type": "expression", "expression": "k*tanh(x/w)", "parameters": {"k": 1, "w": 1}}
SINE = {"type": "expression", "expression": "k*sin(w*x)", "parameters": {"k": 1, "w": 1.3}}


@pytest.mark.parametrize(
    ("y", "before", "after"),
    [
        (plant(U[0] ** 2), POLYNOMIAL, None),
        (plant(U[0]) ** 2, None, POLYNOMIAL),
        (np.sin(2 * plant(U[0])), None, PIECEWISE | {"knots": 30}),
        (2 * np.tanh(plant(U[0])), None, EXPRESSION),
        (plant(np.sin(2 * U[0])), SINE, None),
        (-s.dead_zone(plant(np.clip(U[0], -1, 0.5)), -0.2, 0.4), s.SATURATION, s.DEAD_ZONE),
        (plant(abs(U[0])), PIECEWISE | {"knots": [-1, 0, 1]}, None),
    ],
    ids=["even input", "even output", "sine", "tanh", "sine input", "negative gain", "own knots"],
)
def test_it_finds_its_own_start(local, y, before, after):
    model = {"input_nonlinearity": before, "output_nonlinearity": after}
    assert_recovered(s.run(local, {"u": U[0], "y": y + E[0]}, model))


def test_units_do_not_matter(local):
    columns = s.both_record(np.random.default_rng(1))
    plain = s.run(local, columns, s.BOTH)
    scaled = s.run(local, {"u": 1e6 * columns["u"], "y": 1e-9 * (columns["y"] + 1000)}, s.BOTH)
    found = s.read(scaled, NAMES) / [1, 1, 1e-15, 1e-15, 1e6, 1e6, 1e-9, 1e-9]
    gap = found - [0, 0, 0, 0, 0, 0, 1000, 1000] - s.read(plain, NAMES)
    assert (abs(gap) < 0.2 * s.read(plain, NAMES, "std")).all()


def test_a_dead_zone_is_placed_for_zero_input(local):
    columns = {"u": U[0] + 0.3, "y": s.dead_zone(plant(U[0] + 0.3), -0.5, 0.7) + E[0]}
    result = s.run(local, columns, {"output_nonlinearity": s.DEAD_ZONE})
    np.testing.assert_allclose(s.read(result, ["y.lower", "y.upper"]), [-0.5, 0.7], atol=0.03)


def test_several_inputs_and_outputs_share_one_state(local):
    system = [[0.7, 0.4], [-0.4, 0.7]], [[1, 0], [0.3, 1]], [[1, 0], [0.2, 1]], np.zeros((2, 2)), 1
    z = dlsim(system, np.c_[np.clip(U[0], -1, 1), U[1]])[1].T
    y = np.array([s.dead_zone(z[0], -0.5, 0.5), z[1] + 0.3 * z[1] ** 2]) + E[:2]
    model = {
        "input_nonlinearity": [s.SATURATION, None],
        "output_nonlinearity": [s.DEAD_ZONE, POLYNOMIAL],
    }
    result = s.run(local, {"u1": U[0], "u2": U[1], "y1": y[0], "y2": y[1]}, model)
    assert_recovered(result)
    assert len(result["poles"]) == 2
    gain = np.linalg.solve(np.eye(2) - system[0], system[1])[0, 1]
    fitted = {"type": "fitted", "job": local.last_job}
    flat = local.run({"model": fitted, "method": {"type": "step_response"}})
    assert [warning.code for warning in flat.warnings] == ["flat_curve"]
    step = {"type": "step_response", "operating_point": {"u2": 1}}
    beyond = local.run({"model": fitted, "method": step}).step_response.channels["y1"]["u2"]
    assert beyond.value[-1] == pytest.approx(gain, rel=0.02)


@pytest.mark.parametrize("stored_earlier", [False, True])
def test_gain_and_margins_are_the_whole_plants_at_the_mean_input(local, stored_earlier):
    u = 3 + 0.3 * U[0]
    z = lfilter([0, 0.1], [1, -0.8], u**2 - 9) + 4.5
    curve = POLYNOMIAL | {"degree": 2}
    model = {"order": 1, "input_nonlinearity": curve, "output_nonlinearity": curve}
    result = s.run(local, {"u": u, "y": -(z**2) + 0.2 * E[0]}, model)
    # In a steady state y = -(u²/2)², whose slope is -u³.
    gain = -(u.mean() ** 3)
    assert result["operating_point"] == {"u": pytest.approx(u.mean())}
    assert result["derived"]["gain[y,u]"]["value"] == pytest.approx(gain, rel=0.005)
    if stored_earlier:
        local.fits[local.last_job].result.operating_point = None
    margins = {"type": "margins", "controller": {"numerator": [-0.1], "denominator": [1]}}
    found = local.run({"model": {"type": "fitted", "job": local.last_job}, "method": margins})
    # The loop's pole, 0.8 + 0.02 k gain, reaches -1.
    expected = pytest.approx(-1.8 / (0.02 * gain), rel=0.03 if stored_earlier else 0.005)
    assert found.gain_margin.value == expected


def test_sensors_on_one_signal_with_a_gap(local):
    z = plant(U[0])
    y = np.array([z**2, 3 * z + 5, np.clip(z, -1, 1)]) + E
    y[2, 100:300] = np.nan
    model = {"output_nonlinearity": [POLYNOMIAL, None, s.SATURATION], "shared_output": True}
    result = s.run(local, {"u": U[0], "y1": y[0], "y2": y[1], "y3": y[2]}, model)
    assert_recovered(result)
    np.testing.assert_allclose(s.read(result, ["y2.gain", "offset[y2]"]), [3, 5], atol=0.03)


def test_experiments_have_their_own_first_states_and_long_records_too(local):
    columns = s.both_record(np.random.default_rng(2), rows=9000)
    job = s.job(local, columns, s.BOTH)
    job["data"] = [job["data"] | {"rows": rows} for rows in ([0, 5000], [6000, 9000])]
    result = local.run(job).model_dump()
    assert (abs(s.read(result, NAMES) - TRUTH) < 4 * s.read(result, NAMES, "std")).all()
    plots = result["plots"]["estimation"]["y"]
    assert np.abs(np.subtract(plots["measured"], plots["simulated"])).max() < 0.5


@pytest.mark.parametrize("after", [None, s.SATURATION])
def test_an_integrator_gets_the_input_that_holds_it_steady(local, after):
    z = np.cumsum(lfilter([0, 0.3], [1, -0.6], np.clip(U[0], -1, 1)))
    y = np.clip(z, *np.quantile(z, [0.1, 0.9])) if after else z
    model = {"input_nonlinearity": s.SATURATION, "output_nonlinearity": after}
    result = s.run(local, {"u": U[0] + 2, "y": y + E[0]}, model)
    found = s.read(result, ["a1", "a2", "input_level", "noise_variance"])
    np.testing.assert_allclose(found, [-1.6, 0.6, 2, 0.0025], atol=0.01, rtol=0)
    assert result["warnings"] == []


def test_the_users_values_set_the_scale(local):
    columns = {"u": U[0], "y": plant(U[0]) ** 2 + E[0]}
    fixed = {"b1": {"value": 0.3, "fixed": True}}
    result = s.run(local, columns, {"output_nonlinearity": POLYNOMIAL, "parameters": fixed})
    assert_recovered(result)
    assert s.read(result, ["b1", "b2"]) == pytest.approx([0.3, 0.1], abs=0.005)
    assert "scale_fixed" not in s.codes(result["notes"])


def test_a_saturation_that_is_never_reached_gets_no_tight_interval(local):
    columns = {"u": U[0], "y": np.minimum(plant(U[0]), 1) + E[0]}
    result = s.run(local, columns, {"output_nonlinearity": s.SATURATION})
    lower = result["parameters"]["y.lower"]
    assert lower["std"] is None or lower["value"] < np.quantile(columns["y"], 0.005)
    assert result["parameters"]["y.upper"]["value"] == pytest.approx(1, abs=0.02)


TWO_LEVELS = {"u": np.sign(U[0]), "y": E[0]}
PROCESS = {"type": "gaussian_process"}


@pytest.mark.parametrize(
    ("columns", "model", "method", "field"),
    [
        (None, {"input_nonlinearity": [POLYNOMIAL] * 2}, "pe", "model.input_nonlinearity"),
        ({"y": E[0]}, {"input_nonlinearity": POLYNOMIAL}, "em", "model.input_nonlinearity"),
        ({"y": E[0]}, {"process_noise": False}, "pe", "model.process_noise"),
        (TWO_LEVELS, {"input_nonlinearity": POLYNOMIAL}, "pe", "model.input_nonlinearity"),
        (None, s.BOTH, "em", "method.type"),
        (None, {"output_nonlinearity": PROCESS}, "pe", "method.type"),
        (None, {"input_nonlinearity": PROCESS}, "mcmc", "model.input_nonlinearity"),
        (None, {"noise_order": 1}, "pe", "model.noise_order"),
        (
            None,
            s.BOTH | {"parameters": {"y.lower": 2, "y.upper": 1}},
            "pe",
            "model.parameters.y.lower",
        ),
        (
            None,
            {"output_nonlinearity": EXPRESSION | {"expression": "k*open(x)"}},
            "pe",
            "model.output_nonlinearity.expression",
        ),
    ],
)
def test_refusals_name_the_field(service, columns, model, method, field):
    problem = service.refusal(s.job(service, columns or {"u": U[0], "y": E[0]}, model, method))
    assert problem["field"] == field
