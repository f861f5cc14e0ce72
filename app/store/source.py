"""`core.problem.source.Source` over SQL, for the API and the workers alike."""

import sqlalchemy as sa

from app.store import blobs, datasets
from app.store.database import Database
from app.store.datasets import StoredTable
from app.store.draws import StoredDraws
from app.store.schema import jobs
from core.problem.source import Fit
from core.schema.results import Result

_SUCCEEDED = sa.select(jobs.c.draw_names).where(
    jobs.c.id == sa.bindparam("id"),
    jobs.c.owner == sa.bindparam("owner"),
    jobs.c.status == "succeeded",
)


class StoredSource:
    """One owner's datasets and jobs. It keeps the columns that it reads, so make one for a job."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, owner
        self._tables: dict[str, StoredTable | None] = {}

    def table(self, dataset: str) -> StoredTable | None:
        if dataset not in self._tables:
            self._tables[dataset] = datasets.get(self._database, self._owner, dataset)
        return self._tables[dataset]

    def fit(self, job: str) -> Fit | None:
        with self._database.read() as connection:
            row = connection.execute(_SUCCEEDED, {"id": job, "owner": self._owner}).first()
            if row is None or (result := blobs.read(connection, job, "result")) is None:
                return None
            estimate = blobs.read(connection, job, "estimate")
        draws = StoredDraws(self._database, job, row.draw_names) if row.draw_names else None
        return Fit(Result.model_validate_json(result), estimate, draws)
