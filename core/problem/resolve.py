"""From a job to its problem, or to the reason why it cannot run."""

from dataclasses import replace

import numpy as np

from core.data.records import Data, Experiment
from core.errors import SpecError
from core.problem import response_checks
from core.problem.problem import Problem, channels_of, require_rows
from core.problem.responses import select_responses
from core.problem.selection import has_uneven_inputs, select, table_of
from core.problem.source import Fit, Source
from core.problem.stored_noise import mended_noise
from core.schema.job import JobSpec, as_list
from core.schema.methods.base import LinearAnalysisSpec
from core.schema.methods.profile import ProfileSpec
from core.schema.models import Structure
from core.schema.models.auto import AutoSpec
from core.schema.models.continuous import ContinuousSpec
from core.schema.models.fitted import FittedSpec
from core.schema.results import Channels
from core.schema.theta import Parameters


def resolve(spec: JobSpec, source: Source) -> Problem:
    """Load what the job refers to; raise SpecError if it cannot run."""
    if isinstance(spec.method, ProfileSpec):
        return _to_profile(spec, spec.method, source)
    if not spec.method.has_model:
        return _without_model(spec, source)
    fit = _fit(spec.model, source) if isinstance(spec.model, FittedSpec) else None
    model = fit.result.model if fit else spec.model
    assert model is not None and not isinstance(model, FittedSpec)
    model.family.check(spec.method.type, getattr(spec.method, "sampler", "auto"))
    if any(part.responses for part in as_list(spec.data)):
        return _of_responses(spec, source, model, fit)
    data = _data(spec, source, model, _channels(spec, source, fit))
    if fit and spec.data is None and spec.method.type == "functional":
        data = replace(data, experiments=data.experiments * _experiments_in(fit, model))
    validation = None
    if spec.validation is not None:
        if not spec.method.estimates:
            raise SpecError("validation", "Only an estimation is validated.", "Leave it out.")
        validation = select(
            spec.validation,
            source,
            "validation",
            channels_of(data),
            own_times=model.takes_own_times or data.uneven,
        )
        _require_outputs(validation, "validation")
    model = model.settled(data, spec.method, spec.model.parameters if fit else None)
    if fit:
        values = _inheritance(spec, fit, data)
        block, model = model.parameters, _amended(model, spec.model)
        layout = Parameters(model.declare(data), block, values, spec.model.parameters)
    else:
        layout = Parameters(model.declare(data), model.parameters)
    if not spec.method.estimates and model.searches(data):
        raise SpecError(
            "model", "An order is left to a search, but only an estimation searches.",
            "Give every order, or use a `fitted` model.",
        )  # fmt: skip
    model.check(data, layout, spec.method)
    if validation is not None:
        model.check_validation(validation, layout)
    if fit and not spec.method.estimates:
        _require_same_experiments(spec, fit, layout)
    spec.method.check(data, layout)
    if isinstance(spec.method, LinearAnalysisSpec):
        spec.method.check_operating_point(data.inputs, model.state_names)
    if not model.is_continuous:
        spec.method.check_discrete(data)
    problem = Problem(model, spec.method, data, layout, validation, fit)
    if spec.method.estimates:
        require_rows(problem.undelayed().data, model.unknowns(data, layout))
    else:
        layout.require_values(f"{spec.method.type!r} estimates nothing")
    return problem.from_first_output() if spec.method.type in ("pe", "em") else problem


def _to_profile(spec: JobSpec, profile: ProfileSpec, source: Source) -> Problem:
    """The estimator is `pe`, or `em` for a model whose prediction errors say nothing."""
    if spec.data is None:
        raise SpecError("data", "'profile' needs data.", "Give those that the model was fitted to.")
    if any(part.responses for part in as_list(spec.data)):
        cause = "'profile' does not apply to frequency responses."
        raise SpecError("method.type", cause, "For intervals that are not symmetric, use mcmc.")
    pe, em = profile.estimators(fitted=isinstance(spec.model, FittedSpec))
    try:
        problem = resolve(spec.model_copy(update={"method": pe}), source)
    except SpecError as error:
        if error.field != "method.type":
            raise
        problem = resolve(spec.model_copy(update={"method": em}), source)
    if problem.model.type == "impulse_response":
        cause = "'profile' does not apply to impulse_response models, whose taps have a prior."
        raise SpecError("method.type", cause, "Read the bands of its fit.")
    if problem.model.searches(problem.data):
        raise SpecError(
            "model", "An order is left to a search, so the parameters are not known yet.",
            "Give every order, or fit first and profile the `fitted` model.",
        )  # fmt: skip
    profile.check(problem.data, problem.parameters)
    return replace(problem, profile=profile)


def _without_model(spec: JobSpec, source: Source) -> Problem:
    """The default model stands in the problem, and is never used."""
    name = spec.method.type
    if not isinstance(spec.model, AutoSpec) or spec.model.parameters:
        remedy = "Leave it out. For a model's own response, use `frequency_response`."
        raise SpecError("model", f"{name!r} takes no model.", remedy)
    if spec.validation is not None:
        raise SpecError("validation", f"{name!r} has no model to validate.", "Leave it out.")
    data, layout = _data(spec, source, spec.model, None), Parameters([], {})
    spec.method.check(data, layout)
    return Problem(spec.model, spec.method, data, layout)


