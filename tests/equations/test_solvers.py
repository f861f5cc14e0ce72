"""The routines that solve a step, and their derivatives, against SciPy."""

import numpy as np
import pytest
from scipy.integrate import quad_vec, solve_ivp
from scipy.linalg import expm, expm_frechet

from core.language import solution
from core.language.calculus import gradient, jacobian
from core.language.continuous import Differential
from core.language.evaluate import evaluate
from core.language.graph import ZERO, variable
from core.language.model import STEP_TIME, TIME
from core.language.parser import parse
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.solvers.linking import compile_linked, solve

ROBERTSON = {"x": "-a*x + 1e4*y*z", "y": "a*x - 1e4*y*z - 3e7*y^2", "z": "3e7*y^2"}
# The rates, the first state, the parameter `a` and the length of the step.
CASES = {
    "robertson": (ROBERTSON, [1, 0, 0], 0.04, 4e4),
    "van der pol": ({"x": "y", "y": "a*((1 - x^2)*y - x)"}, [2, 0], 1e3, 2.0),
    "pendulum": ({"x": "y", "y": "-a*sin(x) + cos(3*t)"}, [1, 0], 9.0, 20.0),
    "at rest": ({"x": "y", "y": "-a*sin(x)"}, [0, 0], 900.0, 1.0),
    "stiff and forced": ({"x": "-1e6*(x - sin(a*t)) - x^3"}, [3], 2.0, 5.0),
    "mixed units": ({"x": "1e-3*x*(1 - x/1e9)", "y": "-a*y^2*1e9"}, [1e8, 1e-9], 50.0, 1.0),
    "filling from empty": ({"x": "1 - a*sqrt(max(x, 0))"}, [0], 2.0, 3.0),
    "overflowing": ({"x": "a - 5*max(x - 1, 0)"}, [0.2], 1.0, 1.0),
    "linear and stiff": ({"x": "1e7*(y - x)", "y": "1e7*(x - y) - a*y + 2*t"}, [1, 0], 0.3, 2.0),
}


def stepped(rates):
    names = {name: variable(name) for name in (*rates, "a")} | {"t": TIME}
    slopes = {names[x]: parse(text, names, "rate") for x, text in rates.items()}
    return slopes, [law.mean for law in Differential(slopes, {}, {}).by_solution().values()]


def compiled(roots, values):
    function = compile_linked(Loops([*map(variable, values)], [], [Slot(writes=roots)]))
    function(1, 0, np.array([*values.values()], float), found := np.empty(len(roots)))
    return found


def by_scipy(slopes, start, a, length):
    """Return the last state, and its derivatives in the first and in `a`."""
    states, n = [*slopes], len(slopes)
    roots = [*slopes.values(), *np.ravel(jacobian([*slopes.values()], [*states, variable("a")]))]
    function = compile_linked(Loops([*states, variable("a"), TIME], [], [Slot(writes=roots)]))

    def rates(t, y):
        function(1, 0, np.array([*y[:n], a, t]), out := np.empty(len(roots)))
        J = out[n:].reshape(n, n + 1)
        slope = J[:, :n] @ y[n:].reshape(n, n + 1)
        slope[:, n] += J[:, n]
        return np.append(out[:n], slope)

    first = np.append(start, np.eye(n, n + 1))
    end = solve_ivp(
        rates,
        (0, length),
        first,
        "LSODA",
        rtol=1e-11,
        atol=1e-20 + 1e-14 * (np.arange(len(first)) >= n),
    ).y[:, -1]
    return end[:n], end[n:].reshape(n, n + 1)


@pytest.mark.parametrize("case", CASES)
def test_a_step_and_its_derivatives_are_those_of_scipy(case):
    rates, start, a, length = CASES[case]
    slopes, ends = stepped(rates)
    values = dict(zip(rates, start, strict=True)) | {"a": a, TIME.value: 0, STEP_TIME.value: length}
    end, derivatives = by_scipy(slopes, start, a, length)
    np.testing.assert_allclose(compiled(ends, values), end, rtol=1e-7)
    found = compiled([*np.ravel(jacobian(ends, [*slopes, variable("a")]))], values)
    np.testing.assert_allclose(found, derivatives.ravel(), rtol=1e-5, atol=1e-8)


