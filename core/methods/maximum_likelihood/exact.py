"""Maximum likelihood of a linear-Gaussian model, each gradient from one smoother pass.

The information costs about a gradient for every few coordinates, so quasi-Newton steps reuse it.
"""

from collections.abc import Sequence

import numpy as np

from core.arrays import Vector
from core.families.base import Family
from core.forms.linear_gaussian.form import LinearGaussian
from core.forms.restriction import Restriction
from core.methods.maximum_likelihood.exact_information import estimate_at
from core.methods.maximum_likelihood.method import Fitting, MaximumLikelihood
from core.methods.maximum_likelihood.phases import DescentPhase, Phase
from core.methods.maximum_likelihood.profile import with_profile_limits
from core.methods.maximum_likelihood.surface import Spot, Surface
from core.numerics.optimiser.curvature import Spectral
from core.numerics.optimiser.objective import Constraints, Expansion, Objective, Trial
from core.problem.problem import Problem
from core.uncertainty.estimate import Estimate

# Tighter than elsewhere, since an approximate information can understate what is left to gain.
TOLERANCE = 1e-5
MOST_ITERATIONS = 2000
# The nanoseconds of work in one step of the method, which is never less than one iteration.
_STEP_WORK, _MOST_PER_STEP = 3e7, 50
# The secant steps of a round: so many and one for each of so many coordinates, up to a limit.
_USUAL_ROUND, _COORDINATES_PER_STEP, _LONGEST_ROUND = 9, 6, 80
# A curvature is out of date after this gain for each measured value, and its round is then cut by
# this factor. It is as good as new until this gain in all.
_STALE, _CUT, _FRESH = 0.01, 8, 10.0


class ExactLikelihood(Objective):
    """Points are θ, and the cost is minus the log-likelihood, plus any `restriction`."""

    # From a rough start, an undamped step can leap to a poor optimum.
    first_damping = 1e-6

    def __init__(self, form: LinearGaussian, restriction: Restriction | None = None) -> None:
        self.form, self._restriction = form, restriction

    def cost(self, point: Vector) -> float:
        cost = -self.form.log_likelihood(point)
        return cost + self._restriction.at(point) if self._restriction and cost < np.inf else cost

    def expand(self, point: Vector) -> Expansion:
        return _Local(Surface(self.form, self.form.conditioned(point), self._restriction))


class _Local(Expansion):
    def __init__(self, surface: Surface) -> None:
        if (first := surface.spot(surface.origin)) is None:
            raise FloatingPointError("the likelihood or its gradient is not finite there")
        self._surface, self._first = surface, first
        self.origin, self.gradient = _trial(first), -first.gradient
        basis, information, self._exact, apart = surface.curvature(first)
        self.curvature = Spectral(basis, information, apart)
        self._constraints: list[tuple[Trial, Constraints]] = []

    def trial(self, x: Vector, repair: bool) -> Trial | None:
        surface = self._surface
        if not repair and ((x < surface.lower) | (x > surface.upper)).any():
            return None
        spot = surface.spot_near(x) if repair else surface.spot(x)
        return None if spot is None else _trial(spot)

    def constraints(self, at: Trial) -> Constraints:
        for known, found in self._constraints:
            if known is at:
                return found
        surface = self._surface
        bounds = Constraints.box(surface.lower - at.x, surface.upper - at.x)
        found = Constraints(*surface.constraints(at.x)).joined(bounds)
        self._constraints = [(at, found), *self._constraints[:1]]
        return found

    def secant_steps(self, reduction: float) -> int:
        usual = min(_USUAL_ROUND + len(self.gradient) // _COORDINATES_PER_STEP, _LONGEST_ROUND)
        if reduction > _STALE * self._surface.form.data.observations:
            return max((usual + 1) // _CUT - 1, 0)
        # What BFGS has learnt of an approximate curvature's faults is worth more than a new one.
        return _LONGEST_ROUND if reduction < _FRESH and not self._exact else usual

    def escape(self, tolerance: float) -> tuple[Vector, float] | None:
        better = self._surface.escape(self._first, tolerance)
        return None if better is None else (better[0], -better[1])


def _trial(spot: Spot) -> Trial:
    return Trial(spot.x, spot.theta, -spot.value, -spot.gradient)


def exact_phase(
    form: LinearGaussian, tolerance: float | None, restriction: Restriction | None = None
) -> DescentPhase:
    phase = DescentPhase(ExactLikelihood(form, restriction), tolerance or TOLERANCE)
    phase.most_iterations = MOST_ITERATIONS
    phase.per_step = int(np.clip(_STEP_WORK / form.work(), 1, _MOST_PER_STEP))
    return phase


class QuasiNewton(MaximumLikelihood):
    algorithm = "quasi-Newton on the exact likelihood"

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form = family.linear_gaussian()
        assert form is not None
        self.form, self.finish = form, exact_phase(form, self.spec.tolerance)
        self.phases, self.restriction = [self.finish], form.restriction

    def restricted_phase(self, restriction: Restriction) -> Phase:
        return exact_phase(self.form, self.spec.tolerance, restriction)

    def theta(self, state: Fitting) -> Vector:
        return self.form.canonical(super().theta(state))

    def estimate_at(self, thetas: Sequence[Vector], log_likelihood: float) -> Estimate:
        estimate = estimate_at(self.form, thetas[-1], log_likelihood, self.algorithm)
        return with_profile_limits(estimate, self.form) if self.family.nonlinear() else estimate

    def restricted_estimate(self, theta: Vector, log_likelihood: float) -> Estimate:
        return estimate_at(self.form, theta, log_likelihood, self.algorithm, self.restriction)
