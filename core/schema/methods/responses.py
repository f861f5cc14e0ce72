"""What a model does: with given inputs, to a step, and at each frequency."""

import math
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN
from core.schema.methods.base import LinearAnalysisSpec, MethodSpec, Needs, Positive
from core.schema.parameters import Number

Steps = Annotated[int, Field(ge=1, le=100_000), NOT_BOOLEAN]


class SimulateSpec(MethodSpec):
    """The outputs for the data's inputs."""

    needs: ClassVar[Needs] = "inputs"

    type: Literal["simulate"]
    initial_state: list[Number] | None = Field(default=None, max_length=2000)
    """In the coordinates of `system`. By default it is estimated if the data have outputs."""


class PredictSpec(MethodSpec):
    """Each row's outputs from all inputs and from the outputs up to `horizon` rows earlier."""

    type: Literal["predict"]
    horizon: Steps = 1


class FrequencyResponseSpec(LinearAnalysisSpec):
    """Magnitude and phase from each input to each output."""

    type: Literal["frequency_response"]
    frequencies: list[Positive] | None = Field(default=None, min_length=1, max_length=10_000)
    """In radians per unit of time; for a model in discrete time, up to the Nyquist frequency."""

    def check_discrete(self, data: Data) -> None:
        require_below_nyquist(self.frequencies, data)


def require_below_nyquist(frequencies: list[float] | None, data: Data) -> None:
    nyquist = math.pi / data.sample_time
    if frequencies and max(frequencies) > 1.001 * nyquist:
        raise SpecError(
            "method.frequencies",
            f"{max(frequencies):g} is above the Nyquist frequency, {nyquist:g}.",
            "Give frequencies in radians per unit of the sample time, up to that.",
        )


class StepResponseSpec(LinearAnalysisSpec):
    """The response of each output to a unit step in each input."""

    type: Literal["step_response"]
    steps: Steps | None = None
    """The number of rows; by default until the slowest pole has settled."""
