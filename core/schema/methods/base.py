"""What every method tells the rest of the program before anything is computed."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN, Name, Spec
from core.schema.parameters import Number
from core.schema.theta import Parameters
from core.wording import suggest

Needs = Literal["nothing", "inputs", "outputs"]
Positive = Annotated[float, Field(gt=0), NOT_BOOLEAN]
Natural = Annotated[int, Field(ge=1, le=10**15), NOT_BOOLEAN]


class MethodSpec(Spec):
    """A way to estimate a model, or to analyse one whose values are given."""

    estimates: ClassVar[bool] = False
    has_model: ClassVar[bool] = True
    needs: ClassVar[Needs] = "outputs"
    """The least that `data` must hold: `outputs` means inputs and outputs."""

    def check(self, data: Data, parameters: Parameters) -> None:
        """Raise SpecError if an option does not suit the model's channels or parameters."""

    def check_discrete(self, data: Data) -> None:
        """Raise SpecError if an option does not suit a model in discrete time."""

    def stored_draws(self, parameters: int = 1) -> int:
        """Return the most draws of so many parameters that the job can store, over all chains."""
        return 0


class LinearAnalysisSpec(MethodSpec):
    """An analysis of the plant's response to small moves."""

    needs: ClassVar[Needs] = "nothing"

    type: str
    operating_point: dict[Name, Number] = Field(default={}, max_length=1000)
    """The steady inputs about which a nonlinear plant is linearised; by default their means. For
    equations it may also have states, near which the steady state is sought."""

    def check_operating_point(self, inputs: Sequence[str], states: Sequence[str]) -> None:
        for name in sorted(self.operating_point.keys() - {*inputs, *states}):
            cause = f"The model has no input{' or state' * bool(states)} {name!r}."
            raise SpecError("method.operating_point", cause, suggest(name, [*inputs, *states]))


class OptimiserSpec(MethodSpec):
    """A method that climbs to a point estimate."""

    estimates: ClassVar[bool] = True

    starts: Annotated[int, Field(ge=1, le=256), NOT_BOOLEAN] = 1
    """Runs from different starting values; the best is kept. The first is the model's own."""
    restarts: Annotated[int, Field(ge=0, le=256), NOT_BOOLEAN] | None = None
    """The most further starts to try unasked while the optimum is in doubt. The default depends on
    the model."""
    max_iterations: Natural | None = None
    """For each start; the first to reach it ends the search. The default depends on the model."""
    tolerance: Positive | None = None
    """Stop when no more than this is left to gain in log-likelihood."""
    max_seconds: Positive = 3600.0
    """The processor time after which the best estimate so far is returned."""
