"""A model in continuous time, with values, run on any experiment at its own times."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.data.records import Experiment
from core.errors import SpecError
from core.families.continuous import innovations as k
from core.families.continuous import noise as n
from core.families.continuous.disturbance import disturbance
from core.families.continuous.records import (
    record,
    regress,
    rows_within,
    slopes_of,
    with_white_noise,
)
from core.systems.dynamics import Track
from core.systems.rest import SLOW, AtRest, Resting
from core.systems.start_doubt import fitting_error

if TYPE_CHECKING:
    from core.families.continuous.family import Continuous


class Started(np.ndarray[tuple[int, ...], np.dtype[np.float64]]):
    """An initial state of the continuous plant, and not of the sampled one."""


@dataclass(frozen=True)
class ContinuousDynamics:
    """A track's initial state is NaN unless it is zero, since `system` has other coordinates."""

    family: "Continuous"
    theta: Vector

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        if state is not None and not isinstance(state, AtRest | Started):
            return self._from_stated(experiment, state, bands)
        track = self._response(experiment, state, whitened=False)
        if not bands:
            return track
        laws, elapsed = self._laws, experiment.row_times(self.family.data.sample_time)[:, None]
        variance = self._variances * (laws[:, 0] + laws[:, 1] + laws[:, 3] * elapsed)
        return replace(track, variance=variance)

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        """The noise is filtered up to the last measurement at least `horizon` rows before."""
        track, model = self._response(experiment, state, whitened=True), self.family.kernel_model
        if (model.noises[:, [n.SHARE, n.DRIFT]] < 0).all():
            return replace(track, variance=self._variances[None])
        rows, times = np.arange(len(experiment)), experiment.row_times(model.sample_time)
        mean, variance = track.mean.copy(), np.empty(track.mean.shape)
        unscored, measured = np.zeros(len(model.noises), int), track.measured(experiment.y)
        for i, (white, stationary, rate, growth) in enumerate(self._laws):
            y, trail = measured[:, i].copy(), np.zeros((len(rows), 5))
            n.whiten(
                self.theta, model.noises[i], model.sample_time, times, y, y - mean[:, i], trail
            )
            last = np.maximum.accumulate(np.where(np.isnan(y), -1, rows))
            last = np.r_[np.full(min(horizon, len(rows)), -1), last[:-horizon]]
            (z1, z2, p11, p12, p22), since = trail[last].T, times - times[last]
            blind, a = last < 0, np.exp(-rate * np.abs(since))
            mean[:, i] += np.where(blind, 0.0, a * z1 + z2)
            known = a * a * (p11 - stationary) + 2 * a * p12 + p22 + growth * since
            variance[:, i] = white + stationary + np.where(blind, growth * times, known)
            if model.noises[i, n.DRIFT] >= 0 and not blind.all():
                # The level is known from the first measurement on.
                unscored[i] = np.isnan(y).argmin() + 1
        unscored = np.maximum(unscored, track.unscored)
        return Track(mean, track.initial_state, variance * self._variances, unscored)

    @property
    def _laws(self) -> Matrix:
        model = self.family.kernel_model
        return np.array([n.law(self.theta, own, model.sample_time) for own in model.noises])

    @property
    def _variances(self) -> Vector:
        return self.theta[self.family.kernel_model.noises[:, n.VARIANCE]]

    def _from_stated(self, experiment: Experiment, state: Vector, bands: bool) -> Track:
        if experiment.times is not None:
            raise SpecError(
                "method.initial_state",
                "It is a state of `system`, which holds on even rows, and these are not.",
                "Leave it out, or set `resample`.",
            )
        return Resting(self.family.system(self.theta)).simulate(experiment, state, bands)

    def _response(self, experiment: Experiment, state: Vector | None, whitened: bool) -> Track:
        """With no `state`, the plant starts as `Resting` has it."""
        family, outputs = self.family, experiment.y.shape[1]
        (point, level), x0 = family.levels(self.theta), np.zeros(family.realisation.order)
        unmeasured = bool(np.isnan(experiment.y[: experiment.settle]).all())
        if state is None and experiment.before is not None and not experiment.settle:
            state = self._at_rest(experiment, unmeasured)
        floats = family.kernel_model.noises[:, n.DRIFT] >= 0
        before, unscored = experiment.before, np.zeros(outputs, np.int64)
        if isinstance(state, AtRest):
            (point, stated), before = state.split(len(point)), None
            floats = floats | np.isnan(stated)
            level = np.where(np.isnan(stated), level, stated)
        elif state is not None:
            x0 = np.asarray(state)
        elif not unmeasured and before is None:
            before, unscored = experiment.u[0], self._lost_rows(experiment)
        fits = np.r_[np.full(len(x0), state is None), floats] & (not unmeasured)
        start, signals = np.r_[x0, level], (experiment, point, before, whitened)
        mean = self._fitted(*signals, start, fits, unscored)
        doubt = partial(self._doubt, experiment, point, before, fits, unscored, mean)
        if unscored.any():
            lost = np.arange(unscored.max())[:, None] < unscored
            early = replace(experiment.head(len(lost)), settle=None)
            shown = self._fitted(early, *signals[1:], start, fits, np.zeros_like(unscored))
            mean[: len(lost)][lost] = shown[lost]
        home = not (fits.any() or x0.any()) and before is None
        home = home and np.array_equal(
            np.r_[point, level], np.concatenate(family.levels(self.theta))
        )
        initial = np.full(len(x0), 0.0 if home else np.nan)
        if experiment.settle and experiment.settle < 2 * unscored.max():
            unscored = unscored + np.minimum(unscored, experiment.settle)
        return Track(mean, initial, None, unscored if unscored.any() else 0, doubt)

    def _doubt(
        self,
        experiment: Experiment,
        point: Vector,
        before: Vector | None,
        fits: Mask,
        first_rows: Indices,
        mean: Matrix,
    ) -> Array:
        """Return a simulation's. Its variance has the disturbance that was under way already."""
        model, found = self.family.kernel_model, np.zeros((2, *mean.shape))
        if not fits.any():
            return found
        one = self._record(experiment, point, before, first_rows)
        starts = np.vstack([np.zeros(len(fits)), np.diag(self.family.start_sizes)[fits]])
        outputs = np.empty((len(starts), *one.y.shape))
        for start, out in zip(starts, outputs, strict=True):
            k.simulate(np.r_[self.theta, start], (*model, *one), k.EVERY_BLOCK, out)
        weights = ~np.isnan(one.y.T) / np.where(self._variances > 0, self._variances, 1.0)
        noise, responses = disturbance(self.theta, model, experiment), (outputs[1:] - outputs[0]).T
        found[0] = fitting_error(responses, noise, weights, mean.std(axis=0))[1]
        return found

    def _record(
        self, experiment: Experiment, point: Vector, before: Vector | None, first_rows: Indices
    ) -> k.Record:
        """Return the rows that a start is fitted to, which follows θ as a state and then levels."""
        size, states = len(self.theta), self.family.realisation.order
        one = record(experiment, (size, -1, size + states), first_rows, point, before)
        if settle := experiment.settle:
            for y, first in zip(one.y, first_rows, strict=True):
                # Where a dead time leaves too few `settle` rows, later ones are spent.
                y[max(settle, first + min(settle, first)) :] = np.nan
        return one

    def _lost_rows(self, experiment: Experiment) -> Indices:
        """Return each output's rows that depend on inputs from before the log, if any are left."""
        family = self.family
        lost = rows_within(experiment, family.data.sample_time, family.longest_waits(self.theta))
        left = [not np.isnan(experiment.y[rows:, i]).all() for i, rows in enumerate(lost)]
        return np.asarray(lost * left)

    def level_at(self, inputs: Vector) -> Vector:
        """Return the outputs at which constant `inputs` hold the plant; an integrator adds none."""
        point, level = self.family.levels(self.theta)
        if not (change := inputs - point).any():
            return level
        gains = self.family.continuous(self.theta[None]).gains()[0]
        return np.asarray(level + np.where(np.isfinite(gains), gains, 0.0) @ change)

    def _at_rest(self, experiment: Experiment, unmeasured: bool) -> AtRest:
        """The measurements tell the level if the plant is too slow for its gain to tell it."""
        poles = self.family.continuous(self.theta[None]).poles()
        duration = experiment.row_times(self.family.data.sample_time)[-1]
        slow = not unmeasured and (np.abs(poles) * SLOW * duration < 1).any()
        rest = experiment.inputs_at_rest
        return AtRest.of(rest, self.level_at(rest) * (np.nan if slow else 1.0))

    def _fitted(
        self,
        experiment: Experiment,
        point: Vector,
        before: Vector | None,
        whitened: bool,
        start: Vector,
        fits: Mask,
        first_rows: Indices,
    ) -> Matrix:
        """Return the outputs from `start`, a state and then levels, with the entries that it `fits`
        set by least squares: on the innovations if `whitened`, in which a drift has no level."""
        model, size, states = (
            self.family.kernel_model,
            len(self.theta),
            self.family.realisation.order,
        )
        one = self._record(experiment, point, before, first_rows)
        theta, out = np.r_[self.theta, start], np.empty(one.y.shape)
        white = with_white_noise(model)
        stages = [(fits, white)]
        if whitened and fits[:states].any():
            stages = [(fits, model), (fits & (np.arange(len(fits)) >= states), white)]
        for moving, noise in ((moving, noise) for moving, noise in stages if moving.any()):
            owners = np.r_[model.owners, self.family.state_owners, [k.LEVEL] * len(out)]
            # The outputs are linear in these, so a long step loses nothing and keeps every digit.
            limits = np.vstack([model.limits, np.tile([-np.inf, np.inf, 0.0], (len(start), 1))])
            limits[size:, 2] = self.family.start_sizes / k.STEP
            packed = (*noise._replace(owners=owners, limits=limits), *one)
            entries = size + np.flatnonzero(moving)
            J = slopes_of(theta, packed, entries)[0]
            k.innovations(theta, packed, out, np.empty(len(out)))
            weights = np.where(self._variances > 0, self._variances, 1.0)[:, None] ** -0.5
            theta[entries] -= regress((J * weights).reshape(len(J), -1), (out * weights).ravel())
        k.simulate(theta, (*model, *one), k.EVERY_BLOCK, out)
        return np.ascontiguousarray(out.T)
