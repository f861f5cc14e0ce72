"""One output's fit, in rounds. Each tunes the kernel, and then learns from it and from the errors
how many taps and rows to use, the noise's colour, and the delays. It ends when none changes.

Given the taps the noise is an autoregression, and given that the taps are a regression of whitened
signals. So the rounds descend the prediction error, and hold in a closed loop too.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Indices, Vector
from core.data.events import has_events
from core.data.records import Data
from core.errors import EstimationError
from core.methods.impulse_response.fitted import ENOUGH, REST_OF_TAPS, Fitted, fitted
from core.methods.impulse_response.kernel import (
    COORDINATES,
    MarginalLikelihood,
    Posterior,
    first_kernel,
)
from core.methods.impulse_response.noise import EXACT, better_filter
from core.methods.impulse_response.regression import Regression, Shape
from core.methods.spectrum.look import Look
from core.numerics.optimiser.descent import Descent
from core.schema.models.impulse_response import MOST_NOISE_LAGS, MOST_TAPS, MOST_TAPS_OF_OUTPUT
from core.state import State
from core.systems.taps import MOST_UNSCORED

_FIRST_TAPS, _FEWEST_TAPS = 60, 10
# Rows are left out until inputs from before the record would explain this share of the noise's
# variance in one row.
_REST_OF_ROWS = 0.1
# Taps are cut if there are this many times what is needed. Their number becomes this multiple of
# that, but grows by at most this factor in a round.
_TOO_MANY, _SPARE, _GROWTH = 2.0, 1.15, 4.0
# The taps begin this much before a delay that a scan has found: so many rows, and this share of it.
_EARLY_ROWS, _EARLY_SHARE = 10, 0.1
# A second part is looked for over so many times the taps of the first, and at least so many. It is
# added if the errors call for it by so many standard deviations.
_FURTHER, _LEAST_LOOKED, _SURPRISE = 3, 150, 3.0
# After so many rounds only the filter changes, so that they cannot go in circles.
_FREE_ROUNDS, _MOST_ROUNDS = 20, 60


@dataclass(frozen=True)
class Round(State):
    """What a round begins from: a `Shape`, the filter D that is `whitening` the noise, and the
    kernel's `point`. In a closed loop it is `delayed` by a row, and has the last round's
    `errors`."""

    inputs: Indices
    nk: Indices
    taps: Indices
    skipped: int
    whitening: Vector
    point: Vector
    delayed: bool
    errors: Vector | None = None
    early: bool = True
    number: int = 0
    iterations: int = 0

    @property
    def shape(self) -> Shape:
        return Shape(self.inputs, self.nk, self.taps, self.skipped)


class Output:
    """`data` have one output. `nk`, `taps` and `lags` are given if the user has fixed them."""

    def __init__(
        self, data: Data, nk: Indices | None, taps: Indices | None, lags: int | None
    ) -> None:
        self._data, self._nk, self._taps, self._lags = data, nk, taps, lags
        self.at_rest = data.began_at_rest or has_events(data)
        self._look = Look(data, None, None)

    def first(self, delayed: bool = False) -> Round:
        nk, count = self._nk, len(self._data.inputs)
        if nk is None:
            early = self._look.delays - _EARLY_ROWS - _EARLY_SHARE * self._look.delays
            nk = np.maximum(early, delayed).astype(np.int64)
        taps = (
            np.full(count, min(_FIRST_TAPS, self._most(count)))
            if self._taps is None
            else self._taps
        )
        point = np.append(np.tile(first_kernel(0.2, taps.max(), smooth=True), count), np.log(0.1))
        return Round(
            np.arange(count), nk, taps, self._skipped(nk, taps / 2), np.ones(1), point, delayed
        )

    def _most(self, parts: int) -> int:
        return min(MOST_TAPS, MOST_TAPS_OF_OUTPUT // parts, 2 * self._data.rows)

    def _skipped(self, nk: Indices, memory: Vector) -> int:
        rows = self._data.rows / len(self._data.experiments)
        most = min(nk.max() + MOST_UNSCORED * rows, 0.75 * rows)
        return 0 if self.at_rest else int(min((nk + memory).max(), most))

    def run(self, at: Round, tolerance: float, most_iterations: int, late: bool) -> Round | Fitted:
        """Return the next round, or the fit. One that is `late` must end."""
        regression = Regression(self._data, at.shape)
        normal = regression.normal(at.whitening, at.errors)
        objective = MarginalLikelihood(normal, at.taps, np.exp(at.point[-1]))
        descent = Descent(objective, tolerance)
        start = descent.begin(at.point.clip(objective.lower, objective.upper))
        if normal.rows < _FEWEST_TAPS or not np.isfinite(start.cost):
            raise EstimationError(
                "data.rows",
                f"Only {normal.rows} values of {self._data.outputs[0]!r} follow the rows that "
                "inputs from before the record reach, and they determine no response.",
                "Use more rows, or give `inputs_before` if the plant was at rest.",
            )
        end = descent.run(replace(start, iterations=at.iterations), most_iterations)
        posterior, termination = objective.posterior(end.point), end.termination
        errors = regression.errors(posterior.s * posterior.mean)
        at = replace(at, point=end.point, number=at.number + 1, iterations=end.iterations)
        if termination != "max_iterations" and (later := self._next(at, posterior, errors)):
            if not late and at.number < _MOST_ROUNDS:
                in_loop = len(later.whitening) > 1 and self._look.is_in_loop
                return replace(later, errors=errors if in_loop else None)
            termination = "max_seconds" if late else "max_iterations"
        assert termination is not None
        fit = fitted(self._data, regression, posterior, at.whitening, errors)
        return replace(fit, iterations=at.iterations, termination=termination)

    def _next(self, at: Round, posterior: Posterior, errors: Vector) -> Round | None:
        """The filter and the sizes change together, and then come the delays and the parts. Until
        those stand the filter has one lag, or it could take a mode that is still missing for
        noise."""
        later = self._refiltered(at, errors)
        if at.number <= _FREE_ROUNDS:
            if self._takes_controller(at, posterior):
                return replace(self.first(delayed=True), iterations=at.iterations)
            later = self._resized(later, posterior, shrink=later is at)
            if later is at:
                later = self._without_idle_taps(at, posterior) or at
            if later is at and at.early:
                later = self._with_more_parts(at, posterior) or at
        if later is at and at.early:
            later = self._refiltered(at := replace(at, early=False), errors)
        return None if later is at else later

    def _refiltered(self, at: Round, errors: Vector) -> Round:
        lags = range(2 if at.early else MOST_NOISE_LAGS + 1)
        lags = lags if self._lags is None else range(self._lags, self._lags + 1)
        if (found := better_filter(errors, self._data.spans, at.whitening, lags)) is None:
            return at
        point = np.append(at.point[:-1], at.point[-1] + np.log(found[1]))
        return replace(at, whitening=found[0], point=point)

    def _takes_controller(self, at: Round, posterior: Posterior) -> bool:
        """Whether a tap with no delay is in use, although the loop is closed."""
        if self._nk is not None or at.delayed:
            return False
        direct = any(not posterior.idle_taps(j) for j in np.flatnonzero(at.nk == 0).tolist())
        return direct and self._look.is_in_loop

    def _resized(self, at: Round, posterior: Posterior, shrink: bool) -> Round:
        onsets = np.array([at.nk[at.inputs == j].min() for j in at.inputs])
        most = np.maximum(self._most(len(at.inputs)) - (at.nk - onsets), 1)
        needed = np.clip(posterior.needed_taps(REST_OF_TAPS), _FEWEST_TAPS, most)
        short, later = at.taps < ENOUGH * needed, at
        if self._taps is None and (short | (shrink & (at.taps > _TOO_MANY * needed))).any():
            taps = np.minimum(_SPARE * needed, _GROWTH * at.taps).clip(max=most)
            later = replace(at, taps=np.where(short | shrink, taps, at.taps).astype(np.int64))
        memory = np.minimum(posterior.needed_taps(_REST_OF_ROWS * posterior.rows), later.taps)
        skipped = self._skipped(at.nk, memory)
        if later is not at or not shrink or at.skipped < ENOUGH * skipped:
            return replace(later, skipped=skipped)
        return at

    def _without_idle_taps(self, at: Round, posterior: Posterior) -> Round | None:
        """A second part keeps the delay that the first had when it was added."""
        if self._nk is not None or len(at.inputs) > len(self._data.inputs):
            return None
        idle = np.array([posterior.idle_taps(j) for j in range(len(at.nk))])
        if not (idle := np.minimum(idle, np.maximum(at.taps - _FEWEST_TAPS, 0))).any():
            return None
        point = at.point.copy()
        point[:-1:COORDINATES] -= posterior.fall(idle)
        taps = at.taps - idle if self._taps is None else at.taps
        return replace(at, nk=at.nk + idle, taps=taps, point=point)

    def _with_more_parts(self, at: Round, posterior: Posterior) -> Round | None:
        """One kernel cannot be smooth and short for a strong mode, and yet rough and long for a
        faint one. Where the errors call for it, an input gets a second (Chen and others, 2014)."""
        single = np.flatnonzero(np.bincount(at.inputs) == 1)
        room = self._most(len(at.inputs) + len(single))
        taps = np.clip(_FURTHER * at.taps[single], _LEAST_LOOKED, min(room, self._data.rows // 2))
        taps = taps if self._taps is None else self._taps[single]
        if (
            not len(single)
            or posterior.noise < EXACT
            or at.taps.sum() + taps.sum() > MOST_TAPS_OF_OUTPUT
        ):
            return None
        both = np.r_[at.inputs, single], np.r_[at.nk, at.nk[single]], np.r_[at.taps, taps]
        normal = Regression(self._data, Shape(*both, at.skipped)).normal(at.whitening, at.errors)
        places, ends = np.arange(at.taps.sum()), at.taps.sum() + np.cumsum(taps)
        surprises = [
            max(
                posterior.surprise(normal, places, slice(end - n, end - n + max(n // k, 1)))
                for k in (1, _FURTHER)
            )
            for end, n in zip(ends, taps, strict=True)
        ]
        if not (added := np.array(surprises) > _SURPRISE).any():
            return None
        kept = np.r_[np.ones(len(at.inputs), bool), added]
        inputs, nk, taps = (part[kept] for part in both)
        size = posterior.s.max() / 30
        kernels = [first_kernel(size, 2 * count, smooth=False) for count in taps[len(at.inputs) :]]
        point = np.r_[at.point[:-1], np.ravel(kernels), at.point[-1]]
        return replace(at, inputs=inputs, nk=nk, taps=taps, point=point)
