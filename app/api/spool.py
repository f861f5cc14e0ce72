"""Receiving a request's body as it is sent, within limits on its size, its pace and an owner's
share of the disk. Nothing is unpacked or parsed until it has all come and its turn has too."""

import asyncio
import tempfile
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import IO

from anyio import to_thread
from fastapi import Request

from app.api.errors import Refusal
from app.settings import Settings
from app.store import accounts
from app.store.database import Database

# A body is handled in pieces of at most this size, since each costs a trip to a thread.
PIECE = 2**20
# The HTTP server holds as much for any connection, so a body this small is never spooled.
_SMALL = 64 * 2**10
# A body has stalled if it brings less than this in `stall_seconds`.
_PROGRESS = 1024
# bgzip makes some 8,000 members of 512 MiB. An empty one costs time and gives nothing.
_MOST_MEMBERS = 20_000


class Body:
    """The bytes that were sent: in a temporary file, but for the last few."""

    def __init__(self, request: Request, settings: Settings, limit: str) -> None:
        """`limit` names the setting that bounds it, before and after decompression."""
        self._limit, self._most = limit, getattr(settings, limit)
        self._require_size(int(request.headers.get("content-length", 0)))
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise Refusal(415, "Content-Encoding", "It is not supported.", "Use gzip, or none.")
        self.gzipped, self.sent, self.tail = encoding == "gzip", 0, bytearray()
        self._file: IO[bytes] | None = None

    def add(self, chunk: bytes) -> None:
        self._require_size(self.sent + len(chunk))
        self.sent += len(chunk)
        self.tail += chunk

    def spool(self) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(self.tail)
        self.tail = bytearray()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def read(self) -> bytes:
        return b"".join(self.pieces())

    def pieces(self) -> Iterator[bytes]:
        """Yield the decoded body."""
        size = 0
        for piece in _inflated(self._as_sent(_SMALL)) if self.gzipped else self._as_sent(PIECE):
            self._require_size(size := size + len(piece))
            yield piece

    def _as_sent(self, step: int) -> Iterator[bytes]:
        if self._file:
            self._file.seek(0)
            while piece := self._file.read(step):
                yield piece
        for start in range(0, len(self.tail), step):
            yield bytes(self.tail[start : start + step])

    def _require_size(self, size: int) -> None:
        if size > self._most:
            most, setting = self._most.human_readable(), f"SYSID_{self._limit.upper()}"
            cause = f"It is over the limit of {most} ({setting})."
            raise Refusal(413, "body", cause, "Send less, or have the limit raised.")


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    member, members = zlib.decompressobj(wbits=31), 1
    for chunk in chunks:
        while chunk:
            if member.eof:
                member, members = zlib.decompressobj(wbits=31), members + 1
            if members > _MOST_MEMBERS:
                cause = f"The gzip stream has over {_MOST_MEMBERS:,} members."
                raise Refusal(400, "body", cause, "Compress it in one piece.")
            try:
                piece = member.decompress(chunk, PIECE)
            except zlib.error:
                remedy = "Compress it with gzip, or leave out Content-Encoding."
                raise Refusal(400, "body", "It is not valid gzip.", remedy) from None
            chunk = member.unused_data if member.eof else member.unconsumed_tail
            yield piece
    if not member.eof:
        raise Refusal(400, "body", "The gzip stream is cut short.", "Send all of it.")


class Spool:
    """The bodies that this process holds."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        # By owner, the bytes of each body that is not small, oldest first.
        self._held: defaultdict[str, dict[Body, int]] = defaultdict(dict)

    @asynccontextmanager
    async def received(self, request: Request, limit: str) -> AsyncIterator[Body]:
        body, owner = Body(request, self._settings, limit), request.scope["owner"]
        try:
            await self._receive(request, body, owner)
            yield body
        finally:
            self._held[owner].pop(body, None)
            body.close()

    async def _receive(self, request: Request, body: Body, owner: str) -> None:
        held, stall = self._held[owner], self._settings.stall_seconds
        room, counted = None, 0
        try:
            async with asyncio.timeout(stall) as deadline:
                async for chunk in request.stream():
                    body.add(chunk)
                    if body.sent > _SMALL:
                        held[body] = body.sent
                        # The oldest always goes on, so that a crowd of them cannot all fail.
                        if next(iter(held)) is not body:
                            room = await self._room(owner) if room is None else room
                            _require_room(sum(held.values()), room)
                        if len(body.tail) >= max(PIECE // len(held), _SMALL):
                            await to_thread.run_sync(body.spool)
                    if body.sent >= counted + _PROGRESS:
                        counted = body.sent
                        deadline.reschedule(asyncio.get_running_loop().time() + stall)
        except TimeoutError:
            cause = f"Under {_PROGRESS:,} bytes of it came in {stall:g} s (SYSID_STALL_SECONDS)."
            raise Refusal(408, "body", cause, "Send it again.") from None

    async def _room(self, owner: str) -> int:
        stored = await to_thread.run_sync(accounts.usage, self._database, owner)
        return min(self._settings.max_spool_bytes, self._settings.max_owner_bytes - stored)


def _require_room(held: int, room: int) -> None:
    if held > room:
        cause = (
            "Your requests in progress hold as many bytes as they may "
            "(SYSID_MAX_SPOOL_BYTES, or what is left of SYSID_MAX_OWNER_BYTES)."
        )
        raise Refusal(429, "body", cause, "Send it again when the others have ended.")
