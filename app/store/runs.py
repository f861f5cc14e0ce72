"""A run's life as a slot sees it: claim, advance, commit.

Every write is guarded by the claim, so it may be repeated, and a slot that has lost its run
changes nothing.
"""

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from app.store import accounts, blobs, draws, jobs, progress, results, schema
from app.store.database import Database, Now
from app.store.jobs import USED, Job
from app.store.schema import LEAD, owners, runs
from core.errors import JobError
from core.schema.progress import Progress
from core.schema.results import Verdict

if TYPE_CHECKING:
    from core.jobs.run import Slice

# A job is urgent, and its runs go first, until it has had this much computing time.
URGENT_SECONDS = 0.25
STRIKES = 9


@dataclass(frozen=True)
class Claim:
    """One attempt by one slot at one run."""

    job: str
    branch: int
    attempt: int
    worker: str
    pid: int

    @property
    def key(self) -> dict[str, Any]:
        slot = {"worker_id": self.worker, "slot_pid": self.pid, "attempt_no": self.attempt}
        return {"job_id": self.job, "branch_no": self.branch, **slot}


class Unserved(NamedTuple):
    """A ready run of an owner who holds no slot."""

    job: str
    branch: int
    urgent: bool


def _waits(table: sa.FromClause, state: str) -> sa.ColumnElement[bool]:
    return (table.c.state == state) & (table.c.owner == owners.c.name)


_other = runs.alias("other")
_OF_JOB = runs.c.job == sa.bindparam("job_id")
_THIS = _OF_JOB & (runs.c.branch == sa.bindparam("branch_no"))
_SLOT = (runs.c.worker == sa.bindparam("worker_id")) & (runs.c.pid == sa.bindparam("slot_pid"))
_CLAIMED = _THIS & _SLOT & (runs.c.attempt == sa.bindparam("attempt_no"))
_OWNER = owners.c.name == sa.bindparam("owner_name")

# The turn goes to the owner with the fewest slots, then to the one served longest ago.
_NEXT_OWNER = (
    sa.select(owners.c.name)
    .where(sa.exists().where(_waits(_other, "ready")))
    .order_by(
        sa.select(sa.func.count()).where(_waits(_other, "running")).scalar_subquery(),
        owners.c.served,
    )
    .limit(1)
    .scalar_subquery()
)
_NEXT = (
    sa.select(runs.c.job, runs.c.branch)
    .where(runs.c.state == "ready", runs.c.owner == _NEXT_OWNER)
    .order_by(runs.c.due, runs.c.job, runs.c.branch)
    .limit(1)
)
# The spare slot serves owners who hold no slot, the urgent first. It may have to drop a slice, so
# it leaves alone a run that has just lost one.
_SPARED = _waits(_other, "ready") & (_other.c.strikes == 0)
_UNSERVED_OWNER = (
    sa.select(owners.c.name)
    .where(~sa.exists().where(_waits(_other, "running")), sa.exists().where(_SPARED))
    .order_by(~sa.exists().where(_SPARED, _other.c.urgent == sa.true()), owners.c.served)
    .limit(1)
    .scalar_subquery()
)
_UNSERVED = (
    sa.select(runs.c.job, runs.c.branch, runs.c.urgent)
    .where(runs.c.state == "ready", runs.c.owner == _UNSERVED_OWNER, runs.c.strikes == 0)
    .order_by(runs.c.due, runs.c.job, runs.c.branch)
    .limit(1)
)
_TAKE = (
    runs.update()
    .where(_THIS, runs.c.state == "ready")
    .values(state="running", attempt=runs.c.attempt + 1)
    .returning(runs.c.attempt)
)
_UPDATE_JOB = schema.jobs.update().where(schema.jobs.c.id == sa.bindparam("job_id"))
_START = _UPDATE_JOB.values(
    status="running", started=sa.func.coalesce(schema.jobs.c.started, Now())
)
_LAST_TURN = sa.select(sa.func.max(owners.alias("anyone").c.served)).scalar_subquery()
_SERVE = owners.update().where(_OWNER).values(served=_LAST_TURN + 1)
_HELD = sa.select(runs).where(_CLAIMED)
_UPDATE = runs.update().where(_THIS)
_ALL = sa.select(runs).where(_OF_JOB).order_by(runs.c.branch)
_PROBE = sa.select(
    sa.exists().where(_CLAIMED, runs.c.state == "running"),
    sa.exists().where(_other.c.state == "ready", _other.c.urgent == sa.true()),
)
_REQUEUE = (
    runs.update()
    .where(_OF_JOB, runs.c.state == "ready", runs.c.urgent == sa.true())
    .values(urgent=False, due=USED)
)
_READY_NOW = _UPDATE.values(state="ready", urgent=False, due=USED)


