"""The criterion for responses N(s) exp(-τ s) / D(s), as a function of D and τ alone.

For given poles and dead times the best numerators are a linear fit, which is projected out (Golub
and Pereyra, 1973), with the Jacobian of Kaufman (1975). Turned by the phase of exp(-τ s)/D, a
line's real part is fitted by the even powers of N and its imaginary part by the odd ones. Each has
a basis that is orthonormal over the lines, so the fit is well conditioned at any order.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.data.responses import Complex
from core.forms.frequency import sections
from core.forms.frequency.criterion import Criterion, Weighted, whitener
from core.numerics.orthogonal import orthonormal_rows

# A stable pole decays at no less than this share of the lowest frequency. No pole lies further out
# than about this many times the highest, where the lines could not tell it from none.
SLOWEST, FASTEST = 1e-8, 1e4
# An unstable one grows at no more than about this many times the highest frequency.
_FASTEST_GROWTH = 100.0
# A stable pair has this damping, and decays by this share of its distance beyond the lines as well.
_LEAST_DAMPING, _BEYOND = 1e-7, 1e-3


def least_decay(frequencies: Vector, highest: float) -> Vector:
    """Return the least rate at which resonances decay, given the `highest` line."""
    return _LEAST_DAMPING * frequencies + _BEYOND * np.maximum(frequencies - highest, 0.0)


class Projection(NamedTuple):
    """One channel at one point. The weighted lines, `target`, and their `fitted` values are turned
    back by `turn`. `inverses` are those of the sections."""

    inverses: Complex
    turn: Complex
    even: Matrix
    odd: Matrix
    target: Complex
    fitted: Complex

    def cleared(self, rows: Complex) -> tuple[Matrix, Matrix]:
        """Return what no numerator can fit of the real and of the imaginary parts of `rows`."""
        real, imaginary = rows.real.copy(), rows.imag.copy()
        real -= real @ self.even.T @ self.even
        imaginary -= imaginary @ self.odd.T @ self.odd
        return real, imaginary


class Rational(Criterion):
    """Channels that share their `poles`, each with so many `zeros`.

    A point is the sections of D, and then each channel's dead time if they are `delayed`. Its
    `unit` of frequency is the highest line's.
    """

    def __init__(
        self, channels: Sequence[Weighted], poles: int, zeros: int, delayed: bool, stable: bool
    ) -> None:
        self.channels, self.poles, self.zeros = channels, poles, zeros
        self.delayed, self.stable = delayed, stable
        self.unit = max(channel.lines.band[1] for channel in channels)
        self.frequencies = [channel.lines.frequencies / self.unit for channel in channels]
        lowest = min(channel.lines.band[0] for channel in channels) / self.unit
        upper = sections.rescaled(np.ones(poles), FASTEST)
        lower = sections.rescaled(np.full(poles, SLOWEST), lowest)
        lower = lower if stable else -sections.rescaled(np.ones(poles), _FASTEST_GROWTH)
        delays = len(channels) * delayed
        self.lower = np.concatenate([lower, np.zeros(delays)])
        self.upper = np.concatenate([upper, np.full(delays, np.inf)])
        self._last: tuple[Vector, list[Projection]] | None = None

    def point(self, poles: Complex, dead_times: Sequence[float] | Vector) -> Vector:
        """Return the point for these poles in s, mirrored into the left half if it is `stable`."""
        poles = poles / self.unit
        poles = poles / np.maximum(np.abs(poles) / FASTEST, 1.0)
        if self.stable:
            poles = -np.abs(poles.real) + 1j * poles.imag
        delays = np.multiply(dead_times, self.unit) if self.delayed else np.empty(0)
        return self.within(np.concatenate([sections.sections_of(poles), delays]))

    def floor(self, point: Vector) -> Vector:
        if not self.stable:
            return self.lower
        floor, paired = self.lower.copy(), self.poles // 2 * 2
        floor[1:paired:2] += 2 * least_decay(np.sqrt(np.abs(point[:paired:2])), 1.0)
        return floor

    def poles_at(self, point: Vector) -> Complex:
        return sections.poles_of(point[: self.poles]) * self.unit

    def dead_times_at(self, point: Vector) -> Vector:
        return point[self.poles :] / self.unit if self.delayed else np.zeros(len(self.channels))

    def projections(self, point: Vector) -> list[Projection]:
        if self._last is None or self._last[0] is not point:
            self._last = point, [self._projection(point, i) for i in range(len(self.channels))]
        return self._last[1]

    def _projection(self, point: Vector, i: int) -> Projection:
        channel, x = self.channels[i], self.frequencies[i]
        inverses = 1 / sections.values(point[: self.poles], x)
        # Only its shape counts, and so scaled the product stays within the range of a double.
        first = (inverses * (1 / np.abs(inverses[:, [len(x) // 2]]))).prod(axis=0)
        size = np.abs(first)
        turn = first / size
        if self.delayed:
            turn *= np.exp(-1j * point[self.poles + i] * x)
        size *= channel.weights
        size /= size.max()
        even = orthonormal_rows(size, x * x, self.zeros // 2 + 1)
        odd = orthonormal_rows(size * x, x * x, (self.zeros + 1) // 2)
        target = channel.weights * channel.lines.values * turn.conj()
        fitted = even @ target.real.copy() @ even + 1j * (odd @ target.imag.copy() @ odd)
        return Projection(inverses, turn, even, odd, target, fitted)

    def errors(self, point: Vector) -> list[Complex]:
        return [one.target - one.fitted for one in self.projections(point)]

    def response(self, point: Vector, channel: int) -> Complex:
        one = self.projections(point)[channel]
        return one.fitted * one.turn / self.channels[channel].weights

    def slopes(self, point: Vector, channel: int) -> Iterator[tuple[Matrix, Vector]]:
        one, x = self.projections(point)[channel], self.frequencies[channel]
        rows = np.zeros((len(point), len(x)), complex)
        rows[: self.poles] = sections.fractions(one.inverses, x, self.poles)
        if self.delayed:
            rows[self.poles + channel] = 1j * x
        rows *= -one.fitted
        errors = one.target - one.fitted
        return zip(one.cleared(rows), (errors.real.copy(), errors.imag.copy()), strict=True)

    def leverages(self, point: Vector, channel: int) -> Vector:
        one = self.projections(point)[channel]
        slopes = np.hstack([rows for rows, _ in self.slopes(point, channel)])
        shares = (
            np.square(whitener(slopes @ slopes.T) @ slopes).sum(axis=0).reshape(2, -1).sum(axis=0)
        )
        return np.asarray((shares + np.square(np.vstack([one.even, one.odd])).sum(axis=0)) / 2)
