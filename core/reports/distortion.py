"""What a linear model cannot describe: a clipped sensor, a curve, and a gain that changes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.data.records import Experiment
from core.numerics.regression import LEVEL, f_test
from core.numerics.signals import semidefinite_factor, solve_normal
from core.reports.evidence import Evidence, Lagged
from core.schema.results import Message

# A pile at an extreme is this share of the rows, and so many times as high as those beside it.
_PILE_SHARE, _PILE_ROWS, _PILE_HEIGHT = 0.04, 10, 3.0
# A curve matters if it makes this share of the simulation's spread, and of the errors' size.
_OF_RESPONSE, _OF_ERRORS = 0.05, 0.3
_WHITENING_LAGS = 10
# Each curve that passes through the plant costs two or three simulations.
_MOST_CHANNELS = 6
# A change of gain is told from a slow mode only if the response crosses its mean so often.
_CROSSINGS = 8
_IN_TIME = "in time"


def about_distortion(evidence: Evidence) -> Iterator[Message]:
    if evidence.system is None or not evidence.data.inputs:
        return
    curves = _Curves(evidence)
    for i, output in evidence.noisy:
        signals = (part[:, i] for part in (evidence.data.y, evidence.simulated, evidence.predicted))
        if clipping := list(about_clipping(output, evidence.grains[i], *signals)):
            yield from clipping
        elif (found := curves.best(i)) and found[1] == _IN_TIME:
            yield Message(
                code="plant_changed",
                message=f"A gain that changes over the record explains {found[0]:.0%} of the "
                f"squared errors in {output!r}, so the model is an average. Choose `rows` in which "
                "the plant stays the same.",
            )
        elif found:
            share, place = found
            yield Message(
                code="nonlinear",
                message=f"A static curve {place} explains {share:.0%} of the squared errors in "
                f"{output!r}, so the gain varies with the level. Use a hammerstein_wiener model "
                "for a curve at either end, or equations; or keep to a narrower range.",
            )


def about_clipping(
    output: str, grain: float, y: Vector, simulated: Vector, predicted: Vector
) -> Iterator[Message]:
    ends = np.nanmin(y), np.nanmax(y)
    if limits := [end for end in ends if _is_clipped(y, simulated, predicted, grain, end)]:
        yield Message(
            code="clipped_output",
            message=f"{np.isin(y, limits).mean():.0%} of the rows of {output!r} lie at exactly "
            f"{' or '.join(f'{end:.6g}' for end in limits)}, so the sensor is clipped and the "
            "gain is too small. Mark those values as missing, or use a hammerstein_wiener "
            "model with a saturation at its output.",
        )


def piles_up(y: Vector, end: float) -> bool:
    """Whether enough of a signal's values lie at one of its ends for it to be clipped there."""
    return bool((y == end).sum() >= max(_PILE_SHARE * (~np.isnan(y)).sum(), _PILE_ROWS))


def _is_clipped(y: Vector, simulated: Vector, predicted: Vector, grain: float, end: float) -> bool:
    """Values also pile up where a plant rests, if its sensor is coarse or has no noise. They are
    clipped if the plant moves meanwhile, or if the noise that other rows have is gone."""
    known, piled = ~np.isnan(y), y == end
    if not piles_up(y, end):
        return False
    others = known & ~piled
    values, counts = np.unique(y[others], return_counts=True)
    beside = counts[np.argsort(np.abs(values - end))[:5]]
    if len(beside) < 3 or piled.sum() < _PILE_HEIGHT * np.median(beside):
        return False
    if simulated[piled].std() > max(grain / 2, 0.02 * y[known].std()):
        return True
    rests_there = end in (0, y[known][0])
    errors = (y - predicted)[others], np.diff(y[others], 2)
    return not rests_there and min(np.median(np.abs(part)) for part in errors) > 2 * grain


