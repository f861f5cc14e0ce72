"""A model that is left wholly to the data."""

from typing import ClassVar, Literal

from core.data.records import Data
from core.errors import SpecError
from core.schema.methods import MethodSpec
from core.schema.models.base import ModelSpec
from core.schema.models.registration import ANALYSES, RESPONSES, Registration
from core.schema.parameters import Declared
from core.schema.theta import Parameters

# The memory of a search is that of a model of this many parameters for each channel.
_UNKNOWNS_EACH = 20


class AutoSpec(ModelSpec):
    """A linear model whose family, orders, delays, noise and start are chosen from the data. The
    result's `model` is the one chosen."""

    type: Literal["auto"]
    linear: Literal[True] = True

    registrations: ClassVar[tuple[Registration, ...]] = (
        Registration(
            "auto",
            # It is replaced by the model that it chooses before any family is needed.
            implementation="",
            methods=("pe", "em", "mcmc"),
            samplers=("metropolis", "nuts"),
            examples=({"type": "auto"},),
            reasons=dict.fromkeys(
                ("filter", "smooth", *ANALYSES, *RESPONSES),
                "An analysis needs a `model` with values, such as a `fitted` one.",
            ),
        ),
    )

    def searches(self, data: Data) -> bool:
        return True

    def declare(self, data: Data) -> list[Declared]:
        if self.parameters:
            raise SpecError(
                "model.parameters",
                "An `auto` model has no parameters until it is chosen.",
                "Leave them out, or name a `type` of model.",
            )
        return [Declared(name, (len(data.outputs),)) for name in ("offset", "noise_variance")]

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        columns = _UNKNOWNS_EACH * (1 + len(data.inputs)) * (data.observations < data.y.size)
        return 4 * super().memory(data, parameters, method) + 16 * data.rows * columns
