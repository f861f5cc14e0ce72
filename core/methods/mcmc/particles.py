"""The number of particles at which the estimated log-likelihood has a variance near 1.

That is about the best trade of cost against mixing (Pitt, Silva, Giordani and Kohn, 2012).
"""

import numpy as np

from core.arrays import Vector
from core.methods.base import State
from core.methods.mcmc.posterior import Posterior
from core.methods.mcmc.sampler import STEP_NANOSECONDS
from core.numerics.codegen.native import padded
from core.numerics.random import key_from

# With more, particle Gibbs is the better sampler.
AFFORDABLE = 2000
_LEAST, _MOST = 16, 20_000
_REPEATS, _ROUNDS = 40, 6


def tune(
    posterior: Posterior, x: Vector, state: State, rng: np.random.Generator
) -> tuple[State, int, bool]:
    """Do a step's work; return the new state, the number to use next, and whether that is final."""
    count, values = posterior.likelihood.particles, list(state.get("values", ()))
    for _ in range(min(max(int(STEP_NANOSECONDS / posterior.cost), 1), _REPEATS - len(values))):
        values.append(posterior.density(x, key=key_from(rng)))
    rounds = state.get("rounds", 0)
    variance = float(np.var(values)) if np.isfinite(values).all() else np.inf
    # A few repeats are enough to show that the particles are far too few.
    if len(values) < _REPEATS and not (len(values) >= 8 and variance > 16):
        return {"values": np.array(values), "rounds": rounds}, count, False
    wanted = padded(int(min(max(count * min(variance, 8.0), _LEAST), _MOST)))
    ended = 0.5 < wanted / count < 2 or rounds + 1 == _ROUNDS
    return {"rounds": rounds + 1}, wanted, ended
