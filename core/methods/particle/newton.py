"""Newton steps on the particle score, with as many filters for each as its noise calls for.

Steps are first steered by a rough information. Once they `promise` little, it is measured in
earnest, and filters are added until the noise can no longer hide `tolerance`. The growing sample is
that of Monte Carlo EM (Booth and Hobert, 1999).

The step and the ways to end are the optimiser's, but its loop is not: that trusts each cost and
gradient. `converged` means that an undamped step left less than `tolerance` to gain, 99 times in
100. Where the edge of a support moves, `probes` must show it too.
"""

import math
from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.methods.particle import probes, spreads
from core.methods.particle.climb import LEAST_FILTERS, ROUGH, Climb, Measured, Spreads
from core.methods.particle.curvature import Curvature, Measurement
from core.methods.particle.estep import Steps
from core.methods.particle.filters import PLAINLY, VARIANCE, Filter, Tuning, best_filter
from core.methods.particle.information import whitening
from core.methods.particle.promise import Promise, bounded_step, pace, promise, stiffened
from core.methods.particle.score import Scores, difference_score, pool, sample_score
from core.numerics.optimiser.objective import Termination
from core.numerics.optimiser.scoring import Quadratic

# The thresholds are set by benchmarks/particle_convergence.py.
# The filters for one step: no more than these, or these particle-steps.
_MOST_FILTERS, _MOST_WORK = 4000, 1_500_000_000
# Between two looks at them, their number grows by a factor in this range.
_GROWTH = 1.3, 3.0
# Steering ends when gain and noise are below this: half a standard error. It takes at most this
# share of the filters, and damps the directions that those could not resolve.
_NEAR, _STEERING_SHARE = 0.125, 1 / 40
# A tolerance that the filters cannot reach is given up once the noise is below this.
_GOOD_ENOUGH = 0.02
# After so many filters, a step is given up if all of them would still leave this noise.
_PATIENCE, _USELESS = 10 * LEAST_FILTERS, 0.5
# A check that has taken this share of the filters without a verdict has failed.
_CHECKING_SHARE = 0.1
# A tolerance as loose as this asks for a quick fit, and does without the Hessian.
_LOOSE = 0.25
# A step is taken at once if it promises this many times its noise.
_CLEAR = 5.0
# The information is measured again when θ has moved this far, as a gain in log-likelihood, from
# where it was measured roughly and finely; or when a spread has changed by this factor.
_STALE, _STALE_FINE, _STALE_SPREAD = 12.0, 1.0, 3.0
# A step is shortened by these factors, and refused if the likelihood plainly falls at each.
_SHORTENINGS = 1.0, 0.4, 0.15, 0.05
# A step takes a spread at most this share of the way to its bound. A row's likelihood is quadratic
# only so far, so a step's squared length in standard errors is at most this for each measurement.
_REACH, _FURTHEST_EACH = 0.8, 0.2
_MOST_SETBACKS, _MOST_STEPS = 6, 150
# A spread leaves zero again if that gains this share of the tolerance.
_WORTH_A_RELEASE = 0.2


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
        scores = Scores.none(len(none))
        return Climb(theta, tuning, trace, scores, Spreads(none, none), ROUGH, checks)

    def stop(self, climb: Climb, termination: Termination) -> Climb:
        """End where θ is, with what measurement its standard errors still need."""
        if climb.termination is not None:
            return climb
        known = climb.measurement is None and climb.measured is not None and climb.measured.fine
        measurement = None if known else Measurement(fine=True, observed=False)
        return replace(climb, termination=termination, measurement=measurement, probing=None)

    def filter(self, climb: Climb) -> Filter:
        return Filter(self._steps.without(climb.spreads.zeroed).form, climb.theta, climb.tuning)

    def advance(self, climb: Climb, key: int) -> Climb:
        """Do one unit of work, which is about one filter."""
        filter = self.filter(climb)
        if not climb.tuned:
            return self._tune(climb, filter, key)
        if climb.measurement is not None:
            return self._measure(climb, climb.measurement, filter, key)
        if climb.probing is not None:
            return self._probe(climb, climb.probing, filter)
        if self._by_differences and climb.checks:
            # No score can show that this is a maximum.
            return replace(climb, termination="stalled")
        if self._by_differences:
            basis = whitening(climb.information.matrix, 1e-16)
            scores = climb.scores + difference_score(self._steps, filter, basis, key)
        else:
            scores = climb.scores + sample_score(self._steps, filter, key)
        climb = replace(climb, scores=scores)
        return climb if scores.tried < climb.wanted else self._decide(climb, filter, ~key)

    def _tune(self, climb: Climb, filter: Filter, key: int) -> Climb:
        tuned = best_filter(filter.form, climb.theta, key, climb.tuning.path).filter
        if filter.twist is None and tuned.twist is not None and climb.termination is None:
            # Looking ahead resolves what the plain filter had to damp, so θ may not be near yet.
            climb = replace(climb, measurement=ROUGH)
        return replace(climb, tuning=tuned.tuning, tuned=True)

    def _measure(self, climb: Climb, measurement: Measurement, filter: Filter, key: int) -> Climb:
        x, box = climb.theta[self._free], self._steps.box
        held = (x <= box.lower) | (x >= box.upper)
        last = None if climb.measured is None else climb.measured.information
        found = self._curvature.advance(measurement, filter, held, last, key)
        if isinstance(found, Measurement):
            return replace(climb, measurement=found)
        measured = Measured(found, climb.theta, measurement.fine)
        return replace(climb, measurement=None, measured=measured, secant=None)

    def _decide(self, climb: Climb, filter: Filter, key: int) -> Climb:
        scores, fine = climb.scores, climb.measured is not None and climb.measured.fine
        work = filter.work * (len(self._free) + 1 if self._by_differences else 1)
        most = int(np.clip(_MOST_WORK // work, _PATIENCE, _MOST_FILTERS))
        if scores.tried == LEAST_FILTERS and (bare := self._without_a_trace(climb, filter, key)):
            return replace(climb, termination="stalled") if climb.checks else bare
        ways = [way for way in scores.scores.transpose(1, 0, 2) if np.isfinite(way).all()]
        if len(scores.values) < LEAST_FILTERS or not ways:
            gives_up = scores.tried >= _PATIENCE
            return (
                self.stop(climb, "stalled") if gives_up else replace(climb, wanted=2 * scores.tried)
            )
        resolving = math.inf if fine or climb.checks else most * _STEERING_SHARE
        each = (promise(self._steps, climb, pool(scores.values, way), resolving) for way in ways)
        found = min(each, key=lambda one: one.noise)
        gain, noise = found.gain, found.noise
        if not math.isfinite(gain + noise):
            return self.stop(climb, "stalled")
        if climb.checks:
            return self._verdict(climb, found, most)
        wanted = self._noise if fine else max(_NEAR, self._noise)
        spent = scores.tried >= (most if fine else most * _STEERING_SHARE)
        precise, enough = found.most_noise < wanted, max(self._tolerance, 0.0 if fine else _NEAR)
        clear = gain > max(enough, _CLEAR * noise)
        least_noise = noise * scores.tried / most
        hopeless = fine and least_noise > 3 * wanted and noise < _GOOD_ENOUGH
        if fine and not clear and scores.tried >= _PATIENCE and least_noise > _USELESS:
            return self.stop(climb, "stalled")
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

    def _verdict(self, climb: Climb, found: Promise, most: int) -> Climb:
        """Tell whether less than the tolerance is left to gain at θ, once the filters can.

        The root of a gain is a distance, and so is the root of its noise.
        """
        distance, allowed = math.sqrt(max(found.gain, 0.0)), math.sqrt(self._tolerance)
        doubt = PLAINLY * math.sqrt(max(found.most_noise, 0.0))
        if distance + doubt < allowed:
            return replace(climb, termination="converged")
        if distance - doubt > allowed or climb.scores.tried >= most * _CHECKING_SHARE:
            return replace(climb, termination="stalled")
        return replace(climb, wanted=2 * climb.scores.tried)

    def _move(self, climb: Climb, filter: Filter, found: Promise, key: int) -> Climb:
        """Take the longest step that does not plainly lower the likelihood."""
        x, steps = climb.theta[self._free], self._steps
        share, climb = pace(climb, x, found), stiffened(climb, x, found)
        wanted = len(climb.scores.values) * found.noise / max(found.gain / _CLEAR, self._noise)
        climb = replace(
            climb,
            tuning=filter.tuning,
            scores=Scores.none(len(x)),
            wanted=int(np.clip(wanted, LEAST_FILTERS, max(climb.wanted // 2, LEAST_FILTERS))),
        )
        if (zeroed := spreads.zeroed(steps, climb, filter, found.model, key)) is not None:
            return zeroed
        here, step = filter.estimate(key), bounded_step(steps, climb, found.model, _REACH)
        furthest = _FURTHEST_EACH * steps.form.data.observations + len(x)
        longest = math.sqrt(furthest / max(float(step @ found.model.information @ step), 1e-300))
        for shortening in _SHORTENINGS:
            theta = steps.at(climb.theta, x + shortening * min(longest, share) * step)
            moved = filter.moved(theta, key)
            if not here.falls_to(moved.estimate(key)):
                return replace(climb, theta=theta, tuning=moved.tuning)
        return replace(climb, setbacks=climb.setbacks + 1)

    def _refreshed(self, climb: Climb, refused: bool) -> Climb:
        """Choose the filter and measure the information again, if they may no longer fit."""
        measured, soft = climb.measured, self._steps.box.soft & ~climb.spreads.zeroed
        assert measured is not None
        x, then = climb.theta[self._free], measured.theta[self._free]
        drift = (x - then) @ measured.information.matrix @ (x - then) / 2
        changed = (x[soft] > _STALE_SPREAD * then[soft]) | (then[soft] > _STALE_SPREAD * x[soft])
        changed &= self._steps.box.lower[soft] >= 0
        if refused or drift > (_STALE_FINE if measured.fine else _STALE) or changed.any():
            return replace(climb, measurement=ROUGH, tuned=False)
        return climb

    def _without_a_trace(self, climb: Climb, filter: Filter, key: int) -> Climb | None:
        """Set a spread to zero that is all but that, and whose score may be rounding alone."""
        size = len(self._free)
        model = Quadratic(0.0, np.zeros(size), climb.information.matrix)
        climb = replace(climb, scores=Scores.none(size))
        return spreads.zeroed(self._steps, climb, filter, model, key)

    def _conclude(self, climb: Climb, precise: bool, key: int) -> Climb:
        """End, unless a spread of zero does better above it, or there is an edge to probe."""
        steps, margin = self._steps, _WORTH_A_RELEASE * self._tolerance
        if freed := spreads.released(steps, climb, self.filter(climb), margin, key):
            return freed
        if precise and self._by_differences:
            x = climb.theta[self._free]
            return replace(climb, probing=probes.begin(steps, x, climb.basis, key))
        return self.stop(climb, "converged" if precise else "stalled")

    def _probe(self, climb: Climb, probing: probes.Probing, filter: Filter) -> Climb:
        steps = self._steps
        found = probes.advance(probing, steps, filter, climb.basis, self._tolerance)
        if not isinstance(found, probes.Probing):
            return self.stop(climb, found)
        climb = replace(climb, theta=steps.at(climb.theta, found.points[0]), probing=found)
        return climb if found.work < _MOST_WORK else self.stop(climb, "stalled")
