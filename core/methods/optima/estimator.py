"""A point estimate that its start does not decide.

the estimator from its own start → a survey → the estimator again from anything better
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.methods.base import Context, Step
from core.methods.estimator import Estimator
from core.methods.optima.graph import Terrain
from core.methods.optima.region import Region
from core.methods.optima.survey import MOST_STARTS, Survey, Surveying
from core.numerics.optimiser.restarts import SAME_OPTIMUM, Standings
from core.schema.methods.base import OptimiserSpec
from core.schema.progress import Progress
from core.schema.results import Message
from core.state import State
from core.uncertainty.estimate import Estimate
from core.wording import listed

# Another optimum is a rival if it is at least a twentieth as likely, and if some parameter there is
# so many standard errors away, which puts it outside of the intervals.
_RIVAL, _OUTSIDE = 3.0, 2.0
# The starts of a survey whose likelihood is not the estimator's.
_UNFAITHFUL_STARTS = 12
# Where a survey cannot climb, the estimator itself does: from so many peaks, if within this.
_MOST_PEAKS, _PROMISING = 2, 10.0
# A filter's values differ if they are so many of its standard deviations apart. Unless that is as
# small as this, they have a long lower tail, and only a higher peak is worth a fit.
_SURE, _QUIET = 4.0, 0.3


@dataclass(frozen=True)
class Origin(State):
    """The θ from which the survey begins, and the log-likelihood there if it is an estimate."""

    theta: Vector
    reached: float | None


@dataclass(frozen=True)
class Searching(State):
    """`fit` is the estimator's run under way, and `standings` holds the best that has ended.

    `starts` wait for a run. `peaks` are the survey's optima, each with its height.
    `failure` is the error that ended the first run. `late` says that `max_seconds` cut the search.
    """

    fit: Any
    standings: Standings[Any]
    origin: Origin | None = None
    survey: Surveying | None = None
    starts: tuple[Vector, ...] = ()
    peaks: tuple[tuple[Vector, float], ...] = ()
    failure: tuple[str, ...] = ()
    unconfirmed: bool = False
    late: bool = False


class Global(Estimator[Searching]):
    def __init__(self, estimator: Estimator[Any]) -> None:
        super().__init__(estimator.problem, estimator.family)
        assert isinstance(self.problem.method, OptimiserSpec)
        self.estimator, self.reason, self._spec = estimator, estimator.reason, self.problem.method
        self.conditioned = estimator.conditioned
        self._free = np.flatnonzero(self.family.parameters.free & ~self.family.parameters.effects)
        self._built: tuple[Origin, Terrain, Survey] | None = None

    def init(self, context: Context) -> Searching:
        return Searching(None, Standings(), starts=(self.first_start(context),))

    def step(self, state: Searching, context: Context) -> Step[Searching]:
        progress = Progress(fraction=0.9, phase="search")
        if state.fit is not None or state.starts:
            state, progress = self._fit(state, context)
        elif (origin := state.origin) is not None and (survey := state.survey) is not None:
            if context.seconds >= self._spec.max_seconds:
                state = replace(state, late=True)
            else:
                state = self._explore(state, origin, survey, context)
        surveyed = state.survey is None or state.survey.done or state.late
        done = surveyed and state.fit is None and not state.starts
        if done and state.standings.best is None:
            raise EstimationError(*state.failure)
        return Step(state, progress, done)

    def _fit(self, state: Searching, context: Context) -> tuple[Searching, Progress]:
        """Take a step of the estimator. When its first run ends or fails, begin the survey."""
        inner, fit, first = self.estimator, state.fit, state.origin is None
        try:
            if fit is None:
                start, state = state.starts[0], replace(state, starts=state.starts[1:])
                fit = inner.init(replace(context, start=start))
            step = inner.step(fit, context)
        except EstimationError as error:
            state = replace(state, fit=None, failure=state.failure or error.args)
            state = (
                self._begin(state, Origin(self.family.start(0, context.rng), None))
                if first
                else state
            )
            return state, Progress(phase="search")
        if not step.done:
            return replace(state, fit=step.state), step.progress
        fit, theta, cost = step.state, inner.theta(step.state), inner.cost(step.state)
        state = replace(state, fit=None, standings=state.standings.joined_by(fit, cost))
        if inner.is_cut_short(fit):
            return replace(
                state, starts=(), late=context.seconds >= self._spec.max_seconds
            ), step.progress
        origin = Origin(theta, inner.log_likelihood(fit))
        return self._begin(state, origin) if first else state, step.progress

    def _begin(self, state: Searching, origin: Origin) -> Searching:
        return replace(state, origin=origin, survey=Surveying((origin.theta[self._free],)))

    def _survey(self, origin: Origin) -> tuple[Terrain, Survey]:
        if self._built is None or self._built[0] is not origin:
            parameters, free = self.family.parameters, self._free
            terrain = Terrain(self.family, origin.theta, free, origin.reached)
            start = self.family.start(0, Context(0).rng)
            region = Region(parameters, free, start, parameters.priors)
            most = self._spec.restarts or (MOST_STARTS if terrain.faithful else _UNFAITHFUL_STARTS)
            survey = Survey(terrain.levels, region, origin.theta[free], terrain.spreads, most)
            self._built = origin, terrain, survey
        return self._built[1:]

    def _explore(
        self, state: Searching, origin: Origin, so_far: Surveying, context: Context
    ) -> Searching:
        """Take a step of the survey. At its end, choose what the estimator is to go on from."""
        terrain, survey = self._survey(origin)
        state = replace(state, survey=(found := survey.step(so_far, context.rng())))
        if not (found.done and found.optima):
            return state
        modes, whole = survey.modes(found), terrain.levels[-1]
        thetas = np.tile(origin.theta, (len(modes), 1))
        thetas[:, self._free] = [mode.x for mode in modes]
        heights = np.array([mode.value for mode in modes])
        home = float(whole.values(origin.theta[None, self._free])[0])
        # The survey's criterion may peak a little apart from the estimator's, on the same summit.
        gains = heights - (
            found.first if survey.climbs and found.first < home + _PROMISING else home
        )
        same = SAME_OPTIMUM + _SURE * whole.noise
        if origin.reached is None or survey.climbs:
            tried = np.arange(int(origin.reached is None or gains[0] > same))
        else:
            # A peak of the same height is most likely a mirror image, with nothing to gain.
            heights[np.abs(gains) <= same] = home
            least = -_PROMISING if whole.noise < _QUIET else 0.0
            tried = np.flatnonzero((np.abs(gains) > same) & (gains > least))[:_MOST_PEAKS]
        state = replace(state, starts=tuple(thetas[tried]))
        if not terrain.faithful:
            return state
        peaks = tuple(zip(thetas, heights.tolist(), strict=True))
        return replace(state, peaks=peaks, unconfirmed=not found.confirmed)

    def cost(self, state: Searching) -> float:
        return state.standings.cost

    def log_likelihood(self, state: Searching) -> float:
        return self.estimator.log_likelihood(state.standings.best)

    def theta(self, state: Searching) -> Vector:
        return self.estimator.theta(state.standings.best)

    def estimate(self, state: Searching) -> Estimate:
        estimate = self.estimator.estimate(state.standings.best)
        if state.late:
            estimate.termination = "max_seconds"
        if rival := self._about_rival(state, estimate):
            estimate.warnings.append(rival)
        if state.unconfirmed and state.survey is not None:
            message = (
                f"The likelihood has many optima, and too few of {state.survey.tried} further "
                "starts reached this one to show that it is the best. Give bounds or priors that "
                "say where to look, or raise restarts."
            )
            estimate.warnings.append(Message(code="unconfirmed_optimum", message=message))
        return estimate

    def _about_rival(self, state: Searching, estimate: Estimate) -> Message | None:
        """The nearest of the peaks is the estimate's own."""
        errors, names = np.linalg.norm(estimate.factor, axis=1), self.family.parameters.names
        errors[(errors == 0) | estimate.undetermined] = np.inf
        distances = [np.abs(theta - estimate.theta) / errors for theta, _ in state.peaks]
        own = int(np.argmin([one.max() for one in distances])) if distances else 0
        for place, (theta, height) in enumerate(state.peaks):
            far, below = np.flatnonzero(distances[place] > _OUTSIDE), state.peaks[own][1] - height
            if place != own and below < _RIVAL and len(far):
                where = ", ".join(f"{names[i]} = {theta[i]:.4g}" for i in far[:6])
                message = (
                    f"Another optimum, with {where}, fits about as well: its log-likelihood is "
                    f"within {max(abs(below), SAME_OPTIMUM):.2g}. The intervals of "
                    f"{listed([names[i] for i in far])} leave it out. Rule one out with bounds, or "
                    "use mcmc, which weighs both."
                )
                return Message(code="rival_optimum", message=message)
        return None
