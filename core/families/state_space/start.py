"""Starting values: subspace estimates fitted to what the user has given, ranked by likelihood."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.errors import EstimationError
from core.families.state_space.information import tangents_of
from core.families.state_space.layout import Layout
from core.families.state_space.likelihood import Likelihood
from core.families.state_space.matching import matching_basis
from core.families.state_space.subspace import Recipe, Subspace
from core.numerics.kalman.smoother import best_mean, inverse_root
from core.numerics.kalman.steady import innovations_noise, lyapunov, steady_state
from core.numerics.signals import semidefinite_factor, solve_normal
from core.schema.theta import is_semidefinite
from core.systems.linear import free_response

_JUDGED_ROWS = 1000
# A stationary start needs a stable guess: A shrinks by so much, so often, until it has one.
_SHRINK, _SHRINKINGS, _SLOWEST = 0.99, 200, 0.9995


class Starter:
    """`stated` says that the user has given all of A, so that other starts would not differ."""

    def __init__(self, form: Likelihood) -> None:
        self._form, self._layout, self._parameters = form, form.layout, form.parameters
        layout, given = form.layout, form.parameters.given
        self._linear = np.delete(layout.gamma, slice(layout.n, layout.modulated), axis=1)
        self._stated = given[self._linear]
        self._stated[layout.n :, layout.n :] = 0.0
        known = ~np.isnan(self._stated)
        self._guiding = self._stated.copy()
        # An input that is to reach no state says nothing of the basis.
        self._guiding[:, layout.n :][:, (self._stated[: layout.n, layout.n :] == 0).all(axis=0)] = (
            np.nan
        )
        guiding = ~np.isnan(self._guiding)
        self._own_basis = bool(guiding[: layout.n].any() or guiding[:, : layout.n].any())
        self.stated = not np.isnan(given[layout.G[: layout.n]]).any()
        self._complete = known.all() and not np.isnan(given[layout.noise.diagonal()]).any()

    @cached_property
    def subspace(self) -> Subspace:
        layout = self._layout
        direct = self._parameters.slices["D"]
        feedthrough = (self._parameters.free | (self._parameters.given**2 > 0))[direct].any()
        return Subspace(layout.guessing_data, layout.n, bool(feedthrough))

    @cached_property
    def _ranked(self) -> list[Vector]:
        if self._complete:
            return [self._theta(self._stated, np.zeros(self._layout.noise.shape))]
        return self._rank(self.subspace.recipes())

    def numbered(self, index: int) -> Vector | None:
        """Return one of the starts that the data suggest, the most likely first."""
        if index >= len(self._ranked):
            return None
        scored = not self._complete and self._judge is self
        return self._ranked[index] if scored else self._with_levels(self._ranked[index])

    @cached_property
    def _judge(self) -> "Starter":
        """The same on the first rows of a long record, which are enough to rank starts by."""
        layout, data = self._layout, self._layout.data
        rows = _JUDGED_ROWS + 20 * layout.gamma.size // layout.p
        if data.rows < 2 * rows or data.observations < data.y.size:
            return self
        rows = max(rows // len(data.experiments), 10 * layout.n)
        heads = tuple(replace(part, u=part.u[:rows], y=part.y[:rows]) for part in data.experiments)
        short = Layout(layout.model, self._parameters, replace(data, experiments=heads), True)
        return Starter(Likelihood(short))

    def at_random(self, rng: np.random.Generator) -> Vector:
        """Return the estimate of other horizons, with its free matrices shaken."""
        past, future = rng.integers(1, self.subspace.longest + 1, 2).tolist()
        theta = self._rank([Recipe(past, future, bool(rng.integers(2)))])[0]
        parameters, places, shaken = self._parameters, self._layout.gamma, theta.copy()
        shaken[places] *= 1 + 0.2 * rng.normal(size=places.shape) * parameters.free[places]
        shaken, value = self._scored(shaken.clip(parameters.lower, parameters.upper))
        return shaken if value > -np.inf else self._with_levels(theta)

    def _rank(self, recipes: list[Recipe]) -> list[Vector]:
        guesses = (theta for recipe in recipes for theta in self._guesses(recipe))
        scored = [(theta, *self._judge._scored(theta)) for theta in guesses]
        scored.sort(key=lambda entry: -entry[2])
        return [fitted if self._judge is self else theta for theta, fitted, _ in scored]

    def _guesses(self, recipe: Recipe) -> Iterator[Vector]:
        n, (gamma, noise) = self._layout.n, self.subspace.estimate(recipe)
        noise = central_noise(gamma[:, :n].copy(), noise + self._layout.floor)
        if (T := self._basis(gamma, noise)) is not None:
            gamma[:n], noise[:n] = T @ gamma[:n], T @ noise[:n]
            gamma[:, :n], noise[:, :n] = gamma[:, :n] @ np.linalg.inv(T), noise[:, :n] @ T.T
        yield (theta := self._theta(gamma, (noise + noise.T) / 2))
        if self._layout.free_basis and not self._own_basis:
            yield from self._towards_stated_mean(theta)
        if self._own_basis or not self._layout.free_noise:
            # What the user has given may not agree with the subspace model's noise.
            G, variances = theta[self._layout.G], noise.diagonal()[n:]
            response = free_response(G[:n], G[n:], 2 * n) ** 2 / variances[:, None]
            seen = np.nan_to_num(response).sum(axis=(0, 1))
            for share in (1.0, 1e-3):
                states = share / np.where(seen > 0, seen, 1.0)
                yield self._theta(gamma, np.diag(np.r_[states, variances]))

    def _basis(self, gamma: Matrix, noise: Matrix) -> Matrix | None:
        """Return the change of basis that the user's values call for, if they do."""
        n = self._layout.n
        if self._own_basis:
            return matching_basis(gamma, self._guiding, n)
        stated = semidefinite_factor(
            np.nan_to_num(self._parameters.given[self._layout.noise[:n, :n]]), 1e-12
        )
        whiten = inverse_root(noise[:n, :n].copy())[0].T
        return stated @ whiten if stated.diagonal().all() and len(whiten) == n else None

    def _towards_stated_mean(self, theta: Vector) -> Iterator[Vector]:
        """Yield θ in a basis where the user's initial mean is the state that the data suggest."""
        form, first = self._form, self._layout.data.experiments[0]
        if len(self._layout.x0) or not (mean := form.initial_mean(theta, 0)).any():
            return
        state = best_mean(form.matrices(theta)[0], first.y)
        scale = np.linalg.norm(mean) / np.linalg.norm(state)
        mirror = scale * state - mean
        T = scale * (np.eye(len(mean)) - 2 * np.outer(mirror, mirror) / (mirror @ mirror or 1.0))
        if np.isfinite(T).all() and self._form.allows(moved := self._layout.in_basis(theta, T)):
            yield moved

    def _theta(self, gamma: Matrix, noise: Matrix) -> Vector:
        """Return θ with the user's values in place of the guessed ones."""
        layout, parameters, data = self._layout, self._parameters, self._layout.data
        theta, noise_places = np.zeros(parameters.size), layout.noise
        theta[self._linear], theta[noise_places] = gamma, noise
        theta[parameters.slices["D"]] *= parameters.free[parameters.slices["D"]]
        if len(layout.y0):
            theta[layout.y0], theta[layout.u0] = data.output_moments[0], data.input_moments[0]
            if layout.at_rest:
                theta[layout.u0] = data.experiments[0].inputs_at_rest
        theta, unstated = self._observable(parameters.impose(theta)), np.isnan(parameters.given)
        for _ in range(_SHRINKINGS if self._form.stationary else 0):
            if layout.radius(theta, np.zeros((layout.n, layout.p))) < _SLOWEST:
                break
            theta[layout.G[: layout.n]] *= _SHRINK
            theta = parameters.impose(theta)
        variances = noise_places.diagonal()[unstated[noise_places.diagonal()]]
        for attempt in range(40):
            if is_semidefinite(theta[noise_places]):
                return theta
            # First drop the guessed correlations, then raise the guessed variances.
            raised = theta[variances] * (4.0 if attempt else 1.0)
            theta[noise_places] *= ~unstated[noise_places]
            theta[variances] = raised
            theta = parameters.impose(theta)
        raise EstimationError(
            "model.parameters",
            "No covariance [[Q, S], [S', R]] was found that keeps to the values and bounds.",
            "Give starting values for all of Q, R and S.",
        )

    def _observable(self, theta: Vector) -> Vector:
        """Part poles that the user has started equal, as in A = I/2, if the outputs cannot."""
        n, parameters, G = self._layout.n, self._parameters, theta[self._layout.G]
        if not self.stated or not np.isfinite(G).all():
            return theta
        sizes = np.abs(G[n:]).max(axis=1, keepdims=True)
        poles, C = np.linalg.eigvals(G[:n]), G[n:] / np.where(sizes > 0, sizes, 1.0)
        tests = (
            np.vstack([G[:n] - pole * np.eye(n), C]) for pole in poles if (poles == pole).sum() > 1
        )
        if any(np.linalg.matrix_rank(test) < n for test in tests):
            places, theta = self._layout.G[:n].diagonal(), theta.copy()
            theta[places] -= 0.1 * np.arange(n) / n * parameters.free[places]
        return theta.clip(parameters.lower, parameters.upper)

    def _scored(self, theta: Vector) -> tuple[Vector, float]:
        theta = self._with_levels(theta)
        return theta, self._form.log_likelihood(theta) if np.isfinite(theta).all() else -np.inf

    def _with_levels(self, theta: Vector) -> Vector:
        """Fit what enters the predictions linearly and has no value."""
        layout, parameters = self._layout, self._parameters
        unstated = np.isnan(parameters.given)
        unstated[layout.x0] |= parameters.inherited[layout.x0]
        if not np.isfinite(theta).all():
            return theta
        if self._own_basis and not self._complete:
            inputs = parameters.nuisance.copy()
            inputs[layout.gamma[:, layout.modulated :]] = True
            theta = self._regress(theta, inputs & unstated & parameters.free)
        return self._regress(theta, parameters.nuisance & unstated & self._form.free_entries(theta))

    def _regress(self, theta: Vector, free: Mask) -> Vector:
        form, layout = self._form, self._layout
        if not free.any():
            return theta
        passes, whites = zip(*form.passes(theta), strict=True)
        white = np.concatenate(whites)
        tangents = tangents_of(layout, theta, free, np.empty(0), np.empty(0))
        gram, target = np.zeros((tangents.size, tangents.size)), np.zeros(tangents.size)
        for rows, columns, values in tangents.blocks(passes):
            J = values.reshape(len(columns), -1)
            gram[np.ix_(columns, columns)] += J @ J.T
            target[columns] -= J @ white[rows].ravel()
        # In reverse, so that a level that an initial state can mimic stays where it is.
        step = solve_normal(gram[::-1, ::-1].copy(), target[::-1].copy(), 1e-11)[::-1]
        moved = theta.copy()
        moved[tangents.moved] += step[: len(tangents.moved)]
        return moved.clip(self._parameters.lower, self._parameters.upper)


def central_noise(G: Matrix, noise: Matrix) -> Matrix:
    """Return a Π of full rank that gives the outputs the same distribution.

    A subspace estimate is nearly in innovations form, where the states are known and EM stands
    still. Half of the most uncertainty that the outputs allow them is put in instead.
    """
    n, (_, F, K) = G.shape[1], steady_state(G, noise)
    if not np.isfinite(K).all():
        return noise + 0.01 * np.diag(noise.diagonal())
    seen = inverse_root(F)[0].T @ G[n:]
    source = seen.T @ seen
    source += np.eye(n) * 0.1 * source.trace() / n
    root = inverse_root(lyapunov(G[:n] - K @ G[n:], source))[0] * np.sqrt(0.5)
    central = innovations_noise(K, F) - (G @ root) @ (G @ root).T
    central[:n, :n] += root @ root.T
    return central if is_semidefinite(central) else noise
