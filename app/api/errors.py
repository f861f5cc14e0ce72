"""Every refusal as an RFC 9457 problem that names the field, the cause and a remedy."""

import json
import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app import logs
from app.api.validation import explain
from app.processes import out_of_space
from app.store.database import Conflict, Full, Unavailable
from core.errors import JobError

MEDIA_TYPE = "application/problem+json"
_MEANINGS = {
    400: "The body cannot be read.",
    401: "The service has keys, and none of them was sent.",
    403: "The service has no keys, and the request names a foreign host or origin.",
    404: "The caller has nothing with this ID.",
    408: "The body has stalled.",
    409: "The state of a job forbids it.",
    413: "The body is over a limit.",
    415: "The body's encoding is not supported.",
    422: "A field is wrong, or over a limit.",
    429: "The caller has too many unfinished jobs, or requests in progress.",
    503: "The database is unavailable. Repeat the request after `Retry-After` seconds.",
}

log = logging.getLogger(__name__)


class Fault(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    field: str
    """A path in the request, such as `model.nb` or `data[1].inputs`."""
    cause: str
    remedy: str


class Problem(Fault):
    """The first fault, and in `errors` all that were found."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault]
    request_id: str | None


class Refusal(Exception):
    def __init__(self, status: int, field: str, cause: str, remedy: str) -> None:
        self.status, self.fault = status, (field, cause, remedy)


def not_found(kind: str) -> Refusal:
    return Refusal(404, "id", f"There is no such {kind}.", f"See /v1/{kind}s for those there are.")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI responses for these refusals."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def problem(
    status: int, faults: Sequence[Sequence[str]], headers: Mapping[str, str] | None = None
) -> Response:
    errors = [dict(zip(Fault.model_fields, map(_clip, fault), strict=True)) for fault in faults]
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": " ".join("{field}: {cause} {remedy}".format_map(error) for error in errors),
        **errors[0],
        "errors": errors,
        "request_id": logs.about.get({}).get("request_id"),
    }
    standard = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}}
    standard[503] = {"Retry-After": "2"}
    standard[408] = {"Connection": "close"}
    return Response(json.dumps(body), status, headers or standard.get(status), MEDIA_TYPE)


def _clip(text: str) -> str:
    """Return text that quotes a request at a bounded length, and without lone surrogates."""
    return (text if len(text) <= 2000 else f"{text[:2000]}…").encode(errors="replace").decode()


def respond(error: Exception) -> Response:
    """Return the problem that an exception stands for."""
    match error:
        case Refusal():
            return problem(error.status, [error.fault])
        case JobError():
            return problem(422, [error.args])
        case Conflict():
            return problem(409, [error.args])
        case RequestValidationError():
            return problem(422, explain(error.errors(), error.body))
        case HTTPException():
            field = "body" if error.status_code == 400 else "path"
            fault = field, f"{error.detail.rstrip('.')}.", "See /docs for the routes."
            return problem(error.status_code, [fault], error.headers)
        case ClientDisconnect():
            return problem(400, [("body", "The body was cut short.", "Send it again.")])
        case Full():
            log.warning("the database's disk is full", extra={"cause": str(error)})
            remedy = "Delete jobs or datasets, and repeat the request."
            return problem(503, [("service", "The database's disk is full.", remedy)])
        case Unavailable():
            log.warning("the database is unavailable", extra={"cause": str(error)})
            remedy = "Repeat the request; a submission is safe to repeat with an Idempotency-Key."
            return problem(503, [("service", "The database is down or busy.", remedy)])
        case _ if isinstance(error, MemoryError) or out_of_space(error):
            log.warning("out of memory or temporary storage", extra={"cause": repr(error)})
            return problem(503, [("service", "Its memory or disk is full.", "Try again later.")])
    log.error("request failed", exc_info=error)
    remedy = "Report it with the service's log, which has the details under this request's ID."
    return problem(500, [("service", "The request met a fault in sysid.", remedy)])


def install(app: FastAPI) -> None:
    """Replace FastAPI's own answers. All other exceptions reach the gate, which calls `respond`."""

    async def handle(_: Request, error: Exception) -> Response:
        return respond(error)

    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, handle)
