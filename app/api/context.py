"""What a route works with: the process's connections, and who is asking."""

import re
from asyncio import Semaphore
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, TypeVar

from anyio import to_thread
from fastapi import Depends, Query, Request, Response

from app.api.errors import not_found
from app.api.metrics import Metrics
from app.api.spool import Body, Spool
from app.api.turns import Turns
from app.api.watcher import Watcher
from app.api.work import Task, TooCostly, Work, apart
from app.queue import Queue
from app.settings import Settings
from app.store import datasets
from app.store.database import Database
from app.store.datasets import StoredTable
from app.store.jobs import Job
from app.store.schema import ACTIVE
from core.errors import SpecError
from core.wording import suggest

T = TypeVar("T")
_ID = re.compile(r"[0-9a-f]{24}")
# An owner's long downloads at a time. Each holds a part of a result, or a column, in memory.
DOWNLOADS = 8

Cursor = Annotated[
    str | None, Query(pattern=f"^{_ID.pattern}$", description="The `next` of the previous page.")
]
Limit = Annotated[int, Query(ge=1, le=1000)]


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    queue: Queue
    watcher: Watcher
    metrics: Metrics
    spool: Spool
    # Work that holds whole columns in memory is done a few requests at a time.
    uploads: Turns = field(default_factory=lambda: Turns(2))
    light_work: Turns = field(default_factory=lambda: Turns(3))
    work_apart: Turns = field(default_factory=lambda: Turns(1))
    downloads: defaultdict[str, Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: Semaphore(DOWNLOADS))
    )


class Context:
    """One owner's view of the service. What another owns is not found."""

    def __init__(self, request: Request) -> None:
        self.services: Services = request.app.state.services
        self.settings, self.database = self.services.settings, self.services.database
        self.owner: str = request.scope["owner"]
        self._releases = request.scope["releases"]
        if request.scope["query_string"]:
            _require_known_options(request)

    @property
    def work(self) -> Work:
        return Work(self.settings, self.database, self.owner)

    async def answer(self, task: Task, body: Body | None, *arguments: Any) -> Response:
        """Return `task(work, body, *arguments)`, from a thread or, if it is costly, a child."""

        def run(task: Task) -> Response:
            return task(self.work, body.read() if body else b"", *arguments)

        with suppress(TooCostly):
            return await self.services.light_work.run(self.owner, run, task)
        return await self.services.work_apart.run(self.owner, run, partial(apart, task))

    async def download(self) -> None:
        """Wait for a turn to send a long answer. It lasts until the answer has been sent."""
        await (turns := self.services.downloads[self.owner]).acquire()
        self._releases.append(turns.release)

    async def job(self, job_id: str, wait: float = 0.0) -> Job:
        """Return a row of `jobs`, having waited up to `wait` seconds for the job to end."""
        job = await self.services.watcher.get(job_id) if _ID.fullmatch(job_id) else None
        if job is None or job.owner != self.owner:
            raise not_found("job")
        if wait and job.status in ACTIVE:
            # The row, with its spec, is not held for all that time.
            del job
            await self.services.watcher.wait(job_id, wait)
            return await self.job(job_id)
        return job

    async def table(self, dataset: str) -> StoredTable:
        if _ID.fullmatch(dataset) and (table := await self.store(datasets.get, dataset)):
            return table
        raise not_found("dataset")

    async def store(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(database, owner, *arguments)` off the event loop."""
        return await to_thread.run_sync(function, self.database, self.owner, *arguments)


def _require_known_options(request: Request) -> None:
    """A misspelt option would otherwise be ignored, and the answer be to another question."""
    known: list[str] = []
    for option in request.scope["route"].dependant.query_params:
        known += getattr(option.field_info.annotation, "model_fields", [option.alias])
    for name in request.query_params:
        if name not in known:
            raise SpecError(name, "This route has no such option.", suggest(name[:200], known))


async def _context(request: Request) -> Context:
    return Context(request)


Caller = Annotated[Context, Depends(_context)]
