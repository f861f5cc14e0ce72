"""Warnings about channels and parameters as such."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Mask, Vector
from core.data.records import Data
from core.numerics.signals import semidefinite_factor, solve_normal
from core.schema.results import Message
from core.schema.theta import Parameters
from core.wording import listed


def about_channels(data: Data) -> Iterator[Message]:
    """Constant outputs, and channels that others determine. A constant input may be a dose."""
    data = data.with_rest()
    kinds = (
        ("input", data.inputs, data.u, data.input_moments, 1e-6),
        ("output", data.outputs, data.y, data.output_moments, 1e-10),
    )
    for kind, names, signals, (mean, scale), floor in kinds:
        z = (signals - mean) / scale
        if (missing := np.isnan(z).any(axis=1)).any():
            enough = np.count_nonzero(~missing) > 2 * len(names)
            z, floor = (z[~missing], floor) if enough else (np.nan_to_num(z), floor)
        gram = z.T @ z
        pivots = semidefinite_factor(gram, floor).diagonal()
        constant = [names[i] for i in np.flatnonzero(gram.diagonal() == 0)]
        if constant and kind == "output":
            yield Message(
                code="constant_channel",
                message=f"The {kind} {listed(constant)} never changes, so it tells nothing of the "
                "dynamics. Check the channel, or leave it out.",
            )
        for i in np.flatnonzero((pivots == 0) & (gram.diagonal() > 0)):
            weights = solve_normal(gram[:i, :i].copy(), gram[i, :i].copy(), floor)
            others = [names[j] for j in np.flatnonzero(np.abs(weights) > 1e-3)]
            yield Message(
                code="collinear_channels",
                message=f"The {kind} {names[i]!r} is collinear with {listed(others)}, so the data "
                "cannot tell them apart. Leave one out, or vary them independently.",
            )


def about_parameters(
    parameters: Parameters, theta: Vector, std: Vector, undetermined: Mask
) -> Iterator[Message]:
    """Estimates on a bound, and entries that the data do not determine."""
    near = 1e-6 * np.nan_to_num(std)
    bound = (theta - parameters.lower <= near) | (parameters.upper - theta <= near)
    for array in (array for array in parameters.declared.values() if array.closed):
        own = parameters.slices[array.name]
        bound[own] &= np.minimum(theta[own] - array.lower, array.upper - theta[own]) > near[own]
    if parameters.walls is not None:
        bound |= parameters.walls.touching(theta, near)
    if names := [parameters.names[i] for i in np.flatnonzero(bound & parameters.independent)]:
        yield Message(
            code="on_bound",
            message=f"The estimate of {listed(names)} lies on a bound, where its interval is only "
            "a rough guide. Widen the bound, or fix the parameter there.",
        )
    blind = undetermined & parameters.independent & ~parameters.nuisance
    if names := [parameters.names[i] for i in np.flatnonzero(blind)]:
        yield Message(
            code="not_identifiable",
            message=f"The data do not determine {listed(names)}: other values fit as well. Fix "
            "some of them, lower the order, or use richer inputs.",
        )
