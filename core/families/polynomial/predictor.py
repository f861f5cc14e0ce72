"""A polynomial model in the predictor form."""

from collections.abc import Iterator, Sequence

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.families.polynomial import kernels as k
from core.families.polynomial.coordinates import (
    NO_LEVEL,
    Choice,
    Columns,
    Coordinates,
    faint_states,
    integrating_input,
    noise_drifts,
    smooth_signals,
)
from core.families.polynomial.gaps import (
    FIRST,
    bridge_gaps,
    bridge_slopes,
    gap_polynomials,
    polynomial_slopes,
)
from core.families.polynomial.inflation import Inflation
from core.families.polynomial.levels import with_best_level
from core.families.polynomial.stationary import StationaryStart
from core.families.polynomial.structure import Record, Structure
from core.forms.predictor import Block, Chart, Predictor
from core.numerics.roots import drawn_in, root_constraints
from core.numerics.signals import solve_normal
from core.schema.theta import Parameters

# A block of the Jacobian has about this many values, so that it stays in the cache.
_BLOCK_VALUES = 40_000
# The rows that are enough to tell initial states apart.
_TRANSIENT = 5000


class PolynomialPredictor(Predictor):
    """Points are θ. Only the entries in `free` move, and the level as `_level` chooses.

    Where gaps or a random `start` make the errors' variance change, they are `_bridged`: a Kalman
    filter standardises them, and an `Inflation` puts the rest of the likelihood into their size.
    """

    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        data: Data,
        records: list[Record],
        free: Mask,
        simulation: bool = False,
        start: StationaryStart | None = None,
    ) -> None:
        self.lower, self.upper = parameters.lower, parameters.upper
        self.nuisance = parameters.nuisance
        self.coloured = simulation or (bool(data.inputs) and not structure.orders.na)
        self.noise_order = int(free[structure.c.start : structure.d.stop].sum())
        self._structure, self._parameters, self._data = structure, parameters, data
        self._records, self._free, self._simulation = records, free, simulation
        n, inputs = structure.orders, len(data.inputs)
        self._work = [np.empty((k.PER_INPUT + 2 * inputs, len(r.y))) for r in records]
        self._signals = [np.empty((structure.input_signals.stop, len(r.y))) for r in records]
        self._lengths = np.empty(structure.input_signals.stop, np.int64)
        self._scratch = np.empty(parameters.size)
        self._evaluated: Vector | None = None
        gaps = any(record.missing is not None for record in records)
        self._bridged = (gaps or start is not None) and not simulation and n.na + n.nc + n.nd > 0
        self._start, self.conditioned = start, start.count if start else 0
        at = structure.variance
        limits = (
            (self.lower[at], self.upper[at]) if parameters.free[at] else (parameters.given[at],) * 2
        )
        self._inflation = Inflation(data.observations - self.conditioned, *limits)
        self._denominators = [*structure.f, structure.a if simulation else structure.c]
        if start is not None:
            self._denominators[:0] = [part for part in start.parts if free[part].any()]
        self._rim = 1 - 1e-3 / max(data.rows, 1)
        # An integrator that the user has fixed lies on the unit circle itself.
        self._radius = 1.0 if free[: structure.coefficients].all() else 1 + 1e-6
        self._may_integrate = (
            structure.offset != k.ABSENT
            and bool(inputs and structure.states and free[structure.offset])
            and not parameters.free[parameters.slices["input_offset"]].any()
            and parameters.unconstrained("offset")
            and parameters.unconstrained("x0")
        )
        self._may_hold = bool(
            np.count_nonzero(n.nf) > 1 and structure.states and parameters.unconstrained("x0")
        )
        self._moving = free.copy()
        self._moving[structure.variance :][: 1 + ("noise_df" in parameters.slices)] = False
        if start is not None and start.hides_level:
            self._moving[structure.levels] = False
        self._coordinates: dict[Choice, Coordinates] = {}

    def is_stable(self, point: Vector) -> bool:
        layout = self._structure.layout
        stable = k.is_stable(point, layout, self._simulation, self._radius, self._scratch)
        return stable and (self._start is None or self._start.exists(point))

    def errors(self, point: Vector) -> Matrix | None:
        return self._errors(point)[:, None] if self.is_stable(point) else None

    def _errors(self, point: Vector) -> Vector:
        s, parts, log_scale = self._structure, list[Vector](), 0.0
        for i, (record, work) in enumerate(zip(self._records, self._work, strict=True)):
            k.prediction_errors(point, s.layout, self._simulation, i, record.u, record.y, work)
            parts.append(e := work[k.E].copy())
            if self._bridged and (self._start or record.missing is not None):
                law = self._start.law(point, work[k.Y])[0] if self._start else work[:0]
                polynomials = gap_polynomials(point, s.layout)
                log_scale += bridge_gaps(e, record.gaps, polynomials, law, work[:0])
            if record.missing is not None:
                e[record.missing] = np.nan
            if self._start:
                e[self._start.conditioned[i]] = np.nan
        self._evaluated = point
        errors: Vector = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if self._bridged:
            log_scale -= self._start.log_scale if self._start else 0.0
            self._inflation = self._inflation.at(float(np.nansum(errors**2)), log_scale)
            errors *= np.sqrt(self._inflation.factor)
        return errors

    def chart(self, point: Vector) -> Chart:
        s, values = self._structure, point.tolist()
        smooth = smooth_signals(s, values, self._simulation)
        choice = Choice(self._level(values), smooth, self._held(point) if self._may_hold else ())
        if choice not in self._coordinates:
            self._coordinates[choice] = Coordinates(s, self._moving, len(self._records), choice)
        local = self._coordinates[choice]
        blocks = self._bridged_blocks if self._bridged else self._blocks
        return Chart(local.entries, local.basis, blocks(point, local))

    def _evaluate(self, point: Vector) -> None:
        if self._evaluated is not point:
            self._errors(point)

    def _held(self, point: Vector) -> tuple[int, ...]:
        """Return the states that would not show above the noise at the size of the output."""
        s, data = self._structure, self._data
        noise = np.sqrt(np.nanmean(np.square(self._errors(point))))
        size = max(np.abs(r.y - data.output_moments[0][0]).max() for r in self._records)
        rows = min(max(len(record.y) for record in self._records), _TRANSIENT + s.states)
        return faint_states(s, point, point[self._denominators[-1]], rows, noise / size)

    @property
    def _input_offsets(self) -> slice:
        return self._parameters.slices.get("input_offset", slice(0, 0))

    def _level(self, values: list[float]) -> int:
        """Return the input whose offset moves in place of the output's, or ABSENT.

        Near an integrator the output's level is lost in the initial state, while the input that
        holds the plant steady is well determined. Both give the same set of models.

        Under a drift there is NO_LEVEL. Free, it would run far from the data to act as a ramp.
        """
        if not self._may_integrate:
            return k.ABSENT
        rows = self._data.rows / len(self._records)
        level = integrating_input(self._structure, values, rows, self._data.input_moments[1])
        if level != k.ABSENT or self._simulation:
            return level
        return NO_LEVEL if noise_drifts(self._structure, values, rows) else level

    def _blocks(self, point: Vector, local: Coordinates) -> Iterator[Block]:
        self._evaluate(point)
        s, lengths = self._structure, self._lengths
        parts = zip(self._data.spans, self._work, self._signals, local.experiments, strict=True)
        for span, work, signals, columns in parts:
            k.sensitivities(point, s.layout, self._simulation, local.levels, work, signals, lengths)
            for part in _parts(work.shape[1], len(columns.places)):
                if part.start and len(columns.places) > local.shared:
                    states = columns.recipes[local.shared :]
                    if part.start >= (lengths[states[:, 0]] + states[:, 1]).max():
                        columns = columns.first(local.shared)
                values = k.gather(signals, lengths, columns.recipes, part.start, part.stop)
                yield columns.block(values, span.start + part.start)

    def _bridged_blocks(self, point: Vector, local: Coordinates) -> Iterator[Block]:
        """The Jacobian is held whole, since the scale of all errors depends on every gap."""
        self._evaluate(point)
        s, entries = self._structure, local.entries
        noisy = np.flatnonzero((entries < s.a.stop) | (entries >= s.c.start) & (entries < s.d.stop))
        polynomials = gap_polynomials(point, s.layout)
        changes = polynomial_slopes(point, s.layout, entries[noisy])
        by_scale, by_squares, found = np.zeros(len(entries)), np.zeros(len(entries)), []
        for i, (record, own) in enumerate(zip(self._records, local.experiments, strict=True)):
            work, signals, rows = self._work[i], self._signals[i], len(record.y)
            k.sensitivities(point, s.layout, False, local.levels, work, signals, self._lengths)
            J, white = np.empty((rows, len(own.places))), work[k.E].copy()
            for part in _parts(rows, len(own.places)):
                J[part] = k.gather(signals, self._lengths, own.recipes, part.start, part.stop).T
            if self._start or record.missing is not None:
                law = np.empty((1, 0, 0))
                if self._start:
                    law = self._start.law(point, work[k.Y], entries[noisy])
                trail = np.empty((rows, FIRST + 1 + polynomials.shape[1]))
                bridge_gaps(white, record.gaps, polynomials, law[0], trail)
                gaps = record.gaps, polynomials, trail
                by_scale[own.places] += bridge_slopes(J, work[k.E], *gaps, noisy, changes, law[1:])
                white[record.gaps] = 0.0
            by_squares[own.places] += 2 * white @ J
            found.append((J, white))
        spans, columns = self._data.spans, local.experiments
        return self._inflated(spans, columns, found, local.shared, by_squares, by_scale)

    def _inflated(
        self,
        spans: Sequence[slice],
        columns: list[Columns],
        found: list[tuple[Matrix, Vector]],
        shared: int,
        by_squares: Vector,
        by_scale: Vector,
    ) -> Iterator[Block]:
        """Yield the Jacobian of the inflated errors, from each experiment's standardised errors and
        theirs, and the slopes of the sums that `Inflation` reads."""
        root = np.sqrt(self._inflation.factor)
        weights = 0.5 * root * self._inflation.log_slopes(by_squares, by_scale)
        # A state's column covers its own experiment alone, so its weight is gathered there.
        for span, own, (J, white) in zip(spans, columns, found, strict=True):
            shares = weights[own.places, None]
            shares[shared:] *= self._inflation.squares / (white @ white or 1.0)
            for part in _parts(*J.shape):
                values = np.multiply(J[part].T, root, order="C")
                values += shares * white[part]
                yield own.block(values, span.start + part.start)

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        normals, slack = [np.empty((0, len(point)))], [np.empty(0)]
        for part in self._denominators:
            own, room = root_constraints(point[part], self._rim)
            normals.append(np.zeros((len(room), len(point))))
            normals[-1][:, part] = own
            slack.append(room)
        return np.concatenate(normals), np.concatenate(slack)

    def repair(self, point: Vector) -> Vector:
        point = point.copy()
        for part in self._denominators:
            if self._free[part].all() and np.isfinite(point[part]).all():
                point[part] = drawn_in(point[part], self._rim)
        return point

    def noise(self, sample: Matrix) -> Matrix:
        at = self._structure.variance
        if not self._parameters.free[at] and not self._simulation:
            return self._parameters.given[at : at + 1, None]
        if self._simulation or self.lower[at] <= sample[0, 0] <= self.upper[at]:
            return sample
        return sample.clip(self.lower[at], self.upper[at])

    def decode(self, point: Vector, noise: Matrix) -> Vector:
        theta, at = point.copy(), self._structure.variance
        if self._parameters.free[at] and not self._simulation:
            if self._bridged:
                self._evaluate(point)
            theta[at] = self._inflation.variance(noise[0, 0])
        return theta

    def canonical(self, point: Vector) -> Vector:
        """Put the level that does not move back at the mean of its signal, or under a drift at
        the best constant."""
        if not self._may_integrate:
            return point
        s, level, inputs = self._structure, self._level(point.tolist()), self._input_offsets
        given = self._parameters.given[inputs]
        home = np.where(np.isnan(given), self._data.input_moments[0], given)
        if level == k.ABSENT and (point[inputs] == home).all():
            return point
        self._errors(point)
        moved, gains = point.copy(), s.gains(point)
        if level in (k.ABSENT, NO_LEVEL):
            moved[s.offset] += gains @ (home - point[inputs])
            moved[inputs] = home
        else:
            moved[s.offset] = self._data.output_moments[0][0]
            moved[s.offset + 1 + level] += (moved[s.offset] - point[s.offset]) / gains[level]
        if level == NO_LEVEL:
            moved = with_best_level(s, moved, self._data, None)
        return self._with_states(moved) if np.isfinite(moved).all() else point

    def _with_states(self, point: Vector) -> Vector:
        """Return `point` with the initial states that make its errors those last computed."""
        s, wanted = self._structure, [work[k.E].copy() for work in self._work]
        self._errors(point)
        states = point[s.x0].reshape(len(wanted), -1)
        recipes, levels = s.state_recipes, np.zeros(1 + len(s.b), bool)
        for state, work, signals, e in zip(states, self._work, self._signals, wanted, strict=True):
            k.sensitivities(point, s.layout, self._simulation, levels, work, signals, self._lengths)
            J = k.gather(signals, self._lengths, recipes, 0, min(len(e), _TRANSIENT + s.states))
            state += solve_normal(J @ J.T, J @ (e - work[k.E])[: J.shape[1]], 1e-14)
        self._evaluated = None
        return point


def _parts(rows: int, columns: int) -> Iterator[slice]:
    size = max(_BLOCK_VALUES // max(columns, 1), 512)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
