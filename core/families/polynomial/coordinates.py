"""The local coordinates in which a polynomial model's Jacobian is taken."""

import math
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.families.polynomial import kernels as k
from core.families.polynomial.structure import Structure
from core.forms.predictor import Block

# A polynomial this small at q = 1 makes the signals that it filters nearly equal from row to row.
_SLOW = 0.02
_MOST_DIFFERENCES = 8
# Noise whose memory is this share of a record holds under two independent values of its level.
_DRIFT = 0.25
# The `level` of a choice in which none moves.
NO_LEVEL = -2


@dataclass(frozen=True)
class Columns:
    """One experiment's coordinates, the recipes of their lagged signals, and their mixing."""

    places: Indices
    recipes: Indices
    mix: Matrix | None

    def first(self, count: int) -> "Columns":
        mix = None if self.mix is None else self.mix[:count, :count]
        return Columns(self.places[:count], self.recipes[:count], mix)

    def block(self, lagged: Matrix, row: int) -> Block:
        """Return the Jacobian from `row` on, given that of the lagged signals."""
        values = lagged if self.mix is None else self.mix @ lagged
        return Block(slice(row, row + lagged.shape[1]), self.places, values[:, :, None])


class Choice(NamedTuple):
    """The input whose level moves in place of the output's, the signals that are differenced, and
    the states that are held."""

    level: int
    smooth: tuple[int, ...]
    held: tuple[int, ...]


class Coordinates:
    """The entries of θ that move. The first `shared` serve all experiments; the rest are states.

    The lags of a `smooth` signal are nearly collinear, as in any plant that is sampled fast, and
    their normal equations would lose every digit. Its differences take their place.
    """

    def __init__(self, s: Structure, moving: Mask, experiments: int, choice: Choice) -> None:
        (level, smooth, held), recipes, moving = choice, s.recipes, moving.copy()
        if level == NO_LEVEL:
            moving[s.offset] = False
        elif level != k.ABSENT:
            moving[s.offset], moving[s.offset + 1 + level] = False, True
        moving[s.x0].reshape(experiments, s.states)[:, list(held)] = False
        self.levels = np.zeros(1 + len(s.b), bool) if s.offset == k.ABSENT else moving[s.levels]
        used = np.concatenate([moving[: s.coefficients], self.levels, np.zeros(s.states, bool)])
        self.entries: Indices = moving.nonzero()[0]
        self.shared = int(np.count_nonzero(moving[: s.x0.start] if s.states else moving))
        self.basis = np.eye(len(self.entries)) if smooth else None
        self.experiments: list[Columns] = []
        at = self.shared
        for i in range(experiments):
            used[len(used) - s.states :] = own = moving[s.x0][i * s.states : (i + 1) * s.states]
            places = np.arange(self.shared + np.count_nonzero(own))
            places[self.shared :] += at - self.shared
            at, mix = at + len(places) - self.shared, None
            if self.basis is not None:
                mix = differences(recipes[used, 0].tolist(), smooth)
                self.basis[np.ix_(places, places)] = mix.T
            self.experiments.append(Columns(places, recipes[used], mix))


def differences(signals: list[int], smooth: tuple[int, ...]) -> Matrix:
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
    for at, f in zip(s.input_signals, s.f, strict=True):
        if through_c or slow(f):
            smooth += [at + k.BY_B, at + k.BY_F, at + k.BY_OWN_STATE]
    return tuple(smooth)


def faint_states(
    s: Structure, theta: Vector, c: Vector, rows: int, least: float
) -> tuple[int, ...]:
    """Return the states of which a unit adds less than `least` to what the others can mimic.

    The transients of several F are nearly collinear. Free, their states grow huge and cancel to fit
    the noise of the first rows, and drag the poles along a valley that has no end.
    """
    from scipy.linalg.lapack import dgeqp3

    signals = np.empty((s.input_signals.stop, rows))
    lengths = np.zeros(len(signals), np.int64)
    lengths[k.BY_STATE] = k.decay(signals[k.BY_STATE], c, c[:0])
    for at, f in zip(s.input_signals, s.f, strict=True):
        lengths[at + k.BY_OWN_STATE] = k.decay(signals[at + k.BY_OWN_STATE], c, theta[f])
    J = k.gather(signals, lengths, s.state_recipes, 0, min(rows, lengths.max() + s.states))
    R, order = dgeqp3(J.T, overwrite_a=True)[:2]
    return tuple(sorted(order[np.count_nonzero(np.abs(R.diagonal()) > least) :] - 1))


def noise_drifts(s: Structure, values: list[float], rows: float) -> bool:
    """Whether the disturbance on a plant integrates, or nearly does over so many `rows`."""
    if s.orders.drifts or not (s.b and s.orders.nd):
        return s.orders.drifts
    return 1 + sum(values[s.d]) <= 0 or _mean_delay(values[s.d]) > _DRIFT * rows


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
