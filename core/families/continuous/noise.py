"""An output's noise at any times, and its Kalman filter.

The noise is white, plus an Ornstein-Uhlenbeck process z₁ of time constant `noise_time`, plus a
random walk z₂. It is given by its innovations form on even rows, T apart. There a one-step error e
has the variance `noise_variance`, taken as 1 below, and moves the estimates of z₁ and z₂ by k₁ e
and k₂ e, for k₂ = `drift_share` and k₁ = `noise_share` (1 - k₂). With a = exp(-T/`noise_time`), the
steady Riccati equation then gives

    white variance = 1 - k₁ - k₂,    var z₁ = k₁ + a k₁ k₂/(1 - a) + a² k₁²/(1 - a²)

and the walk gains k₂² in each T. So every share from 0 to 1 is a valid noise, and least squares
sees the coordinates of an ARIMA model. z₁ starts from its stationary law, and z₂ from a flat one,
so that the first measurement of a drifting output tells only its level (Ansley and Kohn, 1985).
"""

import math

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.families.continuous.realisation import value
from core.numerics.compiled import bare

# The places in θ that an output's row of the table has.
VARIANCE, SHARE, TIME, DRIFT = range(4)
# The columns of a trail: z and its covariance after a measurement.
Z1, Z2, P11, P12, P22 = range(5)
# Two measurements at one time must be allowed to differ.
_LEAST_WHITE = 1e-10
# A gain that changes by less than this share has settled.
_SETTLED = 1e-14


@bare
def law(theta: Vector, places: Indices, step: float) -> tuple[float, float, float, float]:
    """Return the white variance, that of z₁, its rate of decay, and the walk's rate of growth."""
    k2 = value(theta, places[DRIFT])
    k1 = value(theta, places[SHARE]) * (1 - k2)
    rate = 1 / max(value(theta, places[TIME]), 1e-3 * step)
    a, gone = math.exp(-rate * step), -math.expm1(-rate * step)
    stationary = k1 + a * k1 * k2 / gone + (a * k1) ** 2 / (gone * (1 + a))
    return max(1 - k1 - k2, _LEAST_WHITE), stationary, rate, k2 * k2 / step


@bare
def whiten(
    theta: Vector, places: Indices, step: float, times: Vector, y: Vector, v: Vector, trail: Matrix
) -> float:
    """Turn the noise `v` into its standardised innovations, zero where `y` is missing, and return
    the sum of the logarithms of their variances. A `trail` that has rows is filled in."""
    drifts = places[DRIFT] >= 0
    if not (drifts or places[SHARE] >= 0 or len(trail)):
        for t in range(len(v)):
            v[t] = 0.0 if np.isnan(y[t]) else v[t]
        return 0.0
    white, stationary, rate, growth = law(theta, places, step)
    z1, z2, p11, p12, p22 = 0.0, 0.0, stationary, 0.0, 0.0
    last, gap, a, k1, k2, scale, log_f, total, settled = (
        -1,
        -1.0,
        1.0,
        0.0,
        0.0,
        1.0,
        0.0,
        0.0,
        False,
    )
    for t in range(len(v)):
        if np.isnan(y[t]):
            v[t] = 0.0
            continue
        if last < 0 and drifts:
            z2, p12, p22, v[t] = v[t], -stationary, stationary + white, 0.0
        else:
            since = 0.0 if last < 0 else times[t] - times[last] if len(times) else (t - last) * step
            if since != gap:
                gap, a, settled = since, math.exp(-rate * since), False
            if not settled:
                p11, p12, p22 = stationary + a * a * (p11 - stationary), a * p12, p22 + growth * gap
                f = max(p11 + 2 * p12 + p22, 0.0) + white
                new1, new2 = (p11 + p12) / f, (p12 + p22) / f
                settled = abs(new1 - k1) + abs(new2 - k2) <= _SETTLED * (abs(new1) + abs(new2))
                k1, k2, scale, log_f = new1, new2, 1 / math.sqrt(f), math.log(f)
                p11, p12, p22 = p11 - k1 * k1 * f, p12 - k1 * k2 * f, p22 - k2 * k2 * f
            error = v[t] - a * z1 - z2
            z1, z2, total = a * z1 + k1 * error + 1e-200, z2 + k2 * error, total + log_f
            v[t] = scale * error
        last = t
        if len(trail):
            trail[t, Z1], trail[t, Z2] = z1, z2
            trail[t, P11], trail[t, P12], trail[t, P22] = p11, p12, p22
    return total
