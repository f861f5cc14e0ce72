"""Counter-based random numbers: each is a function of a key and a counter, and nothing is stateful.

A key is any int64. `split` derives the key of an independent stream. Within one stream use each
counter once, whatever is drawn from it. Python and kernels may both call these.
"""

import math

import numpy as np

from core.arrays import Vector
from core.language.distributions import Code
from core.numerics.compiled import inline, kernel
from core.numerics.elementary import log_of_normal, sincos_of_turns

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
# Counts with a smaller mean than this are drawn by inversion.
_SMALL = 30.0


def key_from(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


@inline
def _bits(key: int, counter: int) -> np.uint64:
    """Return the output of SplitMix64, started at `key`, at a position."""
    z = np.uint64(key) + np.uint64(counter) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@kernel
def split(key: int, index: int) -> int:
    """Return the key of the stream `index` ≥ 0 below `key`; it uses up none of the counters."""
    return np.int64(_bits(key, -1 - index))  # type: ignore[return-value]


@inline
def _own(key: int, counter: int) -> int:
    """Return the key of the numbers that one variate may use up."""
    return np.int64(_bits(key, counter))  # type: ignore[return-value]


@kernel
def uniform(key: int, counter: int) -> float:
    """Return a number strictly between 0 and 1."""
    return (float(np.int64(_bits(key, counter) >> np.uint64(12))) + 0.5) * 2.0**-52


@inline
def normal_pair(key: int, counter: int) -> tuple[float, float]:
    """Return two independent standard normals, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * log_of_normal(uniform(key, counter)))
    sine, cosine = sincos_of_turns(uniform(~key, counter))
    return radius * cosine, radius * sine


@kernel
def normal(key: int, counter: int) -> float:
    return normal_pair(key, counter)[0]


@kernel
def fill_uniform(key: int, counter: int, out: Vector) -> None:
    """Fill `out` from the counters `counter` to `counter + len(out)`."""
    for i in range(len(out)):
        out[i] = uniform(key, counter + i)


@kernel
def fill_normal(key: int, counter: int, out: Vector) -> None:
    """Fill `out` from counters below `counter + len(out)`; far faster than one at a time."""
    half = len(out) // 2
    rest = out[half:]
    for i in range(half):
        out[i], rest[i] = normal_pair(key, counter + i)
    if len(out) % 2:
        out[-1] = normal(key, counter + half)


@kernel
def gamma(key: int, counter: int, shape: float) -> float:
    """Return a gamma variate of rate 1, by the method of Marsaglia and Tsang."""
    if not 0 < shape < math.inf:
        return math.nan
    own = _own(key, counter)
    d = shape + (2 / 3 if shape < 1 else -1 / 3)
    for attempt in range(1, 1000, 2):
        z = normal(own, attempt)
        v = (1 + z / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(uniform(own, attempt + 1)) < z * z / 2 + d * (1 - v + math.log(v)):
            break
    return d * v * math.pow(uniform(own, 0), 1 / shape) if shape < 1 else d * v


@kernel
def beta(key: int, counter: int, a: float, b: float) -> float:
    own = _own(key, counter)
    first = gamma(own, 0, a)
    return first / (first + gamma(own, 1, b))


@kernel
def binomial(key: int, counter: int, n: float, p: float) -> float:
    """Return a count of successes. A large n is halved at the median of its n uniforms."""
    if not (0 <= p <= 1 and 0 <= n < 2.0**53 and n == math.floor(n)):
        return math.nan
    own, count, level = _own(key, counter), 0.0, 0
    while n * min(p, 1 - p) > _SMALL:
        rank, level = math.floor(n / 2) + 1.0, level + 1
        middle = beta(own, level, rank, n + 1 - rank)
        if middle <= p:
            count, n, p = count + rank, n - rank, (p - middle) / (1 - middle)
        else:
            n, p = rank - 1, p / middle
    rare = min(p, 1 - p)
    k, mass, left = 0.0, math.exp(n * math.log1p(-rare)), uniform(own, 0)
    while left > mass > 0 and k < n:
        left, mass, k = left - mass, mass * (n - k) / (k + 1) * rare / (1 - rare), k + 1
    return count + (k if p <= 0.5 else n - k)


@kernel
def poisson(key: int, counter: int, rate: float) -> float:
    """Return a count of arrivals. A large rate is cut down by the time of a late arrival."""
    if not 0 <= rate < 2.0**52:
        return math.nan
    own, count, level = _own(key, counter), 0.0, 0
    while rate > _SMALL:
        rank, level = math.floor(0.875 * rate) + 0.0, level + 1
        arrival = gamma(own, level, rank)
        if arrival > rate:
            return count + binomial(own, level + 1, rank - 1, rate / arrival)
        count, rate = count + rank, rate - arrival
    mass, left, k = math.exp(-rate), uniform(own, 0), 0.0
    while left > mass > 0:
        left, mass, k = left - mass, mass * rate / (k + 1), k + 1
    return count + k


@kernel
def draw(code: int, key: int, counter: int, a: float, b: float, c: float) -> float:
    """Return a variate of the distribution with that `Code` and arguments a, b, c."""
    if code == Code.NORMAL:
        return a + b * normal(key, counter)
    if code == Code.LOGNORMAL:
        return math.exp(a + b * normal(key, counter))
    if code == Code.HALF_NORMAL:
        return a * abs(normal(key, counter))
    if code == Code.STUDENT_T:
        return b + c * normal(key, counter) * math.sqrt(a / 2 / gamma(key, counter, a / 2))
    if code == Code.LAPLACE:
        u = uniform(key, counter)
        return a + b * math.log(2 * u) if u < 0.5 else a - b * math.log(2 - 2 * u)
    if code == Code.UNIFORM:
        return a + (b - a) * uniform(key, counter)
    if code == Code.EXPONENTIAL:
        return -math.log(uniform(key, counter)) / a
    if code == Code.GAMMA:
        return gamma(key, counter, a) / b
    if code == Code.INV_GAMMA:
        return b / gamma(key, counter, a)
    if code == Code.BETA:
        return beta(key, counter, a, b)
    if code == Code.BINOMIAL:
        return binomial(key, counter, a, b)
    if code == Code.POISSON:
        return poisson(key, counter, a)
    own = _own(key, counter)
    return poisson(own, 1, gamma(own, 0, b) * a / b)
