"""Reading a file into named columns of numbers.

A reader for each format gives a `Draft`, and `finish` makes a `Record` of any draft.
"""

from collections.abc import Mapping

from app.tables.finish import finish
from app.tables.formats import format_of
from app.tables.record import Admit, Draft, Options, Record
from core.arrays import Vector

__all__ = ["Admit", "Options", "Record", "from_columns", "read"]


def read(data: bytes, options: Options, admit: Admit, memory: int = 2**32) -> Record:
    """Return a file's columns, or raise SpecError with the cause and the option that helps.

    `memory` bounds the bytes that unpacking a binary file may take.
    """
    # The readers' libraries are loaded at the first upload, so that the service starts sooner.
    if (kind := format_of(data)) == "text":
        from app.tables import text

        return finish(text.read(data, options, admit), options, admit)
    from app.tables import isolated

    return isolated.read(kind, data, options, admit, memory)


def from_columns(
    columns: Mapping[str, Vector], options: Options, admit: Admit = lambda rows, columns: None
) -> Record:
    """Return the record of columns that were sent as numbers."""
    return finish(Draft(dict(columns), {"format": "json"}), options, admit)
