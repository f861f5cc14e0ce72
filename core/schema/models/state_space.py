"""x' = A x + F (u ⊗ x) + B u + w, y = C x + G (u ⊗ x) + D u + v, cov(w, v) = [[Q, S], [S', R]]."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from core.arrays import Vector
from core.data.records import Data, Experiment
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN
from core.schema.methods import MethodSpec
from core.schema.models import state_space_checks
from core.schema.models.base import (
    Delay,
    ModelSpec,
    names_start,
    operating_point,
    state_shape,
)
from core.schema.models.continuous import NOISE_FIELDS, SwitchByName
from core.schema.models.registration import (
    ANALYSES,
    RESPONSES,
    WITH_STATES,
    Registration,
)
from core.schema.models.state_space_freedom import has_free_basis, has_free_noise
from core.schema.models.state_space_start import InitialMoments, series_start, uses_likelihood
from core.schema.parameters import Declared, ParameterBlock
from core.schema.theta import Parameters

MAX_ORDER = 200


class StateSpaceSpec(ModelSpec):
    """A linear or bilinear model with any number of inputs and outputs."""

    type: Literal["state_space", "bilinear"]
    order: Annotated[int, Field(ge=1, le=MAX_ORDER), NOT_BOOLEAN] | Literal["auto"] | None = None
    """The number of states. If left out it is the size of A's value, or else searched for."""
    feedthrough: bool = False
    """Estimate D, which is otherwise held at its value or at zero."""
    nk: Delay | list[Delay] | None = None
    """The rows until each input first shows in the outputs: 1, or with `feedthrough` 0, unless it
    is given. An input with 0 has its column of D estimated. A delay costs no states."""
    offset: bool = True
    """Model deviations from the mean input and from an estimated output level."""
    initial_state: (
        Literal["auto", "estimate", "steady", "zero", "diffuse", "stationary"] | InitialMoments
    ) = "auto"
    """`steady`: the plant was at rest until the first row. `auto` is `stationary` or `diffuse` for
    a time series that allows it, `steady` if the data give `inputs_before`, or else `estimate`."""
    continuous: bool = False
    """A and B give the states' rates, the noise is at the outputs, and rows may be at any times."""
    coloured_noise: SwitchByName = "auto"
    """If `continuous`: the noise has a first-order disturbance in it. A map gives it by output."""
    integrate_noise: SwitchByName = "auto"
    """If `continuous`: the noise drifts. A map gives this by output."""
    stable: bool = True
    """A fit to frequency responses keeps every pole in the left half-plane."""

    @model_validator(mode="after")
    def _in_its_time(self) -> "StateSpaceSpec":
        from core.schema.models.state_space_continuous import ContinuousStateSpaceSpec

        if not self.continuous:
            for field in (field for field in NOISE_FIELDS if getattr(self, field) != "auto"):
                raise ValueError(f"{field} needs a continuous model; here Q, R and S are the noise")
            return self
        if self.type == "bilinear":
            raise ValueError("a bilinear model is not continuous; write it as equations")
        if self.initial_state not in ("auto", "estimate", "steady", "zero"):
            raise ValueError("a continuous model's initial_state is auto, estimate, steady or zero")
        return ContinuousStateSpaceSpec.model_construct(self.model_fields_set, **dict(self))

    registrations: ClassVar[tuple[Registration, ...]] = (
        Registration(
            "state_space",
            "core.families.state_space.family:StateSpace",
            methods=(*WITH_STATES, *ANALYSES, *RESPONSES),
            samplers=("metropolis", "nuts", "gibbs"),
            examples=(
                {"type": "state_space", "order": 1},
                {"type": "state_space", "order": 1, "initial_state": "stationary"},
            ),
        ),
        Registration(
            "bilinear",
            "core.families.state_space.family:StateSpace",
            methods=(*WITH_STATES, *ANALYSES),
            samplers=("metropolis", "nuts", "gibbs"),
            examples=({"type": "bilinear", "order": 1},),
            reasons=dict.fromkeys(RESPONSES, "Its response depends on the input."),
        ),
    )

    @property
    def family(self) -> Registration:
        return next(family for family in self.registrations if family.name == self.type)

    @property
    def has_free_linear_start(self) -> bool:
        return self.fits_start and not names_start(self.parameters)

    @property
    def fits_start(self) -> bool:
        return self.initial_state in ("auto", "estimate")

    def settled(self, data: Data, method: MethodSpec, changes: ParameterBlock | None) -> Self:
        start, fitted = self.initial_state, changes is not None
        if start == "steady" and fitted and not method.estimates:
            return self.model_copy(update={"initial_state": "estimate"})
        levelled = self.offset and not any("input_offset" in name for name in self.parameters)
        if levelled and self.is_told_of_rest(data, method, changes):
            return self.model_copy(update={"initial_state": "steady"})
        if data.inputs or start != ("stationary" if fitted else "auto"):
            return self
        if names_start(self.parameters, changes) or not uses_likelihood(method):
            start = "estimate"
        elif not fitted:
            start = series_start(self, data, method)
        return self.model_copy(update={"initial_state": start})

    @property
    def states(self) -> int | None:
        """The order, unless it is searched for."""
        if self.order is None and (shape := self._shape("A")):
            return min(shape[0], MAX_ORDER)
        return self.order if isinstance(self.order, int) else None

    def _shape(self, name: str) -> tuple[int, ...]:
        value = self.parameters[name].value if name in self.parameters else None
        if not isinstance(value, list) or not value:
            return ()
        return (len(value), len(value[0])) if isinstance(value[0], list) else (len(value),)

    def searches(self, data: Data) -> bool:
        return self.states is None

    def own_channels(self) -> tuple[list[str], list[str]]:
        def names(stem: str, matrix: str, axis: int) -> list[str]:
            shape = self._shape(matrix)
            count = shape[axis] if len(shape) == 2 else 1
            return [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]

        return names("u", "B", 1), names("y", "C", 0)

    def lags(self, inputs: int) -> list[int]:
        nk = int(not self.feedthrough) if self.nk is None else self.nk
        lags = nk if isinstance(nk, list) else [nk] * inputs
        if len(lags) != inputs:
            raise SpecError(
                "model.nk",
                f"It lists {len(lags)} delays for {inputs} inputs.",
                "Give one delay for each input, or one number for all.",
            )
        return lags

    def direct(self, inputs: int) -> list[bool]:
        """Return for each input whether its column of D is estimated."""
        return [self.feedthrough or nk == 0 for nk in self.lags(inputs)]

    def delays(self, inputs: int) -> tuple[int, ...]:
        """Return the rows by which each input is delayed. The way through B takes one more."""
        pairs = zip(self.lags(inputs), self.direct(inputs), strict=True)
        return tuple(nk if direct else nk - 1 for nk, direct in pairs)

    def undelayed(self, data: Data) -> tuple[Self, tuple[int, ...]]:
        lags = [int(not direct) for direct in self.direct(len(data.inputs))]
        return self.model_copy(update={"nk": lags}), self.delays(len(data.inputs))

    def inputs_before(
        self, experiment: Experiment, data: Data, parameters: Parameters, method: MethodSpec
    ) -> Vector | None:
        if self.initial_state == "steady":
            return experiment.inputs_at_rest
        if not self.knows_start(parameters, method):
            return experiment.before
        if not self.offset:
            return np.zeros(len(data.inputs))
        given = parameters.given[parameters.slices["input_offset"]]
        return np.where(np.isnan(given), data.input_moments[0] * method.estimates, given)

    def knows_start(self, parameters: Parameters, method: MethodSpec) -> bool:
        start, estimated = self.initial_state, method.estimates or parameters.inherited.any()
        if isinstance(start, InitialMoments):
            return not (estimated and np.any(start.covariance))
        if not self.fits_start:
            return start == "zero"
        stated = ~parameters.free if estimated else ~np.isnan(parameters.given)
        return bool(stated[parameters.slices["x0"]].all())

    def plant_matrices(self, data: Data) -> list[Declared]:
        n, m, p = self.states or 1, len(data.inputs), len(data.outputs)
        declared = [Declared("A", (n, n)), Declared("B", (n, m)), Declared("C", (p, n))]
        held = tuple(j for j, direct in enumerate(self.direct(m)) if not direct)
        return [*declared, Declared("D", (p, m), held_columns=held, optional=True)]

    def declare(self, data: Data) -> list[Declared]:
        n, m, p = self.states or 1, len(data.inputs), len(data.outputs)
        declared = self.plant_matrices(data)
        if self.type == "bilinear":
            if not m:
                raise SpecError(
                    "data.inputs",
                    "A bilinear model multiplies states by inputs, and the data name no input.",
                    "Name the input columns, or use a state_space model.",
                )
            declared += [Declared("F", (n, m * n)), Declared("G", (p, m * n), optional=True)]
        declared += [
            Declared("Q", (n, n), covariance=True, optional=True),
            Declared("R", (p, p), covariance=True, optional=True),
            Declared("S", (n, p), optional=True),
        ]
        if self.offset:
            declared += operating_point(data)
        if self.fits_start:
            declared.append(Declared("x0", state_shape(data, n), nuisance=True))
        elif self.initial_state == "steady" and len(data.experiments) > 1:
            # The first rests at the operating point. An integrator leaves the others any level.
            declared.append(Declared("x0", state_shape(data, n), nuisance=True, zeros=n))
        return declared

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        state_space_checks.check(self, data, parameters, method)

    def unknowns(self, data: Data, parameters: Parameters) -> int:
        n, count = self.states or 1, int(parameters.independent.sum())
        count -= n * n if has_free_basis(parameters) else 0
        return count - (n * (n + 1) // 2 if has_free_noise(parameters) else 0)

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        size = (self.states or 10) + len(data.outputs)
        # The filter keeps a covariance for each row until it settles, which gaps prevent.
        gaps = int(np.isnan(data.y).any(axis=1).sum())
        kept = data.rows if self.type == "bilinear" else min(data.rows, 2000 + 200 * gaps)
        copies = 6 if self.type == "bilinear" else 3
        chart = 6 * self.unknowns(data, parameters) * parameters.size * method.estimates
        own = 12 * data.rows * size + copies * kept * size**2 + chart
        return 8 * (own + 12 * data.rows * len(data.inputs))
