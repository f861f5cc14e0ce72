"""Summaries of named functions of θ, over draws or by the delta method."""

from collections.abc import Callable, Sequence

import numpy as np

from core.arrays import Array, Matrix
from core.schema.results import Message, Summary
from core.uncertainty.propagation import Uncertainty
from core.uncertainty.summaries import summarise


def summaries(
    names: Sequence[str],
    uncertainty: Uncertainty,
    function: Callable[[Matrix], Matrix],
    sample: Callable[[], Array],
) -> tuple[dict[str, Summary], list[Message]]:
    """`function` maps rows of θ to rows of values, NaN where one does not exist, and `sample`
    gives it over the draws. A quantity that most draws lack has the value null."""
    if uncertainty.kind != "draws":
        return uncertainty.bounds(function).summaries(names), []
    found, warnings = {}, []
    for name, values in zip(names, np.moveaxis(sample(), -1, 0), strict=True):
        share = np.isfinite(values).mean()
        absent = Summary(value=None, std=None, interval=None)
        found[name] = absent if share < 0.5 else summarise(np.ascontiguousarray(values))
        if 0 < share < 1:
            message = f"{name} exists in only {100 * share:.6g}% of the draws"
            message += "." if share < 0.5 else ", and its summary is over those."
            warnings.append(Message(code="not_in_every_draw", message=message))
    return found, warnings
