"""What a job reads stays as it is until that job has ended."""

import sqlalchemy as sa

from app.store.database import Conflict
from app.store.schema import ACTIVE, datasets, jobs, needs
from core.errors import SpecError
from core.schema.job import JobSpec
from core.schema.models.fitted import FittedSpec

_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_DATASETS = sa.select(datasets.c.id).where(datasets.c.id.in_(_IDS)).with_for_update(read=True)
_FITS = (
    sa.select(jobs.c.id)
    .where(jobs.c.id.in_(_IDS), jobs.c.status == "succeeded")
    .with_for_update(read=True)
)
_INSERT = needs.insert()


def hold(connection: sa.Connection, spec: JobSpec) -> list[str]:
    """Lock what a vetted job reads until the transaction ends, and return its IDs."""
    fits = [spec.model.job] if isinstance(spec.model, FittedSpec) else []
    for field, query, ids in (("data", _DATASETS, [*spec.datasets]), ("model.job", _FITS, fits)):
        if ids and (gone := set(ids) - set(connection.scalars(query, {"ids": ids}))):
            raise SpecError(field, f"{min(gone)!r} has just been removed.", "Name another.")
    return [*spec.datasets, *fits]


def record(connection: sa.Connection, job: str, needed: list[str]) -> None:
    if needed:
        connection.execute(_INSERT, [{"job": job, "needed": one} for one in needed])


def require_unneeded(connection: sa.Connection, needed: str, owner: str) -> None:
    """Raise Conflict if a job that has not ended reads this dataset or job, which is locked."""
    reads = sa.exists().where(needs.c.needed == needed, needs.c.job == jobs.c.id)
    active = sa.select(jobs.c.id).where(jobs.c.owner == owner, jobs.c.status.in_(ACTIVE))
    if job := connection.scalar(active.where(reads).limit(1)):
        raise Conflict(
            "id", f"The job {job} needs it and has not ended.", "Wait for that job, or cancel it."
        )