def unserved(database: Database) -> Unserved | None:
    """Return the run that a spare slot would take."""
    row = database.row(_UNSERVED)
    return Unserved(*row) if row else None


def claim(
    database: Database, worker: str, pid: int, spare: bool = False
) -> tuple[Claim, Job] | None:
    """Take the run whose turn it is, if any is ready, and return the claim with its job."""
    while run := database.row(_UNSERVED if spare else _NEXT):
        with database.write(durable=False) as connection:
            job = jobs.lock(connection, run.job)
            taker = {"job_id": run.job, "branch_no": run.branch, "worker": worker, "pid": pid}
            attempt = connection.scalar(_TAKE, taker)
            if job and attempt:
                if job.status == "queued":
                    connection.execute(_START, {"job_id": job.id})
                connection.execute(_SERVE, {"owner_name": job.owner})
                return Claim(job.id, run.branch, attempt, worker, pid), job
    return None


def checkpoints(database: Database, claim: Claim) -> tuple[bytes | None, list[bytes]]:
    """Return the run's checkpoint and, for a lead, those of its branches."""
    job = claim.job
    with database.read() as connection:
        own = blobs.read(connection, job, _name(claim.branch))
        branches: list[bytes] = []
        if own and claim.branch == LEAD:
            while saved := blobs.read(connection, job, _name(len(branches))):
                branches.append(saved)
    return own, branches


def lead_checkpoint(database: Database, job: str) -> bytes | None:
    with database.read() as connection:
        return blobs.read(connection, job, _name(LEAD))


def probe(database: Database, claim: Claim) -> tuple[bool, bool]:
    """Return whether the claim still holds, and whether urgent work is waiting."""
    held, urgent = database.row(_PROBE, **claim.key)
    return bool(held), bool(urgent)


def commit(
    database: Database,
    claim: Claim,
    piece: "Slice",
    seconds: float,
    allowance: float,
    room: float = math.inf,
) -> bool:
    """Store a slice that used `seconds`.

    Fail the job if the run has used over `allowance`, or adds to an owner's `room` that is full.
    """
    outcome = results.encoded(piece.result, piece.estimate) if piece.result else None
    with database.write() as connection:
        job, run = _lock(connection, claim)
        if run is None:
            return False
        if piece.restarted:
            connection.execute(runs.update().where(_OF_JOB).values(seconds=0.0), {"job_id": job.id})
            job, run = _lock(connection, claim)
        adds = piece.draws is not None or (outcome and not job.draw_names)
        full = adds and accounts.stored(connection, job.owner) > room
        grown = 0
        if outcome is None or job.draw_names:
            grown = _save(connection, job, run, piece, seconds)
        if outcome is None:
            grown += _schedule(connection, job, run, piece, seconds)
            accounts.charge(connection, job.owner, grown, seconds)
            if full or run.seconds + seconds > allowance:
                error = _OUT_OF_ROOM if full else _OUT_OF_TIME
                jobs.end(connection, jobs.lock(connection, job.id), "failed", error)
        elif full:
            _fail(connection, job, claim, _OUT_OF_ROOM)
        else:
            verdict = piece.result.verdict if piece.result else None
            grown += _succeed(connection, job, outcome, seconds, verdict)
            accounts.charge(connection, job.owner, grown)
    return True


def _succeed(
    connection: sa.Connection,
    job: Job,
    outcome: dict[str, bytes | None],
    seconds: float,
    verdict: Verdict | None,
) -> int:
    """Return the bytes that the outcome adds."""
    jobs.end(connection, job, "succeeded", spent=seconds, verdict=verdict)
    # Only a job with draws keeps its blobs when it ends, and can have succeeded before.
    store = blobs.replace if job.draw_names else blobs.add
    return sum(store(connection, job.id, name, data or b"") for name, data in outcome.items())


_OUT_OF_TIME = JobError(
    "method",
    "The job has used all the running time that this service allows (SYSID_MAX_SECONDS).",
    "Ask for less work, or have the limit raised.",
)
_OUT_OF_ROOM = JobError(
    "method",
    "You have stored as much as this service allows (SYSID_MAX_OWNER_BYTES).",
    "Delete datasets or jobs. Then submit the job again or, if it has draws, extend it.",
)


def _name(branch: int) -> str:
    return f"checkpoint/{'lead' if branch == LEAD else branch}"


def _lock(connection: sa.Connection, claim: Claim) -> tuple[Job, Any]:
    """Lock the job, and return it with the run if the claim holds. Let go of a revoked run."""
    job = jobs.lock(connection, claim.job)
    run = connection.execute(_HELD, claim.key).first()
    if run and run.state == "revoked":
        kept = job is not None and job.draw_names
        change = runs.update().values(state="stopped") if kept else runs.delete()
        connection.execute(change.where(_CLAIMED), claim.key)
    return job, run if run and run.state == "running" else None


