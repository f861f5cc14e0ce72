"""Finite impulse responses as linear systems, whose states are the last values of each input.

Their matrices are large and nearly empty, so all that is asked of them is found from the taps.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.signal import convolve

from core.arrays import Array, Indices, Matrix, Vector
from core.data.events import has_events
from core.data.records import Data, Experiment
from core.systems.dynamics import Track
from core.systems.linear import LinearSystem
from core.systems.plants import Complex, Plants

# Rows that inputs from before the record still move by this share of the noise's size are not
# scored, up to this share of the record.
_FORGOTTEN, MOST_UNSCORED = 0.5, 1 / 3
# Noise whose slowest mode lasts over this share of a record leaves its level to the measurements.
_DRIFT = 1 / 30


def shift_registers(sizes: Indices) -> tuple[Matrix, Matrix]:
    """Return A and B for states that are, for each input in turn, its last so many values."""
    A, B = np.eye(sizes.sum(), k=-1), np.zeros((sizes.sum(), len(sizes)))
    for j, first in enumerate(np.cumsum(sizes) - sizes):
        if sizes[j]:
            A[first], B[first, j] = 0.0, 1.0
    return A, B


def _by_input(C: Array, D: Array, sizes: Indices) -> list[Array]:
    """Return each input's taps from lag 0, in the last axis."""
    parts = np.split(C[..., : sizes.sum()], np.cumsum(sizes)[:-1], axis=-1)
    return [np.concatenate([D[..., j, None], part], axis=-1) for j, part in enumerate(parts)]


@dataclass(frozen=True)
class TapPlants(Plants):
    """Plants whose A and B are the `shift_registers` of these `sizes`."""

    sizes: Indices = field(kw_only=True)

    def response(self, z: Complex) -> Complex:
        powers = np.ones((self.sizes.max() + 1, len(z)), complex)
        powers[1:] = 1 / z
        powers = np.cumprod(powers, axis=0).view(float)
        parts = [taps @ powers[: taps.shape[-1]] for taps in _by_input(self.C, self.D, self.sizes)]
        out = np.stack([part.view(complex).transpose(0, 2, 1) for part in parts], axis=-1)
        return out if self.delays is None else out * z[:, None, None] ** -self.delays

    def steps(self, rows: Indices) -> Array:
        out = np.empty((len(self.D), len(rows), *self.D.shape[1:]))
        for j, taps in enumerate(_by_input(self.C, self.D, self.sizes)):
            since = rows - (0 if self.delays is None else self.delays[0, j])
            sums = taps.cumsum(axis=-1)[:, :, since.clip(0, self.sizes[j])]
            out[:, :, :, j] = (sums * (since >= 0)).transpose(0, 2, 1)
        return out

    def channel(self, output: int, input: int) -> Self:
        taps = _by_input(self.C[:, [output]], self.D[:, [output]], self.sizes)[input]
        A, B = (
            np.broadcast_to(M, (len(taps), *M.shape)) for M in shift_registers(self.sizes[[input]])
        )
        delays = None if self.delays is None else self.delays[output, input, None, None]
        return type(self)(A, B, taps[:, :, 1:], taps[:, :, :1], delays, sizes=self.sizes[[input]])

    def transfer(self, output: int, input: int) -> tuple[Matrix, Matrix]:
        taps = _by_input(self.C[:, output], self.D[:, output], self.sizes)[input]
        delay = 0 if self.delays is None else self.delays[output, input]
        top = np.pad(
            taps[:, : np.flatnonzero(taps.any(axis=0)).max(initial=0) + 1], ((0, 0), (delay, 0))
        )
        return top, np.eye(1, top.shape[1]).repeat(len(top), axis=0)


@dataclass(frozen=True)
class TapSystem(LinearSystem):
    """The plant's states are the `shift_registers` of these `sizes`, and its delays are by input.
    `disturbance` is the same system without them.

    A free state could fit as many rows as there are taps, so none is estimated. A record of a few
    steps or blows began at rest. In any other, the first rows are not scored.
    """

    sizes: Indices = field(kw_only=True)
    disturbance: LinearSystem = field(kw_only=True)

    @cached_property
    def poles(self) -> Complex:
        return np.zeros(self.sizes.sum(), complex)

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        track = self._from_inputs(experiment, state)
        left = (track.measured(experiment.y) - track.mean)[: experiment.settle]
        if state is None and len(left) and (floats := self._drifts(len(experiment))).any():
            levels = np.nansum(left, axis=0) / np.maximum((~np.isnan(left)).sum(axis=0), 1)
            track = replace(track, mean=track.mean + floats * levels)
        return replace(track, variance=self.disturbance._spread(len(experiment)) if bands else None)

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        track = self._from_inputs(experiment, state)
        left = replace(experiment, y=experiment.y - track.mean)
        noise = self.disturbance.predict(left, horizon)
        return replace(track, mean=track.mean + noise.mean, variance=noise.variance)

    def _drifts(self, rows: int) -> Vector:
        """Return 1 for each output whose noise sums its news over a good part of so many rows."""
        noise = self.disturbance
        if not len(noise.A):
            return np.zeros(len(self.C))
        sums = noise.C @ np.linalg.lstsq(np.eye(len(noise.A)) - noise.A, noise.K, rcond=None)[0]
        return np.asarray(np.abs(sums.diagonal()) > _DRIFT * rows, float)

    def _from_inputs(self, experiment: Experiment, state: Vector | None) -> Track:
        u, rows = experiment.u - self.u0, len(experiment)
        measured = not np.isnan(experiment.y).all()
        known = state is not None or experiment.before is not None or not measured
        at_rest = known or has_events(Data((experiment,), (), ())) or not np.ptp(u, axis=0).any()
        earlier = experiment.inputs_at_rest - self.u0
        if state is not None or not (measured or experiment.before is not None):
            earlier = np.zeros(len(self.u0))
        state = np.repeat(earlier, self.sizes) if state is None else state[: self.sizes.sum()]
        mean, memory = np.tile(self.y0, (rows, 1)), np.zeros(len(self.C), int)
        pasts = np.split(state, np.cumsum(self.sizes)[:-1])
        for j, taps in enumerate(_by_input(self.C, self.D, self.sizes)):
            delay = self.input_delays[j]
            signal = np.concatenate([pasts[j][::-1], np.full(delay, earlier[j]), u[:, j]])
            doubt = np.sqrt(np.square(u[:, j] - earlier[j]).sum() / max(rows, 1)) + 1e-300
            for i, own in enumerate(taps if rows else ()):
                mean[:, i] += convolve(signal, own, "valid")[:rows]
                least = _FORGOTTEN * np.sqrt(self.noise[i, i]) / doubt
                memory[i] = max(memory[i], delay + _memory(own, least))
        unscored = (
            0 if at_rest else np.minimum(memory, self.longest_delay + int(MOST_UNSCORED * rows))
        )
        return Track(mean, state, None, np.minimum(unscored, int(0.75 * rows)))


def _memory(taps: Vector, least: float) -> int:
    """Return the rows after which an earlier step, or earlier white noise, of size 1 moves the
    output by less than `least`."""
    later = taps[:0:-1]
    left = np.maximum(np.abs(later.cumsum()), np.sqrt(np.square(later).cumsum()))[::-1]
    return int(np.flatnonzero(left > least).max(initial=-1)) + 1
