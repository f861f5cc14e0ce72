"""Simulation error with exact sensitivities, by single or multiple shooting."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.pieces import Cuts, Segments
from core.forms.nonlinear.skeleton import carry_of, skeleton
from core.forms.predictor import Block, Chart, Predictor
from core.language.evaluate import evaluate
from core.language.graph import depends
from core.numerics.codegen.native import padded
from core.schema.results import Message
from core.schema.theta import Parameters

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
        if parameters.walls and np.isin(list(spreads.values()), parameters.walls.entries).any():
            return None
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
    that state; the others go on from the piece before, or from the model's initial state."""

    diagonal = coloured = True

    def __init__(
        self,
        form: Nonlinear,
        parameters: Parameters,
        noise: PlainNoise | None,
        pieces: Segments,
        cuts: Cuts,
    ) -> None:
        self._form, self._noise, self._pieces, self._cuts = form, noise, pieces, cuts
        self._size, self._n, self.interim = parameters.size, len(form.model.states), cuts == "all"
        moves = parameters.free.copy()
        moves[form.model.spreads()] = False
        self._free, more = np.flatnonzero(moves), np.full(len(pieces.steps) * (self._n + 1), np.inf)
        self.lower = np.concatenate([parameters.lower, -more])
        self.upper = np.concatenate([parameters.upper, more])
        self.nuisance = np.concatenate([parameters.nuisance, more > 0])
        self._walls = parameters.enclosure()

    def _split(self, point: Vector) -> tuple[Matrix, Mask]:
        count = len(self._pieces.steps)
        return point[self._size : -count].reshape(count, self._n), point[-count:] > 0

    def encode(self, theta: Vector) -> Vector:
        states, fresh = self._pieces.starts(theta, self._cuts)
        point = np.concatenate([theta, np.nan_to_num(states).ravel(), fresh], dtype=np.float64)
        if self.errors(point) is None:
            self._form.check_overflow(theta)
        return point

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        if self._walls is None:
            return super().constraints(point)
        normals, slack = self._walls.constraints(point[: self._size])
        return np.pad(normals, ((0, 0), (0, len(point) - self._size))), slack

    def repair(self, point: Vector) -> Vector:
        if self._walls is None:
            return point
        return np.concatenate([self._walls.repaired(point[: self._size]), point[self._size :]])

    def errors(self, point: Vector) -> Matrix | None:
        if self._walls is not None and not self._walls.admits(point[: self._size]):
            return None
        simulated = self._pieces.simulate(point[: self._size], *self._split(point))
        return self._form.data.y - simulated if np.abs(simulated).max() < 1e100 else None

    def chart(self, point: Vector) -> Chart:
        states, fresh = self._split(point)
        starts, reach = self._size + np.flatnonzero(fresh.repeat(self._n)), None
        if self.interim and fresh.any():
            # A short piece may hardly show one of its states, whose step would then be enormous.
            sizes = np.abs(states).max(axis=0)
            sizes = np.tile(np.where(sizes > 0, sizes, np.inf), fresh.sum())
            reach = np.concatenate([np.full(len(self._free), np.inf), sizes])
        return Chart(np.concatenate([self._free, starts]), None, self._blocks(point), reach)

    def _blocks(self, point: Vector) -> Iterator[Block]:
        form, line, n, p = self._form, self._form.timeline, self._n, len(self._free)
        constants, states = form.constants(point[: self._size]), self._split(point)[0]
        row, column = 0, p
        for steps, i in self._pieces.runs(self._split(point)[1]):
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

    def gives_likelihood(self, point: Vector) -> bool:
        """One simulation of an unstable plant shows only how its rounding errors grow. So its
        likelihood is that of the pieces, whose states count among the parameters."""
        if self._form.model.has_process_noise:
            return False
        return not self._split(point)[1].any() or self._restarts(point[: self._size]) > 0

    def _restarts(self, theta: Vector) -> int:
        """Return how often a simulation must start afresh within an experiment."""
        signals, fresh = self._form.timeline.signals, self._pieces.starts(theta, "needed")[1]
        return sum(signals[piece.start, 0] == 0 for piece in compress(self._pieces.steps, fresh))

    def warnings(self, theta: Vector) -> list[Message]:
        if self._cuts == "needed" and (restarts := self._restarts(theta)):
            message = (
                f"The plant is unstable, so its simulation starts afresh {restarts} times. Unless "
                "a state has process noise, the log-likelihood is that of those pieces, and the "
                "criteria count their initial states as parameters."
            )
            return [Message(code="fitted_in_pieces", message=message)]
        if self._cuts != "drift":
            return []
        drift, needed = (self._pieces.starts(theta, cuts)[1] for cuts in ("drift", "needed"))
        if drift.sum() <= needed.sum():
            return []
        message = (
            f"The model never forgets an error, and errors pile up, so it was fitted in "
            f"{len(drift)} pieces with a state each, to which the noise and the intervals refer. "
            "Give a state process noise, or use simulation focus for one unbroken run."
        )
        return [Message(code="errors_accumulate", message=message)]
