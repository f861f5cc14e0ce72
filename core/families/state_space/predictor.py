"""Prediction errors of the innovations form x' = Γx z + K e, e = y - y₀ - Γy z."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.families.state_space.information import Directions, tangents_of
from core.families.state_space.likelihood import Likelihood
from core.families.state_space.stability import Stability
from core.families.state_space.tangents import Pass, Tangents
from core.forms.linear_gaussian.coordinates import Coordinates
from core.forms.predictor import Block, Chart, Predictor
from core.numerics.kalman.filter import filter_means
from core.numerics.kalman.smoother import constant_gains, inverse_root
from core.numerics.kalman.steady import innovations_noise
from core.schema.models.state_space_freedom import is_open
from core.schema.results import Message


class StatePredictor(Predictor):
    """A point is θ with a free gain K in the places of S. Only `moving` entries move."""

    def __init__(self, form: Likelihood, moving: Mask) -> None:
        self._form, self._layout = form, form.layout
        layout, parameters, n = form.layout, form.parameters, form.layout.n
        self._gain, self._moving = layout.noise[:n, n:], moving.copy()
        self._moving[layout.noise[:n, :n]] = self._moving[layout.noise[n:, n:]] = False
        self.lower, self.upper = parameters.lower.copy(), parameters.upper.copy()
        self.lower[layout.noise], self.upper[layout.noise] = -np.inf, np.inf
        self.nuisance, self.free_basis = parameters.nuisance, layout.basis_entries
        self.noise_order = 0 if self.coloured else form.noise_order()
        self._stability: Stability | None = Stability(layout, moving)
        self._last: tuple[Vector, list[Pass]] = np.empty(0), []

    def _model(self, point: Vector) -> tuple[Vector, Matrix] | None:
        """Return θ, whatever its noise, and the gain, unless the predictor is unstable."""
        K = point[self._gain]
        return (point, K) if self._layout.radius(point, K) <= 1 + 1e-9 else None

    def _passes(self, point: Vector) -> list[Pass]:
        if not np.array_equal(point, self._last[0]):
            layout, passes = self._layout, []
            if (model := self._model(point)) is not None:
                theta, K = model
                for i, v in enumerate(self._form.regressors(theta)):
                    y, G = layout.data.experiments[i].y, layout.transitions(theta, v)
                    gains, mean = constant_gains(K, len(y)), self._form.initial_mean(theta, i)
                    x, errors, _ = filter_means(G, gains, layout.drive(theta, v), mean, y)
                    passes.append(Pass(G, gains, v, x, errors, y))
            self._last = point.copy(), passes
        return self._last[1]

    def errors(self, point: Vector) -> Matrix | None:
        if not (passes := self._passes(point)):
            return None
        errors, data = np.concatenate([run.errors for run in passes]), self._layout.data
        if not np.abs(errors).max() < 1e140:
            return None
        if data.observations < errors.size:
            errors[np.isnan(data.y)] = np.nan
        return errors

    def _tangents(self, point: Vector, K: Matrix) -> Tangents:
        free = self._form.free_entries(point) & self._moving
        variances = np.square(self._passes(point)[0].errors).mean(axis=0)
        scale = self._layout.data.output_moments[1]
        return tangents_of(self._layout, point, free, K, variances + np.square(1e-8 * scale))

    def chart(self, point: Vector) -> Chart:
        tangents = self._tangents(point, self._passes(point)[0].gains.kick[0].T)
        blocks = tangents.blocks(self._passes(point))
        if not tangents.local:
            return Chart(tangents.moved, None, blocks)
        entries = np.union1d(self._layout.G, tangents.moved)
        return Chart(entries, tangents.basis(entries), blocks)

    def encode(self, theta: Vector) -> Vector:
        point = theta.copy()
        point[self._gain] = self._layout.innovations(theta)[0]
        return point

    def decode(self, point: Vector, noise: Matrix) -> Vector:
        theta = point.copy()
        theta[self._layout.noise] = innovations_noise(point[self._gain], noise)
        return theta

    def gives_likelihood(self, point: Vector) -> bool:
        return self._form.is_prediction_error

    def canonical(self, point: Vector) -> Vector:
        return self._form.levels.homed(point)

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        return self._stability.constraints(point) if self._stability else super().constraints(point)

    def repair(self, point: Vector) -> Vector:
        return self._stability.repair(point) if self._stability else point


def simulation_limit(data: Data) -> float:
    """Return the largest pole that a simulation may have: an integrator's lies just off 1."""
    return 1 + 10 / max(map(len, data.experiments))


