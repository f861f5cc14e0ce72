"""What the client raises."""

from collections.abc import Mapping
from typing import Any

from sysid_client.wording import printable


class SysidError(Exception):
    """Any of the errors below."""


class Unreachable(SysidError):
    """The service did not answer, or stayed away for longer than the client's patience."""


class ServiceError(SysidError):
    """A refusal in the service's own words. `problem` is its whole answer."""

    def __init__(self, problem: Mapping[str, Any]) -> None:
        super().__init__(problem)
        self.problem = problem
        self.status: int = problem["status"]
        self.field: str = problem["field"]
        self.cause: str = problem["cause"]
        self.remedy: str = problem["remedy"]

    def __str__(self) -> str:
        detail = self.problem.get("detail") or f"{self.field}: {self.cause} {self.remedy}"
        return printable(str(detail))


class JobFailed(ServiceError):
    """The job failed or was cancelled, so it has no result. Any draws are kept."""
