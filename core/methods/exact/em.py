"""Expectation-maximisation with the Kalman smoother."""

import numpy as np

from core.arrays import Mask, Vector
from core.families.base import Family
from core.forms.linear_gaussian.form import Evaluation
from core.methods.base import State
from core.methods.exact.quasi_newton import QuasiNewton
from core.problem.problem import Problem
from core.schema.methods.em import EmSpec

# Gradient steps take over after this many extrapolations, or when one gains less than this in all
# or for each measured value.
_MOST_CYCLES, _CRAWL, _CRAWL_EACH = 25, 0.5, 1e-4


class ExpectationMaximisation(QuasiNewton):
    """Textbook iterations, or extrapolated ones (Varadhan and Roland's SQUAREM) and then gradient
    steps. Either way, convergence is judged by what a Newton step could still gain."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, EmSpec)
        self._accelerate = problem.method.accelerate
        self.may_restart &= self._accelerate
        self._crawl = max(_CRAWL, _CRAWL_EACH * problem.data.observations)
        self._last: Evaluation | None = None
        if self.form.has_m_step:
            finish = "accelerated EM with a quasi-Newton finish"
            self.algorithm = finish if self._accelerate else "EM"

    def value_at(self, theta: Vector) -> float:
        return self._expect(theta).log_likelihood

    def begin(self, state: State) -> State:
        if not self.form.has_m_step:
            return super().begin(state)
        free = self.form.free_entries(state["theta"])
        return state | {"phase": "em", "free": free, "cycles": 0, "next_check": 0, "reach": 4.0}

    def iterate(self, state: State) -> State:
        if state["phase"] != "em":
            return super().iterate(state)
        here = self._expect(state["theta"])
        if self._accelerate:
            there, reach = self._extrapolate(here, state["free"], state["reach"])
        else:
            there, reach = self._update(here, state["free"]), state["reach"]
        self._last, cycles = there, state["cycles"] + 1
        gain = there.log_likelihood - here.log_likelihood
        state = state | {"theta": there.theta, "value": there.log_likelihood}
        state |= {"cycles": cycles, "reach": reach}
        if self._accelerate:
            return super().begin(state) if gain < self._crawl or cycles >= _MOST_CYCLES else state
        if gain == 0 or (gain < self.tolerance and cycles >= state["next_check"]):
            state["next_check"] = cycles + max(10, cycles // 4)
            if self.ascent.is_maximum(there.theta):
                state["phase"] = "converged"
            elif gain == 0:
                state["phase"] = "stuck"
        return state

    def _expect(self, theta: Vector) -> Evaluation:
        if self._last is None or theta.tobytes() != self._last.theta.tobytes():
            self._last = self.form.evaluate(theta)
        return self._last

    def _update(self, here: Evaluation, free: Mask) -> Evaluation:
        """Take an M-step, and the E-step after it.

        A step is shortened if the likelihood would fall. That takes rounding, or an M-step that
        constraints or the initial state have made inexact.
        """
        theta = self.form.maximise(here, free)
        for _ in range(8):
            there = self.form.evaluate(theta)
            if there.log_likelihood >= here.log_likelihood:
                return there
            theta = here.theta + (theta - here.theta) / 2
        return here

    def _extrapolate(self, here: Evaluation, free: Mask, reach: float) -> tuple[Evaluation, float]:
        """Return the best of two iterations and a leap along them, and the next leap's limit."""
        first = self._update(here, free)
        second = self._update(first, free)
        move = first.theta - here.theta
        turn = second.theta - first.theta - move
        # The scores give a length that does not depend on units or on the state basis.
        scores = [self.form.pull_back(at) for at in (here, first)]
        bend = turn @ (scores[1] - scores[0])
        length = min(float(np.sqrt(abs(move @ scores[0] / bend))), reach) if bend else 1.0
        while length > 1.2:
            theta = here.theta + 2 * length * move + length**2 * turn
            if self.form.allows(theta):
                leap = self.form.evaluate(theta)
                if leap.log_likelihood > -np.inf:
                    leap = self._update(leap, free)
                if leap.log_likelihood > second.log_likelihood:
                    return leap, max(reach, 3 * length)
                return second, max(length / 2, 2.0)
            length = (length + 1) / 2
        return second, reach
