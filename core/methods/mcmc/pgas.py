"""Particle Gibbs: a conditional filter draws the states, and then NUTS the parameters."""

import numpy as np

from core.arrays import Vector
from core.forms.bayesian import Paths
from core.methods.base import State
from core.methods.mcmc import peak
from core.methods.mcmc.nuts import Nuts, matrix_power
from core.methods.mcmc.posterior import Posterior, Shape
from core.methods.mcmc.sampler import Stretch
from core.numerics.random import key_from


class ParticleGibbs(Nuts):
    """NUTS moves the path along with the parameters, as the `posterior`'s hidden values."""

    # A sweep costs about two trajectories, and is needed only to cross between modes of the path.
    _refresh_every = 4

    def __init__(
        self, posterior: Posterior, paths: Paths, particles: int, target: float | None
    ) -> None:
        super().__init__(posterior, target)
        self._paths, self._particles = paths, particles
        self._refresh, self._refresh_cost = paths.refresh.handle, paths.cost

    @property
    def description(self) -> str:
        return f"Particle Gibbs with ancestor sampling ({self._particles} particles)"


class HeldParticleGibbs(ParticleGibbs):
    """NUTS holds the path, which needs no slope in the states but pins the noise variances.

    `posterior` is that given the path, and `guide` an estimate of the marginal one.
    """

    _refresh_every = 1

    def default_warmup(self) -> int:
        return 1000

    def begin(self, shape: Shape, x: Vector, rng: np.random.Generator) -> State:
        posterior, key = self.posterior, key_from(rng) // 2
        if (path := self._paths.first(posterior.theta(x), key)) is None:
            path = self._paths.first(posterior.theta(x := shape.centre), key)
        # With no path the chain cannot move, and is reported as stuck.
        self._paths.path[1:] = np.nan if path is None else path
        value, axes = posterior.density(x), np.diag(np.linalg.norm(shape.root, axis=1))
        root = axes * [peak.width(posterior, x, value, axis) for axis in axes]
        state = super().begin(Shape(shape.centre, root, shape.scales), x, rng)
        return state | {"path": self._paths.path.copy()}

    def run(self, state: State, count: int, tuning: bool) -> Stretch:
        self._paths.path[:] = state["path"]
        stretch = super().run(state, count, tuning)
        state["path"] = self._paths.path.copy()
        return stretch

    def refit(self, state: State) -> None:
        """The gradients' covariance is the precision given a path; the draws' own is far wider."""
        n, size = state["sum_n"], len(state["root"])
        pull = state["sum_outer"][1] / n + (1e-6 + (size / n) ** 2) * np.eye(size)
        if np.isfinite(pull).all():
            state["root"] = state["root"] @ matrix_power(pull, -0.5)