def test_second_derivatives_are_those_of_the_logistic_curve():
    x, a = variable("x"), variable("a")
    (end,) = stepped({"x": "a*x*(1 - x)"})[1]
    exact = parse("x/(x + (1 - x)*exp(-2*a))", {"x": x, "a": a}, "")
    values = {"x": 0.1, "a": 1.5, TIME.value: 0, STEP_TIME.value: 2}
    ours, theirs = ([*np.ravel(jacobian(gradient(f, [x, a]), [x, a]))] for f in (end, exact))
    np.testing.assert_allclose(compiled(ours, values), evaluate(theirs, values), rtol=1e-7)


@pytest.mark.parametrize("loss", ["x", "x^2"])
@pytest.mark.parametrize("begin", [0.0, 3.0, 9.9995, 12.0])
def test_a_short_pulse_is_met_and_its_time_has_a_derivative(loss, begin):
    (end,) = stepped({"x": f"1000*(t >= a)*(t < a + 0.001) - 0.1*{loss}"})[1]

    def rate(t, x, inflow):
        return inflow - 0.1 * (x if loss == "x" else x**2)

    def exact(a):
        x, edges = [1.0], np.clip([0, a, a + 0.001, 10], 0, 10)
        for span, inflow in zip(np.diff(edges), (0, 1000, 0), strict=True):
            x = solve_ivp(rate, (0, span), x, "DOP853", args=[inflow], rtol=1e-13, atol=0).y[:, -1]
        return x[0]

    values = {"x": 1.0, "a": begin, TIME.value: 0, STEP_TIME.value: 10}
    value, slope = compiled([end, *gradient(end, [variable("a")])], values)
    assert value == pytest.approx(exact(begin), rel=1e-8)
    assert slope == pytest.approx((exact(begin + 1e-6) - exact(begin)) / 1e-6, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("rate", ["a*x^2", "-a*sqrt(x) - 1"])
def test_a_solution_that_ends_within_the_step_is_not_a_number(rate):
    values = {"x": 1.0, "a": 1.0, TIME.value: 0, STEP_TIME.value: 2}
    assert np.isnan(evaluate(stepped({"x": rate})[1], values, solve))


def test_a_solution_may_slide_along_a_jump():
    values = {"x": 1.0, "a": 2.0, TIME.value: 0, STEP_TIME.value: 1}
    assert abs(compiled(stepped({"x": "1 - a*(1 + sign(x))"})[1], values)[0]) < 1e-3


@pytest.mark.parametrize("size", [1e-3, 1.0, 30.0])
def test_the_noise_that_a_linear_step_gathers_is_its_integral(size):
    A = size * np.array([[0, 1, 0], [-4, -0.5, 1], [0, 0, -2]])
    values = {f"a{i}{j}": A[i, j] for i, j in np.argwhere(A)} | {"g": 0.7}
    matrix = [[variable(f"a{i}{j}") if A[i, j] else ZERO for j in range(3)] for i in range(3)]
    entries = np.ravel(solution.noise_covariance(matrix, [ZERO, variable("g"), variable("g")]))
    slopes = [gradient(entry, [variable("a10")])[0] for entry in entries]
    noise, direction = np.diag([0, 0.49, 0.49]), np.outer([0, 1, 0], [1, 0, 0])

    def integrands(s):
        change = expm_frechet(A * s, direction * s)[1] @ noise @ expm(A * s).T
        return np.append(expm(A * s) @ noise @ expm(A * s).T, change + change.T)

    exact = quad_vec(integrands, 0, 1, epsabs=1e-14)[0]
    np.testing.assert_allclose(compiled([*entries, *slopes], values), exact, rtol=1e-9, atol=1e-15)
