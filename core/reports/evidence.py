"""A model beside data: what the checks of a fit have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.families.base import Family
from core.families.roles import Linear, WithCurves
from core.numerics.signals import lagged_gram, semidefinite_factor, solve_normal
from core.reports.residuals import standardised_errors
from core.reports.scores import Tracks
from core.schema.results import Score
from core.systems.linear import LinearSystem

# A mode drifts if the record holds fewer of its time constants than this. Least squares puts the
# pole of a random walk within 30/rows of 1 in about 999 records of 1,000 (Fuller, 1976).
_DRIFT = 30.0
# Gaps can cut a record into very many pieces. The longest of them are evidence enough.
_MOST_PIECES = 300


@dataclass(frozen=True)
class Evidence:
    """The model at θ, `run` on `data`, with the `scores` of that run. Signals are (rows, ny)."""

    family: Family
    theta: Vector
    data: Data
    run: Tracks
    scores: dict[str, Score]

    @cached_property
    def errors(self) -> Matrix:
        """One-step errors over their standard deviations; NaN where there is none."""
        return standardised_errors(self.data, self.run.predicted)

    @cached_property
    def measured(self) -> Matrix:
        """The outputs, in the rows where the model has an error."""
        return np.where(np.isnan(self.errors), np.nan, self.data.y)

    @cached_property
    def simulated(self) -> Matrix:
        return np.concatenate([track.mean for track in self.run.simulated])

    @cached_property
    def predicted(self) -> Matrix:
        return np.concatenate([track.mean for track in self.run.predicted])

    @cached_property
    def system(self) -> LinearSystem | None:
        """The model, if it is a linear black box."""
        if isinstance(self.family, Linear) and not isinstance(self.family, WithCurves):
            return self.family.system(self.theta)
        return None

    @cached_property
    def noisy(self) -> list[tuple[int, str]]:
        """The outputs with more error than the computer's rounding, whose pattern means nothing."""
        fits = enumerate(self.scores.items())
        return [(i, name) for i, (name, fit) in fits if (fit.prediction or 0) < 100 - 1e-5]

    @cached_property
    def grains(self) -> Vector:
        return np.array([grain(y) for y in self.data.y.T])

    def drifts(self, output: str, rows: int) -> bool:
        """Whether the model expects an output to wander from its simulation over so many rows."""
        if self.system is None:
            fit = self.scores[output]
            return bool((fit.prediction_rmse or 0) < 0.5 * (fit.simulation_rmse or np.inf))
        return bool(self.system.K.any() and (1 - self._radius) * rows < _DRIFT)

    @cached_property
    def _radius(self) -> float:
        assert self.system is not None
        return float(np.abs(np.linalg.eigvals(self.system.A)).max(initial=0))


class Lagged:
    """Least squares among `signals` and their past, on the rows where all of them are known.

    A column is a pair (signal, lag), and every regression has a constant. With `close_gaps`, the
    rows on either side of a gap count as neighbours.
    """

    def __init__(
        self, signals: Sequence[Vector], spans: Sequence[slice], lags: int, close_gaps: bool = False
    ) -> None:
        z = np.array([*signals, np.ones(len(signals[0]))])
        known: Mask = np.asarray(np.isfinite(z).all(axis=0))
        if known.any():
            z[:-1] -= z[:-1].mean(axis=1, keepdims=True, where=known)
        pieces = [z[:, span][:, known[span]] for span in spans]
        if not (close_gaps or known.all()):
            pieces = [z[:, span][:, run] for span in spans for run in _runs(known[span], lags)]
        pieces = sorted(pieces, key=lambda piece: -piece.shape[1])[:_MOST_PIECES]
        self.lags, self._width = lags, len(z)
        self.rows = sum(max(piece.shape[1] - lags, 0) for piece in pieces)
        self.gram: Matrix = np.zeros((len(z) * (lags + 1),) * 2)
        for piece in pieces:
            self.gram += lagged_gram(np.ascontiguousarray(piece), lags)

    def past(self, signal: int, first: int = 1) -> list[int]:
        """Return the places in `gram` of a signal at each lag from `first` on."""
        return list(range(first * self._width + signal, len(self.gram), self._width))

    @property
    def constant(self) -> int:
        return self._width - 1

    def weights(self, target: int, regressors: Sequence[int]) -> Vector:
        """Return the least-squares weights of the constant, and then of `regressors`."""
        order = [self.constant, *regressors]
        return solve_normal(self.gram[np.ix_(order, order)], self.gram[order, target], 1e-12)

    def left(self, target: int, regressors: Sequence[int]) -> np.float64:
        """Return the sum of squares that `regressors` leave of the signal `target`."""
        order = [self.constant, *regressors, target]
        factor = semidefinite_factor(self.gram[np.ix_(order, order)], 1e-13)
        return np.float64(max(factor[-1, -1] ** 2, 1e-13 * self.gram[target, target]))


def grain(signal: Vector) -> float:
    """Return a small step between two of a signal's values: its resolution, if it is quantised."""
    steps = np.sort(np.diff(np.unique(signal[~np.isnan(signal)])))
    return float(steps[len(steps) // 10]) if len(steps) > 1 else 0.0


def usual_size(errors: Vector) -> float:
    """Return the size that nine in ten of the known errors stay within; NaN if none is known."""
    sizes = np.abs(errors[~np.isnan(errors)])
    rank = 9 * len(sizes) // 10
    return float(np.partition(sizes, rank)[rank]) if len(sizes) else np.nan


def _runs(known: Mask, longer_than: int) -> Iterator[slice]:
    starts, stops = np.flatnonzero(np.diff(known, prepend=False, append=False)).reshape(-1, 2).T
    long = stops - starts > longer_than
    return map(slice, starts[long], stops[long])
