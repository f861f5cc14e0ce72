"""Profiles as a method: the lead climbs to the optimum, and each parameter is a branch.

If a branch finds a higher likelihood, the lead climbs from there and sends them all out again.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy.special import ndtri

from core.arrays import Matrix, Vector
from core.errors import JobError
from core.methods.base import Context, Method, Outcome, Step
from core.methods.choice import estimator_for
from core.methods.estimator import Estimator
from core.methods.profiles import report
from core.methods.profiles.held import Held, reached, starting_at
from core.methods.profiles.walk import AIM, Point, Side, Walk
from core.methods.refinement import integration_of
from core.problem.source import Draws
from core.schema.progress import Progress
from core.state import State

# The most times that the profiles are traced.
_ROUNDS = 4
# With no standard error to go by, the first step is this share of the parameter's size.
_BLIND_STEP = 0.05
# An entry has vanished into a bound at this share of its range, or of the outputs' size.
_VANISHED = 1e-6
# An interval's end is fitted again from starts so many standard errors away in every entry.
_NUDGES = (2.0, -2.0, 5.0)
# A walk of the usual length, for the progress.
_USUAL_FITS = 11


@dataclass(frozen=True)
class Tracing(State):
    """One parameter's branch: a fit at the `optimum` itself, then the walks down and up.

    `step` is the length of their first steps, and `nudges` are those of a `Side`. `fit` is the
    state of the fit under way, which began at the next of the walk's starts after so many `failed`.
    """

    entry: int
    optimum: Vector
    step: float
    nudges: Matrix
    walks: tuple[Walk, ...] = ()
    fit: Any = None
    failed: int = 0


@dataclass(frozen=True)
class Leading(State):
    """`fit` is the estimator's state: from the job's own start, or from a profile's `better` θ.

    `heights` are the log-likelihoods at the optimum of each round, and `traced` the last profiles,
    which have been `compared` with each other.
    """

    fit: Any
    better: Vector | None = None
    heights: tuple[float, ...] = ()
    tracing: bool = False
    traced: tuple[Tracing, ...] = ()
    compared: bool = False


@dataclass(frozen=True)
class Searching(State):
    """A branch of the estimator's own."""

    fit: Any


ProfileState: TypeAlias = Leading | Tracing | Searching


