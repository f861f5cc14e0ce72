"""Why a state-space model cannot run on its data, or with its method."""

from typing import TYPE_CHECKING

import numpy as np

from core.data.records import Data
from core.errors import SpecError
from core.schema.methods import MethodSpec
from core.schema.models.state_space_freedom import noise_places
from core.schema.models.state_space_start import InitialMoments, uses_likelihood
from core.schema.theta import Parameters, is_semidefinite

if TYPE_CHECKING:
    from core.schema.models.state_space import StateSpaceSpec


def check(model: "StateSpaceSpec", data: Data, parameters: Parameters, method: MethodSpec) -> None:
    if isinstance(model.initial_state, InitialMoments):
        model.initial_state.arrays(model.states or 1)
    _check_noise(model, parameters, method)
    _check_options(model, data, method)
    if any(model.delays(len(data.inputs))):
        _check_delays(model, data, parameters, method)
    if model.initial_state == "steady":
        _check_rest(model, data, parameters, method)
    if getattr(method, "sampler", None) == "gibbs" and "x0" in parameters.slices:
        _check_gibbs_start(parameters)


def _check_delays(
    model: "StateSpaceSpec", data: Data, parameters: Parameters, method: MethodSpec
) -> None:
    if model.type == "bilinear":
        cause = "A bilinear model takes no delay."
        raise SpecError("model.nk", cause, "Shift the input's column, or raise the order.")
    nk, longest = max(model.lags(len(data.inputs))), max(map(len, data.experiments))
    if method.estimates and nk >= longest:
        cause = f"The delay is {nk} rows, and the record has only {longest}."
        raise SpecError("model.nk", cause, "Lower nk, or use more rows.")
    moves = model.offset and parameters.free[parameters.slices["input_offset"]].any()
    if method.estimates and moves and model.knows_start(parameters, method):
        raise SpecError(
            "model.parameters.input_offset",
            "Before a known initial state the delayed inputs are at input_offset, so it cannot "
            "be estimated.",
            "Leave it out, or use the initial state 'estimate'.",
        )


def _check_rest(
    model: "StateSpaceSpec", data: Data, parameters: Parameters, method: MethodSpec
) -> None:
    """The likelihood has the plant at rest where its state is zero."""
    filters = getattr(method, "type", None) in ("filter", "smooth") or model.type == "bilinear"
    if not (method.estimates or filters):
        return
    rest, place = data.experiments[0].inputs_at_rest, parameters.slices.get("input_offset")
    point = np.zeros(len(rest)) if place is None else parameters.given[place]
    point = np.where(np.isnan(point), rest * method.estimates, point)
    if (point != rest).any() or (place is not None and parameters.free[place].any()):
        raise SpecError(
            "model.initial_state",
            f"A steady start needs its operating point at the inputs at rest, {rest.tolist()}.",
            "Keep `offset` true, with input_offset left out or at those values.",
        )


def _check_noise(model: "StateSpaceSpec", parameters: Parameters, method: MethodSpec) -> None:
    kind, noise = getattr(method, "type", None), parameters.given[noise_places(parameters)]
    if kind in ("filter", "smooth", "predict"):
        for entry in noise_places(parameters).diagonal()[np.isnan(noise.diagonal())]:
            raise parameters.error(entry, f"has no value, and {kind!r} needs it.", "Give one.")
    known = ~np.isnan(noise.diagonal())
    noise = noise[np.ix_(known, known)]
    complete = not (method.estimates and np.isnan(noise).any())
    if known.any() and complete and not is_semidefinite(np.nan_to_num(noise)):
        raise SpecError(
            "model.parameters.S",
            "The joint covariance [[Q, S], [S', R]] has a negative eigenvalue.",
            "Make S smaller, or Q and R larger.",
        )
    variances = parameters.indices("R").diagonal()
    exact = variances[(parameters.given[variances] == 0) & ~parameters.free[variances]]
    if method.estimates and len(exact) > (model.initial_state != "zero") * (model.states or 1):
        raise parameters.error(
            exact[-1],
            "is fixed at zero, and the states cannot give that output any variance of its own.",
            "Free it, raise the order, or use an initial state other than 'zero'.",
        )


def _check_options(model: "StateSpaceSpec", data: Data, method: MethodSpec) -> None:
    if getattr(method, "focus", None) == "simulation" and not data.inputs:
        raise SpecError("method.focus", "There is no input to simulate from.", "Use 'prediction'.")
    start = model.initial_state
    if start == "stationary" and data.inputs:
        cause = "A stationary start needs a model with no input."
        raise SpecError("model.initial_state", cause, "Use 'auto' or 'estimate'.")
    uncertain = start in ("diffuse", "stationary") or (
        isinstance(start, InitialMoments) and start.arrays(model.states or 1)[1].any()
    )
    if uncertain and not uses_likelihood(method):
        raise SpecError(
            "model.initial_state",
            "A random initial state belongs to the likelihood, which a robust loss and a "
            "simulation focus do not use.",
            "Use 'estimate'.",
        )
    if getattr(method, "particles", None) or getattr(method, "predictor", "auto") != "auto":
        field = "particles" if getattr(method, "particles", None) else "predictor"
        raise SpecError(
            f"method.{field}",
            f"A {model.type} model has an exact Kalman filter.",
            "Leave it out, or write the model as equations.",
        )


def _check_gibbs_start(parameters: Parameters) -> None:
    for entry in parameters.indices("x0").ravel().tolist():
        prior = parameters.priors.get(entry)
        bounded = np.isfinite([parameters.lower[entry], parameters.upper[entry]]).any()
        if parameters.free[entry] and (bounded or (prior and prior.name != "normal")):
            raise SpecError(
                "method.sampler",
                f"'gibbs' needs a normal prior and no bounds on {parameters.names[entry]}.",
                "Give it such a prior, fix it, or use 'auto'.",
            )
