"""What the models in continuous time share: y = offset + G(s) (u - input_offset) + v.

Each input is held from its row to the next. G is a sum of `Block`s, and each output has its own
noise v: white, plus a first-order disturbance if it is coloured, plus a random walk if it drifts.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field, StrictBool

from core.data.records import Data
from core.data.responses import ResponseData
from core.errors import SpecError
from core.schema.base import Name
from core.schema.methods import MethodSpec
from core.schema.models import continuous_checks
from core.schema.models.base import (
    ModelSpec,
    names_start,
    operating_point,
    rest_outputs,
    state_shape,
)
from core.schema.models.registration import ANALYSES, RESPONSES, Registration
from core.schema.parameters import Declared, ParameterBlock
from core.schema.theta import Parameters
from core.wording import suggest

# The kinds of block, and the place of a coefficient that a block lacks, which is then zero.
PROCESS, TRANSFER_FUNCTION, STATE_SPACE = range(3)
ABSENT = -1

BY_NAME = Field(max_length=10_000)
Switch = StrictBool | Literal["auto"]
SwitchByName = Switch | Annotated[dict[Name, Switch], BY_NAME]
Start = Literal["auto", "estimate", "steady", "zero"]
# A field of the model, and the channel or output that it is meant for, or "" for all.
Choice: TypeAlias = tuple[str, str]
Option: TypeAlias = int | str
NOISE_FIELDS = ("coloured_noise", "integrate_noise")
NOISE_PARAMETERS = ("noise_variance", "noise_share", "noise_time", "drift_share")


class Block(NamedTuple):
    """A system of so many `states`, from some `inputs` to some `outputs`.

    `places` are those in θ of its coefficients, in the order that `realisation` reads them, and
    last of each input's dead time.
    """

    kind: int
    states: int
    outputs: range
    inputs: range
    places: list[int]


def registration(name: str, implementation: str, *examples: dict[str, Any]) -> Registration:
    why = "It is simulated, and has no hidden state. Write a stochastic model as `equations`."
    return Registration(
        name,
        f"core.families.continuous.{implementation}",
        methods=("pe", "mcmc", *ANALYSES, *RESPONSES),
        samplers=("metropolis", "nuts"),
        examples=examples,
        reasons=dict.fromkeys(("em", "filter", "smooth"), why),
    )


def channels(data: Data) -> list[str]:
    """Return the name `y,u` of each channel, by output and then input."""
    return [f"{output},{name}" for output in data.outputs for name in data.inputs]


def for_some(name: str, labels: Sequence[str], among: int, **limits: Any) -> list[Declared]:
    """Declare a parameter that the channels or outputs in `labels` have, of so many in all."""
    if not labels:
        return []
    shape, named = ((len(labels),), tuple(labels)) if among > 1 else ((), ())
    return [Declared(name, shape, named, **limits)]


def place(parameters: Parameters, name: str, label: str) -> int:
    """Return the place in θ of a channel's or an output's parameter, or ABSENT."""
    if (array := parameters.declared.get(name)) is None:
        return ABSENT
    if not array.shape:
        return int(parameters.slices[name].start)
    return parameters.index.get(f"{name}[{label}]", ABSENT)


class ContinuousSpec(ModelSpec):
    offset: bool = True
    """Model deviations from an operating point, whose output level is estimated."""
    coloured_noise: SwitchByName = "auto"
    """The noise has a first-order disturbance in it. A map gives this by output."""
    integrate_noise: SwitchByName = "auto"
    """The noise drifts. A map gives this by output."""
    stable: StrictBool = True
    """A fit to frequency responses keeps every pole in the left half-plane."""

    if TYPE_CHECKING:
        initial_state: Any

    @abstractmethod
    def plant_options(self, data: Data) -> dict[Choice, Sequence[Option]]:
        """Return the values that each order of the plant may have, the simplest first."""

    @abstractmethod
    def plant_parameters(self, data: Data) -> list[Declared]:
        """Return the coefficients of G. Of the data, only the channels' names are read."""

    @abstractmethod
    def blocks(self, data: Data, parameters: Parameters) -> list[Block]:
        """Return the parts of G. Of the data, only the channels' names are read."""

    @abstractmethod
    def plant_order(self, data: Data) -> int: ...

    def integrates(self, data: Data) -> bool:
        """Whether the plant has a pole that is held at zero."""
        return False

    def waits(self, data: Data) -> list[float]:
        """Return the part of each input's dead time that is no parameter."""
        return [0.0] * len(data.inputs)

    def allows(self, data: Data) -> bool:
        """Whether a search may try these orders together."""
        return True

    @property
    def takes_own_times(self) -> bool:
        return True

    def asked(self, field: str, label: str) -> Any:
        """Return what a field says of one channel or output."""
        value = getattr(self, field)
        if isinstance(value, dict):
            return value.get(label, type(self).model_fields[field].default)
        return value

    def names(self, parameter: str, label: str) -> bool:
        """Whether the user has said anything of that parameter of a channel or output."""
        given = {name.replace(", ", ",") for name in self.parameters}
        return parameter in given or f"{parameter}[{label}]" in given

    def switch(self, field: str, label: str, *parameters: str) -> Sequence[bool]:
        """Return the options of a switch, which is on if one of its `parameters` is named."""
        if (value := self.asked(field, label)) not in ("auto", None):
            return (value,)
        return (True,) if any(self.names(name, label) for name in parameters) else (False, True)

    def is_coloured(self, output: str) -> bool:
        return self.switch("coloured_noise", output, "noise_share", "noise_time")[0]

    def drifts(self, output: str) -> bool:
        return self.switch("integrate_noise", output, "drift_share")[0]

    def options(self, data: Data) -> dict[Choice, Sequence[Option]]:
        """Return the values that each part of the structure may have, the simplest first."""
        found = self.plant_options(data)
        for y in data.outputs:
            found["coloured_noise", y] = self.switch(
                "coloured_noise", y, "noise_share", "noise_time"
            )
            found["integrate_noise", y] = self.switch("integrate_noise", y, "drift_share")
        start = self.initial_state
        found["initial_state", ""] = ("estimate", "steady") if start == "auto" else (start,)
        return found

    def with_choices(self, choices: Mapping[Choice, Option]) -> Self:
        """Return the model with these of its `options`, each field in its shortest form."""
        fields: dict[str, dict[str, Option]] = {}
        for (field, label), value in choices.items():
            fields.setdefault(field, {})[label] = value
        update = {
            field: by_label if len(values := set(by_label.values())) > 1 else values.pop()
            for field, by_label in fields.items()
        }
        return self.model_copy(update=update)

    def searches(self, data: Data) -> bool:
        return any(len(options) > 1 for options in self.options(data).values())

    def settled(self, data: Data, method: MethodSpec, changes: ParameterBlock | None) -> Self:
        """An analysis takes the simplest structure that has the parameters that are named."""
        model = self
        if self.initial_state == "auto":
            rests = data.began_at_rest and not names_start(self.parameters)
            levelled = self.offset and not any("input_offset" in name for name in self.parameters)
            if not (levelled and method.estimates) or names_start(self.parameters):
                model = self.model_copy(update={"initial_state": "estimate"})
            elif rests:
                model = self.model_copy(update={"initial_state": "steady"})
        options = model.options(data)
        self._check_labels(options)
        if method.estimates and model.searches(data):
            return model
        return model.with_choices({choice: values[0] for choice, values in options.items()})

    def for_responses(self) -> Self:
        """Return the model without the choices that only a record in time could settle."""
        start = "estimate" if self.initial_state == "auto" else self.initial_state
        return self.model_copy(update=dict.fromkeys(NOISE_FIELDS, False) | {"initial_state": start})

    def _check_labels(self, options: Mapping[Choice, Any]) -> None:
        for field, value in self:
            known = [label for name, label in options if name == field]
            if known and isinstance(value, dict):
                for label in sorted(value.keys() - set(known)):
                    kind = "output" if field in NOISE_FIELDS else "channel"
                    cause = f"The data have no {kind} {label!r}."
                    raise SpecError(f"model.{field}", cause, suggest(label, known))

    def declare(self, data: Data) -> list[Declared]:
        if not data.inputs:
            raise SpecError(
                "data.inputs",
                "This model is the response to inputs, and the data name none.",
                "Name the input columns. For a time series, leave the model out.",
            )
        if isinstance(data, ResponseData):
            each = channels(data)
            noise = for_some("response_variance", each, len(each), lower=0.0)
            return self.plant_parameters(data) + noise
        outputs, count = data.outputs, len(data.outputs)
        coloured, drifting = (list(filter(has, outputs)) for has in (self.is_coloured, self.drifts))
        shape = {"lower": 0.0, "nuisance": True, "closed": True}
        declared = [
            *self.plant_parameters(data),
            *for_some("noise_variance", outputs, count, lower=0.0, optional=True),
            *for_some("noise_share", coloured, count, upper=1.0, **shape),
            *for_some("noise_time", coloured, count, **shape),
            *for_some("drift_share", drifting, count, upper=1.0, **shape),
        ]
        free_start, floats = self.initial_state in ("auto", "estimate"), len(drifting) == count
        if self.offset:
            level, point = operating_point(data)
            # An integrator is steady at one input only, which a free start leaves to the data.
            held = not (free_start and self.integrates(data))
            declared += [replace(level, held=floats), replace(point, held=held)]
            if self.initial_state == "steady" and not floats:
                declared += rest_outputs(data)
        if free_start:
            size = state_shape(data, self.plant_order(data))
            declared.append(Declared("x0", size, nuisance=True))
        return declared

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        continuous_checks.check(self, data, parameters, method)

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        # The Jacobian is held whole, and a search may triple the number of its columns.
        columns = parameters.size * (3 if self.searches(data) else 1) * method.estimates
        return super().memory(data, parameters, method) + 16 * data.y.size * columns
