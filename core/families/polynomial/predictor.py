"""A polynomial model in the predictor form."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data import Data
from core.families.polynomial import kernels as k
from core.families.polynomial.filters import bridge_gaps
from core.families.polynomial.structure import Record, Structure, monic
from core.forms.predictor import Block, Chart, Predictor
from core.parameters import Parameters
from core.signals import solve_normal

# A block of the Jacobian has about this many values, so that it stays in the cache.
_BLOCK_VALUES = 40_000


class PolynomialPredictor(Predictor):
    """Points are θ. Only the entries in `free` move, and the level as `_level` chooses."""

    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        data: Data,
        records: list[Record],
        free: Mask,
        simulation: bool = False,
    ) -> None:
        self.lower, self.upper = parameters.lower, parameters.upper
        self.nuisance, self.coloured = parameters.nuisance, simulation
        self._structure, self._parameters, self._data = structure, parameters, data
        self._records, self._free, self._simulation = records, free, simulation
        n, inputs = structure.orders, len(data.inputs)
        self._work = [np.empty((k.PER_INPUT + 2 * inputs, len(r.y))) for r in records]
        self._signals = [np.empty((k.BY_INPUT + 3 * inputs, len(r.y))) for r in records]
        self._lengths = np.empty(k.BY_INPUT + 3 * inputs, np.int64)
        self._scratch = np.empty(parameters.size)
        self._evaluated: Vector | None = None
        self._gaps = any(record.missing is not None for record in records)
        self._bridged = self._gaps and not simulation and n.na + n.nc + n.nd > 0
        self._inflation = 1.0
        self._denominators = [*structure.f, structure.a if simulation else structure.c]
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
        self._plans: dict[int, tuple[Indices, Indices, list[tuple[Indices, Indices]]]] = {}

    def is_stable(self, point: Vector) -> bool:
        layout = self._structure.layout
        return k.is_stable(point, layout, self._simulation, self._radius, self._scratch)

    def errors(self, point: Vector) -> Matrix | None:
        return self._errors(point)[:, None] if self.is_stable(point) else None

    def _errors(self, point: Vector) -> Vector:
        s, parts, log_scale = self._structure, list[Vector](), 0.0
        for i, (record, work) in enumerate(zip(self._records, self._work, strict=True)):
            k.prediction_errors(point, s.layout, self._simulation, i, record.u, record.y, work)
            parts.append(e := work[k.E].copy())
            if record.missing is not None:
                if self._bridged:
                    numerator = np.convolve(monic(point[s.a]), monic(point[s.d]))[1:]
                    log_scale += bridge_gaps(e, record.missing, numerator, point[s.c])
                e[record.missing] = np.nan
        self._evaluated = point
        e = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if self._bridged:
            self._inflation = np.exp(log_scale / self._data.observations)
            e *= np.sqrt(self._inflation)
        return e

    def chart(self, point: Vector) -> Chart:
        level = self._level(point)
        if level not in self._plans:
            self._plans[level] = self._plan(level)
        entries, shared, experiments = self._plans[level]
        if self._bridged or self._parameters.free[self._input_offsets].any():
            return Chart(entries, None, self._differences(point, entries, experiments))
        return Chart(entries, None, self._blocks(point, level, shared, experiments))

    @property
    def _input_offsets(self) -> slice:
        return self._parameters.slices.get("input_offset", slice(0, 0))

    def _level(self, point: Vector) -> int:
        """Return the input whose offset moves in place of the output's, or ABSENT.

        Near an integrator the output's level is lost in the initial state, while the input that
        holds the plant steady is well determined. Both give the same set of models.
        """
        if not self._may_integrate:
            return k.ABSENT
        s, values = self._structure, point.tolist()
        shared, best, level = _lag(values[s.a]), 0.0, k.ABSENT
        for i, (b, f) in enumerate(zip(s.b, s.f, strict=True)):
            if shared + _lag(values[f]) > 0.5 * self._data.rows / len(self._records):
                pull = abs(sum(values[b])) * self._data.input_moments[1][i]
                best, level = max((best, level), (pull, i)) if pull else (best, level)
        return level

    def _plan(self, level: int) -> tuple[Indices, Indices, list[tuple[Indices, Indices]]]:
        """Return the chart's entries, the recipes that all experiments share, and for each
        experiment its columns and their recipes."""
        s, moving = self._structure, self._free.copy()
        moving[s.variance : s.variance + 1 + ("noise_df" in self._parameters.slices)] = False
        recipes = s.recipes()
        used = np.zeros(len(recipes), bool)
        used[: s.coefficients] = moving[: s.coefficients]
        used[s.coefficients] = s.offset != k.ABSENT and moving[s.offset]
        if level != k.ABSENT:
            moving[s.offset], moving[s.offset + 1 + level] = False, True
        shared, position, experiments = recipes[used], moving.cumsum() - 1, []
        common = np.arange(np.count_nonzero(moving[: s.x0.start] if s.states else moving))
        for i in range(len(self._records)):
            own = slice(s.x0.start + i * s.states, s.x0.start + (i + 1) * s.states)
            used[s.coefficients + 1 :][: s.states] = moving[own]
            columns = np.concatenate([common, position[own][moving[own]]])
            experiments.append((columns, recipes[used]))
        return moving.nonzero()[0], shared, experiments

    def _blocks(
        self, point: Vector, level: int, shared: Indices, plans: list[tuple[Indices, Indices]]
    ) -> Iterator[Block]:
        if self._evaluated is not point:
            self._errors(point)
        s, lengths = self._structure, self._lengths
        parts = zip(self._data.spans, self._work, self._signals, plans, strict=True)
        for span, work, signals, (columns, recipes) in parts:
            k.sensitivities(point, s.layout, self._simulation, level, work, signals, lengths)
            rows, size = work.shape[1], max(_BLOCK_VALUES // max(len(columns), 1), 512)
            for start in range(0, rows, size):
                if start and len(recipes) > len(shared):
                    states = recipes[len(shared) :]
                    if start >= (lengths[states[:, 0]] + states[:, 1]).max():
                        columns, recipes = columns[: len(shared)], shared
                stop = min(start + size, rows)
                values = k.gather(signals, lengths, recipes, start, stop)[:, :, None]
                yield Block(slice(span.start + start, span.start + stop), columns, values)

    def _differences(
        self, point: Vector, entries: Indices, plans: list[tuple[Indices, Indices]]
    ) -> Iterator[Block]:
        """Yield the Jacobian by central differences, since gaps put a Kalman gain in the way.

        The experiments do not see each other's initial states, which therefore move together.
        """
        s, (_, input_scales) = self._structure, self._data.input_moments
        steps = np.full(len(point), 1e-7)
        steps[self.nuisance] = output_scale = self._data.output_moments[1][0]
        steps[self._input_offsets] = input_scales if s.offset != k.ABSENT else 0.0
        for b, scale in zip(s.b, input_scales, strict=True):
            steps[b] = output_scale / scale
        spans = self._data.spans
        blocks = [
            Block(span, columns, np.empty((len(columns), span.stop - span.start, 1)))
            for span, (columns, _) in zip(spans, plans, strict=True)
        ]
        for j in range(max(len(block.columns) for block in blocks)):
            having = [block for block in blocks if j < len(block.columns)]
            moved, shift = entries[[block.columns[j] for block in having]], np.zeros(len(point))
            shift[moved] = steps[moved]
            change = self._errors(point + shift) - self._errors(point - shift)
            for block, entry in zip(having, moved, strict=True):
                block.values[j, :, 0] = change[block.rows] / (2 * steps[entry])
        yield from blocks

    def walls(self, point: Vector) -> tuple[Matrix, Vector]:
        normals, slack = [np.empty((0, len(point)))], [np.empty(0)]
        for part in self._denominators:
            polynomial = monic(point[part])
            roots = np.roots(polynomial)
            roots = roots[(np.abs(roots) > 0.7) & (roots.imag >= 0)]
            slope = np.polyval(np.polyder(polynomial), roots)
            roots, slope = roots[slope != 0], slope[slope != 0]
            powers = np.vander(roots, len(polynomial) - 1)
            normals.append(np.zeros((len(roots), len(point))))
            normals[-1][:, part] = -(powers * (roots.conj() / np.abs(roots) / slope)[:, None]).real
            slack.append(np.maximum(self._rim - np.abs(roots), 0.0))
        return np.concatenate(normals), np.concatenate(slack)

    def repair(self, point: Vector) -> Vector:
        point = point.copy()
        for part in self._denominators:
            if self._free[part].all() and np.isfinite(point[part]).all():
                roots = np.roots(monic(point[part]))
                if (outside := np.abs(roots) > self._rim).any():
                    roots[outside] *= self._rim / np.abs(roots[outside])
                    point[part] = np.poly(roots).real[1:]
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
            if self._bridged and self._evaluated is not point:
                self._errors(point)
            theta[at] = min(max(noise[0, 0] / self._inflation, self.lower[at]), self.upper[at])
        return theta

    def canonical(self, point: Vector) -> Vector:
        """Put the level that does not move back at the mean of its signal."""
        if not self._may_integrate:
            return point
        s, level, inputs = self._structure, self._level(point), self._input_offsets
        given = self._parameters.given[inputs]
        home = np.where(np.isnan(given), self._data.input_moments[0], given)
        if level == k.ABSENT and (point[inputs] == home).all():
            return point
        self._errors(point)
        moved, gains = point.copy(), s.gains(point)
        if level == k.ABSENT:
            moved[s.offset] += gains @ (home - point[inputs])
            moved[inputs] = home
        else:
            moved[s.offset] = self._data.output_moments[0][0]
            moved[s.offset + 1 + level] += (moved[s.offset] - point[s.offset]) / gains[level]
        return self._with_states(moved) if np.isfinite(moved).all() else point

    def _with_states(self, point: Vector) -> Vector:
        """Return `point` with the initial states that make its errors those last computed."""
        s, wanted = self._structure, [work[k.E].copy() for work in self._work]
        self._errors(point)
        states = point[s.x0].reshape(len(wanted), -1)
        recipes = s.recipes()[s.coefficients + 1 :]
        for state, work, signals, e in zip(states, self._work, self._signals, wanted, strict=True):
            k.sensitivities(
                point, s.layout, self._simulation, k.ABSENT, work, signals, self._lengths
            )
            J = k.gather(signals, self._lengths, recipes, 0, min(len(e), 5000 + s.states))
            state += solve_normal(J @ J.T, J @ (e - work[k.E])[: J.shape[1]], 1e-14)
        self._evaluated = None
        return point


def _lag(coefficients: list[float]) -> float:
    """Return the size of the mean delay of 1/P, in rows: infinite for an integrator."""
    total = 1 + sum(coefficients)
    moment = sum(lag * value for lag, value in enumerate(coefficients, 1))
    return abs(moment / total) if total else np.inf
