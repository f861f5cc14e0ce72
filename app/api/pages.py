"""The routes of the pages, and of a fit's MATLAB file."""

from importlib.util import find_spec
from pathlib import Path

import orjson
from anyio import to_thread
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from sysid_client.wording import Json

from app import pages
from app.api import errors
from app.api.context import Caller, Context
from app.api.jobs import require_succeeded, view
from app.pages import html, matlab, report
from app.store import jobs, results
from app.store.database import Conflict
from app.store.draws import StoredDraws
from app.store.schema import ACTIVE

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


def _result(caller: Context, job: jobs.Job) -> Json:
    if (outline := results.outline(caller.database, job.id)) is None:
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
    job = await caller.job(id)
    return await to_thread.run_sync(_report, caller, job, limiter=caller.services.vetting)


def _report(caller: Context, job: jobs.Job) -> Response:
    result = _result(caller, job) if job.status == "succeeded" else None
    draws = StoredDraws(caller.database, job.id, job.draw_names) if job.draw_names else None
    shown = report.context(orjson.loads(orjson.dumps(view(job))), result, draws, caller.source())
    return html.page("report.html", 202 if job.status in ACTIVE else 200, **shown)


@router.get(
    "/{id}/result.mat",
    response_class=Response,
    responses={200: {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}}
    | errors.documented(404, 409),
)
async def get_matlab_file(caller: Caller, id: str) -> Response:
    """The fit for MATLAB and Octave: `ss(A, B, C, D, Ts)`, names, parameters and covariance."""
    job = await caller.job(id)
    if job.status in ACTIVE:
        raise Conflict("id", f"The job is still {job.status}.", "Wait for it to end.")
    require_succeeded(job)
    verdict = orjson.loads(job.verdict)
    content = await to_thread.run_sync(lambda: matlab.saved(_result(caller, job), verdict))
    headers = {"Content-Disposition": f'attachment; filename="{id}.mat"'}
    return Response(content, headers=headers, media_type=_BYTES)
