"""A checkpoint: a line of JSON about a run, and then its method's state.

The state is a cache, which a release that has changed the method throws away. The line is part of
the stored format, since a job with draws goes on from it alone.
"""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from core.jobs.codec import StaleError, decode, encode
from core.methods.stages import Findings
from core.schema.models import AnyStructure


class Seconds(BaseModel):
    """A run's processor time, in the accounts of a result's `timing`."""

    compile: float = 0.0
    compute: float = 0.0
    summary: float = 0.0


class Metadata(BaseModel):
    """`algorithm` names the method that the state belongs to, and is None until it has begun.

    A lead has handed out so many `branches`, and is `waiting` if its next step is to join them.
    `provenance` is that of a method that stores draws: see `core.methods.drawing`. Its lead also
    keeps the `model` as it ran, since a later release may give it other defaults.
    """

    findings: Findings = Findings()
    provenance: str | None = None
    model: AnyStructure | None = None
    algorithm: str | None = None
    steps: int = 0
    branches: int = 0
    waiting: bool = False
    seconds: Seconds = Seconds()


@dataclass
class Checkpoint:
    metadata: Metadata
    state: Any = None

    def to_bytes(self) -> bytes:
        return b"\n".join([self.metadata.model_dump_json().encode(), encode(self.state)])

    @classmethod
    def from_bytes(cls, blob: bytes) -> Self:
        """Raise StaleError unless this release can go on from the state."""
        line, _, state = blob.partition(b"\n")
        if not state or (metadata := read_metadata(line)) is None:
            raise StaleError
        return cls(metadata, decode(state))


def read_metadata(blob: bytes) -> Metadata | None:
    """Return what can be read of a checkpoint, even of a stale one."""
    try:
        return Metadata.model_validate_json(blob.partition(b"\n")[0])
    except ValidationError:
        return None
