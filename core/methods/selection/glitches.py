"""Values of an input that the plant never received, such as a logger's code for a lost reading."""

import numpy as np

from core.arrays import Mask, Vector
from core.data.records import Data
from core.methods.selection import delays
from core.methods.selection.output import Output

# A suspect is among this share of an input's values at either end, and further from all the rest
# than the rest are wide.
_RARE = 0.02
# It is a glitch if the deviance falls by so much without it. A real pulse has a response.
_PLAINLY = 50.0


def input_glitches(data: Data) -> Mask:
    """Mark the values of `u` that are far from all others, and that no output has answered."""
    low, high = np.quantile(data.u, [_RARE, 1 - _RARE], axis=0) if data.inputs else (0.0, 0.0)
    width = high - low
    found: Mask = ((data.u < low - width) | (data.u > high + width)) & (width > 0)
    if not found.any():
        return found
    mended = data.with_inputs_held(found)
    outputs = [Output(mended.of_output(i), None, "prediction") for i in range(len(data.outputs))]
    for i in np.flatnonzero(found.any(axis=0)).tolist():
        # The first row may itself be a glitch, so both are measured from the mended one.
        rests = [experiment.inputs_at_rest[i] for experiment in mended.experiments]
        before, after = (
            _explained(
                [own.u[span, i] - rest for span, rest in zip(data.spans, rests, strict=True)],
                outputs,
            )
            for own in (data, mended)
        )
        found[:, i] &= after > before + _PLAINLY
    return found


def _explained(signal: list[Vector], outputs: list[Output]) -> float:
    """Return by how much an input, given by experiment, lowers the outputs' deviances through the
    best lag and delay for each."""
    filters = delays.WHITE, delays.DRIFTING
    return sum(max(delays.scan(signal, one.bridged, f).gain for f in filters) for one in outputs)
