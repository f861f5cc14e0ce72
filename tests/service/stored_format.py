"""A database of each stored format, kept as its rows with what the service answered from them.

`python -m tests.service.stored_format` writes that of the current format.
"""

import base64
import json
import lzma
import socket
import tempfile
from pathlib import Path

import sqlalchemy as sa

from app.store import migrate, schema
from tests.service.deployment import Deployment
from tests.service.harness import body, until
from tests.service.jobs import chain, job, plant

FOLDER = Path(__file__).with_name("formats")


def load(file, database):
    """Fill an empty database in the file's own format, and return the answers by path."""
    saved = json.loads(lzma.decompress(file.read_bytes()))
    migrate.upgrade(database, saved["format"])
    with database.write() as connection:
        for name, rows in saved["tables"].items():
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            for row in rows:
                blob = {"data": base64.b64decode(row["data"])} if "data" in row else {}
                connection.execute(table.insert(), row | blob)
    return saved["answers"]


def _fill(service):
    """Leave jobs in every state, named by the label `is`, and return the paths worth keeping."""

    def submit(name, spec):
        return service.submit(spec | {"labels": {"is": name}})

    dataset = service.upload(plant(60), sample_time=0.1)
    em = job(dataset, "em", {"type": "state_space", "order": 1})
    fits = [submit("pe", job(dataset)), submit("em", em), submit("mcmc", chain(dataset, 200))]
    for one in fits:
        service.result(one)
    slow = submit("running", chain(dataset, 300, chains=2, thin=20_000, warmup=1000))
    until(lambda: service.job(slow)["progress"]["draws"], pause=0.01)
    service.kill(*service.workers)
    assert service.job(slow)["status"] == "running"
    submit("queued", job(dataset))
    cancelled = service.cancel(submit("cancelled", job(dataset)))["id"]
    paths = [f"/v1/datasets/{dataset}", f"/v1/datasets/{dataset}/data", f"/v1/jobs/{cancelled}"]
    paths += [f"/v1/jobs/{one}{part}" for one in fits for part in ("", "/result")]
    return [*paths, f"/v1/jobs/{fits[2]}/samples"]


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, "sqlite", slice_seconds=0.02) as service,
    ):
        answers = {path: body(service.http.get(path), 200) for path in _fill(service)}
        tables = {
            name: [row._asdict() for row in service.database.rows(table.select())]
            for name, table in schema.metadata.tables.items()
        }
    saved = {"format": migrate.FORMAT, "tables": tables, "answers": answers}
    text = json.dumps(saved, default=lambda blob: base64.b64encode(blob).decode())
    text = text.replace(f"@{socket.gethostname()}", "@host")
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{migrate.FORMAT}.json.xz").write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    main()
