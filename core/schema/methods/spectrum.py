"""An estimate of the frequency response that needs no model."""

from typing import ClassVar, Literal

from pydantic import Field, StrictBool

from core.data.pieces import LONGEST_GAP, SHORTEST_PIECE, measured_pieces
from core.data.records import Data
from core.errors import SpecError
from core.schema.methods.base import MethodSpec, Positive
from core.schema.methods.responses import require_below_nyquist
from core.schema.theta import Parameters

# The work of a local fit grows with the square of the number of inputs.
MOST_INPUTS = 20
# With less than this share of its rows measured, filling a record would be most of the estimate.
_MEASURED = 0.5
_USE_A_MODEL = "use the model `impulse_response` or `auto`"


def fewest_rows(data: Data) -> int:
    """Return the rows that give one window of lines, with room for two poles."""
    return 24 + 12 * (len(data.inputs) + len(data.experiments))


class SpectrumSpec(MethodSpec):
    """The frequency response, coherence and noise spectrum of a record, with no model. With no
    inputs, the noise spectrum is that of the outputs."""

    has_model: ClassVar[bool] = False

    type: Literal["spectrum"]
    frequencies: list[Positive] | None = Field(default=None, min_length=1, max_length=10_000)
    """In radians per unit of time, up to the Nyquist frequency. By default, the lines of the
    record's DFT, or those that a periodic input excites; thinned if there are over 2,048."""
    closed_loop: StrictBool | None = None
    """Whether a controller fed the outputs back to the inputs. By default the data tell."""

    def check(self, data: Data, parameters: Parameters) -> None:
        require_below_nyquist(self.frequencies, data)
        if len(data.inputs) > MOST_INPUTS:
            cause = f"There are {len(data.inputs)} inputs, and `spectrum` takes {MOST_INPUTS}."
            raise SpecError("data.inputs", cause, "Leave some out, or use a `state_space` model.")
        for i, name in enumerate(data.outputs):
            own = measured_pieces(data.of_output(i))
            if own.rows < fewest_rows(own):
                raise SpecError(
                    "data.rows",
                    f"`spectrum` needs {fewest_rows(own)} rows of {name!r}, and has {own.rows} in "
                    f"stretches of at least {SHORTEST_PIECE} with no gap over {LONGEST_GAP}.",
                    f"Use more rows, or {_USE_A_MODEL}.",
                )
            if own.observations < _MEASURED * own.rows:
                raise SpecError(
                    "data.outputs",
                    f"{name!r} is measured in {own.observations / own.rows:.0%} of the rows, and "
                    f"`spectrum` needs {_MEASURED:.0%}.",
                    f"Set `resample` to the time between its measurements, or {_USE_A_MODEL}.",
                )
