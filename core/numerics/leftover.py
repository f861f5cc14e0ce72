"""The response that a model leaves over, from the DFTs of an input and of its simulation's errors.

Every fit pays for these kernels, so they take one pass of short sums. Line k is at 2π k/rows.
"""

import math

import numpy as np
from numpy.typing import NDArray

from core.arrays import Matrix, Vector
from core.numerics.compiled import bare, inline

Complex = NDArray[np.complex128]

# The level at each end of a record is a mean over this share of its rows.
_END = 0.02
# Resonances are sought with half-widths from so many lines, rising by this ratio, up to this
# damping.
_NARROWEST, _WIDER, _MOST_DAMPING = 0.7, 3.0, 0.15
# Each is judged on so many half-widths on each side, and at least so many lines.
_REACH, _FEWEST_LINES = 4.0, 8


@inline
def _square(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@bare
def level_ends(signal: Vector, before: float) -> None:
    """Take out the line from the level at a signal's start, or `before` it unless that is NaN, to
    that at its end, and then the mean. A step or a drift then leaks nothing. Gaps become zero, and
    the rest is scaled up to make good their loss."""
    rows, known = len(signal), 0
    for t in range(rows):
        known += math.isfinite(signal[t])
    count, seen, first, last = int(_END * known) + 1, 0, 0.0, 0.0
    for t in range(rows):
        if math.isfinite(signal[t]):
            first += signal[t] / count if seen < count else 0.0
            last += signal[t] / count if seen >= known - count else 0.0
            seen += 1
    first, total = first if math.isnan(before) else before, 0.0
    for t in range(rows):
        signal[t] -= first + (last - first) * (t / rows)
        total += signal[t] if math.isfinite(signal[t]) else 0.0
    for t in range(rows):
        signal[t] = (
            (signal[t] - total / known) * (rows / known) if math.isfinite(signal[t]) else 0.0
        )


@bare
def reach_of(width: float) -> int:
    """Return the lines on each side of a resonance by which it is judged."""
    return max(int(_REACH * width), _FEWEST_LINES)


@bare
def sharpest(
    U: Complex, V: Complex, least: Vector, work: Matrix
) -> tuple[float, float, float, float]:
    """Find the resonance h = 1/(1 + i (k - line)/width) that best explains V = (level + peak h) U
    in the lines about it, of those whose |peak| is over `least` at that line. Return its statistic,
    line and width, and the number tried. `work` has six rows as long as U.

    With n lines and errors S₀ without it and S₁ with it, the statistic (n - 2) log(S₀/S₁) is
    exponential with a mean of 1 if there is none. n counts the lines that the input's power fills.
    """
    lines, width = len(U), _NARROWEST
    power, real, imag, errors, h_real, h_imag = work[0], work[1], work[2], work[3], work[4], work[5]
    for k in range(lines):
        cross = V[k] * U[k].conjugate()
        power[k], real[k], imag[k], errors[k] = _square(U[k]), cross.real, cross.imag, _square(V[k])
    best = best_line = best_width = tried = 0.0
    while 2 * reach_of(width) < lines:
        reach = reach_of(width)
        for r in range(2 * reach + 1):
            x = (r - reach) / width
            h_real[r], h_imag[r] = 1 / (1 + x * x), -x / (1 + x * x)
        for line in range(int(width / _MOST_DAMPING) + 1, lines - 1, max(int(width), 1)):
            first, last = max(line - reach, 1), min(line + reach + 1, lines)
            uu = uuuu = vv = 0.0
            uh = uv = hv = 0j
            for k in range(first, last):
                r = k - line + reach
                uu, uuuu, vv = uu + power[k], uuuu + power[k] * power[k], vv + errors[k]
                uh += complex(power[k] * h_real[r], power[k] * h_imag[r])
                uv += complex(real[k], imag[k])
                hv += complex(h_real[r], -h_imag[r]) * complex(real[k], imag[k])
            # |h|² is the real part of h.
            own, hv = uh.real - _square(uh) / uu, hv - uh.conjugate() * uv * (1 / uu)
            without, gained = vv - _square(uv) / uu, _square(hv) / own
            # Random lines fill half by this count, and a periodic input's only its harmonics.
            filled, left = uu * uu / uuuu, without - gained
            spare = (min(2 * filled, last - first) if 4 * filled > last - first else filled) - 2
            tried += 1
            # The logarithm is at most gained/left, and is seldom needed.
            if spare * gained > best * left and gained / own > least[line] ** 2:
                statistic = spare * math.log(without / max(left, 1e-12 * without))
                if statistic > best:
                    best, best_line, best_width = statistic, float(line), width
        width *= _WIDER
    return best, best_line, best_width, tried


@bare
def averages(
    U: Complex, V: Complex, Z: Complex, edges: Vector, means: Complex, radii: Vector
) -> None:
    """Fit V = mean × U between each two `edges` with the instrument Z, and give the radius that
    holds the mean's error with a probability of 0.95, from the F law of 2 and 2n - 2 degrees."""
    for i in range(len(means)):
        first, last = int(edges[i]), int(edges[i + 1])
        zu = zv = 0j
        zz = left = 0.0
        for k in range(first, last):
            zu, zv = zu + Z[k].conjugate() * U[k], zv + Z[k].conjugate() * V[k]
            zz += _square(Z[k])
        means[i] = zv * zu.conjugate() * (1 / _square(zu))
        for k in range(first, last):
            left += _square(V[k] - means[i] * U[k])
        radii[i] = math.sqrt(left * zz / _square(zu) * (20 ** (1 / (last - first - 1)) - 1))
