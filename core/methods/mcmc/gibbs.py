"""Gibbs sampling for models that are a linear regression once their states are known.

A sweep draws the states, and then the parameters given them. Coefficients with normal priors are
drawn together and covariances from inverse Wishart distributions; other priors, bounds and the
initial state's covariance are honoured by Metropolis corrections, so the posterior is exactly that
of the other samplers.
"""

import math

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.errors import SpecError
from core.forms.bayesian import Regression
from core.methods.base import State
from core.methods.mcmc import sampler as s
from core.methods.mcmc.conditionals import Conditionals, normal_prior
from core.methods.mcmc.posterior import Posterior, Shape
from core.methods.mcmc.sampler import Sampler, Stretch


class Gibbs(Sampler):
    """A chain's `x` is θ itself. An initial mean that moves is integrated out until the end of a
    sweep, so that it does not hold the first state in place."""

    description = "Gibbs sampling with a simulation smoother"
    windows = (1.0,)

    def __init__(self, posterior: Posterior, regression: Regression) -> None:
        super().__init__(posterior)
        self._regression, space = regression, posterior.space
        self._conditionals = Conditionals(space, regression)
        places = regression.initial
        self._means = space.frame.theta[places] if len(places) else regression.means
        self._variances = np.zeros(self._means.shape)
        self._moving = space.frame.moving[places]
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

    def begin(self, shape: Shape, x: Vector, rng: np.random.Generator) -> State:
        return super().begin(shape, x, rng) | {"x": self.posterior.theta(x)}

    def natural(self, rows: Matrix) -> Matrix:
        return rows

    def run(self, state: State, count: int, tuning: bool) -> Stretch:
        drawn, tally = self.posterior.space.drawn, state["tally"]
        count = self.affordable(count, 2 * self._regression.cost + len(drawn) ** 2, len(drawn))
        rows, values = np.empty((count, len(drawn))), np.empty(count)
        for t in range(count):
            rng = np.random.default_rng([state["key"], state["iteration"] + t])
            state["x"], accepted = self._sweep(state["x"], rng)
            tally[[s.ACCEPTED, s.MOVES]] += accepted
            # Of a free basis the priors' density says little, so the best draw is the most likely.
            rows[t], values[t] = state["x"][drawn], self.posterior.likelihood.density(state["x"])
        tally[[s.TRIED, s.EVALUATIONS]] += count
        return Stretch(rows, values)

    def _first_covariances(self, theta: Vector) -> Array:
        own = self._regression.initial_covariance(theta)
        return own + self._variances[:, :, None] * np.eye(len(own))

    def _sweep(self, theta: Vector, rng: np.random.Generator) -> tuple[Vector, bool]:
        regression, covariances = self._regression, self._first_covariances(theta)
        paths, targets = regression.draw(theta, self._means, covariances, rng)
        gaps = np.array([path[0] for path in paths]) - self._means
        trial = self._conditionals.update(theta, paths, targets, rng)
        moved = self._first_covariances(trial)
        ratio = _log_normal(gaps, moved) - _log_normal(gaps, covariances)
        if accepted := bool(-rng.standard_exponential() < ratio):
            theta, covariances = trial, moved
        if self._moving.any():
            # Matheron's rule: a joint draw from the prior, moved to agree with the first state.
            root = np.sqrt(self._variances)
            shift, own = (
                root * rng.standard_normal(root.shape),
                regression.initial_covariance(theta),
            )
            values, axes = np.linalg.eigh(own)
            gaps -= shift + rng.standard_normal(root.shape) * np.sqrt(values.clip(0)) @ axes.T
            shift += (
                self._variances * np.linalg.solve(_regular(covariances), gaps[:, :, None])[:, :, 0]
            )
            theta = theta.copy()
            theta[regression.initial] = self._means + shift
        return theta, accepted


def _regular(covariances: Array) -> Array:
    """A direction with no variance has no deviation either, so any small variance will do."""
    variances = np.einsum("eii->ei", covariances)
    extra = np.where(variances > 0, 1e-12 * variances, 1.0)
    return covariances + extra[:, :, None] * np.eye(extra.shape[1])


def _log_normal(gaps: Matrix, covariances: Array) -> float:
    try:
        root = np.linalg.cholesky(_regular(covariances))
    except np.linalg.LinAlgError:
        return -math.inf
    white = np.linalg.solve(root, gaps[:, :, None])
    return float(-0.5 * np.vdot(white, white) - np.log(np.einsum("eii->ei", root)).sum())
