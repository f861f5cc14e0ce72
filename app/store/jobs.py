"""A job's life as its owner sees it: submit, look, cancel, extend, delete."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from app.store import accounts, blobs, discards, listing, needs, room, schema
from app.store.database import Conflict, Database, Now, new_id
from app.store.schema import ACTIVE, LEAD, Status, jobs, labels, owners, runs
from core.errors import JobError, SpecError
from core.reports.verdict import without_result
from core.schema.job import JobSpec
from core.schema.progress import Progress
from core.schema.results import Verdict

# An owner's runs take turns by the processor time that the owner has used, which never goes back.
USED = sa.select(owners.c.seconds).where(owners.c.name == runs.c.owner).scalar_subquery()
# New work goes ahead of any that has waited less than this, so that old work cannot starve.
HEAD_START = 600.0

# A row of `jobs`.
Job = Any

_ID = jobs.c.id == sa.bindparam("job_id")
_OWNER = jobs.c.owner == sa.bindparam("owner_name")
_IDS = jobs.c.id.in_(sa.bindparam("ids", expanding=True))
_OF_JOB = runs.c.job == sa.bindparam("job_id")
_OWNER_ROW = owners.c.name == sa.bindparam("owner_name")

_MANY = sa.select(jobs).where(_IDS)
_STATUSES = sa.select(jobs.c.id, jobs.c.status).where(_IDS)
_LOCK = sa.select(jobs).where(_ID).with_for_update()
_BY_KEY = sa.select(jobs).where(_OWNER, jobs.c.idempotency_key == sa.bindparam("key"))
_SHOWN = sa.func.coalesce(jobs.c.abridged, jobs.c.spec)
_LISTED = sa.select(*(column for column in jobs.c if column.name != "spec"), _SHOWN.label("spec"))
_INSERT = jobs.insert().values(status="queued", created=Now()).returning(jobs)
_END = jobs.update().where(_ID).values(finished=Now())
_COUNT = sa.select(sa.func.count()).where(
    _OWNER, sa.or_(*(jobs.c.status == status for status in ACTIVE))
)
_NEW_LEAD = runs.insert().values(
    branch=LEAD,
    state="ready",
    urgent=True,
    owner=sa.bindparam("owner_name"),
    due=sa.select(owners.c.seconds - HEAD_START).where(_OWNER_ROW).scalar_subquery(),
)
_REVOKE = runs.update().where(_OF_JOB, runs.c.state == "running").values(state="revoked")
_STOP = runs.update().where(_OF_JOB, runs.c.state == "ready").values(state="stopped")
_DROP_RUNS = runs.delete().where(_OF_JOB, runs.c.state != "revoked")
_TALLY = {
    status: owners.update()
    .where(_OWNER_ROW)
    .values({status: owners.c[status] + 1, "seconds": owners.c.seconds + sa.bindparam("spent")})
    for status in ("succeeded", "failed", "cancelled")
}


class QueueFull(Exception):
    """The owner has as many unfinished jobs as are allowed."""


@dataclass(frozen=True)
class Idempotency:
    """A client's key for a submission, and a digest of what it submitted."""

    key: str
    digest: str


def spec_text(spec: JobSpec) -> str:
    return spec.model_dump_json(exclude_unset=True, by_alias=True)


def submit(
    database: Database,
    owner: str,
    spec: JobSpec,
    quota: int,
    request_id: str | None = None,
    once: Idempotency | None = None,
) -> Job:
    """Store a vetted job with its lead run, or return the job that `once` has already made."""
    text = spec_text(spec)
    abridged, size = listing.abridged(text), accounts.row_bytes(text)
    with database.write() as connection:
        needed = needs.hold(connection, spec)
        accounts.lock(connection, owner, size)
        if once and (job := repeated(connection, owner, once)):
            accounts.charge(connection, owner, -size)
            return job
        _require_room(connection, owner, quota)
        values = {
            "id": new_id(),
            "owner": owner,
            "request_id": request_id,
            "idempotency_key": once and once.key,
            "digest": once and once.digest,
            "progress": Progress().model_dump_json(),
            "spec": text,
            "abridged": abridged,
        }
        job = connection.execute(_INSERT, values).one()
        connection.execute(_NEW_LEAD, {"job": job.id, "owner_name": owner})
        needs.record(connection, job.id, needed)
        if spec.labels:
            tags = [{"job": job.id, "tag": _tag(owner, *label)} for label in spec.labels.items()]
            connection.execute(labels.insert(), tags)
        return job


def repeated(connection: sa.Connection, owner: str, once: Idempotency) -> Job | None:
    job = connection.execute(_BY_KEY, {"owner_name": owner, "key": once.key}).first()
    if job and job.digest != once.digest:
        raise SpecError(
            "Idempotency-Key",
            f"This key made the job {job.id}, from a different body.",
            "Use a new key for a new job.",
        )
    return job


def has_key(database: Database, owner: str, key: str) -> bool:
    return database.row(_BY_KEY.with_only_columns(jobs.c.id), owner_name=owner, key=key) is not None


def _require_room(connection: sa.Connection, owner: str, quota: int) -> None:
    if connection.execute(_COUNT, {"owner_name": owner}).scalar_one() >= quota:
        raise QueueFull


def _tag(owner: str, name: str, value: str) -> str:
    return hashlib.sha256(json.dumps([owner, name, value]).encode()).hexdigest()[:32]


def many(database: Database, ids: Collection[str]) -> dict[str, Job]:
    """Return jobs by ID, whoever owns them."""
    return {job.id: job for job in database.rows(_MANY, ids=list(ids))}


