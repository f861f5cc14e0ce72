"""The quick form of `benchmarks/mcmc_calibration.py`, and what it has the power to see."""

import functools

import numpy as np
import pytest
from scipy import stats

from tests.mcmc import calibration

REPLICATIONS = 100
# A factor on the posterior's width, a shift in its standard deviations, and the parameters hit.
FAULTS = {
    "one is half as wide": (0.5, 0.0, slice(1)),
    "one is twice as wide": (2.0, 0.0, slice(1)),
    "all are a quarter narrower": (0.75, 0.0, slice(None)),
    "all are half as wide again": (1.5, 0.0, slice(None)),
    "one is shifted": (1.0, 0.6, slice(1)),
}


@functools.cache
def replicated(study):
    return calibration.replicate(study, REPLICATIONS, seed=0)[1]


def spoilt(values, fault):
    (factor, shift, hit), values = FAULTS[fault], values.copy()
    draws = values[:, 1:, hit]
    mean, std = draws.mean(axis=1, keepdims=True), draws.std(axis=1, keepdims=True)
    draws[:] = mean + factor * (draws - mean) + shift * std
    return values


def exact(rng):
    """Return a study in which truth and draws share a normal law, with correlations of a half."""
    shape = (REPLICATIONS, calibration.RANKS)
    return rng.standard_normal((*shape, 3)) + rng.standard_normal((*shape, 1))


@pytest.mark.parametrize("study", calibration.STUDIES)
def test_true_values_rank_as_draws_do(study):
    assert calibration.passes(replicated(study))


@pytest.mark.parametrize("study", calibration.STUDIES)
def test_a_samplers_own_draws_fail_once_they_are_spoilt(study):
    for fault in ("one is half as wide", "one is twice as wide", "one is shifted"):
        assert not calibration.passes(spoilt(replicated(study), fault)), fault


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_nine_times_in_ten(fault):
    rng = np.random.default_rng(0)
    assert sum(calibration.passes(spoilt(exact(rng), fault)) for _ in range(200)) <= 20


def test_false_alarms_keep_to_their_level():
    rng = np.random.default_rng(0)
    found = np.array([calibration.p_values(exact(rng)) for _ in range(1000)])
    assert min(stats.kstest(column, "uniform").pvalue for column in found.T) > 0.001
    assert (found < 0.01).sum(axis=0).max() <= stats.binom.ppf(0.9999, len(found), 0.01)
