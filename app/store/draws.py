"""Draws, stored in tiles so that they can be read by parameter or by row, a few MB at a time."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from app.store.blobs import PART
from app.store.database import Database
from app.store.schema import LEAD, draws, runs
from core.arrays import Array, Matrix
from core.errors import SpecError
from core.problem.source import STATISTIC, parameters_among

# A tile takes in neighbouring parameters until it is this large, so slow chains make few rows.
TILE = 64 * 2**10
# `column` reads neighbouring parameters up to this size in one pass, as callers go through all.
READ_AHEAD = 64 * 2**20

_INSERT = draws.insert()
_TILES = sa.select(draws.c.start, draws.c.stop, draws.c.first, draws.c.last, draws.c.data).where(
    draws.c.job == sa.bindparam("job"),
    draws.c.chain == sa.bindparam("chain"),
    draws.c.start >= sa.bindparam("start"),
    draws.c.start < sa.bindparam("stop"),
    draws.c.last > sa.bindparam("first"),
    draws.c.first < sa.bindparam("last"),
)
_LENGTHS = sa.select(runs.c.draws).where(runs.c.job == sa.bindparam("job"), runs.c.branch != LEAD)


def append(connection: sa.Connection, job: str, chain: int, stored: int, new: Matrix) -> None:
    """Add `new`, (draws, parameters), to a chain that has `stored` draws."""
    count, width = new.shape
    height = max(1, PART // (8 * width))
    for top in range(0, count, height):
        block = np.ascontiguousarray(new[top : top + height].T, "<f8")
        start, span = stored + top, -(-TILE // block[0].nbytes)
        place = {"job": job, "chain": chain, "start": start, "stop": start + block.shape[1]}
        tiles = [
            place
            | {"first": i, "last": min(i + span, width), "data": block[i : i + span].tobytes()}
            for i in range(0, width, span)
        ]
        connection.execute(_INSERT, tiles)


class StoredDraws:
    """A `core.problem.source.Draws`: those that a job had when this was made, cut to the shortest
    chain."""

    def __init__(self, database: Database, job: str, names: str) -> None:
        self._columns: list[str] = json.loads(names)
        self.names: Sequence[str] = parameters_among(self._columns)
        lengths = [row.draws for row in database.rows(_LENGTHS, job=job)]
        self.shape = len(lengths), min(lengths, default=0)
        self._database, self._job = database, job
        self._places = {name: place for place, name in enumerate(self.names)}
        self._ahead: dict[int, Array] = {}

    def column(self, name: str) -> Array:
        first = self._places[name]
        if first not in self._ahead:
            self._ahead.clear()
            span = max(1, READ_AHEAD // max(1, 8 * self.shape[0] * self.shape[1]))
            last = min(first + span, len(self.names))
            group = [np.empty(self.shape) for _ in range(first, last)]
            for chain in range(self.shape[0]):
                for start, block in self._read(chain, first, last):
                    for values, row in zip(group, block, strict=True):
                        values[chain, start : start + len(row)] = row
            self._ahead = dict(enumerate(group, first))
        return self._ahead.pop(first)

    def statistics(self) -> Iterator[tuple[str, Array]]:
        """Yield those of the sampler's statistics that every draw has, which one that an earlier
        release stored does not."""
        for place in range(len(self.names), len(self._columns)):
            values = np.empty(self.shape)
            for chain in range(self.shape[0]):
                for start, block in self._read(chain, place, place + 1):
                    values[chain, start : start + block.shape[1]] = block[0]
            if not np.isnan(values).any():
                yield self._columns[place].removeprefix(STATISTIC), values

    def blocks(self, chain: int) -> Iterator[Matrix]:
        for _, block in self._read(chain, 0, len(self.names)):
            yield np.ascontiguousarray(block.T)

    def _read(self, chain: int, first: int, last: int) -> Iterator[tuple[int, Matrix]]:
        """Yield each block's first draw number and its values, (last - first, draws), with NaN for
        a statistic that was not stored."""
        start, length = 0, self.shape[1]
        # Every draw has the last parameter, so its tiles show where the blocks lie.
        sure = min(first, len(self.names) - 1)
        # A tile may hold every parameter, so that is what bounds the size of a read.
        height = max(1, PART // (8 * len(self._columns)))
        while start < length:
            tiles = self._database.rows(
                _TILES, job=self._job, chain=chain, first=sure, last=last,
                start=start, stop=min(start + height, length),
            )  # fmt: skip
            if not tiles:
                raise SpecError("id", "The job's draws have been deleted.", "Run it again.")
            stop = max(tile.stop for tile in tiles)
            block = np.full((last - first, stop - start), np.nan)
            for tile in (tile for tile in tiles if tile.last > first):
                values = np.frombuffer(tile.data, "<f8").reshape(tile.last - tile.first, -1)
                low, high = max(first, tile.first), min(last, tile.last)
                rows = slice(tile.start - start, tile.stop - start)
                block[low - first : high - first, rows] = values[
                    low - tile.first : high - tile.first
                ]
            yield start, block[:, : length - start]
            start = stop
