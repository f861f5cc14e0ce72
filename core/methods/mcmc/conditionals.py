"""Updates of Γ and Π in targets = regressors Γ' + N(0, Π), given both targets and regressors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import SpecError
from core.forms.bayesian import Regression
from core.methods.mcmc.space import Space, independent_blocks
from core.numerics.compiled import kernel
from core.numerics.densities import encode, log_prior
from core.numerics.kalman.algebra import invert_lower, outer_sum, product, transpose
from core.numerics.signals import dot, semidefinite_factor

# The most coefficients that are drawn in one piece.
_GROUP = 300


def normal_prior(space: Space, entry: int) -> tuple[float, ...] | None:
    """Return the mean and standard deviation of an entry's prior, if it is a whole normal."""
    prior, p = space.priors[entry], space.parameters
    whole = p.lower[entry] == -np.inf and p.upper[entry] == np.inf
    return prior.arguments if prior and prior.name == "normal" and whole else None


@dataclass
class _Sweep:
    """θ, which the updates change in place, and the data that they see."""

    theta: Vector
    paths: list[Matrix]
    targets: Matrix
    regressors: Matrix
    rng: np.random.Generator


class Conditionals:
    """Only the `rows` of Γ and Π that belong to blocks in which something moves are looked at."""

    def __init__(self, space: Space, regression: Regression) -> None:
        self._space, self._regression = space, regression
        theta, moving = space.sampled.theta, np.append(space.sampled.moving, False)
        active = np.asarray(moving[np.hstack([regression.coefficients, regression.noise])].any(1))
        diagonal = regression.noise.diagonal()
        blocks = independent_blocks(regression.noise, space.sampled.moving | (theta != 0))
        blocks = [
            b
            for b in blocks
            if active[np.isin(diagonal, b)].any() or moving[regression.shifts].any()
        ]
        self._rows = np.flatnonzero(
            np.isin(diagonal, np.concatenate([[-1], *(b.ravel() for b in blocks)]))
        )
        self._gamma = regression.coefficients[self._rows]
        self._noise = regression.noise[np.ix_(self._rows, self._rows)].copy()
        for block in blocks:
            if (
                not moving[block].all()
                and not semidefinite_factor(theta[block], 1e-12).diagonal().all()
            ):
                raise SpecError(
                    "method.sampler",
                    "The noise covariance is singular, so the states would determine some free "
                    "coefficients exactly and 'gibbs' could never move them.",
                    "Use 'auto' or 'nuts'.",
                )
        self._updates: list[Callable[[_Sweep], None]] = []
        self._plan_coefficients([i for i in self._gamma.T.ravel().tolist() if moving[i]])
        for block in blocks:
            self._plan_block(block)
        self._updates += [
            partial(self._walk, i) for i in regression.shifts[moving[regression.shifts]]
        ]

    def _plan_coefficients(self, entries: list[int]) -> None:
        priors = {i: normal_prior(self._space, i) for i in entries}
        normal = np.array([i for i in entries if priors[i]], np.int64)
        for group in np.array_split(normal, -(-len(normal) // _GROUP)) if len(normal) else ():
            mean, sd = np.array([priors[i] for i in group]).T.copy()
            rows, columns = np.array([np.argwhere(self._gamma == i)[0] for i in group]).T.copy()
            self._updates.append(partial(self._coefficients, group, rows, columns, mean, sd))
        self._updates += [partial(self._walk, i) for i in entries if not priors[i]]

    def _plan_block(self, block: Indices) -> None:
        space = self._space
        entries = np.intersect1d(space.drawn, block)
        priors = [space.priors[i] for i in entries]
        conjugate = len(block) == 1 and any(p and p.name == "inv_gamma" for p in priors)
        if whole := space.sampled.moving[block].all():
            rows = np.flatnonzero(np.isin(self._noise.diagonal(), block))
            shape, scale = priors[0].arguments if conjugate and priors[0] else (-1.0, 0.0)
            encoded = encode([None] if conjugate else priors)
            self._updates.append(partial(self._covariance, rows, entries, encoded, shape, scale))
        # Proposals that ignore a narrow prior are seldom accepted, so its entry also takes steps.
        walking = [i for i in entries if not (whole and (conjugate or space.defaults[i]))]
        self._updates += [partial(self._walk, i) for i in walking]

    def update(
        self, theta: Vector, paths: list[Matrix], targets: Matrix, rng: np.random.Generator
    ) -> Vector:
        """Return a new θ by a kernel that is reversible, since its order is as often reversed."""
        regressors = self._regression.regressors(theta, paths)
        # The place -1, of a coefficient that the model lacks, reads a zero.
        sweep = _Sweep(
            np.append(theta, 0.0), paths, targets.take(self._rows, axis=1), regressors, rng
        )
        for update in self._updates[:: 1 if rng.random() < 0.5 else -1]:
            update(sweep)
        return sweep.theta[:-1]

    def _errors(self, sweep: _Sweep, theta: Vector) -> Matrix:
        return sweep.targets - sweep.regressors @ theta[self._gamma].T

    def _coefficients(
        self,
        group: Indices,
        rows: Indices,
        columns: Indices,
        mean: Vector,
        sd: Vector,
        sweep: _Sweep,
    ) -> None:
        theta, normals = sweep.theta, sweep.rng.standard_normal(len(group))
        data = theta[self._noise], sweep.regressors, self._errors(sweep, theta)
        step = _normal_step(*data, rows, columns, mean - theta[group], sd, normals)
        if np.isfinite(step).all():
            theta[group] += step

    def _covariance(
        self,
        rows: Indices,
        entries: Indices,
        priors: tuple[Indices, Matrix],
        shape: float,
        scale: float,
        sweep: _Sweep,
    ) -> None:
        """Propose from the likelihood times an inverse gamma, which is flat for (-1, 0)."""
        errors, rng, size = self._errors(sweep, sweep.theta), sweep.rng, len(rows)
        df = len(errors) + 2 * shape + 1 - size
        normals = rng.standard_normal((size, size))
        chi = rng.chisquare(np.maximum(df - np.arange(size), 1))
        drawn = _inverse_wishart(errors, rows, 2 * scale, normals, chi)
        trial = sweep.theta.copy()
        trial[self._noise[rows[:, None], rows]] = drawn
        before, after = (self._log_prior(at, entries, priors) for at in (sweep.theta, trial))
        if -rng.standard_exponential() < after - before and _inverse_root(drawn)[0, 0] > 0:
            sweep.theta = trial

    def _log_prior(self, theta: Vector, entries: Indices, priors: tuple[Indices, Matrix]) -> float:
        p, values = self._space.parameters, theta[entries]
        inside = ((p.lower[entries] < values) & (values < p.upper[entries])).all()
        return log_prior(*priors, values, np.empty(len(entries))) if inside else -math.inf

    def _walk(self, entry: int, sweep: _Sweep) -> None:
        """Take Metropolis steps in one entry, on scales that the other entries and the data set."""
        space, rng, entries = self._space, sweep.rng, np.array([entry])
        priors, shifts = encode([space.priors[entry]]), entry in self._regression.shifts
        twins = np.flatnonzero(space.parameters.mirror == entry)

        def errors(theta: Vector) -> Matrix:
            if shifts:
                sweep.regressors = self._regression.regressors(theta, sweep.paths)
            return self._errors(sweep, theta)

        def log_density(theta: Vector) -> float:
            root = _inverse_root(theta[self._noise])
            white = errors(theta) @ root.T
            value = len(white) * np.log(root.diagonal()).sum() - 0.5 * np.vdot(white, white)
            return float(value) + self._log_prior(theta, entries, priors)

        if entry in self._noise:
            i, j = np.argwhere(self._noise == entry)[0]
            squares = np.square(errors(sweep.theta)).mean(axis=0)
            width = math.sqrt(2 * squares[i] * squares[j] / len(sweep.targets))
        else:
            moved = sweep.theta.copy()
            moved[entry] += (unit := space.unit(entry))
            change = (errors(moved) - errors(sweep.theta)) @ _inverse_root(moved[self._noise]).T
            width = unit / math.sqrt(1 + np.vdot(change, change))
        width, value = min(width, space.unit(entry)), log_density(sweep.theta)
        for _ in range(3):
            trial = sweep.theta.copy()
            trial[twins] += 4 * width * 0.1 ** rng.random() * rng.standard_normal()
            if -rng.standard_exponential() < (proposed := log_density(trial)) - value:
                sweep.theta, value = trial, proposed
        errors(sweep.theta)


@kernel
def _inverse_root(symmetric: Matrix) -> Matrix:
    """Return the inverse of the lower Cholesky factor, or NaN if there is none."""
    root = semidefinite_factor(symmetric, 0.0)
    for i in range(len(root)):
        if not 0 < root[i, i] < np.inf:
            return np.full(root.shape, np.nan)
    return invert_lower(root)


@kernel
def _normal_step(
    noise: Matrix, Z: Matrix, errors: Matrix,
    rows: Indices, columns: Indices, prior: Vector, sd: Vector, normals: Vector,
) -> Vector:  # fmt: skip
    """Draw the change of Γ[rows, columns], whose prior means lie `prior` away."""
    inverse, count = _inverse_root(noise), len(rows)
    weights, moments = outer_sum(inverse, inverse), outer_sum(Z, Z)
    slopes = outer_sum(weights, outer_sum(errors, Z))
    precision, slope, step = np.empty((count, count)), np.empty(count), np.zeros(count)
    for i in range(count):
        for j in range(count):
            precision[i, j] = weights[rows[i], rows[j]] * moments[columns[i], columns[j]]
        precision[i, i] += 1 / sd[i] ** 2
        slope[i] = slopes[rows[i], columns[i]] + prior[i] / sd[i] ** 2
    root = _inverse_root(precision)
    for i in range(count):
        white = dot(root[i], slope) + normals[i]
        for j in range(count):
            step[j] += white * root[i, j]
    return step


@kernel
def _inverse_wishart(
    errors: Matrix, rows: Indices, extra: float, normals: Matrix, chi: Vector
) -> Matrix:
    """Draw by Bartlett's decomposition, on the scale of these columns' squares plus `extra`."""
    size, squares = len(rows), outer_sum(errors, errors)
    own, bartlett = np.empty((size, size)), np.zeros((size, size))
    for i in range(size):
        for j in range(size):
            own[i, j] = squares[rows[i], rows[j]] + extra
            bartlett[i, j] = normals[i, j] if j < i else 0.0
        bartlett[i, i] = np.sqrt(chi[i])
    transpose(own, semidefinite_factor(own, 0.0))
    product(bartlett, invert_lower(bartlett), own)
    return outer_sum(bartlett, bartlett)
