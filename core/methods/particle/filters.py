"""Which filter estimates a likelihood best at θ: the model's own, or the one that looks ahead."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.extended import filtered_path
from core.forms.nonlinear.form import Filtered, Nonlinear
from core.forms.nonlinear.paths import ancestral_paths
from core.forms.nonlinear.twist import Twist, can_twist, is_differentiable
from core.numerics.random import split
from core.state import State

# Work is counted in particle-steps (`Nonlinear.work`), of about 5 ns. A first look takes the first
# amount, and no filter whose history is kept more than the second.
_PILOT_WORK, MOST_WORK = 200_000, 4_000_000
# A filter has at least so many particles; one that looks ahead keeps track with far fewer.
LEAST_PARTICLES, _TWISTED_PARTICLES, _LEAST_TWISTED = 200, 128, 16
# Averaging filters is as good as enlarging them while each one's log-likelihood has a variance
# below about 1 (Doucet, Pitt, Deligiannidis and Kohn, 2015). Above the second it may be lost.
VARIANCE, _ON_TRACK = 0.7, 2.0
# A path is replaced by the mean of the filter along it at most so often, or until the filter's
# variance is below this or has stopped halving.
_MOST_ANCHORS, _ANCHORED = 6, 0.02
# Looking ahead has weights with heavier tails, so it must cut the variance by this factor; and by
# the second where the plain filter already leans towards corners that a tangent does not see.
_WORTH, _WORTH_IF_MILD = 12.0, 50.0
# Where the outputs reveal less than this share of the noise, the plain filter's score is all Monte
# Carlo error, and looking ahead is worth even a higher variance.
_FAINT, _WORTH_IF_FAINT = 0.1, 0.25
# One filter that loses track must not decide: scatter counts up to this multiple of their own.
_MOST_SCATTER = 8.0
# Standard errors by which looking ahead falls short of the plain filter: enough to look closer,
# and then to conclude that it misses a mode. The steps that this is judged on.
_SUSPECT, _MISSED, _CHECKED_STEPS = 1.5, 2.5, 2000
# A shortfall below this is the plain filter's own rounding, where it has next to no variance.
_NEGLIGIBLE = 0.02
_RUNS = 4
# Standard errors by which two estimates plainly differ.
PLAINLY = 2.0


class LogLikelihood(NamedTuple):
    """An estimate and its Monte Carlo standard error."""

    value: float
    error: float

    def exceeds(self, other: "LogLikelihood", errors: float, margin: float = 0.0) -> bool:
        if other.value == -math.inf:
            return self.value > other.value
        return self.value - other.value > errors * math.hypot(self.error, other.error) + margin

    def falls_to(self, other: "LogLikelihood") -> bool:
        """A filter that does worse at the `other` point must not excuse itself by its own error."""
        other = LogLikelihood(other.value, min(other.error, 2 * self.error + 0.1))
        return self.exceeds(other, PLAINLY, 1e-9) or other.value == -math.inf


def pooled(runs: Sequence[Filtered]) -> LogLikelihood:
    """Return the log of the mean likelihood of independent filters.

    The error is the jackknife's or the filters' own, whichever is larger. With a standard deviation
    σ the logarithm is σ²/2 too low, of which the best of a few filters makes up 1.5 σ; the rest is
    counted as error too.
    """
    values = np.array([run.log_likelihood for run in runs])
    if values.max() == -math.inf:
        return LogLikelihood(-math.inf, math.inf)
    variance = float(np.median([run.variance for run in runs if run.failed is None]))
    left_out = [np.logaddexp.reduce(np.delete(values, i)) for i in range(len(values))]
    jackknife = np.var(np.maximum(left_out, values.max() - 30)) * (len(values) - 1)
    bias = max(variance / 2 - 1.5 * math.sqrt(variance), 0.0)
    error = math.sqrt(max(jackknife, variance / len(values)) + bias**2)
    return LogLikelihood(float(np.logaddexp.reduce(values)) - math.log(len(values)), error)


@dataclass(frozen=True)
class Tuning(State):
    """A filter's particles, and the `path` (steps, states) along which it looks ahead, if any."""

    count: int
    path: Matrix | None = None


class Filter:
    """A tuned filter at θ."""

    def __init__(self, form: Nonlinear, theta: Vector, tuning: Tuning) -> None:
        self.form, self.theta, self.tuning = form, theta, tuning
        self.twist = None if tuning.path is None else Twist(form, theta, tuning.path)

    @property
    def work(self) -> int:
        return self.form.work * self.tuning.count

    def run(self, key: int, history: bool = False) -> Filtered:
        if self.twist is not None:
            return self.twist.filter(key, self.tuning.count, history)
        return self.form.filter(self.theta, key, self.tuning.count, history=history)

    def estimate(self, key: int, runs: int = _RUNS) -> LogLikelihood:
        return pooled([self.run(split(key, i)) for i in range(runs)])

    def sized(self, count: int) -> "Filter":
        return Filter(self.form, self.theta, replace(self.tuning, count=count))

    def sized_for(self, variance: float) -> "Filter":
        """Return the filter with the particles that it needs, if it now has that variance."""
        most = most_particles(self.form, twisted := self.twist is not None)
        least = min(_TWISTED_PARTICLES if twisted else LEAST_PARTICLES, most)
        return self.sized(int(np.clip(self.tuning.count * variance / VARIANCE, least, most)))

    def moved(self, theta: Vector, key: int) -> "Filter":
        """Return a filter of the same kind and size at a nearby θ."""
        if self.tuning.path is None:
            return Filter(self.form, theta, self.tuning)
        return _anchored(self.form, theta, self.tuning.path, key).filter.sized(self.tuning.count)


