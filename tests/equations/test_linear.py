"""Equations as linear systems, against systems worked out by hand."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from core.errors import SpecError
from tests.plants import job


def equations(states, output, **parameters):
    states = {name: {"initial": 0} | state for name, state in states.items()}
    return {
        "type": "equations",
        "states": states,
        "outputs": {"y": output},
        "parameters": parameters,
    }


def analysed(local, model, kind="frequency_response", mean=0.5, **method):
    dataset = local.upload({"u": [0, 2 * mean], "y": [0, 1]}, 0.5)
    return local.run(job(dataset, model, type=kind, **method))


def response(result):
    curves = result.frequency_response
    channel = curves.channels["y"]["u"]
    found = channel.magnitude.value * np.exp(1j * np.radians(channel.phase.value))
    return np.array(curves.frequencies), found


def simulated(system, u):
    plant = control.ss(system.A, system.B, system.C, system.D, system.sample_time)
    moves = control.forced_response(plant, U=u - system.input_offset, X0=system.initial_state)
    return moves.outputs + system.output_offset


def test_a_fit_of_linear_equations_speaks_as_a_linear_model(local):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=30), 10)
    fine = np.r_[np.full(13, u[0]), np.repeat(u, 5)]
    y = 3 + lfilter([0, 2 * -np.expm1(-0.025)], [1, -np.exp(-0.025)], fine)[:1500:5]
    rate = "(K*delay(u, L) + 3 - x)/T"
    model = equations({"x": {"rate": rate, "initial": 3}}, "x", K=1.8, T=4.5, L=1.2)
    dataset = local.upload({"u": u, "y": y + 0.02 * rng.normal(size=300)}, 0.5)
    result = local.run(job(dataset, model, restarts=0))
    fitted, (K, T, L) = {"type": "fitted", "job": local.last_job}, map(result.parameters.get, "KTL")
    for name, own in (("gain[y,u]", K), ("pole[0].time_constant", T)):
        assert result.derived[name].interval == pytest.approx(own.interval, rel=1e-5)
    assert result.continuous.dead_times == [[L.value]] and abs(L.value - 1.3) < 3 * L.std
    assert result.continuous.poles[0] == pytest.approx((-1 / T.value, 0))
    assert result.poles[0] == pytest.approx((np.exp(-0.5 / T.value), 0))
    expected = result.plots.estimation["y"].simulated
    np.testing.assert_allclose(simulated(result.system, u), expected, atol=1e-4)
    margins = local.run({"model": fitted, "method": {"type": "margins"}})
    crossover = np.sqrt(K.value**2 - 1) / T.value
    lag = np.arctan(crossover * T.value) + crossover * L.value
    assert margins.phase_margin.value == pytest.approx(180 - np.degrees(lag))
    in_z = {"type": "margins", "controller": {"numerator": [1]}}
    sampled = local.run({"model": fitted, "method": in_z}).phase_margin.value
    s = result.system
    L = control.ss(s.A, s.B, s.C, s.D, 0.5)(np.exp(1j * np.linspace(0.1, 0.4, 3000)))
    assert sampled == pytest.approx(np.angle(-L[np.abs(np.abs(L) - 1).argmin()], True), abs=0.05)


def test_lags_of_inputs_and_outputs_are_a_difference_equation(local):
    output = "0.7*lag(y, 1) - 0.1*lag(y, 2) + lag(u, 30) + 0.5*delay(u, 15.7) + x"
    model = equations({"x": {"next": "0.5*x + lag(u, 31)"}}, output)
    result = analysed(local, model)
    w, found = response(result)
    q = np.exp(-0.5j * w)
    top = q**30 + 0.5 * (0.6 * q**31 + 0.4 * q**32) + q**32 / (1 - 0.5 * q)
    np.testing.assert_allclose(found, top / (1 - 0.7 * q + 0.1 * q**2))
    assert result.delayed_system.delays == [[30]] and result.continuous is None


def test_substeps_are_a_power_of_one_move(local):
    model = equations({"x": {"next": "x + dt*(u - x)"}}, "x") | {"substeps": 5}
    assert analysed(local, model).poles == [pytest.approx((0.9**5, 0))]


TANK = equations({"h": {"rate": "u - 0.5*sqrt(h)"}, "total": {"rate": "sqrt(h)"}}, "h")


@pytest.mark.parametrize(("asked", "level"), [({}, 1.0), ({"u": 1.5}, 9.0)])
def test_a_tank_is_linearised_where_its_inflow_holds_it(local, asked, level):
    result = analysed(local, TANK, operating_point=asked, frequencies=[0.1, 1, 100])
    w, found = response(result)
    np.testing.assert_allclose(found, 1 / (1j * w + 0.25 / np.sqrt(level)))
    assert result.operating_point == pytest.approx({"u": np.sqrt(level) / 2, "h": level})
    assert result.system.output_offset == pytest.approx([level])


def test_a_state_picks_one_of_several_rests(local):
    states = {"a": {"rate": "w", "initial": 2}, "w": {"rate": "u - sin(a) - 0.4*w"}}
    for asked, angle in (({}, np.pi / 6), ({"a": 3}, 5 * np.pi / 6)):
        w, found = response(analysed(local, equations(states, "a"), operating_point=asked))
        np.testing.assert_allclose(found, 1 / (np.cos(angle) + 0.4j * w - w**2))


def test_a_nonlinear_fit_is_tuned_at_its_mean_input(local):
    rng, x = np.random.default_rng(1), np.ones(301)
    u = 1 + 0.3 * rng.normal(size=300)
    for t in range(300):
        x[t + 1] = x[t] + 0.2 * (u[t] - 0.5 * x[t] ** 2)
    model = equations({"x": {"next": "x + b*(u - c*x^2)", "initial": 1}}, "x", b=0.25, c=0.4)
    result = local.run(
        job(local.upload({"u": u, "y": x[:-1] + 0.01 * rng.normal(size=300)}), model)
    )
    assert result.system is None and result.derived is None
    b, c = (result.parameters[name].value for name in "bc")
    tuned = local.run(
        {"model": {"type": "fitted", "job": local.last_job}, "method": {"type": "tune"}}
    )
    assert tuned.poles == [pytest.approx((1 - 2 * b * np.sqrt(c * u.mean()), 0))]
    assert tuned.probability_met > 0.95 and tuned.peak_sensitivity.std > 0


@pytest.mark.parametrize(
    ("states", "cause"),
    [
        ({"x": {"rate": "u - t*x"}}, "change with time"),
        ({"x": {"rate": "z - x"}, "z": {"next": "u"}}, "others a `next`"),
        ({"x": {"rate": "u + delay(u, 1) - x"}}, "different delays"),
        ({"x": {"rate": "u + x^2"}}, "No steady state"),
    ],
)
def test_equations_with_no_linear_system_are_refused(local, states, cause):
    with pytest.raises(SpecError, match=cause):
        analysed(local, equations(states, "x"), "margins")
