"""Continuous plants with dead times, against dense solves and SciPy's simulation."""

import numpy as np
import pytest
from scipy.signal import lsim

from core.data.records import Experiment
from core.systems.continuous import ContinuousPlants
from core.systems.delay_states import with_delay_lines

FINE, ROW = 0.05, 0.5


def random_plants(by_input):
    rng = np.random.default_rng(3)
    A, B, C, D = (rng.normal(size=(3, *shape)) for shape in ((4, 4), (4, 2), (3, 4), (3, 2)))
    dead_times = FINE * rng.integers(0, 35, (3, 1 if by_input else 3, 2))
    dead_times[0, :, 0] = 2 * ROW
    return ContinuousPlants(A - 2 * np.eye(4), B, C, D, np.broadcast_to(dead_times, D.shape))


def finely_simulated(plants, model, u):
    """Return each channel's share of the outputs at the rows, from a grid that has each delay."""
    each, y = round(ROW / FINE), np.zeros((len(u), *plants.D.shape[1:]))
    for i, j in np.ndindex(y.shape[1:]):
        late = np.zeros(round(plants.dead_times[model, i, j] / FINE))
        held = np.r_[late, np.repeat(u[:, j], each)][: each * len(u)]
        A, B, C, D = (part[model] for part in (plants.A, plants.B, plants.C, plants.D))
        channel = A, B[:, [j]], C[[i]], D[i, j]
        y[:, i, j] = lsim(channel, held, FINE * np.arange(len(held)), interp=False)[1][::each]
    return y


def test_the_response_is_that_of_a_dense_solve():
    plants, s = random_plants(by_input=False), 1j * np.array([0, 0.3, 7])
    states = np.linalg.solve(s[:, None, None] * np.eye(4) - plants.A[:, None], plants.B[:, None])
    expected = plants.C[:, None] @ states + plants.D[:, None]
    expected *= np.exp(-s[:, None, None] * plants.dead_times[:, None])
    np.testing.assert_allclose(plants.response(s), expected)
    np.testing.assert_allclose(plants.gains(), expected[:, 0].real)
    np.testing.assert_allclose(plants.sampled(ROW).gains(), plants.gains())


@pytest.mark.parametrize("by_input", [True, False])
def test_sampling_is_exact_with_dead_times_between_rows(by_input):
    plants, u = random_plants(by_input), np.random.default_rng(0).normal(size=(12, 2))
    steps, z = plants.steps(np.arange(12), ROW), np.exp(0.7j)
    tops, bottoms = plants.sampled(ROW).transfer(2, 1)
    for model in range(3):
        expected = finely_simulated(plants, model, np.ones((12, 2)))
        np.testing.assert_allclose(steps[model], expected, atol=1e-10)
        system = plants[model:].system(ROW, np.eye(3), np.zeros(2), np.zeros(3))
        assert len(system.A) == (4 if by_input else 12)
        expected = finely_simulated(plants, model, u).sum(axis=2)
        for form in (system, with_delay_lines(system)):
            track = form.simulate(Experiment(u, np.zeros((12, 3))), np.zeros(len(form.A)))
            np.testing.assert_allclose(track.mean, expected, atol=1e-10)
        response = plants.sampled(ROW).response(np.array([z]))[model, 0, 2, 1]
        assert np.polyval(tops[model], z) / np.polyval(bottoms[model], z) == pytest.approx(response)
