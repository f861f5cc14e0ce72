"""EM's two steps, over paths drawn by a particle smoother (Schön, Wills and Ninness, 2011)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from core.arrays import Array, Indices, Mask, Vector
from core.forms.nonlinear.complete import complete
from core.forms.nonlinear.form import Filtered, Nonlinear
from core.forms.nonlinear.marginal import draw_exact_paths
from core.forms.nonlinear.paths import draw_paths
from core.language.graph import ZERO
from core.methods.particle.filters import Filter, Tuning
from core.numerics.optimiser.scoring import Box, Quadratic, maximise
from core.schema.models.graph_checks import edge_parameters

# The Metropolis moves for each parent of a path, and the paths where all would soon merge.
_MOVES, _MERGING_PATHS = 3, 8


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
    def edges(self) -> Mask:
        """The free entries that move the edge of a support, where Fisher's identity fails."""
        return np.isin(self.free, edge_parameters(self.form.model))

    @property
    def has_edges(self) -> bool:
        return bool(self.edges.any())

    def without(self, zeroed: Mask) -> Self:
        """Return the steps for the model in which some free entries are zero."""
        if not zeroed.any():
            return self
        model = self.form.model
        reduced = model.with_values({model.parameters[i]: ZERO for i in self.free[zeroed]})
        return replace(self, form=Nonlinear(reduced, self.form.data))

    def at(self, theta: Vector, x: Vector) -> Vector:
        """Return θ with `x`, or the nearest within the bounds, for its free entries."""
        theta = theta.copy()
        theta[self.free] = self.box.clip(x)
        return theta

    def smooth(
        self, filter: Filter, key: int, paths: int, moves: int = _MOVES
    ) -> tuple[Filtered, Array | None]:
        """Return a run and about so many `paths` through it, or None if it failed."""
        form, theta, run = filter.form, filter.theta, filter.run(key, history=True)
        if run.failed is not None:
            return run, None
        if filter.twist is not None:
            return run, filter.twist.paths(run, ~key, paths)
        if self.exact and form.model.memory == 0:
            return run, draw_exact_paths(form, theta, run, ~key, paths)
        paths = _MERGING_PATHS if form.model.memory is None else paths
        return run, draw_paths(form, theta, run, ~key, paths, moves)

    def expect(self, theta: Vector, key: int, count: int, paths: int) -> tuple[float, Array | None]:
        """Return the log-likelihood and the paths of a plain filter of `count` particles."""
        run, drawn = self.smooth(Filter(self.form, theta, Tuning(count)), key, paths)
        return run.log_likelihood, drawn

    def q_function(self, theta: Vector, paths: Array) -> Quadratic:
        return complete(self.form, theta, self.free, paths)

    def maximise(
        self, theta: Vector, paths: Array, most: int = 50, tolerance: float = 1e-6
    ) -> Vector:
        def evaluate(x: Vector) -> Quadratic:
            return self.q_function(self.at(theta, x), paths)

        return self.at(theta, maximise(evaluate, self.box, theta[self.free], tolerance, most).x)
