"""Submitting jobs, following them and fetching their results."""

import hashlib
import itertools
import json
import logging
import secrets
from datetime import UTC, datetime
from typing import Annotated, Any

import orjson
from anyio import to_thread
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict

from app import logs
from app.api import bodies, errors, examples, limits, weights
from app.api.context import Caller, Context, Cursor, Limit
from app.api.errors import Fault, Refusal
from app.api.work import Work
from app.store import jobs, listing, results
from app.store.database import Conflict
from app.store.schema import ACTIVE, Status
from core.errors import SpecError
from core.schema.base import Spec
from core.schema.job import MAX_DRAWN_SEED, JobSpec
from core.schema.methods.base import Natural
from core.schema.progress import Progress
from core.schema.results import Result, Verdict

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
log = logging.getLogger(__name__)

LONGEST_WAIT = 60.0
Wait = Annotated[
    float,
    Query(ge=0, description="Hold the answer until the job ends, for at most this long or 60 s."),
]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[ -~]{1,255}$",
        description="Repeating a submission with its key returns the job that it made.",
    ),
]


class Job(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    status: Status
    progress: Progress
    spec: JobSpec
    """The job as it was submitted, with its seed."""
    error: Fault | None
    verdict: Verdict | None
    """Null until the job has ended. One that has no result is `unusable`."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float
    """The processor time that it has used, apart from compiling."""


class ListedJob(Job):
    abridged: bool
    """Whether `spec` is long, and so has only its first experiment and its short fields here."""


class JobPage(BaseModel):
    items: list[ListedJob]
    next: str | None


class Extension(Spec):
    draws: Natural
    """The new `method.draws`: the length of each chain, counting the draws that it has."""


def view(job: jobs.Job) -> dict[str, Any]:
    """Return a `Job` for orjson, passing on the stored JSON without parsing it."""
    times = {"created_at": job.created, "started_at": job.started, "finished_at": job.finished}
    return {
        "id": job.id,
        "status": job.status,
        "progress": orjson.Fragment(job.progress),
        "spec": orjson.Fragment(job.spec),
        "error": job.error and orjson.Fragment(job.error),
        "verdict": job.verdict and orjson.Fragment(job.verdict),
        **{name: time and datetime.fromtimestamp(time, UTC) for name, time in times.items()},
        "seconds": job.seconds,
    }


def _json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = orjson.dumps(value, option=orjson.OPT_UTC_Z)
    return Response(body, status, headers, "application/json")


def _accepted(job: jobs.Job) -> Response:
    return _json(view(job), 202, {"Location": f"{router.prefix}/{job.id}"})


def _queue_full(work: Work) -> Refusal:
    cause = f"You have {work.settings.max_queued_jobs} unfinished jobs (SYSID_MAX_QUEUED_JOBS)."
    return Refusal(429, "jobs", cause, "Wait for some to end, or cancel some.")


@router.get("/{id}", response_model=Job, responses=errors.documented(404))
async def get_job(request: Request, id: str, wait: Wait = 0) -> Response:
    return _json(view(await Context(request).job(id, min(wait, LONGEST_WAIT))))


@router.post(
    "",
    status_code=202,
    response_model=Job,
    responses=errors.documented(400, 408, 413, 415),
    openapi_extra=bodies.documented(JobSpec, examples.JOBS),
)
async def submit_job(request: Request, caller: Caller, key: Key = None) -> Response:
    """Check a job, and queue it. Once this has answered, the job survives any restart."""
    async with caller.services.spool.received(request, "max_job_bytes") as body:
        answer = await caller.answer(_submit, body, key)
    if answer.status_code == 202:
        caller.services.queue.wake()
    return answer


def _submit(work: Work, body: bytes, key: str | None) -> Response:
    if len(body) > listing.LONG_SPEC and not (key and jobs.has_key(work.database, work.owner, key)):
        limits.require_room(work, len(body.translate(None, b" \t\r\n")), "body")
    weights.weigh_json(work, body)
    spec, once = bodies.parse(body, JobSpec), None
    if key is not None:
        canonical = json.dumps(json.loads(body), sort_keys=True).encode()
        once = jobs.Idempotency(key, hashlib.sha256(canonical).hexdigest())
        with work.database.read() as connection:
            if job := jobs.repeated(connection, work.owner, once):
                return _accepted(job)
    if spec.seed is None:
        spec = spec.model_copy(update={"seed": secrets.randbelow(MAX_DRAWN_SEED + 1)})
    spec = limits.vet(spec, work)
    quota, request_id = work.settings.max_queued_jobs, str(logs.about.get()["request_id"])
    try:
        job = jobs.submit(work.database, work.owner, spec, quota, request_id, once)
    except jobs.QueueFull:
        raise _queue_full(work) from None
    log.info("job accepted", extra={"job_id": job.id})
    return _accepted(job)


@router.get("", response_model=JobPage)
async def list_jobs(
    caller: Caller,
    status: Status | None = None,
    label: Annotated[
        list[str] | None, Query(max_length=8, description="`name=value`; repeat it to ask for all.")
    ] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Response:
    """Newest first."""
    labelled = [_label(text) for text in label or ()]
    found = await caller.store(jobs.page, status, labelled, cursor, limit)
    items = [view(job) | {"abridged": job.abridged is not None} for job in found.items]
    return _json({"items": items, "next": found.next})


def _label(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=" if "=" in text else ":")
    if not separator:
        raise SpecError("label", f"{text!r} has no value.", "Write label=name=value.")
    return name, value


@router.get(
    "/{id}/result",
    response_model=Result,
    responses={202: {"model": Job, "description": "The job has not ended."}}
    | errors.documented(404, 409),
)
async def get_result(caller: Caller, id: str, wait: Wait = 0) -> Response:
    """The result of a job that has succeeded. A 409 gives the cause if it did not."""
    job = await caller.job(id, min(wait, LONGEST_WAIT))
    if job.status in ACTIVE:
        return _accepted(job)
    require_succeeded(job)
    size, short = await to_thread.run_sync(results.opening, caller.database, job)
    if short is not None:
        return Response(results.with_verdict(short, job.verdict), media_type="application/json")
    if not size:
        if (job := await caller.job(id)).status in ACTIVE:
            return _accepted(job)
        raise errors.not_found("job")
    await caller.download()
    parts = results.parts(caller.database, job, size)
    stored = await to_thread.run_sync(next, parts, b"")
    first = results.with_verdict(stored, job.verdict)
    length = {"Content-Length": str(size + len(first) - len(stored))}
    return StreamingResponse(itertools.chain([first], parts), 200, length, "application/json")


def require_succeeded(job: jobs.Job) -> None:
    """Raise the 409 that says why an ended job has no result, if it has none."""
    if job.status == "failed":
        raise Conflict(*json.loads(job.error).values())
    if job.status == "cancelled":
        kept = "Its draws are under /samples, and /extend resumes it."
        raise Conflict(
            "id", "The job was cancelled.", kept if job.draw_names else "Submit it again."
        )


@router.post("/{id}/cancel", response_model=Job, responses=errors.documented(404))
async def cancel_job(caller: Caller, id: str) -> Response:
    """Stop a job and keep its draws. One that has already ended is returned as it is."""
    await caller.job(id)
    if (job := await caller.store(jobs.cancel, id)) is None:
        raise errors.not_found("job")
    log.info("job cancelled", extra={"job_id": id, "status": job.status})
    return _json(view(job))


@router.post(
    "/{id}/extend",
    status_code=202,
    response_model=Job,
    responses=errors.documented(400, 404, 408, 409, 413, 415),
    openapi_extra=bodies.documented(Extension, examples.EXTENSIONS),
)
async def extend_job(request: Request, caller: Caller, id: str) -> Response:
    """Continue an MCMC job that has ended, as if it had been asked for the longer run."""
    await caller.job(id)
    async with caller.services.spool.received(request, "max_job_bytes") as body:
        answer = await caller.answer(_extend, body, id)
    if answer.status_code == 202:
        caller.services.queue.wake(caller.settings.workers)
    return answer


def owned(work: Work, job_id: str) -> jobs.Job:
    """Return a row of `jobs`, whose spec is about to be parsed."""
    job = jobs.many(work.database, [job_id]).get(job_id)
    if job is None or job.owner != work.owner:
        raise errors.not_found("job")
    weights.weigh_json(work, job.spec.encode())
    return job


def _extend(work: Work, body: bytes, job_id: str) -> Response:
    job = owned(work, job_id)
    weights.weigh_json(work, body)
    draws, fields = bodies.parse(body, Extension).draws, json.loads(job.spec)
    if fields["method"]["type"] != "mcmc":
        raise Conflict("id", "Only an mcmc job has draws.", "Start from it with a `fitted` model.")
    if job.status in ACTIVE and fields["method"].get("draws") == draws:
        return _accepted(job)
    stored = json.loads(job.progress)["draws"] or 0
    # Chains that were stopped on their way will first go as far as they had been sent.
    least = stored + 1 if job.status == "succeeded" else fields["method"].get("draws") or stored
    if draws < least and job.status not in ACTIVE:
        remedy = f"`draws` is the new length of each chain: give at least {least}."
        raise SpecError("draws", f"Each chain has {stored} draws already.", remedy)
    fields["method"]["draws"] = draws
    spec = bodies.parse(json.dumps(fields).encode(), JobSpec)
    spec = limits.vet(spec, work, stored)
    try:
        extended = jobs.extend(work.database, job, spec, work.settings.max_queued_jobs)
    except jobs.QueueFull:
        raise _queue_full(work) from None
    if extended is None:
        raise errors.not_found("job")
    log.info("job extended", extra={"job_id": job_id})
    return _accepted(extended)


@router.delete("/{id}", status_code=204, responses=errors.documented(404, 409))
async def delete_job(caller: Caller, id: str) -> None:
    """Delete a job with its result and draws, stopping it if it runs. Refused while a job that
    names it as `fitted` has not ended."""
    await caller.job(id)
    await caller.store(jobs.delete, id)
    log.info("job deleted", extra={"job_id": id})
