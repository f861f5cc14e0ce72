"""dx/dt = A x + B u, y = C x + D u + v: what a `state_space` model is if it is `continuous`."""

from collections.abc import Sequence
from typing import Any, Self

from core.data.records import Data
from core.errors import SpecError
from core.schema.models.base import ModelSpec
from core.schema.models.continuous import (
    ABSENT,
    STATE_SPACE,
    Block,
    Choice,
    ContinuousSpec,
    Option,
    registration,
)
from core.schema.models.registration import Registration
from core.schema.models.state_space import StateSpaceSpec
from core.schema.models.state_space_freedom import has_free_basis
from core.schema.parameters import Declared
from core.schema.theta import Parameters

# A search tries up to so many states.
_MOST_SEARCHED = 12
_FAMILY = registration("continuous state_space", "state_space:ContinuousStateSpace")


class ContinuousStateSpaceSpec(ContinuousSpec, StateSpaceSpec):
    """It has the fields of its second base, which turns into it, and the ways of its first."""

    initial_state: Any = "auto"

    @property
    def family(self) -> Registration:
        return _FAMILY

    @property
    def has_free_linear_start(self) -> bool:
        return False

    def undelayed(self, data: Data) -> tuple[Self, tuple[int, ...]]:
        return ModelSpec.undelayed(self, data)

    def plant_options(self, data: Data) -> dict[Choice, Sequence[Option]]:
        return {("order", ""): (self.states,) if self.states else range(1, _MOST_SEARCHED + 1)}

    def plant_parameters(self, data: Data) -> list[Declared]:
        for name in self.parameters:
            if name.partition("[")[0] in ("Q", "R", "S"):
                raise SpecError(
                    f"model.parameters.{name}",
                    "In continuous time the noise is at the outputs, so there is no Q, R or S.",
                    "Use noise_variance, with `coloured_noise` or `integrate_noise`. For noise in "
                    "the states, write the model as `equations`.",
                )
        return self.plant_matrices(data)

    def blocks(self, data: Data, parameters: Parameters) -> list[Block]:
        A, B, C, D = (parameters.indices(name).tolist() for name in "ABCD")
        rows = [left + right for left, right in zip(A + C, B + D, strict=True)]
        places = [at for row in rows for at in row] + [ABSENT] * len(data.inputs)
        return [Block(STATE_SPACE, len(A), range(len(C)), range(len(data.inputs)), places)]

    def plant_order(self, data: Data) -> int:
        return self.states or 1

    def waits(self, data: Data) -> list[float]:
        return [rows * data.sample_time for rows in self.delays(len(data.inputs))]

    def unknowns(self, data: Data, parameters: Parameters) -> int:
        gauge = self.plant_order(data) ** 2 if has_free_basis(parameters) else 0
        return int(parameters.independent.sum()) - gauge
