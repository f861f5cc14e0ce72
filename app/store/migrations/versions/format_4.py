"""Count all that an owner has stored, keep an abridged copy of each long spec for lists, take
turns without the wall clock, and delete in pieces."""

import sqlalchemy as sa
from alembic import op

from app.store.database import Now
from app.store.listing import LONG_SPEC, abridged

revision = "4"
down_revision = "3"

# `accounts.ROW_BYTES`, as it is in this format.
_ROW_BYTES = 1024


def upgrade() -> None:
    _abridge_specs()
    _count_the_rest()
    _time_turns_by_use()
    _make_tables()


def _abridge_specs() -> None:
    op.add_column("jobs", sa.Column("abridged", sa.Text))
    connection = op.get_bind()
    long = sa.text(f"SELECT id FROM jobs WHERE length(spec) > {LONG_SPEC}")
    for job in connection.scalars(long).all():
        spec = connection.scalar(sa.text("SELECT spec FROM jobs WHERE id = :job"), {"job": job})
        update = sa.text("UPDATE jobs SET abridged = :text WHERE id = :job")
        connection.execute(update, {"job": job, "text": abridged(spec)})


def _count_the_rest() -> None:
    """Add specs, summaries and checkpoints."""
    postgres = op.get_bind().dialect.name == "postgresql"
    octets = "octet_length({})" if postgres else "length(CAST({} AS BLOB))"
    for size, rows in (
        (f"{_ROW_BYTES} + {octets.format('spec')}", "jobs d"),
        (f"{_ROW_BYTES} + {octets.format('summary')}", "datasets d"),
        ("length(data)", "jobs d JOIN blobs ON parent = d.id AND blobs.name LIKE 'checkpoint/%'"),
    ):
        total = f"SELECT coalesce(sum({size}), 0) FROM {rows} WHERE d.owner = owners.name"
        op.execute(f"UPDATE owners SET stored = stored + ({total})")


def _time_turns_by_use() -> None:
    """A run is as long overdue in its owner's processor time as it was by the clock."""
    runs = sa.table("runs", sa.column("owner"), sa.column("due"))
    owners = sa.table("owners", sa.column("name"), sa.column("seconds"))
    used = sa.select(owners.c.seconds).where(owners.c.name == runs.c.owner).scalar_subquery()
    now = op.get_bind().scalar(sa.select(Now()))
    overdue = sa.case((runs.c.due < now, now - runs.c.due), else_=0.0)
    op.execute(runs.update().values(due=sa.func.coalesce(used, 0.0) - overdue))


def _make_tables() -> None:
    # A worker of an earlier release that is still running gives no `lease`, and so gets none.
    op.execute("DELETE FROM workers")
    postgres = op.get_bind().dialect.name == "postgresql"
    with op.batch_alter_table("workers", recreate="auto" if postgres else "always") as table:
        table.add_column(sa.Column("lease", sa.Double, nullable=False))
        table.add_column(sa.Column("full_at", sa.Double))
    op.create_table(
        "discards",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
    )
    op.create_table("reserve", sa.Column("filler", sa.String(400)))
