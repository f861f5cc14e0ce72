"""How large a job's parts are, and how large they may be for a thread of the API to work on them.

Each threshold stands for about 0.2 s or 100 MB; `benchmarks/service_bounds.py` goes up to them.
"""

from collections.abc import Iterable

from pydantic import BaseModel

from app.api.work import Work
from app.store.datasets import StoredTable
from app.store.source import StoredSource
from core.schema.job import JobSpec
from core.schema.models import Structure
from core.schema.models.polynomial import PolynomialSpec

# Values in a body, each of which may be a fault to describe.
JSON_VALUES = 30_000
# Values of data that are held at once, and how many times over vetting holds those that are chosen.
DATA_VALUES, COPIES = 12_000_000, 2
# Of the text of a result.
RESULT_BYTES = 8 * 2**20
# Characters in the strings of a model and a method, since equations and priors are parsed.
_CHARACTERS = 16_000
# Columns of all the datasets that are named, counted again each time that a dataset is looked at.
_COLUMNS = 100_000
# Pairs of characters that are compared to suggest a dataset's column for one that is misspelt.
_PAIRS = 10_000_000
# Experiments times outputs: a polynomial model has a copy of each experiment for each output.
_RECORDS = 4000
# The square of order and channels, times channels, which bounds entries and the work of roots.
_ENTRIES = 100_000
_ORDERS = ("na", "nb", "nc", "nd", "nf", "order", "poles", "zeros")


class WeighedSource(StoredSource):
    """Weighs each summary and result before more is done with it."""

    def __init__(self, work: Work) -> None:
        super().__init__(work.database, work.owner)
        self._work, self._columns = work, 0

    def table(self, dataset: str) -> StoredTable | None:
        known = dataset in self._tables
        if table := super().table(dataset):
            if not known:
                self._work.weigh(sum(len(name) ** 2 for name in table.names), _PAIRS)
            self._columns += len(table.names)
            self._work.weigh(self._columns, _COLUMNS)
        return table

    def _join(self, pieces: Iterable[bytes]) -> bytes:
        return joined(self._work, pieces)

    def _estimate(self, job: str) -> None:
        """Only running a job needs it."""


def weigh_json(work: Work, text: bytes) -> None:
    work.weigh(sum(map(text.count, b",[{")), JSON_VALUES)


def joined(work: Work, pieces: Iterable[bytes]) -> bytes:
    """Return the text of a result that is to be parsed, weighing it as it is read."""
    text = bytearray()
    for piece in pieces:
        text += piece
        work.weigh(len(text), RESULT_BYTES)
    return bytes(text)


def orders(model: object, names: tuple[str, ...] = _ORDERS) -> list[tuple[str, int]]:
    """Return each order that a model states, with its field."""
    holders = {"model": model}
    if isinstance(model, PolynomialSpec):
        holders |= {f"model.outputs.{k}": own for k, own in (model.outputs or {}).items()}
    return [
        (f"{field}.{name}", order)
        for field, holder in holders.items()
        for name in names
        for value in [getattr(holder, name, None)]
        for order in _each(value)
        if isinstance(order, int)
    ]


def _each(value: object) -> Iterable[object]:
    """Return the values of a field that may be a list by input, or a map by channel."""
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else [value]


def _characters(value: object) -> int:
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return sum(_characters(item) for item in value if item and not isinstance(item, float))
    return len(value) if isinstance(value, str) else 0


def weigh_model(
    work: Work, spec: JobSpec, model: Structure, experiments: int, inputs: int, outputs: int
) -> None:
    """Weigh laying out and checking `model`, which is the job's own or its fit's."""
    work.weigh(_characters([model, spec.method]), _CHARACTERS)
    work.weigh(experiments * outputs, _RECORDS)
    # Naming `x0` makes a state of each row of delay.
    names = (*_ORDERS, "nk") if model.parameters or spec.model.parameters else _ORDERS
    stated = [order for _, order in orders(model, names)]
    states = getattr(model, "states", None)
    order, channels = max([1, *stated, states if isinstance(states, int) else 0]), inputs + outputs
    work.weigh(((order + channels) ** 2 + experiments * order) * channels, _ENTRIES)
