"""The uncertainty of what an engineer decides on: stability margins, and any function of θ."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from core.data.records import Data
from core.errors import SpecError
from core.language import graph
from core.language.parser import parse
from core.schema.base import Name, Spec
from core.schema.methods.base import LinearAnalysisSpec, MethodSpec, Needs, Positive
from core.schema.parameters import Number
from core.schema.theta import Parameters
from core.wording import suggest

Coefficients = Annotated[list[Number], Field(min_length=1, max_length=200)]


class Controller(Spec):
    """K(z) in falling powers of z, for the negative feedback u = -K y."""

    numerator: Coefficients
    denominator: Coefficients = Field(default=[1.0])

    @model_validator(mode="after")
    def _causal(self) -> Self:
        if not any(self.numerator) or not any(self.denominator):
            raise ValueError(
                "the numerator and the denominator each need a coefficient that is not 0"
            )
        if _degree(self.numerator) > _degree(self.denominator):
            raise ValueError(
                "the numerator has a higher degree than the denominator, so the controller would "
                "need future outputs; give both in falling powers of z, with their trailing zeros"
            )
        return self


def _degree(coefficients: list[float]) -> int:
    return len(coefficients) - 1 - next(i for i, value in enumerate(coefficients) if value)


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


class MarginsSpec(LinearAnalysisSpec):
    """The stability margins of one feedback loop."""

    type: Literal["margins"]
    controller: Controller = Controller(numerator=[1.0])
    require: Requirements | None = None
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
    """By name. Each may use the parameters, and `dt` for the sample time."""

    def parsed(self, data: Data, parameters: Parameters) -> dict[str, graph.Node]:
        names = {"dt": graph.constant(data.sample_time)}
        names |= {name: graph.variable(name) for name in parameters.names}
        return {
            name: parse(text, names, f"method.expressions.{name}")
            for name, text in self.expressions.items()
        }

    def check(self, data: Data, parameters: Parameters) -> None:
        self.parsed(data, parameters)
