"""The score of a particle likelihood, without the bias that each filter's estimate of it has.

A filter's score s is biased by about half the slope of the variance of its log-likelihood ℓ. But
exp(ℓ) s is unbiased for the likelihood's gradient (Del Moral, 2004), so filters are averaged with
the weights exp(ℓ), and the bias falls with the particles of all of them together.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.forms.nonlinear.complete import complete
from core.forms.nonlinear.twist import is_differentiable
from core.methods.particle.estep import Steps
from core.methods.particle.filters import Filter
from core.state import State

WAYS = 2
# Paths cost about as much as the filter, with one for so many particles and steps of memory and so
# many Metropolis moves. On the growth model that has a third of the variance for the time of 64.
_PARTICLES_EACH, _MOVES, _LEAST_PATHS = 3, 2, 64
# A difference to each side, in standard errors. Its bias is a sixth of its square times the third
# derivative, which in those units is seldom above a half.
_DIFFERENCE = 0.7
# A normal law's standard deviation over its median absolute deviation.
_MAD = 1.4826


@dataclass(frozen=True)
class Scores(State):
    """For each filter at one θ: ℓ, its variance, and the score (ways, free) in each way to take
    it, or NaN. `tried` also counts the filters that failed."""

    values: Vector
    variances: Vector
    scores: Array
    tried: int = 0

    @staticmethod
    def none(size: int, tried: int = 0) -> "Scores":
        return Scores(np.empty(0), np.empty(0), np.empty((0, WAYS, size)), tried)

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(
            np.append(self.values, other.values),
            np.append(self.variances, other.variances),
            np.concatenate([self.scores, other.scores]),
            self.tried + other.tried,
        )


def sample_score(steps: Steps, filter: Filter, key: int) -> Scores:
    """Run one filter. The first way is Fisher's identity on the states (Cappé, Moulines and Rydén,
    2005, chapter 10); the second, if the filter allows it, is `Twist.score`."""
    failed, form, twist = Scores.none(len(steps.free), tried=1), filter.form, filter.twist
    count = filter.tuning.count
    wanted = count if twist else count // (_PARTICLES_EACH * ((form.model.memory or 0) + 1))
    run, paths = steps.smooth(filter, key, min(count, max(wanted, _LEAST_PATHS)), _MOVES)
    if paths is None:
        return failed
    ways = np.full((WAYS, len(steps.free)), np.nan)
    ways[0] = complete(form, filter.theta, steps.free, paths, informed=False).gradient
    if twist is not None and is_differentiable(form.model):
        ways[1] = twist.score(paths)[steps.free]
    if not np.isfinite(ways).all(axis=1).any():
        return failed
    return Scores(np.array([run.log_likelihood]), np.array([run.variance]), ways[None], 1)


def difference_score(steps: Steps, filter: Filter, basis: Matrix, key: int) -> Scores:
    """Take the score by central differences of ℓ, which needs no identity. The columns of `basis`
    are one standard error long, and all filters share their random numbers."""
    form, theta, x = filter.form, filter.theta, filter.theta[steps.free]
    if (run := filter.run(~key)).failed is not None:
        return Scores.none(len(x), tried=1)

    def value(move: Vector) -> float:
        at = steps.at(theta, x + move)
        return form.filter(at, key, filter.tuning.count, sort=True).log_likelihood

    ends = np.clip(_DIFFERENCE * np.array([basis.T, -basis.T]), *steps.box.room(x))
    changes = np.array([value(a) - value(b) for a, b in zip(*ends, strict=True)])
    if not np.isfinite(changes + (centre := value(0 * x))).all():
        return Scores.none(len(x), tried=1)
    ways = np.full((1, WAYS, len(x)), np.nan)
    # Bounds may have cut the moves short.
    taken = np.linalg.solve(basis, (ends[0] - ends[1]).T).T
    ways[0, 0] = np.linalg.solve(basis.T, np.linalg.lstsq(taken, changes)[0])
    return Scores(np.array([centre]), np.array([run.variance]), ways, 1)


class Pooled(NamedTuple):
    """A score, and each filter's part in its error: their outer products sum to its covariance.
    `filters` is the effective number."""

    score: Vector
    errors: Matrix
    filters: float


def pool(values: Vector, scores: Matrix) -> Pooled:
    """Return the mean of `scores` (filters, free) under the weights exp(`values`).

    Where ℓ scatters by σ > 1 a few filters would take all that weight. Then the weights are
    exp(β ℓ) for β = 1/σ, and the mean is carried on to β = 1 along its slope, which is the
    weighted covariance of s and ℓ. That device is ours; it is exact if the two are jointly normal.
    """
    spread = _MAD * np.median(np.abs(values - np.median(values)))
    beta = 1 / max(float(spread), 1.0)
    weights = np.exp(beta * (values - values.max()))
    weights /= weights.sum()
    mean, lead = weights @ scores, (1 - beta) * (values - weights @ values)
    correction = (weights * lead) @ (scores - mean)
    errors = weights[:, None] * ((scores - mean) * (1 + lead[:, None]) - correction)
    squares = float(weights @ weights)
    return Pooled(mean + correction, errors / np.sqrt(max(1 - squares, 1e-6)), 1 / squares)
