"""A job's progress from that of its runs."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from core.schema.progress import Progress


def combine(before: Progress, lead: Progress, branches: Sequence[Progress], slots: int) -> Progress:
    """Return the branches' mean progress, with the lead's figures where they have none.

    Phase, iteration and draws are those of the slowest branch. `slots` share what is left to do.
    """

    def known(name: str) -> list[Any]:
        return [value for branch in branches if (value := getattr(branch, name)) is not None]

    figures = lead.model_dump()
    if branches:
        figures |= min(branches, key=lambda branch: branch.fraction).model_dump(exclude_none=True)
        figures["fraction"] = fmean(known("fraction"))
        if left := known("eta_seconds"):
            figures["eta_seconds"] = max(fmean(left) * len(branches) / slots, *left)
        if rates := known("acceptance"):
            figures["acceptance"] = fmean(rates)
        if likelihoods := known("log_likelihood"):
            figures["log_likelihood"] = max(likelihoods)
    # Under a stopping rule the end can recede, but only word from every branch shows that it has.
    if not (branches and all(known("fraction"))):
        figures["fraction"] = max(before.fraction, figures["fraction"])
    figures["fraction"] = min(figures["fraction"], 0.99)
    return Progress.model_validate(figures)
