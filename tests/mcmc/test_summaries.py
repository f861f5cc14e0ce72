import tracemalloc

import numpy as np
import pytest
from arviz_stats.base.array import array_stats
from scipy import stats
from scipy.signal import lfilter

from core.uncertainty.summaries import summarise


def autoregression(shape, pole=0.9):
    noise = np.random.default_rng(0).standard_normal(shape)
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], noise)


@pytest.mark.parametrize("unit", [1.0, 1e-18])
def test_diagnostics_are_arvizs_in_any_units(unit):
    draws = np.exp(autoregression((4, 2000)))
    summary = summarise(unit * draws)
    assert summary.ess_bulk == pytest.approx(array_stats.ess(draws))
    assert summary.ess_tail == pytest.approx(array_stats.ess(draws, method="tail", prob=0.05))
    assert summary.r_hat == pytest.approx(array_stats.rhat(draws))
    assert summary.mcse / unit == pytest.approx(array_stats.mcse(draws))


def test_ten_million_draws_take_little_more_memory_than_they_fill():
    draws = autoregression((4, 2_500_000))
    tracemalloc.start()
    summary = summarise(draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * draws.nbytes
    assert summary.ess_bulk == pytest.approx(draws.size * 0.1 / 1.9, rel=0.05)
    assert summary.mcse == pytest.approx(np.sqrt(19 / draws.size), rel=0.05)
    np.testing.assert_allclose(summary.interval, [-1.96, 1.96], atol=0.02)
    np.testing.assert_allclose(summary.density.y, stats.norm.pdf(summary.density.x), atol=0.01)


def test_chains_that_stand_still_have_no_ess():
    assert np.isnan(summarise(np.repeat([[1.0], [2.0]], 100, axis=1)).ess_bulk)


def test_one_chain_is_split_for_its_r_hat():
    assert summarise(autoregression((1, 1001), 0.0) + np.linspace(0, 3, 1001)).r_hat > 1.1


def test_infinite_draws_leave_quantiles_and_no_mean():
    draws = autoregression((2, 500), 0.0)
    summary = summarise(np.where(draws > 1, np.inf, draws))
    assert summary.value is None and summary.interval[1] == np.inf
    assert summary.median == pytest.approx(np.median(draws), abs=0.01)
