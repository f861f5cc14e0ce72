"""Plants from the slopes of equations that read earlier inputs and outputs.

`J` (models, states + outputs, states + taps) has the slopes of the rates or next values, and then
of the outputs. Each tap reads one of the `channels`, the inputs and then the outputs, some time
ago. `counts` are those of the states and of the inputs.
"""

import numpy as np

from core.arrays import Array, Indices, Matrix
from core.errors import SpecError
from core.systems.continuous import ContinuousPlants
from core.systems.plants import Plants, reaching

# Earlier rows may add so many states. A delay that all taps of an input share adds none.
MOST_REGISTERS = 200
_ROUNDING = 1e-9


def in_continuous_time(
    J: Array, times: Matrix, channels: Indices, counts: tuple[int, int]
) -> ContinuousPlants:
    """Raise SpecError if an input reaches an output after two different times."""
    (n, inputs), links = counts, (J != 0).any(axis=0)
    reached = reaching(links[:n, :n], links[n:, :n]) @ links[:n, n:] | links[n:, n:]
    dead_times = np.zeros((len(J), len(reached), inputs))
    for i, j in np.ndindex(len(reached), inputs):
        taps = np.flatnonzero(channels == j)
        own = taps[reached[i, taps]]
        if len(own) > 1 and np.ptp(times[:, own], axis=1).any():
            raise SpecError(
                "method.type",
                "An input reaches an output by paths with different delays, and a channel of a "
                "linear system has one dead time.",
                "Give those paths one delay, or use `simulate`.",
            )
        # A channel with no path shares a dead time, so that sampling need copy no states for it.
        for tap in (own if len(own) else taps)[:1]:
            dead_times[:, i, j] = times[:, tap]
    driven = J[:, :, n:] @ np.eye(inputs)[channels]
    return ContinuousPlants(J[:, :n, :n], driven[:, :n], J[:, n:, :n], driven[:, n:], dead_times)


def in_discrete_time(
    J: Array, rows: Matrix, channels: Indices, counts: tuple[int, int], repeats: int
) -> Plants:
    """A row is so many `repeats` of the next values. A tap that falls between `rows` interpolates.

    The model's states come first, and then the earlier values of each channel in turn.
    """
    (n, inputs), models, outputs = counts, len(J), J.shape[1] - counts[0]
    if repeats > 1:
        move = np.tile(np.eye(J.shape[2]), (models, 1, 1))
        move[:, :n] = J[:, :n]
        J = np.concatenate([np.linalg.matrix_power(move, repeats)[:, :n], J[:, n:]], axis=1)
    rows = np.nan_to_num(rows).clip(0)
    rows = np.where(np.abs(rows - np.rint(rows)) < _ROUNDING, np.rint(rows), rows)
    shared = np.zeros((models, inputs + outputs), np.int64)
    for j in np.unique(channels[channels < inputs]):
        shared[:, j] = rows[:, channels == j].min(axis=1)
    rows = rows - shared[:, channels]
    lengths = [int(np.ceil(rows[:, channels == j].max(initial=0))) for j in range(shared.shape[1])]
    if sum(lengths) > MOST_REGISTERS:
        cause = f"The lags would need {sum(lengths)} states, and the limit is {MOST_REGISTERS}."
        raise SpecError("method.type", cause, "Use `simulate`.")
    # The rows are the next states and then the outputs; the columns the states and the inputs.
    size, firsts = n + sum(lengths), n + np.cumsum([0, *lengths])
    whole, means = (
        np.zeros((models, size + outputs, size + inputs)),
        np.r_[:n, size : size + outputs],
    )
    whole[:, means, :n] = J[:, :, :n]
    for tap, j in enumerate(channels):
        ago = np.arange(j >= inputs, lengths[j] + 1)
        weights = (1 - np.abs(rows[:, [tap]] - ago)).clip(0)
        columns = np.where(ago == 0, size + j, firsts[j] + ago - 1)
        whole[:, means[:, None], columns] += J[:, :, [n + tap]] * weights[:, None]
    for j in np.flatnonzero(lengths):
        line = np.arange(firsts[j], firsts[j + 1])
        whole[:, line[1:], line[:-1]] = 1.0
        whole[:, line[0]] = (
            np.eye(size + inputs)[size + j] if j < inputs else whole[:, size + j - inputs]
        )
    delays = np.repeat(shared[:, None, :inputs], outputs, axis=1)
    top, bottom = whole[:, :size], whole[:, size:]
    parts = top[:, :, :size], top[:, :, size:], bottom[:, :, :size], bottom[:, :, size:]
    return Plants.delayed(*parts, delays)
