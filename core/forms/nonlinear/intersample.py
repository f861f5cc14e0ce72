"""An input's values between rows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from core.arrays import Matrix, Vector
from core.language.model import Intersample

# The rows on each side that a sinc takes in, and the shape of its Kaiser window. A sine of up to
# 0.4 cycles a row comes out within 0.01% of its amplitude.
_REACH, _BETA = 16, 9.5
# The parabolas in a row that stand for such a signal's past.
_PARABOLAS = 8


def refined(signal: Vector, parts: int, kind: Intersample) -> Vector:
    """Return the signal at rows 0, 1/parts, 2/parts, ..., up to one row past its last.

    Beyond each end it is mirrored through its last value, which keeps level and slope.
    """
    reach = _REACH if kind == "band_limited" else 1
    gaps = np.arange(1 - reach, reach + 1)[:, None] - np.arange(parts) / parts
    if kind == "band_limited":
        taps = np.sinc(gaps) * np.i0(_BETA * np.sqrt(1 - (gaps / reach) ** 2))
        taps[:, 0] = gaps[:, 0] == 0
    else:
        taps = 1 - np.abs(gaps)
    longer = np.pad(signal, (reach - 1, reach + 1), "reflect", reflect_type="odd")
    fine: Vector = (sliding_window_view(longer, 2 * reach) @ (taps / taps.sum(axis=0))).ravel()
    return fine[: len(signal) * parts + 1]


def stretches(signal: Vector, times: Vector, before: float, kind: Intersample) -> Matrix:
    """Return what a `Lookup` gives for each stretch on which the signal is one polynomial.

    It is `before` until the first row, and keeps its last value after the last.
    """
    if kind == "band_limited" and len(times) > 1:
        halves = refined(signal, 2 * _PARABOLAS, kind)[: 2 * _PARABOLAS * (len(times) - 1) + 1]
        signal, times = halves[::2], np.linspace(0.0, times[-1], len(halves) // 2 + 1)
        bulges = 4 * halves[1::2] - 2 * (signal[:-1] + signal[1:])
    else:
        bulges = np.zeros(len(times) - 1)
    lengths = np.diff(times)
    rises = np.diff(signal) * (kind != "hold")
    # Of rows at one time only the last begins a stretch.
    kept = lengths > 0
    lengths, rises, bulges = lengths[kept], rises[kept], bulges[kept]
    begins = np.r_[0.0, times[:-1][kept], times[-1]]
    shapes = np.column_stack([signal[:-1][kept], (rises + bulges) / lengths, -bulges / lengths**2])
    shapes = np.vstack([[before, 0.0, 0.0], shapes, [signal[-1], 0.0, 0.0]])
    new = np.r_[True, (shapes[1:] != shapes[:-1]).any(axis=1) | shapes[1:, 1:].any(axis=1)]
    begins = begins[new]
    return np.column_stack([begins, np.append(begins[1:], np.inf), shapes[new]])
