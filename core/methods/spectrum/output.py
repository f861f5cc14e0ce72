"""One output's estimate: its delays are taken out, and its record decides the estimator."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Vector
from core.data.pieces import measured_pieces
from core.data.records import Data
from core.methods.spectrum.estimate import Estimate
from core.methods.spectrum.gaps import fillings
from core.methods.spectrum.lines import Lines, whole_periods
from core.methods.spectrum.look import EARLY_LAGS, Look, delayed
from core.methods.spectrum.predictor import Predictor, centred, from_rest, most_lags
from core.methods.spectrum.windows import Windows
from core.state import State

_MOST_LAGS = 150


@dataclass(frozen=True)
class Finding(State):
    """The `estimate` for inputs that were delayed by `delays`; why the predictor gave it, if it
    did; and the code and text of each message."""

    estimate: Estimate
    delays: Indices
    reason: str | None
    messages: tuple[tuple[str, str], ...]


def find(
    data: Data,
    angles: Vector,
    period: int | None,
    closed_loop: bool | None,
    rng: np.random.Generator,
) -> Finding:
    """`data` have one output. `period` is that of their inputs, if they have one."""
    data = measured_pieces(data)
    if period and min(map(len, data.experiments)) < 2 * period:
        period = None
    look = Look(data, period, closed_loop)
    reason = "from_rest" if look.is_event else "closed_loop" if look.is_in_loop else None
    delays = np.maximum(look.delays - EARLY_LAGS, 0) if reason else look.delays
    data = delayed(data, delays, look.is_event, period)
    data = data if look.is_event else centred(data)
    found = [_estimate(whole, angles, period, reason) for whole in fillings(data, rng)]
    messages = tuple((message.code, message.message) for message in look.messages())
    return Finding(Estimate.pooled(found, data.observations / data.rows), delays, reason, messages)


def _estimate(data: Data, angles: Vector, period: int | None, reason: str | None) -> Estimate:
    if reason is None:
        data = whole_periods(data, period) if period else data
        return Windows(Lines.of(data, period), angles).estimate()
    lags = most_lags(data, _MOST_LAGS)
    if reason == "from_rest":
        return Predictor(from_rest(data, lags), lags).estimate(angles)
    return Predictor(data, lags, direct=False).estimate(angles)
