"""The quick form of `benchmarks/mcmc_calibration.py`."""

import pytest

from tests.mcmc import calibration


@pytest.mark.parametrize("study", calibration.STUDIES)
def test_ranks_of_true_values_are_uniform(study):
    found = calibration.ranks(study, replications=25, seed=0)
    level = 0.01 / len(calibration.STUDIES) / len(found)
    assert min(map(calibration.p_value, found.values())) > level
