"""Maximum likelihood by way of the extended Kalman filter.

Its estimate is quick to find, and is kept if the particles' score shows it to be at the maximum of
the model's own likelihood. Otherwise Newton steps on that score go on from it.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families.base import Family
from core.methods.base import Context, Step
from core.methods.estimator import Estimator
from core.methods.maximum_likelihood.method import Fitting
from core.methods.maximum_likelihood.scoring import FisherScoring
from core.methods.particle.climb import Climb
from core.methods.particle.em import Fit, ParticleEm
from core.methods.particle.filters import LEAST_PARTICLES, Tuning
from core.methods.particle.finish import Finishing
from core.numerics.random import key_from, split
from core.problem.problem import Problem
from core.schema.methods.base import OptimiserSpec
from core.schema.methods.em import EmSpec
from core.schema.progress import Progress
from core.state import State
from core.uncertainty.estimate import Estimate

_CHECKS_PER_STEP = 4


@dataclass(frozen=True)
class Checked(State):
    """The `kalman` fit comes first, then its `check`, and if that fails the `particles`.

    It is `unconfirmed` if no particle could follow the data at its estimate.
    """

    start: Vector
    kalman: Fitting
    check: Climb | None = None
    particles: Fit | None = None
    unconfirmed: bool = False


class CheckedKalman(Estimator[Checked]):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        self._kalman = FisherScoring(problem, family)
        shared = problem.method.model_dump(include=set(OptimiserSpec.model_fields))
        self._particles = ParticleEm(replace(problem, method=EmSpec(type="em", **shared)), family)

    def init(self, context: Context) -> Checked:
        return Checked(self.first_start(context), self._kalman.init(context))

    def step(self, state: Checked, context: Context) -> Step[Checked]:
        if state.check is None:
            return self._step(state, context)
        try:
            return self._step(state, context)
        except EstimationError:
            state = replace(state, particles=None, unconfirmed=True)
            return Step(state, Progress(fraction=1.0), done=True)

    def _step(self, state: Checked, context: Context) -> Step[Checked]:
        finish = self._particles.finish
        if state.particles is not None:
            climbed = self._particles.step(state.particles, context)
            return Step(replace(state, particles=climbed.state), climbed.progress, climbed.done)
        if (check := state.check) is None:
            scored = self._kalman.step(state.kalman, context)
            if scored.done:
                theta, tuning = self._kalman.theta(scored.state), Tuning(LEAST_PARTICLES)
                # The trace counts the iterations, but holds the Kalman filter's likelihood so far.
                check = finish.newton.begin(
                    theta, tuning, self._kalman.trace(scored.state), checks=True
                )
                if scored.state.limit is not None:
                    check = replace(check, termination=scored.state.limit)
            return Step(replace(state, kalman=scored.state, check=check), scored.progress)
        key = key_from(context.rng())
        if check.termination is None and context.seconds >= self._kalman.spec.max_seconds:
            check = replace(check, termination="max_seconds")
        for unit in range(_CHECKS_PER_STEP):
            if check.termination is None:
                check = finish.newton.advance(check, split(key, unit))
        state, progress = replace(state, check=check), Progress(fraction=0.5, phase="newton")
        if check.termination is None or check.termination == "converged":
            return Step(state, progress, done=check.termination is not None)
        climb = finish.newton.begin(check.theta, check.tuning, check.trace)
        if check.termination != "stalled":
            climb = finish.newton.stop(climb, check.termination)
        return Step(replace(state, particles=finish.begin(climb, state.start)), progress)

    def cost(self, state: Checked) -> float:
        if state.particles is not None:
            return self._particles.cost(state.particles)
        if state.unconfirmed:
            return self._kalman.cost(state.kalman)
        assert state.check is not None
        return -float(
            np.logaddexp.reduce(values := state.check.scores.values) - np.log(len(values))
        )

    def is_cut_short(self, state: Checked) -> bool:
        return state.particles is not None and self._particles.is_cut_short(state.particles)

    def theta(self, state: Checked) -> Vector:
        if state.particles is not None:
            return self._particles.theta(state.particles)
        return self._kalman.theta(state.kalman)

    def estimate(self, state: Checked) -> Estimate:
        if isinstance(state.particles, Finishing):
            algorithm = "the extended Kalman predictor, and Newton steps on the particle score"
            return self._particles.finish.estimate(state.particles.best, algorithm)
        estimate = self._kalman.estimate(state.kalman)
        return replace(estimate, termination="stalled" if state.unconfirmed else "converged")
