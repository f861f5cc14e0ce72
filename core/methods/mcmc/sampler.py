"""What the samplers share: a chain's state, its tally, and the tuning of a step size."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.methods.base import State
from core.methods.mcmc.posterior import Posterior, Shape
from core.numerics.compiled import inline
from core.numerics.random import key_from

# The work in one step of a run, by the likelihood's own rough account of its cost.
STEP_NANOSECONDS = 2e7
_STEP_VALUES = 400_000

# A chain's tally. The counts, from TRIED on, start again with each window and after warm-up.
# A jump is an independent proposal, and JUMP_WEIGHT its log density at the chain's point, or NaN.
# DEEP counts the trajectories that NUTS cut short.
LOG_DENSITY, LOG_STEP, MEAN_LOG_STEP, TUNED, JUMP_SHARE, JUMP_WEIGHT = range(6)
TRIED, ACCEPTED, MOVES, JUMPS, JUMPED, DIVERGENT, DEEP, EVALUATIONS, TALLY = range(6, 15)


class Stretch(NamedTuple):
    """Successive iterations: their coordinates, log densities, and gradients during warm-up."""

    rows: Matrix
    values: Vector
    slopes: Matrix | None = None


class Sampler(ABC):
    """An iteration's randomness depends on the chain's key and its own number, and on no more, so
    a chain is the same however it is cut into stretches. `run` changes the state's arrays in place.

    The `guide` is the posterior by which a shape and starting points are found.
    """

    # The shares of warm-up at which a window ends. All but the first and last fit the shape anew.
    windows: tuple[float, ...] = (0.1, 0.15, 0.25, 0.45, 0.85, 1.0)

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = self.guide = posterior

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def default_warmup(self) -> int: ...

    @abstractmethod
    def run(self, state: State, count: int, tuning: bool) -> Stretch:
        """Take from 1 to `count` iterations, the first of them numbered `state["iteration"]`."""

    def trial_length(self) -> int:
        """Return the iterations of warm-up that show whether the sampler `suits` the posterior."""
        return self.default_warmup()

    def warmup_after_trial(self) -> int:
        return self.trial_length()

    def suits(self, tally: Vector) -> bool:
        """Whether the last window of a trial went well enough for no other sampler to be tried."""
        return True

    def begin(self, shape: Shape, x: Vector, rng: np.random.Generator) -> State:
        tally, key = np.zeros(TALLY), key_from(rng)
        tally[LOG_DENSITY] = self.posterior.density(x, key=key)
        return vars(shape) | {"x": x, "key": key, "tally": tally}

    def observe(self, state: State, stretch: Stretch) -> None:
        """Add a stretch of warm-up to the sums that `refit` reads, under keys that begin `sum_`."""
        return

    def refit(self, state: State) -> None:
        """Improve the state's shape at the end of a window."""
        return

    def review(self, state: State) -> None:
        """Act on the tally of a window that has ended."""
        return

    def natural(self, rows: Matrix) -> Matrix:
        return self.posterior.natural(rows)

    def affordable(self, count: int, cost: float, width: int) -> int:
        """Return the iterations, of `cost` nanoseconds and `width` values, that fit in a step."""
        return max(min(count, int(STEP_NANOSECONDS / cost), _STEP_VALUES // width), 1)


def accumulate(state: State, **terms: "Matrix | Vector | float") -> None:
    for name, term in terms.items():
        state[f"sum_{name}"] = state.get(f"sum_{name}", 0.0) + term


@inline
def tune(tally: Vector, excess: float) -> None:
    """Move the step size by Robbins and Monro's rule, given acceptance less its target.

    The mean, which later values dominate, is what the chain keeps when a window ends.
    """
    tally[TUNED] += 1
    tally[LOG_STEP] += 2 * excess * math.exp(-0.6 * math.log(tally[TUNED] + 4))
    tally[MEAN_LOG_STEP] += 2 * (tally[LOG_STEP] - tally[MEAN_LOG_STEP]) / (tally[TUNED] + 1)