class _Curves:
    """Lagrange multiplier tests of a cubic in three places. At the output its terms are powers of
    the simulation. At an input they are the plant's response to powers of that input, and inside
    the plant, as for a spring that hardens, its response to powers of the simulation. A gain that
    changes has the simulation times powers of the time."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    def best(self, i: int) -> tuple[float, str] | None:
        """Return the share of the squared simulation errors that a curve explains, and where."""
        evidence, data, simulated = (
            self._evidence,
            self._evidence.data,
            self._evidence.simulated[:, i],
        )
        rest, spread = evidence.measured[:, i] - simulated, simulated.std()
        least = max(_OF_RESPONSE * spread, evidence.grains[i] / 2, _OF_ERRORS * np.nanstd(rest))
        if not 0 < least < np.nanstd(rest):
            return None
        z = (simulated - simulated.mean()) / spread
        places = {"at the output": [z, z * z, z * z * z]}
        places |= {name: [z, *parts[:, :, i]] for name, parts in self._input_responses.items()}
        if len(data.outputs) <= _MOST_CHANNELS:
            places["inside the plant"] = [z, *self._responses(0, [z, z * z, z * z * z])[:, :, i]]
        if np.count_nonzero(np.diff(z > 0)) >= _CROSSINGS:
            time = np.linspace(-1, 1, len(z))
            places[_IN_TIME] = [z, z * time, z * time * time]
        drifts, found = evidence.drifts(data.outputs[i], data.rows), []
        known = np.isfinite(rest)
        for place, terms in places.items():
            signals = np.array([rest, *terms])
            signals = signals if known.all() else signals[:, known]
            raw = _covariance(signals)
            # Under drift only the whitened signals can size the terms. Else most tests end here.
            if not (drifts or _removed(raw, raw) > least**2):
                continue
            if (white := self._whitened(signals, rest)) is not None:
                removed = _removed(raw, white if drifts else raw)
                found += [(removed / raw[0, 0], place)] if removed > least**2 else []
        return max(found, default=None)

    @cached_property
    def _input_responses(self) -> dict[str, Array]:
        """No curve can be seen in an input of two levels."""
        data = self._evidence.data
        signals = ((data.u - data.input_moments[0]) / data.input_moments[1]).T[:_MOST_CHANNELS]
        return {
            f"at the input {data.inputs[j]!r}": self._responses(j, [z * z, z * z * z])
            for j, z in enumerate(signals)
            if ((z > z.min()) & (z < z.max())).any()
        }

    def _responses(self, j: int, signals: list[Vector]) -> Array:
        """Return the plant's response to each signal at input j, (signals, rows, ny)."""
        data, system = self._evidence.data, self._evidence.system
        assert system is not None
        at_rest, found = np.zeros(len(system.plant.A)), []
        for signal in signals:
            u = np.tile(system.u0, (data.rows, 1))
            u[:, j] += data.input_moments[1][j] * (signal - signal.mean())
            parts = (Experiment(u[span], data.y[span]) for span in data.spans)
            found.append(np.concatenate([system.simulate(part, at_rest).mean for part in parts]))
        return np.array(found) - system.y0

    def _whitened(self, signals: Matrix, rest: Vector) -> Matrix | None:
        """Return the signals' covariance behind the filter that whitens `rest`, if the last two
        then explain a significant part of the first."""
        lags = min(_WHITENING_LAGS, signals.shape[1] // 20)
        if signals.shape[1] < 3 * lags + 13:
            return None
        lagged = Lagged([rest], self._evidence.data.spans, lags, close_gaps=True)
        whitening = np.concatenate([[1.0], -lagged.weights(0, lagged.past(0))[1:]])
        white = np.array([np.convolve(signal, whitening, "valid") for signal in signals])
        *given, square, cube = range(1, len(signals))
        p = f_test(gram := _covariance(white), white.shape[1], 0, given, [square, cube])
        return gram if p < LEVEL / _MOST_CHANNELS else None


def _covariance(signals: Matrix) -> Matrix:
    centred = signals - signals.mean(axis=1, keepdims=True)
    return np.asarray(centred @ centred.T / max(signals.shape[1] - 1, 1))


def _removed(raw: Matrix, fitting: Matrix) -> float:
    """Return the variance that the last two signals remove from the first, beyond what those
    between do. `raw` is their covariance, and `fitting` the one that sets their weights."""
    mixing = np.eye(len(raw))[1:-1]
    mixing[-1, -2:] = solve_normal(fitting[1:, 1:].copy(), fitting[0, 1:].copy(), 1e-9)[-2:]
    return float(semidefinite_factor(mixing @ raw @ mixing.T, 1e-12)[-1, -1] ** 2)