def _of_responses(spec: JobSpec, source: Source, model: Structure, fit: Fit | None) -> Problem:
    assert spec.data is not None
    response_checks.check_choices(model, spec.method, own=fit is None)
    data = select_responses(spec.data, source, "data", fit.result.channels if fit else None)
    validation = spec.validation and select_responses(
        spec.validation, source, "validation", channels_of(data)
    )
    if isinstance(model, ContinuousSpec):
        model = model.for_responses().settled(data, spec.method, None)
    block, values = model.parameters, None
    if fit:
        values, model = _inheritance(spec, fit, data), _amended(model, spec.model)
    layout = Parameters(model.declare(data), block, values, spec.model.parameters)
    spec.method.check(data, layout)
    problem = Problem(model, spec.method, data, layout, validation or None, fit)
    response_checks.check_lines(problem)
    return problem


def _channels(spec: JobSpec, source: Source, fit: Fit | None) -> Channels | None:
    """Return a fit's channels. A fit to responses takes the sample time of any record in time."""
    if fit is None or fit.result.channels is None:
        return None
    if not (fit.result.response_errors and spec.data):
        return fit.result.channels
    first = as_list(spec.data)[0]
    asked = None if isinstance(first.resample, bool) else first.resample
    if (step := asked or table_of(first, source, "data").sample_time) is None:
        raise SpecError(
            "data.dataset",
            "It has no sample time, and a model fitted to frequency responses has none to lend.",
            "Upload it with a column of times, or with `sample_time` in seconds.",
        )
    return fit.result.channels.model_copy(update={"sample_time": step})


def _fit(model: FittedSpec, source: Source) -> Fit:
    fit = source.fit(model.job)
    if fit is None or fit.result.parameters is None:
        raise SpecError(
            "model.job",
            f"No estimation with the ID {model.job!r} has succeeded.",
            "Name a pe, em or mcmc job, and wait for it to succeed first.",
        )
    return fit


def _experiments_in(fit: Fit, model: Structure) -> int:
    """Return for how many the fit has values by experiment, or else 1."""
    names = [key.partition("[")[0] for key in fit.result.parameters or ()]
    return max((names.count(n) for n, p in model.parameters.items() if p.by_experiment), default=1)


def _require_same_experiments(spec: JobSpec, fit: Fit, layout: Parameters) -> None:
    """A fit's values by experiment say nothing of other experiments."""
    for name, array in layout.declared.items():
        count = sum(key.partition("[")[0] == name for key in fit.result.parameters or ())
        stated = name in spec.model.parameters and spec.model.parameters[name].value is not None
        known = array.by_experiment and not array.random
        if known and array.shape != (count,) and spec.data and not stated:
            raise SpecError(
                "data",
                f"{name!r} was fitted to {count} experiments, and these are {array.shape[0]}.",
                f"Give the fit's experiments in their order, or give {name!r} a value.",
            )


def _inheritance(spec: JobSpec, fit: Fit, data: Data) -> dict[str, float]:
    """Return a fit's values. A new estimation about another mean input finds its own levels."""
    summaries = fit.result.parameters or {}
    values = {name: s.value for name, s in summaries.items() if s.value is not None}
    values |= mended_noise(fit, data)
    inputs = [s for name, s in summaries.items() if name.partition("[")[0] == "input_offset"]
    means = [summary.value for summary in inputs if summary.fixed]
    if spec.method.estimates and data.rows and 0 < len(means) == len(inputs):
        named = {name.partition("[")[0] for name in spec.model.parameters}
        levels = {"input_offset", "offset", "x0"}
        # A model by output has the inputs' means once for each.
        moved = data.began_at_rest or set(means) != set(data.input_moments[0].tolist())
        if moved and not named & levels:
            return {name: v for name, v in values.items() if name.partition("[")[0] not in levels}
    return values


def _amended(model: Structure, changes: Structure | FittedSpec) -> Structure:
    block = dict(model.parameters)
    for name, change in changes.parameters.items():
        update = change.model_dump(exclude_none=True)
        block[name] = block[name].model_copy(update=update) if name in block else change
    return model.model_copy(update={"parameters": block})


def _data(spec: JobSpec, source: Source, model: Structure, like: Channels | None) -> Data:
    inputs, outputs = model.own_channels()
    if spec.data is None:
        if spec.method.needs != "nothing":
            raise SpecError("data", f"{spec.method.type!r} needs data.", "Name a dataset.")
        like = like or Channels(inputs=inputs, outputs=outputs, sample_time=1.0)
        empty = Experiment(np.empty((0, len(like.inputs))), np.empty((0, len(like.outputs))))
        return Data((empty,), tuple(like.inputs), tuple(like.outputs), like.sample_time)
    # `auto` chooses among the continuous models where the discrete ones cannot take the rows.
    chooses = isinstance(model, AutoSpec) and spec.method.type in ("pe", "mcmc")
    own_times = model.takes_own_times or (chooses and has_uneven_inputs(spec.data, source))
    data = select(spec.data, source, "data", like, outputs, own_times)
    if spec.method.needs == "outputs":
        _require_outputs(data, "data")
    if (spec.method.estimates or not spec.method.has_model) and data.rows > 1:
        highest = np.nanmax(data.y, axis=0)
        if (np.nanmin(data.y, axis=0) == highest).all():
            raise SpecError(
                "data.outputs",
                f"{', '.join(map(repr, data.outputs))} is constant, so there is nothing to model.",
                "Check the sensor, or choose another column or other rows.",
            )
    return data


def _require_outputs(data: Data, field: str) -> None:
    for name, signal in zip(data.outputs, data.y.T, strict=True):
        if np.isnan(signal).all():
            raise SpecError(
                f"{field}.outputs",
                f"No values are given for the output {name!r}.",
                "Name its column in `outputs`, and choose rows in which it was measured.",
            )
