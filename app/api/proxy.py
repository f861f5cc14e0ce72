"""`Location` behind a proxy that serves the API under a path, and takes that path off requests.

Pages need none of this: all their links are relative.
"""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# A path and no more. One that began with two slashes, or a backslash, would name another host.
_PREFIX = re.compile(r"(/[\w.~%@:+=-]+)*/?", re.ASCII)


class Prefixed:
    """Puts the request's `X-Forwarded-Prefix` before the path that the answer points to."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix = Headers(scope=scope).get("x-forwarded-prefix") if "headers" in scope else None
        if not prefix or not _PREFIX.fullmatch(prefix):
            await self._app(scope, receive, send)
            return

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if location := headers.get("location"):
                    # The redirect from a trailing slash has the scheme and host that we see.
                    path = urlsplit(location)._replace(scheme="", netloc="").geturl()
                    headers["location"] = prefix.rstrip("/") + path
            await send(message)

        await self._app(scope, receive, answer)
