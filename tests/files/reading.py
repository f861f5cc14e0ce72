import io

import numpy as np
import pytest

from app import tables
from core.errors import SpecError


def read(data, **options):
    data = data.encode() if isinstance(data, str) else data
    return tables.read(data, tables.Options(**options), lambda rows, columns: None)


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def table(columns, delimiter=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def refusal(data, **options):
    with pytest.raises(SpecError) as caught:
        read(data, **options)
    return str(caught.value)


def codes(record):
    return {warning.code for warning in record.warnings}


def assert_holds(record, columns):
    assert list(record.columns) == list(columns)
    for name, values in columns.items():
        np.testing.assert_array_equal(record.columns[name], values, err_msg=name)
