"""A job is data, a model and a method."""

from typing import Annotated

from pydantic import Field

from core.schema.base import NOT_BOOLEAN, Name, Spec, Text
from core.schema.data import DataSpec
from core.schema.methods import AnyMethod
from core.schema.methods.pe import PeSpec
from core.schema.models import AnyModel
from core.schema.models.auto import AutoSpec

# JSON readers that hold every number as a double keep integers exactly up to here.
MAX_DRAWN_SEED = 2**53 - 1

Experiments = DataSpec | Annotated[list[DataSpec], Field(min_length=1, max_length=1000)]


class JobSpec(Spec):
    data: Experiments | None = None
    """One experiment, or several for one model. Some analyses need none."""
    validation: Experiments | None = None
    """Data on which the estimate is only scored."""
    model: AnyModel = AutoSpec(type="auto")
    method: AnyMethod = PeSpec(type="pe")
    seed: Annotated[int, Field(ge=0, lt=2**64), NOT_BOOLEAN] | None = None
    """Drawn and recorded if left out."""
    labels: dict[Name, Text] = Field(default={}, max_length=32)

    def model_post_init(self, context: object) -> None:
        """A job is stored and shown with its model and method, even where they were left out."""
        self.model_fields_set.update(("model", "method"))

    @property
    def datasets(self) -> set[str]:
        """The IDs of the datasets that the job reads."""
        return {part.dataset for part in (*as_list(self.data), *as_list(self.validation))}


def as_list(experiments: DataSpec | list[DataSpec] | None) -> list[DataSpec]:
    if experiments is None:
        return []
    return experiments if isinstance(experiments, list) else [experiments]
