"""Health and metrics."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from app.api import errors
from app.api.context import Caller
from app.api.errors import Refusal
from app.store import workers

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
    """Whether a job submitted now would run: the database, the broker and a worker are all up."""
    if not workers.slots(caller.database):
        raise Refusal(503, "service", "No worker is ready.", "Wait, or start `sysid worker`.")
    if caller.services.queue.length() is None:
        remedy = "Check SYSID_BROKER_URL. Jobs are still accepted, and run when it is back."
        raise Refusal(503, "service", "The broker is unavailable.", remedy)
    return Health()


@router.get("/metrics", response_class=PlainTextResponse, responses=errors.documented(401))
def metrics(caller: Caller) -> Response:
    """Prometheus metrics. They are totals, and name no owner or job."""
    text = generate_latest(caller.services.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
