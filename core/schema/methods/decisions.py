"""What an engineer decides on: stability margins, a controller, and any function of θ."""

import math
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from core.data.records import Data
from core.errors import SpecError
from core.language import graph
from core.language.parser import mentioned, parse
from core.schema.base import NOT_BOOLEAN, Name, Spec
from core.schema.methods.base import LinearAnalysisSpec, MethodSpec, Needs, Positive
from core.schema.parameters import Number
from core.schema.theta import Parameters
from core.wording import suggest

Coefficients = Annotated[list[Number], Field(min_length=1, max_length=200)]
_OF_POLE = re.compile(r"pole\[\d+\]\.(real|imag|time_constant|frequency|damping)")
# The open range of each limit that a controller can be tuned for, and what is usual.
_SENSIBLE = {
    "peak_sensitivity": (1, math.inf, "1.2 to 2"),
    "gain_margin": (1, math.inf, "2 to 5, as ratios and not in decibels"),
    "lower_gain_margin": (0, 1, "0.2 to 0.5"),
    "phase_margin": (0, 180, "30 to 70 degrees"),
}


class Controller(Spec):
    """K in falling powers of z or of s, for the negative feedback u = -K y."""

    numerator: Coefficients
    denominator: Coefficients = Field(default=[1.0])
    domain: Literal["z", "s"] = "z"

    @model_validator(mode="after")
    def _causal(self) -> Self:
        if not any(self.numerator) or not any(self.denominator):
            raise ValueError(
                "the numerator and the denominator each need a coefficient that is not 0"
            )
        if self.domain == "z" and _degree(self.numerator) > _degree(self.denominator):
            raise ValueError(
                "the numerator has a higher degree than the denominator, so the controller would "
                "need future outputs; give both in falling powers of z, with their trailing zeros, "
                'or set "domain" to "s"'
            )
        return self


def _degree(coefficients: list[float]) -> int:
    return len(coefficients) - 1 - next(i for i, value in enumerate(coefficients) if value)


class Pid(Spec):
    """K = kp (1 + 1/(ti s) + td s/(1 + td s/filter)), with times in the dataset's unit."""

    kp: Number
    ti: Positive | None = None
    """With none there is no integral action."""
    td: Annotated[float, Field(ge=0), NOT_BOOLEAN] = 0.0
    filter: Positive = 10.0

    @model_validator(mode="after")
    def _acts(self) -> Self:
        if not self.kp:
            raise ValueError("kp is 0, so the loop is open; give a gain")
        return self


def _form(controller: Any) -> str:
    keys = controller.keys() if isinstance(controller, dict) else set()
    is_pid = isinstance(controller, Pid) or ("numerator" not in keys and keys & {*Pid.model_fields})
    return "pid" if is_pid else "polynomials"


AnyController = Annotated[
    Annotated[Controller, Tag("polynomials")] | Annotated[Pid, Tag("pid")], Discriminator(_form)
]


class Requirements(Spec):
    """What the loop must achieve, beside being stable."""

    gain_margin: Positive | None = None
    """At least this ratio."""
    lower_gain_margin: Positive | None = None
    """At most this ratio."""
    phase_margin: Number | None = None
    """At least this many degrees."""
    delay_margin: Positive | None = None
    """At least this long, in the unit of the sample time."""
    peak_sensitivity: Positive | None = None
    """At most this ratio."""


class LoopSpec(LinearAnalysisSpec):
    """An analysis of one feedback loop."""

    input: Name | None = None
    """The input that the controller drives, if the model has several. Other loops stay open."""
    output: Name | None = None
    """The output that the controller reads, if the model has several."""

    def loop(self, data: Data) -> tuple[int, int]:
        """Return the numbers of the loop's output and input."""
        return _pick("output", self.output, data.outputs), _pick("input", self.input, data.inputs)

    def check(self, data: Data, parameters: Parameters) -> None:
        super().check(data, parameters)
        self.loop(data)


class MarginsSpec(LoopSpec):
    """The stability margins of one feedback loop."""

    type: Literal["margins"]
    controller: AnyController | None = None
    """By default 1."""
    require: Requirements | None = None


class TuneSpec(LoopSpec):
    """The PI or PID controller with the largest |kp/ti| that is likely enough to meet `require`."""

    type: Literal["tune"]
    controller: Literal["pi", "pid"] = "pi"
    require: Requirements = Requirements(peak_sensitivity=1.6)
    probability: Annotated[float, Field(ge=0.5, le=0.999), NOT_BOOLEAN] = 0.95
    filter: Annotated[float, Field(ge=1, le=1000), NOT_BOOLEAN] = 10.0
    """Of a PID controller's derivative."""

    def check(self, data: Data, parameters: Parameters) -> None:
        super().check(data, parameters)
        limits = self.require.model_dump(exclude_none=True)
        if not limits.keys() - {"lower_gain_margin"}:
            raise SpecError(
                "method.require",
                "Nothing in it limits the gain, so the best loop would be nearly unstable.",
                'Give a limit such as {"peak_sensitivity": 1.6}, or leave `require` out.',
            )
        for name, (low, high, usual) in _SENSIBLE.items():
            if name in limits and not low < limits[name] < high:
                ends = f"above {low}" + f" and below {high}" * (high < math.inf)
                cause = f"It is {limits[name]:g}, and a loop can be tuned only for one {ends}."
                raise SpecError(f"method.require.{name}", cause, f"Usual limits are {usual}.")


def _pick(kind: str, name: str | None, names: tuple[str, ...]) -> int:
    if name in names or (name is None and len(names) == 1):
        return 0 if name is None else names.index(name)
    cause = f"The model has no {kind} {name!r}." if name else f"The model has {len(names)} {kind}s."
    raise SpecError(f"method.{kind}", cause, suggest(name or "", names))


class FunctionalSpec(MethodSpec):
    """Functions of the parameters, in the language of equations."""

    needs: ClassVar[Needs] = "nothing"

    type: Literal["functional"]
    expressions: dict[Name, Annotated[str, Field(max_length=10_000)]] = Field(
        default={}, max_length=100
    )
    """By name. Each may use the parameters, `dt` for the sample time, and a linear model's gains
    and poles as `derived` names them."""

    def parsed(self, data: Data, parameters: Parameters) -> dict[str, graph.Node]:
        names = {"dt": graph.constant(data.sample_time)}
        gains = [f"gain[{output},{name}]" for output in data.outputs for name in data.inputs]
        used = {name for text in self.expressions.values() for name in mentioned(text)}
        derived = [*gains, *filter(_OF_POLE.fullmatch, used)]
        names |= {name: graph.variable(name) for name in (*derived, *parameters.names)}
        return {
            name: parse(text, names, f"method.expressions.{name}")
            for name, text in self.expressions.items()
        }

    def check(self, data: Data, parameters: Parameters) -> None:
        self.parsed(data, parameters)
