"""Stacks of plants and tallies of curves, against NumPy's own routines."""

import numpy as np
import pytest
from scipy.signal import dstep

from core.systems.plants import Plants
from core.uncertainty.posterior import Tally


@pytest.mark.parametrize(("n", "m", "p"), [(0, 1, 1), (1, 1, 1), (2, 3, 1), (7, 2, 3), (30, 1, 2)])
def test_frequency_response_is_that_of_a_dense_solve_whatever_the_states_units(n, m, p):
    rng, z = np.random.default_rng(n), np.exp(1j * np.linspace(0, np.pi, 9))
    A, B, C, D = (rng.normal(size=(3, *shape)) for shape in ((n, n), (n, m), (p, n), (p, m)))
    A[1] *= rng.random((n, n)) < 0.3
    shifted = z[:, None, None] * np.eye(n) - A[:, None]
    expected = C[:, None] @ np.linalg.solve(shifted, B[:, None]) + D[:, None]
    units = 10.0 ** rng.uniform(-8, 8, n)
    plants = Plants(A * units / units[:, None], B / units[:, None], C * units, D)
    np.testing.assert_allclose(plants.response(z), expected, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(plants.gains(), expected[:, 0].real, rtol=1e-8, atol=1e-10)


def test_step_response_is_scipys():
    rng, rows = np.random.default_rng(0), np.array([0, 1, 2, 7, 19])
    matrices = [0.3 * rng.normal(size=(2, *shape)) for shape in ((4, 4), (4, 2), (3, 4), (3, 2))]
    for found, *system in zip(Plants(*matrices).steps(rows), *matrices, strict=True):
        np.testing.assert_allclose(found, np.stack(dstep((*system, 1), n=20)[1], axis=2)[rows])


def test_a_tally_has_the_moments_and_quantiles_of_all_its_curves():
    curves = 1e6 + np.random.default_rng(0).gamma(2, size=(333, 200, 3))
    curves[5, 7, 1] = np.nan
    tally = Tally(curves[0])
    for part in np.array_split(curves, 4):
        tally.add(part)
    found = tally.bounds()
    np.testing.assert_allclose(found.value, curves.mean(axis=0), rtol=1e-13)
    np.testing.assert_allclose(found.std, curves.std(axis=0), rtol=1e-9)
    limits = np.quantile(curves, [0.025, 0.975], axis=0)
    np.testing.assert_allclose([found.lower, found.upper], limits, rtol=1e-13)
