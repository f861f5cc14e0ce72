"""The static curves of a Hammerstein-Wiener model: their parameters and their formulas."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    clip,
    constant,
    dot,
    maximum,
    minimum,
    where,
)
from core.language.parser import IDENTIFIER, MAX_LENGTH, parse
from core.schema.base import NOT_BOOLEAN, Name, Spec
from core.schema.parameters import Declared, Number

MAX_KNOTS = 40
# The entries of each of a curve's arrays, by its name without the channel.
Own: TypeAlias = Mapping[str, Sequence[Node]]


class CurveSpec(Spec):
    @abstractmethod
    def arrays(self) -> list[Declared]:
        """Return the parameters, named without the channel."""

    @abstractmethod
    def formula(self, x: Node, own: Own, field: str) -> Node: ...


class Breakpoints(CurveSpec):
    """Of unit slope, with the parameters `lower` and `upper`. A saturation is x cut off at both,
    and a dead zone is what that cuts off."""

    type: Literal["saturation", "dead_zone"]

    def arrays(self) -> list[Declared]:
        return [Declared("lower"), Declared("upper")]

    def formula(self, x: Node, own: Own, field: str) -> Node:
        inside = clip(x, own["lower"][0], own["upper"][0])
        return inside if self.type == "saturation" else x - inside


class PiecewiseLinear(CurveSpec):
    """Straight lines through `values` at `knots`; the first and the last go on for ever."""

    type: Literal["piecewise_linear"]
    knots: (
        Annotated[int, Field(ge=3, le=MAX_KNOTS), NOT_BOOLEAN]
        | Annotated[list[Number], Field(min_length=3, max_length=MAX_KNOTS)]
    ) = 10
    """Their places, or their number, to be spread over the range that the data visit."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if isinstance(self.knots, list) and any(a >= b for a, b in pairwise(self.knots)):
            raise ValueError("the knots must rise; sort them and remove repeats")
        return self

    def arrays(self) -> list[Declared]:
        if isinstance(self.knots, list):
            return [Declared("values", (len(self.knots),))]
        return [Declared("values", (self.knots,)), Declared("knots", (self.knots,), held=True)]

    def formula(self, x: Node, own: Own, field: str) -> Node:
        knots = list(map(constant, self.knots)) if isinstance(self.knots, list) else own["knots"]
        values, last = own["values"], len(knots) - 2
        curve = values[0]
        for i, (left, right) in enumerate(pairwise(knots)):
            within = maximum(x, left) if i else x
            within = minimum(within, right) if i < last else within
            curve += (within - left) * ((values[i + 1] - values[i]) / (right - left))
        return curve


_AXIS = [Declared("centre", held=True), Declared("scale", held=True)]


def _standardised(x: Node, own: Own) -> Node:
    """A scale with no value counts as 1."""
    scale = own["scale"][0]
    return (x - own["centre"][0]) * (1 / where(scale, scale, 1))


class Polynomial(CurveSpec):
    """Σ coefficients[k] t^k, where t = (x - centre)/scale."""

    type: Literal["polynomial"]
    degree: Annotated[int, Field(ge=2, le=12), NOT_BOOLEAN] = 3

    def arrays(self) -> list[Declared]:
        return [Declared("coefficients", (self.degree + 1,)), *_AXIS]

    def formula(self, x: Node, own: Own, field: str) -> Node:
        t, curve = _standardised(x, own), ZERO
        for coefficient in reversed(own["coefficients"]):
            curve = curve * t + coefficient
        return curve


class GaussianProcess(CurveSpec):
    """A Matérn 5/2 process of standard deviation `amplitude` and length scale `length`, as a sum
    of sines on centre ± scale, whose `weights` are standard normal. For outputs, by `mcmc`."""

    type: Literal["gaussian_process"]
    basis: Annotated[int, Field(ge=4, le=64), NOT_BOOLEAN] = 24
    """The number of sines. The finest detail is about 1.5/basis of the range of the data."""

    def arrays(self) -> list[Declared]:
        shape = [Declared(name, lower=0.0, held=True) for name in ("amplitude", "length")]
        return [Declared("weights", (self.basis,)), *shape, *_AXIS]

    def spreads(self, own: Own) -> list[Node]:
        """Return each sine's factor: the root of the spectral density at its frequency, over the
        half-width of the interval."""
        length = own["length"][0] / own["scale"][0]
        peak = own["amplitude"][0] * (16 / (3 * math.sqrt(5)) * length) ** 0.5
        turns = [(k * math.pi / 2) ** 2 / 5 for k in range(1, self.basis + 1)]
        return [peak * (1 + turn * length**2) ** -1.5 for turn in turns]

    def formula(self, x: Node, own: Own, field: str) -> Node:
        angle = (clip(_standardised(x, own), -1, 1) + ONE) * (math.pi / 2)
        sines, twice = [ZERO, apply("sin", angle)], 2 * apply("cos", angle)
        for _ in range(self.basis - 1):
            sines.append(twice * sines[-1] - sines[-2])
        factors = [w * s for w, s in zip(own["weights"], self.spreads(own), strict=True)]
        return dot(factors, sines[1:])


class Expression(CurveSpec):
    """A formula in `x`, with the operators and functions of an `equations` model."""

    type: Literal["expression"]
    expression: Annotated[str, Field(max_length=MAX_LENGTH)]
    parameters: dict[Name, Number] = Field(default={}, max_length=MAX_KNOTS)
    """A first guess of each of the formula's parameters."""

    @model_validator(mode="after")
    def _named(self) -> Self:
        for name in self.parameters:
            if name in ("x", "pi") or not re.fullmatch(IDENTIFIER, name):
                raise ValueError(
                    f"{name!r} cannot name a parameter; use a letter, then letters, digits or _, "
                    "other than x and pi"
                )
        return self

    def arrays(self) -> list[Declared]:
        return [Declared(name) for name in self.parameters]

    def formula(self, x: Node, own: Own, field: str) -> Node:
        names = {name: nodes[0] for name, nodes in own.items()} | {"x": x}
        return parse(self.expression, names, f"{field}.expression")


class Linear(CurveSpec):
    """No nonlinearity. A `gain` is for one of several sensors on one hidden signal."""

    type: Literal["linear"] = "linear"
    gain: bool = False

    def arrays(self) -> list[Declared]:
        return [Declared("gain")] * self.gain

    def formula(self, x: Node, own: Own, field: str) -> Node:
        return x * own["gain"][0] if self.gain else x


Nonlinearity = Breakpoints | PiecewiseLinear | Polynomial | GaussianProcess | Expression | Linear
AnyNonlinearity = Annotated[Nonlinearity, Field(discriminator="type")]
