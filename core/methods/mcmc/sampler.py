"""What the samplers share: a chain's state, its tally, and the tuning of a step size."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from core.arrays import Matrix, Vector
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.target import Target
from core.numerics.compiled import inline
from core.state import State

# The work in one step of a run, by the likelihood's own rough account of its cost.
STEP_NANOSECONDS = 2e7
_STEP_VALUES = 400_000

# A chain's tally. The counts, from TRIED on, start again with each window and after warm-up.
# A jump is an independent proposal, and JUMP_WEIGHT its log density at the chain's point, or NaN.
# DEEP counts the trajectories that NUTS cut short.
LOG_DENSITY, LOG_STEP, MEAN_LOG_STEP, TUNED, JUMP_SHARE, JUMP_WEIGHT = range(6)
TRIED, ACCEPTED, MOVES, JUMPS, JUMPED, DIVERGENT, DEEP, EVALUATIONS, TALLY = range(6, 15)


class Stretch(NamedTuple):
    """Successive iterations: their coordinates, log densities, gradients during warm-up, and the
    sampler's `statistics`."""

    rows: Matrix
    values: Vector
    slopes: Matrix | None = None
    statistics: Matrix | None = None


@dataclass(frozen=True)
class SamplerState(State):
    """A chain's point `x`, the `key` of its random numbers, and its `tally` as laid out above."""

    preconditioner: Preconditioner
    x: Vector
    key: int
    tally: Vector


S = TypeVar("S", bound=SamplerState)
W = TypeVar("W")


class Sampler(ABC, Generic[S, W]):
    """`S` is a chain's state, and `W` what is summed over a window of warm-up.

    An iteration's randomness depends on the chain's key and its own number, and on no more, so a
    chain is the same however it is cut into stretches.

    The `guide` is the density by which a preconditioner and starting points are found.
    """

    # The shares of warm-up at which a window ends. They double, as Stan's do, and all but the
    # first and last fit the preconditioner anew.
    windows: tuple[float, ...] = (0.1, 0.15, 0.25, 0.45, 0.85, 1.0)
    # What is stored of each iteration beside its log density, by ArviZ's names.
    statistics: tuple[str, ...] = ()

    def __init__(self, target: Target) -> None:
        self.target = self.guide = target

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def default_warmup(self) -> int: ...

    @abstractmethod
    def begin(self, preconditioner: Preconditioner, x: Vector, rng: np.random.Generator) -> S: ...

    @abstractmethod
    def run(self, state: S, first: int, count: int, tuning: bool) -> tuple[S, Stretch]:
        """Take from 1 to `count` iterations, which are numbered from `first`."""

    def trial_length(self) -> int:
        """Return the iterations of warm-up that show whether the sampler `suits` the posterior."""
        return self.default_warmup()

    def warmup_after_trial(self) -> int:
        return self.trial_length()

    def suits(self, tally: Vector) -> bool:
        """Whether the last window of a trial went well enough for no other sampler to be tried."""
        return True

    def first_tally(self, x: Vector, key: int, log_step: float = 0.0) -> Vector:
        tally = np.zeros(TALLY)
        tally[LOG_DENSITY] = self.target.density(x, key=key)
        tally[[LOG_STEP, MEAN_LOG_STEP]] = log_step
        return tally

    def observe(self, state: S, window: W | None, stretch: Stretch) -> W | None:
        """Return the window's sums with a stretch of warm-up added."""
        return None

    def refit(self, state: S, window: W | None) -> S:
        """Improve the preconditioner at the end of a window."""
        return state

    def review(self, state: S, share: float) -> S:
        """Act on the tally of a window that has ended at this `share` of warm-up."""
        return state

    def cut_short(self, state: S) -> S:
        """Return a state whose next iteration gives a draw at once, for a job out of time."""
        return state

    def natural(self, rows: Matrix) -> Matrix:
        return self.target.natural(rows)

    def affordable(self, count: int, cost: float, width: int) -> int:
        """Return the iterations, of `cost` nanoseconds and `width` values, that fit in a step."""
        return max(min(count, int(STEP_NANOSECONDS / cost), _STEP_VALUES // width), 1)


AnySampler: TypeAlias = Sampler[Any, Any]


@inline
def tune(tally: Vector, excess: float) -> None:
    """Move the step size by Robbins and Monro's (1951) rule, given acceptance less its target.

    The mean, which later values dominate, is what the chain keeps when a window ends.
    """
    tally[TUNED] += 1
    tally[LOG_STEP] += 2 * excess * math.exp(-0.6 * math.log(tally[TUNED] + 4))
    tally[MEAN_LOG_STEP] += 2 * (tally[LOG_STEP] - tally[MEAN_LOG_STEP]) / (tally[TUNED] + 1)
