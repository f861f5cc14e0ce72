"""The checks that every result passes through, whatever method gave it."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Vector
from core.families.base import Family
from core.families.roles import Linear, WithCurves
from core.problem.problem import Problem
from core.reports.distortion import about_distortion
from core.reports.effect import about_effect
from core.reports.evidence import Evidence
from core.reports.gains import about_gains
from core.reports.loops import Loops
from core.reports.misfit import about_outliers, about_tests, residual_tests
from core.reports.new_data import about_new_data
from core.reports.verdict import NOTES, verdict
from core.reports.warnings import about_channels
from core.schema.methods.base import LinearAnalysisSpec
from core.schema.methods.decisions import TuneSpec
from core.schema.results import Message, Result, Verdict
from core.uncertainty.propagation import Asymptotic, Uncertainty

# The level of the intervals.
_SURE = 0.95
_UNCONVERGED = {
    "stalled": "After {} iterations the search found no way on, and yet it is not shown to be at "
    "an optimum. Check for a root, logarithm or division at the edge of its domain, and guard it "
    "with max() or bounds; or give other starting values, or lower the order.",
    "max_iterations": "The search was stopped by its limit on iterations, with {} in its best run. "
    "Raise max_iterations, or lower the order.",
    "max_seconds": "The time ran out before the search had ended, with {} iterations in its best "
    "run. Raise max_seconds, or lower the order.",
}


def check_fit(result: Result, own: Evidence, validation: Evidence | None) -> None:
    """Give an estimate its residual tests, and what its run on the data has to say."""
    # The tests that weigh a gain are made for black boxes.
    derived = (result.derived or {}) if isinstance(own.family, Linear) else {}
    result.residuals = tests = residual_tests(own, derived)
    distortion = list(about_distortion(own))
    result.warnings = [
        *about_channels(own.data),
        *about_effect(own),
        *Loops(own, tests, derived).messages(),
        *distortion,
        *about_outliers(own, any(warning.code == "nonlinear" for warning in distortion)),
        *about_tests(own, tests),
    ]
    if validation is not None:
        result.warnings += about_new_data(validation, own.scores, own.data.rows)


def check(family: Family, result: Result, uncertainty: Uncertainty | None) -> None:
    """Give a result its verdict, and all its warnings: the method's own, those about the model,
    and those of the fit that it rests on.

    With no `uncertainty` the result is an analysis, and the model is checked at its given values.
    """
    problem, inherited = family.problem, None
    if uncertainty is None:
        uncertainty = Asymptotic.exact(np.nan_to_num(problem.parameters.given))
    # Priors are not meant to fit the data.
    fitted = not getattr(problem.method, "prior_only", False)
    found = [*result.warnings, *(family.checks(uncertainty) if fitted else ())]
    found += _about_termination(problem, result)
    found += _about_loop(problem, result)
    found += _about_operating_point(family, uncertainty.theta, result)
    if problem.method.estimates and fitted and problem.data.rows and isinstance(family, Linear):
        found += about_gains(family, uncertainty.theta, result)
    if problem.fit is not None and problem.rests_on_fit:
        fit, codes = problem.fit.result, {warning.code for warning in found}
        found += [warning for warning in fit.warnings if warning.code not in codes]
        inherited = fit.verdict or verdict((w.code for w in fit.warnings), fit.converged)
    if problem.selection is not None:
        result.notes = problem.selection.notes + result.notes
        found += problem.selection.warnings
    judge(result, found, inherited)


def judge(result: Result, found: list[Message], inherited: Verdict | None = None) -> None:
    """Sort all that was `found` into notes and warnings, and give the verdict on those."""
    result.notes = result.notes + [message for message in found if message.code in NOTES]
    result.warnings = found = [message for message in found if message.code not in NOTES]
    result.verdict = verdict((warning.code for warning in found), result.converged, inherited)


def _about_operating_point(family: Family, theta: Vector, result: Result) -> Iterator[Message]:
    """State where a model with curves has been linearised, if the result rests on that."""
    analysis = isinstance(family.problem.method, LinearAnalysisSpec)
    if not (isinstance(family, WithCurves) and family.data.inputs and (analysis or result.derived)):
        return
    point = dict(zip(family.data.inputs, family.operating_point.tolist(), strict=True))
    result.operating_point = point
    where = ", ".join(f"{name} = {value:.6g}" for name, value in point.items())
    yield Message(
        code="operating_point",
        message="Gains, responses and margins are those of the whole plant for small moves about "
        f"{where}. `system` is the linear block alone.",
    )
    if analysis and isinstance(family, Linear):
        plant = family.plant(theta)
        if not (plant.B.any(axis=0).all() and plant.C.any(axis=1).all()):
            yield Message(
                code="flat_curve",
                message=f"A curve is flat at {where}, so small moves there have no effect, and "
                "say nothing of larger ones. Give an `operating_point` where it is not.",
            )


def _about_loop(problem: Problem, result: Result) -> Iterator[Message]:
    """A loop that is probably stable, but not surely so or not surely within its requirements."""
    if any(warning.code == "unstable_loop" for warning in result.warnings):
        return
    sure = problem.method.probability if isinstance(problem.method, TuneSpec) else _SURE
    for chance, claim in (
        (result.probability_stable, "the loop is stable"),
        (result.probability_met, "the requirements are met"),
    ):
        if chance is not None and chance < sure:
            message = (
                f"The probability that {claim} is only {chance:.2g}. Use a gentler controller, or "
                "more data."
            )
            yield Message(code="loop_in_doubt", message=message)
            return


def _about_termination(problem: Problem, result: Result) -> Iterator[Message]:
    """Settle `converged`, which a stage that ran out of time denies whatever came after it."""
    if problem.cut_short:
        result.converged, result.termination = False, "max_seconds"
        message = (
            f"The time ran out during {problem.cut_short}, so a better model may have been "
            "missed. Raise max_seconds."
        )
        yield Message(code="not_converged", message=message)
    elif result.termination is not None and result.sampling is None:
        result.converged = result.termination == "converged"
        if not result.converged:
            message = _UNCONVERGED[result.termination].format(result.iterations)
            yield Message(code="not_converged", message=message)
