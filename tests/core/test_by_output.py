"""Polynomial models of several outputs."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter
from sysid_client.results import _with_delay_states

from core.errors import SpecError
from core.local import Local
from core.schema.models.polynomial import PolynomialSpec
from tests.plants import codes, fit, job, stds, values

# Wood and Berry's column, in rows of 0.25 minutes.
GAINS = np.array([[12.8, -18.9], [6.6, -19.4]])
POLES = np.exp(-0.25 / np.array([[16.7, 21], [10.9, 14.4]]))
NK = np.array([[5, 13], [29, 13]])
INPUTS, OUTPUTS = ("u0", "u1"), ("y0", "y1")
COLUMN = {
    "type": "oe",
    "nb": 1,
    "nf": 1,
    "outputs": {name: {"nk": nk} for name, nk in zip(OUTPUTS, NK.tolist(), strict=True)},
}


def respond(u, b, poles):
    def channel(i, j):
        return lfilter([0] * NK[i, j] + [b[i, j]], [1, -poles[i, j]], u[j])

    return np.array([channel(i, 0) + channel(i, 1) for i in range(2)])


def column(rows=2000, early=300):
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], (2, (rows + early) // 20)).repeat(20, axis=1)
    y = respond(u, GAINS * (1 - POLES), POLES) + 0.2 * rng.normal(size=u.shape)
    return dict(
        zip((*INPUTS, *OUTPUTS), np.vstack([u, y + np.c_[[5, -3]]])[:, early:], strict=True)
    )


def coefficients(result):
    names = [(f"b{NK[i, j]}[y{i},u{j}]", f"f1[y{i},u{j}]") for i in range(2) for j in range(2)]
    b, f = np.array([values(result, *pair) for pair in names]).T.reshape(2, 2, 2)
    return b, -f


def test_each_output_is_fitted_as_it_is_alone():
    local, columns = Local(resume=True), column()
    columns["y1"][[100, 101, 700]] = np.nan
    own = {"nk": [29, 13], "nc": 1, "integrate_noise": True}
    model = COLUMN | {"type": "bj", "nc": 0, "nd": 0, "outputs": COLUMN["outputs"] | {"y1": own}}
    model["parameters"] = {"c1[y1]": {"value": -0.9, "fixed": True}}
    joint, spec, total = fit(local, columns, model, OUTPUTS), PolynomialSpec(**model), 0
    for name in OUTPUTS:
        alone = local.run(job(local.upload(columns), spec.of_output(name), INPUTS, [name]))
        names = [spec.joint_name(name, entry) for entry in alone.parameters]
        np.testing.assert_array_equal(values(joint, *names), values(alone, *alone.parameters))
        assert stds(joint, *names).tolist() == pytest.approx(
            stds(alone, *alone.parameters).tolist()
        )
        for key in (f"gain[{name},u0]", f"innovation_covariance[{name},{name}]"):
            assert joint.derived[key].interval == pytest.approx(alone.derived[key].interval, 5e-3)
        assert joint.fit.estimation[name] == alone.fit.estimation[name]
        total += alone.log_likelihood
    assert joint.log_likelihood == pytest.approx(total) and joint.parameters["c1[y1]"].fixed


def test_the_column_and_its_analyses(local):
    columns = column()
    result = fit(local, columns, COLUMN, OUTPUTS)
    fitted, (b, poles) = {"type": "fitted", "job": local.last_job}, coefficients(result)
    gains = [[result.derived[f"gain[{y},{u}]"].value for u in INPUTS] for y in OUTPUTS]
    np.testing.assert_allclose(gains, GAINS, rtol=0.01)
    assert not codes(result)
    z, s, short = np.exp(0.2j), result.system, result.delayed_system
    exact, plant = b * z**-NK / (1 - poles / z), control.ss(s.A, s.B, s.C, s.D, 1)
    np.testing.assert_allclose(plant(z), exact)
    matrices = [np.array(m) for m in (short.A, short.B, short.C, short.D)]
    written = control.ss(*_with_delay_states(matrices, np.array(short.delays)), 1)
    np.testing.assert_allclose(written(z), exact)

    def analyse(**method):
        return local.run(job(local.upload(columns), fitted, INPUTS, OUTPUTS, **method))

    curve = analyse(type="frequency_response", frequencies=[0.2]).frequency_response
    assert curve.channels["y1"]["u0"].magnitude.value[0] == pytest.approx(abs(exact[1, 0]), 1e-5)
    step = analyse(type="step_response", steps=60).step_response.channels["y1"]["u0"].value
    np.testing.assert_allclose(step, respond(np.outer([1, 0], np.ones(60)), b, poles)[1], 1e-5)
    u = np.array([columns[name] for name in INPUTS]) - np.c_[s.input_offset]
    y = control.forced_response(plant, U=u, X0=s.initial_state).outputs + np.c_[s.output_offset]
    for more in ({}, {"initial_state": s.initial_state}):
        outputs = analyse(type="simulate", **more).outputs
        np.testing.assert_allclose([outputs[name].value for name in OUTPUTS], y, atol=1e-4)
    predicted = analyse(type="predict", horizon=5)
    assert predicted.fit.estimation["y1"].prediction_rmse == pytest.approx(0.2, 0.05)
    ratio = analyse(type="functional", expressions={"r": "b29[y1,u0] / (1 + f1[y1,u0])"}).values
    assert ratio["r"].std == pytest.approx(result.derived["gain[y1,u0]"].std, 1e-3)
    controller = {"numerator": [0.2], "denominator": [1]}
    found = analyse(type="margins", output="y1", input="u0", controller=controller)
    w = np.linspace(1e-4, 0.5, 5000)
    loop = 0.2 * b[1, 0] * np.exp(-29j * w) / (1 - poles[1, 0] * np.exp(-1j * w))
    crossing = np.interp(np.pi, -np.unwrap(np.angle(loop)), np.abs(loop))
    assert found.gain_margin.value == pytest.approx(1 / crossing, 1e-4)


@pytest.mark.parametrize("more", [{}, {"initial_state": "steady"}, {"integrate_noise": True}])
@pytest.mark.parametrize("kind", [{"type": "oe", "nf": 1}, {"type": "arx", "na": 1}])
def test_an_input_with_no_b_is_left_out(local, kind, more):
    rng = np.random.default_rng(1)
    u, v, e, other = rng.normal(size=(4, 400))
    y = lfilter([0, 1], [1, -0.5], u - u[0]) + 0.01 * e
    model = kind | {"outputs": {"y": {"nb": [1, 0]}, "z": {"nb": 0} | more}}
    result = fit(local, {"u": u, "v": v, "y": y, "z": 4 + other}, model, ("y", "z"))
    assert result.derived["gain[y,u]"].value == pytest.approx(2, 0.01)
    assert [result.derived[f"gain[{c}]"].value for c in ("y,v", "z,u", "z,v")] == [0, 0, 0]
    assert "f1[y,v]" not in result.parameters and result.converged


def test_an_integrator_beside_a_stable_output_is_exported_about_one_offset(local):
    rng = np.random.default_rng(2)
    u = rng.normal(size=500) + 0.3
    y = [lfilter([0, 1], [1, -pole], u - 0.25) + 0.05 * rng.normal(size=500) for pole in (0.5, 1)]
    result = fit(local, {"u": u, "y": y[0], "z": y[1]}, {"type": "oe", "nb": 1, "nf": 1}, "yz")
    s = result.system
    plant = control.ss(s.A, s.B, s.C, s.D, 1)
    run = control.forced_response(plant, U=u - s.input_offset, X0=s.initial_state).outputs
    rmse = np.sqrt(np.mean((run + np.c_[s.output_offset] - y) ** 2, axis=1))
    np.testing.assert_allclose(rmse, [result.fit.estimation[n].simulation_rmse for n in "yz"])
    assert s.input_offset[0] == pytest.approx(0.25, abs=0.02) and rmse.max() < 0.06


@pytest.mark.parametrize("sampler", ["metropolis", "nuts"])
def test_a_posterior_agrees_with_the_fit(local, sampler):
    columns = column(600)
    point = fit(local, columns, COLUMN, OUTPUTS)
    draws = {"metropolis": 20000, "nuts": 400}[sampler]
    drawn = fit(
        local, columns, COLUMN, OUTPUTS, type="mcmc", sampler=sampler, draws=draws, chains=2
    )
    for name in ("gain[y0,u1]", "gain[y1,u0]"):
        ours, theirs = drawn.derived[name], point.derived[name]
        assert abs(ours.value - theirs.value) < 0.4 * theirs.std
        assert ours.std == pytest.approx(theirs.std, 0.25)


@pytest.mark.parametrize(
    ("outputs", "field"),
    [
        ({"y2": {}}, "model.outputs.y2"),
        ({"y1": {"nb": [1, 1, 1]}}, "model.outputs.y1.nb"),
        ({"y1": {"nk": 5000}}, "model.outputs.y1.nk"),
    ],
)
def test_a_refusal_names_the_output(local, outputs, field):
    with pytest.raises(SpecError) as caught:
        fit(local, column(200), COLUMN | {"outputs": outputs}, OUTPUTS)
    assert caught.value.field == field


def test_a_noise_model_in_doubt_has_no_intervals_for_that_output_alone(local):
    u, e = np.random.default_rng(0).standard_normal((2, 200))
    y0, y1 = (np.r_[0, u[:-1]] + lfilter([1, -zero], [1], e) for zero in (1.0, 0.5))
    model = {"type": "armax", "na": 0, "nb": 1, "nc": 1, "initial_state": "estimate"}
    found = fit(local, {"u": u, "y0": y0, "y1": y1}, model, OUTPUTS).parameters
    assert found["c1[y0]"].interval is None and found["c1[y1]"].interval is not None
