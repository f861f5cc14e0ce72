"""The routes of the pages, and of a fit's MATLAB file."""

import math
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import orjson
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from sysid_client.wording import Json

from app import pages
from app.api import errors, limits, weights
from app.api.context import Caller
from app.api.jobs import owned, require_succeeded, view
from app.api.work import Work
from app.pages import html, matlab, report
from app.store import jobs, results
from app.store.database import Conflict
from app.store.draws import StoredDraws
from app.store.schema import ACTIVE
from core.schema.job import JobSpec
from core.schema.results import Channels

PUBLIC = ("/", "/docs", "/static/*")
# MAT files have no registered type, and generated clients drop an answer of an unknown one.
_BYTES = "application/octet-stream"

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


def install(app: FastAPI) -> None:
    """Add the pages that hold no data, and fetch it with the key that they ask for."""
    swagger = find_spec("fastapi_swagger")
    assert swagger and swagger.origin
    app.mount("/static/swagger", StaticFiles(directory=Path(swagger.origin).parent / "resources"))
    app.mount("/static", StaticFiles(directory=Path(pages.__file__).parent / "static"))
    app.add_api_route("/", lambda: html.page("jobs.html"), include_in_schema=False)
    app.add_api_route("/docs", lambda: html.page("docs.html"), include_in_schema=False)


def _result(work: Work, job: jobs.Job) -> Json:
    if (outline := results.outline(work.database, job, partial(weights.joined, work))) is None:
        raise errors.not_found("job")
    return outline


@router.get(
    "/{id}/report",
    response_class=HTMLResponse,
    responses={202: {"description": "The job has not ended.", "content": {"text/html": {}}}}
    | errors.documented(404),
)
async def get_report(caller: Caller, id: str) -> Response:
    """One page that needs nothing else. With no result, it says why and shows any draws."""
    await caller.job(id)
    return await caller.answer(_report, None, id)


def _report(work: Work, _: bytes, job_id: str) -> Response:
    job, source = owned(work, job_id), weights.WeighedSource(work)
    result = _result(work, job) if job.status == "succeeded" else None
    draws = StoredDraws(work.database, job.id, job.draw_names) if job.draw_names else None
    if draws:
        work.weigh(math.prod(draws.shape), weights.DATA_VALUES / weights.COPIES)
    if result and result.get("outputs"):
        # They are drawn beside the measurements.
        spec, channels = JobSpec.model_validate_json(job.spec), Channels(**result["channels"])
        limits.weigh_data(spec, work, source, channels)
    shown = report.context(orjson.loads(orjson.dumps(view(job))), result, draws, source)
    return html.page("report.html", 202 if job.status in ACTIVE else 200, **shown)


@router.get(
    "/{id}/result.mat",
    response_class=Response,
    responses={200: {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}}
    | errors.documented(404, 409),
)
async def get_matlab_file(caller: Caller, id: str) -> Response:
    """The fit for MATLAB and Octave: `ss(A, B, C, D, Ts)`, names, parameters and covariance."""
    await caller.job(id)
    return await caller.answer(_matlab_file, None, id)


def _matlab_file(work: Work, _: bytes, job_id: str) -> Response:
    job = owned(work, job_id)
    if job.status in ACTIVE:
        raise Conflict("id", f"The job is still {job.status}.", "Wait for it to end.")
    require_succeeded(job)
    result = _result(work, job)
    if result.get("covariance"):
        size, _short = results.opening(work.database, job)
        work.weigh(size, weights.RESULT_BYTES)
        result = orjson.loads(b"".join(results.parts(work.database, job, size)))
    content = matlab.saved(result, orjson.loads(job.verdict))
    headers = {"Content-Disposition": f'attachment; filename="{job_id}.mat"'}
    return Response(content, headers=headers, media_type=_BYTES)
