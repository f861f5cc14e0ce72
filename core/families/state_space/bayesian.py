"""A linear or bilinear model as the samplers see it."""

from dataclasses import replace
from typing import Any

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.families.state_space import density
from core.families.state_space.likelihood import Likelihood as Form
from core.families.state_space.start import central_noise
from core.forms.bayesian import (
    Bayesian,
    Likelihood,
    Regression,
    SampledParameters,
    weak_normal,
    weak_variance,
)
from core.forms.density import Density
from core.forms.linear_gaussian.sampling import draw_states
from core.language.distributions import Prior
from core.numerics.kalman.smoother import Matrices
from core.schema.models.state_space_start import InitialMoments
from core.uncertainty.estimate import Estimate

# A diffuse initial state has this many times the size of the states as its standard deviation.
_DIFFUSE = 1000.0


class StateSpaceBayesian(Bayesian):
    """Gibbs sampling moves in every direction. The other samplers would crawl along those that
    change nothing, so for them a free basis is pinned, and free noise is in innovations form."""

    def __init__(self, form: Form) -> None:
        super().__init__(form.parameters)
        self._form, self._layout = form, form.layout
        self._start = form.layout.model.initial_state

    def sampled(self, theta: Vector, estimate: Estimate | None, sampler: str) -> SampledParameters:
        layout, sampled = self._layout, super().sampled(theta, estimate, sampler)
        basis = np.zeros(len(theta), bool) if layout.basis_entries is None else layout.basis_entries
        stated = np.isin(np.arange(len(theta)), list(self.parameters.priors))
        innovations = self._form.in_innovations_form and not stated[layout.noise].any()
        moving, rank = sampled.moving | basis, layout.p * (innovations and sampler != "gibbs")
        theta = theta.copy()
        if layout.free_noise and not rank:
            noise = theta[layout.noise] + layout.floor
            theta[layout.noise] = central_noise(theta[layout.G], noise)
        if (
            basis.any()
            and not (stated & basis).any()
            and not isinstance(self._start, InitialMoments)
        ):
            theta = self._aligned(theta)
            moving[self._pins(theta)] = sampler == "gibbs"
        if layout.free_noise and not rank and not stated[layout.noise].any():
            basis = basis.copy()
            basis[layout.noise] = True
        return replace(
            sampled,
            theta=theta,
            moving=moving,
            unidentified=sampled.unidentified & ~basis,
            basis=basis,
            rank=rank,
        )

    def _state_scales(self, theta: Vector) -> Vector:
        """Return the root mean square of each state, given the data."""
        smoothed = self._form.evaluate(theta, variances=True).smoothed
        squares = np.vstack([part.mean**2 + np.abs(part.variance) for part in smoothed]).mean(
            axis=0
        )
        return np.sqrt(np.where(squares > 0, squares, 1.0))

    def _aligned(self, theta: Vector) -> Vector:
        """Return the same model with states of size 1, of which C reads only the first."""
        layout, n, scales = self._layout, self._layout.n, self._state_scales(theta)
        turn = np.linalg.qr((theta[layout.G[n:]] * scales).T, mode="complete")[0]
        return layout.in_basis(theta, turn.T / scales)

    def _pins(self, theta: Vector) -> Indices:
        """Return n² entries of A and C that no change of basis leaves as they are.

        Those of C and of A's later columns are preferred. With one output that leaves an observer
        form, in which the characteristic polynomial is linear in the entries that move.
        """
        from scipy.linalg import qr

        layout, n, p = self._layout, self._layout.n, self._layout.p
        G, eye = theta[layout.G], np.eye(n)
        G[n:] /= np.linalg.norm(G[n:], axis=1, keepdims=True) + 1e-300
        tangents = np.kron(np.eye(n + p, n), G[:n].T) - np.kron(G, eye)
        weights = np.ones((n + p, n))
        weights[:n, :p] = 1e-9 if p == 1 else 0.03
        order = qr(tangents.T * weights.ravel(), mode="r", pivoting=True)[1]
        return np.asarray(layout.G.ravel()[order[: n * n]])

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        layout, data, theta, n = self._layout, self._layout.data, sampled.theta, self._layout.n
        (u_mean, u), (y_mean, y), x = (
            data.input_moments,
            data.output_moments,
            self._state_scales(theta),
        )
        centres, scales = np.zeros(len(theta)), np.ones(len(theta))
        if len(layout.y0):
            centres[layout.y0], centres[layout.u0] = y_mean, u_mean
            scales[layout.y0], scales[layout.u0] = y, u
        else:
            u, y = np.hypot(u_mean, u), np.hypot(y_mean, y)
        rows = np.concatenate([x, y])
        columns = np.concatenate([x, np.outer(u, x).ravel()[: layout.modulated - n], u])
        scales[layout.gamma], scales[layout.noise] = rows[:, None] / columns, np.outer(rows, rows)
        scales[layout.x0] = x
        priors: list[Prior | None] = list(map(weak_normal, centres, scales, theta))
        for i, row in enumerate(layout.noise):
            for j, entry in enumerate(row):
                if i == j:
                    alone = sampled.moving[row].sum() == 1
                    priors[entry] = weak_variance(rows[i], theta[entry], alone)
                elif not sampled.rank or min(i, j) >= n:
                    priors[entry] = None
        return priors

    def covariances(self) -> list[Indices]:
        """The outputs come first, since in innovations form their columns determine the rest."""
        return [np.roll(self._layout.noise, (self._layout.p, self._layout.p), axis=(0, 1))]

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        texts = []
        if (sampled.basis & ~sampled.moving & self.parameters.free).any():
            texts.append("The state basis is pinned: entries of A and C with no prior are held.")
        if sampled.rank:
            texts.append("The noise is in innovations form, Q = S R⁻¹ S', which loses no model.")
        if self._form.stationary:
            texts.append("The prior keeps the poles inside the unit circle.")
        if self._start == "diffuse":
            texts.append(
                f"The diffuse initial state is normal, {_DIFFUSE:g} times the states' size."
            )
        return texts

    def log_likelihood(self, theta: Vector) -> float:
        return self._form.log_likelihood(theta)

    def _initial(self, theta: Vector) -> tuple[Matrix, Matrix]:
        """Return each experiment's initial mean, and the part of its covariance that is fixed."""
        n, count = self._layout.n, len(self._layout.data.experiments)
        if self._start == "diffuse":
            means = np.array([part.mean[0] for part in self._form.evaluate(theta).smoothed])
            return means, np.diag((_DIFFUSE * self._state_scales(theta)) ** 2)
        if isinstance(self._start, InitialMoments):
            mean, covariance = self._start.arrays(n)
            return np.tile(mean, (count, 1)), covariance
        return np.zeros((count, n)), np.zeros((n, n))

    @property
    def _steady(self) -> bool:
        return self._form.starts_steady and self._start != "diffuse"

    def exact(self, theta: Vector) -> Likelihood:
        layout, data = self._layout, self._layout.data
        arrays: list[Any] = [
            layout.gamma,
            layout.noise,
            layout.y0[None],
            layout.u0[None],
            layout.x0,
        ]
        start = density.FILTER if self._steady else density.AS_GIVEN
        start = density.STATIONARY if self._form.stationary else start
        arrays += [layout.floor, *self._initial(theta), np.array([start])]
        arrays += [signal for part in data.experiments for signal in (part.u, part.y)]
        cost = (self._form.work() - 1.8e5) / 2
        return Likelihood(Density(density.log_likelihood, len(theta), arrays), cost, smooth=True)

    def regression(self, theta: Vector) -> Regression:
        return _Regression(self._form, *self._initial(theta), self._steady)


