"""Count all that an owner has stored, and keep an abridged copy of each long spec for lists."""

import sqlalchemy as sa
from alembic import op

from app.store.listing import LONG_SPEC, abridged

revision = "4"
down_revision = "3"

# `accounts.ROW_BYTES`, as it is in this format.
_ROW_BYTES = 1024


def upgrade() -> None:
    _abridge_specs()
    _count_the_rest()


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
