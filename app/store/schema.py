"""The tables. JSON is kept as text, and times as seconds since 1970."""

from typing import Literal

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE = ("queued", "running")
LEAD = -1

metadata = sa.MetaData()

# `served` numbers the last turn that the owner had, among all owners' turns. The counters only ever
# grow, but for the bytes `stored`.
owners = Table(
    "owners",
    metadata,
    Column("name", Text, primary_key=True),
    Column("served", Double, nullable=False, default=0.0),
    Column("succeeded", BigInteger, nullable=False, default=0),
    Column("failed", BigInteger, nullable=False, default=0),
    Column("cancelled", BigInteger, nullable=False, default=0),
    Column("interruptions", BigInteger, nullable=False, default=0),
    Column("seconds", Double, nullable=False, default=0.0),
    Column("stored", BigInteger, nullable=False, default=0),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("summary", Text, nullable=False),
    Index("datasets_by_owner", "owner", "id"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("finished", Double),
    Column("seconds", Double, nullable=False, default=0.0),
    Column("request_id", Text),
    Column("idempotency_key", Text),
    Column("digest", Text),
    Column("progress", Text, nullable=False),
    Column("error", Text),
    Column("draw_names", Text),
    Column("spec", Text, nullable=False),
    Column("verdict", Text),
    # What a list shows in place of a long spec.
    Column("abridged", Text),
    Index("jobs_by_owner", "owner", "id"),
    Index("jobs_by_status", "owner", "status", "id"),
    Index("jobs_by_key", "owner", "idempotency_key", unique=True),
)

# A tag is a digest of owner, name and value, so that a long label fits in an index.
labels = Table(
    "labels",
    metadata,
    Column("tag", Text, primary_key=True),
    Column("job", Text, primary_key=True),
    Index("labels_by_job", "job"),
)

# The datasets and earlier jobs that a job reads.
needs = Table(
    "needs",
    metadata,
    Column("needed", Text, primary_key=True),
    Column("job", Text, primary_key=True),
    Index("needs_by_job", "job"),
)

# States: ready, running, waiting (a lead, for its branches), done, stopped (its job ended first),
# revoked (the same, but a slot has yet to let go). `due` is by the owner's `seconds`.
runs = Table(
    "runs",
    metadata,
    Column("job", Text, primary_key=True),
    Column("branch", Integer, primary_key=True, autoincrement=False),
    Column("owner", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("urgent", Boolean, nullable=False),
    Column("due", Double, nullable=False),
    Column("attempt", BigInteger, nullable=False, default=0),
    Column("worker", Text),
    Column("pid", Integer),
    Column("strikes", Integer, nullable=False, default=0),
    Column("seconds", Double, nullable=False, default=0.0),
    Column("draws", BigInteger, nullable=False, default=0),
    Column("progress", Text),
    Index("runs_by_turn", "state", "owner", "due", "job", "branch"),
    Index("runs_by_urgency", "state", "urgent"),
)

# A worker's lease on all the runs that its slots hold lasts until `expires`, which was `lease`
# seconds after its renewal. `full_at` is when one of its slots last met a full disk.
workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("slots", Integer, nullable=False),
    Column("expires", Double, nullable=False),
    Column("lease", Double, nullable=False, default=0.0),
    Column("full_at", Double),
)

# A dataset's columns, and a job's result, outline, estimate and checkpoints, in parts.
blobs = Table(
    "blobs",
    metadata,
    Column("parent", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)

# Draws [start, stop) of the parameters [first, last), one parameter after another.
draws = Table(
    "draws",
    metadata,
    Column("job", Text, primary_key=True),
    Column("chain", Integer, primary_key=True, autoincrement=False),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("first", Integer, primary_key=True, autoincrement=False),
    Column("stop", BigInteger, nullable=False),
    Column("last", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Jobs and datasets that have been deleted, but whose blobs or draws still take up space.
discards = Table(
    "discards",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
)

# Space that Postgres holds for `app.store.room`. With rows this short the table has no index of
# long values, for which TRUNCATE would need room.
FILLER = 400
reserve = Table("reserve", metadata, Column("filler", sa.String(FILLER)))
