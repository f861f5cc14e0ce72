"""Limits from the profile likelihood, where the data can hardly tell one noise from another.

There the likelihood is far from a parabola. It falls slowly as a small spread grows, and may have a
second peak, as where a known first state makes the first row's error the sensor's alone. So each
such spread is raised in steps, with all other entries at their best (Venzon and Moolgavkar, 1988).
Every θ on the way that a likelihood-ratio test accepts belongs in the interval of every entry.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.linear_gaussian.form import LinearGaussian
from core.numerics.optimiser.scoring import Box, Quadratic, maximise
from core.uncertainty.estimate import Estimate
from core.uncertainty.small_sample import t_quantile

# The thresholds are set by the hidden states of benchmarks/coverage.py.
# A variance is profiled if its standard error is above this share of it, and if the gradients that
# a profile usually takes cost no more than so many nanoseconds in all.
_WEAK, _GRADIENTS, _BUDGET = 0.3, 30, 1e8
# The first step, in standard errors, and the factor by which each is longer than the last.
_FIRST_STEP, _GROWTH, _MOST_STEPS = 1.5, 1.6, 40
# A walk ends this far below what the test accepts, in log-likelihood: a peak may lie past a valley.
_VALLEY = 1.5
# The tolerance and the iterations of the fit at each step.
_TOLERANCE, _ITERATIONS = 0.02, 6


def with_profile_limits(estimate: Estimate, form: LinearGaussian) -> Estimate:
    """For a form whose spreads are separate entries of θ, and none a covariance's."""
    theta, factor, powers = estimate.theta, estimate.factor, form.noise_powers()
    if powers is None or np.count_nonzero(powers) < 2 or estimate.undetermined.any():
        return estimate
    errors = np.linalg.norm(factor, axis=1)
    weak = np.flatnonzero((powers > 0) & (errors > _WEAK * powers * theta)).tolist()
    moving, values = np.flatnonzero(errors), form.data.observations
    affordable = len(weak) * _GRADIENTS * form.work() < _BUDGET
    if not (len(weak) and affordable and values > len(moving) == factor.shape[1]):
        return estimate
    # This is the limit of Student's t in a linear regression.
    spare = np.array(values - len(moving), float)
    limit = values / 2 * float(np.log1p(t_quantile(spare) ** 2 / spare))
    accepted = [theta, *(at for j in weak for at in _accepted(form, estimate, moving, j, limit))]
    return replace(estimate, limits=np.array([np.min(accepted, 0), np.max(accepted, 0)]))


def _accepted(
    form: LinearGaussian, estimate: Estimate, moving: Indices, j: int, limit: float
) -> Iterator[Vector]:
    """Yield the points of entry j's profile whose log-likelihood is within `limit` of the top."""
    factor, others = estimate.factor, moving[moving != j]
    inverse = np.linalg.inv(factor[moving])[:, moving != j]
    error, information = float(np.linalg.norm(factor[j])), inverse.T @ inverse
    last, last_loss, step = estimate.theta, 0.0, _FIRST_STEP * error
    for _ in range(_MOST_STEPS):
        theta = last.copy()
        theta[j] = min(last[j] + step, form.parameters.upper[j])
        theta[others], value = _best_of(form, theta, others, information)
        loss = max(estimate.log_likelihood - value, 0.0)
        if loss <= limit:
            yield theta
        elif last_loss <= limit and loss < np.inf:
            # The root of the loss is nearly straight.
            roots = np.sqrt([last_loss, limit, loss])
            yield last + (theta - last) * (roots[1] - roots[0]) / (roots[2] - roots[0])
        if loss > limit + _VALLEY or theta[j] == last[j]:
            return
        last, last_loss, step = theta, loss, _GROWTH * step


def _best_of(
    form: LinearGaussian, theta: Vector, entries: Indices, information: Matrix
) -> tuple[Vector, float]:
    """Return the best values of some entries, given the rest of θ, and the log-likelihood there."""

    def evaluate(x: Vector) -> Quadratic:
        trial = theta.copy()
        trial[entries] = x
        if (at := form.evaluate(trial)).log_likelihood == -np.inf:
            return Quadratic(-np.inf, x, information)
        return Quadratic(at.log_likelihood, form.pull_back(at)[entries], information)

    lower, upper = form.parameters.lower[entries], form.parameters.upper[entries]
    walls = form.parameters.starting_from(theta).enclosure(entries)
    box = Box(lower, upper, np.zeros(len(entries), bool), walls=walls)
    found = maximise(evaluate, box, theta[entries], _TOLERANCE, _ITERATIONS)
    return found.x, found.model.value
