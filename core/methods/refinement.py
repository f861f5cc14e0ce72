"""An estimation begins again if its integration proves too coarse where it has arrived."""

from typing import Any

from core.families.roles import Integrated
from core.methods.base import Method
from core.methods.stages import Findings
from core.problem.problem import Start


def refine(method: Method[Any], state: Any, findings: Findings) -> bool:
    """Put a finer integration and a new start in the findings, if these are needed."""
    family = method.family
    if not isinstance(family, Integrated) or family.integration is None:
        return False
    thetas = method.arrival(state)
    if thetas is None or (finer := family.refined(thetas)) is None:
        return False
    findings.integration = finer.integration
    findings.start = None if finer.start is None else Start(finer.start.tolist(), [], [])
    return True
