"""A linear system between static nonlinearities."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from core.data.records import Data
from core.errors import SpecError
from core.language.graph import depends, variable
from core.schema.base import NOT_BOOLEAN
from core.schema.methods import MethodSpec
from core.schema.models import graph_checks
from core.schema.models.base import ModelSpec
from core.schema.models.blocks import Blocks, Channel
from core.schema.models.nonlinearities import AnyNonlinearity, Breakpoints, GaussianProcess, Linear
from core.schema.models.registration import (
    ANALYSES,
    PARTICLE_MCMC,
    RESPONSES,
    WITH_STATES,
    Registration,
)
from core.schema.parameters import Declared
from core.schema.theta import Parameters

MAX_ORDER, MAX_CHANNELS = 20, 16
# Particle methods compile the information matrix, whose size is the square of the parameters'.
MAX_PARAMETERS, MAX_NOISY_PARAMETERS = 400, 100

ByChannel = (
    AnyNonlinearity | Annotated[list[AnyNonlinearity | None], Field(max_length=MAX_CHANNELS)]
)


class HammersteinWienerSpec(ModelSpec):
    """y = h(z) + noise, where z is a linear system's response to f(u) and to process noise."""

    type: Literal["hammerstein_wiener"]
    order: Annotated[int, Field(ge=1, le=MAX_ORDER), NOT_BOOLEAN] = 2
    """The number of poles of the linear block."""
    feedthrough: bool = False
    input_nonlinearity: ByChannel | None = None
    """One for all inputs, or a list by channel with null where there is none."""
    output_nonlinearity: ByChannel | None = None
    process_noise: bool | None = None
    """Whether noise enters before the output nonlinearity. By default only without inputs."""
    noise_order: Annotated[int, Field(ge=0, le=MAX_ORDER), NOT_BOOLEAN] | None = None
    """The zeros of the process noise's filter; by default as many as any such system can have."""
    shared_output: bool = False
    """Every output sees one scalar z."""
    offset: bool = True
    """Estimate the levels of the outputs and of the hidden signals."""
    initial_state: Literal["estimate", "zero"] = "estimate"
    """With process noise, an estimated state is random about the value that fits the inputs."""

    registrations: ClassVar[tuple[Registration, ...]] = (
        Registration(
            "hammerstein_wiener",
            "core.families.hammerstein_wiener.family:HammersteinWiener",
            methods=(*WITH_STATES, *ANALYSES, *RESPONSES),
            samplers=("metropolis", "nuts", *PARTICLE_MCMC),
            examples=(
                {
                    "type": "hammerstein_wiener",
                    "order": 1,
                    "input_nonlinearity": {"type": "saturation"},
                },
            ),
        ),
    )

    def own_channels(self) -> tuple[list[str], list[str]]:
        def names(stem: str, given: object) -> list[str]:
            count = len(given) if isinstance(given, list) else 1
            return [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]

        return names("u", self.input_nonlinearity), names("y", self.output_nonlinearity)

    def declare(self, data: Data) -> list[Declared]:
        if max(len(data.inputs), len(data.outputs)) > MAX_CHANNELS:
            cause = f"A Hammerstein-Wiener model takes at most {MAX_CHANNELS} inputs or outputs."
            raise SpecError("data", cause, "Use fewer channels.")
        if both := sorted(set(data.inputs) & set(data.outputs)):
            cause = f"{both[0]!r} names both an input and an output."
            raise SpecError("data.inputs", cause, "Give one of them another name with a map.")
        blocks = Blocks(self, data)
        if not data.inputs and blocks.lags < 0:
            cause = "With no input and no process noise, nothing drives the system."
            raise SpecError("model.process_noise", cause, "Name an input, or leave this out.")
        if self.noise_order is not None and not (
            0 <= blocks.lags <= self.order and len(blocks.hidden) == 1
        ):
            cause = "It needs process noise and one hidden signal, and can be at most `order`."
            raise SpecError("model.noise_order", cause, "Leave it out.")
        return blocks.declared

    def check(self, data: Data, parameters: Parameters, method: MethodSpec) -> None:
        blocks, kind = Blocks(self, data), getattr(method, "type", "")
        limit = MAX_PARAMETERS if blocks.lags < 0 else MAX_NOISY_PARAMETERS
        if method.estimates and (size := int(parameters.free.sum())) > limit:
            raise SpecError(
                "model",
                f"The model has {size} free parameters, and the limit is {limit}.",
                "Use a lower order, fewer knots, or a zero initial state for many experiments.",
            )
        if blocks.lags < 0 and kind == "em":
            cause = "Without process noise there is nothing latent for EM to average over."
            raise SpecError("method.type", cause, "Use 'pe', or set `process_noise`.")
        if not data.inputs and getattr(method, "focus", None) == "simulation":
            cause = "There is no input to simulate from."
            raise SpecError("method.focus", cause, "Use 'prediction', or the method 'em'.")
        for channel in blocks.inputs + blocks.outputs:
            _check_curve(blocks, channel, parameters, method)
        graph_checks.check(blocks.graph(), data, parameters, method)

    def memory(self, data: Data, parameters: Parameters, method: MethodSpec) -> int:
        states = len(Blocks(self, data).graph().states)
        own = graph_checks.memory(data.rows, states, data, parameters, method)
        return super().memory(data, parameters, method) + own


def _check_curve(
    blocks: Blocks, channel: Channel, parameters: Parameters, method: MethodSpec
) -> None:
    kind, name, field, x = channel.kind, channel.name, channel.field, variable("#x")
    if not depends([blocks.curve(channel, x)], [x]):
        raise SpecError(
            f"{field}.expression", "It does not depend on x.", "Write it in terms of x."
        )
    if isinstance(kind, GaussianProcess):
        remedy = "'piecewise_linear' or 'polynomial'"
        if channel in blocks.inputs:
            raise SpecError(field, "A Gaussian process is for outputs.", f"Use {remedy}.")
        if getattr(method, "type", "") in ("pe", "em"):
            cause = "A Gaussian process is a prior, which only 'mcmc' uses."
            raise SpecError("method.type", cause, f"Use 'mcmc', or make the curve {remedy}.")
    if isinstance(kind, Breakpoints):
        lower, upper = (parameters.index[f"{name}.{end}"] for end in ("lower", "upper"))
        if parameters.given[lower] > parameters.given[upper]:
            raise parameters.error(lower, f"is above {name}.upper.", "Swap them.")
    if (place := parameters.slices.get(f"{name}.knots")) and kind.type == "piecewise_linear":
        knots = parameters.given[place]
        unset = np.isnan(knots).all() and method.estimates
        if not unset and not (np.diff(knots) > 0).all():
            raise parameters.error(place.start, "must begin a rising list.", "Give every knot.")
    if method.estimates and channel in blocks.inputs and not isinstance(kind, Linear):
        u = blocks.data.u[:, channel.signal]
        if not ((u > u.min()) & (u < u.max())).any() and parameters.free[
            [i for array in channel.arrays for i in parameters.indices(array.name).flat]
        ].any():  # fmt: skip
            raise SpecError(
                field,
                f"{name!r} takes at most two values, through which any curve is a line.",
                "Leave its nonlinearity out, or record the input at more levels.",
            )
