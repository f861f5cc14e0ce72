"""Health and metrics."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from app.api import errors
from app.api.context import Caller
from app.api.errors import Refusal
from app.processes import StartError
from app.store import migrate, room, workers

router = APIRouter(tags=["service"])
_PUBLIC = {"security": [{}]}  # type: ignore[var-annotated]


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz", openapi_extra=_PUBLIC)
async def alive() -> Health:
    """Whether this process answers."""
    return Health()


@router.get("/readyz", responses=errors.documented(503), openapi_extra=_PUBLIC)
def ready(caller: Caller) -> Health:
    """Whether a job submitted now would run: the database has room, and the broker and a worker
    are up."""
    database = caller.database
    try:
        migrate.require_current(database)
    except StartError:
        cause = "Another release has migrated the database."
        raise Refusal(503, "service", cause, "Start that release.") from None
    if workers.stuck(database) or not room.for_a_job(database):
        remedy = "Delete jobs or datasets, or make the disk larger."
        raise Refusal(503, "service", "The database's disk is full.", remedy)
    if caller.services.queue.length() is None:
        remedy = "Check SYSID_BROKER_URL. Jobs are still accepted, and run when it is back."
        raise Refusal(503, "service", "The broker is unavailable.", remedy)
    if not workers.slots(database):
        raise Refusal(503, "service", "No worker is ready.", "Wait, or start `sysid worker`.")
    return Health()


@router.get("/metrics", response_class=PlainTextResponse, responses=errors.documented(401))
def metrics(caller: Caller) -> Response:
    """Prometheus metrics. They are totals, and name no owner or job."""
    text = generate_latest(caller.services.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
