"""What every request passes before a byte of its body is read: access, an ID, logs and metrics."""

import hashlib
import hmac
import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import logs
from app.api import errors
from app.api.errors import Refusal
from app.api.metrics import Metrics
from app.pages import html
from app.settings import Settings, is_loopback

# Whose data it is when the service has no keys.
LOCAL_OWNER = "local"
_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([^:]+))(?::\d+)?")

log = logging.getLogger(__name__)


class Gate:
    """`public` are the paths that need no key; one that ends in `*` stands for all below it."""

    def __init__(
        self, app: ASGIApp, settings: Settings, metrics: Metrics, public: Collection[str]
    ) -> None:
        self._app, self._metrics, self._public = app, metrics, frozenset(public)
        self._prefixes = tuple(path[:-1] for path in public if path.endswith("*"))
        self._keys = [(_digest(key.encode()), owner) for key, owner in settings.owners.items()]
        # Each request in progress holds a connection, and one owner must not hold them all.
        shared = len(set(settings.owners.values())) > 1
        self._most_open = -(-settings.max_connections // (2 if shared else 1))
        self._open: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, headers, status = time.perf_counter(), dict(scope["headers"]), 0
        given = headers.get(b"x-request-id", b"")
        request_id = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8).encode()
        logs.about.set({"request_id": request_id.decode()})

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = (b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message["headers"], *added]
            await send(message)

        # These are called once all of the answer has been sent. A route may add to them.
        releases: list[Callable[[], None]] = []
        scope["releases"] = releases
        try:
            scope["owner"] = self._admit(scope, headers)
            if (owner := scope["owner"]) is not None:
                self._count(owner)
                releases.append(lambda: self._uncount(owner))
            await self._app(scope, receive, answer)
        except Exception as error:
            # Once an answer has begun, only a broken connection can say that it is incomplete.
            if status:
                raise
            refusal = errors.respond(error)
            if refusal.status_code == 401 and _is_report_in_browser(scope, headers):
                refusal = html.page("key.html", 401)
            await refusal(scope, receive, answer)
        finally:
            for release in releases:
                release()
            self._record(scope, status, time.perf_counter() - began)

    def _admit(self, scope: Scope, headers: dict[bytes, bytes]) -> str | None:
        """Return the caller's owner, which is None on a public path of a service with keys."""
        if not self._keys:
            _require_local(scope, headers)
            return LOCAL_OWNER
        if scope["path"] in self._public or scope["path"].startswith(self._prefixes):
            return None
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        digest = _digest(key.strip())
        owners = [owner for known, owner in self._keys if hmac.compare_digest(known, digest)]
        if not owners or scheme.lower() != b"bearer":
            cause = "The key is not known." if key else "The service needs a key."
            raise Refusal(401, "Authorization", cause, "Send `Authorization: Bearer KEY`.")
        return owners[0]

    def _count(self, owner: str) -> None:
        if self._open[owner] >= self._most_open:
            cause = f"You have {self._most_open:,} requests in progress (SYSID_MAX_CONNECTIONS)."
            raise Refusal(429, "requests", cause, "Wait for some to end.")
        self._open[owner] += 1

    def _uncount(self, owner: str) -> None:
        self._open[owner] -= 1

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern stands in for the path, in which a caller could have put anything.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in ("GET", "POST", "DELETE") else "other"
        self._metrics.observe(method, route, status, seconds)
        level = logging.DEBUG if method == "GET" and status < 400 else logging.INFO
        if log.isEnabledFor(level):
            facts = {"method": method, "route": route, "status": status}
            facts |= {"owner": scope.get("owner"), "ms": round(1000 * seconds, 1)}
            log.log(level, "request", extra=facts)


def _is_report_in_browser(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """A link cannot carry a key, so it is answered with a page that asks for one."""
    wanted = b"text/html" in headers.get(b"accept", b"") and b"authorization" not in headers
    return wanted and bool(re.fullmatch(r"/v1/jobs/\w+/report", scope["path"]))


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _require_local(scope: Scope, headers: dict[bytes, bytes]) -> None:
    """Refuse other machines, and pages of other sites that a browser on this one has open."""
    remedy = "Use http://127.0.0.1 on the service's own machine, or set SYSID_API_KEYS."
    host = headers.get(b"host", b"").decode("latin-1").lower()
    named, peer = _HOST.fullmatch(host), scope.get("client")
    if not (named and is_loopback(named[1] or named[2])) or (peer and not is_loopback(peer[0])):
        raise Refusal(403, "Host", "Without keys, only this machine is served.", remedy)
    origin = headers.get(b"origin")
    if origin is not None and origin.decode("latin-1").lower() != f"http://{host}":
        raise Refusal(403, "Origin", "Without keys, pages of other sites are refused.", remedy)