class Profiles(Method[ProfileState]):
    def __init__(self, estimator: Estimator[Any]) -> None:
        super().__init__(estimator.problem, estimator.family)
        assert self.problem.profile is not None
        self.estimator, self.reason, self._spec = estimator, estimator.reason, self.problem.profile
        self._entries = self._spec.entries(self.problem.parameters)
        self._common = replace(self.family.settled(), integration=integration_of(estimator))
        self._held: tuple[bytes, Held] | None = None
        self._again: tuple[bytes, Estimator[Any]] | None = None

    def init(self, context: Context) -> Leading:
        return Leading(self.estimator.init(context))

    def _climber(self, state: Leading) -> Estimator[Any]:
        if state.better is None:
            return self.estimator
        if self._again is None or self._again[0] != state.better.tobytes():
            climber = estimator_for(starting_at(self._common, state.better))
            self._again = state.better.tobytes(), climber
        return self._again[1]

    def step(self, state: ProfileState, context: Context) -> Step[ProfileState]:
        if isinstance(state, Tracing):
            # The profiles share `max_seconds` equally.
            return self._trace(
                state, replace(context, seconds=context.seconds * len(self._entries))
            )
        if isinstance(state, Searching):
            step = self.estimator.step(state.fit, context)
            return Step(Searching(step.state), step.progress, step.done)
        return self._climbed(state, self._climber(state).step(state.fit, context), context)

    def _climbed(self, state: Leading, step: Step[Any], context: Context) -> Step[ProfileState]:
        state, progress = replace(state, fit=step.state), Progress(phase="optimum")
        if not step.done:
            return Step(state, progress, branches=[*map(Searching, step.branches)])
        climber = self._climber(state)
        top, estimate = reached(climber, state.fit), climber.estimate(state.fit)
        errors = np.where(estimate.undetermined, 0.0, np.linalg.norm(estimate.factor, axis=1))
        sizes = np.where(top.theta == 0, 1.0, np.abs(top.theta))
        steps = np.where(errors > 0, AIM * errors, _BLIND_STEP * sizes)
        # Unless they are asked for, entries that depend on a free basis would only waste time.
        arbitrary = estimate.undetermined & (estimate.free_basis and self._spec.parameters is None)
        entries = [entry for entry in self._entries if not arbitrary[entry]] or self._entries
        nudges = self._nudges(top.theta, errors, context.rng())
        branches = [Tracing(entry, top.theta, float(steps[entry]), nudges) for entry in entries]
        state = replace(state, heights=(*state.heights, top.log_likelihood), tracing=True)
        state = replace(state, traced=(), compared=False)
        return Step(state, Progress(phase="profiles"), branches=branches)

    def _nudges(self, theta: Vector, errors: Vector, rng: np.random.Generator) -> Matrix:
        """An entry that has vanished into a bound may have no standard error to go by."""
        layout = self.problem.parameters
        size = np.minimum(layout.upper - layout.lower, self.problem.data.output_moments[1].min())
        gap = np.minimum(theta - layout.lower, layout.upper - theta)
        stuck = layout.free & (gap < _VANISHED * size) & (errors < _VANISHED * size)
        signs = rng.choice([-1.0, 1.0], (2, len(theta)))[[0, 0, 1]]
        return np.asarray(
            np.array(_NUDGES)[:, None] * signs * np.where(stuck, _BLIND_STEP * size, errors)
        )

    def join(
        self,
        state: ProfileState,
        branches: list[ProfileState],
        draws: Draws | None,
        context: Context,
    ) -> Step[ProfileState]:
        assert isinstance(state, Leading)
        if not state.tracing:
            fits = [branch.fit for branch in branches]
            return self._climbed(
                state, self.estimator.join(state.fit, fits, draws, context), context
            )
        traced = tuple(branch for branch in branches if isinstance(branch, Tracing))
        state = replace(state, traced=traced)
        better = report.higher_point([one.walks for one in traced], state.heights[-1])
        again = len(state.heights) < _ROUNDS and context.seconds < self._spec.max_seconds
        if better is None and again and not state.compared:
            doubted = [self._doubted(one, state) for one in traced]
            if not all(walk.done for one in doubted for walk in one.walks):
                return Step(
                    replace(state, compared=True), Progress(phase="profiles"), branches=doubted
                )
        if better is None or not again:
            return Step(state, Progress(fraction=1.0), done=True)
        state = replace(state, better=better.theta, tracing=False)
        fit = self._climber(state).init(replace(context, start=better.theta))
        return Step(replace(state, fit=fit), Progress(phase="optimum"))

    def _doubted(self, one: Tracing, state: Leading) -> Tracing:
        others = [p for own in state.traced if own is not one for w in own.walks for p in w.points]
        pairs = zip(self._sides(one), one.walks, strict=True)
        return replace(one, walks=tuple(s.doubted(w, others, state.heights[-1]) for s, w in pairs))

    def _sides(self, state: Tracing) -> list[Side]:
        layout, entry = self.problem.parameters, state.entry
        size = max(abs(float(state.optimum[entry])), state.step)
        quantile = float(ndtri((1 + self._spec.level) / 2))
        return [
            Side(entry, float(end[entry]), size, quantile, state.nudges)
            for end in (layout.lower, layout.upper)
        ]

    def _trace(self, state: Tracing, context: Context) -> Step[ProfileState]:
        sides, walks = self._sides(state), list(state.walks)
        going = next((i for i, walk in enumerate(walks) if not walk.done), None)
        if walks and going is None:
            return Step(state, Progress(fraction=1.0), done=True)
        starts = [state.optimum] if going is None else sides[going].starts(walks[going])
        state, point = self._fit(state, starts[state.failed], context)
        if state.fit is None and (point is not None or state.failed == len(starts)):
            if going is not None:
                walks[going] = sides[going].after(walks[going], point)
            elif point is not None:
                walks = [sides[0].begin(point, -state.step), sides[1].begin(point, state.step)]
            else:
                raise self.problem.parameters.error(
                    state.entry, "cannot be held at its estimate.", "Leave it out of `parameters`."
                )
            if context.seconds >= self._spec.max_seconds:
                walks = [replace(w, end=w.end or "unfinished", doubts=()) for w in walks]
            state = replace(state, walks=tuple(walks), failed=0)
        shares = [1.0 if w.done else w.fits / (w.fits + _USUAL_FITS / 2) for w in state.walks]
        progress = Progress(fraction=sum(shares) / 2, phase="profiles")
        return Step(state, progress, done=progress.fraction == 1)

    def _fit(self, state: Tracing, start: Vector, context: Context) -> tuple[Tracing, Point | None]:
        """Take a step of the fit from `start`, and return its point once it has one."""
        try:
            if self._held is None or self._held[0] != start.tobytes():
                self._held = start.tobytes(), Held(self._common, state.entry, start)
            held, fit = self._held[1], state.fit
            if held.estimator is not None:
                context = replace(context, start=held.theta)
                step = held.estimator.step(fit or held.estimator.init(context), context)
                if not step.done:
                    return replace(state, fit=step.state), None
                fit = step.state
            return replace(state, fit=None), held.point(fit)
        except (JobError, FloatingPointError, np.linalg.LinAlgError):
            return replace(state, fit=None, failed=state.failed + 1), None

    def arrival(self, state: ProfileState) -> Matrix | None:
        if not isinstance(state, Leading) or not state.tracing:
            return None
        top = state.heights[-1] - self._drop
        ends = [
            next((p.theta for p in reversed(walk.points) if p.log_likelihood >= top), one.optimum)
            for one in state.traced
            for walk in one.walks
            if walk.end == "closed"
        ]
        return np.array([self._climber(state).theta(state.fit), *ends])

    @property
    def _drop(self) -> float:
        return math.pow(ndtri((1 + self._spec.level) / 2), 2) / 2

    def result(self, state: ProfileState, draws: Draws | None) -> Outcome:
        assert isinstance(state, Leading)
        outcome, names = (
            self._climber(state).result(state.fit, draws),
            self.problem.parameters.names,
        )
        # The credit for rows that were lost to a delay must not steepen a profile.
        result = outcome.result
        credit = (result.log_likelihood or state.heights[-1]) - state.heights[-1]
        result.profiles = {
            names[one.entry]: report.profile(self._sides(one), one.walks, credit)
            for one in state.traced
        }
        higher = report.higher_point([one.walks for one in state.traced], state.heights[-1])
        result.warnings += report.about_optimum(self.family, state.heights, higher)
        result.warnings += report.about_ends(result.profiles)
        return outcome
