"""The result of an estimation."""

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.errors import EstimationError
from core.families.base import Family
from core.families.responses.family import ResponseFamily
from core.families.roles import Linearisable, exactly_linear
from core.problem.problem import Problem
from core.reports import warnings
from core.reports.checks import check_fit
from core.reports.criteria import final_prediction_error, information_criteria
from core.reports.derived import invariants
from core.reports.evidence import Evidence
from core.reports.export import export, export_poles
from core.reports.overlay import add_spectrum
from core.reports.plots import add_responses, comparisons
from core.reports.responses import describe as responses
from core.reports.scores import Tracks, each_scores, scores, tracks
from core.schema.results import Covariance, Criteria, Fits, Message, Plots, Result, Summary
from core.schema.theta import Parameters
from core.uncertainty.bounds import Bounds
from core.uncertainty.estimate import Estimate
from core.wording import listed


def describe(
    problem: Problem,
    family: Family,
    theta: Vector,
    derived: dict[str, Summary],
    run: Tracks | None = None,
) -> Result:
    """Return what θ and its `derived` quantities give: system, fits, tests and their warnings."""
    if isinstance(family, ResponseFamily):
        return responses.describe(family, theta, derived)
    data = problem.data
    run = run or tracks(family, theta, data, own=True)
    own, other = Evidence(family, theta, data, run, scores(data, run)), None
    fits, plots = Fits(estimation=own.scores), Plots(estimation=comparisons(data, run))
    result = Result(fit=fits, plots=plots)
    if (validation := problem.validation) is not None:
        held_out = tracks(family, theta, validation, own=False)
        other = Evidence(family, theta, validation, held_out, scores(validation, held_out))
        fits.validation, plots.validation = other.scores, comparisons(validation, held_out)
        if len(validation.experiments) > 1:
            result.validations = each_scores(validation, held_out)
    if derived:
        result.derived = derived
    if (tested := family.for_tests(theta)) is not theta:
        drawn = tracks(family, tested, data, own=True)
        own = Evidence(family, tested, data, drawn, scores(data, drawn))
    check_fit(result, own, other)
    if (text := family.equation(theta)) is not None:
        result.equation = text
    if (linear := exactly_linear(family, theta)) is not None:
        export(result, linear, theta, run.simulated[0])
        export_poles(result, linear, theta)
    elif isinstance(family, Linearisable) and data.inputs:
        result.operating_point = dict(zip(data.inputs, data.input_moments[0].tolist(), strict=True))
    return result


def report(problem: Problem, family: Family, estimate: Estimate) -> Result:
    """Return the result of a point estimate; raise EstimationError if it is not finite."""
    parameters, theta = family.parameters, estimate.theta
    if not np.isfinite(theta).all():
        bad = [parameters.names[i] for i in np.flatnonzero(~np.isfinite(theta))]
        raise EstimationError(
            "model",
            f"The estimate of {listed(bad)} is not finite.",
            "Give starting values or bounds, or use a lower order.",
        )
    asymptotic, derived = estimate.asymptotic, {}
    run = tracks(family, theta, problem.data, own=True) if problem.data.rows else None
    if isinstance(family, ResponseFamily):
        derived = responses.derived_by_channel(family, asymptotic)
    elif (found := invariants(family, theta)) is not None:
        names, function = found
        derived = asymptotic.without(parameters.nuisance).bounds(function).summaries(names)
    result = describe(problem, family, theta, derived, run)
    entries = asymptotic.entries(positive=parameters.lower >= 0)
    if estimate.limits is not None:
        entries = entries.reaching(*estimate.limits)
    std = np.where(estimate.undetermined, np.nan, entries.std)
    held = parameters.free & (std == 0)
    result.uncertainty, result.algorithm = "asymptotic", estimate.algorithm
    told = np.where(family.in_doubt(asymptotic) & (std > 0), np.nan, std)
    result.parameters = _summaries(parameters, entries, told)
    result.covariance = _covariance(parameters, estimate.factor, told)
    result.log_likelihood = estimate.log_likelihood
    result.criteria = _criteria(problem, estimate, run)
    if estimate.log_likelihood_mcse is not None:
        result.log_likelihood_mcse = estimate.log_likelihood_mcse
    result.termination, result.iterations = estimate.termination, estimate.iterations
    result.trace = {name: values.tolist() for name, values in estimate.trace.items()}
    add_responses(result, family, asymptotic)
    if run is not None:
        add_spectrum(result, family, theta, problem.data, run)
    undetermined = estimate.undetermined & (not estimate.free_basis)
    result.warnings += warnings.about_parameters(parameters, theta, std, undetermined)
    result.warnings += estimate.warnings
    result.notes += estimate.notes + held_notes(parameters, held, ~parameters.free & (std != 0))
    return result


def _summaries(parameters: Parameters, entries: Bounds, std: Vector) -> dict[str, Summary]:
    lower, upper = np.clip([entries.lower, entries.upper], parameters.lower, parameters.upper)
    summaries = Bounds(entries.value, std, lower, upper).summaries(parameters.names)
    for i in np.flatnonzero(std == 0):
        summaries[parameters.names[i]].fixed = True
    return summaries


def _covariance(parameters: Parameters, factor: Matrix, std: Vector) -> Covariance:
    entries = np.flatnonzero((std > 0) & (parameters.mirror == np.arange(len(std))))
    if len(entries) > 500:
        entries = entries[~parameters.nuisance[entries]]
    if len(entries) > 1000:
        # The noise of many outputs has thousands of entries; its variances stay.
        paired = np.bincount(parameters.mirror, minlength=len(std)) > 1
        entries = entries[~paired[entries]]
    matrix = factor[entries] @ factor[entries].T
    return Covariance(names=[parameters.names[i] for i in entries], matrix=matrix.tolist())


def _criteria(problem: Problem, estimate: Estimate, run: Tracks | None) -> Criteria:
    k, n, deviance = estimate.dof, problem.data.observations, -2 * estimate.log_likelihood
    aic, bic = information_criteria(estimate.log_likelihood, k, n)
    pairs = zip(problem.data.experiments, run.predicted, strict=True) if run else ()
    errors = [(track.measured(e.y) - track.mean)[e.settle :] for e, track in pairs]
    return Criteria(
        aic=aic,
        aicc=deviance + 2 * k * n / (n - k - 1) if n > k + 1 else None,
        bic=bic,
        fpe=final_prediction_error(np.concatenate(errors), k) if errors else None,
        parameters=k,
        observations=n,
    )


def held_notes(parameters: Parameters, held: Mask, freed: Mask) -> list[Message]:
    if not (names := [parameters.names[i] for i in np.flatnonzero(held)]):
        return []
    message = f"{listed(names)} could not be separated from the rest, and so is fixed."
    moved = [parameters.names[i] for i in np.flatnonzero(freed)]
    if instead := [name for name in moved if name.partition("[")[0] == "input_offset"]:
        message += (
            f" The plant integrates, or nearly: {listed(instead)}, the input that holds it "
            "steady, is estimated in place of the level."
        )
    return [Message(code="parameter_fixed", message=message)]
