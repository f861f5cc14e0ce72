"""A linear plant that starts at rest, or whose output's level only the data can tell."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.data.records import Experiment
from core.systems.dynamics import Track
from core.systems.linear import LinearSystem

# A mode whose time constant is over this share of a record cannot be told from an integrator.
SLOW = 0.5


class AtRest(np.ndarray[Any, np.dtype[np.float64]]):
    """In place of an initial state: the inputs at which the plant rests, and then its outputs.

    An output is NaN where the measurements must tell it. This holds for an integrator too, whose
    state does not follow from its inputs.
    """

    @classmethod
    def of(cls, inputs: Vector, outputs: Vector) -> "AtRest":
        return np.concatenate([inputs, outputs]).view(cls)

    def split(self, inputs: int) -> tuple[Vector, Vector]:
        values = np.asarray(self)
        return values[:inputs], values[inputs:]


@dataclass(frozen=True)
class Resting:
    """The dynamics of `system`, which also take a start `AtRest` and an experiment's `before`.

    If its level is `floating`, a simulation is the plant's response plus the best constant.
    """

    system: LinearSystem
    floating: bool = False

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        state = self._stated_rest(experiment) if state is None else state
        if isinstance(state, AtRest):
            return self._from_rest(experiment, *state.split(len(self.system.u0)), bands)
        if state is not None or not self.floating or _unmeasured(experiment):
            return self.system.simulate(experiment, state, bands)
        plant = self.system.plant
        track = with_constants(plant, np.zeros(plant.C.T.shape), np.eye(len(plant.C))).simulate(
            experiment
        )
        order = len(plant.A)
        spread = self.system.simulate(experiment, np.zeros(order), True).variance if bands else None
        scored = replace(experiment, y=track.measured(experiment.y))
        doubt = partial(self._doubt, scored, track.mean, fits_state=True, fits_level=True)
        return Track(track.mean, track.initial_state[:order], spread, track.unscored, doubt)

    def _doubt(
        self, experiment: Experiment, mean: Matrix, fits_state: bool, fits_level: bool
    ) -> Array:
        """A plant at rest has its disturbance under way in all states. A fitted level takes up one
        that drifts."""
        system, order = self.system, len(self.system.plant.A) * fits_state
        if not fits_level:
            return system.doubt(experiment, mean, np.empty((len(system.A), 0)), slice(None))
        n, p = system.C.T.shape
        fitted = np.eye(n + p)[:, np.r_[:order, n : n + p]]
        levelled = with_constants(system, np.zeros((n, p)), np.eye(p))
        levelled = replace(levelled, K=np.pad(system.K, ((0, p), (0, 0))))
        return levelled.doubt(experiment, mean, fitted, slice(order, n))

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        """The noise is not at rest, so its state is fitted, and with it the plant's."""
        if isinstance(state, AtRest) or (state is None and experiment.before is not None):
            if np.isnan(experiment.y).all():
                return self.simulate(experiment, state, bands=True)
            if isinstance(state, AtRest):
                experiment = replace(experiment, before=state.split(len(self.system.u0))[0])
            state = None
        return self.system.predict(experiment, horizon, state)

    def _stated_rest(self, experiment: Experiment) -> AtRest | None:
        """Return the start that `before` gives, unless `settle` asks for one to be fitted."""
        if experiment.before is None or (experiment.settle and not self.floating):
            return None
        plant, level = self.system.plant, np.full(len(self.system.C), np.nan)
        slow = (np.abs(1 - plant.poles) * SLOW * len(experiment) < 1).any()
        if _unmeasured(experiment) or not (self.floating or slow):
            level = level_at(plant, experiment.before)
        return AtRest.of(experiment.before, level)

    def _from_rest(
        self, experiment: Experiment, inputs: Vector, level: Vector, bands: bool
    ) -> Track:
        plant = self.system.plant
        about = replace(self.system, u0=inputs, y0=np.zeros(len(level)))
        track = about.simulate(experiment, np.zeros(len(plant.A)), bands)
        if fits_level := bool(np.isnan(level).any()):
            left = (experiment.y - track.mean)[: experiment.settle]
            counts = np.count_nonzero(~np.isnan(left), axis=0)
            level = np.nansum(left, axis=0) / np.maximum(counts, 1)
            if not counts.all():
                level = np.where(counts > 0, level, level_at(plant, inputs))
        state = _state_at(plant, inputs, level)
        doubt = partial(self._doubt, experiment, track.mean, False, fits_level)
        return replace(track, mean=track.mean + level, initial_state=state, doubt=doubt)


def level_at(plant: LinearSystem, inputs: Vector) -> Vector:
    """Return the outputs at which constant `inputs` hold the plant; an integrator adds nothing."""
    change = inputs - plant.u0
    if not change.any():
        return plant.y0
    state = np.linalg.lstsq(np.eye(len(plant.A)) - plant.A, plant.B @ change, rcond=None)[0]
    return np.asarray(plant.y0 + plant.C @ state + plant.D @ change)


def _state_at(plant: LinearSystem, inputs: Vector, outputs: Vector) -> Vector:
    """Return the state that stays as it is and gives these outputs, or the nearest to that."""
    change = inputs - plant.u0
    target = np.concatenate([plant.B @ change, outputs - plant.y0 - plant.D @ change])
    if not (target.any() and np.isfinite(target).all()):
        return np.zeros(len(plant.A))
    equations = np.vstack([np.eye(len(plant.A)) - plant.A, plant.C])
    return np.asarray(np.linalg.lstsq(equations, target, rcond=None)[0])


def with_constants(plant: LinearSystem, to_states: Matrix, to_outputs: Matrix) -> LinearSystem:
    """Return the plant with last states that never change, and act through the two matrices."""
    n, more = to_states.shape
    A, (B, K) = np.eye(n + more), (np.zeros((n + more, M.shape[1])) for M in (plant.B, plant.K))
    A[:n, :n], A[:n, n:], B[:n] = plant.A, to_states, plant.B
    return replace(plant, A=A, B=B, C=np.hstack([plant.C, to_outputs]), K=K, plant_order=None)


def _unmeasured(experiment: Experiment) -> bool:
    return bool(np.isnan(experiment.y[: experiment.settle]).all())
