import numpy as np
import pytest

from core.errors import SpecError
from tests.equations.models import equations, fixed, run

STATES = {"x": ("0", "normal(a*x + u, 1)")}
DOUBLING = {f"d{i}": f"sin(d{i + 1}) + d{i + 1}*{i + 2}" for i in range(400)} | {"d400": "x"}


def model(parameters=None, states=STATES, outputs=None, **more):
    return equations(parameters or {"a": 0.5}, states, outputs or {"y": "normal(x, 1)"}, **more)


@pytest.mark.parametrize(
    ("spec", "method", "words"),
    [
        (model(states={"x": ("0", "aa*x")}), "pe", r"states.x.next.*'aa' is unknown.*mean 'a'"),
        (model(outputs={"y": "normal(x, 1) + y"}), "pe", "model.outputs.y"),
        (model({"a": 1, "k": 2}), "pe", "parameters.k.*already the row number"),
        (model({"a": 1, "x": 2}), "pe", "states.x.*already a parameter"),
        (model({"a": 1, "u": 2}), "pe", "data.inputs.*already a parameter"),
        (model({"a": 1, "my gain": 2}), "pe", "not a name"),
        (model({"a": 1, "b": 2}), "pe", "b is in no equation"),
        (model({"a": fixed(1)}), "em", "No parameter is free"),
        (model({"a": [0.0] * 201}), "pe", "limit is 200"),
        (model({"a": 1, "s": -1}, outputs={"y": "normal(x, s)"}), "pe", "s is -1, outside"),
        (model({"a": {"min": 0}}), "filter", "a has no value"),
        (model(define={"p": "q + 1", "q": "2*p"}), "pe", "circle"),
        (model(define={f"d{i}": "x+" * 4000 + "x" for i in range(7)}), "pe", "limit is 50000"),
        (
            model(
                states={f"x{i}" if i else "x": {"initial": 0, "rate": "a*d0"} for i in range(9)},
                define={
                    name: f"({text})*exp(x/{len(name)}.{name[1:]})"
                    for name, text in DOUBLING.items()
                },
            ),
            "pe",
            "limit",
        ),
        (model(states={"x": ("x", "a*x")}), "pe", "initial state cannot depend"),
        (model(states={"x": ("0", "a*x + u")}), "em", "nothing latent"),
        (model(outputs={"y": "x"}), "filter", "no noise"),
        (model(outputs={"y": "poisson(exp(x))"}), "em", "is 0.5 in row 1, which poisson cannot"),
        (model(outputs={"y": "uniform(x - a, x + a)"}), "em", "a moves the edge"),
        (model(outputs={"y": "normal(0, exp(x))"}), "pe", "Use 'em'"),
        (model(states={"x": ("0", "a*x*k + u")}), "step_response", "change with time"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_its_cause(local, spec, method, words):
    with pytest.raises(SpecError, match=words):
        run(local, {"u": np.ones(9), "y": np.arange(9) / 2}, spec, method)


def test_names_of_other_languages_are_ordinary(local):
    parameters = {"lambda": 2.0, "E": 3.0, "gamma": 4.0, "exp": 0.0, "import": 1.0}
    spec = equations(parameters, {}, {"y": "gamma(gamma*exp(exp) + import, lambda/E + `u (V)`)"})
    result = run(local, {"u (V)": [1 / 3, 4 / 3]}, spec, "simulate")
    assert result.outputs["y"].value == pytest.approx([5, 2.5])


def test_the_exact_smoother_refuses_more_pairs_than_it_could_pause_between(local):
    with pytest.raises(SpecError, match="at most 63245 particles"):
        run(local, {"u": [1, 2], "y": [1, 2]}, model(), "smooth", smoother="exact", particles=10**5)
