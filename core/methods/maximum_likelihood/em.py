"""Expectation-maximisation with the Kalman smoother (Shumway and Stoffer, 1982).

By default it is extrapolated by SQUAREM (Varadhan and Roland, 2008), and hands over to the
optimiser when it begins to crawl. Either way, convergence is judged by what a Newton step could
still gain.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Vector
from core.families.base import Family
from core.forms.linear_gaussian.form import Evaluation, LinearGaussian
from core.methods.maximum_likelihood.exact import QuasiNewton
from core.methods.maximum_likelihood.phases import DescentPhase, Phase
from core.numerics.optimiser.descent import Iterate
from core.problem.problem import Problem
from core.schema.methods.em import EmSpec

# The optimiser takes over after this many extrapolations, or when one gains less than this in all
# or for each measured value.
_MOST_CYCLES, _CRAWL, _CRAWL_EACH = 25, 0.5, 1e-4
# SQUAREM's step length, where 1 is two plain iterations: its first limit, the least that is worth
# an E-step, and the factor by which a success may raise the limit.
_FIRST_REACH, _WORTH_A_LEAP, _GROWTH = 4.0, 1.2, 3.0
# An M-step that lowers the likelihood is halved up to so many times.
_MOST_HALVINGS = 8
# The test for a maximum is dear, so it waits at least so many iterations, or this share of all.
_LEAST_WAIT, _WAIT_SHARE = 10, 0.25


@dataclass(frozen=True, slots=True, kw_only=True)
class EmIterate(Iterate):
    """`free` marks the entries that move, and `reach` limits the next leap."""

    free: Mask
    reach: float = _FIRST_REACH
    next_test: int = 0


class _Em(Phase):
    """Textbook iterations, which end where the `finish` would find nothing to gain."""

    name = "em"

    def __init__(self, form: LinearGaussian, finish: DescentPhase) -> None:
        self._form, self._descent = form, finish.descent
        self.per_step, self.most_iterations = finish.per_step, finish.most_iterations
        self._last: Evaluation | None = None

    def begin(self, theta: Vector) -> Iterate:
        cost = -self._expect(theta).log_likelihood
        return EmIterate(theta, cost, damping=0.0, free=self._form.free_entries(theta))

    def iterate(self, at: Iterate) -> Iterate:
        assert isinstance(at, EmIterate)
        moved = self._moved(at, self._update(self._expect(at.point), at.free))
        gain, count = at.cost - moved.cost, moved.iterations
        if gain == 0 or (gain < self._descent.tolerance and count >= at.next_test):
            if self._descent.is_minimum(moved.point):
                return replace(moved, termination="converged")
            wait = max(_LEAST_WAIT, int(_WAIT_SHARE * count))
            return replace(moved, next_test=count + wait, termination=None if gain else "stalled")
        return moved

    def _moved(self, at: EmIterate, there: Evaluation) -> EmIterate:
        self._last, count = there, at.iterations + (-there.log_likelihood < at.cost)
        return replace(at, point=there.theta, cost=-there.log_likelihood, iterations=count)

    def _expect(self, theta: Vector) -> Evaluation:
        if self._last is None or theta.tobytes() != self._last.theta.tobytes():
            self._last = self._form.evaluate(theta)
        return self._last

    def _update(self, here: Evaluation, free: Mask) -> Evaluation:
        """Take an M-step, and the E-step after it.

        A step is shortened if the likelihood would fall. That takes rounding, or an M-step that
        constraints or the initial state have made inexact.
        """
        theta = self._form.maximise(here, free)
        for _ in range(_MOST_HALVINGS):
            there = self._form.evaluate(theta)
            if there.log_likelihood >= here.log_likelihood:
                return there
            theta = here.theta + (theta - here.theta) / 2
        return here


class _Squarem(_Em):
    """It ends as stalled once it crawls, and the next phase says how the fit ends."""

    def iterate(self, at: Iterate) -> Iterate:
        assert isinstance(at, EmIterate)
        there, reach = self._extrapolate(self._expect(at.point), at.free, at.reach)
        moved = self._moved(at, there)
        crawl = max(_CRAWL, _CRAWL_EACH * self._form.data.observations)
        crawls = at.cost - moved.cost < crawl or moved.iterations >= _MOST_CYCLES
        return replace(moved, reach=reach, termination="stalled" if crawls else None)

    def _extrapolate(self, here: Evaluation, free: Mask, reach: float) -> tuple[Evaluation, float]:
        """Return the best of two iterations and a leap along them, and the next leap's limit."""
        form, first = self._form, self._update(here, free)
        second = self._update(first, free)
        move = first.theta - here.theta
        turn = second.theta - first.theta - move
        # The scores give a length that does not depend on units or on the state basis.
        scores = [form.pull_back(at) for at in (here, first)]
        curvature = turn @ (scores[1] - scores[0])
        length = min(float(np.sqrt(abs(move @ scores[0] / curvature))), reach) if curvature else 1.0
        while length > _WORTH_A_LEAP:
            theta = here.theta + 2 * length * move + length**2 * turn
            if form.allows(theta):
                leap = form.evaluate(theta)
                if leap.log_likelihood > -np.inf:
                    leap = self._update(leap, free)
                if leap.log_likelihood > second.log_likelihood:
                    return leap, max(reach, _GROWTH * length)
                return second, max(length / 2, _FIRST_REACH / 2)
            length = (length + 1) / 2
        return second, reach


class ExpectationMaximisation(QuasiNewton):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(self.spec, EmSpec)
        if self.spec.accelerate:
            self.algorithm = "accelerated EM with a quasi-Newton finish"
            self.phases = [_Squarem(self.form, self.finish), self.finish]
        else:
            self.algorithm, self.phases = "EM", [_Em(self.form, self.finish)]
            # The textbook iteration is asked for to be watched, and is too slow to repeat.
            self.spec = self.spec.model_copy(update={"restarts": self.spec.restarts or 0})
            self.restriction = None
