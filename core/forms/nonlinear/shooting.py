"""Simulation error with exact sensitivities, by single or multiple shooting."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.codegen.native import padded
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.skeleton import by_state, carry_of, fit_state, growth, own_state, skeleton
from core.forms.predictor import Block, Chart, Predictor
from core.language.evaluate import evaluate
from core.language.graph import depends
from core.parameters import Parameters

# A simulation starts afresh before a change of its state has grown by this factor.
_MOST_GROWTH = 1e4
# The pieces into which the data are cut, and the most states that their starts may add.
_PIECES, _MOST_STARTS = 32, 600
_CHUNK = 4096


@dataclass(frozen=True)
class PlainNoise:
    """Output noise of constant variance θ[entry]^power, or a known one where the entry is -1."""

    entries: Indices
    powers: Vector
    known: Vector

    @classmethod
    def of(cls, form: Nonlinear, parameters: Parameters, theta: Vector) -> Self | None:
        """Return None if the outputs' laws are not that simple."""
        model, ny = form.model, len(form.model.outputs)
        free = [model.parameters[i] for i in np.flatnonzero(parameters.free)]
        spreads = {model.parameters[i]: i for i in model.spreads() if parameters.free[i]}
        noise, values = cls(np.full(ny, -1), np.ones(ny), np.full(ny, np.nan)), form.values(theta)
        for i, law in enumerate(model.outputs):
            if law.name != "normal":
                return None
            if law.variance in spreads or law.args[1] in spreads:
                noise.powers[i] = 1 if law.variance in spreads else 2
                noise.entries[i] = spreads[law.variance if law.variance in spreads else law.args[1]]
            elif depends([law.variance], free) or not form.is_constant(law.variance):
                return None
            else:
                noise.known[i] = evaluate([law.variance], values)[0]
        return noise