def unfinished(database: Database, ids: Collection[str]) -> set[str]:
    return {job for job, status in database.rows(_STATUSES, ids=list(ids)) if status in ACTIVE}


def page(
    database: Database,
    owner: str,
    status: Status | None,
    labelled: Sequence[tuple[str, str]],
    before: str | None,
    limit: int,
) -> listing.Page[Job]:
    """Return an owner's jobs, newest first, with a long `spec` replaced by its abridgement."""
    size = sa.func.length(_SHOWN) + sa.func.coalesce(sa.func.length(jobs.c.error), 0)
    query, order = sa.select(jobs.c.id, size).where(jobs.c.owner == owner), jobs.c.id
    for label in labelled:
        tagged = labels.alias()
        query = query.join(tagged, tagged.c.job == jobs.c.id)
        query, order = query.where(tagged.c.tag == _tag(owner, *label)), tagged.c.job
    if status:
        query = query.where(jobs.c.status == status)
    if before:
        query = query.where(order < before)
    return listing.page(database, query.order_by(order.desc()), _LISTED, limit)


def lock(connection: sa.Connection, job: str, owner: str | None = None) -> Job | None:
    row = connection.execute(_LOCK, {"job_id": job}).first()
    return row if row and owner in (None, row.owner) else None


def end(
    connection: sa.Connection,
    job: Job,
    status: Status,
    error: JobError | None = None,
    spent: float = 0.0,
    verdict: Verdict | None = None,
) -> None:
    """End a locked job that is active. One with draws keeps its checkpoints, to be extended."""
    progress = Progress.model_validate_json(job.progress)
    progress.eta_seconds = None
    if status == "succeeded":
        progress.fraction, progress.eta_seconds, progress.phase = 1.0, 0.0, None
    cause = error and json.dumps(dict(zip(("field", "cause", "remedy"), error.args, strict=True)))
    this = {"job_id": job.id}
    outcome = {"status": status, "error": cause, "progress": progress.model_dump_json()}
    outcome["verdict"] = (verdict or without_result(status)).model_dump_json()
    connection.execute(_END, this | outcome | {"seconds": job.seconds + spent})
    if status != "succeeded":
        connection.execute(_REVOKE, this)
    connection.execute(_STOP if job.draw_names else _DROP_RUNS, this)
    if not job.draw_names and (freed := blobs.clear(connection, job.id)):
        accounts.charge(connection, job.owner, -freed)
    connection.execute(_TALLY[status], {"owner_name": job.owner, "spent": spent})


@room.freeing
def cancel(database: Database, owner: str, job_id: str) -> Job | None:
    """Cancel a job unless it has ended, and return it."""
    with database.write() as connection:
        job = lock(connection, job_id, owner)
        if job and job.status in ACTIVE:
            end(connection, job, "cancelled")
        return job and lock(connection, job_id)


def extend(database: Database, seen: Job, spec: JobSpec, quota: int) -> Job | None:
    """Resume an ended job, if it is still as `seen`, with a vetted and longer `spec`."""
    with database.write() as connection:
        job = lock(connection, seen.id)
        if job is None:
            return None
        if job.status in ACTIVE or job.finished != seen.finished:
            raise Conflict("id", "The job has not ended.", "Wait for it, or cancel it first.")
        needs.require_unneeded(connection, job.id, job.owner)
        needs.hold(connection, spec)
        accounts.lock(connection, job.owner)
        _require_room(connection, job.owner, quota)
        this = {"job_id": job.id}
        if job.draw_names:
            ended_lead = (runs.c.branch == LEAD) & (runs.c.state == "done")
            halted = runs.update().where(
                _OF_JOB, runs.c.state.in_(("stopped", "revoked")) | ended_lead
            )
            connection.execute(halted.values(state="ready", strikes=0, due=USED), this)
        else:
            connection.execute(runs.delete().where(_OF_JOB), this)
            connection.execute(_NEW_LEAD, {"job": job.id, "owner_name": job.owner})
        progress = Progress(draws=Progress.model_validate_json(job.progress).draws)
        resumed = (
            jobs.update()
            .where(_ID)
            .values(status="queued", finished=None, error=None, verdict=None)
        )
        text = spec_text(spec)
        grown = accounts.row_bytes(text) - accounts.row_bytes(job.spec)
        accounts.charge(connection, job.owner, grown)
        resumed = resumed.values(
            spec=text, abridged=listing.abridged(text), progress=progress.model_dump_json()
        )
        return connection.execute(resumed.returning(jobs), this).one()


def delete(database: Database, owner: str, job_id: str) -> bool:
    """Return whether there was such a job; raise Conflict if another still needs it."""
    if found := _remove(database, owner, job_id):
        discards.follow_up(database, job_id)
    return found


@room.freeing
def _remove(database: Database, owner: str, job_id: str) -> bool:
    with database.write() as connection:
        job = lock(connection, job_id, owner)
        if job is None:
            return False
        needs.require_unneeded(connection, job_id, owner)
        for table in (labels, schema.needs):
            connection.execute(table.delete().where(table.c.job == job_id))
        if job.status in ACTIVE:
            end(connection, job, "cancelled")
        connection.execute(_DROP_RUNS, {"job_id": job_id})
        connection.execute(jobs.delete().where(_ID), {"job_id": job_id})
        accounts.charge(connection, owner, -accounts.row_bytes(job.spec))
        discards.discard(connection, job_id, owner)
    return True
