"""The neighbours of a polynomial model. Each keeps as much of its response as it can, since that is
where its fit will start."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.methods.selection.polynomials import (
    Channel,
    Polynomials,
    from_roots,
    monic,
    resized,
    roots,
    time_constant,
)

# A second lag is first taken to be this share of the slowest, and is paid for out of the delay.
_SECOND_LAG = 0.25
# A root of the noise model beyond this is taken for a drift; a drift starts as this pole and zero.
_SLOW, _DRIFT_POLE, _DRIFT_ZERO = 0.9, 0.99, 0.9
# A drift too slight to show in the errors starts with this zero.
_SLIGHT_DRIFT = 0.98
# A slow mode is first taken to be so many times slower than the rest, and to multiply the gain so.
_SLOW_MODE, _SLOW_GAIN = 15.0, 1.2
# A seasonal pattern is first taken to repeat with this correlation.
_SEASONAL = 0.6


def with_another_lag(channel: Channel, may_shift: bool) -> Channel:
    lag = max(_SECOND_LAG * min(time_constant(channel.f), 1e6), 0.5)
    traded = min(int(lag), max(channel.nk - 1, 0)) if may_shift else 0
    pole = np.exp(-1 / max(traded, lag / 4))
    return replace(channel.with_poles([*roots(channel.f), pole]), nk=channel.nk - traded)


def without_fastest_lag(channel: Channel, may_shift: bool) -> Channel:
    *kept, fastest = roots(channel.f)
    traded = round(min(time_constant(np.array([-abs(fastest)])), 1e6)) if may_shift else 0
    return replace(channel.with_poles(kept), nk=channel.nk + traded)


def of_numerator(channel: Channel) -> Iterator[Channel]:
    """One coefficient of B more or fewer, at either end. None of them reaches feedthrough."""
    b, nk = channel.b, channel.nk
    yield replace(channel, b=np.r_[b, 0.0])
    if nk > 1:
        yield replace(channel, b=np.r_[0.0, b], nk=nk - 1)
    if len(b) > 1:
        yield replace(channel, b=np.r_[b[:-2], b[-2:].sum()])
        yield replace(channel, b=np.r_[b[:2].sum(), b[2:]], nk=nk + 1)


def of_ratio(channel: Channel) -> Iterator[Channel]:
    """A pole and a zero more, or fewer."""
    b, f = channel.b, channel.f
    for more in (1, 2):
        yield replace(channel, b=resized(b, len(b) + more), f=resized(f, len(f) + more))
    for fewer in (1, 2):
        if len(b) > fewer <= len(f):
            yield channel.with_poles(roots(f)[:-fewer], len(b) - fewer)


def with_feedthrough(channel: Channel) -> Iterator[Channel]:
    if not len(channel.b):
        yield Channel(np.zeros(1), nk=0)
    elif channel.nk == 1:
        yield replace(channel, b=np.r_[0.0, channel.b], nk=0)
        yield replace(channel, nk=0)


def of_shared_poles(model: Polynomials) -> Iterator[Polynomials]:
    """A with one root more or fewer: alone, with every B, and with C too."""
    for change in (1, -1, 2, -2):
        if (na := len(model.a) + change) < 0:
            continue
        a = resized(model.a, na) if change > 0 else from_roots(roots(model.a)[:na])
        channels = tuple(
            replace(one, b=resized(one.b, max(len(one.b) + change, 1) if len(one.b) else 0))
            for one in model.channels
        )
        yield replace(model, a=a)
        yield replace(model, a=a, channels=channels)
        yield replace(model, a=a, channels=channels, c=_resized_monic(model.c, change))


def of_noise(model: Polynomials, more: bool) -> Iterator[Polynomials]:
    """Smaller noise models, and if `more` is wanted, larger ones."""
    c, d = model.c, model.d
    if model.integrated:
        yield replace(model, integrated=False, d=from_roots([*roots(d), _DRIFT_POLE]))
        yield replace(model, integrated=False, c=from_roots(roots(c)[1:]))
    elif len(d) and roots(d)[0].real > _SLOW:
        yield replace(model, integrated=True, d=from_roots(roots(d)[1:]))
    elif more:
        yield replace(model, integrated=True, c=from_roots([*roots(c), _DRIFT_ZERO]))
    for more_c, more_d in ((0, 1), (1, 0), (0, -1), (-1, 0), (-1, -1), (0, 2)):
        if len(c) + more_c >= 0 and len(d) + more_d >= 0 and (more or more_c + more_d < 0):
            yield replace(model, c=_resized_monic(c, more_c), d=_resized_monic(d, more_d))
    if not more:
        return
    # A pole and a zero that nearly cancel are found only from close by.
    slow = from_roots([*roots(c), _DRIFT_ZERO]), from_roots([*roots(d), _DRIFT_POLE])
    yield replace(model, c=slow[0], d=slow[1])


def with_slight_drift(model: Polynomials) -> Polynomials:
    return replace(model, integrated=True, c=from_roots([*roots(model.c), _SLIGHT_DRIFT]))


def with_own_poles(model: Polynomials) -> Polynomials:
    """The same model, with A multiplied into each F and into D."""

    def times_a(coefficients: Vector) -> Vector:
        return np.convolve(monic(coefficients), monic(model.a))[1:]

    own = tuple(replace(one, f=times_a(one.f)) if len(one.b) else one for one in model.channels)
    return replace(model, channels=own, a=np.empty(0), d=times_a(model.d))


def with_slow_modes(model: Polynomials, rows: int) -> Iterator[Polynomials]:
    """A slow mode beside each input's response in turn, with the same noise and with white."""
    model = with_own_poles(model)
    for i, channel in enumerate(model.channels):
        if len(channel.b) and not model.season:
            rate = 1 / min(_SLOW_MODE * max(time_constant(channel.f), 2), rows / 3)
            b = np.convolve(channel.b, [1, _SLOW_GAIN * rate - 1])
            f = np.convolve(monic(channel.f), [1, rate - 1])[1:]
            yield (slower := model.with_channel(i, Channel(b, f, channel.nk)))
            yield Polynomials(slower.channels, steady=model.steady)


def of_season(model: Polynomials, season: int) -> Iterator[Polynomials]:
    """The noise times a seasonal factor, 1/(1 - φ q^-s) and then also (1 - θ q^-s), with each
    product of coefficients left free."""
    if not model.season:
        seasonal = replace(model, season=season)
        for poles in (-_SEASONAL * monic(model.d), np.array([-_SEASONAL])):
            yield replace(seasonal, seasonal_d=poles)
        if not any(len(channel.b) for channel in model.channels):
            # With no input A is as good as D, and some named families have no other.
            for poles in (-_SEASONAL * monic(model.a), np.array([-_SEASONAL])):
                yield replace(seasonal, seasonal_a=poles)
        return
    a, c, d = model.seasonal_a, model.seasonal_c, model.seasonal_d
    for change in (1, -1):
        if len(c) + change >= 0:
            yield replace(model, seasonal_c=resized(c, len(c) + change))
        if len(a) and len(a) + change:
            yield replace(model, seasonal_a=resized(a, len(a) + change))
        if len(d) and len(d) + change:
            yield replace(model, seasonal_d=resized(d, len(d) + change))


def _resized_monic(coefficients: Vector, change: int) -> Vector:
    size = max(len(coefficients) + change, 0)
    return resized(coefficients, size) if change >= 0 else from_roots(roots(coefficients)[:size])
