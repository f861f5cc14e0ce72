"""What goes into reading a file, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from core.arrays import Vector
from core.spec.base import Spec
from core.spec.results import Message

# Given numbers of rows and columns, raises if they are over a limit. Call it before parsing.
Admit = Callable[[int, int], None]


class Options(Spec):
    """The query of an upload. Each option overrides what would be guessed."""

    sample_time: float | None = Field(default=None, gt=0)
    """The time between rows."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] = "."
    header: bool | None = None
    """Whether the first row holds names. Without one they are `column1`, `column2` and so on."""


@dataclass(frozen=True)
class Record:
    """At least one column, all of one length above 0, finite but for NaN where missing."""

    columns: dict[str, Vector]
    sample_time: float | None
    read_as: dict[str, Any]
    warnings: list[Message] = field(default_factory=list)
