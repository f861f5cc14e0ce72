import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.errors import SpecError
from core.language.calculus import gradient, tangents
from core.language.distributions import DISTRIBUTIONS
from core.language.evaluate import evaluate
from core.language.graph import ONE, is_affine, ordered, variable
from core.language.laws import Law
from core.language.operations import Table
from core.language.parser import FUNCTIONS, parse, parse_law
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.codegen.native import compile_loops

NAMES = {name: variable(name) for name in ("a", "x", "y", "lambda", "E", "gamma", "A[0,1]")}
A, X, Y = (NAMES[name] for name in "axy")
TABLE = Table((-1.0, 0.0, 0.5, 2.0, 2.5), (3.0, -1.0, 0.0, 4.0, 1.0))
PROPERTY = settings(deadline=None, derandomize=True, database=None, max_examples=120)


def read(text):
    return parse(text, NAMES, "field", {"map": TABLE})


def compiled(nodes, a, x, y):
    """Return the nodes from code over lanes, and from scalar code over steps."""
    constants, rows = np.append(a, TABLE.columns), np.array([x, y])
    wide, narrow = np.empty((len(nodes), len(x))), np.empty((len(x), len(nodes)))
    slots = [Slot([X, Y], lanes=True), Slot(writes=nodes, lanes=True)]
    compile_loops(Loops([A], [TABLE], slots))(1, len(x), constants, rows, wide)
    slots = [Slot([X, Y], moves=True), Slot(writes=nodes, moves=True)]
    compile_loops(Loops([A], [TABLE], slots))(len(x), 0, constants, rows.T.copy(), narrow)
    return wide, narrow.T


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2", -9),
        ("2^-1 + 2**3**2", 512.5),
        ("x - y - 1", 4),
        ("12/x/2", 2),
        ("1 + (x > y) + (x <= 3)*2 + (x == y) + (x != y)", 5),
        ("where(y >= 0, 1, clip(x, 0, 2.5))", 2.5),
        ("max(y, 1, x) + min(x, y) + sign(y)*abs(y)", -1),
        ("lambda*E + gamma + A[0, 1]", 2),
        (" 1.5e1 + .5 + 1. + cos(pi) ", 15.5),
        ("y^3 + map(1.25) + map(-7) + map(x)", -2),
    ],
)
def test_text_means_what_it_does_on_paper(text, value):
    values = {"x": 3.0, "y": -2.0, "lambda": 0.5, "E": 4.0, "gamma": 1.0, "A[0,1]": -1.0}
    assert evaluate([read(text)], values)[0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a*lamda", "character 3.*'lamda' is unknown. Did you mean 'lambda'"),
        ("sqr(x)", "Did you mean 'sqrt'"),
        ("2x", "character 2.*operator such as"),
        ("a(x + 1)", "not a function"),
        ("(x + 1", "ends too early"),
        ("x + 1)", "never opened"),
        ("", "ends too early"),
        ("0 < x < 1", "chained"),
        ("clip(x, 1)", "given 2 arguments"),
        ("normal(x)", r"normal\(mean, sd\)"),
        ("normal(x, -1)", "sd of normal must be positive"),
        ("a*x + normal(0, 1)", "whole of an equation"),
        ("normal(0, 1) + x", "whole of an equation"),
        ("x + 1/0", "not a finite number"),
        ("__import__('os').system('true')", "unknown"),
        ("x.real", "unknown"),
        ("x if a else y", "not expected"),
        ("x; y", "not part of the language"),
        ("(" * 100 + "x" + ")" * 100, "nested more than 60"),
        ("-" * 5000 + "x", "nested more than 60"),
        ("x+" * 6000 + "x", "limit is 10000"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_place_and_the_cause(text, words):
    with pytest.raises(SpecError, match=words) as caught:
        parse_law(text, NAMES, "model.outputs.y")
    assert caught.value.field == "model.outputs.y"


PIECES = [*NAMES, *FUNCTIONS, *DISTRIBUTIONS, *"()()(),,+-*/^<>=![]`.e019 ", "**", "1e999", "map("]


@settings(PROPERTY, max_examples=1500)
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_either_understood_or_refused(text):
    try:
        outcome = parse_law(text, NAMES, "field", {"map": TABLE})
    except SpecError as error:
        assert error.cause and error.remedy
    else:
        assert isinstance(outcome, Law)


def test_a_long_sum_needs_no_recursion():
    node = read("+".join(f"x*{i}" for i in range(1200)))
    assert evaluate(gradient(node, [X]), {})[0] == 1199 * 600


def grow(inner):
    calls = [
        st.tuples(*[inner] * fewest).map(lambda args, name=name: f"{name}({', '.join(args)})")
        for name, (fewest, _, _) in {**FUNCTIONS, "map": (1, 1, None)}.items()
    ]
    signs = st.sampled_from(["+", "-", "*", "/", "^", "<", ">="])
    return st.one_of(calls) | st.tuples(inner, signs, inner).map(lambda p: f"({' '.join(p)})")


TEXTS = st.recursive(st.sampled_from(["a", "x", "y", "x", "(-y)", "2", "0.3"]), grow, max_leaves=8)


@PROPERTY
@given(TEXTS)
def test_compiled_code_and_derivatives_agree_with_numpy(text):
    try:
        node = read(f"x*y + {text}")
    except SpecError:
        return
    x, y = np.random.default_rng(0).uniform(-2, 3, (2, 32))
    nodes = [node, gradient(node, [X])[0], tangents([node], {X: ONE})[0]]

    def at(shift):
        values = evaluate(nodes, {"a": 0.7 + shift**3, "x": x + shift, "y": y})
        return np.array([np.broadcast_to(value, x.shape) for value in values])

    exact, ahead, behind = at(0.0), at(1e-6), at(-1e-6)
    with np.errstate(all="ignore"):
        # At a jump or a pole, rounding decides the value.
        calm = (np.abs(ahead - behind) < 1e-2 * (1 + np.abs(exact))).all(axis=0)
        calm &= np.abs(exact).max(axis=0) < 1e4
        difference = (ahead[0] - behind[0]) / 2e-6
    for values in compiled(nodes, 0.7, x, y):
        np.testing.assert_allclose(values[:, calm], exact[:, calm], rtol=1e-7, atol=1e-7)
        np.testing.assert_array_equal(np.isnan(values[0]), np.isnan(exact[0]))
    for slope in exact[1:]:
        np.testing.assert_allclose(slope[calm], difference[calm], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "text", ["sin(x)", "cos(x)", "tanh(x)", "exp(x)", "log(x)", "x^y", "map(x)"]
)
def test_vector_functions_hold_over_the_whole_range(text):
    rng = np.random.default_rng(1)
    edges = [0.0, 1.0, -1.0, math.inf, math.nan, 1e-310, -3.0, 2.5]
    x = np.r_[rng.choice([-1, 1], 4000) * 10 ** rng.uniform(-12, 9, 4000), edges, edges]
    y = np.r_[rng.uniform(-3, 3, 2000), rng.integers(-4, 5, 2000), [0.0] * 8, [3.0] * 8]
    exact = evaluate([read(text)], {"x": x, "y": y})[0]
    for values in compiled([read(text)], 0.0, x, y):
        np.testing.assert_allclose(values[0], exact, rtol=3e-14, atol=1e-300)


def test_a_guarded_root_has_a_finite_slope_where_the_guard_holds():
    for text in ("a*sqrt(max(x, 0))", "a*sqrt(max(0, x))", "where(x > 0, a*sqrt(x), 0)"):
        node = read(text)
        slopes = [*gradient(node, [A, X]), *tangents([node], {X: Y, A: Y})]
        values = evaluate(slopes, {"a": 2.0, "x": np.array([-1.0, 0.0, 4.0]), "y": 1.0})
        np.testing.assert_array_equal(values, [[0, 0, 2], [0, 0, 0.5], [0, 0, 2.5]])


def test_linearity_is_recognised_from_structure():
    assert is_affine([read("exp(a)*(x - 2*y)/a + where(a > 0, x, -y) + map(a)")], [X, Y])
    for text in ("x*y", "a/x", "abs(x)", "where(x > 0, 1, 0)", "map(x)", "x^2"):
        assert not is_affine([read(text)], [X, Y])


def test_code_holds_no_names_and_is_shared_by_equal_structures():
    def loops(name, table):
        node = parse(f"map({name})*2", {name: variable(name)}, "field", {"map": table})
        return Loops([variable(name)], [table], [Slot(writes=[node])])

    first, second = loops("secret", TABLE), loops("other", Table(TABLE.x, TABLE.x))
    assert "secret" not in first.module()
    assert compile_loops(first) is compile_loops(second)
    assert len(ordered([read("sin(x*y) + sin(x*y)")])) == 5


def test_checking_equations_loads_no_compiler():
    script = "import sys, core.problem.resolve; "
    script += "assert not {'numba', 'llvmlite', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
