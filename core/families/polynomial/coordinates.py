"""The local coordinates in which a polynomial model's Jacobian is taken."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.families.polynomial import kernels as k
from core.families.polynomial.structure import Structure

# A polynomial this small at q = 1 makes the signals that it filters nearly equal from row to row.
_SLOW = 0.02
_MOST_DIFFERENCES = 8


@dataclass(frozen=True)
class Columns:
    """One experiment's coordinates, the recipes of their lagged signals, and their mixing."""

    places: Indices
    recipes: Indices
    mix: Matrix | None

    def first(self, count: int) -> "Columns":
        mix = None if self.mix is None else self.mix[:count, :count]
        return Columns(self.places[:count], self.recipes[:count], mix)


class Coordinates:
    """The entries of θ that move. The first `shared` serve all experiments; the rest are states.

    The lags of a `smooth` signal are nearly collinear, as in any plant that is sampled fast, and
    their normal equations would lose every digit. Its differences take their place.
    """

    def __init__(
        self, s: Structure, moving: Mask, experiments: int, level: int, smooth: tuple[int, ...]
    ) -> None:
        recipes, moving = s.recipes(), moving.copy()
        used = np.zeros(len(recipes), bool)
        used[: s.coefficients] = moving[: s.coefficients]
        used[s.coefficients] = s.offset != k.ABSENT and moving[s.offset]
        if level != k.ABSENT:
            moving[s.offset], moving[s.offset + 1 + level] = False, True
        self.entries: Indices = moving.nonzero()[0]
        self.shared = int(np.count_nonzero(moving[: s.x0.start] if s.states else moving))
        self.basis = np.eye(len(self.entries)) if smooth else None
        self.experiments: list[Columns] = []
        at = self.shared
        for i in range(experiments):
            used[s.coefficients + 1 :] = own = moving[s.x0][i * s.states : (i + 1) * s.states]
            places = np.arange(self.shared + np.count_nonzero(own))
            places[self.shared :] += at - self.shared
            at, mix = at + len(places) - self.shared, None
            if self.basis is not None:
                mix = _differences(recipes[used, 0].tolist(), smooth)
                self.basis[np.ix_(places, places)] = mix.T
            self.experiments.append(Columns(places, recipes[used], mix))


def _differences(signals: list[int], smooth: tuple[int, ...]) -> Matrix:
    mix, at = np.eye(len(signals)), 0
    for signal, run in groupby(signals):
        count = len(list(run))
        for i in range(count if signal in smooth and count <= _MOST_DIFFERENCES else 0):
            mix[at + i, at : at + i + 1] = [(-1) ** j * math.comb(i, j) for j in range(i + 1)]
        at += count
    return mix


def smooth_signals(s: Structure, values: list[float], simulation: bool) -> tuple[int, ...]:
    """Return the sensitivities that pass through a slow polynomial at θ = `values`."""

    def slow(part: slice) -> bool:
        return part.stop > part.start + 1 and abs(1 + sum(values[part])) < _SLOW

    smooth = [k.BY_A] * slow(s.a) + [k.BY_D] * slow(s.d)
    through_c = slow(s.a if simulation else s.c)
    smooth += [k.BY_C, k.BY_STATE] * through_c
    for i, f in enumerate(s.f):
        if through_c or slow(f):
            smooth += range(k.BY_INPUT + 3 * i, k.BY_INPUT + 3 * i + 3)
    return tuple(smooth)


def integrating_input(s: Structure, values: list[float], rows: float, scales: Vector) -> int:
    """Return the strongest input whose response takes over half of `rows`, or ABSENT."""
    shared, strongest = _mean_delay(values[s.a]), (0.0, k.ABSENT)
    for i, (b, f) in enumerate(zip(s.b, s.f, strict=True)):
        if shared + _mean_delay(values[f]) > 0.5 * rows and (pull := sum(values[b])):
            strongest = max(strongest, (abs(pull) * scales[i], i))
    return strongest[1]


def _mean_delay(coefficients: list[float]) -> float:
    """Return the size of the mean delay of 1/P, in rows: infinite for an integrator."""
    total = 1 + sum(coefficients)
    moment = sum(lag * value for lag, value in enumerate(coefficients, 1))
    return abs(moment / total) if total else math.inf
