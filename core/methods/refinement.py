"""An estimation begins again if its integration proves too coarse where it has arrived."""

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
