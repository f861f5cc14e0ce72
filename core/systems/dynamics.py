"""A model with values, as validation and analyses use it."""

from dataclasses import dataclass
from typing import Protocol

from core.arrays import Matrix, Vector
from core.data.records import Experiment


@dataclass(frozen=True)
class Track:
    """Model outputs (rows, ny), the initial state they start from, and the variance of a
    measurement about them. `variance` may be one row that holds for all."""

    mean: Matrix
    initial_state: Vector
    variance: Matrix | None = None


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
