"""Datasets: a summary, and each column as little-endian doubles."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from app.store import accounts, blobs, discards, listing, needs, room
from app.store.database import Database, Now, Unavailable
from app.store.schema import datasets
from core.arrays import Vector
from core.data.clocks import Clock
from core.errors import SpecError
from core.schema.results import Message

# No owner can have this name.
ARRIVING = ""
BATCH = 8 * 2**20


class ColumnSummary(BaseModel):
    name: str
    unit: str | None = None
    missing: int
    mean: float | None
    std: float | None
    min: float | None
    max: float | None


class Dataset(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    name: str | None = None
    """The name of the uploaded file."""
    created_at: datetime
    rows: int
    sample_time: float | None
    clock: Clock | None = None
    """The column that holds the time, if there is one."""
    columns: list[ColumnSummary]
    read_as: dict[str, Any] = {}
    """How the file was read."""
    warnings: list[Message] = []


def summarise(name: str, values: Vector, unit: str | None) -> ColumnSummary:
    known = values[~np.isnan(values)]
    figures: dict[str, float | None] = dict.fromkeys(("mean", "std", "min", "max"))
    if len(known):
        low, high = known.min(), known.max()
        # Scaling by a power of two is exact, and keeps the squares finite.
        scale = np.ldexp(1.0, np.frexp(max(-low, high))[1] - 1)
        known /= scale
        figures.update(mean=known.mean() * scale, std=known.std() * scale, min=low, max=high)
    return ColumnSummary(name=name, unit=unit, missing=len(values) - len(known), **figures)


class StoredTable:
    """A `core.problem.source.Table`. It keeps each column that it has read."""

    def __init__(self, database: Database, dataset: Dataset) -> None:
        self.dataset, self.rows, self.sample_time = dataset, dataset.rows, dataset.sample_time
        self.names: Sequence[str] = [column.name for column in dataset.columns]
        self.clock, self._database = dataset.clock, database
        self._columns: dict[str, Vector] = {}

    def column(self, name: str) -> Vector:
        if name not in self._columns:
            self._columns[name] = self.read(name)
        return self._columns[name]

    def read(self, name: str) -> Vector:
        """Return a column, read-only, without keeping it."""
        with self._database.read() as connection:
            data = blobs.read(connection, self.dataset.id, f"column/{self.names.index(name)}")
        if data is None:
            raise SpecError("data", "The dataset has been deleted.", "Upload it again.")
        return np.frombuffer(data, "<f8")


_OWNED = (datasets.c.id == sa.bindparam("id"), datasets.c.owner == sa.bindparam("owner"))
_SUMMARY = sa.select(datasets.c.summary).where(*_OWNED)
_INSERT = datasets.insert()
_HAND_OVER = datasets.update().where(datasets.c.id == sa.bindparam("dataset"))
_ABANDONED = sa.select(datasets.c.id).where(
    datasets.c.owner == ARRIVING, datasets.c.created < Now() - 86_400
)


def add(database: Database, owner: str, dataset: Dataset, columns: Mapping[str, Vector]) -> None:
    """Store a dataset a few MB at a time, so that others can write in between.

    Until its last part is in, it belongs to `ARRIVING`, and so nobody finds it.
    """
    created, summary = dataset.created_at.timestamp(), dataset.model_dump_json()
    for row in database.rows(_ABANDONED):
        delete(database, ARRIVING, row.id)
    batches, size = _batches(dataset.id, columns)
    new = {"id": dataset.id, "owner": ARRIVING, "created": created, "summary": summary}
    try:
        for count, batch in enumerate(batches, 1):
            if count > 1:
                time.sleep(discards.PAUSE)
            with database.write(durable=count == len(batches)) as connection:
                if count == 1:
                    connection.execute(_INSERT, new)
                blobs.insert(connection, batch)
                if count == len(batches):
                    connection.execute(_HAND_OVER, {"dataset": dataset.id, "owner": owner})
                    accounts.lock(connection, owner, size + accounts.row_bytes(summary))
    except Unavailable:
        with suppress(Unavailable):
            delete(database, ARRIVING, dataset.id)
        raise


def _batches(dataset: str, columns: Mapping[str, Vector]) -> tuple[list[list[blobs.Part]], int]:
    """Return the rows of `blobs` for each transaction, and their bytes in all."""
    batches: dict[int, list[blobs.Part]] = {0: []}
    size = 0
    for place, values in enumerate(columns.values()):
        data = np.ascontiguousarray(values, "<f8").data.cast("B")
        for part in blobs.parts(dataset, f"column/{place}", data):
            batches.setdefault(size // BATCH, []).append(part)
            size += len(part["data"])
    return list(batches.values()), size


def get(database: Database, owner: str, dataset: str) -> StoredTable | None:
    row = database.row(_SUMMARY, id=dataset, owner=owner)
    return StoredTable(database, Dataset.model_validate_json(row.summary)) if row else None


def page(database: Database, owner: str, before: str | None, limit: int) -> listing.Page[Dataset]:
    """Return an owner's datasets, newest first."""
    size = sa.func.length(datasets.c.summary)
    query = sa.select(datasets.c.id, size).where(datasets.c.owner == owner)
    if before:
        query = query.where(datasets.c.id < before)
    found = listing.page(database, query.order_by(datasets.c.id.desc()), datasets.select(), limit)
    items = [Dataset.model_validate_json(row.summary) for row in found.items]
    return listing.Page(items, found.next)


def delete(database: Database, owner: str, dataset: str) -> bool:
    """Return whether there was such a dataset; raise Conflict if a job still needs it."""
    if found := _remove(database, owner, dataset):
        discards.follow_up(database, dataset)
    return found


@room.freeing
def _remove(database: Database, owner: str, dataset: str) -> bool:
    with database.write() as connection:
        removal = datasets.delete().where(*_OWNED).returning(datasets.c.summary)
        if (summary := connection.scalar(removal, {"id": dataset, "owner": owner})) is None:
            return False
        needs.require_unneeded(connection, dataset, owner)
        accounts.charge(connection, owner, -accounts.row_bytes(summary))
        discards.discard(connection, dataset, owner)
    return True
