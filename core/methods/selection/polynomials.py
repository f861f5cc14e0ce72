"""One output's polynomial model with values: a structure to fit, and where to start."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.signal import lfilter

from core.arrays import Matrix, Vector
from core.state import State


def _nothing() -> Vector:
    return np.empty(0)


@dataclass(frozen=True)
class Channel(State):
    """q^-nk B/F, where F is monic and given without its 1. With no B the input is left out."""

    b: Vector = field(default_factory=_nothing)
    f: Vector = field(default_factory=_nothing)
    nk: int = 1

    @property
    def orders(self) -> tuple[int, int, int]:
        return len(self.b), len(self.f), self.nk

    def with_poles(self, poles: Any, nb: int | None = None) -> Self:
        """Return the channel with other poles, and perhaps a shorter or longer B, at the same gain
        where it has one."""
        f, b = from_roots(poles), resized(self.b, len(self.b) if nb is None else nb)
        if len(b) < len(self.b):
            b[-1:] += self.b[len(b) :].sum()
        before = 1 + self.f.sum()
        return replace(self, f=f, b=b * ((1 + f.sum()) / before if abs(before) > 1e-12 else 1.0))


@dataclass(frozen=True)
class Polynomials(State):
    """A y = Σ q^-nk (B/F) u + C/(D Δ) e, where Δ is 1 - q⁻¹ if the noise is `integrated`.

    With a `season` of s rows, A, C and D go on at lag s with their `seasonal_` coefficients, and
    are zero between. `level` and `x0` are the fitted output level and initial state, if known.
    """

    channels: tuple[Channel, ...]
    a: Vector = field(default_factory=_nothing)
    c: Vector = field(default_factory=_nothing)
    d: Vector = field(default_factory=_nothing)
    integrated: bool = False
    steady: bool = False
    season: int = 0
    seasonal_a: Vector = field(default_factory=_nothing)
    seasonal_c: Vector = field(default_factory=_nothing)
    seasonal_d: Vector = field(default_factory=_nothing)
    level: float | None = None
    x0: Vector = field(default_factory=_nothing)

    @property
    def structure(self) -> Hashable:
        sizes = map(
            len, (self.a, self.c, self.d, self.seasonal_a, self.seasonal_c, self.seasonal_d)
        )
        channels = (channel.orders for channel in self.channels)
        return (*sizes, *channels, self.integrated, self.steady, self.season)

    @property
    def order(self) -> int:
        """The most poles in any input's response."""
        return len(self.a) + max((len(channel.f) for channel in self.channels), default=0)

    @property
    def is_coloured(self) -> bool:
        return bool(len(self.whole_a) + len(self.whole_c) + len(self.whole_d))

    @property
    def predicts_from_outputs(self) -> bool:
        """Whether it has a response and a level to simulate, and predicts by more than those."""
        acts = any(len(channel.b) for channel in self.channels)
        return acts and self.is_coloured and not self.integrated

    def with_channel(self, i: int, channel: Channel) -> Self:
        return replace(self, channels=(*self.channels[:i], channel, *self.channels[i + 1 :]))

    def _whole(self, first: Vector, seasonal: Vector) -> Vector:
        return np.r_[resized(first, self.season - 1), seasonal] if len(seasonal) else first

    @property
    def whole_a(self) -> Vector:
        return self._whole(self.a, self.seasonal_a)

    @property
    def whole_c(self) -> Vector:
        return self._whole(self.c, self.seasonal_c)

    @property
    def whole_d(self) -> Vector:
        return self._whole(self.d, self.seasonal_d)

    @property
    def zero_coefficients(self) -> list[str]:
        """The names of the coefficients that lie between the first lags and the season."""
        parts = (
            ("a", self.a, self.seasonal_a),
            ("c", self.c, self.seasonal_c),
            ("d", self.d, self.seasonal_d),
        )
        return [
            f"{letter}{lag}"
            for letter, first, seasonal in parts
            for lag in range(len(first) + 1, self.season if len(seasonal) else 0)
        ]

    @property
    def coefficients(self) -> Vector:
        """As they lie at the head of θ."""
        tops, bottoms = ([getattr(channel, p) for channel in self.channels] for p in "bf")
        return np.concatenate([self.whole_a, *tops, *bottoms, self.whole_c, self.whole_d])

    def with_coefficients(self, theta: Vector) -> Self:
        tops, bottoms = ([len(getattr(channel, p)) for channel in self.channels] for p in "bf")
        sizes = [len(self.whole_a), *tops, *bottoms, len(self.whole_c), len(self.whole_d)]
        a, *parts, c, d, _ = np.split(theta, np.cumsum(sizes))
        pairs = zip(self.channels, parts, parts[len(tops) :], strict=False)
        return replace(
            self,
            channels=tuple(Channel(b, f, channel.nk) for channel, b, f in pairs),
            a=a[: len(self.a)],
            seasonal_a=a[len(a) - len(self.seasonal_a) :],
            c=c[: len(self.c)],
            d=d[: len(self.d)],
            seasonal_c=c[len(c) - len(self.seasonal_c) :],
            seasonal_d=d[len(d) - len(self.seasonal_d) :],
        )

    def responses(self, u: Matrix) -> Matrix:
        """Return each input's part of A y, (inputs, rows), from rest at an input of zero."""
        parts = np.zeros(u.T.shape)
        for part, channel, signal in zip(parts, self.channels, u.T, strict=True):
            if len(channel.b) and channel.nk < len(signal):
                part[channel.nk :] = lfilter(channel.b, monic(channel.f), signal)[
                    : len(u) - channel.nk
                ]
        return parts

    @property
    def whitening(self) -> tuple[Vector, Vector]:
        """The numerator and denominator of the filter that turns the noise in A y into e."""
        top = monic(self.whole_d)
        return np.convolve(top, [1, -1]) if self.integrated else top, monic(self.whole_c)


def monic(coefficients: Vector) -> Vector:
    return np.concatenate([[1.0], coefficients])


def resized(coefficients: Vector, size: int) -> Vector:
    return np.concatenate([coefficients[:size], np.zeros(max(size - len(coefficients), 0))])


def roots(coefficients: Vector) -> list[complex]:
    """Return the roots of a monic polynomial, the largest first."""
    return sorted(np.roots(monic(coefficients)).astype(complex).tolist(), key=abs, reverse=True)


def from_roots(values: Any) -> Vector:
    """A complex root that has lost its partner counts by its real part."""
    kept = [z if complex(z).conjugate() in values else complex(z).real for z in values]
    return np.atleast_1d(np.poly(kept).real)[1:].copy()


def time_constant(coefficients: Vector) -> float:
    """Return that of the slowest root, in rows."""
    radius = abs(roots(coefficients)[0]) if len(coefficients) else 0.0
    return 0.0 if radius < 1e-9 else -1 / np.log(radius) if radius < 1 else np.inf
