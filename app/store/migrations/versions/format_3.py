"""Give each ended job a verdict, and keep of each checkpoint only what stored draws need: their
provenance.

From this format on a method's state is a cache. Jobs with no draws keep their old checkpoints,
which are found stale. Those of a job with draws become the line of `core.jobs.checkpoint`, with
the records of `core.methods.mcmc.provenance` as they are in this format.
"""

import json
import logging
from typing import Any

import numpy as np
import orjson
import sqlalchemy as sa
from alembic import op

from core.arrays import unpack
from core.reports.verdict import verdict, without_result
from core.schema.results import Verdict

revision = "3"
down_revision = "2"

# The counts in an old chain's tally begin here.
_FIRST_COUNT = 6
_POLYNOMIALS = ("polynomial", "arx", "armax", "oe", "bj")
_LINEAR = (*_POLYNOMIALS, "state_space", "bilinear")
_PART = 4 * 2**20
_NAMED = "FROM blobs WHERE parent = :job AND name = :name"

log = logging.getLogger(__name__)


def upgrade() -> None:
    _add_verdicts()
    _reduce_checkpoints()


def _add_verdicts() -> None:
    """A stored result stays as it is, and its job's verdict follows from its warnings."""
    op.add_column("jobs", sa.Column("verdict", sa.Text))
    for status in ("failed", "cancelled"):
        text = without_result(status).model_dump_json()
        _execute("UPDATE jobs SET verdict = :text WHERE status = :status", text=text, status=status)
    found: dict[str, Verdict] = {}
    # IDs rise with time, so a fit comes before its analyses.
    for job, spec in _execute(
        "SELECT id, spec FROM jobs WHERE status = 'succeeded' ORDER BY id"
    ).all():
        try:
            result = orjson.loads(_blob(job, "outline") or _blob(job, "result"))
        except ValueError:
            log.warning("a result is unreadable", extra={"job_id": job})
            found[job] = without_result("failed")
        else:
            source = None if result.get("parameters") else json.loads(spec)["model"].get("job")
            codes = [warning["code"] for warning in result.get("warnings", [])]
            found[job] = verdict(codes, result.get("converged"), found.get(source or ""))
        text = found[job].model_dump_json()
        _execute("UPDATE jobs SET verdict = :text WHERE id = :job", text=text, job=job)


def _blob(job: str, name: str) -> bytes:
    return b"".join(_execute(f"SELECT data {_NAMED} ORDER BY part", job=job, name=name).scalars())


def _reduce_checkpoints() -> None:
    names = (
        "SELECT DISTINCT parent, name FROM blobs JOIN jobs ON id = parent "
        "WHERE draw_names IS NOT NULL AND name LIKE 'checkpoint/%'"
    )
    for job, name in _execute(names).all():
        try:
            line = _line(job, name.removeprefix("checkpoint/"), unpack(_blob(job, name)))
        except (ValueError, KeyError, EOFError):
            # One damaged checkpoint must not keep the service from starting.
            log.warning("a checkpoint is unreadable", extra={"job_id": job})
            continue
        _execute(f"DELETE {_NAMED}", job=job, name=name)
        insert = "INSERT INTO blobs (parent, name, part, data) VALUES (:job, :name, :part, :data)"
        for part, start in enumerate(range(0, len(line), _PART)):
            _execute(insert, job=job, name=name, part=part, data=line[start : start + _PART])


def _execute(sql: str, **values: Any) -> Any:
    return op.get_bind().execute(sa.text(sql), values)


def _line(job: str, branch: str, state: dict[str, Any]) -> bytes:
    book = json.loads(state["_book"])
    findings = {name: book.get(name) for name in ("chosen", "search", "start")}
    findings["chosen"] = _model_as_it_ran(job, findings["chosen"])
    record = _posterior(state) if branch == "lead" else _chain(job, int(branch), state)
    provenance = record and json.dumps(record, default=np.ndarray.tolist)
    return json.dumps({"findings": findings, "provenance": provenance}).encode()


def _model_as_it_ran(job: str, chosen: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the model with what used to be its defaults stated, where these have changed.

    A time series had a free initial state, and a polynomial model had one for each row of delay,
    which it now has only if it names `x0`.
    """
    spec = _execute("SELECT spec FROM jobs WHERE id = :job", job=job).scalar_one()
    asked = json.loads(spec)["model"]
    fitted = chosen is None and asked["type"] == "fitted"
    model = _fitted_model(asked) if fitted else chosen or asked
    if model.get("type") not in _LINEAR or model.get("initial_state", "estimate") != "estimate":
        return chosen
    model = model | {"initial_state": "estimate"}
    if model["type"] in _POLYNOMIALS and model.get("nk", 1) not in (0, 1):
        return model | {"parameters": {"x0": {}} | model.get("parameters", {})}
    return None if fitted else model


def _fitted_model(asked: dict[str, Any]) -> dict[str, Any]:
    """Return a fit's model with a job's changes, or nothing if the fit has been deleted."""
    fit = json.loads(_blob(asked["job"], "result") or b"{}")
    model, values = fit.get("model", {}), fit.get("parameters", {})
    block = model.get("parameters", {})
    for name, change in asked.get("parameters", {}).items():
        inherited = {"value": values[name]["value"]} if name in values else {}
        block[name] = (
            block.get(name, {}) | inherited | {k: v for k, v in change.items() if v is not None}
        )
    return {**model, "parameters": block}


def _posterior(state: dict[str, Any]) -> dict[str, Any]:
    return {name: state[name] for name in ("theta", "std", "moving", "basis", "rank")} | {
        "unidentified": state["blind"],
        "limited": state.get("limited", False),
        "undetermined": state["unsure"].splitlines(),
        "sampler": state["sampler"].partition("/")[0],
    }


def _chain(job: str, chain: int, state: dict[str, Any]) -> dict[str, Any] | None:
    if not (count := state.get("kept")):
        return None
    last_tiles = (
        'SELECT "first", "last", data FROM draws '
        'WHERE job = :job AND chain = :chain AND stop = :count ORDER BY "first"'
    )
    last = [
        np.frombuffer(data, "<f8").reshape(stop - first, -1)[:, -1]
        for first, stop, data in _execute(last_tiles, job=job, chain=chain, count=count)
    ]
    return {name: state[name] for name in ("best", "best_value", "warmup")} | {
        "count": count,
        "last": np.concatenate(last),
        "counts": state["tally"][_FIRST_COUNT:],
    }
