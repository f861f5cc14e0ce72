import numpy as np
import pytest
from scipy.signal import lfilter

from core.local import Local
from tests.hammerstein_wiener.long_records import validated
from tests.plants import fit


def test_a_spare_pole_does_not_grow_unseen_and_the_seed_changes_nothing():
    first, second = (
        validated(Local(resume=bool(seed)), np.random.default_rng(0), seed) for seed in (0, 1)
    )
    assert first.parameters == second.parameters
    assert first.converged
    assert first.fit.validation["y"].simulation > first.fit.estimation["y"].simulation - 2


@pytest.mark.parametrize("pole", [1.0, 1.0004, 1.001])
def test_a_pole_may_grow_as_the_output_does(pole):
    u, e = np.random.default_rng(1).standard_normal((2, 6000))
    columns = {"u": u, "y": lfilter([0, 1], [1, -pole], u) + e}
    result = fit(Local(), columns, {"type": "hammerstein_wiener", "order": 1})
    assert result.poles[0][0] == pytest.approx(pole, abs=1e-5)
