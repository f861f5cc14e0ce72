"""A model with values, as validation and analyses use it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.data.records import Experiment


@dataclass(frozen=True)
class Track:
    """Model outputs (rows, ny), the initial state they start from, and the variance of a
    measurement about them. `variance` may be one row that holds for all.

    The first `unscored` rows, of all outputs or of each, depend on inputs from before the record.

    A simulation whose start is not known has a `doubt`. It gives two more variances (2, rows, ny):
    of the mean, as the initial state was fitted; and of a disturbance that was already under way.
    """

    mean: Matrix
    initial_state: Vector
    variance: Matrix | None = None
    unscored: Indices | int = 0
    doubt: Callable[[], Array] | None = None

    def start_variances(self) -> Array:
        return np.zeros((2, *self.mean.shape)) if self.doubt is None else self.doubt()

    def scored(self, rows: int) -> Mask:
        """Mark the values among the first `rows` that can be held against the model."""
        later = np.arange(rows)[:, None] >= self.unscored
        return np.broadcast_to(later, (rows, self.mean.shape[1]))

    def measured(self, y: Matrix) -> Matrix:
        """Return the measured outputs, with NaN for those that are not `scored`."""
        return np.where(self.scored(len(y)), y, np.nan) if np.any(self.unscored) else y


def side_by_side(tracks: Sequence[Track]) -> Track:
    """Join the tracks of one output each."""
    variances = [
        np.broadcast_to(t.variance, t.mean.shape) for t in tracks if t.variance is not None
    ]
    return Track(
        np.hstack([track.mean for track in tracks]),
        np.concatenate([track.initial_state for track in tracks]),
        np.hstack(variances) if len(variances) == len(tracks) else None,
        np.array([track.unscored for track in tracks]),
        lambda: np.concatenate([track.start_variances() for track in tracks], axis=2),
    )


class Dynamics(Protocol):
    """With no `state`, both methods estimate it from the experiment's outputs: the first `settle`
    rows, or all. If there are none they start from the model's own initial state."""

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        """Return the outputs that the inputs alone give; their variance only with `bands`."""

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        """Return each row's prediction from outputs at least `horizon` rows earlier."""
