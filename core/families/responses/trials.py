"""One structure fitted to some lines, with the weights that its errors suggest, and its score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from core.arrays import Vector
from core.data.responses import Complex, Lines
from core.families.responses.dead_time import scanned
from core.families.responses.vector_fitting import descended, relocated, spread_poles
from core.forms.frequency import sections
from core.forms.frequency.criterion import Criterion, Weighted, squared
from core.forms.frequency.noise import PRICE, Noise, noises
from core.forms.frequency.rational import Rational
from core.state import State

Weights: TypeAlias = tuple[Vector, ...]

# A search reads at most so many of a channel's lines.
_MOST_LINES = 5000
_RELOCATIONS, _WARM_RELOCATIONS = 12, 3
# A fit is made again, at most so often, while its errors call for weights whose logs differ from
# its own by this standard deviation.
_REWEIGHTINGS, _CHANGED = 2, 0.15
# An exchange of poles must gain this much in log-likelihood.
_WORTHWHILE = 0.5
# A line is missed if its error is this share of its size.
_MISSED = 0.5


@dataclass(frozen=True)
class Trial(State):
    """A fit with so many `parameters`, made with these `weights` for each channel.

    It has `poles`, `zeros` and any `dead_times`. If it was then fitted as one block, it has that
    block's `values`, and a process has its `shape`. The `score` is a BIC. The channels' errors
    have at most this `correlation` and `unevenness`, and are taken to be `equal` or not. `missed`
    is the share of the lines that it does not follow.
    """

    poles: Complex
    zeros: int
    dead_times: Vector
    weights: Weights
    parameters: int
    log_likelihood: float = -math.inf
    score: float = math.inf
    correlation: float = 0.0
    unevenness: float = 1.0
    missed: float = 1.0
    equal: bool = False
    values: Vector | None = None
    shape: tuple[int, ...] = ()

    def judged(self, criterion: Criterion, point: Vector, found: list[Noise], equal: bool) -> Self:
        """Return the trial with its score, for noise as `found` or else of `equal` variance.

        Where neighbouring errors are correlated, each is scored by what the last leaves open.
        """
        total, price, missed, count = 0.0, 0.0, [], 0
        for i, (channel, noise) in enumerate(zip(criterion.channels, found, strict=True)):
            own = channel if equal else Weighted(channel.lines, noise.weights)
            errors = own.lines.values - criterion.response(point, i)
            total -= own.cost(own.variance(own.weights * errors))
            price += 0 if equal else 2 * PRICE * noise.pieces
            price += 2 * len(errors) * math.log1p(-(noise.correlation**2))
            missed.append(np.mean(np.abs(errors) > _MISSED * np.abs(own.lines.values)))
            count += 2 * len(errors)
        # The last factor is that of AICc, and matters where the lines are few.
        price += self.parameters * price_of(count) * count / max(count - self.parameters - 1, 1)
        return replace(
            self,
            weights=tuple(channel.weights for channel in criterion.channels),
            log_likelihood=total,
            score=price - 2 * total,
            correlation=max(noise.correlation for noise in found),
            unevenness=max(noise.unevenness for noise in found),
            missed=float(np.mean(missed)),
            equal=equal,
        )


def price_of(values: int) -> float:
    """Return what a parameter adds to the score: that of BIC, and 2 more, since a spare pole is
    free to seek out the noise at any frequency."""
    return math.log(values) + 2


def stride(lines: Lines) -> slice:
    """Return the lines that a search reads."""
    return slice(None, None, math.ceil(len(lines) / _MOST_LINES))


def first_weights(lines: Sequence[Lines]) -> Weights:
    return tuple(np.ones(len(one)) if one.std is None else 1 / one.std for one in lines)


def relative_weights(lines: Sequence[Lines]) -> Weights:
    """Return weights for errors in proportion to the response, averaged over three lines."""
    found = []
    for one, stated in zip(lines, first_weights(lines), strict=True):
        power = np.convolve(np.pad(squared(one.values), 1, "edge"), np.ones(3), "valid")
        found.append((power + 1e-40 * power.max()) ** -0.5 if one.std is None else stated)
    return tuple(found)


def reweighted(
    criterion_for: Callable[[Weights], Criterion],
    criterion: Criterion,
    point: Vector,
    equal: bool,
) -> tuple[Criterion, Vector, list[Noise]]:
    """From a minimum, alternate between the noise and the fit, unless the weights stay `equal`."""
    found = noises(criterion, point)
    for _ in range(0 if equal else _REWEIGHTINGS):
        weights = tuple(noise.weights for noise in found)
        pairs = zip(criterion.channels, weights, strict=True)
        if max(np.log(channel.weights / new).std() for channel, new in pairs) < _CHANGED:
            break
        point = descended(criterion := criterion_for(weights), point)
        found = noises(criterion, point)
    return criterion, point, found


class Effort(NamedTuple):
    """Up to so many `exchanges` are tried, or until so many `failures`. In each, the wider model
    `relocates` or not and has so many `iterations`, and so many `removals` are followed up."""

    exchanges: int
    failures: int
    relocates: bool
    iterations: int
    removals: int


class Orders(NamedTuple):
    poles: int
    zeros: int
    delayed: bool


@dataclass(frozen=True)
class Fitter:
    """Fits of rational functions to channels that share their poles."""

    lines: Sequence[Lines]
    stable: bool

    def criterion(self, orders: Orders, weights: Weights) -> Rational:
        return Rational(list(map(Weighted, self.lines, weights)), *orders, self.stable)

    def size(self, orders: Orders) -> int:
        return orders.poles + len(self.lines) * (orders.zeros + 1 + orders.delayed)

    def fit(
        self,
        orders: Orders,
        weights: Weights,
        near: Sequence[Trial] = (),
        equal: bool = False,
        scan: bool = True,
    ) -> Trial:
        """Return the best fit from spread poles, and from those of the trials that are `near`.

        A dead time is found by a `scan`, or else begins as theirs.
        """
        criterion = self.criterion(orders, weights)
        points = [self._adapted(trial, criterion) for trial in near]
        if orders.delayed and (scan or not near):
            cold = [relocated(criterion, p, _WARM_RELOCATIONS)[0] for p in scanned(criterion)]
        else:
            poles = spread_poles(self.lines[0].frequencies, orders.poles)
            delays = criterion.dead_times_at(points[0]) if points else np.empty(0)
            cold = [relocated(criterion, criterion.point(poles, delays), _RELOCATIONS)[0]]
        points = [relocated(criterion, point, _WARM_RELOCATIONS)[0] for point in points] + cold
        point = min((_settled(criterion, point) for point in points), key=criterion.cost)
        return self._trial(orders, criterion, point, equal)

    def _trial(self, orders: Orders, criterion: Rational, point: Vector, equal: bool) -> Trial:
        delays = np.zeros(len(self.lines) * orders.delayed)
        weights = tuple(channel.weights for channel in criterion.channels)
        trial = Trial(criterion.poles_at(point), orders.zeros, delays, weights, self.size(orders))
        if criterion.cost(point) == math.inf:
            return trial
        last, point, found = reweighted(
            lambda weights: self.criterion(orders, weights), criterion, point, equal
        )
        delays = criterion.dead_times_at(point)[: len(delays)]
        trial = replace(trial, poles=criterion.poles_at(point), dead_times=delays)
        return trial.judged(last, point, found, equal)

    def _adapted(self, trial: Trial, criterion: Rational, skip: int = 0) -> Vector:
        """Return a trial as a point of other orders: without its fastest poles, or with more where
        it errs most, after the `skip` worst places."""
        own = self.criterion(orders_of(trial), trial.weights)
        point, more = own.point(trial.poles, trial.dead_times), criterion.poles - len(trial.poles)
        poles = trial.poles[np.argsort(np.abs(trial.poles), kind="stable")][: criterion.poles]
        if (poles.imag > 0).sum() != (poles.imag < 0).sum():
            poles[-1] = -abs(poles[-1])
        if more > 0:
            poles = np.concatenate(
                [poles, _poles_where_worst(own, point, more + 2 * skip)[2 * skip :]]
            )
        return criterion.point(poles, own.dead_times_at(point))

    def exchanged(self, trial: Trial, equal: bool, effort: Effort) -> Trial:
        """Leave a local minimum by adding a pair of poles where the errors are largest, and taking
        out the pair that is missed least (as Grivet-Talocia and Bandinu, 2006, add and skim)."""
        orders = orders_of(trial)
        wider = Orders(orders.poles + 2, orders.zeros + 2, orders.delayed)
        criterion, more = (self.criterion(own, trial.weights) for own in (orders, wider))
        point, best, failures = criterion.point(trial.poles, trial.dead_times), trial, 0
        for _ in range(effort.exchanges):
            added = self._adapted(best, more, failures)
            if effort.relocates:
                added = relocated(more, added, _WARM_RELOCATIONS)[0]
            less = skimmed(criterion, descended(more, added, effort.iterations))
            tried = (_settled(criterion, one) for one in less[: effort.removals])
            other = min(tried, key=criterion.cost)
            if criterion.cost(other) < criterion.cost(point) - _WORTHWHILE:
                delays = criterion.dead_times_at(point := other)[: len(trial.dead_times)]
                best = replace(trial, poles=criterion.poles_at(point), dead_times=delays)
            elif (failures := failures + 1) == effort.failures:
                break
        return trial if best is trial else self._trial(orders, criterion, point, equal)


def skimmed(criterion: Rational, wider: Vector) -> list[Vector]:
    """Return a point that has two poles too many without each of its pairs, the best first."""
    less = (np.delete(wider, [k, k + 1]) for k in range(0, criterion.poles + 1, 2))
    return sorted(less, key=criterion.cost)


def orders_of(trial: Trial) -> Orders:
    return Orders(len(trial.poles), trial.zeros, bool(len(trial.dead_times)))


def _settled(criterion: Rational, point: Vector) -> Vector:
    """Descend, and again if real poles of two sections have met, which may then become a pair."""
    point = descended(criterion, point)
    real = sections.poles_of(point[: criterion.poles]).imag == 0
    if real.sum() > 2:
        paired = criterion.point(criterion.poles_at(point), criterion.dead_times_at(point))
        if not np.allclose(np.sort(paired), np.sort(point), 1e-6, 0):
            return min(point, descended(criterion, paired), key=criterion.cost)
    return point


def _poles_where_worst(criterion: Rational, point: Vector, count: int) -> Complex:
    """Return pairs that are about two lines wide, and a real pole if the `count` is odd."""
    errors = [squared(one) for one in criterion.errors(point)]
    worst = int(np.argmax([one.max() / (one.mean() + 1e-300) for one in errors]))
    lines, left, poles = criterion.channels[worst].lines, errors[worst], list[complex]()
    apart = len(lines) // (2 * criterion.poles + 8)
    while len(poles) < count:
        at = int(left.argmax())
        around = slice(max(at - 2, 0), at + 3)
        frequency = max(lines.frequencies[at], lines.band[0])
        left[max(at - apart, 0) : at + apart + 1] = 0.0
        width = min(float(np.ptp(lines.frequencies[around])) / 4, frequency)
        pole = complex(-max(width, 1e-6 * frequency), frequency)
        poles += [pole, pole.conjugate()] if count - len(poles) > 1 else [complex(-frequency)]
    return np.array(poles)
