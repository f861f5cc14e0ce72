"""Checkpoints, the stopping rule, failures and refusals."""

import numpy as np
import pytest
from pydantic import ValidationError

from core.errors import EstimationError, SpecError
from core.local import Local
from tests.equations.models import equations
from tests.mcmc import posteriors
from tests.mcmc.posteriors import draws_of, sample
from tests.plants import BJ, box_jenkins, codes

COLUMNS = box_jenkins(np.random.default_rng(0), 100)


@pytest.mark.parametrize("case", posteriors.EVERY_SAMPLER)
def test_a_run_resumed_at_every_step_equals_an_unbroken_one(case):
    columns, model, method = posteriors.EVERY_SAMPLER[case]
    runners, results = (Local(), Local(resume=True)), []
    for runner in runners:
        result = sample(runner, columns, model, chains=2, draws=150, thin=2, **method)
        results.append(result.model_dump(exclude={"timing"}))
    np.testing.assert_equal(*map(draws_of, runners))
    np.testing.assert_equal(*results)


def test_thinning_keeps_every_so_many_of_the_same_chain(local):
    sample(local, COLUMNS, BJ, draws=300)
    whole = draws_of(local)["b1"]
    sample(local, COLUMNS, BJ, draws=100, thin=3)
    np.testing.assert_array_equal(draws_of(local)["b1"], whole[:, 2::3])
    assert len(set(whole[:, -1])) == 4


def test_the_stopping_rule_meets_its_targets_and_changes_no_draw(local):
    result = sample(local, COLUMNS, BJ, target_ess=2500)
    ruled, summaries = draws_of(local), [s for s in result.parameters.values() if s.std]
    assert min(s.ess_bulk for s in summaries) >= 2500 and max(s.r_hat for s in summaries) < 1.01
    assert result.converged and result.termination == "converged"
    sample(local, COLUMNS, BJ, draws=result.sampling.draws)
    np.testing.assert_equal(draws_of(local), ruled)


def test_a_job_that_runs_out_of_time_says_so(local):
    result = sample(local, COLUMNS, BJ, target_ess=1e9, warmup=10**8, max_seconds=0.3)
    assert result.converged is False and result.parameters["b1"].value is not None
    assert any("time ran out" in warning.message for warning in result.warnings)
    assert result.termination == "max_seconds"


@pytest.mark.parametrize("case", posteriors.EVERY_SAMPLER)
def test_with_no_time_at_all_a_chain_keeps_one_draw_and_claims_no_spread(local, case):
    columns, model, method = posteriors.EVERY_SAMPLER[case]
    result = sample(local, columns, model, chains=1, thin=10**6, max_seconds=1e-9, **method)
    assert (result.converged, result.termination) == (False, "max_seconds")
    assert result.sampling.draws == 1 and "not_converged" in codes(result)
    summaries = result.parameters | (result.derived or {})
    assert all(summary.std is None or summary.fixed for summary in summaries.values())


@pytest.mark.parametrize("draws", [None, 100])
def test_a_chain_that_had_no_time_to_tune_itself_is_cut_short_and_not_stuck(local, draws):
    """Steps this long are never taken, as those of a slow chain may not be before it is tuned."""
    method = {"sampler": "metropolis", "proposal": "plain", "step_size": 1e6, "warmup": 10**9}
    result = sample(local, COLUMNS, BJ, draws=draws, max_seconds=0.3, **method)
    assert (result.converged, result.termination) == (False, "max_seconds")


def test_too_few_draws_are_not_called_converged(local):
    for draws in (1, 30):
        result = sample(local, COLUMNS, BJ, draws=draws)
        assert result.converged is False and "not_converged" in codes(result)
        assert result.termination == "max_iterations"


@pytest.mark.parametrize("draws", [None, 200])
def test_a_chain_that_never_moves_fails_the_job(local, draws):
    with pytest.raises(EstimationError, match="stuck"):
        sample(
            local, COLUMNS, BJ, sampler="metropolis", proposal="plain", step_size=1e6, draws=draws
        )


def test_divergences_in_a_funnel_are_reported(local):
    block = {
        "v": {"value": 0, "prior": "normal(0, 2)"},
        "m": {"value": 0.1, "prior": "normal(0, 30)"},
    }
    outputs = {"y": "normal(where(k < 2, m, 0), where(k < 2, exp(v), 1))"}
    model = equations(block, {"x": ("0", "x")}, outputs)
    result = sample(local, {"y": np.array([0.0, 1.0, -1.0])}, model, sampler="nuts", draws=1000)
    assert result.sampling.divergences > 0 and "divergences" in codes(result)
    assert (result.converged, result.termination) == (False, "stalled")


UNIFORM = BJ | {"noise": {"distribution": "uniform"}}
GAPS = COLUMNS | {"y": np.where(np.arange(100) % 5 < 3, np.nan, COLUMNS["y"])}
OUTSIDE = BJ | {"parameters": {"b1": {"value": 3, "prior": "uniform(0, 1)"}}}


@pytest.mark.parametrize(
    ("columns", "model", "method", "words"),
    [
        (COLUMNS, BJ, {"sampler": "gibbs"}, "does not apply to polynomial"),
        (COLUMNS, BJ, {"particles": 100}, "process noise"),
        (COLUMNS, UNIFORM, {"sampler": "nuts"}, "no gradient"),
        (GAPS, UNIFORM, {}, "60 outputs are missing"),
        (COLUMNS, OUTSIDE, {}, "b1 is 3, outside"),
        ({"y": COLUMNS["y"]}, posteriors.volatility(), {"sampler": "metropolis"}, "pmmh"),
    ],
)
def test_refusals_name_the_cause(local, columns, model, method, words):
    with pytest.raises(SpecError, match=words):
        sample(local, columns, model, **method)


@pytest.mark.parametrize(
    "method",
    [
        {"sampler": "nuts", "proposal": "plain"},
        {"step_size": 1},
        {"sampler": "nuts", "particles": 9},
    ],
)
def test_an_option_of_another_sampler_is_refused(local, method):
    with pytest.raises(ValidationError):
        sample(local, COLUMNS, BJ, **method)
