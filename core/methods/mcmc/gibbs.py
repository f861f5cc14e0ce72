"""Gibbs sampling for models that are a linear regression once their states are known.

A sweep draws the states, and then the parameters given them. Coefficients with normal priors are
drawn together and covariances from inverse Wishart distributions; other priors, bounds and the
initial state's covariance are honoured by Metropolis corrections, so the posterior is exactly that
of the other samplers. The scheme is that of Wills, Schön, Lindsten and Ninness (2012).
"""

from dataclasses import replace

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.errors import SpecError
from core.forms.bayesian import Regression
from core.methods.mcmc import sampler as s
from core.methods.mcmc.conditionals import Conditionals, normal_prior
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import Sampler, SamplerState, Stretch
from core.methods.mcmc.target import Target
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import assign, invert_lower
from core.numerics.kalman.filter import RANK_FLOOR
from core.numerics.random import key_from
from core.numerics.signals import dot, semidefinite_factor, solve_normal


class Gibbs(Sampler[SamplerState, None]):
    """A chain's `x` is θ itself. An initial mean that moves is integrated out until the end of a
    sweep, so that it does not hold the first state in place."""

    description = "Gibbs sampling with a simulation smoother"
    windows = (1.0,)

    def __init__(self, target: Target, regression: Regression) -> None:
        super().__init__(target)
        self._regression, space = regression, target.space
        self._conditionals = Conditionals(space, regression)
        places = regression.initial
        self._means = space.sampled.theta[places] if len(places) else regression.means
        self._variances = np.zeros(self._means.shape)
        self._moving = space.sampled.moving[places]
        for at in zip(*np.nonzero(self._moving), strict=True):
            if (prior := normal_prior(space, places[at])) is None:
                name = space.parameters.names[places[at]]
                raise SpecError(
                    "method.sampler",
                    f"'gibbs' needs a normal prior and no bounds on {name}.",
                    "Give it such a prior, fix it, or use 'auto'.",
                )
            self._means[at], self._variances[at] = prior[0], prior[1] ** 2

    def default_warmup(self) -> int:
        return 500

    def begin(
        self, preconditioner: Preconditioner, x: Vector, rng: np.random.Generator
    ) -> SamplerState:
        tally = self.first_tally(x, key := key_from(rng))
        return SamplerState(preconditioner, self.target.theta(x), key, tally)

    def natural(self, rows: Matrix) -> Matrix:
        return rows

    def run(
        self, state: SamplerState, first: int, count: int, tuning: bool
    ) -> tuple[SamplerState, Stretch]:
        drawn, theta, tally = self.target.space.drawn, state.x, state.tally.copy()
        count = self.affordable(count, 2 * self._regression.cost + len(drawn) ** 2, len(drawn))
        rows, values = np.empty((count, len(drawn))), np.empty(count)
        moves = 0
        for t in range(count):
            rng = np.random.default_rng([state.key, first + t])
            theta, accepted = self._sweep(theta, rng)
            moves += accepted
            # Of a free basis the priors' density says little, so the best draw is the most likely.
            rows[t], values[t] = theta[drawn], self.target.likelihood.density(theta)
        tally[[s.ACCEPTED, s.MOVES]] += moves
        tally[[s.TRIED, s.EVALUATIONS]] += count
        return replace(state, x=theta, tally=tally), Stretch(rows, values)

    def _sweep(self, theta: Vector, rng: np.random.Generator) -> tuple[Vector, bool]:
        regression, variances = self._regression, self._variances
        own = regression.initial_covariance(theta)
        paths, targets = regression.draw(
            theta, self._means, _first_covariances(own, variances), rng
        )
        gaps = np.array([path[0] for path in paths]) - self._means
        trial = self._conditionals.update(theta, paths, targets, rng)
        moved = regression.initial_covariance(trial)
        ratio = _log_normal(gaps, moved, variances) - _log_normal(gaps, own, variances)
        if accepted := bool(-rng.standard_exponential() < ratio):
            theta, own = trial, moved
        if self._moving.any():
            theta, normals = theta.copy(), rng.standard_normal((2, *gaps.shape))
            theta[regression.initial] = self._means + _shifts(gaps, own, variances, normals)
        return theta, accepted


@kernel
def _first_covariances(own: Matrix, variances: Matrix) -> Array:
    """Return that of each experiment's first state: its `own`, and the `variances` of its mean."""
    covariances = np.empty((len(variances), len(own), len(own)))
    for e in range(len(variances)):
        assign(covariances[e], own)
        for i in range(len(own)):
            covariances[e, i, i] += variances[e, i]
    return covariances


@kernel
def _regular(own: Matrix, variances: Matrix) -> Array:
    """A direction with no variance has no deviation either, so any small variance will do."""
    covariances = _first_covariances(own, variances)
    for e in range(len(variances)):
        for i in range(len(own)):
            covariances[e, i, i] += (
                1e-12 * covariances[e, i, i] if covariances[e, i, i] > 0 else 1.0
            )
    return covariances


@kernel
def _log_normal(gaps: Matrix, own: Matrix, variances: Matrix) -> float:
    total, covariances = 0.0, _regular(own, variances)
    for e in range(len(gaps)):
        whiten = invert_lower(semidefinite_factor(covariances[e], 0.0))
        for i in range(len(own)):
            total += np.log(whiten[i, i]) - 0.5 * dot(whiten[i], gaps[e]) ** 2
    return total


@kernel
def _shifts(gaps: Matrix, own: Matrix, variances: Matrix, normals: Array) -> Matrix:
    """Draw the means given the first states, by Matheron's rule: a joint draw from the prior, moved
    to agree with them."""
    shifts, left = np.empty(gaps.shape), np.empty(len(own))
    root, covariances = semidefinite_factor(own, RANK_FLOOR), _regular(own, variances)
    for e in range(len(gaps)):
        for i in range(len(own)):
            shifts[e, i] = np.sqrt(variances[e, i]) * normals[0, e, i]
            left[i] = gaps[e, i] - shifts[e, i] - dot(root[i], normals[1, e])
        weights = solve_normal(covariances[e], left, 0.0)
        for i in range(len(own)):
            shifts[e, i] += variances[e, i] * weights[i]
    return shifts
