"""How a search ends, and what the result then says."""

import itertools
import time

import numpy as np
import pytest

from tests.equations.models import equations, run
from tests.plants import BJ, box_jenkins, codes, fit, random_plant


def test_a_search_that_meets_the_edge_of_a_root_has_stalled_with_the_rest_fitted(local):
    rng = np.random.default_rng(0)
    u = rng.uniform(0, 1, 300)
    y = 2 * np.sqrt(np.maximum(u - 0.3, 0)) + 0.05 * rng.standard_normal(300)
    model = equations({"b": 1.0, "c": -0.2}, {}, {"y": "b*sqrt(u-c)"})
    result = run(local, {"u": u, "y": y}, model, "pe")
    assert (result.converged, result.termination) == (False, "stalled")
    assert "not_converged" in codes(result) and "max_iterations" not in str(result.warnings)
    regressor = np.sqrt(u - result.parameters["c"].value)
    assert result.parameters["b"].value == pytest.approx(
        regressor @ y / (regressor @ regressor), 1e-3
    )


@pytest.mark.parametrize("seed", [11, 13])
def test_restarts_have_an_option_of_their_own(local, seed):
    """On these records the first start ends at a poor optimum."""
    columns = random_plant(np.random.default_rng(seed), "bj", 150).columns
    model = {"type": "state_space", "order": 3, "initial_state": "estimate"}
    default, limited, once = (
        fit(local, columns, model, type="em", **options)
        for options in ({}, {"max_iterations": 100_000}, {"restarts": 0})
    )
    assert limited.log_likelihood == default.log_likelihood > once.log_likelihood + 0.05


def test_a_result_has_one_bic_for_the_chosen_model_and_textbook_ones_for_its_rivals(local):
    columns = box_jenkins(np.random.default_rng(1), 500)
    result = fit(local, columns, {"type": "armax"})
    chosen, rival, *_ = result.search
    assert (chosen.aic, chosen.bic) == (result.criteria.aic, result.criteria.bic)
    alone = fit(local, columns, {"type": "armax"} | rival.orders).criteria
    assert rival.parameters == alone.parameters and rival.bic == pytest.approx(alone.bic, abs=0.5)


def test_waiting_for_the_processor_does_not_use_up_max_seconds(local, monkeypatch):
    hours = itertools.count(0, 3600)
    for clock in ("perf_counter", "monotonic", "time"):
        monkeypatch.setattr(time, clock, lambda: float(next(hours)))
    result = fit(local, box_jenkins(np.random.default_rng(0)), {"type": "armax"}, max_seconds=600)
    assert result.converged and len(result.search) > 5


@pytest.mark.parametrize(
    "model",
    [
        BJ,
        {"type": "armax"},
        {"type": "state_space"},
        {"type": "hammerstein_wiener", "order": 2, "input_nonlinearity": {"type": "saturation"}},
    ],
)
def test_what_max_seconds_cuts_short_says_so(local, model):
    result = fit(local, box_jenkins(np.random.default_rng(0)), model, max_seconds=1e-9)
    assert (result.converged, result.termination) == (False, "max_seconds")
    (message,) = (w.message for w in result.warnings if w.code == "not_converged")
    assert "max_seconds" in message and "max_iterations" not in message


def test_a_result_names_the_reason_for_its_algorithm(local):
    columns, model = box_jenkins(np.random.default_rng(0)), {"type": "state_space", "order": 3}
    whole = fit(local, columns, model)
    columns["y"][100:110] = np.nan
    with_gap = fit(local, columns, model)
    assert "Gauss-Newton" in whole.algorithm and "Jacobian" in whole.algorithm_reason
    assert "exact likelihood" in with_gap.algorithm and "constant gain" in with_gap.algorithm_reason
