"""What `auto` chose and why, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from core.arrays import Mask
from core.data.records import Data
from core.data.steps import UnmeasuredStep
from core.methods.selection.polynomials import Channel, Polynomials
from core.methods.selection.ranking import Ranking
from core.methods.selection.simulators import Simulator
from core.reports.gains import is_step_test
from core.schema.results import Message

# So many outputs and inputs are described one by one.
_DESCRIBED = 4


def explanation(data: Data, rankings: Sequence[Ranking]) -> Message:
    pairs = list(zip(data.outputs, rankings, strict=True))[:_DESCRIBED]
    chosen = "; ".join(f"for {name!r} {_model(data, one.trials[0].model)}" for name, one in pairs)
    leads = [one.trials[1].score - one.trials[0].score for one in rankings if one.tried > 1]
    why = f"It has the lowest score, a BIC, of {sum(one.tried for one in rankings)} structures"
    why += f", by {min(leads):.1f}." if leads else "."
    return Message(code="model_chosen", message=f"A polynomial model was chosen: {chosen}. {why}")


def simulation_explanation(ranked: Sequence[Simulator]) -> Message:
    chosen = ranked[0]
    order = getattr(chosen.model, "order", None)
    kind = f"A state-space model of order {order}" if order else "A polynomial model"
    message = (
        f"{kind} was chosen, with {chosen.focus} focus. Of {len(ranked)} that were fitted to the "
        "first estimation rows, it simulates the rest best for its size, with a fit of "
        f"{100 - chosen.simulation.error:.1f}%."
    )
    return Message(code="model_chosen", message=message)


def _model(data: Data, model: Polynomials) -> str:
    channels = list(zip(data.inputs, model.channels, strict=True))[:_DESCRIBED]
    parts = [_channel(name, channel, len(model.a)) for name, channel in channels]
    noise = "coloured noise" if model.is_coloured else "white noise"
    noise = "drifting noise" if model.integrated else noise
    parts.append(noise + f" with a season of {model.season} rows" * bool(model.season))
    return ", ".join(parts + ["a start at rest"] * model.steady)


def _channel(name: str, channel: Channel, shared: int) -> str:
    if not len(channel.b):
        return f"no effect of {name!r}"
    delay = f"a delay of {_counted(channel.nk, 'row')}" if channel.nk else "feedthrough"
    return f"order {len(channel.f) + shared} from {name!r} with {delay}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def set_aside_notes(data: Data, output: str, held: Mask, outliers: Mask) -> Iterator[Message]:
    if held.any():
        message = (
            f"{output!r} is held or interpolated between readings, so those {held.sum()} rows "
            "count as missing."
        )
        yield Message(code="held_values", message=message)
    if outliers.any():
        message = (
            f"{_counted(int(outliers.sum()), 'outlier')} in {output!r} counted as missing, the "
            f"first in {data.row_name(int(np.argmax(outliers)))}."
        )
        yield Message(code="outliers_set_aside", message=message)


def step_messages(data: Data, output: str, steps: Sequence[UnmeasuredStep]) -> Iterator[Message]:
    for step in steps:
        message = (
            f"From {data.row_name(step.row)}, {output!r} moves by "
            f"{step.response(data.rows)[-1]:.3g} with no move of an input to explain it. That "
            "has been taken out of the fit and its plots, which keep the later level."
        )
        if is_step_test(data):
            message += " If it may be a late effect of an input, repeat the test."
            yield Message(code="unexplained_step", message=message)
        else:
            yield Message(code="step_taken_out", message=message)


def glitch_notes(data: Data, glitches: Mask) -> Iterator[Message]:
    for name, rows in zip(data.inputs, glitches.T, strict=True):
        if rows.any():
            message = (
                f"The input {name!r} is far from its other values in "
                f"{_counted(int(rows.sum()), 'row')}, the first {data.row_name(int(rows.argmax()))}"
                ", and no output responds. It is taken to have kept its last value."
            )
            yield Message(code="input_glitches", message=message)
