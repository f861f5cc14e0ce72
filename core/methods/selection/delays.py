"""The scan of delays as a search uses it, and the price of a delay that was searched for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.methods.selection.polynomials import Channel
from core.numerics import delay_scan
from core.numerics.delay_scan import DRIFTING, LONGEST_SHARE, WHITE, Filter, Lag

__all__ = ["DRIFTING", "LONGEST_SHARE", "WHITE", "Peak", "delay_price", "scan", "scan_jointly"]


def delay_price(nk: int) -> float:
    """Return -2 log of a prior on the delay that is even in its logarithm, less a constant."""
    return 2 * float(np.log(max(nk, 1)))


class Peak(NamedTuple):
    """A first-order channel, and by how much it lowers the deviance."""

    channel: Channel
    gain: float


def _channel(lag: Lag) -> Channel:
    return Channel(np.array([lag.b]), np.array([-lag.pole]), lag.nk)


def scan(inputs: Sequence[Vector], outputs: Sequence[Vector], whitening: Filter) -> Peak:
    lag = delay_scan.scan(inputs, outputs, whitening)
    return Peak(_channel(lag), lag.gain)


def scan_jointly(
    inputs: Sequence[Matrix], outputs: Sequence[Vector], whitening: Filter
) -> tuple[Channel, ...]:
    return tuple(map(_channel, delay_scan.scan_jointly(inputs, outputs, whitening)))
