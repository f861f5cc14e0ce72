"""Each channel is (b0 + b1 s + ...) e^(-dead_time s) / (a0 + a1 s + ... + sⁿ)."""

import re
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN, Name
from core.schema.methods import MethodSpec
from core.schema.models.continuous import (
    BY_NAME,
    TRANSFER_FUNCTION,
    Block,
    Choice,
    ContinuousSpec,
    Option,
    Start,
    Switch,
    channels,
    for_some,
    place,
    registration,
)
from core.schema.models.process import FlagByName
from core.schema.models.registration import Registration
from core.schema.parameters import Declared, ParameterBlock
from core.schema.theta import Parameters, require_size

MAX_ORDER = 200
# A search tries up to so many poles.
MOST_SEARCHED = 10

Poles = Annotated[int, Field(ge=1, le=MAX_ORDER), NOT_BOOLEAN] | Literal["auto"]
Zeros = Annotated[int, Field(ge=0, le=MAX_ORDER), NOT_BOOLEAN] | Literal["auto"]


class TransferFunctionSpec(ContinuousSpec):
    """A ratio of polynomials in s for each channel. A field of the plant may be a map by channel,
    as in `{"y,u": 2}`."""

    type: Literal["transfer_function"]
    poles: Poles | Annotated[dict[Name, Poles], BY_NAME] = "auto"
    zeros: Zeros | Annotated[dict[Name, Zeros], BY_NAME] = "auto"
    """At most as many as the poles."""
    dead_time: FlagByName = False
    partial_fractions: Switch = "auto"
    """Each channel is a sum of terms (b0 + b1 s)/(a0 + a1 s + s²), numbered from 0, of which the
    last has any odd pole and any direct path. A fit to frequency responses takes this form where
    the order or the frequencies are too high for the coefficients of one denominator."""
    initial_state: Start = "auto"
    """`steady`: the plant was at rest until the first row. `auto` is that if the data give
    `inputs_before`, and is otherwise chosen between it and `estimate`."""

    registrations: ClassVar[tuple[Registration, ...]] = (
        registration(
            "transfer_function",
            "transfer_function:TransferFunction",
            {"type": "transfer_function", "poles": 1, "zeros": 0},
        ),
    )

    def _highest_named(self, letter: str, label: str) -> int:
        """Return the highest power whose coefficient the user has named, or -1."""
        stems = {name.partition("[")[0] for name in self.parameters}
        own = (stem for stem in stems if re.fullmatch(rf"{letter}[0-9]{{1,3}}", stem))
        highest = max((int(stem[1:]) for stem in own if self.names(stem, label)), default=-1)
        return min(highest, MAX_ORDER - 1)

    def _options(self, label: str) -> dict[str, Sequence[int]]:
        poles, zeros = self.asked("poles", label), self.asked("zeros", label)
        fewest = max(self._highest_named("b", label), 0) if zeros == "auto" else zeros
        least = max(self._highest_named("a", label) + 1, fewest, 1)
        if poles != "auto" and zeros != "auto" and zeros > poles:
            cause = f"With {zeros} zeros and {poles} poles the model is not proper."
            raise SpecError("model.zeros", cause, "Give at most as many zeros as poles.")
        counts = range(least, max(least, MOST_SEARCHED) + 1) if poles == "auto" else (poles,)
        return {
            "poles": counts,
            "zeros": range(min(fewest, counts[0]), counts[-1] + 1) if zeros == "auto" else (zeros,),
            "dead_time": (self.asked("dead_time", label),),
        }

    def plant_options(self, data: Data) -> dict[Choice, Sequence[Option]]:
        return {
            (field, label): options
            for label in channels(data)
            for field, options in self._options(label).items()
        }

    def orders(self, data: Data) -> dict[str, tuple[int, int]]:
        """Return each channel's poles and zeros, with the fewest that a search tries."""
        options = {label: self._options(label) for label in channels(data)}
        return {label: (own["poles"][0], own["zeros"][0]) for label, own in options.items()}

    def terms(self, data: Data) -> dict[str, dict[str, tuple[int, int]]]:
        """Return for each channel the poles and zeros of the terms that it sums, by their names."""
        orders = self.orders(data)
        require_size(sum(map(sum, orders.values())))
        if self.partial_fractions is not True:
            return {label: {label: own} for label, own in orders.items()}
        found = {}
        for label, (poles, zeros) in orders.items():
            if zeros < poles - 1 and self.asked("zeros", label) != "auto":
                cause = f"As partial fractions, {poles} poles have at least {poles - 1} zeros."
                raise SpecError("model.zeros", cause, "Give more, or leave `zeros` out.")
            last, stem = 2 - poles % 2, f"{label}," * (len(orders) > 1)
            each = [(2, 1)] * ((poles - 1) // 2) + [(last, last - (zeros < poles))]
            found[label] = {f"{stem}{k}": own for k, own in enumerate(each)}
        return found

    def plant_parameters(self, data: Data) -> list[Declared]:
        by_channel, declared = self.terms(data), []
        terms = {name: own for each in by_channel.values() for name, own in each.items()}
        for power in range(1 + max(zeros for _, zeros in terms.values())):
            labels = [label for label, (_, zeros) in terms.items() if power <= zeros]
            declared += for_some(f"b{power}", labels, len(terms))
        for power in range(max(poles for poles, _ in terms.values())):
            labels = [label for label, (poles, _) in terms.items() if power < poles]
            declared += for_some(f"a{power}", labels, len(terms))
        labels = [label for label in by_channel if self.asked("dead_time", label)]
        return declared + for_some("dead_time", labels, len(by_channel), lower=0.0, closed=True)

    def blocks(self, data: Data, parameters: Parameters) -> list[Block]:
        found = []
        for channel, (label, terms) in enumerate(self.terms(data).items()):
            i, j = divmod(channel, len(data.inputs))
            for term, (n, _) in terms.items():
                names = [*(f"b{k}" for k in range(n + 1)), *(f"a{k}" for k in range(n))]
                places = [place(parameters, name, term) for name in names]
                places.append(place(parameters, "dead_time", label))
                found.append(Block(TRANSFER_FUNCTION, n, range(i, i + 1), range(j, j + 1), places))
        return found

    def settled(self, data: Data, method: MethodSpec, changes: ParameterBlock | None) -> Self:
        if self.partial_fractions is True and method.estimates and data.rows:
            raise SpecError(
                "model.partial_fractions",
                "Partial fractions are fitted to frequency responses only.",
                "Fit a transfer_function of fewer poles, or a continuous state_space.",
            )
        return super().settled(data, method, changes)

    def plant_order(self, data: Data) -> int:
        return sum(poles for poles, _ in self.orders(data).values())

    def integrates(self, data: Data) -> bool:
        lowest = (spec for name, spec in self.parameters.items() if name.partition("[")[0] == "a0")
        return any(spec.fixed is True and spec.value == 0 for spec in lowest)

    def allows(self, data: Data) -> bool:
        """With feedthrough, the rows cannot tell a zero from a fraction of the dead time."""
        return not any(
            poles == zeros and self.asked("dead_time", label)
            for label, (poles, zeros) in self.orders(data).items()
        )
