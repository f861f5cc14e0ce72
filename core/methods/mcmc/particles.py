"""The number of particles at which the estimated log-likelihood has a variance near 1.

That is about the best trade of cost against mixing (Pitt, Silva, Giordani and Kohn, 2012).
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Vector
from core.methods.mcmc.sampler import STEP_NANOSECONDS
from core.methods.mcmc.target import Target
from core.numerics.codegen.native import padded
from core.numerics.random import key_from
from core.state import State

# With more, particle Gibbs is the better sampler.
AFFORDABLE = 2000
# With fewer, the estimate has a tail that its variance does not show, and one lucky value can hold
# a chain for good.
_LEAST, _MOST = 64, 20_000
# They are tuned at one mode, and the estimate may have a longer tail at another.
LEAST_FOR_MODES = 2 * _LEAST
_REPEATS, _ROUNDS = 40, 6


@dataclass(frozen=True)
class ParticleTuning(State):
    """The log densities found so far at this number of particles, after `rounds` at others."""

    values: tuple[float, ...] = ()
    rounds: int = 0


def tune(
    target: Target, x: Vector, state: ParticleTuning, rng: np.random.Generator
) -> tuple[ParticleTuning | None, int]:
    """Do a step's work. Return the new state, or None at the end, and the number to use next."""
    count, values = target.likelihood.particles, list(state.values)
    for _ in range(min(max(int(STEP_NANOSECONDS / target.cost), 1), _REPEATS - len(values))):
        values.append(target.density(x, key=key_from(rng)))
    variance = float(np.var(values)) if np.isfinite(values).all() else np.inf
    # A few repeats are enough to show that the particles are far too few.
    if len(values) < _REPEATS and not (len(values) >= 8 and variance > 16):
        return replace(state, values=tuple(values)), count
    wanted = padded(int(min(max(count * min(variance, 8.0), _LEAST), _MOST)))
    ended = 0.5 < wanted / count < 2 or state.rounds + 1 == _ROUNDS
    return None if ended else ParticleTuning(rounds=state.rounds + 1), wanted
