"""Each channel is gain (1 + tau_zero s) e^(-dead_time s) / (1 + tau1 s)(1 + tau2 s)(1 + tau3 s).

An underdamped channel has 1 + 2 zeta s/omega + (s/omega)² for two of its lags, and one with an
integrator is divided by s.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, StrictBool

from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN, Name
from core.schema.methods import MethodSpec
from core.schema.models.continuous import (
    ABSENT,
    BY_NAME,
    PROCESS,
    Block,
    Choice,
    ContinuousSpec,
    Option,
    Start,
    SwitchByName,
    channels,
    for_some,
    place,
    registration,
)
from core.schema.models.registration import Registration
from core.schema.parameters import Declared
from core.schema.theta import Parameters

MOST_LAGS = 3
LAGS = ("tau1", "tau2", "tau3")
COEFFICIENTS = ("gain", *LAGS, "omega", "zeta", "tau_zero", "dead_time")

Lags = Annotated[int, Field(ge=0, le=MOST_LAGS), NOT_BOOLEAN] | Literal["auto"]
FlagByName = StrictBool | Annotated[dict[Name, StrictBool], BY_NAME]


class Shape(NamedTuple):
    """The structure of one channel."""

    lags: int
    underdamped: bool
    zero: bool
    integrator: bool
    dead_time: bool

    @property
    def real_lags(self) -> int:
        return self.lags - 2 * self.underdamped

    @property
    def states(self) -> int:
        return self.lags + self.integrator

    @property
    def coefficients(self) -> list[str]:
        names = ["gain", *LAGS[: self.real_lags], *("omega", "zeta") * self.underdamped]
        return names + ["tau_zero"] * self.zero + ["dead_time"] * self.dead_time


class ProcessSpec(ContinuousSpec):
    """A gain, lags and a dead time for each channel, in continuous time. A field of the plant may
    be a map by channel, as in `{"y,u": 2}`."""

    type: Literal["process"]
    lags: Lags | Annotated[dict[Name, Lags], BY_NAME] = "auto"
    """The number of poles, beside an integrator. Only with one may it be 0."""
    underdamped: SwitchByName | None = None
    """Two of the lags are a pair with `omega` and `zeta`. If left out, it is chosen with `lags`."""
    zero: SwitchByName | None = None
    """There is a factor 1 + tau_zero s. If left out, it is chosen with `lags`."""
    integrator: FlagByName = False
    dead_time: FlagByName = True
    initial_state: Start = "auto"
    """`steady`: the plant was at rest until the first row. `auto` is that if the data give
    `inputs_before`, and is otherwise chosen between it and `estimate`."""

    registrations: ClassVar[tuple[Registration, ...]] = (
        registration("process", "process:Process", {"type": "process"}),
    )

    def _options(self, label: str) -> dict[str, Sequence[Option]]:
        asked, integrator = self.asked("lags", label), self.asked("integrator", label)
        found: dict[str, Sequence[Option]] = {}
        for field, names in (("underdamped", ("omega", "zeta")), ("zero", ("tau_zero",))):
            found[field] = self.switch(field, label, *names)
            if self.asked(field, label) is None and asked != "auto":
                found[field] = found[field][:1]
        paired = 2 * bool(found["underdamped"][0])
        named = max((i for i, name in enumerate(LAGS, 1) if self.names(name, label)), default=0)
        least = min(max(paired + named, int(not integrator)), MOST_LAGS)
        if asked != "auto" and asked < max(paired, int(not integrator)):
            cause = "An underdamped pair is two lags." if paired else "The channel has no pole."
            remedy = "Give it 2 or 3." if paired else "Give it 1 to 3, or set `integrator`."
            raise SpecError("model.lags", cause, remedy)
        lags = range(least, MOST_LAGS + 1) if asked == "auto" else (asked,)
        if not paired and lags[-1] - 2 < named:
            found["underdamped"] = (False,)
        flags = {field: (self.asked(field, label),) for field in ("integrator", "dead_time")}
        return {"lags": lags, **found, **flags}

    def plant_options(self, data: Data) -> dict[Choice, Sequence[Option]]:
        return {
            (field, label): options
            for label in channels(data)
            for field, options in self._options(label).items()
        }

    def shapes(self, data: Data) -> dict[str, Shape]:
        """Return each channel's, with the simplest of what is left to a search."""
        firsts = {label: self._options(label).values() for label in channels(data)}
        return {label: Shape._make(o[0] for o in options) for label, options in firsts.items()}

    def plant_parameters(self, data: Data) -> list[Declared]:
        names, declared = {k: shape.coefficients for k, shape in self.shapes(data).items()}, []
        for name in COEFFICIENTS:
            labels = [label for label, own in names.items() if name in own]
            lower = -np.inf if name in ("gain", "tau_zero") else 0.0
            declared += for_some(name, labels, len(names), lower=lower, closed=name == "dead_time")
        return declared

    def blocks(self, data: Data, parameters: Parameters) -> list[Block]:
        found = []
        for k, (label, shape) in enumerate(self.shapes(data).items()):
            i, j = divmod(k, len(data.inputs))
            places = [place(parameters, name, label) for name in COEFFICIENTS]
            found.append(Block(PROCESS, shape.states, range(i, i + 1), range(j, j + 1), places))
        return found

    def plant_order(self, data: Data) -> int:
        return sum(shape.states for shape in self.shapes(data).values())

    def integrates(self, data: Data) -> bool:
        return any(self.asked("integrator", label) for label in channels(data))

    def allows(self, data: Data) -> bool:
        """With feedthrough, the rows cannot tell a zero from a fraction of the dead time."""
        return not any(
            one.zero and one.states == 1 and one.dead_time for one in self.shapes(data).values()
        )

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        super().check(data, parameters, method)
        for label in channels(data):
            lags = [at for name in LAGS if (at := place(parameters, name, label)) != ABSENT]
            for entry in (*lags, place(parameters, "omega", label)):
                if entry != ABSENT and parameters.given[entry] == 0:
                    raise parameters.error(entry, "is 0.", "Make it positive, or use fewer lags.")
            if method.estimates:
                _check_order(parameters, lags)


def _check_order(parameters: Parameters, lags: list[int]) -> None:
    least = np.where(parameters.free, parameters.lower, parameters.given)
    most = np.where(parameters.free, parameters.upper, parameters.given)
    for k, longer in enumerate(lags):
        for shorter in lags[k + 1 :]:
            if least[shorter] > most[longer]:
                cause = f"is held above {parameters.names[longer]}, and tau1 is the longest lag."
                raise parameters.error(shorter, cause, "Exchange the two.")
