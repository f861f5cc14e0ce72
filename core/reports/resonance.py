"""A resonance that the data have and a model lacks. The test is our own.

The errors of the simulation are screened in the frequency domain, which is quick and allows for any
colour of the noise. What that finds must be confirmed in time, which allows for a closed loop.
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Vector
from core.data.delays import delayed
from core.numerics import leftover
from core.numerics.leftover import Complex
from core.numerics.regression import LEVEL, f_test
from core.reports.evidence import Evidence, Lagged
from core.reports.misfit import is_rounding
from core.schema.results import Message
from core.systems.linear import propagate

# A resonance matters if its peak is this share of the model's magnitude there, and this share of
# the model's largest.
_OF_LOCAL, _OF_LARGEST = 0.5, 1e-3
# What the screen finds is refined over these moves of its line, and multiples of its half-width.
_MOVES, _WIDTHS = np.linspace(-1.5, 1.5, 31), np.geomspace(0.1, 2.0, 12)
_CONFIRMING_LAGS = 5


class Missed(NamedTuple):
    """The errors' response is `level` + `peak`/(1 + i (k - `line`)/`width`) at the lines k near it.
    `variance` is that of the peak, and `tried` counts the resonances that were screened."""

    line: float
    width: float
    level: complex
    peak: complex
    variance: float
    tried: float


def screened(U: Complex, V: Complex, model: Vector) -> Missed | None:
    """Return the clearest resonance from U to V that matters beside the `model`'s magnitude at each
    line, if it is beyond chance."""
    least = np.maximum(_OF_LOCAL * model, _OF_LARGEST * model[1:].max())
    statistic, line, width, tried = leftover.sharpest(U, V, least, np.empty((6, len(U))))
    if not (statistic and tried * np.exp(-statistic) < LEVEL):
        return None
    reach = leftover.reach_of(width)
    k = np.arange(max(int(line) - reach, 1), min(int(line) + reach + 1, len(U)))
    lines, widths = (part.ravel() for part in np.meshgrid(line + width * _MOVES, width * _WIDTHS))
    U, V, power = U[k], V[k], np.vdot(U[k], U[k]).real
    shapes = U / (1 + 1j * (k - lines[:, None]) / widths[:, None])
    along = shapes @ U.conj() / power
    shapes -= np.outer(along, U)
    norms, products = np.square(np.abs(shapes)).sum(axis=1), shapes.conj() @ V
    i = int(np.argmax(np.abs(products) ** 2 / norms))
    peak, mean = products[i] / norms[i], np.vdot(U, V) / power
    variance = np.square(np.abs(V - mean * U - peak * shapes[i])).sum() / (len(k) - 3) / norms[i]
    return Missed(lines[i], widths[i], mean - peak * along[i], peak, variance, tried)


def is_confirmed(
    evidence: Evidence, output: int, input: int, delay: int, found: Missed, rows: int
) -> bool:
    """Whether an input's past, through that resonance, foretells an output's one-step errors.
    The lines are those of a DFT of so many `rows`."""
    data, pole = evidence.data, np.exp(2 * np.pi * complex(-found.width, found.line) / rows)
    if is_rounding(evidence, output):
        return False
    if data.uneven:
        return True
    turn, inputs, states = np.array([[pole.real, -pole.imag], [pole.imag, pole.real]]), [], []
    for experiment in data.experiments:
        rest = experiment.inputs_at_rest[[input]]
        inputs.append(delayed(experiment.u[:, [input]], [delay], rest) - rest)
        states.append(propagate(turn, inputs[-1] * [1.0, 0.0], np.zeros(2)))
    signals = [evidence.errors[:, output], *np.vstack(inputs).T, *np.vstack(states).T]
    lagged = Lagged(signals, data.spans, _CONFIRMING_LAGS, close_gaps=True)
    given = [lagged.constant, *lagged.past(0), *lagged.past(1)]
    return f_test(lagged.gram, lagged.rows, 0, given, [2, 3]) < LEVEL / found.tried


def warning(input: str, output: str, frequency: float, peak: float, model: float) -> Message:
    return Message(
        code="missed_resonance",
        message=f"The data have a resonance from {input!r} to {output!r} at {frequency:.3g} "
        "radians per unit of time that the model lacks or misplaces. Its peak is about "
        f"{peak:.2g}, where the model's magnitude is {model:.2g}. Give the model two more poles "
        "and two more zeros.",
    )