class Simulator(StatePredictor):
    """K = 0: the errors are those of a simulation, and the noise model is left as it is."""

    coloured = True
    diagonal = True

    def __init__(self, form: Likelihood, moving: Mask, first_guess: Callable[[], Vector]) -> None:
        super().__init__(form, moving)
        self._moving[self._gain], self._stability = False, None
        self._limit, self._first_guess = simulation_limit(form.data), first_guess

    def warnings(self, theta: Vector) -> list[Message]:
        # A simulation may settle on any stable model, but the subspace estimate is consistent.
        none, margin = np.zeros(self._gain.shape), self._limit - 1
        last, first = (self._layout.radius(at, none) - 1 for at in (theta, self._first_guess()))
        if last <= 0.9 * margin and first <= 2 * margin:
            return []
        message = (
            "The plant looks unstable, so it cannot be fitted by simulating it, and its poles "
            "were kept from leaving the unit circle. Use prediction focus."
        )
        return [Message(code="unstable_plant", message=message)]

    def _model(self, point: Vector) -> tuple[Vector, Matrix] | None:
        K = np.zeros(self._gain.shape)
        return (point, K) if self._layout.radius(point, K) <= self._limit else None

    def encode(self, theta: Vector) -> Vector:
        radius = self._layout.radius(theta, np.zeros(self._gain.shape))
        if radius <= self._limit or not is_open(self._form.parameters, "A"):
            return theta
        point = theta.copy()
        point[self._layout.G[: self._layout.n]] /= radius
        return point

    def decode(self, point: Vector, noise: Matrix) -> Vector:
        return point


class StructuredPredictor(StatePredictor):
    """Where Q, R or S has constraints, a point holds Π's factor and K is its steady gain."""

    def __init__(self, form: Likelihood, moving: Mask) -> None:
        super().__init__(form, moving)
        self._moving = moving
        self._coordinates = Coordinates(form.parameters, form.parameters.free, form.covariances())
        self.lower, self.upper = self._coordinates.lower, self._coordinates.upper
        # A gain leaves more of Π open than its size, if there are several outputs.
        self.settles_noise = form.layout.p == 1

    def _model(self, point: Vector) -> tuple[Vector, Matrix] | None:
        theta = self._coordinates.decode(point)
        steady = None if theta is None else self._form.steady(theta)
        return None if theta is None or steady is None else (theta, steady.K)

    def chart(self, point: Vector) -> Chart:
        form, theta = self._form, self._coordinates.nearest(point)[0]
        free = form.free_entries(theta) & self._moving
        coordinates, steady = (
            Coordinates(form.parameters, free, form.covariances()),
            form.steady(theta),
        )
        assert steady is not None
        directions = Directions(self._layout, coordinates, point, theta, steady)
        blocks = directions.tangents.blocks(self._passes(point))
        return Chart(coordinates.entries, directions.basis, _combined(blocks, directions.through))

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        return self._coordinates.constraints(point)

    def repair(self, point: Vector) -> Vector:
        return self._coordinates.repair(point)

    def encode(self, theta: Vector) -> Vector:
        return self._coordinates.encode(theta)

    def decode(self, point: Vector, noise: Matrix) -> Vector:
        """The errors do not tell Π's size, so it is set to give them the covariance `noise`."""
        layout, parameters = self._layout, self._form.parameters
        theta = self._coordinates.nearest(point)[0]
        places, sized = layout.noise, theta.copy()
        if not theta[places[: layout.n]].any():
            R = places[layout.n :, layout.n :]
            sized[R] = np.where(parameters.free[R], noise, theta[R])
        elif not (theta * ~parameters.free)[places].any() and (steady := layout.steady(theta)):
            whiten = inverse_root(steady.F)[0]
            sized[places] *= (whiten.T @ noise @ whiten).trace() / layout.p
        sized = sized.clip(parameters.lower, parameters.upper)
        return sized if self._form.allows(sized) else theta


def _combined(blocks: Iterable[Block], through: Matrix) -> Iterator[Block]:
    every = np.arange(through.shape[1])
    for rows, columns, values in blocks:
        yield Block(rows, every, np.tensordot(through[columns].T, values, 1))
