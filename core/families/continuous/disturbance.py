"""The noise of all outputs as one linear-Gaussian model, with the states z₁ and z₂ of `noise`."""

import numpy as np

from core.arrays import Vector
from core.data.records import Experiment
from core.families.continuous import noise
from core.families.continuous.innovations import Model
from core.numerics.kalman.smoother import Matrices


def disturbance(theta: Vector, model: Model, experiment: Experiment) -> Matrices:
    """Output i has the states i and p + i, of which the second, the walk, starts at zero."""
    p, step, times = len(model.noises), model.sample_time, experiment.times
    white, stationary, rate, growth = np.array(
        [noise.law(theta, one, step) for one in model.noises]
    ).T
    gaps = np.array([[step]]) if times is None else np.diff(times, append=times[-1])[:, None]
    scale, kept = theta[model.noises[:, noise.VARIANCE]], np.exp(-rate * gaps)
    G, variances = np.zeros((len(gaps), 3 * p, 2 * p)), np.zeros((len(gaps), 3 * p, 3 * p))
    states, every = np.arange(2 * p), np.arange(3 * p)
    G[:, states, states], G[:, 2 * p + states % p, states] = np.hstack([kept, 1 + 0 * kept]), 1.0
    parts = np.broadcast_arrays(stationary * (1 - kept**2), growth * gaps, white)
    variances[:, every, every] = np.hstack(parts) * np.tile(scale, 3)
    first = np.diag(np.r_[scale * stationary, np.zeros(p)])
    return Matrices(G, variances, np.zeros((len(experiment), 3 * p)), np.zeros(2 * p), first)
