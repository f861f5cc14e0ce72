"""Parquet. Columns of text are read like those of a text file."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet

from app.tables import numbers
from app.tables.record import Admit, Draft, distinct
from app.tables.variables import Unread, Variable


def load(data: bytes, admit: Admit) -> dict[str, Any]:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    admit(file.metadata.num_rows, file.metadata.num_columns)
    table = file.read(use_threads=False).flatten()
    # This is what pandas calls an index that has no name.
    names = [name.replace("__index_level_0__", "index") for name in table.column_names]
    return dict(zip(distinct(names, Draft()), map(_values, table.columns), strict=True))


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind, types = column.type, pa.types
    if types.is_timestamp(kind) or types.is_duration(kind):
        return column.to_numpy()
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    try:
        # As text, a date is joined to the time of day beside it.
        if is_text or types.is_temporal(kind):
            return Variable(column.cast(pa.string()).fill_null(""))
        return numbers.doubles(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return Unread(str(kind))
