"""The checks that every result passes through, whatever method gave it."""

from collections.abc import Iterator

import numpy as np

from core.families.base import Family
from core.problem.problem import Problem
from core.schema.results import Message, Result
from core.uncertainty.propagation import Asymptotic, Uncertainty

_UNCONVERGED = {
    "stalled": "After {} iterations the search found no way on, and yet it is not shown to be at "
    "an optimum. Check for a root, logarithm or division at the edge of its domain, and guard it "
    "with max() or bounds; or give other starting values, or lower the order.",
    "max_iterations": "The search was stopped by its limit on iterations, with {} in its best run. "
    "Raise max_iterations, or lower the order.",
    "max_seconds": "The time ran out before the search had ended, with {} iterations in its best "
    "run. Raise max_seconds, or lower the order.",
}


def checked(family: Family, result: Result, uncertainty: Uncertainty | None) -> list[Message]:
    """Return the method's own warnings, those about the model, and those of the fit it rests on.

    With no `uncertainty` the result is an analysis, and the model is checked at its given values.
    """
    problem = family.problem
    if uncertainty is None:
        uncertainty = Asymptotic.exact(np.nan_to_num(problem.parameters.given))
    found = [*result.warnings, *family.checks(uncertainty), *_about_termination(problem, result)]
    if problem.fit is not None and not problem.method.estimates:
        codes = {warning.code for warning in found}
        found += [warning for warning in problem.fit.result.warnings if warning.code not in codes]
    return found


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
