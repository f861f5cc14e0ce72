"""Kernels on the weights of particles, which fill the first lanes of a row."""

import math

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.numerics.compiled import bare, kernel
from core.numerics.elementary import exp
from core.numerics.random import uniform

_MAGNITUDE = 2**63 - 1
# The binary places of a number of offspring, which leave room for 2²⁴ particles.
_POINT = 38
_ONE = 2.0**_POINT


@kernel
def normalise(logs: Vector, count: int, weights: Vector) -> tuple[float, float, float, int]:
    """Set `weights` in proportion to exp(`logs`), where NaN and +inf are replaced by -inf.

    Return their sum, log Σ exp(logs), the effective sample size, and how many were replaced.
    """
    broken, top = 0, -_MAGNITUDE
    for i in range(len(logs)):
        value = logs[i] if i < count else -math.inf
        broken += not value < math.inf
        logs[i] = value if value < math.inf else -math.inf
        # Doubles order as these integers do, and only a maximum of integers is vectorised.
        bits = np.float64(logs[i]).view(np.int64)
        top = max(top, bits ^ ((bits >> 63) & _MAGNITUDE))  # type: ignore[assignment]
    peak = np.int64(top ^ ((top >> 63) & _MAGNITUDE)).view(np.float64)
    if peak == -math.inf:
        return 0.0, -math.inf, 0.0, broken
    total, squares = 0.0, 0.0
    for i in range(len(logs)):
        weights[i] = exp(logs[i] - peak)
        total += weights[i]
        squares += weights[i] * weights[i]
    return total, peak + math.log(total), total * total / squares, broken


@bare
def systematic(weights: Vector, count: int, total: float, u: float, parents: Indices) -> None:
    """Draw the `parents` of `count` offspring with one uniform, in an array of 2 lanes + 8.

    Each particle marks where its offspring end, and a running maximum fills in the rest: the usual
    search would mispredict a branch for every particle. Those ends are left in the last lanes.
    """
    lanes, scale, edge = len(weights), count / total * _ONE, np.int64(u * _ONE)
    shares = parents[lanes + 8 :]
    # In fixed point the running sum waits one cycle for itself, and not four.
    for i in range(lanes):
        parents[i], shares[i] = 0, np.int64(weights[i] * scale)
    for i in range(count - 1):
        edge += shares[i]
        shares[i] = edge >> _POINT
        parents[np.uint64(edge >> _POINT)] = i + 1
    last = 0
    for i in range(lanes):
        last = max(last, parents[i])
        parents[i] = last


@bare
def gather(source: Matrix, chosen: Indices, target: Matrix) -> None:
    """target[r, i] = source[r, chosen[i]] for the rows and lanes of `target`."""
    for r in range(len(target)):
        for i in range(target.shape[1]):
            target[r, i] = source[r, np.uint64(chosen[i])]


@kernel
def moments(values: Vector, weights: Vector, total: float) -> tuple[float, float]:
    """Return the weighted mean and variance, whatever a value of no weight may be."""
    mean, variance = 0.0, 0.0
    for i in range(len(values)):
        mean += weights[i] * values[i] if weights[i] > 0 else 0.0
    mean /= total
    for i in range(len(values)):
        variance += weights[i] * (values[i] - mean) ** 2 if weights[i] > 0 else 0.0
    return mean, variance / total


@kernel
def rank(values: Vector, weights: Vector, count: int, total: float) -> Indices:
    """Return the particles in nearly rising order of `values`, by a sort into buckets."""
    mean, variance = moments(values, weights, total)
    size = 2 * count
    per, buckets, starts = (
        size / math.sqrt(64 * variance),
        np.empty(count, np.int64),
        np.zeros(size + 1, np.int64),
    )
    for i in range(count):
        place = (values[i] - mean) * per + count
        buckets[i] = int(min(place, size - 1.0)) if place > 0 else 0
    for i in range(count):
        starts[buckets[i] + 1] += 1
    for i in range(size):
        starts[i + 1] += starts[i]
    order = np.empty(count, np.int64)
    for i in range(count):
        order[starts[buckets[i]]] = i
        starts[buckets[i]] += 1
    return order


@kernel
def alias_table(weights: Vector, count: int, total: float, keep: Vector, other: Indices) -> None:
    """Fill Walker's table: column i gives i with probability `keep[i]`, and else `other[i]`."""
    queue, small, large = np.empty(count, np.int64), 0, count
    for i in range(count):
        keep[i], other[i] = weights[i] * (count / total), i
        queue[small], queue[large - 1] = i, i
        small, large = small + (keep[i] < 1), large - (keep[i] >= 1)
    # The small fill the queue from the left and the large from the right; a large one that has
    # given enough away joins the small.
    for place in range(count):
        if place >= large or large >= count:
            break
        poor, rich = queue[place], queue[large]
        other[poor] = rich
        keep[rich] -= 1 - keep[poor]
        large += keep[rich] < 1


@kernel
def alias_draws(keep: Vector, other: Indices, count: int, key: int, chosen: Indices) -> None:
    """Fill `chosen` with independent draws from an `alias_table`."""
    # A new array cannot overlap the table, which lets the loop be vectorised.
    drawn = np.empty(len(chosen), np.int64)
    for i in range(len(chosen)):
        place = uniform(key, i) * count
        column = np.int64(place)
        moves = place - column >= keep[np.uint64(column)]
        drawn[i] = column + moves * (other[np.uint64(column)] - column)
    for i in range(len(chosen)):
        chosen[i] = drawn[i]


@kernel
def categorical(weights: Vector, count: int, total: float, u: float) -> int:
    """Return the particle at the share `u` of the total weight."""
    left, last = u * total, 0
    for i in range(count):
        if weights[i] > 0:
            left, last = left - weights[i], i
            if left <= 0:
                break
    return last
