"""Jobs that cannot run are refused before any computing, with the field and the cause."""

import numpy as np
import pytest

from core.errors import SpecError
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.plants import job

ARX = {"type": "arx", "na": 1, "nb": 1}


def block(**parameters):
    return {"model": {"parameters": parameters}}


@pytest.fixture
def resolved(local):
    u, y = np.random.default_rng(0).standard_normal((2, 40))
    holed = np.where(np.isin(np.arange(40), [0, 12, 13]), np.nan, np.arange(40.0))
    columns = {"u": u, "y": y, "holed": holed, "flat": np.ones(40), "huge": 1e200 * u}
    spec = job(local.upload(columns), ARX)

    def run(**changes):
        merged = {key: spec.get(key, spec["data"]) | change for key, change in changes.items()}
        return resolve(JobSpec(**spec | merged), local)

    return run


@pytest.mark.parametrize(
    ("changes", "field", "words"),
    [
        ({"data": {"dataset": "none"}}, "data.dataset", "no dataset"),
        ({"data": {"inputs": ["U"]}}, "data.inputs", "Did you mean 'u'"),
        ({"data": {"inputs": ["y"]}}, "data.outputs", "both an input and an output"),
        ({"data": {"inputs": []}}, "data.inputs", "name no input"),
        ({"data": {"outputs": []}}, "data.outputs", "No values"),
        ({"data": {"outputs": ["flat"]}}, "data.outputs", "constant"),
        ({"data": {"inputs": ["huge"]}}, "data.inputs", "Rescale"),
        (
            {"data": {"inputs": ["holed"], "rows": [5, 40]}},
            "data.inputs",
            "'holed' is missing in row 12",
        ),
        ({"data": {"rows": [30, 50]}}, "data.rows", "at most 40"),
        ({"data": {"rows": [0, 4]}}, "data.rows", "Too few rows"),
        ({"validation": {"settle": 40}}, "validation.settle", "leaves none"),
        ({"validation": {"inputs": ["u", "flat"]}}, "validation.inputs", "the model has"),
        ({"model": {"nb": [1, 1]}}, "model.nb", "2 orders for 1 inputs"),
        ({"model": {"nk": 45}}, "model.nk", "only 40"),
        ({"model": {"na": 30}}, "data.rows", "lower order"),
        (block(b2=1), "model.parameters.b2", "no parameter 'b2'"),
        (block(a1=[1, 2]), "model.parameters.a1.value", "single number"),
        (block(a1={"fixed": True}), "model.parameters.a1", "has no value"),
        (block(a1={"min": 1, "max": 0}), "model.parameters.a1", "no room"),
        (block(a1={"value": 2, "prior": "beta(2, 2)"}), "model.parameters.a1", "outside the range"),
        ({"method": {"type": "simulate"}}, "model.parameters.a1", "estimates nothing"),
        (
            {"method": {"type": "functional", "expressions": {"g": "a2"}}},
            "method.expressions.g",
            "a2",
        ),
        (
            {"method": {"type": "frequency_response", "frequencies": [4]}},
            "method.frequencies",
            "Nyquist",
        ),
    ],
)
def test_refusal(resolved, changes, field, words):
    with pytest.raises(SpecError) as caught:
        resolved(**changes)
    assert caught.value.field == field
    assert words in str(caught.value)


@pytest.mark.parametrize(("fill", "expected"), [("hold", [1, 11, 11]), ("linear", [1, 12, 13])])
def test_a_missing_input_is_filled_on_request(resolved, fill, expected):
    problem = resolved(data={"inputs": ["holed"], "fill_inputs": fill})
    assert problem.data.u[[0, 12, 13], 0].tolist() == expected
