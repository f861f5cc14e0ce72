"""The `spectrum` job, which takes one output a step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from core.arrays import Indices, Vector
from core.methods.base import Context, Method, Outcome, Step
from core.methods.spectrum.checks import about_spectrum, determined
from core.methods.spectrum.estimate import Estimate
from core.methods.spectrum.lines import Lines, period_of, whole_periods
from core.methods.spectrum.output import Finding, find
from core.methods.spectrum.polar import polar_bands
from core.methods.spectrum.resonances import resonances
from core.problem.problem import Problem
from core.problem.source import Draws
from core.schema.methods.spectrum import SpectrumSpec
from core.schema.progress import Progress
from core.schema.results import Band, FrequencyChannel, FrequencyResponse, Result
from core.state import State
from core.systems.plants import Complex
from core.uncertainty.bounds import Bounds

# By default all channels together have about so many frequencies, and each has between these.
_POINTS, _FEWEST_POINTS, _MOST_POINTS = 20_000, 300, 2048
# The phase of a response that is so many standard errors from zero can be followed.
_CLEAR = 3.0
_WINDOWS = "local rational method"
_PREDICTOR = "long ARX predictor"


@dataclass(frozen=True)
class Findings(State):
    outputs: tuple[Finding, ...] = ()


class _Grid(NamedTuple):
    """The `frequencies` of the result are at the places `order` among the rising `angles`, which
    are in radians a row."""

    frequencies: Vector
    angles: Vector
    order: Indices


class Spectrum(Method[Findings]):
    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.method, SpectrumSpec)
        self.problem, self._spec = problem, problem.method

    @cached_property
    def _period(self) -> int | None:
        return period_of(self.problem.data)

    @cached_property
    def _grid(self) -> _Grid:
        data, period = self.problem.data, self._period
        rows = max(map(len, data.experiments))
        angles = 2 * np.pi * np.arange(1, (rows + 1) // 2) / rows
        if period:
            lines = Lines.of(whole_periods(data.of_output(0), period), period)
            harmonics = np.unique(np.rint(lines.angles[lines.excited] * period / (2 * np.pi)))
            angles = 2 * np.pi * harmonics / period
        if self._spec.frequencies is None:
            channels = max(len(data.inputs), 1) * len(data.outputs)
            angles = _thinned(angles, min(max(_POINTS // channels, _FEWEST_POINTS), _MOST_POINTS))
            return _Grid(angles / data.sample_time, angles, np.arange(len(angles)))
        frequencies = np.array(self._spec.frequencies)
        asked = frequencies * data.sample_time
        if period:
            # A frequency that the record cannot tell from a harmonic is that harmonic.
            nearest = 2 * np.pi * np.rint(asked * period / (2 * np.pi)) / period
            asked = np.where(np.abs(nearest - asked) < np.pi / rows, nearest, asked)
        return _Grid(frequencies, *np.unique(asked, return_inverse=True))

    def init(self, context: Context) -> Findings:
        return Findings()

    def step(self, state: Findings, context: Context) -> Step[Findings]:
        data, done = self.problem.data, len(state.outputs)
        own, closed_loop = data.of_output(done), self._spec.closed_loop
        finding = find(own, self._grid.angles, self._period, closed_loop, context.rng())
        share = (done + 1) / len(data.outputs)
        return Step(Findings((*state.outputs, finding)), Progress(fraction=share), done=share == 1)

    def result(self, state: Findings, draws: Draws | None) -> Outcome:
        data, (frequencies, angles, order) = self.problem.data, self._grid
        step = data.sample_time
        findings = {
            name: determined(data, i, finding)
            for i, (name, finding) in enumerate(zip(data.outputs, state.outputs, strict=True))
        }
        estimates = {name: finding.estimate for name, finding in findings.items()}
        channels = {
            name: dict(zip(data.inputs, _channels(finding, angles, order), strict=True))
            for name, finding in findings.items()
        }
        used = {_PREDICTOR if finding.reason else _WINDOWS for finding in state.outputs}
        result = Result(
            uncertainty="asymptotic",
            algorithm=" and ".join(sorted(used, reverse=True)),
            frequency_response=FrequencyResponse(
                frequencies=frequencies.tolist(), channels=channels
            ),
            coherence={
                name: np.round(one.signal / (one.signal + _disturbance(one)), 9)[order].tolist()
                for name, one in estimates.items()
            },
            noise_spectrum={
                name: _power(step * one.noise[order], one.noise_freedom[order])
                for name, one in estimates.items()
            },
        )
        distortions = {
            name: (step * one.distortion[order]).tolist()
            for name, one in estimates.items()
            if one.distortion is not None
        }
        if distortions:
            result.distortion_spectrum = distortions
        if data.inputs:
            result.resonances = list(resonances(data, estimates, angles / step))
        asked = self._spec.frequencies is not None
        result.warnings = list(about_spectrum(data, findings, angles / step, self._period, asked))
        return Outcome(result)


def _thinned(angles: Vector, points: int) -> Vector:
    """Keep the lowest of the `angles`, and of the rest those that are a steady ratio apart."""
    if len(angles) <= points:
        return angles
    # With the first n kept and a ratio of 1 + 1/n, there are n (1 + log(len/n)) in all.
    firsts = np.arange(1, points + 1)
    dense = int(firsts[firsts * (1 + np.log(len(angles) / firsts)) <= points].max())
    later = np.rint(np.geomspace(dense, len(angles), points - dense)).astype(int)
    return angles[np.union1d(np.arange(dense), later - 1)]


def _disturbance(estimate: Estimate) -> Vector:
    return estimate.noise if estimate.distortion is None else estimate.noise + estimate.distortion


def _channels(finding: Finding, angles: Vector, order: Indices) -> Iterator[FrequencyChannel]:
    one = finding.estimate
    for j, delay in enumerate(finding.delays):
        value, variance = one.real[:, j] + 1j * one.imaginary[:, j], one.variance[:, j]
        phase = _unwrapped(value, variance) - delay * angles
        parts = np.abs(value), phase, variance, one.radial[:, j], one.freedom[:, j]
        size, angle = polar_bands(*(part[order] for part in parts))
        yield FrequencyChannel(magnitude=size.band(), phase=angle.band())


def _unwrapped(value: Complex, variance: Vector) -> Vector:
    """Follow the phase through the points that are clear of their error, from between -270° and
    90° as a model's is. The other points take the turn that is nearest to those."""
    places = np.flatnonzero(np.abs(value) ** 2 > _CLEAR**2 * variance)
    if not len(places):
        return np.asarray(np.angle(value))
    clear = np.unwrap(np.angle(value[places]))
    clear -= 2 * np.pi * (clear[0] > 0.5 * np.pi + 0.1)
    near = np.interp(np.arange(len(value)), places, clear)
    return np.asarray(near + np.angle(value * np.exp(-1j * near)))


def _power(value: Vector, freedom: Vector) -> Band:
    """Return a mean of squares with its χ² limits."""
    lower, upper = (value * freedom / chdtri(freedom, chance) for chance in (0.025, 0.975))
    return Bounds(value, value * np.sqrt(2 / freedom), lower, upper).band()
