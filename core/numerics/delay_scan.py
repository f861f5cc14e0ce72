"""A scan of every delay at once.

For each of a bank of first-order lags, the response x of the lag to the input is correlated with
the output at all shifts, by FFT, after both have passed through a filter that whitens the noise.
The squared correlation at a shift is the share of the output that gain × lag × delay explains, so
its peak is the least-squares model of that kind: a generalised cross-correlation (Knapp and Carter,
1976).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.signal import lfilter

from core.arrays import Matrix, Vector
from core.numerics.compiled import kernel

# Time constants rise by this factor from one row. Midway between two, a lag loses 6% of its energy.
_RATIO = 2.7
# A delay is at most this share of the longest experiment, so that the response is seen.
LONGEST_SHARE = 0.6
# Lags are transformed together while they have so many values.
_AT_ONCE = 2**16
# Smaller values count as zero, since subnormal numbers are slow.
_NEGLIGIBLE = 1e-140

Filter = tuple[Vector, Vector]
WHITE: Filter = np.ones(1), np.ones(1)
DRIFTING: Filter = np.array([1.0, -1.0]), np.ones(1)


class Lag(NamedTuple):
    """b q^-nk / (1 - pole q⁻¹), and by how much it lowers the deviance."""

    b: float
    pole: float
    nk: int
    gain: float

    def response(self, u: Vector) -> Vector:
        y = np.zeros(len(u))
        if self.nk < len(u):
            y[self.nk :] = lfilter([self.b], [1, -self.pole], u[: -self.nk])
        return y


def _filtered(whitening: Filter, signal: Vector) -> Vector:
    return np.array(signal if whitening is WHITE else lfilter(*whitening, signal))


@kernel
def _lagged(u: Vector, poles: Vector) -> Matrix:
    """Return the response of each lag of unit gain, with no delay."""
    x = np.empty((len(poles), len(u)))
    for t in range(len(u)):
        for i in range(len(poles)):
            value = (1 - poles[i]) * u[t] + (poles[i] * x[i, t - 1] if t else 0.0)
            x[i, t] = value if abs(value) > _NEGLIGIBLE else 0.0
    return x


@kernel
def _add_energies(x: Matrix, energies: Matrix, shifts: int) -> None:
    """Add the sums of squares about the mean. Shifted by k, a response loses its last k rows."""
    rows = x.shape[1]
    for i in range(len(x)):
        total, squares = 0.0, 0.0
        for t in range(rows - 1):
            total, squares = total + x[i, t], squares + x[i, t] ** 2
            if rows - 1 - t <= shifts:
                energies[i, rows - 2 - t] += squares - total**2 / rows


def scan(inputs: Sequence[Vector], outputs: Sequence[Vector], whitening: Filter) -> Lag:
    """Return the best lag with a delay of at least a row. Signals are given by experiment, with
    no gaps, and each input as a deviation from its value at rest."""
    longest = max(map(len, inputs))
    shifts = np.arange(1, max(int(LONGEST_SHARE * longest), 1) + 1)
    constants = _RATIO ** np.arange(int(np.log(longest) / np.log(_RATIO)) + 1)
    poles = np.r_[0.0, np.exp(-1 / constants)]
    products, energies = np.zeros((2, len(poles), len(shifts)))
    total, rows = 0.0, 0
    for u, y in zip(inputs, outputs, strict=True):
        target = _filtered(whitening, y - y[0])
        target -= target.mean()
        driven, count = _filtered(whitening, u), min(len(shifts), len(u) - 1)
        size = next_fast_len(len(u) + count, real=True)
        spectrum = rfft(target, size)
        for first in range(0, len(poles), each := max(_AT_ONCE // size, 1)):
            some = slice(first, first + each)
            x = _lagged(driven, poles[some])
            products[some, :count] += irfft(spectrum * rfft(x, size).conj(), size)[:, 1 : count + 1]
            _add_energies(x, energies[some], count)
        total, rows = total + float(target @ target), rows + len(u)
    seen = energies > 1e-9 * energies.max(axis=1, keepdims=True)
    shares = np.where(seen, products**2 / np.where(seen, energies, 1.0), 0.0) / max(total, 1e-300)
    best = shares.argmax(axis=0)
    explained = shares[best, shifts - 1].clip(max=1 - 1e-12)
    gains = -rows * np.log1p(-explained) - 2 * np.log(shifts)
    k = int(gains.argmax())
    pole = poles[i := best[k]]
    gain = products[i, k] / energies[i, k] if seen[i, k] else 0.0
    return Lag(gain * (1 - pole), pole, k + 1, gains[k])


def scan_jointly(
    inputs: Sequence[Matrix], outputs: Sequence[Vector], whitening: Filter
) -> list[Lag]:
    """Return a lag for each input, by backfitting: each is scanned in what the others leave."""
    count, left = inputs[0].shape[1], [y.copy() for y in outputs]

    def shift(i: int, sign: float) -> None:
        for u, y in zip(inputs, left, strict=True):
            y += sign * lags[i].response(u[:, i])

    def peak(i: int) -> Lag:
        return scan([u[:, i] for u in inputs], left, whitening)

    lags = [peak(i) for i in range(count)]
    order = sorted(range(count), key=lambda i: -lags[i].gain)
    for turn, i in enumerate(order * 2 if count > 1 else ()):
        if turn >= count:
            shift(i, 1.0)
        lags[i] = peak(i) if turn else lags[i]
        shift(i, -1.0)
    return lags
