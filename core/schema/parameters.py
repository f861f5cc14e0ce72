"""What a user says about a parameter, and what a model declares."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from core.language.priors import read_bound, read_prior
from core.schema.base import NOT_BOOLEAN, Name, Spec

Number = Annotated[float, NOT_BOOLEAN]
T = TypeVar("T")
# An error for each entry of a large matrix would take more memory than the matrix.
Row = Annotated[list[T], Field(fail_fast=True)]
Numbers = Number | Row[Number] | Row[Row[Number]]
Bounds = Number | Row[Number | None] | Row[Row[Number | None]]


def _valid_prior(text: str) -> str:
    read_prior(text)
    return text


def _valid_bound(bound: Any) -> Any:
    if isinstance(bound, str):
        read_bound(bound)
    return bound


Expression = Annotated[str, Field(max_length=200)]
Bound = Annotated[
    Bounds | Expression, Field(union_mode="left_to_right"), AfterValidator(_valid_bound)
]


class ParameterSpec(Spec):
    """Settings of a parameter, or of one entry such as `A[0,1]`. One number serves all entries."""

    value: Numbers | None = None
    """The starting value, or the value if it is fixed."""
    fixed: bool | Row[bool] | Row[Row[bool]] | None = None
    """True, or a mask of the entries that keep their value."""
    min: Bound | None = None
    """In equations, a bound may name other parameters, as in `1 - alpha`."""
    max: Bound | None = None
    prior: Annotated[Expression, AfterValidator(_valid_prior)] | None = None
    """A distribution such as `normal(0, 1)`. Methods other than MCMC use only its support. In
    equations it may name other parameters, and with `by_experiment` then makes a random effect."""
    by_experiment: bool | None = None
    """In equations: one value for each experiment, named as in `ka[0]` and `ka[1]`."""


def _expand(value: Any) -> Any:
    return value if isinstance(value, dict | ParameterSpec) else {"value": value}


ParameterBlock = dict[
    Name,
    Annotated[
        ParameterSpec, BeforeValidator(_expand, json_schema_input_type=ParameterSpec | Numbers)
    ],
]


@dataclass(frozen=True)
class Declared:
    """A named array of parameters, with the limits that the model itself puts on it.

    `labels` name the entries of a vector in place of their numbers. A `covariance` is symmetric
    and positive semidefinite. A `held` array is fixed at the family's own value unless the user
    frees it, and so are the `held_columns` of a matrix.
    `nuisance` marks levels and initial states: they are not counted in a search, and one
    that the data cannot separate is fixed. An analysis needs a value for every array that is none
    of `held`, `nuisance` and `optional`, and takes zero for the others. So many first
    entries are `zeros`, and are not estimated. One that is `by_experiment` has an entry for each,
    and those are `random` if they are integrated out. The priors and bounds of one that is
    `linkable` may name other parameters.
    If it is `closed`, an estimate on its own limits is as sound as any, as a dead time of 0 is.
    """

    name: str
    shape: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    lower: float = -math.inf
    upper: float = math.inf
    covariance: bool = False
    held: bool = False
    held_columns: tuple[int, ...] = ()
    nuisance: bool = False
    optional: bool = False
    zeros: int = 0
    by_experiment: bool = False
    closed: bool = False
    random: bool = False
    linkable: bool = False
