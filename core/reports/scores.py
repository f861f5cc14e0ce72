"""How well a model reproduces measured outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.families.base import Family
from core.schema.results import Score
from core.systems.dynamics import Track


class Tracks(NamedTuple):
    """A simulation and a prediction of each experiment."""

    simulated: list[Track]
    predicted: list[Track]


def tracks(family: Family, theta: Vector, data: Data, own: bool, horizon: int = 1) -> Tracks:
    """Run the model on `data`. Only on its `own` data can it know an initial state."""
    dynamics, found = family.dynamics(theta), Tracks([], [])
    for i, experiment in enumerate(data.experiments):
        state = family.known_state(theta, i) if own and not experiment.settle else None
        found.simulated.append(dynamics.simulate(experiment, state))
        found.predicted.append(dynamics.predict(experiment, horizon, state))
    return found


def scores(data: Data, run: Tracks, horizon: int = 1) -> dict[str, Score]:
    """Return the fits of each output, over the measured rows that follow `settle`."""

    def scored(parts: Sequence[Matrix]) -> Matrix:
        pairs = zip(data.experiments, parts, strict=True)
        return np.concatenate([part[experiment.settle :] for experiment, part in pairs])

    pairs = zip(data.experiments, run.predicted, strict=True)
    y = scored([track.measured(experiment.y) for experiment, track in pairs])
    simulated, predicted = (scored([track.mean for track in tracks]) for tracks in run)
    repeated = scored([_delayed(experiment.y, horizon) for experiment in data.experiments])
    found = {}
    for i, name in enumerate(data.outputs):
        known = ~np.isnan(y[:, i])
        measured, last = y[known, i], repeated[known, i]
        spread = _rms(measured - measured.sum() / len(measured))
        simulation = _rms(measured - simulated[known, i])
        prediction = _rms(measured - predicted[known, i])
        found[name] = Score(
            simulation=100 * (1 - simulation / spread),
            prediction=100 * (1 - prediction / spread),
            naive=100 * (1 - _rms((measured - last)[~np.isnan(last)]) / spread),
            simulation_rmse=simulation,
            prediction_rmse=prediction,
        )
    return found


def each_scores(data: Data, run: Tracks) -> list[dict[str, Score]]:
    """Return the fits of each experiment alone."""
    return [
        scores(replace(data, experiments=(experiment,)), Tracks([simulated], [predicted]))
        for experiment, simulated, predicted in zip(data.experiments, *run, strict=True)
    ]


def _rms(values: Vector) -> np.float64:
    return np.float64(np.sqrt(values @ values / len(values)))


def _delayed(y: Matrix, lag: int) -> Matrix:
    delayed = np.full(y.shape, np.nan)
    delayed[lag:] = y[: max(len(y) - lag, 0)]
    return delayed
