"""The record's own frequency response beside a model's, and a resonance that the model misses.

The estimate is the model's response, plus that from an input to the errors of its simulation. The
model takes the bulk of the leakage with it, so plain means over a few lines will do for the rest.
"""

import functools

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.families.base import Family
from core.numerics import leftover
from core.numerics.leftover import Complex
from core.reports import resonance
from core.reports.evidence import Evidence
from core.reports.scores import Tracks
from core.schema.results import Band, FrequencyChannel, Overlay, Result

# Of a longer record, the stretch of so many rows in which the inputs move most is used.
# That is judged by rows so far apart.
_FEWEST_ROWS, _MOST_ROWS, _GLANCE = 40, 2**15, 61
# There are at most so many points, each a mean over at least so many lines.
_POINTS, _FEWEST_LINES = 36, 4
# A point is drawn if its 95% radius is under the model's magnitude, or this share of its own.
_CLEAR = 0.4
# A missed resonance is drawn at so many half-widths from its peak. 95% of a circular error lies
# within this many times its root mean square.
_ABOUT_PEAK, _CIRCLE = np.array([-4, -2, -1, -0.5, 0, 0.5, 1, 2, 4]), 1.73
# In a closed loop, an error is taken to move the input for at most this share of the record.
_LOOP_MEMORY = 0.05
_IN_LOOP = ("closed_loop", "feedback", "controller_fitted")


def add_spectrum(result: Result, family: Family, theta: Vector, data: Data, run: Tracks) -> None:
    """Add to a result that has its Bode plot the points to lay over it, and any warning."""
    plots, scores = result.plots, result.fit and result.fit.estimation
    if not (
        plots and plots.frequency_response and scores and data.inputs and data.rows >= _FEWEST_ROWS
    ):
        return
    evidence = Evidence(family, theta, data, run, scores)
    in_loop = any(message.code in _IN_LOOP for message in result.warnings)
    rows, dft = _transformed(evidence, in_loop)
    inputs, errors, news = np.split(dft, [len(data.inputs), len(data.inputs) + len(data.outputs)])
    unit = 2 * np.pi / (rows * data.sample_time)
    plotted, plots.spectrum = np.array(plots.frequency_response.frequencies) / unit, {}
    delays, noisy = evidence.system.delays if evidence.system else None, dict(evidence.noisy)
    for i, output in enumerate(data.outputs):
        plots.spectrum[output] = {}
        for j, name in enumerate(data.inputs):
            curve = plots.frequency_response.channels[output][name]
            delay = 0 if delays is None else int(delays[i, j])
            channel = _Channel(rows, inputs[j], errors[i], delay, plotted, curve)
            found = channel.screened() if i in noisy else None
            if found and not resonance.is_confirmed(evidence, i, j, delay, found, rows):
                found = None
            plots.spectrum[output][name] = channel.overlay(unit, news if in_loop else None, found)
            if found:
                sizes = abs(found.peak), channel.model_size(np.array([found.line]))[0]
                result.warnings.append(resonance.warning(name, output, unit * found.line, *sizes))


