"""An impulse response with no structure but a prior that it is smooth and dies out."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from core.arrays import Indices
from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN
from core.schema.methods import MethodSpec
from core.schema.methods.pe import PeSpec
from core.schema.models.base import Delay, ModelSpec, operating_point
from core.schema.models.registration import ANALYSES, RESPONSES, Registration
from core.schema.parameters import Declared
from core.schema.theta import Parameters

# The work of a fit grows with the cube of an output's taps, and `system` with the square of all.
MOST_TAPS, MOST_TAPS_OF_OUTPUT, MOST_STATES = 1000, 1500, 3000
MOST_CHANNELS, MOST_NOISE_LAGS = 64, 30
# About so many quantities are determined for each channel, whatever its taps.
_UNKNOWNS_EACH = 8

Taps = Annotated[int, Field(ge=1, le=MOST_TAPS), NOT_BOOLEAN]
NoiseLags = Annotated[int, Field(ge=0, le=MOST_NOISE_LAGS), NOT_BOOLEAN]


class ImpulseResponseSpec(ModelSpec):
    """y = offset + Σ g[k] (u[t - k] - input_offset) + e/D for each output, with the taps g
    regularised by a kernel. What is left out is chosen from the data, and the result's `model` has
    it."""

    type: Literal["impulse_response"]
    nk: Delay | Annotated[list[list[Delay]], Field(max_length=MOST_CHANNELS)] | None = None
    """The lag of the first tap: one for all, or by output and then by input."""
    taps: Taps | Annotated[list[list[Taps]], Field(max_length=MOST_CHANNELS)] | None = None
    """The number of taps, likewise."""
    noise_lags: NoiseLags | Annotated[list[NoiseLags], Field(max_length=MOST_CHANNELS)] | None = (
        None
    )
    """The degree of D: one for all, or by output."""

    registrations: ClassVar[tuple[Registration, ...]] = (
        Registration(
            "impulse_response",
            implementation="core.families.impulse_response:ImpulseResponse",
            methods=("pe", *ANALYSES, *(name for name in RESPONSES if name != "tune")),
            samplers=(),
            examples=({"type": "impulse_response"},),
            reasons={
                "tune": "A search over so many taps would take very long. Tune on a model of low "
                "order, and try its controller on this one with `margins`.",
                "mcmc": "Its bands are those of a posterior already.",
                **dict.fromkeys(("em", "filter", "smooth"), "It has no hidden states."),
            },
        ),
    )

    def sizes(self, data: Data) -> tuple[Indices, Indices, Indices]:
        """Return `nk` and `taps` as (ny, nu), and `noise_lags` as (ny,); the least if left out."""
        shape, found = (len(data.outputs), len(data.inputs)), []
        for name, own, least in (
            ("nk", shape, 0),
            ("taps", shape, 1),
            ("noise_lags", shape[:1], 0),
        ):
            value = getattr(self, name)
            if isinstance(value, list):
                rows = {len(row) for row in value if isinstance(row, list)}
                if (len(value), *rows) != own:
                    cause = f"The data have {shape[0]} outputs and {shape[1]} inputs."
                    raise SpecError(f"model.{name}", cause, f"Give one number, or {list(own)}.")
            found.append(np.full(own, least if value is None else value))
        return found[0], found[1], found[2]

    def declare(self, data: Data) -> list[Declared]:
        if not 0 < len(data.inputs) * len(data.outputs) <= MOST_CHANNELS:
            raise SpecError(
                "data.inputs",
                f"An impulse response needs an input, and at most {MOST_CHANNELS} pairs of an "
                f"input and an output; there are {len(data.inputs) * len(data.outputs)}.",
                "Name other columns, or use a `state_space` model.",
            )
        nk, taps, lags = self.sizes(data)
        states = int(((nk + taps).max(axis=0) - nk.min(axis=0)).sum())
        if states > MOST_STATES or taps.sum(axis=1).max() > MOST_TAPS_OF_OUTPUT:
            raise SpecError(
                "model.taps",
                f"The taps span {states:,} rows of the inputs, and an output has "
                f"{taps.sum(axis=1).max():,}; the limits are {MOST_STATES:,} and "
                f"{MOST_TAPS_OF_OUTPUT:,}.",
                "Use fewer, fit the outputs one at a time, or `resample` to a longer sample time.",
            )
        several = len(data.outputs) > 1
        channels = np.ndindex(nk.shape)
        g = tuple(
            f"{data.outputs[i]},{data.inputs[j]},{k}" if nk.size > 1 else str(k)
            for i, j in channels
            for k in range(nk[i, j], nk[i, j] + taps[i, j])
        )
        d = tuple(
            f"{name},{k}" if several else str(k)
            for name, count in zip(data.outputs, lags, strict=True)
            for k in range(1, count + 1)
        )
        shape, labels = ((len(data.outputs),), data.outputs) if several else ((), ())
        return [
            Declared("g", (len(g),), g),
            Declared("d", (len(d),), d),
            *operating_point(data),
            Declared("noise_variance", shape, labels, lower=0.0, optional=True),
        ]

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        if not isinstance(method, PeSpec):
            return
        if self.parameters:
            cause = "The kernel is the taps' prior, and they need no starting values."
            raise SpecError("model.parameters", cause, "Leave them out.")
        for name in ("loss", "focus", "starts"):
            if getattr(method, name) != PeSpec.model_fields[name].default:
                cause = "An impulse response is the mean of one Gaussian posterior."
                raise SpecError(f"method.{name}", cause, "Leave it out, or use another model.")
        longest, delay = max(map(len, data.experiments)), int(self.sizes(data)[0].max())
        if 2 * delay > longest:
            cause = f"A delay of {delay} rows is over half of the longest experiment."
            raise SpecError("model.nk", cause, "Use more rows, or a shorter delay.")
        for name, y in zip(data.outputs, data.y.T, strict=True):
            if (count := np.count_nonzero(~np.isnan(y))) < (needed := 20 + 10 * len(data.inputs)):
                cause = f"{name!r} has {count} values, and an impulse response needs {needed}."
                raise SpecError("data.rows", cause, "Use more rows, or a model of low order.")

    def unknowns(self, data: Data, parameters: Parameters) -> int:
        return len(data.outputs) * (2 + _UNKNOWNS_EACH * len(data.inputs))

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        taps = min(MOST_TAPS * len(data.inputs), MOST_TAPS_OF_OUTPUT, 2 * data.rows)
        return 2 * super().memory(data, parameters, method) + 8 * 24 * taps**2
