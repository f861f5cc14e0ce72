"""Why a model in continuous time cannot run on its data, or with its method."""

from typing import TYPE_CHECKING

import numpy as np

from core.data.records import Data
from core.errors import SpecError
from core.schema.methods import MethodSpec
from core.schema.theta import Parameters

if TYPE_CHECKING:
    from core.schema.models.continuous import ContinuousSpec


def check(model: "ContinuousSpec", data: Data, parameters: Parameters, method: MethodSpec) -> None:
    if getattr(method, "particles", None) or getattr(method, "predictor", "auto") != "auto":
        field = "particles" if getattr(method, "particles", None) else "predictor"
        cause = "This model is linear, so its likelihood is exact."
        raise SpecError(f"method.{field}", cause, "Leave it out, or write the model as equations.")
    if not method.estimates:
        return
    if model.initial_state == "steady":
        _check_rest(model, data, parameters)
    longest = max(e.row_times(data.sample_time)[-1] for e in data.experiments)
    if max(model.waits(data)) >= longest:
        cause = "The delay is as long as the record."
        raise SpecError("model.nk", cause, "Lower nk, or use more rows.")
    if "dead_time" in parameters.slices:
        entries = parameters.indices("dead_time").ravel()
        for entry in entries[np.fmax(parameters.given, parameters.lower)[entries] >= longest]:
            cause = f"is no shorter than the record, which lasts {longest:g}."
            raise parameters.error(entry, cause, "Give it in the dataset's unit of time.")


def _check_rest(model: "ContinuousSpec", data: Data, parameters: Parameters) -> None:
    """The likelihood has the plant at rest where its state is zero."""
    rest, place = data.experiments[0].inputs_at_rest, parameters.slices.get("input_offset")
    if place is None:
        fits = not any(experiment.inputs_at_rest.any() for experiment in data.experiments)
    else:
        given = parameters.given[place]
        fits = (np.isnan(given) | (given == rest)).all() and not parameters.free[place].any()
    if not fits:
        raise SpecError(
            "model.initial_state",
            f"A steady start needs its operating point at the inputs at rest, {rest.tolist()}.",
            "Keep `offset` true, with input_offset left out or at those values.",
        )
