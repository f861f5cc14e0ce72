"""Likelihood profiles."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN, Name
from core.schema.methods.base import MethodSpec, Positive
from core.schema.methods.em import EmSpec
from core.schema.methods.pe import PeSpec
from core.schema.theta import Parameters
from core.wording import suggest

# Each profile is a run of its own.
MOST_PROFILES = 256


class ProfileSpec(MethodSpec):
    """The likelihood along each of some parameters, with all others at their best, and the
    intervals that follow from it."""

    # It climbs to the optimum first, and its result is that of a fit with the profiles added.
    estimates: ClassVar[bool] = True

    type: Literal["profile"]
    parameters: Annotated[list[Name], Field(min_length=1, max_length=MOST_PROFILES)] | None = None
    """`A` stands for all its free entries. By default all but the levels and initial states."""
    level: Annotated[float, Field(ge=0.5, le=0.9999), NOT_BOOLEAN] = 0.95
    """That of the intervals."""
    max_seconds: Positive = 3600.0
    """The processor time of all profiles together."""

    def estimators(self, fitted: bool) -> tuple[PeSpec, EmSpec]:
        """A `fitted` model has had its search for other optima."""
        restarts, seconds = 0 if fitted else None, self.max_seconds
        return (
            PeSpec(type="pe", restarts=restarts, max_seconds=seconds),
            EmSpec(type="em", restarts=restarts, max_seconds=seconds),
        )

    def entries(self, parameters: Parameters) -> list[int]:
        """Return the places in θ to profile; raise SpecError for a name that has none."""
        if self.parameters is None:
            own = parameters.independent & ~parameters.nuisance
            return [*map(int, np.flatnonzero(own if own.any() else parameters.independent))]
        found = [entry for name in self.parameters for entry in _free_entries(name, parameters)]
        return list(dict.fromkeys(found))

    def check(self, data: Data, parameters: Parameters) -> None:
        count = len(self.entries(parameters))
        if not 0 < count <= MOST_PROFILES:
            cause = (
                f"There are {count} free entries to profile, and a job takes 1 to {MOST_PROFILES}."
            )
            raise SpecError("method.parameters", cause, "Name those that matter.")


def _free_entries(name: str, parameters: Parameters) -> list[int]:
    if name in parameters.declared:
        places = parameters.indices(name).ravel()
    elif (entry := parameters.index.get(name)) is not None:
        places = np.array([entry])
    else:
        known = dict.fromkeys([*parameters.declared, *parameters.names[:200]])
        cause = f"The model has no parameter {name!r}."
        raise SpecError("method.parameters", cause, suggest(name, known))
    if parameters.effects[places].any():
        cause = f"{name} is a random effect, which the likelihood integrates out."
        raise SpecError("method.parameters", cause, "Name the parameters of its prior.")
    if not parameters.free[places].any():
        cause = f"{name} is fixed, so it has no profile."
        raise SpecError("method.parameters", cause, "Free it, or leave it out.")
    return [*map(int, parameters.mirror[places[parameters.free[places]]])]
