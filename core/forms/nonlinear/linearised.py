"""The model as a linear-Gaussian one: exactly where it is so, and otherwise about a path."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.data.records import Experiment
from core.forms.linear_gaussian.form import Evaluation, LinearGaussian
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.information import noise_powers
from core.forms.nonlinear.timeline import Symbolic, by_structure
from core.language.calculus import gradient, jacobian
from core.language.graph import Node, depends, dot, symbols
from core.language.model import Model
from core.numerics.codegen.loops import Slot
from core.numerics.codegen.native import Function
from core.numerics.kalman.smoother import Matrices
from core.schema.theta import Parameters


class _Entries:
    """Expressions for the entries of `Matrices`, in groups of one length in time."""

    def __init__(self, model: Model) -> None:
        self.step, laws = Symbolic(model), model.transition + model.outputs
        G = jacobian([law.mean for law in laws], model.states)
        slopes = [slope for row in G for slope in row]
        variances = [law.variance for law in laws] + [c for *_, c in model.covariances]
        pairs = [(i, i) for i in range(len(laws))] + [(i, j) for i, j, _ in model.covariances]
        # The place in the noise's matrix of each of those.
        self.rows, self.columns = np.array(pairs).T
        drive = [law.mean - dot(row, model.states) for law, row in zip(laws, G, strict=True)]
        start = [law.mean for law in model.initial] + [law.variance for law in model.initial]
        self.groups = [slopes + variances, drive, start]
        self.varying = depends(self.groups[0], [*self.step.now, *model.states])
        self.path = Slot(model.states, moves=True)
        self.fillers = [self._filler(group) for group in self.groups]

    def _filler(self, group: list[Node]) -> Function:
        return self.step.compile(self.step.signals, self.path, Slot(writes=group, moves=True))


_entries = by_structure(_Entries)


@by_structure
def _pullers(model: Model) -> list[Function]:
    entries, functions = _entries(model), []
    for group in entries.groups:
        pulls, sums = symbols("pull", len(group)), symbols("sum", len(model.parameters))
        slopes = gradient(dot(pulls, group), model.parameters)
        added = Slot(sums, [a + b for a, b in zip(sums, slopes, strict=True)])
        step = entries.step
        functions.append(step.compile(step.signals, entries.path, Slot(pulls, moves=True), added))
    return functions


class Linearised(LinearGaussian):
    """Its rows are the steps of the `timeline`. Without a `path` the model must be linear."""

    def __init__(self, form: Nonlinear, parameters: Parameters, path: Matrix | None = None) -> None:
        model, line = form.model, form.timeline
        steps = [np.ascontiguousarray(line.y[span]) for span in line.spans]
        parts = tuple(Experiment(np.empty((len(y), 0)), y) for y in steps)
        data = replace(form.data, experiments=parts, inputs=())
        super().__init__(data, parameters, form.reported)
        self.form, self.reported = form, line.measured
        self._path = np.zeros((len(line), len(model.states))) if path is None else path
        self._entries = _entries(model)

    def matrices(self, theta: Vector) -> Sequence[Matrices]:
        constants, entries, models = self.form.constants(theta), self._entries, []
        n = len(self.form.model.states)
        size = n + len(self.data.outputs)
        for span in self.form.timeline.spans:
            signals, steps = self.form.timeline.signals[span], span.stop - span.start
            lengths = steps if entries.varying else 1, steps, 1
            filled = [np.empty((k, len(g))) for k, g in zip(lengths, entries.groups, strict=True)]
            for fill, out in zip(entries.fillers, filled, strict=True):
                fill(len(out), 0, constants, signals, self._path[span], out)
            both, drive, (start,) = filled
            G = np.ascontiguousarray(both[:, : size * n]).reshape(len(both), size, n)
            noise, i, j = np.zeros((len(both), size, size)), entries.rows, entries.columns
            noise[:, i, j] = noise[:, j, i] = both[:, size * n :]
            models.append(Matrices(G, noise, drive, start[:n], np.diag(start[n:])))
        return models

    def noise_powers(self) -> Vector | None:
        return noise_powers(self.form.model, self.parameters.free)

    def pull_back(self, at: Evaluation) -> Vector:
        constants, score = self.form.constants(at.theta), np.zeros(len(at.theta))
        for span, smoothed in zip(self.form.timeline.spans, at.smoothed, strict=True):
            by, signals = smoothed.gradient, self.form.timeline.signals[span]
            i, j = self._entries.rows, self._entries.columns
            by_noise = by.noise[:, i, j] + (i != j) * by.noise[:, j, i]
            pulls: list[Array] = [
                np.hstack([by.G.reshape(len(by.G), -1), by_noise]),
                by.drive,
                np.concatenate([by.mean, by.covariance.diagonal()])[None],
            ]
            for pull_back, pull in zip(_pullers(self.form.model), pulls, strict=True):
                pull = np.ascontiguousarray(pull)
                pull_back(len(pull), 0, constants, signals, self._path[span], pull, score)
        return score
