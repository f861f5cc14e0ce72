"""Which rows and columns of a dataset a job uses."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from core.schema.base import NOT_BOOLEAN, Name, Spec

Row = Annotated[int, Field(ge=0, le=10**12), NOT_BOOLEAN]
Level = Annotated[float, Field(ge=-1e75, le=1e75), NOT_BOOLEAN]

_PARTS = ("complex", "real", "imaginary", "magnitude", "decibels", "phase")
_NOTATIONS = ({"complex"}, {"real", "imaginary"}, {"magnitude", "phase"}, {"decibels", "phase"})
_IN_TIME = ("inputs", "outputs", "settle", "inputs_before", "fill_inputs", "resample")


class ResponseSpec(Spec):
    """The columns that hold the measured frequency response of one channel."""

    input: Name = "u"
    """The model's name for the input; it is not a column."""
    output: Name = "y"
    real: Name | None = None
    imaginary: Name | None = None
    complex: Name | None = None
    """A complex array, which a dataset holds as the columns `NAME.real` and `NAME.imag`."""
    magnitude: Name | None = None
    decibels: Name | None = None
    """20 log10 of the magnitude."""
    phase: Name | None = None
    """In degrees, wrapped or not."""
    std: Name | None = None
    """The root of each line's expected squared error, in the response's own unit and never in
    decibels. Lines are weighted by its inverse."""

    @model_validator(mode="after")
    def _has_one_notation(self) -> Self:
        if (given := {name for name in _PARTS if getattr(self, name)}) not in _NOTATIONS:
            raise ValueError(
                f"it has {', '.join(sorted(given)) or 'no columns'}; give `real` and `imaginary`, "
                "or `complex`, or `phase` with `magnitude` or `decibels`"
            )
        if len(set(self.columns.values())) < len(self.columns):
            raise ValueError("both parts name one column; give each its own")
        return self

    @property
    def columns(self) -> dict[str, str]:
        """The column of each of the two parts of a value."""
        if self.complex:
            return {"real": f"{self.complex}.real", "imaginary": f"{self.complex}.imag"}
        return {name: column for name in _PARTS if (column := getattr(self, name))}


class DataSpec(Spec):
    """One experiment: a record in time, or with `responses` a measured frequency response."""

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
    frequency: Name | None = None
    """The column of the frequencies of the `responses`, in any order and at any spacing."""
    frequency_unit: Literal["Hz", "kHz", "MHz", "GHz", "rad/s"] | None = None
    """Hz by default. The model's time is in seconds."""
    responses: list[ResponseSpec] = Field(default=[], max_length=400)
    """One for each input and output, in place of `inputs` and `outputs`."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not (self.responses or self.frequency or self.frequency_unit):
            return self
        if not (self.responses and self.frequency):
            raise ValueError("frequency data need both `frequency` and `responses`; give both")
        for name in _IN_TIME:
            if getattr(self, name):
                raise ValueError(f"`{name}` is for records in time, not responses; leave it out")
        return self

    @property
    def columns(self) -> list[str]:
        """The columns that it names."""
        names = [self.frequency] if self.frequency else []
        for asked in (self.inputs, self.outputs, *(one.columns for one in self.responses)):
            names += asked.values() if isinstance(asked, dict) else asked
        return names + [one.std for one in self.responses if one.std]
