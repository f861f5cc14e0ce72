"""Model families. Each finds starting values and builds the forms that methods work on."""

import functools
import pkgutil
from typing import TYPE_CHECKING

from core.data.responses import ResponseData

if TYPE_CHECKING:
    from core.families.base import Family
    from core.problem.problem import Problem

# Every model in continuous time has this one family where its data are frequency responses.
_RESPONSES = "core.families.responses.family:ResponseFamily"
_load = functools.cache(pkgutil.resolve_name)


def family_for(problem: "Problem") -> "Family":
    name = _RESPONSES if isinstance(problem.data, ResponseData) else None
    family: type[Family] = _load(name or problem.model.family.implementation)
    return family(problem)
