"""Inputs that follow from each other.

Bands show it if one is a multiple of others. But if it is a delayed or filtered copy, a fit that is
smooth in frequency would seem to tell them apart, when nothing in the data does.
"""

from collections.abc import Iterator

import numpy as np

from core.arrays import Matrix
from core.data.records import Data
from core.methods.spectrum.predictor import most_lags
from core.reports.evidence import Lagged
from core.schema.results import Message

# An input follows from the others if they leave less than this share of its variance.
_OWN_SHARE = 0.02
_LAGS = 30


def _own_shares(data: Data, lags: int) -> Matrix:
    """Return the share of each input that the others leave: in its own row, and with their past."""
    count = len(data.inputs)
    lagged, shares = Lagged(list(data.u.T), data.spans, lags), np.ones((2, count))
    for j in np.flatnonzero(np.ptp(data.u, axis=0)).tolist():
        others = [k for k in range(count) if k != j]
        past = [place for k in others for place in lagged.past(k, 0)]
        shares[:, j] = np.array([lagged.left(j, others), lagged.left(j, past)]) / lagged.left(j, [])
    return shares


def are_alike(data: Data) -> bool:
    """Whether an input is nearly a sum of the others, as it would not be after unequal delays."""
    return len(data.inputs) > 1 and bool(_own_shares(data, 0).min() < _OWN_SHARE)


def about_copies(data: Data) -> Iterator[Message]:
    if len(data.inputs) < 2:
        return
    lags = most_lags(data, _LAGS)
    at_once, with_past = _own_shares(data.with_rest(lags + 1), lags)
    for j in np.flatnonzero(with_past < np.minimum(_OWN_SHARE, at_once / 2)):
        yield Message(
            code="collinear_inputs",
            message=f"The input {data.inputs[j]!r} follows from the past of the others, so the "
            "data cannot tell their responses apart. Vary them independently, or leave it out.",
        )
