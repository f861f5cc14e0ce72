"""The DFTs of one output and its inputs, and the period of those inputs if they have one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.delays import from_row
from core.data.records import Data
from core.systems.plants import Complex

# Inputs repeat if their squared change over a period is under this share of two periods' energy,
# having been over the second share at some shorter lag.
_REPEATED, _UNLIKE = 0.01, 0.5
# A harmonic is excited if it has so many times the power of the lines between the harmonics, and
# this share of the mean power of all.
_ABOVE_NOISE, _ABOVE_ROUNDING = 20.0, 1e-10


@dataclass(frozen=True)
class Lines:
    """The lines between 0 and π of all experiments, sorted by their `angles` in radians a row.

    `U` is (inputs, lines), and white noise has its variance at each line. `tapered` is `U` without
    leakage, to judge the inputs' power by. Periodic inputs are zero but at the `excited` lines.
    """

    angles: Vector
    experiments: Indices
    U: Complex
    Y: Complex
    tapered: Complex
    excited: Mask | None = None

    @classmethod
    def of(cls, data: Data, period: int | None = None) -> Self:
        parts = []
        for number, e in enumerate(data.experiments):
            rows, bins = len(e), np.arange(1, (len(e) + 1) // 2)
            signals = np.vstack([e.u.T, e.y.T])
            signals -= signals[:, :1]
            signals -= signals.mean(axis=1, keepdims=True)
            dft = rfft(signals, norm="ortho")
            U, Y = dft[:-1, bins], dft[-1, bins]
            if period:
                U = tapered = U * _excited(U, bins * period % rows == 0)
            else:
                # Hann's window, as a convolution of the lines.
                above = dft[:-1, np.minimum(bins + 1, rows // 2)]
                tapered = (2 * U - dft[:-1, bins - 1] - above) / np.sqrt(6)
            parts.append((2 * np.pi * bins / rows, np.full(len(bins), number), U, Y, tapered))
        joined = [np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)]
        order = np.argsort(joined[0], kind="stable")
        angles, experiments, U, Y, tapered = (np.take(part, order, axis=-1) for part in joined)
        return cls(
            angles, experiments, U, Y, tapered, np.asarray(U.any(axis=0)) if period else None
        )


def _excited(U: Complex, harmonic: Mask) -> Mask:
    power = np.abs(U) ** 2
    floor = _ABOVE_NOISE * power[:, ~harmonic].mean(axis=1) + _ABOVE_ROUNDING * power.mean(axis=1)
    return np.asarray(harmonic & (power > floor[:, None]))


def period_of(data: Data) -> int | None:
    """Return the rows after which every input repeats, if each experiment holds that twice.

    It is the first dip of the squared difference function (de Cheveigné and Kawahara, 2002) that
    is about as deep as any.
    """
    most = min(map(len, data.experiments)) // 2
    changes = [_changes(e.u, most) for e in data.experiments]
    if not (found := np.concatenate(changes)).size:
        return None
    worst = found.max(axis=0)
    worst[~np.logical_or.accumulate(worst > _UNLIKE)] = np.inf
    if not worst.min() < _REPEATED:
        return None
    period = int(np.argmax(worst <= 2 * max(worst.min(), 0.0) + 1e-12))
    # An input that only alternates has no line below the Nyquist frequency.
    return period if period > 2 else None


def _changes(u: Matrix, most: int) -> Matrix:
    """Return Σ (u[t] - u[t - lag])² / Σ (u[t]² + u[t - lag]²) of each input that moves."""
    z = (u - u.mean(axis=0)).T[np.ptp(u, axis=0) > 0]
    size, lags = next_fast_len(len(u) + most, real=True), np.arange(most + 1)
    products = irfft(np.abs(rfft(z, size)) ** 2, size)[:, : most + 1]
    sums = np.pad(np.cumsum(z * z, axis=1), ((0, 0), (1, 0)))
    return np.asarray(1 - 2 * products / (sums[:, len(u) - lags] + sums[:, -1:] - sums[:, lags]))


def whole_periods(data: Data, period: int) -> Data:
    """Drop the odd rows from the start of each experiment, where its transient lies."""
    return replace(data, experiments=tuple(from_row(e, len(e) % period) for e in data.experiments))
