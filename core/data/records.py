"""Measured records, as the numerics see them: time is the first axis, NaN a missing output."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.arrays import Mask, Matrix, Vector


@dataclass(frozen=True)
class Experiment:
    """Inputs `u` (rows, nu) and outputs `y` (rows, ny), both C-ordered and writable.

    `first_row` is the dataset's number for row 0, for messages. With `settle`, only that many rows
    may be used to estimate the initial state, and they are left out of scores. `before` is given
    if the plant is known to have been at rest, at those inputs, until row 0. `times` are those of
    the rows, from 0 at the first, unless they are all one sample time apart.
    """

    u: Matrix
    y: Matrix
    first_row: int = 0
    settle: int | None = None
    before: Vector | None = None
    times: Vector | None = None

    def __len__(self) -> int:
        return len(self.y)

    def head(self, rows: int) -> "Experiment":
        times = None if self.times is None else self.times[:rows]
        return replace(self, u=self.u[:rows], y=self.y[:rows], times=times)

    def earlier(self, channel: int, rows: int) -> Vector:
        """Return an input, or past those an output, so many rows ago; at first, its first value
        or the one known from `before`."""
        inputs = self.u.shape[1]
        signal = self.u[:, channel] if channel < inputs else self.y[:, channel - inputs]
        found = signal[np.maximum(np.arange(len(signal)) - rows, 0)]
        if channel < inputs and self.before is not None:
            found[:rows] = self.before[channel]
        return found

    def row_times(self, sample_time: float) -> Vector:
        return sample_time * np.arange(float(len(self))) if self.times is None else self.times

    def of_output(self, output: int) -> "Experiment":
        return replace(self, y=self.y[:, [output]].copy())

    @property
    def inputs_at_rest(self) -> Vector:
        """The inputs before row 0: `before`, or else those of row 0, or zeros with no rows."""
        if self.before is not None:
            return self.before
        return self.u[0] if len(self.u) else np.zeros(self.u.shape[1])


@dataclass(frozen=True)
class Data:
    """One or more experiments on one plant. `inputs` and `outputs` are the model's names."""

    experiments: tuple[Experiment, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    sample_time: float = 1.0

    @cached_property
    def rows(self) -> int:
        return sum(map(len, self.experiments))

    @cached_property
    def u(self) -> Matrix:
        """The inputs of all experiments, end to end."""
        return _join([experiment.u for experiment in self.experiments])

    @cached_property
    def y(self) -> Matrix:
        """The outputs of all experiments, end to end."""
        return _join([experiment.y for experiment in self.experiments])

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """The rows of `u` and `y` that belong to each experiment."""
        spans, start = [], 0
        for experiment in self.experiments:
            spans.append(slice(start, start + len(experiment)))
            start += len(experiment)
        return tuple(spans)

    @cached_property
    def observations(self) -> int:
        """The number of output values that are not missing."""
        return self.y.size - int(np.count_nonzero(np.isnan(self.y)))

    @cached_property
    def input_moments(self) -> tuple[Vector, Vector]:
        """The mean and scale of each input."""
        return _moments(self.u)

    @cached_property
    def output_moments(self) -> tuple[Vector, Vector]:
        """The mean and scale of each output."""
        return _moments(self.y)

    @property
    def uneven(self) -> bool:
        """Whether some rows have times of their own. `sample_time` is then only the usual step."""
        return any(experiment.times is not None for experiment in self.experiments)

    @property
    def times(self) -> Vector:
        """The time of each row of `u` and `y`, from 0 in each experiment."""
        return np.concatenate([e.row_times(self.sample_time) for e in self.experiments])

    @property
    def began_at_rest(self) -> bool:
        return all(experiment.before is not None for experiment in self.experiments)

    def with_rest(self, rows: int = 1) -> "Data":
        """Return the data with so many unmeasured rows ahead of each experiment that has `before`,
        so that a step at its first row shows in the inputs."""
        if all(experiment.before is None for experiment in self.experiments):
            return self
        parts = (e if e.before is None else _after_rest(e, rows) for e in self.experiments)
        return replace(self, experiments=tuple(parts))

    def of_output(self, output: int) -> "Data":
        """Return the same records with one output alone."""
        experiments = tuple(experiment.of_output(output) for experiment in self.experiments)
        return replace(self, experiments=experiments, outputs=(self.outputs[output],))

    def without(self, values: Mask) -> "Data":
        """Return the data with the outputs marked in `values`, laid out like `y`, as missing."""
        if not values.any():
            return self
        pairs = zip(self.experiments, self.spans, strict=True)
        parts = (replace(e, y=np.where(values[span], np.nan, e.y)) for e, span in pairs)
        return replace(self, experiments=tuple(parts))

    def with_inputs_held(self, values: Mask) -> "Data":
        """Return the data with each input marked in `values`, laid out like `u`, kept at its last
        unmarked value; at an experiment's start, at the first."""
        if not values.any():
            return self
        parts = []
        for experiment, span in zip(self.experiments, self.spans, strict=True):
            marked, rows = values[span], np.arange(len(experiment))[:, None]
            sources = np.maximum.accumulate(np.where(marked, marked.argmin(axis=0), rows))
            parts.append(replace(experiment, u=np.take_along_axis(experiment.u, sources, 0)))
        return replace(self, experiments=tuple(parts))

    def row_name(self, row: int) -> str:
        """Return how a message names a row of `u` and `y`."""
        i = next(i for i, span in enumerate(self.spans) if row < span.stop)
        name = f"row {self.experiments[i].first_row + row - self.spans[i].start}"
        return name if len(self.experiments) == 1 else f"{name} of experiment {i}"


def _after_rest(experiment: Experiment, rows: int) -> Experiment:
    u = np.vstack([np.tile(experiment.inputs_at_rest, (rows, 1)), experiment.u])
    y = np.vstack([np.full((rows, experiment.y.shape[1]), np.nan), experiment.y])
    # These rows only show the inputs' step, and have no times.
    return replace(experiment, u=u, y=y, first_row=experiment.first_row - rows, times=None)


def _join(parts: list[Matrix]) -> Matrix:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _moments(signals: Matrix) -> tuple[Vector, Vector]:
    """Return means and standard deviations; a constant signal's scale is its size, or else 1."""
    means, scales = np.zeros((2, signals.shape[1]))
    for i, signal in enumerate(signals.T):
        known = signal[~np.isnan(signal)]
        if len(known):
            # Measuring from the first value keeps the mean of a constant exact.
            deviation = known - known[0]
            shift = deviation.sum() / len(known)
            deviation -= shift
            means[i] = known[0] + shift
            scales[i] = np.sqrt(deviation @ deviation / len(known))
        scales[i] = scales[i] or abs(means[i]) or 1.0
    return means, scales
