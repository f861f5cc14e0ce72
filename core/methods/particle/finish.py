"""From near a maximum to an estimate: Newton steps, the likelihood, and a look at the start."""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Vector
from core.forms.nonlinear.information import information_of
from core.methods.particle.climb import Climb
from core.methods.particle.estep import Steps
from core.methods.particle.filters import (
    LEAST_PARTICLES,
    MOST_WORK,
    PLAINLY,
    LogLikelihood,
    Tuning,
    affordable,
    best_filter,
)
from core.methods.particle.likelihood import log_likelihood
from core.methods.particle.newton import Newton
from core.numerics.optimiser.objective import Termination
from core.numerics.optimiser.restarts import Standings
from core.numerics.random import split
from core.schema.theta import Parameters
from core.state import State
from core.uncertainty.covariance import estimate_from
from core.uncertainty.estimate import Estimate

# A spread that starts at zero is given this, so that it has a score.
_LEAST_SPREAD = 1e-12
# Removing the null space leaves this much rounding in the information.
_PRECISION = 1e-11


@dataclass(frozen=True)
class Ended(State):
    """A climb that is done, with the log-likelihood there and its error."""

    climb: Climb
    value: float
    error: float


@dataclass(frozen=True)
class Finishing(State):
    """`climb` is None once all is done. `start` is None once it has been compared."""

    climb: Climb | None
    start: Vector | None
    standings: Standings[Ended]

    @property
    def best(self) -> Ended:
        assert self.standings.best is not None
        return self.standings.best


class Finish:
    def __init__(self, steps: Steps, parameters: Parameters, tolerance: float) -> None:
        self._steps, self._parameters = steps, parameters
        self.newton = Newton(steps, tolerance)

    def begin(self, climb: Climb, start: Vector) -> Finishing:
        return Finishing(climb, start, Standings())

    def advance(self, state: Finishing, limit: Termination | None, key: int) -> Finishing:
        """Do one unit of work. If a `limit` has been met, no further step is taken."""
        climb = state.climb
        assert climb is not None
        if not climb.done:
            climb = climb if limit is None else self.newton.stop(climb, limit)
            return replace(state, climb=self.newton.advance(climb, key))
        filter = self.newton.filter(climb)
        found = log_likelihood(filter.form, climb.theta, key, climb.tuning.path)
        if found.value == -np.inf and state.standings.best is None:
            run = filter.form.filter(climb.theta, key, climb.tuning.count)
            raise filter.form.failure(run, climb.theta)
        converged = climb.termination == "converged"
        standings = state.standings.joined_by(
            Ended(climb, *found), -found.value, converged, PLAINLY * found.error
        )
        if state.start is None or not self._is_higher(state.start, found, converged, ~key):
            return Finishing(None, None, standings)
        # Widening, or EM's noise, has lost a good start. An estimate is never below it.
        x, spreads = (
            state.start[self._steps.free],
            self._steps.process & (self._steps.box.lower == 0),
        )
        theta = self._steps.at(state.start, np.where(spreads, x.clip(_LEAST_SPREAD), x))
        return Finishing(
            self.newton.begin(theta, Tuning(LEAST_PARTICLES), climb.trace), None, standings
        )

    def _is_higher(self, start: Vector, found: LogLikelihood, converged: bool, key: int) -> bool:
        form = self._steps.form
        if found.exceeds(best_filter(form, start, split(key, 0)).found, 2 * PLAINLY, margin=1.0):
            return False
        return log_likelihood(form, start, split(key, 1)).exceeds(found, PLAINLY * converged)

    def estimate(self, ended: Ended, algorithm: str) -> Estimate:
        climb, form = ended.climb, self._steps.form
        assert climb.termination is not None
        information = information_of(form, self._parameters, climb.information.determined)
        information = replace(information, precision=_PRECISION)
        estimate = estimate_from(climb.theta, [information], ended.value, algorithm)
        estimate.log_likelihood_mcse, estimate.termination = ended.error, climb.termination
        trace = climb.trace if len(climb.trace) else np.array([ended.value])
        estimate.iterations, estimate.trace = len(trace), {"log_likelihood": trace}
        if climb.tuning.path is None:
            # What troubles a plain filter does not bear on a fit by one that looks ahead.
            form, count = (
                self.newton.filter(climb).form,
                max(climb.tuning.count, affordable(form, MOST_WORK)),
            )
            if (run := form.filter(climb.theta, 0, count)).failed is None:
                estimate.warnings += form.cautions(run.trace, climb.theta, 0, count)
        return estimate
