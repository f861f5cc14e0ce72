"""The checks that every result passes through, whatever method gave it."""

import numpy as np

from core.families.base import Family
from core.schema.results import Message, Result
from core.uncertainty.propagation import Asymptotic, Uncertainty


def checked(family: Family, result: Result, uncertainty: Uncertainty | None) -> list[Message]:
    """Return the method's own warnings, those about the model, and those of the fit it rests on.

    With no `uncertainty` the result is an analysis, and the model is checked at its given values.
    """
    problem = family.problem
    if uncertainty is None:
        uncertainty = Asymptotic.exact(np.nan_to_num(problem.parameters.given))
    found = [*result.warnings, *family.checks(uncertainty)]
    if problem.fit is not None and not problem.method.estimates:
        codes = {warning.code for warning in found}
        found += [warning for warning in problem.fit.result.warnings if warning.code not in codes]
    return found
