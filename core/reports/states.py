"""The result of a `filter` or `smooth` job, whichever algorithm gave it."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Matrix, Vector
from core.schema.results import Result, StateTrack
from core.schema.theta import Parameters


def states_result(
    names: Sequence[str], mean: Matrix, variance: Matrix, log_likelihood: float, algorithm: str
) -> Result:
    """`mean` and `variance` are (rows, states), with the rows of all experiments end to end."""
    tracks = state_tracks(names, mean, variance)
    return Result(algorithm=algorithm, log_likelihood=log_likelihood, states=tracks)


def state_tracks(names: Sequence[str], mean: Matrix, variance: Matrix) -> dict[str, StateTrack]:
    std = np.sqrt(np.maximum(variance, 0.0))
    return {
        name: StateTrack(mean=mean[:, i].tolist(), std=std[:, i].tolist())
        for i, name in enumerate(names)
    }


def named_score(parameters: Parameters, score: Vector) -> dict[str, float | None]:
    """Return the score by name. Mirror entries of a covariance both get that of moving both."""
    total = np.bincount(parameters.mirror, score, len(score))[parameters.mirror]
    return dict(zip(parameters.names, total.tolist(), strict=True))
