"""Newton steps on the particle score, with as many filters for each as its noise calls for.

With a score g of covariance Σ and the information I, a step promises the gain g'I⁻¹g / 2, and its
error costs tr(I⁻¹Σ) / 2 on average: the `noise`. Steps are first steered by a rough I. Once they
promise little, I is measured in earnest, and filters are added until the noise can no longer hide
`tolerance`. So `converged` means that the last step left less than that to gain, 99 times in 100.
The growing sample is that of Monte Carlo EM (Booth and Hobert, 1999).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from core.arrays import Mask, Vector
from core.methods.particle.curvature import Curvature, Measurement
from core.methods.particle.estep import Steps
from core.methods.particle.filters import VARIANCE, Filter, LogLikelihood, Tuning, best_filter
from core.methods.particle.information import Information, whitening
from core.methods.particle.score import Pooled, Scores, difference_score, pool, sample_score
from core.numerics.optimiser.objective import Termination
from core.numerics.optimiser.scoring import Quadratic
from core.numerics.random import split
from core.state import State

# The thresholds are set by benchmarks/particle_convergence.py.
# The filters for one step: at least so many, and no more than these, or these particle-steps.
_LEAST_FILTERS, _MOST_FILTERS, _MOST_WORK = 6, 4000, 1_500_000_000
# Between two looks at them, their number grows by a factor in this range.
_GROWTH = 1.3, 3.0
# Steering ends when gain and noise are below this: half a standard error. It takes at most this
# share of the filters, and damps the directions that those could not resolve.
_NEAR, _STEERING_SHARE = 0.125, 1 / 40
# A tolerance that the filters cannot reach is given up once the noise is below this.
_GOOD_ENOUGH = 0.02
# A check that has taken this share of the filters without a verdict has failed.
_CHECKING_SHARE = 0.1
# A tolerance as loose as this asks for a quick fit, and does without the Hessian.
_LOOSE = 0.25
# A step is taken at once if it promises this many times its noise.
_CLEAR = 5.0
# The information is measured again when θ has moved this far, as a gain in log-likelihood, from
# where it was measured roughly and finely; or when a spread has changed by this factor.
_STALE, _STALE_FINE, _STALE_SPREAD = 12.0, 2.0, 3.0
# A step is shortened by these factors, and refused if the likelihood falls by this many errors.
_SHORTENINGS, _REFUSED = (1.0, 0.4, 0.15, 0.05), 2.0
_MOST_SETBACKS, _MOST_STEPS = 6, 150
# A spread is tried at zero within this many standard errors of it, and set free again if the
# likelihood is higher at this many: then its maximum is more than 0.02 above that at zero.
_NEARLY_NONE, _RELEASE = 3.0, 0.3
_SPREAD_FILTERS = 12


@dataclass(frozen=True)
class Measured(State):
    """The information, the θ that it was measured at, and whether that was `fine`."""

    information: Information
    theta: Vector
    fine: bool


@dataclass(frozen=True)
class Spreads(State):
    """The free entries that are `zeroed`, and those that were and must not be again. `releases`
    are moves off zero, to be tried before the end."""

    zeroed: Mask
    released: Mask
    releases: tuple[Vector, ...] = ()


@dataclass(frozen=True)
class Secant(State):
    """The free entries and the score before the last step."""

    x: Vector
    score: Vector


@dataclass(frozen=True)
class Climb(State):
    """Newton's method at θ. It is either taking a `measurement`, or gathering the `wanted` number
    of `scores`. After its `termination` it may still have to measure the information.

    If it only `checks`, it never moves, and has stalled if θ is no maximum. The filter is chosen
    anew unless it is `tuned`.
    """

    theta: Vector
    tuning: Tuning
    trace: Vector
    scores: Scores
    spreads: Spreads
    measurement: Measurement | None
    checks: bool = False
    tuned: bool = False
    measured: Measured | None = None
    secant: Secant | None = None
    wanted: int = _LEAST_FILTERS
    steps: int = 0
    setbacks: int = 0
    termination: Termination | None = None

    @property
    def done(self) -> bool:
        return self.termination is not None and self.measurement is None


class _Judgement(NamedTuple):
    score: Pooled
    model: Quadratic
    gain: float
    noise: float

    @property
    def most_noise(self) -> float:
        """A few filters may agree by chance."""
        filters = self.score.filters
        return self.noise * (1 + 2 / math.sqrt(filters)) if filters > 3 else math.inf


class Newton:
    def __init__(self, steps: Steps, tolerance: float) -> None:
        self._steps, self._free, self._tolerance = steps, steps.free, tolerance
        self._curvature, self._by_differences = Curvature(steps), steps.has_edges
        self._observed = tolerance < _LOOSE and not steps.has_edges
        # A step's error costs its mean times χ²/k. This is Wilson and Hilferty's 99% point of that.
        share = 2 / (9 * max(len(steps.free), 1))
        self._noise = tolerance / (1 - share + 2.326 * math.sqrt(share)) ** 3

    def begin(self, theta: Vector, tuning: Tuning, trace: Vector, checks: bool = False) -> Climb:
        none = np.zeros(len(self._free), bool)
        measurement = Measurement(fine=False, observed=False)
        return Climb(
            theta, tuning, trace, Scores.none(len(none)), Spreads(none, none), measurement, checks
        )

    def stop(self, climb: Climb, termination: Termination) -> Climb:
        """End where θ is, with what measurement its standard errors still need."""
        if climb.termination is not None:
            return climb
        known = climb.measurement is None and climb.measured is not None and climb.measured.fine
        measurement = None if known else Measurement(fine=True, observed=False)
        return replace(climb, termination=termination, measurement=measurement)

    def filter(self, climb: Climb) -> Filter:
        return Filter(self._steps.without(climb.spreads.zeroed).form, climb.theta, climb.tuning)

    def advance(self, climb: Climb, key: int) -> Climb:
        """Do one unit of work, which is about one filter."""
        filter = self.filter(climb)
        if not climb.tuned:
            pilot = best_filter(filter.form, climb.theta, key, climb.tuning.path)
            return replace(climb, tuning=pilot.filter.tuning, tuned=True)
        if climb.measurement is not None:
            return self._measure(climb, climb.measurement, filter, key)
        assert climb.measured is not None
        if self._by_differences:
            basis = whitening(climb.measured.information.matrix, 1e-16)
            scores = climb.scores + difference_score(self._steps, filter, basis, key)
        else:
            scores = climb.scores + sample_score(self._steps, filter, key)
        climb = replace(climb, scores=scores)
        return climb if scores.tried < climb.wanted else self._decide(climb, filter, ~key)

    def _measure(self, climb: Climb, measurement: Measurement, filter: Filter, key: int) -> Climb:
        x, box = climb.theta[self._free], self._steps.box
        held = (x <= box.lower) | (x >= box.upper)
        last = None if climb.measured is None else climb.measured.information
        found = self._curvature.advance(measurement, filter, held, last, key)
        if isinstance(found, Measurement):
            return replace(climb, measurement=found)
        measured = Measured(found, climb.theta, measurement.fine)
        return replace(climb, measurement=None, measured=measured, secant=None)

    def _step(self, climb: Climb, model: Quadratic, reach: float = 1.0) -> Vector:
        x, box = climb.theta[self._free], self._steps.box
        box = replace(box, upper=np.where(climb.spreads.zeroed, x, box.upper), reach=reach)
        return box.step(model, x)

    def _judge(self, climb: Climb, score: Pooled, most: int) -> _Judgement:
        """Return what a step promises, and how much of that the filters' noise alone would."""
        assert climb.measured is not None
        matrix, null = climb.measured.information.matrix, climb.measured.information.null_space
        # The covariance of one filter's score damps what cannot be resolved, or is not there.
        covariance = score.filters * score.errors.T @ score.errors
        if not (climb.measured.fine or climb.checks):
            matrix = matrix + covariance / (most * _STEERING_SHARE)
        if null.size:
            dual = climb.measured.information.matrix @ null
            matrix = matrix + dual @ (null.T @ covariance @ null) @ dual.T
        model = Quadratic(0.0, score.score, matrix)
        step = self._step(climb, model)
        # Each principal error of the score, with either sign, moves the bounded step.
        _, sizes, directions = np.linalg.svd(
            score.errors @ (basis := whitening(matrix, 1e-16)), full_matrices=False
        )
        errors = (sizes[:, None] * directions) @ basis.T @ matrix
        shifts = (
            error @ (self._step(climb, model._replace(gradient=score.score + error)) - step)
            for error in np.vstack([errors, -errors])
        )
        return _Judgement(score, model, model.gain(step), sum(shifts) / 4)

    def _decide(self, climb: Climb, filter: Filter, key: int) -> Climb:
        scores, fine = climb.scores, climb.measured is not None and climb.measured.fine
        work = filter.work * (len(self._free) + 1 if self._by_differences else 1)
        most = int(np.clip(_MOST_WORK // work, 10 * _LEAST_FILTERS, _MOST_FILTERS))
        if scores.tried == _LEAST_FILTERS and (bare := self._without_a_trace(climb, filter, key)):
            return replace(climb, termination="stalled") if climb.checks else bare
        ways = [way for way in scores.scores.transpose(1, 0, 2) if np.isfinite(way).all()]
        if len(scores.values) < _LEAST_FILTERS or not ways:
            gives_up = scores.tried >= 10 * _LEAST_FILTERS
            return (
                self.stop(climb, "stalled") if gives_up else replace(climb, wanted=2 * scores.tried)
            )
        judgements = (self._judge(climb, pool(scores.values, way), most) for way in ways)
        found = min(judgements, key=lambda judgement: judgement.noise)
        gain, noise = found.gain, found.noise
        if not math.isfinite(gain + noise):
            return self.stop(climb, "stalled")
        if climb.checks:
            return self._verdict(climb, found, most)
        wanted = self._noise if fine else max(_NEAR, self._noise)
        spent = scores.tried >= (most if fine else most * _STEERING_SHARE)
        precise, enough = found.most_noise < wanted, max(self._tolerance, 0.0 if fine else _NEAR)
        clear = gain > max(enough, _CLEAR * noise)
        hopeless = fine and noise * scores.tried > 3 * wanted * most and noise < _GOOD_ENOUGH
        if not (precise or clear or spent or hopeless):
            more = np.clip(noise / max(wanted, gain / _CLEAR), *_GROWTH)
            return replace(climb, wanted=min(math.ceil(more * scores.tried), most))
        value = np.logaddexp.reduce(scores.values) - math.log(len(scores.values))
        climb = replace(climb, trace=np.append(climb.trace, value), steps=climb.steps + 1)
        arrived = not clear and gain < enough + 3 * noise
        # A smaller filter may lose track where this one did not, so it shrinks by half at most.
        variance = max(float(scores.variances.mean()), VARIANCE / 2)
        after = self._move(climb, filter.sized_for(variance), found, key)
        if (after.spreads.zeroed != climb.spreads.zeroed).any():
            return after
        if arrived and not fine:
            return replace(
                after,
                measurement=Measurement(fine=True, observed=self._observed),
                tuned=False,
            )
        if arrived:
            return self._conclude(after, precise, ~key)
        if after.setbacks >= _MOST_SETBACKS or after.steps >= _MOST_STEPS:
            return self.stop(after, "stalled")
        return self._refreshed(after, refused=after.setbacks > climb.setbacks)

    def _verdict(self, climb: Climb, found: _Judgement, most: int) -> Climb:
        """Tell whether less than the tolerance is left to gain at θ, once the filters can.

        The root of a gain is a distance, and so is the root of its noise.
        """
        distance, allowed = math.sqrt(max(found.gain, 0.0)), math.sqrt(self._tolerance)
        doubt = _REFUSED * math.sqrt(max(found.most_noise, 0.0))
        if distance + doubt < allowed:
            return replace(climb, termination="converged")
        if distance - doubt > allowed or climb.scores.tried >= most * _CHECKING_SHARE:
            return replace(climb, termination="stalled")
        return replace(climb, wanted=2 * climb.scores.tried)

    def _move(self, climb: Climb, filter: Filter, found: _Judgement, key: int) -> Climb:
        """Take the longest step that does not plainly lower the likelihood."""
        x, steps = climb.theta[self._free], self._steps
        pace, climb = _pace(climb, x, found), _stiffened(climb, x, found)
        wanted = len(climb.scores.values) * found.noise / max(found.gain / _CLEAR, self._noise)
        climb = replace(
            climb,
            tuning=filter.tuning,
            scores=Scores.none(len(x)),
            wanted=int(np.clip(wanted, _LEAST_FILTERS, max(climb.wanted // 2, _LEAST_FILTERS))),
        )
        if (zeroed := self._zero_a_spread(climb, filter, found.model, key)) is not None:
            return zeroed
        here, step = filter.estimate(key), self._step(climb, found.model, reach=0.8)
        # A row's likelihood is quadratic only so far, and the information was measured no further.
        furthest = 0.2 * steps.form.data.observations + len(x)
        longest = math.sqrt(furthest / max(float(step @ found.model.information @ step), 1e-300))
        for share in _SHORTENINGS:
            theta = steps.at(climb.theta, x + share * min(longest, pace) * step)
            moved = filter.moved(theta, key)
            if not _falls(here, moved.estimate(key)):
                return replace(climb, theta=theta, tuning=moved.tuning)
        return replace(climb, setbacks=climb.setbacks + 1)

    def _refreshed(self, climb: Climb, refused: bool) -> Climb:
        """Choose the filter and measure the information again, if they may no longer fit."""
        measured, soft = climb.measured, self._steps.box.soft & ~climb.spreads.zeroed
        assert measured is not None
        x, then = climb.theta[self._free], measured.theta[self._free]
        drift = (x - then) @ measured.information.matrix @ (x - then) / 2
        spreads = (x[soft] > _STALE_SPREAD * then[soft]) | (then[soft] > _STALE_SPREAD * x[soft])
        spreads &= self._steps.box.lower[soft] >= 0
        if refused or drift > (_STALE_FINE if measured.fine else _STALE) or spreads.any():
            return replace(climb, measurement=Measurement(fine=False, observed=False), tuned=False)
        return climb

    def _without_a_trace(self, climb: Climb, filter: Filter, key: int) -> Climb | None:
        """Set a spread to zero that is all but that, and whose score may be rounding alone."""
        assert climb.measured is not None
        model = Quadratic(0.0, np.zeros(len(self._free)), climb.measured.information.matrix)
        return self._zero_a_spread(
            replace(climb, scores=Scores.none(len(self._free))), filter, model, key
        )

    def _zero_a_spread(
        self, climb: Climb, filter: Filter, model: Quadratic, key: int
    ) -> Climb | None:
        """Near no noise the score is all Monte Carlo error, and at none it has the least."""
        steps, spreads, x = self._steps, climb.spreads, climb.theta[self._free]
        moving, basis = ~spreads.zeroed, np.zeros((len(x), int((~spreads.zeroed).sum())))
        basis[moving] = whitening(model.information[np.ix_(moving, moving)], 1e-16)
        step, errors = self._step(climb, model), np.linalg.norm(basis, axis=1)
        near = (x < _NEARLY_NONE * errors) & (x + step < _RELEASE / 3 * errors)
        for j in np.flatnonzero(near & steps.process & (steps.box.lower == 0) & ~spreads.released):
            zeroed, theta = spreads.zeroed.copy(), steps.at(climb.theta, x + step)
            zeroed[j], theta[self._free[j]] = True, 0.0
            there = best_filter(steps.without(zeroed).form, theta, key, climb.tuning.path).filter
            found = there.estimate(key, _SPREAD_FILTERS)
            if not _falls(filter.estimate(key, _SPREAD_FILTERS), found):
                # The others follow along the ridge. Entry j may be a variance, or the root of one.
                along, root = basis @ basis[j] / errors[j], np.arange(len(x)) == j
                moves = (
                    _RELEASE * along,
                    np.where(root, math.sqrt(2 * _RELEASE * x[j] * errors[j]), _RELEASE * along),
                )
                spreads = replace(spreads, zeroed=zeroed, releases=spreads.releases + moves)
                rough = Measurement(fine=False, observed=False)
                return replace(
                    climb, theta=theta, tuning=there.tuning, spreads=spreads, measurement=rough
                )
        return None

    def _conclude(self, climb: Climb, precise: bool, key: int) -> Climb:
        """End, unless a spread of zero does better above it."""
        spreads, x = climb.spreads, climb.theta[self._free]
        for i, move in enumerate(spreads.releases):
            freed = spreads.zeroed & (move > 0)
            theta, form = (
                self._steps.at(climb.theta, x + move),
                self._steps.without(spreads.zeroed & ~freed).form,
            )
            there = best_filter(form, theta, split(key, i), climb.tuning.path).filter
            here = self.filter(climb).estimate(key, _SPREAD_FILTERS)
            if there.estimate(key, _SPREAD_FILTERS).exceeds(here, _REFUSED, self._tolerance / 5):
                spreads = Spreads(spreads.zeroed & ~freed, spreads.released | freed)
                rough = Measurement(fine=False, observed=False)
                return replace(
                    climb, theta=theta, tuning=there.tuning, spreads=spreads, measurement=rough
                )
        return self.stop(climb, "converged" if precise else "stalled")


def _falls(here: LogLikelihood, there: LogLikelihood) -> bool:
    """A filter that does worse `there` must not excuse itself by its own error."""
    error = min(there.error, 2 * here.error + 0.1)
    return (
        here.exceeds(LogLikelihood(there.value, error), _REFUSED, 1e-9) or there.value == -math.inf
    )


def _pace(climb: Climb, x: Vector, found: _Judgement) -> float:
    """Return the share of a step to take: less than all if the last one overshot."""
    if climb.secant is None:
        return 1.0
    step = x - climb.secant.x
    expected, fall = (
        step @ found.model.information @ step,
        step @ (climb.secant.score - found.score.score),
    )
    return max(float(expected / fall), 0.5) if fall > expected > 0 else 1.0


def _stiffened(climb: Climb, x: Vector, found: _Judgement) -> Climb:
    """Where the last step met plainly more curvature than was measured, update it by BFGS."""
    score, measured = found.score, climb.measured
    assert measured is not None
    if climb.secant is not None and not measured.fine:
        H, step = measured.information.matrix, x - climb.secant.x
        fall, expected = climb.secant.score - score.score, H @ step
        doubt = 2 * math.sqrt(2) * np.linalg.norm(score.errors @ step)
        if step @ fall > 1.3 * step @ expected + doubt and step @ expected > 0:
            H = (
                H
                + np.outer(fall, fall) / (step @ fall)
                - np.outer(expected, expected) / (step @ expected)
            )
            measured = replace(measured, information=replace(measured.information, matrix=H))
    return replace(climb, measured=measured, secant=Secant(x, score.score))
