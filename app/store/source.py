"""`core.problem.source.Source` over SQL, for the API and the workers alike."""

from collections.abc import Iterable
from typing import Any

import orjson
import sqlalchemy as sa

from app.store import blobs, datasets, results
from app.store.database import Database
from app.store.datasets import StoredTable
from app.store.draws import StoredDraws
from app.store.schema import jobs
from core.problem.source import Fit
from core.schema.methods import ESTIMATORS
from core.schema.results import Result

_SUCCEEDED = sa.select(
    jobs.c.id,
    jobs.c.finished,
    jobs.c.draw_names,
    sa.func.coalesce(jobs.c.abridged, jobs.c.spec).label("spec"),
).where(
    jobs.c.id == sa.bindparam("id"),
    jobs.c.owner == sa.bindparam("owner"),
    jobs.c.status == "succeeded",
)


class StoredSource:
    """One owner's datasets and jobs. It keeps what it reads, so make one for a job."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, owner
        self._tables: dict[str, StoredTable | None] = {}
        self._fits: dict[str, Fit | None] = {}

    def table(self, dataset: str) -> StoredTable | None:
        if dataset not in self._tables:
            self._tables[dataset] = datasets.get(self._database, self._owner, dataset)
        return self._tables[dataset]

    def fit(self, job: str) -> Fit | None:
        """An analysis has no fit to give, and its result, which may be very long, is not read."""
        if job not in self._fits:
            row = self._database.row(_SUCCEEDED, id=job, owner=self._owner)
            found = row and orjson.loads(row.spec)["method"]["type"] in ESTIMATORS
            self._fits[job] = self._load(row) if found else None
        return self._fits[job]

    def _load(self, job: Any) -> Fit | None:
        if not (text := self._join(results.without_covariance(self._database, job))):
            return None
        # The estimate or the draws hold the uncertainty.
        result = Result.model_validate_json(text).model_copy(update={"covariance": None})
        draws = StoredDraws(self._database, job.id, job.draw_names) if job.draw_names else None
        return Fit(result, self._estimate(job.id), draws)

    def _join(self, pieces: Iterable[bytes]) -> bytes:
        return b"".join(pieces)

    def _estimate(self, job: str) -> bytes | None:
        with self._database.read() as connection:
            return blobs.read(connection, job, "estimate")
