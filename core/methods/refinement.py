"""An estimation begins again if its integration proves too coarse where it has arrived, and goes
on with a cheaper one if only its start needed more."""

from typing import Any

from core.families.roles import Integrated
from core.methods.base import Method
from core.methods.stages import Findings
from core.problem.problem import Start
from core.schema.results import Integration


def integration_of(method: Method[Any]) -> Integration | None:
    family = method.family if method.problem.method.has_model else None
    return family.integration if isinstance(family, Integrated) else None


def refine(method: Method[Any], state: Any, findings: Findings) -> bool:
    """For a method that integrates: put a finer integration and a new start in the findings, if
    these are needed."""
    family = method.family
    assert isinstance(family, Integrated)
    thetas = method.arrival(state)
    if thetas is None or (finer := family.refined(thetas)) is None:
        return False
    findings.integration = finer.integration
    findings.start = None if finer.start is None else Start(finer.start.tolist(), [], [])
    return True


def coarsen(method: Method[Any], state: Any, findings: Findings) -> bool:
    """Put a cheaper integration in the findings, if one will do for the work that is left."""
    family = method.family
    assert isinstance(family, Integrated)
    if not family.overcautious or (thetas := method.extent(state)) is None:
        return False
    used, found = family.integration, family.cheapest(thetas)
    assert used is not None
    if found.method != "runge_kutta" or (
        found.method == used.method and found.substeps >= used.substeps
    ):
        return False
    findings.integration = found
    return True
