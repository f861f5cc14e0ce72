"""EM's two steps over paths drawn by a particle smoother."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from core.arrays import Array, Indices, Mask, Vector
from core.forms.nonlinear.complete import complete
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.marginal import draw_exact_paths
from core.forms.nonlinear.paths import draw_paths
from core.language.graph import ZERO
from core.numerics.optimiser.scoring import Box, Quadratic, maximise
from core.numerics.random import split

_MOVES = 3


@dataclass(frozen=True)
class Steps:
    """`box` bounds the `free` entries of θ. Paths are drawn from all pairs if `exact`."""

    form: Nonlinear
    free: Indices
    box: Box
    exact: bool

    @property
    def process(self) -> Mask:
        """The free entries that only widen a transition."""
        return np.isin(self.free, self.form.model.spreads(self.form.model.transition))

    @property
    def slack(self) -> float:
        """A filter this far below another in log-likelihood has lost track of the states."""
        return 10 + 0.05 * self.form.data.observations

    def without(self, zeroed: Mask) -> Self:
        """Return the steps for the model in which some free entries are zero."""
        if not zeroed.any():
            return self
        model = self.form.model
        reduced = model.with_values({model.parameters[i]: ZERO for i in self.free[zeroed]})
        return replace(self, form=Nonlinear(reduced, self.form.data))

    def at(self, theta: Vector, x: Vector) -> Vector:
        """Return θ with `x` for its free entries."""
        theta = theta.copy()
        theta[self.free] = x
        return theta

    def affordable(self, count: int, work: int) -> int:
        """Return the particles, at least `count`, of a filter of about `work` particle-steps."""
        return max(count, 200, min(5000, work // self.form.work))

    def probe(self, theta: Vector, key: int, count: int) -> tuple[float, float]:
        """Return a log-likelihood to compare with others of the same key, and its doubt.

        It is the best of three, since a filter errs far more downwards than upwards.
        """
        count = self.affordable(count, 200_000)
        runs = (self.form.filter(theta, split(key, i), count, sort=True) for i in range(3))
        _, second, best = sorted(run.log_likelihood for run in runs)
        return best, 0.5 + float(np.fmin(2 * (best - second), 3 + 0.01 * self.form.data.rows))

    def expect(self, theta: Vector, key: int, count: int, paths: int) -> tuple[float, Array | None]:
        """Return the log-likelihood and about `paths` paths, or None if the filter failed."""
        form = self.form
        run = form.filter(theta, key, count, history=True)
        if run.failed is not None:
            return -np.inf, None
        if self.exact and form.model.memory == 0:
            return run.log_likelihood, draw_exact_paths(form, theta, run, ~key, paths)
        paths = 8 if form.model.memory is None else paths
        return run.log_likelihood, draw_paths(form, theta, run, ~key, paths, _MOVES)

    def q_function(self, theta: Vector, paths: Array) -> Quadratic:
        return complete(self.form, theta, self.free, paths)

    def maximise(
        self, theta: Vector, paths: Array, most: int = 50, tolerance: float = 1e-6
    ) -> Vector:
        def evaluate(x: Vector) -> Quadratic:
            return self.q_function(self.at(theta, x), paths)

        return self.at(theta, maximise(evaluate, self.box, theta[self.free], tolerance, most).x)
