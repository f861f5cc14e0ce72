"""Which rows and columns of a dataset a job uses."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from core.schema.base import NOT_BOOLEAN, Name, Spec

Row = Annotated[int, Field(ge=0, le=10**12), NOT_BOOLEAN]
Level = Annotated[float, Field(ge=-1e75, le=1e75), NOT_BOOLEAN]


class DataSpec(Spec):
    """One experiment."""

    dataset: Name
    """The ID of an uploaded dataset."""
    inputs: list[Name] | dict[Name, Name] = Field(default=[], max_length=200)
    """Column names, or a map from the model's name to a column."""
    outputs: list[Name] | dict[Name, Name] = Field(default=[], max_length=200)
    """Column names, or a map from the model's name to a column."""
    rows: tuple[Row, Row] | None = None
    """A half-open range counted from 0; all rows by default."""
    settle: Annotated[int, Field(ge=1, le=10**12), NOT_BOOLEAN] | None = None
    """Estimate the initial state from this many rows only, and leave them out of the score."""
    inputs_before: dict[Name, Level] | None = Field(default=None, max_length=200)
    """The plant was at rest at these inputs until the first row, as before a step there. An input
    that is not named had its first value."""
    fill_inputs: Literal["hold", "linear"] | None = None
    """Fill a missing input with the last known value, or by interpolation."""
    resample: StrictBool | Annotated[float, Field(ge=1e-30, le=1e30)] = False
    """Put `rows` on an even grid: at the usual step if true, or at this sample time. A measurement
    goes to its nearest row, and other rows have none. Inputs are held unless `fill_inputs` is
    `linear`."""
