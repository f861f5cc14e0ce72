"""The exact likelihood of a linear or bilinear model."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.families.state_space import information, mapping
from core.families.state_space.charts import Innovations
from core.families.state_space.layout import Layout
from core.families.state_space.levels import Levels
from core.families.state_space.m_step import MStep, Statistics, move_start
from core.families.state_space.tangents import Pass, normal_basis
from core.families.state_space.volume import ObservedVolume
from core.forms.linear_gaussian.coordinates import Coordinates
from core.forms.linear_gaussian.form import Curvature, Evaluation, LinearGaussian
from core.numerics.kalman.filter import RANK_FLOOR, adjoint_means, filter_means
from core.numerics.kalman.smoother import Matrices, best_mean, constant_gains, inverse_root, smooth
from core.numerics.kalman.steady import Steady, innovations_noise
from core.numerics.signals import semidefinite_factor
from core.schema.models.state_space_start import InitialMoments

_MOST_SKEW = 100.0


class Likelihood(LinearGaussian):
    """An estimated initial state is that of the steady filter: x[0] ~ N(x0, P∞).

    With no variance instead, x0 could fit the first outputs exactly and R shrink to give them an
    infinite likelihood. With P∞ the likelihood is the prediction-error criterion.

    A stationary one is N(0, P) for P = A P A' + Q, and then an unstable A has no likelihood.
    """

    has_m_step = True

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.data, layout.parameters, [f"x[{i}]" for i in range(layout.n)])
        self.layout, self.levels, self.free_basis = layout, Levels(layout), layout.basis_entries
        n, start = layout.n, layout.model.initial_state
        given = isinstance(start, InitialMoments)
        self._moments = (
            start.arrays(n)
            if isinstance(start, InitialMoments)
            else (np.zeros(n), np.zeros((n, n)))
        )
        self._diffuse, self.stationary = start == "diffuse", start == "stationary"
        self.in_innovations_form = (
            layout.estimated and layout.free_noise and not (given or layout.bilinear)
        )
        # A fit with free noise ends in innovations form, where P∞ is zero, as "zero" asks.
        self.starts_steady = (
            layout.model.fits_start
            or layout.at_rest
            or (self.in_innovations_form and not self.stationary)
        )
        self._volume = ObservedVolume(layout) if self._diffuse and layout.estimated else None
        self._kept: tuple[bytes, Steady | None] = b"", None
        self._v: tuple[bytes | None, list[Matrix]] = None, []
        self._m_step: MStep | None = None

    def regressors(self, theta: Vector) -> list[Matrix]:
        if (key := theta[self.layout.u0].tobytes()) != self._v[0]:
            self._v = key, [self.layout.regressors(theta, part.u) for part in self.data.experiments]
        return self._v[1]

    def steady(self, theta: Vector) -> Steady | None:
        if (key := theta.tobytes()) != self._kept[0]:
            self._kept = key, self.layout.steady(theta)
        return self._kept[1]

    def initial_mean(self, theta: Vector, experiment: int) -> Vector:
        return theta[self.layout.x0[experiment]] if len(self.layout.x0) else self._moments[0]

    def _initial_law(self, theta: Vector) -> Steady | None:
        """Return the filter whose covariance the first state has, if that depends on θ."""
        if not self.stationary:
            return self.steady(theta) if self.starts_steady or self._diffuse else None
        found = mapping.stationary(theta[self.layout.G], theta[self.layout.noise])
        return found if abs(found.P.trace()) < 1e200 else None

    def can_start(self, theta: Vector) -> bool:
        return not self.stationary or self._initial_law(theta) is not None

    def initial_covariance(self, theta: Vector) -> Matrix:
        law = self._initial_law(theta)
        return self._moments[1] if law is None else law.P

    def matrices(self, theta: Vector) -> list[Matrices]:
        layout, covariance = self.layout, self.initial_covariance(theta)
        noise, models = (theta[layout.noise] + layout.floor)[None], []
        gamma, y0 = theta[layout.gamma], theta[layout.y0]
        for i, v in enumerate(self.regressors(theta)):
            mean = self.initial_mean(theta, i)
            G, drive = mapping.transitions(gamma, v, layout.n), mapping.drive(gamma, y0, v)
            models.append(Matrices(G, noise, drive, mean, covariance, self._diffuse))
        return models

    def _total(self, theta: Vector, total: float) -> float:
        if not self.can_start(theta):
            return -np.inf
        return super()._total(theta, total + (self._volume.value(theta) if self._volume else 0.0))

    def _through_rows(self, at: Evaluation) -> Matrix:
        """Return the gradient in [Γ, [0; y₀]] that comes through the matrices of the rows."""
        size, width = self.layout.gamma.shape
        by_gamma = np.zeros((size, width + 1))
        for v, part in zip(self.regressors(at.theta), at.smoothed, strict=True):
            mapping.add_gradient(by_gamma, part.gradient.G, part.gradient.drive, v)
        return by_gamma

    def _gradients(self, at: Evaluation, by_gamma: Matrix) -> tuple[Matrix, Matrix]:
        """Add the rest of that gradient, and return it with the one in Π."""
        layout, n, theta = self.layout, self.layout.n, at.theta
        by_noise, by_start = np.zeros(layout.noise.shape), np.zeros((n, n))
        for part in at.smoothed:
            by_noise += part.gradient.noise[0]
            by_start += part.gradient.covariance
        if not self._diffuse and (steady := self._initial_law(theta)) is not None:
            G = theta[layout.G]
            mapping.add_through_steady(by_gamma, by_noise, G, steady.K, steady.P, by_start)
        if self._volume:
            by_gamma[:, :n] += self._volume.gradient(theta)
        return by_gamma, by_noise

    def pull_back(self, at: Evaluation) -> Vector:
        layout, score, by_gamma = self.layout, np.zeros(len(at.theta)), self._through_rows(at)
        self._put_levels(score, at.theta, by_gamma)
        by_gamma, by_noise = self._gradients(at, by_gamma)
        score[layout.gamma] = by_gamma[:, :-1]
        score += np.bincount(layout.noise.ravel(), by_noise.ravel(), len(score))
        for places, part in zip(layout.x0, at.smoothed, strict=False):
            score[places] = part.gradient.mean
        return score

    def _put_levels(self, score: Vector, theta: Vector, by_gamma: Matrix) -> None:
        layout = self.layout
        if len(layout.y0):
            gamma, score[layout.y0] = theta[layout.gamma], by_gamma[layout.n :, -1]
            score[layout.u0] = mapping.by_input_levels(gamma, by_gamma, layout.m, layout.n)

    def statistics(self, at: Evaluation) -> Statistics:
        layout, split = self.layout, self.layout.modulated
        moments = np.zeros((split + layout.m + 1,) * 2)
        for v, part in zip(self.regressors(at.theta), at.smoothed, strict=True):
            z, spread = layout.modulate(part.mean, v), part.covariance[0]
            if layout.bilinear:
                pairs = (v[:, :, None] * v[:, None, :]).reshape(len(v), -1)
                blocks = pairs.T @ part.covariance.reshape(len(v), -1)
                blocks = blocks.reshape(1 + layout.m, 1 + layout.m, layout.n, layout.n)
                spread = blocks.transpose(0, 2, 1, 3).reshape(split, split)
            mapping.add_moments(moments, z, spread, v)
        return Statistics(*self._gradients(at, self._through_rows(at)), moments)

    def maximise(self, at: Evaluation, free: Mask) -> Vector:
        if self._m_step is None or free.tobytes() != self._m_step.free.tobytes():
            self._m_step = MStep(self.layout, free)
        statistics = self.statistics(at)
        theta, gain = self._m_step(at.theta, statistics)
        for places, part in zip(self.layout.x0, at.smoothed, strict=False):
            move_start(
                theta,
                places,
                free,
                part.precision,
                part.gradient.mean,
                statistics.moments,
                gain,
            )
        return np.minimum(np.maximum(theta, self.parameters.lower), self.parameters.upper)

    def work(self) -> float:
        if self._settles:
            size = self.layout.n + self.layout.p
            return 2e5 + self.data.rows * (60 + size**2) + len(self.data.experiments) * 40 * size**3
        return super().work()

    @cached_property
    def _settles(self) -> bool:
        return not self.layout.bilinear and self.data.observations == self.data.y.size

    @property
    def is_prediction_error(self) -> bool:
        return (
            self._settles and self.in_innovations_form and self.starts_steady and not self._diffuse
        )

    def covariances(self) -> list[Indices]:
        return [self.layout.noise]

    def free_entries(self, theta: Vector) -> Mask:
        return self.levels.free_entries(theta)

    def coordinates(self, theta: Vector) -> Coordinates:
        if self.in_innovations_form:
            return Innovations(self.layout, self.free_entries(theta), theta)
        return super().coordinates(theta)

    def slope(self, coordinates: Coordinates, point: Vector, theta: Vector) -> tuple[float, Vector]:
        """A constant gain needs no covariances, however slowly its predictor forgets."""
        if not (self.is_prediction_error and isinstance(coordinates, Innovations)):
            return super().slope(coordinates, point, theta)
        layout, n, gradient, value = self.layout, self.layout.n, np.zeros(len(point)), 0.0
        by_gamma, squares = (
            np.zeros((n + layout.p, n + layout.m + 1)),
            np.eye(layout.p) * -self.data.rows,
        )
        for i, (run, white) in enumerate(self._innovations_passes(point, theta)):
            pull, first = adjoint_means(run.G, run.gains, run.x, white)
            by_gamma += pull.T @ layout.signals(run.x, run.v)
            gradient[coordinates.K] += pull[:, :n].T @ run.errors
            squares += white.T @ white
            value += run.gains.constant
            if len(layout.x0):
                gradient[layout.x0[i]] = first
        whiten = run.gains.whiten[0]
        gradient[coordinates.R] = 0.5 * whiten.T @ squares @ whiten
        gradient[layout.gamma] = by_gamma[:, :-1]
        self._put_levels(gradient, theta, by_gamma)
        value -= 0.5 * (squares.trace() + self.data.observations)
        return self._total(theta, value), Coordinates.pull(coordinates, point, gradient)

    def _innovations_passes(self, point: Vector, theta: Vector) -> Iterator[tuple[Pass, Matrix]]:
        layout, n = self.layout, self.layout.n
        F = (theta[layout.noise] + layout.floor)[n:, n:].copy()
        for i, v in enumerate(self.regressors(theta)):
            y, G = self.data.experiments[i].y, layout.transitions(theta, v)
            gains = constant_gains(point[layout.noise[:n, n:]], len(y), F)
            x, white, _ = filter_means(
                G, gains, layout.drive(theta, v), self.initial_mean(theta, i), y
            )
            yield Pass(G, gains, v, x[:-1], white @ semidefinite_factor(F, RANK_FLOOR).T, y), white

    def passes(self, theta: Vector) -> Iterator[tuple[Pass, Matrix]]:
        """Run the exact filter over each experiment; also give its whitened errors."""
        runs = zip(self.matrices(theta), self.regressors(theta), self.data.experiments, strict=True)
        for model, v, experiment in runs:
            if self._diffuse:
                model.mean = best_mean(model, experiment.y)
            yield information.filter_pass(model, v, experiment.y)

    def curvature(self, coordinates: Coordinates, point: Vector, theta: Vector) -> Curvature | None:
        layout = self.layout
        runs = (
            self._innovations_passes(point, theta)
            if self.is_prediction_error
            else self.passes(theta)
        )
        passes = [run for run, _ in runs]
        rows, exact = self.data.observations / layout.p, self._settles and self.starts_steady
        if isinstance(coordinates, Innovations):
            basis, gram, apart = information.innovations_information(
                layout, coordinates, point, passes, rows
            )
            return Curvature(basis, gram, exact, apart)
        if (steady := self.steady(theta)) is None:
            return None
        directions = information.Directions(layout, coordinates, point, theta, steady)
        matrix = information.general_information(directions, passes, steady.F, rows)
        if layout.bilinear:
            # Gains that vary with the input tell more of Π than the steady filter shows.
            own = np.arange(len(matrix))[len(matrix) - len(directions.noise) :]
            matrix[own, own] += (
                0.01 * rows * self._noise_units(coordinates, steady)[directions.noise]
            )
        return Curvature(directions.basis, matrix, exact)

    def _noise_units(self, coordinates: Coordinates, steady: Steady) -> Vector:
        """Return, for each entry of Π's factor, the inverse square of its natural size."""
        spread = (
            np.diag(innovations_noise(steady.K, steady.F))
            + np.r_[np.diag(steady.P), 0 * np.diag(steady.F)]
        )
        units, factor = np.zeros(self.parameters.size), coordinates.factors[0]
        variance = np.zeros(self.parameters.size)
        variance[self.layout.noise.diagonal()] = np.where(spread > 0, spread, np.inf)
        own = 1 / variance[factor.places.diagonal()]
        rows = np.maximum.outer(np.arange(len(own)), np.arange(len(own)))
        units[factor.places] = np.where(factor.raw, np.outer(own, own), own[rows])
        return units[coordinates.entries]

    def conditioned(self, theta: Vector) -> Vector:
        """In a basis where some state barely shows, a modest step makes A's entries huge."""
        layout = self.layout
        if not layout.free_basis or self._moments[0].any() or self._moments[1].any():
            return theta
        K, F = layout.innovations(theta)
        variances = F.diagonal() + layout.floor.diagonal()[layout.n :]
        if not (variances > 0).all():
            return theta
        normal = normal_basis(theta[layout.G], K, variances)
        return layout.in_basis(theta, normal.root) if normal.skew > _MOST_SKEW else theta

    def canonical(self, theta: Vector) -> Vector:
        theta = self.levels.homed(theta).copy()
        if self.in_innovations_form:
            theta[self.layout.noise] = innovations_noise(*self.layout.innovations(theta))
        return theta

    def completed(self, theta: Vector) -> Vector:
        """Fit each initial state that the job does not state to the data."""
        return self._completed(theta, None)

    def completed_draw(self, theta: Vector, centre: Vector, rng: np.random.Generator) -> Vector:
        """In a free basis, a state is made to give the outputs that it gives at the `centre`."""
        if self.layout.free_basis and self.layout.n:
            known, own = map(self._observability, (centre, theta))
            theta = self.layout.in_basis(theta, np.asarray(np.linalg.lstsq(known, own)[0]))
        return self._completed(theta, rng)

    def _observability(self, theta: Vector) -> Matrix:
        """Return the rows C Aᵏ for k < n, with each output in units of its size."""
        G, n = theta[self.layout.G], self.layout.n
        rows = [G[n:] / self.data.output_moments[1][:, None]]
        for _ in range(n - 1):
            rows.append(rows[-1] @ G[:n])
        return np.concatenate(rows)

    def _completed(self, theta: Vector, rng: np.random.Generator | None) -> Vector:
        parameters, theta = self.parameters, theta.copy()
        unstated = np.isnan(parameters.given) | (parameters.inherited & parameters.free)
        runs = zip(self.layout.x0, self.matrices(theta), self.data.experiments, strict=False)
        for places, model, experiment in runs:
            if (free := unstated[places]).any():
                theta[places] = best_mean(model, experiment.y, free)
                if rng is not None:
                    root = inverse_root(
                        smooth(model, experiment.y).precision * np.outer(free, free)
                    )
                    theta[places] += root[0] @ rng.standard_normal(root[0].shape[1])
        return theta