class Shooting(Predictor):
    """A point is θ, the state at the start of each piece, and 1 for each piece that starts from
    that state; the others go on from the piece before, or from the model's initial state.

    If `interim` every piece starts afresh, so that errors cannot build up far from the optimum.
    Otherwise only those do in which an unstable plant would overwhelm a single simulation. A random
    initial state is always estimated.
    """

    diagonal = True

    def __init__(
        self,
        form: Nonlinear,
        parameters: Parameters,
        noise: PlainNoise | None,
        theta: Vector,
        interim: bool,
    ) -> None:
        self._form, self._noise, self.interim = form, noise, interim
        model, self._size = form.model, parameters.size
        self.coloured, self._n = model.has_process_noise, len(model.states)
        self._pieces = self._cut(theta)
        moves = parameters.free.copy()
        moves[model.spreads()] = False
        self._free, more = np.flatnonzero(moves), np.full(len(self._pieces) * (self._n + 1), np.inf)
        self.lower = np.concatenate([parameters.lower, -more])
        self.upper = np.concatenate([parameters.upper, more])
        self.nuisance = np.concatenate([parameters.nuisance, more > 0])

    def _cut(self, theta: Vector) -> list[slice]:
        form, line, n = self._form, self._form.timeline, self._n
        rows, constants = max(form.data.rows // _PIECES, 10 * n, 10), form.constants(theta)
        head = line.signals[: min(20 * line.substeps, line.spans[0].stop)]
        if n:
            grown = growth(
                by_state(form.model, constants, head, own_state(form.model, constants, head))[2]
            )
            if 1 < grown < np.inf:
                safe = int(20 * np.log(_MOST_GROWTH) / np.log(grown) / 4)
                rows = min(rows, max(safe, 5 * n, form.data.rows * n // _MOST_STARTS))
        pieces: list[slice] = []
        for span, experiment in zip(line.spans, line.experiments, strict=True):
            count = max(len(experiment) // rows, 1) if n else 1
            starts = [
                span.start + len(experiment) * i // count * line.substeps for i in range(count)
            ]
            pieces += map(slice, starts, [*starts[1:], span.stop])
        return pieces

    def _split(self, point: Vector) -> tuple[Matrix, Vector]:
        count = len(self._pieces)
        return point[self._size : -count].reshape(count, self._n), point[-count:]

    def _runs(self, point: Vector) -> Iterator[tuple[slice, int | None]]:
        """Yield the steps of each unbroken simulation, and the piece whose state starts it."""
        fresh, signals = self._split(point)[1], self._form.timeline.signals
        heads = [i for i, piece in enumerate(self._pieces) if fresh[i] or signals[piece.start, 0]]
        for i, after in zip(heads, [*heads[1:], len(fresh)], strict=True):
            yield (
                slice(self._pieces[i].start, self._pieces[after - 1].stop),
                i if fresh[i] else None,
            )

    def encode(self, theta: Vector) -> Vector:
        form, model, signals = self._form, self._form.model, self._form.timeline.signals
        constants, scale = form.constants(theta), form.data.output_moments[1]
        point = np.concatenate([theta, np.zeros(len(self.lower) - len(theta))])
        (states, fresh), before = self._split(point), np.eye(self._n)
        state = start = np.zeros(self._n)
        for i, piece in enumerate(self._pieces if self._n else ()):
            part, first = signals[piece], bool(signals[piece.start, 0])
            if first:
                state, before = own_state(model, constants, part), np.eye(self._n)
            fitted = state if first and not model.has_random_start else None
            if fitted is None:
                state = state if np.isfinite(state).all() else start
                fitted = fit_state(model, constants, part, state, scale)
            across = by_state(model, constants, part, start := fitted)[2]
            unstable = growth(across @ before) > _MOST_GROWTH
            fresh[i] = model.has_random_start if first else self.interim or unstable
            states[i], before = fitted, across if fresh[i] else across @ before
            skeleton(model).run(
                constants, signals[piece.start : piece.stop + 1], carry := carry_of(model, fitted)
            )
            state = carry[:-1]
        for steps, head in self._runs(point):
            if head is not None and steps != self._pieces[head]:
                states[head] = fit_state(model, constants, signals[steps], states[head], scale)
        return point

    def errors(self, point: Vector) -> Matrix | None:
        form, line, states = self._form, self._form.timeline, self._split(point)[0]
        constants, ny = form.constants(point[: self._size]), len(form.model.outputs)
        parts = []
        for steps, i in self._runs(point):
            carry = carry_of(form.model, None if i is None else states[i])
            means = skeleton(form.model).run(constants, line.signals[steps], carry)
            parts.append(means[:: line.substeps, :ny])
        simulated = np.concatenate(parts)
        return form.data.y - simulated if np.abs(simulated).max() < 1e100 else None

    def chart(self, point: Vector) -> Chart:
        starts = self._size + np.flatnonzero(self._split(point)[1].repeat(self._n))
        return Chart(np.concatenate([self._free, starts]), None, self._blocks(point))

    def _blocks(self, point: Vector) -> Iterator[Block]:
        form, line, n, p = self._form, self._form.timeline, self._n, len(self._free)
        constants, states = form.constants(point[: self._size]), self._split(point)[0]
        row, column = 0, p
        for steps, i in self._runs(point):
            own = 0 if i is None else n
            columns = np.concatenate([np.arange(p), np.arange(column, column + own)])
            by_theta, by_carry = (np.zeros((k, padded(p + own))) for k in (self._size, n + 1))
            by_theta[self._free, np.arange(p)] = by_carry[np.arange(own), p + np.arange(own)] = -1.0
            carry, column = carry_of(form.model, None if i is None else states[i]), column + own
            for start in range(steps.start, steps.stop, chunk := _CHUNK * line.substeps):
                part = line.signals[start : min(start + chunk, steps.stop)]
                slopes = skeleton(form.model).differentiate(
                    constants, part, carry, by_theta, by_carry
                )[1]
                values = slopes[:: line.substeps, :, : len(columns)].transpose(2, 0, 1).copy()
                yield Block(slice(row, row := row + values.shape[1]), columns, values)

    def noise(self, sample: Matrix) -> Matrix:
        if (plain := self._noise) is None:
            return np.diag(sample.diagonal())
        variances, counts = plain.known.copy(), (~np.isnan(self._form.data.y)).sum(axis=0)
        for i in np.flatnonzero(plain.entries >= 0):
            entry, power = plain.entries[i], plain.powers[i]
            pooled = np.average(sample.diagonal(), weights=counts * (plain.entries == entry))
            low, high = max(self.lower[entry], 0.0), self.upper[entry]
            variances[i] = np.clip(pooled, low**power, high**power)
        return np.diag(variances)

    def decode(self, point: Vector, noise: Matrix) -> Vector:
        theta = point[: self._size].copy()
        if (plain := self._noise) is not None:
            own = plain.entries >= 0
            theta[plain.entries[own]] = noise.diagonal()[own] ** (1 / plain.powers[own])
        return theta.clip(self.lower[: self._size], self.upper[: self._size])

    def entries_of(self, moved: Mask) -> Mask:
        return moved[: self._size]