def _save(connection: sa.Connection, job: Job, run: Any, piece: "Slice", seconds: float) -> int:
    """Store a slice's checkpoint and draws, and return the bytes that they add."""
    grown = blobs.replace(connection, job.id, _name(run.branch), piece.checkpoint)
    count = run.draws
    if piece.draws is not None:
        draws.append(connection, job.id, run.branch, count, piece.draws)
        count += len(piece.draws)
        grown += 8 * piece.draws.size
    values = {
        "state": "waiting" if piece.status == "waiting" else "done",
        "strikes": 0,
        "seconds": run.seconds + seconds,
        "draws": count,
        "progress": piece.progress.model_dump_json(),
    }
    connection.execute(_UPDATE, {"job_id": job.id, "branch_no": run.branch, **values})
    return grown


def _schedule(connection: sa.Connection, job: Job, run: Any, piece: "Slice", spent: float) -> int:
    """Make ready whatever follows a slice that did not end the job, and report progress.

    Return the bytes that the checkpoints of new branches add.
    """
    this: dict[str, Any] = {"job_id": job.id}
    lead, *branches = connection.execute(_ALL, this).all()
    values: dict[str, Any] = {"seconds": job.seconds + spent}
    ready, grown = [], 0
    if piece.status == "paused":
        ready = [run.branch]
    elif piece.status == "waiting":
        ready = list(range(len(piece.branches)))
        grown = _hand_out(connection, job, len(branches), piece)
        values["draw_names"] = json.dumps(list(piece.draw_names)) if piece.draw_names else None
    elif all(branch.state == "done" for branch in branches):
        ready = [LEAD]
    turns = [this | {"branch_no": branch} for branch in ready]
    if values["seconds"] >= URGENT_SECONDS:
        connection.execute(_REQUEUE, this)
        if turns:
            connection.execute(_READY_NOW, turns)
    elif turns:
        urgent = {"state": "ready", "urgent": True, "due": lead.due}
        connection.execute(_UPDATE, [turn | urgent for turn in turns])
    combined = progress.combine(
        _progress(job),
        _progress(lead),
        [] if run.branch == LEAD else [_progress(branch) for branch in branches],
        1 + sum(branch.state == "running" for branch in branches),
    )
    if job.draw_names:
        combined.draws = min(branch.draws for branch in branches)
    connection.execute(_UPDATE_JOB, this | values | {"progress": combined.model_dump_json()})
    return grown


def _progress(row: Any) -> Progress:
    figures = json.loads(row.progress or "{}")
    return Progress.model_validate({k: v for k, v in figures.items() if v is not None})


def _hand_out(connection: sa.Connection, job: Job, before: int, piece: "Slice") -> int:
    count, grown = len(piece.branches), 0
    for branch in range(max(before, count)):
        saved = piece.branches[branch] if branch < count else None
        grown += blobs.replace(connection, job.id, _name(branch), saved)
    surplus = runs.delete().where(_OF_JOB, runs.c.branch >= count)
    connection.execute(surplus, {"job_id": job.id})
    # Until a branch reports again, the lead knows best how far the job has come.
    reported = runs.update().where(_OF_JOB).values(progress=piece.progress.model_dump_json())
    new = {"job": job.id, "owner": job.owner, "state": "done", "urgent": False, "due": 0.0}
    if count > before:
        connection.execute(runs.insert(), [new | {"branch": i} for i in range(before, count)])
    connection.execute(reported, {"job_id": job.id})
    return grown


def fail(database: Database, claim: Claim, error: JobError) -> None:
    """Fail the job, if the claim holds."""
    with database.write() as connection:
        job, run = _lock(connection, claim)
        if run is not None:
            _fail(connection, job, claim, error)


def _fail(connection: sa.Connection, job: Job, claim: Claim, error: JobError) -> None:
    jobs.end(connection, job, "failed", error)
    _lock(connection, claim)


def release(database: Database, claim: Claim, strikes: int = 0) -> bool:
    """Put a run back as of its last checkpoint, and return whether the claim held. With `STRIKES`
    since that checkpoint, fail its job."""
    with database.write() as connection:
        job, run = _lock(connection, claim)
        if run is None:
            return False
        if run.strikes + strikes >= STRIKES:
            _fail(connection, job, claim, _CRASHES)
        else:
            again = (
                runs.update().where(_CLAIMED).values(state="ready", strikes=run.strikes + strikes)
            )
            connection.execute(again, claim.key)
        if strikes:
            tally = owners.update().where(_OWNER).values(interruptions=owners.c.interruptions + 1)
            connection.execute(tally, {"owner_name": job.owner})
    return True


_CRASHES = JobError(
    "method",
    "The process running this job died again and again at the same point.",
    "It may be short of memory: try a smaller job, or look up the job's ID in the service's log.",
)
