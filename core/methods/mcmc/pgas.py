"""Particle Gibbs: a conditional filter draws the states, and then NUTS the parameters.

The filter has ancestor sampling (Lindsten, Jordan and Schön, 2014).
"""

from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.forms.bayesian import Paths
from core.methods.mcmc import scales
from core.methods.mcmc.nuts import Nuts, NutsState, NutsWindow, matrix_power
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import Stretch
from core.methods.mcmc.target import Target
from core.numerics.random import key_from


class ParticleGibbs(Nuts):
    """NUTS moves the path along with the parameters, as the `target`'s hidden values."""

    # A sweep costs about two trajectories, and is needed only to cross between modes of the path.
    _refresh_every = 4

    def __init__(
        self, target: Target, paths: Paths, particles: int, acceptance: float | None
    ) -> None:
        super().__init__(target, acceptance)
        self._paths, self._particles = paths, particles
        self._refresh, self._refresh_cost = paths.refresh.handle, paths.cost

    @property
    def description(self) -> str:
        return f"Particle Gibbs with ancestor sampling ({self._particles} particles)"


class HeldParticleGibbs(ParticleGibbs):
    """NUTS holds the path, which needs no slope in the states but pins the noise variances.

    `target` is that given the path, and `guide` an estimate of the marginal one.
    """

    _refresh_every = 1

    def default_warmup(self) -> int:
        return 1000

    def begin(
        self, preconditioner: Preconditioner, x: Vector, rng: np.random.Generator
    ) -> NutsState:
        target, key = self.target, key_from(rng) // 2
        if (path := self._paths.first(target.theta(x), key)) is None:
            path = self._paths.first(target.theta(x := preconditioner.centre), key)
        # With no path the chain cannot move, and is reported as stuck.
        self._paths.path[1:] = np.nan if path is None else path
        value, axes = target.density(x), np.diag(np.linalg.norm(preconditioner.root, axis=1))
        root = axes * [scales.width(target, x, value, axis) for axis in axes]
        state = super().begin(replace(preconditioner, root=root), x, rng)
        return replace(state, path=self._paths.path.copy())

    def run(
        self, state: NutsState, first: int, count: int, tuning: bool
    ) -> tuple[NutsState, Stretch]:
        self._paths.path[:] = state.path
        state, stretch = super().run(state, first, count, tuning)
        return replace(state, path=self._paths.path.copy()), stretch

    def refit(self, state: NutsState, window: NutsWindow | None) -> NutsState:
        """The gradients' covariance is the precision given a path; the draws' own is far wider."""
        assert window is not None
        old, n = state.preconditioner, window.count
        size = len(old.root)
        precision = window.outer[1] / n + (1e-6 + (size / n) ** 2) * np.eye(size)
        if not np.isfinite(precision).all():
            return state
        root = old.root @ matrix_power(precision, -0.5)
        return replace(state, preconditioner=replace(old, root=root))
