"""The first stored format."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger, Boolean, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def _table(name: str, key: str, optional: str = "", /, **columns: Any) -> None:
    op.create_table(
        name,
        *(
            sa.Column(column, kind, nullable=column in optional.split(), autoincrement=False)
            for column, kind in columns.items()
        ),
        sa.PrimaryKeyConstraint(*key.split()),
    )


def upgrade() -> None:
    _table(
        "owners", "name",
        name=Text, served=Double, succeeded=BigInteger, failed=BigInteger, cancelled=BigInteger,
        interruptions=BigInteger, seconds=Double,
    )  # fmt: skip
    _table("datasets", "id", id=Text, owner=Text, created=Double, summary=Text)
    _table(
        "jobs", "id", "started finished request_id idempotency_key digest error draw_names",
        id=Text, owner=Text, status=Text, created=Double, started=Double, finished=Double,
        seconds=Double, request_id=Text, idempotency_key=Text, digest=Text, progress=Text,
        error=Text, draw_names=Text, spec=Text,
    )  # fmt: skip
    _table("labels", "tag job", tag=Text, job=Text)
    _table("needs", "needed job", needed=Text, job=Text)
    _table(
        "runs", "job branch", "worker pid progress",
        job=Text, branch=Integer, owner=Text, state=Text, urgent=Boolean, due=Double,
        attempt=BigInteger, worker=Text, pid=Integer, strikes=Integer,
        seconds=Double, draws=BigInteger, progress=Text,
    )  # fmt: skip
    _table("workers", "id", id=Text, slots=Integer, expires=Double)
    _table("blobs", "parent name part", parent=Text, name=Text, part=Integer, data=LargeBinary)
    _table(
        "draws", "job chain start first",
        job=Text, chain=Integer, start=BigInteger, first=Integer, stop=BigInteger, last=Integer,
        data=LargeBinary,
    )  # fmt: skip
    op.create_index("datasets_by_owner", "datasets", ["owner", "id"])
    op.create_index("jobs_by_owner", "jobs", ["owner", "id"])
    op.create_index("jobs_by_status", "jobs", ["owner", "status", "id"])
    op.create_index("jobs_by_key", "jobs", ["owner", "idempotency_key"], unique=True)
    op.create_index("labels_by_job", "labels", ["job"])
    op.create_index("needs_by_job", "needs", ["job"])
    op.create_index("runs_by_turn", "runs", ["state", "owner", "due", "job", "branch"])
    op.create_index("runs_by_urgency", "runs", ["state", "urgent"])
    if op.get_context().dialect.name == "postgresql":
        # Doubles hardly compress, and trying to costs more than writing them.
        for table in ("blobs", "draws"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL")
