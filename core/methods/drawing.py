"""A method whose branches store draws, which must outlast any change to its state."""

from abc import abstractmethod
from collections.abc import Sequence

from core.errors import JobError
from core.methods.base import Context, Method, S
from core.problem.source import Draws


class Drawing(Method[S]):
    @abstractmethod
    def provenance(self, state: S) -> str | None:
        """Return what a later release needs to go on from a run's draws, in the stored format.

        A branch that has stored no draw has none.
        """

    @abstractmethod
    def recover(
        self, lead: str, branches: Sequence[str | None], draws: Draws, context: Context
    ) -> S:
        """Return the lead's first state, in place of `init`, from each run's provenance."""


def cannot_continue() -> JobError:
    """Return the error for draws whose provenance is lost, or does not fit today's model."""
    return JobError(
        "method",
        "Another release stored the job's draws, and this one cannot tell that it would draw from "
        "the same posterior. The draws are kept.",
        "Submit the job again.",
    )
