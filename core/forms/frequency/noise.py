"""How the noise's variance changes from line to line, judged by a fit's errors.

Its log is a broken line in the log of the response's size, which covers a floor plus a share of
the response, and another in the line's rank by frequency. A squared error is its variance times a
gamma variable whose shape is what the fit leaves of the line, so the fit of the coefficients is a
gamma regression (Smyth and Verbyla, 1999). Pieces are added for as long as they pay.
"""

import math
from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.data.responses import Complex, Lines
from core.forms.frequency.criterion import Criterion, resolution, squared

# The numbers of pieces that are tried in the size, and in the frequency.
_BY_SIZE, _BY_FREQUENCY = (1, 3), (1, 4, 8, 16)
# What a piece must gain in log-likelihood, and the lines that it needs.
PRICE, _LINES_EACH = 2.5, 8
_NEWTON_STEPS, _SETTLED = 30, 0.01
# The coefficients are fitted to no more than about this many lines.
_MOST_LINES = 8000
# Neighbouring errors count as correlated from so many standard errors on.
_SIGNIFICANT, _MOST_CORRELATION = 3.0, 0.95


class Noise(NamedTuple):
    """Each line's `variance`, from so many `pieces`, and the `errors` in standard deviations."""

    variance: Vector
    pieces: int
    errors: Complex

    @property
    def weights(self) -> Vector:
        """Their geometric mean is 1."""
        logs = np.log(self.variance)
        return np.asarray(np.exp((logs.mean() - logs) / 2))

    @property
    def unevenness(self) -> float:
        """The mean variance over its geometric mean: about what equal weights would cost."""
        return float(self.variance.mean() / np.exp(np.log(self.variance).mean()))

    @property
    def correlation(self) -> float:
        """That of neighbouring errors, or 0 unless it is clearly above 0."""
        errors = self.errors
        found = np.vdot(errors[:-1], errors[1:]).real / max(squared(errors).sum(), len(errors) / 2)
        clear = found * math.sqrt(2 * len(errors)) > _SIGNIFICANT
        return min(float(found), _MOST_CORRELATION) if clear else 0.0

    @property
    def inflation(self) -> float:
        """The factor by which that correlation raises the variance of a mean of many errors."""
        return (1 + self.correlation) / (1 - self.correlation)


def noises(criterion: Criterion, point: Vector) -> list[Noise]:
    """Return the noise of each channel. A stated `std` is believed but for a common factor."""
    return [
        _noise(channel.lines, criterion.response(point, i), criterion.leverages(point, i))
        for i, channel in enumerate(criterion.channels)
    ]


def _noise(lines: Lines, response: Complex, leverages: Vector) -> Noise:
    errors = lines.values - response
    squares, left = squared(errors) + resolution(lines.values), (1 - leverages).clip(0.01)
    if lines.std is None:
        variance, pieces = _broken_lines(squares, left, np.abs(response))
    else:
        variance, pieces = lines.std**2 * (squares / lines.std**2).sum() / left.sum(), 0
    return Noise(variance, pieces, errors / np.sqrt(variance))


def _broken_lines(squares: Vector, left: Vector, size: Vector) -> tuple[Vector, int]:
    level = np.log(size + 1e-20 * size.max() + 1e-300)
    # The depth of a notch is the model's guess, and says nothing of the noise there.
    deepest = min(len(level) // 50 + 1, len(level) - 1)
    level = level.clip(np.partition(level, deepest)[deepest])
    level = (level - level.min()) / (np.ptp(level) or 1.0)
    rank, few = np.linspace(0, 1, len(size)), slice(None, None, len(size) // _MOST_LINES + 1)

    def design(pieces: tuple[int, int], kept: slice) -> Matrix:
        parts = zip((level[kept], rank[kept]), pieces, strict=True)
        ramps = [(x * count - np.arange(count)[:, None]).clip(0, 1) for x, count in parts]
        return np.vstack([np.ones(len(rank[kept])), *ramps])

    chosen, tried = (0, 0), {(0, 0)}
    cost, terms = _regression(design(chosen, few), squares[few], left[few])
    while True:
        (by_size, by_frequency), before = chosen, chosen
        near = [(count, by_frequency) for count in _BY_SIZE]
        near += [(by_size, count) for count in (0, *_BY_FREQUENCY) if count <= 4 * by_frequency + 4]
        for pieces in near:
            if pieces not in tried and _LINES_EACH * sum(pieces) <= left.sum():
                tried.add(pieces)
                own, found = _regression(design(pieces, few), squares[few], left[few])
                if own + PRICE * sum(pieces) < cost:
                    chosen, cost, terms = pieces, own + PRICE * sum(pieces), found
        if chosen == before:
            variance = np.exp(terms @ design(chosen, slice(None)))
            return variance * (squares / variance).sum() / left.sum(), sum(chosen)


def _regression(design: Matrix, squares: Vector, left: Vector) -> tuple[float, Vector]:
    """Return the least Σ left η + squares exp(-η) over η = terms @ design, and those terms.

    It is convex. The start fits the logs, and each step is Newton's, halved until it gains.
    """
    ridge = 1e-9 * np.eye(len(design))
    weighted = design * left
    logs = np.log(squares / left)
    terms: Vector = np.linalg.solve(weighted @ design.T + ridge, weighted @ logs).astype(float)
    terms[0] += math.log(squares @ np.exp(-terms @ design) / left.sum())

    def at(terms: Vector) -> tuple[float, Vector]:
        logs = terms @ design
        ratios = squares * np.exp(-logs)
        return float(left @ logs + ratios.sum()), ratios

    cost, ratios = at(terms)
    for _ in range(_NEWTON_STEPS):
        slope = design @ (ratios - left)
        step = np.linalg.solve(design * ratios @ design.T + ridge, slope)
        while slope @ step > _SETTLED and not (there := at(terms + step))[0] < cost:
            step /= 2
        if not slope @ step > _SETTLED:
            break
        terms, (cost, ratios) = terms + step, there
    return cost, terms
