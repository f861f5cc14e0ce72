"""A first look at one output's record: its delays, and whether a loop was closed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Indices, Vector
from core.data.delays import from_row, with_delayed_inputs
from core.data.events import has_events
from core.data.pieces import measured_pieces
from core.data.records import Data
from core.methods.selection.delays import DRIFTING, WHITE, scan_jointly
from core.methods.spectrum.gaps import bridged
from core.methods.spectrum.inputs import are_alike
from core.methods.spectrum.predictor import Predictor, centred, most_lags
from core.reports.distortion import about_clipping
from core.reports.evidence import grain
from core.reports.loops import about_unexcited, is_closed_loop, reactions
from core.schema.methods.spectrum import fewest_rows
from core.schema.results import Message

_LOOKING_LAGS = 20
# Delays are sought in so many rows. A predictor begins this much sooner, in case one is too long.
_SCANNED_ROWS, EARLY_LAGS = 2**15, 5
# Errors below this share of the output's spread are rounding.
_ROUNDING = 1e-6
# A response under this share of the feedthrough is next to none, as a controller's inverse has.
_LITTLE = 0.3


class Look:
    """`data` have one output. `period` is that of their inputs, if they have one, and `closed_loop`
    what the user has said."""

    def __init__(self, data: Data, period: int | None, closed_loop: bool | None) -> None:
        measured = tuple(e for e in data.experiments if not np.isnan(e.y).all())
        self._data, self._period = replace(data, experiments=measured), period
        self._stated_loop = closed_loop if data.inputs else None

    @cached_property
    def is_event(self) -> bool:
        """Whether an input is a few steps or blows. Its spectrum is then as smooth as leakage."""
        return not self._period and has_events(self._data)

    @cached_property
    def delays(self) -> Indices:
        """A delay turns the phase faster than a window can follow. One that a scan proposes is kept
        if it costs a predictor nothing, on the same rows."""
        longest = max(self._data.experiments, key=len).head(_SCANNED_ROWS)
        data = bridged(replace(self._data, experiments=(longest,)))
        u, y, best = data.u - longest.inputs_at_rest, data.y[:, 0], np.zeros(len(data.inputs), int)
        if not u.any():
            return best
        for whitening in (WHITE, DRIFTING):
            channels = scan_jointly([u if self.is_event else u - u.mean(axis=0)], [y], whitening)
            delays = np.array([max(channel.nk - 1, 0) for channel in channels])
            delays %= self._period or len(y)
            if are_alike(data):
                delays[:] = min(delays[delays > 0], default=0)
            if (delays != best).any() and self._is_better(data, delays, best):
                best = delays
        return best

    def _is_better(self, data: Data, delays: Indices, others: Indices) -> bool:
        rivals = [delayed(data, own, self.is_event, self._period) for own in (delays, others)]
        rows = min(rival.rows for rival in rivals)
        if rows < fewest_rows(data):
            return False
        tails = [
            replace(one, experiments=(from_row(one.experiments[0], one.rows - rows),))
            for one in rivals
        ]
        new, old = (Predictor(tail, most_lags(tail, _LOOKING_LAGS)).bic for tail in tails)
        return new <= old

    @cached_property
    def _predictor(self) -> Predictor:
        """It lacks the term without delay, in which a controller could pass for the plant."""
        data = centred(
            bridged(delayed(self._data, np.maximum(self.delays - EARLY_LAGS, 0), True, None))
        )
        return Predictor(data, most_lags(data, _LOOKING_LAGS), direct=False)

    @cached_property
    def _errors(self) -> Vector:
        return np.where(
            np.isnan(self._data.y[:, 0]),
            np.nan,
            self._predictor.errors(self._predictor.polynomials),
        )

    @property
    def _is_noisy(self) -> bool:
        return bool(np.sqrt(self._predictor.variance) > _ROUNDING * self._data.output_moments[1][0])

    @cached_property
    def _may_be_fed_back(self) -> bool:
        """Feedback leaves an input neither periodic nor a few steps."""
        free = self._stated_loop is None and not (self._period or self.is_event)
        return free and bool(np.ptp(self._data.u, axis=0).any()) and self._is_noisy

    @cached_property
    def _has_feedback(self) -> bool:
        """Feedback that can be seen at all biases a local fit by about the width of its band."""
        return self._may_be_fed_back and is_closed_loop(self._data, self._errors, 0.0)

    @cached_property
    def _opposition(self) -> float:
        """Feedback within a row may look just like feedthrough, which then works against the rest
        of the response. This is the least ratio of that rest, after a step, to such feedthrough."""
        if self._has_feedback or not self._may_be_fed_back:
            return np.inf
        direct = reactions(self._data, self._errors)
        return float(
            (self._predictor.steps()[direct != 0] / direct[direct != 0]).min(initial=np.inf)
        )

    @property
    def is_in_loop(self) -> bool:
        return bool(self._stated_loop or self._has_feedback or self._opposition < -_LITTLE)

    def messages(self) -> Iterator[Message]:
        data, y = self._data, self._data.y[:, 0]
        if not (np.ptp(data.u, axis=0).any() and self._is_noisy):
            return
        for j in range(0 if self._period or self._stated_loop is False else len(data.inputs)):
            yield from about_unexcited(data, j, noisy=True)
        if self._opposition < _LITTLE:
            taken = "a closed loop" if self._opposition < -_LITTLE else "feedthrough"
            yield Message(
                code="feedback",
                message=f"An input and {data.outputs[0]!r} move together within a row. The data "
                f"cannot tell a controller from feedthrough, and this was taken for {taken}. Set "
                "`closed_loop` to true or false.",
            )
        predicted = y - np.nan_to_num(self._errors)
        yield from about_clipping(
            data.outputs[0], grain(y), y, self._predictor.simulated(), predicted
        )


def delayed(data: Data, delays: Indices, at_rest: bool, period: int | None) -> Data:
    """Return the data with their inputs delayed. Rows that depend on inputs from before the record
    go, unless those were `at_rest` or have a `period`."""
    if not delays.any():
        return data
    parts = []
    for e in data.experiments:
        if period:
            rows = np.arange(len(e))[:, None] - delays
            parts.append(
                replace(e, u=np.take_along_axis(e.u, np.where(rows < 0, rows % period, rows), 0))
            )
        else:
            parts.append(
                with_delayed_inputs(e, delays.tolist(), e.inputs_at_rest if at_rest else None)
            )
    data = replace(data, experiments=tuple(parts))
    return data if period or at_rest else measured_pieces(data)
