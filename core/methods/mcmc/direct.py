"""Independent draws of the priors, for a job that leaves out the likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.methods.mcmc import sampler as s
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.prior_draws import joint_draws
from core.methods.mcmc.sampler import Sampler, SamplerState, Stretch
from core.numerics.random import key_from, split
from core.state import State

# Draws are made so many at a time. A limit such as that of stability may leave only this share.
_BATCH, _LEAST_SHARE = 1024, 0.02


@dataclass(frozen=True)
class DirectState(SamplerState):
    """So many `batches` have been drawn. `ready` are rows of x, each with its log density."""

    batches: int
    ready: Matrix


class Direct(Sampler[DirectState, State]):
    """The `target` is the product of the priors, or zero where the model does not admit θ."""

    @property
    def description(self) -> str:
        return "Independent draws"

    @cached_property
    def is_practical(self) -> bool:
        """Whether enough of the draws are admitted."""
        try:
            return len(self._batch(0)) >= _LEAST_SHARE * _BATCH
        except EstimationError:
            return False

    def _batch(self, key: int) -> Matrix:
        space = self.target.space
        points = space.scalar_coordinates(joint_draws(space, key, _BATCH)[:, space.scalars])
        values = np.array([self.target.density(x) for x in points])
        return np.asarray(np.column_stack([points, values])[np.isfinite(values)])

    def default_warmup(self) -> int:
        return 0

    def begin(
        self, preconditioner: Preconditioner, x: Vector, rng: np.random.Generator
    ) -> DirectState:
        tally = self.first_tally(x, key := key_from(rng))
        return DirectState(preconditioner, x, key, tally, 0, np.empty((0, len(x) + 1)))

    def run(
        self, state: DirectState, first: int, count: int, tuning: bool
    ) -> tuple[DirectState, Stretch]:
        while not len(state.ready):
            ready = self._batch(split(state.key, state.batches))
            state = replace(state, batches=state.batches + 1, ready=ready)
        rows, tally = state.ready[:count], state.tally.copy()
        tally[[s.TRIED, s.ACCEPTED, s.MOVES]] += len(rows)
        state = replace(state, ready=state.ready[count:], tally=tally)
        return state, Stretch(rows[:, :-1], rows[:, -1])
