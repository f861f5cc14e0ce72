"""Where to look for optima: draws of θ, scans along one parameter, and likely symmetries."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, islice

import numpy as np
from scipy.special import ndtri

from core.arrays import Indices, Matrix, Vector
from core.language.distributions import Prior
from core.numerics.quantiles import LEVELS, QUANTILES, prior_quantiles, quantiles_within
from core.schema.theta import Parameters

# Draws about a value have this standard deviation in their logarithm: 95% are within a factor 10.
_LOG_SPREAD = 1.2
_FACTORS = np.exp(_LOG_SPREAD * ndtri(LEVELS))
# Entries may play the same part if their logarithms differ by less than this.
_ALIKE = np.log(30)
# Positive bounds that are this many times apart are searched in the logarithm.
_DECADES = 100.0


def _between(lower: float, upper: float) -> Vector:
    if 0 < _DECADES * lower < upper:
        return np.asarray(lower * (upper / lower) ** LEVELS)
    return lower + (upper - lower) * LEVELS


def _about(value: float, lower: float, upper: float, flips: float) -> Vector:
    """Return multiples of a value, and the share `flips` of them again with the other sign."""
    values = (value or 1.0) * _FACTORS
    values = np.concatenate([values, -values[:: round(1 / flips) if value else 1]])
    if (table := quantiles_within(values, lower, upper)) is not None:
        return table
    if np.isfinite(upper - lower):
        return _between(lower, upper)
    return np.asarray(lower + _FACTORS if np.isfinite(lower) else upper - _FACTORS[::-1])


class Region:
    """Two distributions of the `free` entries of θ, each independent from entry to entry.

    The `stated` one is the user's prior, or else uniform between two bounds, or else like the
    other. That one lies widely about the `start`, which serves where priors and bounds are vague.
    """

    def __init__(
        self, parameters: Parameters, free: Indices, start: Vector, priors: Mapping[int, Prior]
    ) -> None:
        self._parameters, self._free, self.start = parameters, free, start[free]
        self._walls = parameters.starting_from(start).enclosure(free)
        # With many parameters, most draws must still keep most of the signs that were given.
        flips, near, stated = min(0.5, 1.5 / len(free)), [], []
        for entry in free.tolist():
            lower, upper = float(parameters.lower[entry]), float(parameters.upper[entry])
            near.append(_about(float(start[entry]), lower, upper, flips))
            table = prior_quantiles(priors[entry], lower, upper) if entry in priors else None
            if table is None or priors[entry].name == "uniform":
                table = _between(lower, upper) if np.isfinite(upper - lower) else near[-1]
            stated.append(table)
        self._near, self._stated = np.array(near), np.array(stated)

    def draws(self, rng: np.random.Generator, count: int, near: bool = False) -> Matrix:
        """Return rows of the free entries."""
        table, entries = self._near if near else self._stated, np.arange(len(self._free))
        places = rng.uniform(0, QUANTILES - 1, (count, len(entries)))
        below = places.astype(int)
        low, high = table[entries, below], table[entries, below + 1]
        rows: Matrix = low + (places - below) * (high - low)
        if self._walls is not None and not self._walls.admits(rows).any():
            rows[0] = self._walls.repaired(rows[0], start=True)
        return rows

    def line(self, x: Vector, entry: int, count: int) -> Matrix:
        """Return rows that are x but for one entry, which rises through its distribution."""
        rows = np.tile(x, (count, 1))
        rows[:, entry] = np.interp((np.arange(count) + 0.5) / count, LEVELS, self._stated[entry])
        return rows

    def images(self, x: Vector, most: int) -> Matrix:
        """Return x with signs changed or entries exchanged, as far as the bounds allow."""
        lower, upper = self._parameters.lower[self._free], self._parameters.upper[self._free]
        signed = np.flatnonzero((-x >= lower) & (-x <= upper) & (x != 0)).tolist()
        rows = np.array([x, *islice(self._images(x, signed), most)])[1:]
        return rows[((rows >= lower) & (rows <= upper)).all(axis=1)]

    def exchanges(self, x: Vector, entries: Indices, most: int) -> list[Vector]:
        """Return x with two of these entries exchanged, for the pairs that are most alike.

        Two rates can often change places if some gain makes up for it, which only a climb shows.
        """
        lower, upper = self._parameters.lower[self._free], self._parameters.upper[self._free]
        pairs = [
            (abs(np.log(x[i] / x[j])), i, j)
            for i, j in combinations(entries.tolist(), 2)
            if x[i] * x[j] > 0 and lower[i] <= x[j] <= upper[i] and lower[j] <= x[i] <= upper[j]
        ]
        return [_exchanged(x, [i], [j]) for gap, i, j in sorted(pairs)[:most] if gap < _ALIKE]

    def _images(self, x: Vector, signed: list[int]) -> Iterator[Vector]:
        """The likeliest come first."""
        yield from (_negated(x, [entry]) for entry in signed)
        for one, other in combinations(self._components(), 2):
            shared = one.keys() & other.keys()
            yield _exchanged(x, [one[stem] for stem in shared], [other[stem] for stem in shared])
        yield from (_negated(x, list(pair)) for pair in combinations(signed, 2))
        if len(signed) > 2:
            yield _negated(x, signed)
        yield from (_exchanged(x, [i], [j]) for i, j in combinations(range(len(x)), 2))

    def _components(self) -> list[dict[str, int]]:
        """Return the entries whose names share a number, as `a1` and `k1` do, by their stems."""
        found: dict[str, dict[str, int]] = defaultdict(dict)
        for place, entry in enumerate(self._free):
            if parts := re.fullmatch(r"(\D*)(\d+)(.*)", self._parameters.names[entry]):
                found[parts[2]][f"{parts[1]}#{parts[3]}"] = place
        return list(found.values())


def _negated(x: Vector, entries: list[int]) -> Vector:
    image = x.copy()
    image[entries] *= -1
    return image


def _exchanged(x: Vector, these: list[int], those: list[int]) -> Vector:
    image = x.copy()
    image[these + those] = x[those + these]
    return image
