"""The routine that reads an input's past."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Lookup:
    """The begin and end of a stretch of an input's record, and the input's level, slope and bend.

    Its arguments are the record's address, a time, and the stretches to go on from the one that
    holds the time. The answer only ever jumps, so all its derivatives are zero.
    """

    rows: ClassVar[int] = 5
    signature: ClassVar[str] = "lookup"

    def is_affine_in(self, moves: Sequence[bool]) -> bool:
        return False
