"""What every model tells the rest of the program before anything is computed."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Self

from pydantic import Field

from core.arrays import Vector
from core.data.records import Data, Experiment
from core.schema.base import NOT_BOOLEAN, Spec
from core.schema.methods import MethodSpec
from core.schema.models.registration import Registration
from core.schema.parameters import Declared, ParameterBlock
from core.schema.theta import Parameters

# A pole of this size counts as on the unit circle, to the rounding of the values that give it.
UNIT_ROOT = 1 - 1e-9
# A fit's delays are bound by its record. This bounds the responses of a model that is only stated.
MAX_DELAY = 1_000_000
Delay = Annotated[int, Field(ge=0, le=MAX_DELAY), NOT_BOOLEAN]


class ModelSpec(Spec):
    """A model structure. Its methods use no compiled code, so the API can call them."""

    parameters: ParameterBlock = Field(default={}, max_length=100_000)
    """Starting values, fixed entries, bounds and priors, by name."""

    registrations: ClassVar[tuple[Registration, ...]]

    @property
    def family(self) -> Registration:
        return self.registrations[0]

    @property
    def has_free_linear_start(self) -> bool:
        """Whether a free initial state can undo all that the model does before its first output."""
        return False

    @property
    def takes_own_times(self) -> bool:
        """Whether it runs in continuous time, and so takes rows at any times."""
        return False

    @property
    def is_continuous(self) -> bool:
        """Whether its responses and margins are those of continuous time."""
        return self.takes_own_times

    @property
    def state_names(self) -> list[str]:
        """The states that an `operating_point` may name."""
        return []

    def settled(self, data: Data, method: MethodSpec, changes: ParameterBlock | None) -> Self:
        """Return the model with its `"auto"` initial state chosen, where there is a choice.

        A `fitted` model comes with the job's `changes` to its parameters, and others with None.
        """
        return self

    def is_told_of_rest(
        self, data: Data, method: MethodSpec, changes: ParameterBlock | None
    ) -> bool:
        """Whether `inputs_before` settles an initial state that would otherwise be estimated."""
        free = self.has_free_linear_start and not names_start(changes)
        return free and method.estimates and bool(data.inputs) and data.began_at_rest

    def searches(self, data: Data) -> bool:
        """Whether an order or a delay is left to a search."""
        return False

    def undelayed(self, data: Data) -> tuple[Self, tuple[int, ...]]:
        """Return a model and a delay for each input, such that estimating that model on the delayed
        inputs is estimating this one. Both lay θ out alike."""
        return self, (0,) * len(data.inputs)

    def inputs_before(
        self, experiment: Experiment, data: Data, parameters: Parameters, method: MethodSpec
    ) -> Vector | None:
        """Return the inputs before an experiment's first row, if the model or the data tell."""
        return experiment.before

    def own_channels(self) -> tuple[list[str], list[str]]:
        """Return the names of the inputs and outputs where no data name them."""
        return ["u"], ["y"]

    @abstractmethod
    def declare(self, data: Data) -> list[Declared]:
        """Return the parameter arrays; raise SpecError if the model does not suit the channels.

        An order that is left to a search counts as the smallest that the search tries.
        """

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        """Raise SpecError if the method, with its options, cannot run on this model and data."""

    def check_validation(self, validation: Data, parameters: Parameters) -> None:
        """Raise SpecError if the model cannot be scored on these data."""

    def unknowns(self, data: Data, parameters: Parameters) -> int:
        """Return the number of quantities that the data must determine."""
        return int(parameters.independent.sum())

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        """Return a generous estimate of the bytes that one run needs."""
        signals = 12 * (data.u.shape[1] + data.y.shape[1]) * data.rows
        return 8 * int(signals + 8 * self.unknowns(data, parameters) ** 2)


def names_start(*blocks: ParameterBlock | None) -> bool:
    """Whether the user has said anything of `x0`."""
    return any(name.startswith("x0") for block in blocks for name in block or ())


def operating_point(data: Data) -> list[Declared]:
    """Return y₀ and u₀ of y - y₀ = G(u - u₀) + noise, with u₀ held at the mean input."""

    def level(name: str, channels: tuple[str, ...], held: bool) -> Declared:
        shape = () if len(channels) == 1 else (len(channels),)
        return Declared(name, shape, channels if shape else (), held=held, nuisance=True)

    return [level("offset", data.outputs, False), level("input_offset", data.inputs, True)]


def rest_outputs(data: Data) -> list[Declared]:
    """Return the outputs at rest of each experiment but the first, whose level is the model's."""
    later, several = range(1, len(data.experiments)), len(data.outputs) > 1
    labels = tuple(f"{i},{name}" if several else str(i) for i in later for name in data.outputs)
    return [Declared("rest_output", (len(labels),), labels, nuisance=True)] if labels else []


def state_shape(data: Data, order: int) -> tuple[int, ...]:
    """Return the shape of `x0`, which has a row for each of several experiments."""
    return (order,) if len(data.experiments) == 1 else (len(data.experiments), order)
