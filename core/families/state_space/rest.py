"""Rows ahead of a record whose plant starts at rest."""

from dataclasses import replace

import numpy as np

from core.data.records import Data, Experiment

# Noise with a pole of 0.97 reaches 97% of its variance in so many rows, and they are the usual past
# and future horizons of a subspace estimate. Many more would tell against an unstable pole.
_ROWS = 60


def _ahead(data: Data, experiment: Experiment) -> Experiment:
    resting = replace(experiment, before=experiment.inputs_at_rest)
    return replace(data, experiments=(resting,)).with_rest(_ROWS).experiments[0]


def with_running_noise(data: Data) -> Data:
    """Return the data with unmeasured rows of rest ahead of the first experiment.

    The plant stays at rest in them and the noise does not, so the filter comes to the first row
    with nearly the stationary covariance. Unlike that, it exists for an integrator.
    """
    first, *later = data.experiments
    return replace(data, experiments=(_ahead(data, first), *later))


def for_guessing(data: Data) -> Data:
    """Return the data with rows ahead of each experiment that repeat its first measurement, so
    that a subspace estimate sees an early step."""
    parts = tuple(_ahead(data, experiment) for experiment in data.experiments)
    for part in parts:
        for signal in part.y.T:
            signal[:_ROWS] = signal[np.isnan(signal).argmin()]
    return replace(data, experiments=parts)
