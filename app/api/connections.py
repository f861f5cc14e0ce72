"""uvicorn's HTTP protocol, with limits on what a connection may hold and for how long.

They come before any key is looked at. uvicorn itself limits only the time between requests.
"""

import asyncio
import math
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.api import errors
from app.settings import Settings

# Of a request's line and headers, and likewise of what stands between or after a body's chunks.
HEAD_BYTES, MOST_HEADERS = 64 * 2**10, 100
# Requests on one connection that were sent before the answer to an earlier one.
MOST_PIPELINED = 16
# Connections that have sent part of a head, which is held in memory.
MOST_HALF_SENT = 500
_LOOKS_PER_STALL = 4


@dataclass(frozen=True)
class _Shared:
    """The connections that have no request in hand, and those with part of one, oldest first."""

    settings: Settings
    waiting: dict["_Connection", None] = field(default_factory=dict)
    half_sent: dict["_Connection", None] = field(default_factory=dict)


def protocol(settings: Settings) -> type[asyncio.Protocol]:
    return type("Connection", (_Connection,), {"shared": _Shared(settings)})


class _Connection(HttpToolsProtocol):
    shared: ClassVar[_Shared]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._stall = self.shared.settings.stall_seconds
        # Bytes since the head's end or the last byte of a body.
        self._framing = 0
        # When the next head must be whole; when the client last took some of its answer.
        self._due, self._moved = self.loop.time() + self._stall, self.loop.time()
        self._unsent = 0
        self._timer = self.loop.call_later(self._stall / _LOOKS_PER_STALL, self._look)
        if len(self.connections) > self.shared.settings.max_connections:
            if not self.shared.waiting:
                cause = "All its connections are busy (SYSID_MAX_CONNECTIONS)."
                return self._refuse(503, "service", cause, "Try again later.")
            next(iter(self.shared.waiting))._drop()
        self.shared.waiting[self] = None
        return None

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        rest: bytes | memoryview = data
        while len(rest) >= (room := HEAD_BYTES - self._framing):
            piece, rest = memoryview(rest)[:room], memoryview(rest)[room:]
            self._parse(piece)
            if self._framing >= HEAD_BYTES:
                self._refuse_head(f"The request's line and headers are over {HEAD_BYTES:,} bytes.")
            if self.transport.is_closing():
                return
        self._parse(rest)
        if self.transport.is_closing():
            return
        # This is also the time for the rest of a refused body: many clients read only after that.
        if self._due == math.inf and self._is_answered:
            self._due = self.loop.time() + self._stall
        if self._framing:
            self.shared.half_sent[self] = None
            if len(self.shared.half_sent) > MOST_HALF_SENT:
                next(iter(self.shared.half_sent))._drop()

    def _parse(self, piece: bytes | memoryview) -> None:
        self._framing += len(piece)
        super().data_received(piece)  # type: ignore[arg-type]

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) < MOST_HEADERS:
            super().on_header(name, value)
        else:
            self._refuse_head(f"The request has over {MOST_HEADERS} headers.")

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MOST_PIPELINED:
            self._drop()
        if not self.transport.is_closing():
            self._framing, self._due = 0, math.inf
            self._forget()
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self.transport.is_closing():
            return
        self._framing = 0
        self.shared.half_sent.pop(self, None)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.transport.is_closing():
            self._framing = 0
            self.shared.half_sent.pop(self, None)
            super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._is_answered and not self.transport.is_closing():
            self.shared.waiting[self] = None

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()

    @property
    def _is_answered(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _look(self) -> None:
        """Close the connection if its client has stalled. A body's reader watches for itself."""
        self._timer = self.loop.call_later(self._stall / _LOOKS_PER_STALL, self._look)
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._moved, self._unsent = now, unsent
        if now - self._moved >= self._stall:
            self._drop()
        elif now >= self._due and self._framing:
            cause = f"They did not all come within {self._stall:g} s (SYSID_STALL_SECONDS)."
            self._refuse(408, "headers", cause, "Send the request again.")
        elif now >= self._due:
            self.transport.close()

    def _refuse_head(self, cause: str) -> None:
        self._refuse(431, "headers", cause, "Send fewer or shorter headers and query options.")

    def _refuse(self, status: int, *fault: str) -> None:
        if self.transport.is_closing():
            return
        if not self._is_answered:
            self._drop()
            return
        problem = errors.problem(status, [fault])
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode(), b"connection: close"]
        lines += map(b": ".join, problem.raw_headers)
        self.transport.write(b"\r\n".join([*lines, b"", problem.body]))
        self.transport.close()
        self._forget()

    def _drop(self) -> None:
        self._forget()
        self.connections.discard(self)
        self.transport.abort()

    def _forget(self) -> None:
        self.shared.waiting.pop(self, None)
        self.shared.half_sent.pop(self, None)
