"""Workers' leases, and the state of the queue as a whole."""

import os
import socket
from dataclasses import dataclass

import sqlalchemy as sa

from app.store.database import Database, Now, new_id
from app.store.runs import Claim
from app.store.schema import ACTIVE, jobs, owners, runs, workers

# A slot that cannot commit for want of room tries again, and says so, more often than this.
STUCK_SECONDS = 5.0


@dataclass(frozen=True)
class Holding:
    """A claim that a slot has not let go of, and whether its worker has a lease."""

    claim: Claim
    revoked: bool
    leased: bool


# A lease that seems to begin in the future dates from before the clock was set back.
_LIVE = (workers.c.expires > Now()) & (workers.c.expires < Now() + workers.c.lease + 1)
_STUCK = sa.select(sa.exists().where(_LIVE, sa.func.abs(Now() - workers.c.full_at) < STUCK_SECONDS))
_HOLDINGS = sa.select(
    *(runs.c[name] for name in ("job", "branch", "attempt", "worker", "pid", "state")),
    sa.exists().where(workers.c.id == runs.c.worker, _LIVE),
).where((runs.c.state == "running") | (runs.c.state == "revoked"))
_SLOTS = sa.select(sa.func.coalesce(sa.func.sum(workers.c.slots), 0)).where(_LIVE)
_READY = sa.select(sa.func.count()).select_from(
    sa.select(runs.c.job).where(runs.c.state == "ready").limit(sa.bindparam("most")).subquery()
)


def renew(database: Database, worker: str, slots: int, lease: float) -> bool:
    """Extend a worker's lease, say how many slots it offers, and return whether it had one."""
    values = {"slots": slots, "expires": Now() + lease, "lease": lease}
    with database.write() as connection:
        renewal = workers.update().where(workers.c.id == worker, _LIVE).values(values)
        if connection.execute(renewal).rowcount:
            return True
        connection.execute(workers.delete().where(~_LIVE | (workers.c.id == worker)))
        connection.execute(workers.insert().values(id=worker, **values))
    return False


def report_full(database: Database, worker: str) -> None:
    with database.write(durable=False) as connection:
        connection.execute(workers.update().where(workers.c.id == worker).values(full_at=Now()))


def stuck(database: Database) -> bool:
    """Return whether a slot is waiting for room on the disk."""
    return bool(database.row(_STUCK)[0])


def holdings(database: Database) -> list[Holding]:
    return [
        Holding(Claim(*claim), state == "revoked", bool(leased))
        for *claim, state, leased in database.rows(_HOLDINGS)
    ]


def slots(database: Database) -> int:
    """Return the number of slots that live workers offer."""
    return int(database.row(_SLOTS)[0])


def identity() -> str:
    """Return an ID for a worker in this process."""
    return f"{new_id()}.{os.getpid()}@{socket.gethostname()}"


def on_this_host(database: Database) -> list[tuple[str, int, int]]:
    """Return the ID, the process and the number of slots of each worker here that has a lease."""
    here = workers.c.id.endswith(f"@{socket.gethostname()}", autoescape=True)
    found = database.rows(sa.select(workers.c.id, workers.c.slots).where(_LIVE, here))
    return [(row.id, int(row.id.partition("@")[0].partition(".")[2]), row.slots) for row in found]


def ready(database: Database, most: int) -> int:
    """Count the runs that wait for a slot, up to `most`."""
    return int(database.row(_READY, most=most)[0])


def census(database: Database) -> dict[str, float]:
    """Return counts over all owners: of active jobs, of busy and ready runs, and the counters."""
    counters = ("succeeded", "failed", "cancelled", "interruptions", "seconds")
    totals = database.row(sa.select(*(sa.func.sum(owners.c[name]) for name in counters)))
    counts = {name: float(total or 0) for name, total in zip(counters, totals, strict=True)}
    owned = jobs.c.owner.in_(sa.select(owners.c.name))
    conditions: dict[str, sa.ColumnElement[bool]] = {
        status: owned & (jobs.c.status == status) for status in ACTIVE
    }
    conditions |= {"ready": runs.c.state == "ready", "busy": runs.c.state == "running"}
    for name, condition in conditions.items():
        counts[name] = database.row(sa.select(sa.func.count()).where(condition))[0]
    return counts | {"slots": slots(database)}