class _Regression(Regression):
    def __init__(self, form: Form, means: Matrix, covariance: Matrix, steady: bool) -> None:
        self._form, self._layout = form, (layout := form.layout)
        self._covariance, self._steady = covariance, steady
        levels = np.full(len(layout.gamma), -1)
        levels[layout.n :][: len(layout.y0)] = layout.y0
        self.coefficients = np.column_stack([layout.gamma, levels])
        self.noise, self.shifts, self.initial, self.means = (
            layout.noise,
            layout.u0,
            layout.x0,
            means,
        )
        self.cost = form.work()

    def initial_covariance(self, theta: Vector) -> Matrix:
        if self._form.stationary:
            exists = self._form.can_start(theta)
            return self._form.initial_covariance(theta) if exists else self._covariance * np.nan
        steady = self._form.steady(theta) if self._steady else None
        return self._covariance if steady is None else steady.P

    def draw(
        self, theta: Vector, means: Matrix, covariances: Array, rng: np.random.Generator
    ) -> tuple[list[Matrix], Matrix]:
        layout, paths, targets = self._layout, [], []
        noise = (theta[layout.noise] + layout.floor)[None]
        parts = zip(layout.data.experiments, self._form.regressors(theta), strict=True)
        for i, (experiment, v) in enumerate(parts):
            G, drive = layout.transitions(theta, v), layout.drive(theta, v)
            x, y = draw_states(
                Matrices(G, noise, drive, means[i], covariances[i]), experiment.y, rng
            )
            paths.append(x[:-1])
            targets.append(np.concatenate([x[1:], y], axis=1))
        return paths, np.concatenate(targets)

    def regressors(self, theta: Vector, paths: list[Matrix]) -> Matrix:
        return np.concatenate(list(map(self._layout.signals, paths, self._form.regressors(theta))))