def most_particles(form: Nonlinear, twisted: bool = False) -> int:
    return max(MOST_WORK // form.work, _LEAST_TWISTED if twisted else LEAST_PARTICLES)


def affordable(form: Nonlinear, work: int) -> int:
    """Return the particles of a plain filter that takes about so much work."""
    return int(np.clip(work // form.work, LEAST_PARTICLES, 5000))


class Pilot(NamedTuple):
    """A filter, its estimate, and the variance of one run."""

    filter: Filter
    found: LogLikelihood
    variance: float

    @property
    def inefficiency(self) -> float:
        return self.variance * self.filter.tuning.count

    @property
    def lower_bound(self) -> float:
        """To rank paths by: a poor one gives a low value, a high variance, or both."""
        return self.found.value - math.sqrt(self.variance)


def _pilot(filter: Filter, key: int, count: int = _RUNS) -> Pilot:
    runs = [filter.run(split(key, i)) for i in range(count)]
    values = [run.log_likelihood for run in runs]
    scatter = np.var(values, ddof=1) if min(values) > -math.inf else math.inf
    own = np.mean([run.variance for run in runs])
    return Pilot(
        filter, pooled(runs), float(max(own, (own + min(scatter, _MOST_SCATTER * own)) / 2))
    )


def _anchored(form: Nonlinear, theta: Vector, path: Matrix, key: int) -> Pilot:
    """Return the best filter that looks ahead along `path` or along the smoothed means that follow
    from it. For a Gaussian model those are the steps of the iterated Kalman smoother."""
    count, pilots = min(_TWISTED_PARTICLES, most_particles(form, True)), list[Pilot]()
    for i in range(_MOST_ANCHORS):
        filter = Filter(form, theta, Tuning(count, path))
        run = filter.run(split(key, i), history=True)
        pilots.append(Pilot(filter, pooled([run]), run.variance))
        rests = i > 1 and pilots[-2].variance / 2 < run.variance < _ON_TRACK
        if run.failed is not None or (i and run.variance < _ANCHORED) or rests:
            break
        assert filter.twist is not None
        path = filter.twist.paths(run, split(~key, i), count // 2).mean(axis=2)
    # The first path may be a single draw, or belong to another θ.
    return max(pilots[1:] or pilots, key=lambda pilot: pilot.lower_bound)


def _plain(form: Nonlinear, theta: Vector, key: int) -> tuple[Filter, Filtered]:
    """Return the model's own filter with enough particles to keep track, if it can, and a run."""
    filter, most = Filter(form, theta, Tuning(affordable(form, _PILOT_WORK))), most_particles(form)
    while (run := filter.run(key, history=True)).variance > _ON_TRACK and run.count < most:
        filter = filter.sized(min(4 * run.count, most))
    return filter, run


def _misses_a_mode(twisted: Filter, key: int, work: int) -> bool:
    """Both filters are unbiased, but one that never visits a mode comes out too low, and cannot
    tell. They are compared on the first rows, where the plain one can have many particles."""
    form, path = twisted.form, twisted.tuning.path
    assert path is not None
    if form.timeline.spans[0].stop > _CHECKED_STEPS:
        form = form.head(_CHECKED_STEPS)
        twisted = Filter(
            form, twisted.theta, Tuning(_TWISTED_PARTICLES, path[: len(form.timeline)])
        )
    for errors, share in (_SUSPECT, 1), (_MISSED, 4):
        count = max(share * work // (_RUNS * form.work), LEAST_PARTICLES)
        plain = Filter(form, twisted.theta, Tuning(count)).estimate(split(key, share))
        # Its own error is no excuse: a filter that only now and then finds a mode has a large one.
        ahead = twisted.estimate(split(~key, share), 2 * _RUNS)._replace(error=0.0)
        if not plain.exceeds(ahead, errors, _NEGLIGIBLE):
            return False
    return True


def _worth(twisted: Filter) -> float:
    model, twist = twisted.form.model, twisted.twist
    assert twist is not None
    if model.has_process_noise and is_differentiable(model) and twist.shrinkage < _FAINT:
        return _WORTH_IF_FAINT
    return _WORTH_IF_MILD if model.mild else _WORTH


def best_filter(
    form: Nonlinear, theta: Vector, key: int, path: Matrix | None = None, check: int = MOST_WORK
) -> Pilot:
    """Return the better filter, with the particles that it needs. `path` is one that served at a
    nearby θ, and `check` the work to spend on looking for modes that it misses."""
    filter, run = _plain(form, theta, split(key, 0))
    best = plain = _pilot(filter, split(key, 1))

    def paths() -> Iterator[Matrix]:
        if path is not None:
            yield path
        if run.failed is None:
            yield ancestral_paths(form, run, ~key, 1)[:, :, 0].copy()
        if plain.variance > _ON_TRACK:
            yield filtered_path(form, theta)

    # A uniform law has no slope to look ahead by.
    flat = any(law.name == "uniform" for law in form.model.outputs)
    if can_twist(form) and not flat and plain.variance > 0:
        tried = (_anchored(form, theta, p, split(key, 4 + i)) for i, p in enumerate(paths()))
        if (found := max(tried, key=lambda pilot: pilot.lower_bound, default=None)) is not None:
            twisted = _pilot(found.filter, split(key, 2), 2 * _RUNS)
            better = _worth(found.filter) * twisted.inefficiency < plain.inefficiency
            better |= twisted.found.exceeds(plain.found, _MISSED)
            if better and not _misses_a_mode(twisted.filter, split(key, 3), check):
                best = twisted
    sized = best.filter.sized_for(best.variance)
    return Pilot(sized, best.found, best.inefficiency / sized.tuning.count)
