"""Model families. Each guesses a start and builds forms; none estimates."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from core.families.base import Family
    from core.problem import Problem

# They are named, not imported, so that a job loads only its own.
FAMILIES = {
    "polynomial": "core.families.polynomial.family:Polynomial",
    "state_space": "core.families.state_space.family:StateSpace",
    "bilinear": "core.families.state_space.family:StateSpace",
    "hammerstein_wiener": "core.families.hammerstein_wiener.family:HammersteinWiener",
    "equations": "core.families.equations.family:Equations",
}


def family_for(problem: "Problem") -> "Family":
    family: type[Family] = pkgutil.resolve_name(FAMILIES[problem.model.family])
    return family(problem)
