"""EM's two steps over paths drawn by a particle smoother."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array, Indices, Vector
from core.forms.nonlinear.complete import complete
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.marginal import draw_exact_paths
from core.forms.nonlinear.paths import draw_paths
from core.forms.nonlinear.scoring import Box, Quadratic, maximise

_MOVES = 3


@dataclass(frozen=True)
class Steps:
    form: Nonlinear
    free: Indices
    box: Box
    exact: bool

    def expect(self, theta: Vector, key: int, count: int, paths: int) -> tuple[float, Array | None]:
        """Return the log-likelihood and at least `paths` paths, or None if the filter failed."""
        form = self.form
        run = form.filter(theta, key, count, history=True)
        if run.failed is not None:
            return -np.inf, None
        if self.exact and form.model.memory == 0:
            return run.log_likelihood, draw_exact_paths(form, theta, run, ~key, paths)
        paths = 8 if form.model.memory is None else paths
        return run.log_likelihood, draw_paths(form, theta, run, ~key, paths, _MOVES)

    def at(self, theta: Vector, x: Vector) -> Vector:
        """Return θ with `x` for its free entries."""
        theta = theta.copy()
        theta[self.free] = x
        return theta

    def q_function(self, theta: Vector, paths: Array) -> Quadratic:
        return complete(self.form, theta, self.free, paths)

    def maximise(
        self, theta: Vector, paths: Array, most: int = 50, tolerance: float = 1e-6
    ) -> Vector:
        def evaluate(x: Vector) -> Quadratic:
            return self.q_function(self.at(theta, x), paths)

        return self.at(theta, maximise(evaluate, self.box, theta[self.free], tolerance, most).x)