def _transformed(evidence: Evidence, in_loop: bool) -> tuple[int, Complex]:
    """Return a number of rows, and over those the DFTs of the inputs, of the simulation's errors
    and, `in_loop`, of the one-step errors. Experiments lie end to end, on an even grid."""
    data, parts = evidence.data, []
    for e, span, track in zip(data.experiments, data.spans, evidence.run.simulated, strict=True):
        own = _busiest(e.u) if len(e) > _MOST_ROWS else slice(0, len(e))
        signals = [e.u[own], track.measured(e.y)[own] - track.mean[own]]
        signals += [evidence.errors[span][own]] if in_loop else []
        part = np.ascontiguousarray(np.concatenate(signals, axis=1).T)
        if e.times is not None:
            times = e.times[own]
            steps = min((times[-1] - times[0]) // data.sample_time + 1, 4 * len(times))
            grid = times[0] + data.sample_time * np.arange(steps)
            part = np.array([np.interp(grid, times, signal) for signal in part])
        before = () if e.before is None or own.start else e.before
        for k, signal in enumerate(part):
            leftover.level_ends(signal, before[k] if k < len(before) else np.nan)
        parts.append(part)
    joined = parts[0] if len(parts) == 1 else np.hstack(parts)[:, : 2 * _MOST_ROWS]
    rows = next_fast_len(joined.shape[1], real=True)
    return rows, rfft(joined, rows)


def _busiest(u: Matrix) -> slice:
    """Return the stretch, of those that overlap by half, in which the inputs vary most."""
    starts = [*range(0, len(u) - _MOST_ROWS, _MOST_ROWS // 2), len(u) - _MOST_ROWS]
    spreads = np.array([u[t : t + _MOST_ROWS : _GLANCE].var(axis=0) for t in starts])
    first = starts[(spreads / (spreads.max(axis=0) + 1e-300)).sum(axis=1).argmax()]
    return slice(first, first + _MOST_ROWS)


@functools.lru_cache(maxsize=64)
def _edges(lines: int) -> tuple[Vector, Vector]:
    """Return the lines that part the windows, and each window's middle."""
    ratio, edges = max(lines / _FEWEST_LINES, 1) ** (1 / _POINTS), [1.0]
    while (
        edge := max(np.rint(edges[-1] * ratio), edges[-1] + _FEWEST_LINES)
    ) + _FEWEST_LINES <= lines:
        edges.append(edge)
    found = np.array([*edges, lines])
    return found, (found[:-1] + found[1:] - 1) / 2


class _Channel:
    """One input and one output. Frequencies are in lines, and `curve` is the model's at `plotted`.

    The input is delayed as in the model, so that what is left turns slowly from line to line.
    """

    def __init__(
        self,
        rows: int,
        U: Complex,
        V: Complex,
        delay: int,
        plotted: Vector,
        curve: FrequencyChannel,
    ) -> None:
        self.rows, self.delay, self._lines = rows, delay, np.arange(float(len(U)))
        self._U, self._V = U * self._lag(self._lines) if delay else U, V
        self._plotted = plotted
        self._size, self._phase = np.array([curve.magnitude.value, curve.phase.value], float)

    def _lag(self, lines: Vector) -> Complex:
        return np.asarray(np.exp(lines * (-2j * np.pi * self.delay / self.rows)))

    def model_size(self, lines: Vector) -> Vector:
        logs = np.interp(np.log(lines), np.log(self._plotted), np.log(self._size + 1e-300))
        return np.asarray(np.exp(logs))

    def screened(self) -> resonance.Missed | None:
        return resonance.screened(
            self._U, self._V, np.interp(self._lines, self._plotted, self._size)
        )

    def overlay(
        self, unit: float, news: Complex | None, missed: resonance.Missed | None
    ) -> Overlay:
        """`unit` is the frequency of the first line, and `news` the one-step errors of a loop."""
        edges, lines = _edges(len(self._U))
        left, radii = np.empty(len(lines), complex), np.empty(len(lines))
        instrument = self._U if news is None else self._external(news)
        leftover.averages(self._U, self._V, instrument, edges, left, radii)
        if missed is not None:
            lines, left, radii = _with_peak(lines, left, radii, missed)
        model = self.model_size(lines)
        turn = 360 * self.delay / self.rows
        phase = np.interp(lines, self._plotted, self._phase)
        relative = model + left * np.exp(-1j * np.radians(phase + turn * lines))
        size = np.abs(relative)
        table = np.array([unit * lines, size, np.maximum(size - radii, 0), size + radii])
        shown = (radii < np.maximum(model, _CLEAR * size)) & (lines <= self.rows / 2)
        scale = 10 ** (3 - np.floor(np.log10(table[[0, 1, 1, 1]] + 1e-100)))
        frequencies, value, lower, upper = (np.rint(table * scale) / scale)[:, shown].tolist()
        return Overlay(
            frequencies=frequencies,
            magnitude=Band(value=value, lower=lower, upper=upper),
            phase=np.round(phase + np.angle(relative, deg=True), 1)[shown].tolist(),
        )

    def _external(self, news: Complex) -> Complex:
        """Return the input without what present and past errors have made of it through the loop.
        That part would draw the estimate to the controller's inverse."""
        Z = self._U
        for E in news:
            effects = irfft(Z * E.conj(), self.rows) / (2 * np.vdot(E, E).real / self.rows + 1e-300)
            effects[self.delay + int(_LOOP_MEMORY * self.rows) + 1 :] = 0.0
            Z = Z - E * rfft(effects)
        return Z


def _with_peak(
    lines: Vector, left: Complex, radii: Vector, found: resonance.Missed
) -> tuple[Vector, Complex, Vector]:
    """Put the fitted resonance in place of the means about it, which would blur it."""
    near, shape = found.line + found.width * _ABOUT_PEAK, 1 / (1 + 1j * _ABOUT_PEAK)
    own = near, found.level + found.peak * shape, np.full(len(near), _CIRCLE * found.variance**0.5)
    before, after = lines < near[0], lines > near[-1]
    lines, left, radii = (
        np.concatenate([old[before], new[near >= 1], old[after]])
        for old, new in zip((lines, left, radii), own, strict=True)
    )
    return lines, left, radii
