"""Why a model or a method cannot be used on measured frequency responses."""

from core.data.responses import ResponseData
from core.errors import SpecError
from core.problem.problem import Problem
from core.schema.methods import Method
from core.schema.models import Structure
from core.schema.models.auto import AutoSpec
from core.schema.models.continuous import (
    ABSENT,
    NOISE_FIELDS,
    STATE_SPACE,
    ContinuousSpec,
    channels,
)
from core.schema.models.process import ProcessSpec

# The options of a method that mean nothing here, with the values that are allowed.
_DEFAULTS = {"loss": "quadratic", "predictor": "auto", "particles": None, "prior_only": False}


def check_choices(model: Structure, method: Method, own: bool) -> None:
    """A model that is not the job's `own` may be a fit in time, whose noise is passed over."""
    if method.type not in ("pe", "mcmc"):
        raise SpecError(
            "method.type",
            f"{method.type!r} does not apply to frequency responses.",
            "Fit them by pe or mcmc. An analysis of that fit takes records in time, or no data.",
        )
    if not isinstance(model, AutoSpec | ContinuousSpec):
        raise SpecError(
            "model.type",
            f"A {model.family.name} model cannot be fitted to frequency responses.",
            "Use transfer_function, process, or state_space with `continuous`; or give no model.",
        )
    for field, default in _DEFAULTS.items():
        if getattr(method, field, default) != default:
            raise SpecError(f"method.{field}", "It is for records in time.", "Leave it out.")
    in_time = [field for field in NOISE_FIELDS if own and getattr(model, field, False) is True]
    for field in in_time + ["nk"] * bool(getattr(model, "nk", None)):
        raise SpecError(f"model.{field}", "It is for records in time.", "Leave it out.")


def check_lines(problem: Problem) -> None:
    """Require enough frequencies for the least model that may be tried, and none at a pole."""
    data, model, layout = problem.data, problem.model, problem.parameters
    assert isinstance(data, ResponseData)
    if not isinstance(model, ContinuousSpec):
        return
    if any(name.startswith("response_variance") for name in model.parameters):
        cause = "It is always estimated, beside any `std`."
        raise SpecError("model.parameters.response_variance", cause, "Leave it out.")
    blocks, inputs = model.blocks(data, layout), len(data.inputs)
    shared = (model.unknowns(data, layout) - len(data.lines)) / len(data.lines)
    for k, (label, lines) in enumerate(zip(channels(data), data.lines, strict=True)):
        own = [one for one in blocks if k // inputs in one.outputs and k % inputs in one.inputs]
        places = list({at for block in own for at in block.places} - {ABSENT})
        unknowns = shared if own[0].kind == STATE_SPACE else layout.free[places].sum()
        if 2 * lines.distinct <= unknowns:
            raise SpecError(
                "data.responses",
                f"Too few lines: {lines.distinct} frequencies of {label!r} cannot determine the "
                f"{unknowns:.0f} coefficients of a model of this order.",
                "Use more frequencies or a lower order.",
            )
        integrates = isinstance(model, ProcessSpec) and model.asked("integrator", label)
        if integrates and lines.frequencies[0] == 0:
            cause = "An integrator has no finite response at frequency 0."
            raise SpecError("data.rows", cause, "Choose `rows` without that line.")
