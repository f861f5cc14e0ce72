"""Maximum likelihood by particle EM.

    wide starts → EM from each → Newton steps from the best → the likelihood, against the start's

EM finds the right hill from far off, but crawls where the states hold most of the information. So
the climb ends with Newton steps on its score, which are also what shows that it has arrived. The
textbook iteration takes no such step, and only asks now and then what one would gain.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Vector
from core.families.base import Family
from core.methods.base import Context, Step
from core.methods.estimator import Estimator
from core.methods.particle.climb import Climb
from core.methods.particle.estep import Steps
from core.methods.particle.filters import LEAST_PARTICLES, Tuning, best_filter, most_particles
from core.methods.particle.finish import Finish, Finishing
from core.methods.particle.iteration import Iteration, Iterations
from core.methods.particle.start import wide_starts
from core.numerics.optimiser.objective import Termination
from core.numerics.optimiser.restarts import Restarts, Standings
from core.numerics.random import key_from, split
from core.problem.problem import Problem
from core.schema.methods.em import EmSpec
from core.schema.progress import Progress
from core.state import State
from core.uncertainty.estimate import Estimate

TOLERANCE, MAX_ITERATIONS = 0.05, 1000
# The textbook iteration is checked after so many, and again each time that they have tripled.
_FIRST_CHECK = 100
# The particle-steps in one step of the method, and the least that a filter counts for.
_STEP_WORK, _LEAST_WORK = 2_000_000, 100_000


@dataclass(frozen=True)
class Searching(State):
    """EM from one of the `wide` starts that the user's `start` gave. The textbook iteration waits
    while a `check` is under way."""

    start: Vector
    wide: tuple[Vector, ...]
    iteration: Iteration
    standings: Standings[Iteration]
    check: Climb | None = None
    next_check: int = _FIRST_CHECK


Fit = Searching | Finishing


class ParticleEm(Estimator[Fit]):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec, parameters = family.nonlinear(), problem.method, family.parameters
        assert form is not None and isinstance(spec, EmSpec)
        if spec.averaging:
            spec = spec.model_copy(update={"accelerate": False})
        self._form, self._spec, free = form, spec, np.flatnonzero(parameters.free)
        steps = Steps(form, free, form.box(parameters, free), spec.smoother == "exact")
        self._limit, self._has_edges = spec.max_iterations or MAX_ITERATIONS, steps.has_edges
        self._iterations = Iterations(steps, spec, self._limit)
        self.finish = Finish(steps, parameters, spec.tolerance or TOLERANCE)

    def init(self, context: Context) -> Fit:
        form, start = self._form, self.first_start(context)
        count, key = self._spec.particles or LEAST_PARTICLES, key_from(context.rng())
        wide = (start,)
        if self._spec.accelerate:
            wide = tuple(wide_starts(form, self.family.parameters, start, key, count))
        while (run := form.filter(wide[0], key, count)).failed is not None:
            # An output of bounded support gives most particles no weight at all.
            if self._spec.particles or count >= most_particles(form):
                raise form.failure(run, wide[0])
            count = min(4 * count, most_particles(form))
        if self._has_edges:
            # EM cannot move the edge of a support, so Newton's method makes the whole climb.
            climb = self.finish.newton.begin(wide[-1], Tuning(count), np.empty(0))
            return self.finish.begin(climb, start)
        first = replace(self._iterations.begin(wide[0]), tuning=Tuning(count))
        return Searching(start, wide, first, Standings())

    def step(self, state: Fit, context: Context) -> Step[Fit]:
        key, work, unit = key_from(context.rng()), 0, 0
        while (under_way := _under_way(state)) is not None and work < _STEP_WORK:
            limit: Termination | None = None
            if len(under_way.trace) >= self._limit:
                limit = "max_iterations"
            elif context.seconds >= self._spec.max_seconds:
                limit = "max_seconds"
            if isinstance(state, Searching):
                state = self._search(state, limit, split(key, unit))
            else:
                state = self.finish.advance(state, limit, split(key, unit))
            gathers = isinstance(under_way, Iteration) or under_way.runs_a_filter
            cost = self._form.work * under_way.tuning.count if gathers else _STEP_WORK
            work, unit = work + max(cost, _LEAST_WORK), unit + 1
        return Step(state, self._progress(state), done=_under_way(state) is None)

    def _search(self, state: Searching, limit: Termination | None, key: int) -> Fit:
        newton, at = self.finish.newton, state.iteration
        if state.check is not None and limit != "max_seconds":
            check = newton.advance(state.check, key)
            if check.termination == "converged":
                return self.finish.begin(
                    newton.stop(replace(check, termination=None), "converged"), state.start
                )
            return replace(state, check=None if check.termination else check)
        if limit is None and not (self._spec.accelerate and at.has_stalled):
            state = replace(state, iteration=(at := self._iterations.advance(at, key)))
            if self._spec.accelerate or len(at.trace) < state.next_check:
                return state
            check = newton.begin(at.theta, at.tuning, at.trace, checks=True)
            return replace(state, check=check, next_check=3 * state.next_check)
        standings = state.standings
        if len(state.wide) > 1:
            value = best_filter(self._form, at.theta, key, at.tuning.path).found.value
            standings = standings.joined_by(at, -value, same=0.0)
            policy = Restarts(least=len(state.wide), most=len(state.wide))
            if limit is None and policy.wants_another(standings):
                rival = self._iterations.begin(state.wide[standings.tried])
                return replace(state, iteration=rival, standings=standings)
        best = standings.best or at
        climb = newton.begin(best.theta, best.tuning, best.trace)
        return self.finish.begin(newton.stop(climb, limit) if limit else climb, state.start)

    def _progress(self, state: Fit) -> Progress:
        if (under_way := _under_way(state)) is None:
            return Progress(fraction=1.0, phase="done")
        count = len(under_way.trace)
        phase, fraction = (
            "em",
            max(count / (count + 50) * self._spec.accelerate, count / self._limit),
        )
        if isinstance(under_way, Climb):
            phase = "newton" if under_way.measurement is None else "information"
            fraction = 1.0 if under_way.termination else fraction
        value = under_way.trace[-1] if count else None
        return Progress(
            fraction=0.9 * min(fraction, 1.0), phase=phase, iteration=count, log_likelihood=value
        )

    def cost(self, state: Fit) -> float:
        assert isinstance(state, Finishing)
        return -state.best.value

    def is_cut_short(self, state: Fit) -> bool:
        assert isinstance(state, Finishing)
        return state.best.climb.termination in ("max_iterations", "max_seconds")

    def theta(self, state: Fit) -> Vector:
        assert isinstance(state, Finishing)
        return state.best.climb.theta

    def estimate(self, state: Fit) -> Estimate:
        assert isinstance(state, Finishing)
        climb = state.best.climb
        steps = f", and Newton steps on the score of {climb.tuning.count} particles"
        if self._has_edges:
            return self.finish.estimate(state.best, "Newton steps on the particle likelihood")
        return self.finish.estimate(state.best, "particle EM" + steps * (climb.steps > 0))


def _under_way(state: Fit) -> Iteration | Climb | None:
    return state.iteration if isinstance(state, Searching) else state.climb
