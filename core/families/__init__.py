"""Model families. Each finds starting values and builds the forms that methods work on."""

import functools
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from core.families.base import Family
    from core.problem.problem import Problem

_load = functools.cache(pkgutil.resolve_name)


def family_for(problem: "Problem") -> "Family":
    family: type[Family] = _load(problem.model.family.implementation)
    return family(problem)
