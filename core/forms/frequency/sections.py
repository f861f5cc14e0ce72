"""A monic denominator as a product of sections s² + α s + β, and of s + a if its degree is odd.

It is held as (β₀, α₀, β₁, α₁, ..., a). Unlike coefficients, these tell the poles well at any
degree. Unlike poles, they pass smoothly through a double pole. All are positive just if it is
stable.
"""

import numpy as np

from core.arrays import Vector
from core.data.responses import Complex


def values(sections: Vector, frequencies: Vector) -> Complex:
    """Return each section at s = iω, as (sections, lines)."""
    pairs = len(sections) // 2
    found = np.empty((len(sections) - pairs, len(frequencies)), complex)
    found.real[:pairs] = sections[: 2 * pairs : 2, None] - np.square(frequencies)
    found.imag[:pairs] = sections[1::2, None] * frequencies
    if len(sections) % 2:
        found.real[-1], found.imag[-1] = sections[-1], frequencies
    return found


def fractions(inverses: Complex, frequencies: Vector, degree: int) -> Complex:
    """Return 1/q and s/q for each section q, given 1/q. They are laid out like the sections, and
    are the derivatives of the log of the denominator."""
    found = np.empty((degree, len(frequencies)), complex)
    found[::2] = inverses
    np.multiply(inverses[: degree // 2], 1j * frequencies, out=found[1::2])
    return found


def poles_of(sections: Vector) -> Complex:
    """Return the two poles of each section, the larger first, and then any single one."""
    poles, paired = -sections.astype(complex), len(sections) // 2 * 2
    product, half = sections[:paired:2], sections[1::2] / 2
    larger = -half - np.copysign(1.0, half) * np.sqrt((half * half - product).astype(complex))
    smaller = product / np.where(larger == 0, 1.0, larger)
    poles[:paired:2], poles[1::2] = larger, np.where(larger.imag, larger.conj(), smaller)
    return poles


def sections_of(poles: Complex) -> Vector:
    """Return the sections by rising frequency. The real poles that are nearest to each other share
    one, so that they can become a complex pair."""
    upper, real = poles[poles.imag > 0], np.sort(poles.real[poles.imag == 0]).tolist()
    pairs = list(zip(np.square(np.abs(upper)).tolist(), (-2 * upper.real).tolist(), strict=True))
    while len(real) > 1:
        sizes = np.abs(real)
        at = int(np.argmin(np.diff(real) / (sizes[1:] + sizes[:-1] + 1e-300)))
        one, other = real.pop(at), real.pop(at)
        pairs.append((one * other, -one - other))
    return np.array([value for pair in sorted(pairs) for value in pair] + [-pole for pole in real])


def rescaled(sections: Vector, factor: float) -> Vector:
    """Return the sections whose poles are `factor` times these."""
    powers = np.ones(len(sections))
    powers[: len(sections) // 2 * 2 : 2] = 2
    return np.asarray(sections * factor**powers)
