"""What goes into reading a file, and what comes out."""

import codecs
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from core.arrays import Vector
from core.data.clocks import Clock
from core.errors import SpecError
from core.schema.base import Name, Spec
from core.schema.results import Message

# Given numbers of rows and columns, raises if they are over a limit. Call it before parsing.
Admit = Callable[[int, int], None]

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("there is no such encoding; give one such as utf-8 or cp1252") from None
    return codecs.lookup(name).name


Delimiter = Annotated[
    str, Field(pattern=r"^[\t !#-~]$"), BeforeValidator(lambda v: _DELIMITERS.get(v, v))
]
Lines = Annotated[int, Field(ge=0, le=10**9)]


class Options(Spec):
    """The query of an upload. Each option overrides what would be guessed."""

    sample_time: float | None = Field(default=None, ge=1e-30, le=1e30)
    """The time between rows."""
    time: Name | None = None
    """The column that holds the time, or `none` to take the rows as evenly spaced."""
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = None
    """The unit of a time column of numbers. The sample time is given in seconds."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""
    delimiter: Delimiter | None = None
    """One character, or `tab`, `comma`, `semicolon`, or `space` for any run of blanks."""
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[Name, AfterValidator(_text_encoding)] | None = None
    """By default UTF-8, UTF-16 or Windows-1252, whichever fits."""
    header: bool | None = None
    """Whether a row holds names. Without one they are `column1`, `column2` and so on."""
    skip_rows: Lines = 0
    """Lines at the top to pass over."""
    skip_footer: Lines = 0
    """Lines at the end to pass over, not counting empty ones."""
    empty_rows: Literal["skip", "missing"] | None = None
    """Whether an empty row between others is nothing, or a sample that is missing."""
    missing: list[Name] = Field(default=[], max_length=50)
    """A word or a number that stands for a missing value. Repeat it for several."""
    ignore: list[Name] = Field(default=[], max_length=2000)
    """A column to leave out. Repeat it for several."""
    sheet: Name | None = None
    """A workbook's sheet, by name or by number from 1."""
    variables: list[Name] = Field(default=[], max_length=2000)
    """What to read of a MATLAB, NumPy or TDMS file, or which tags. Repeat it for several."""
    tags: Name | None = None
    """The column that names each row's signal, or `none` to keep such rows as they are."""


@dataclass(frozen=True)
class Labels:
    """A column of text, in which row k holds `names[codes[k]]`."""

    codes: np.ndarray
    names: list[str]

    def rows(self) -> list[np.ndarray]:
        """Return the rows that hold each name."""
        ends = np.cumsum(np.bincount(self.codes, minlength=len(self.names)))
        return np.split(np.argsort(self.codes, kind="stable"), ends[:-1])


@dataclass
class Draft:
    """What a reader found."""

    columns: dict[str, Vector] = field(default_factory=dict)
    how: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    # The columns that were dates or times of day, and are now seconds from their `origins`.
    stamps: list[str] = field(default_factory=list)
    origins: dict[str, float] = field(default_factory=dict)
    # The columns that are left out as text, and the `labels` of those that may hold tags.
    unread: list[str] = field(default_factory=list)
    labels: dict[str, Labels] = field(default_factory=dict)
    named: bool = True
    # Sample times by their sources: those stated for these rows, and `hints` found elsewhere.
    steps: dict[str, float] = field(default_factory=dict)
    hints: dict[str, float] = field(default_factory=dict)
    # The time column, if the format says which it is. Where signals were merged, its `pace` is
    # the step of the signals, which the rows do not show.
    clock: str | None = None
    pace: float | None = None
    warnings: list[Message] = field(default_factory=list)

    def warn(self, code: str, message: str) -> None:
        self.warnings.append(Message(code=code, message=message))


@dataclass(frozen=True)
class Record:
    """At least one column, all of one length above 0, finite but for NaN where missing."""

    columns: dict[str, Vector]
    sample_time: float | None
    clock: Clock | None
    units: dict[str, str]
    read_as: dict[str, Any]
    warnings: list[Message]


def unreadable(cause: str, remedy: str) -> SpecError:
    return SpecError("body", cause, remedy)


def listed(names: Iterable[str], most: int = 8) -> str:
    every = [repr(name) for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if every[most:] else "")


def one_line(text: str, most: int) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text[: 2 * most + 20])
    return " ".join(printable.split())[:most]


def distinct(names: Iterable[str], draft: Draft) -> list[str]:
    """Return names that can be stored and told apart, with `column3` for a third that is empty."""
    taken: dict[str, None] = {}
    renamed = []
    for place, given in enumerate(names, 1):
        name = stem = one_line(given, 190) or f"column{place}"
        count = 1
        while name in taken:
            name = f"{stem}_{(count := count + 1)}"
        taken[name] = None
        renamed += [name] * (count > 1)
    if renamed:
        draft.warn("repeated_names", f"Columns that repeat a name are now {listed(renamed)}.")
    return list(taken)
