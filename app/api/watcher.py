"""Status lookups and long polls, gathered so that many requests cost one query."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from app.store import jobs
from app.store.database import Database
from app.store.jobs import Job

BATCH = 500
# A job that has been waited for t seconds is looked at again after t/100, within these bounds, or
# after t/10 while there is a CROWD of waiters. The lower bound grows with the first FEW, since
# looking takes the processor from the jobs that they wait for.
SOONEST, LATEST, FEW, CROWD = 0.001, 0.25, 8, 32


@dataclass(eq=False)
class _Waiter:
    job: str
    woken: asyncio.Future[None]
    since: float = field(default_factory=time.monotonic)


class Watcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Threads of its own keep status answers from queueing behind uploads and downloads.
        self._threads = ThreadPoolExecutor(2, "watcher")
        self._asked: list[tuple[str, asyncio.Future[Job | None]]] = []
        self._answering: asyncio.Task[None] | None = None
        self._waiters: set[_Waiter] = set()
        self._due: list[_Waiter] = []
        self._checking: asyncio.Task[None] | None = None
        self._closed = False

    async def get(self, job: str) -> Job | None:
        """Return a job as it is stored at some moment after this call."""
        answer = asyncio.get_running_loop().create_future()
        self._asked.append((job, answer))
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer())
        return await answer

    async def _answer(self) -> None:
        loop = asyncio.get_running_loop()
        while self._asked:
            batch, self._asked = self._asked[:BATCH], self._asked[BATCH:]
            ids = {job for job, _ in batch}
            try:
                found = await loop.run_in_executor(self._threads, jobs.many, self._database, ids)
            except Exception as error:
                for _, answer in batch:
                    if not answer.done():
                        answer.set_exception(error)
                continue
            for job, answer in batch:
                if not answer.done():
                    answer.set_result(found.get(job))

    async def wait(self, job: str, seconds: float) -> None:
        """Return when the job has ended or gone, the database fails, or `seconds` have passed."""
        if self._closed:
            return
        waiter = _Waiter(job, asyncio.get_running_loop().create_future())
        self._waiters.add(waiter)
        self._schedule(waiter)
        try:
            await asyncio.wait([waiter.woken], timeout=seconds)
        finally:
            self._waiters.remove(waiter)

    def close(self) -> None:
        """Answer every long poll now, so that the server can stop."""
        self._closed = True
        for waiter in self._waiters:
            self._wake(waiter)

    def _schedule(self, waiter: _Waiter) -> None:
        now, count = time.monotonic(), len(self._waiters)
        soonest = SOONEST * min(count, FEW)
        delay = max((now - waiter.since) / (10 if count > CROWD else 100), soonest)
        if count > 1 or delay > LATEST / 10:
            # Waiters fall due together, and so share a query.
            grid = next(step for step in (LATEST, LATEST / 10, soonest) if delay >= step)
            delay = min(delay, LATEST) - (now + min(delay, LATEST)) % grid + SOONEST
        asyncio.get_running_loop().call_later(max(delay, SOONEST), self._fall_due, waiter)

    def _fall_due(self, waiter: _Waiter) -> None:
        if waiter in self._waiters:
            self._due.append(waiter)
            if self._checking is None or self._checking.done():
                self._checking = asyncio.create_task(self._check())

    async def _check(self) -> None:
        loop = asyncio.get_running_loop()
        while self._due:
            batch, self._due = self._due[:BATCH], self._due[BATCH:]
            ids = {waiter.job for waiter in batch}
            try:
                active = await loop.run_in_executor(
                    self._threads, jobs.unfinished, self._database, ids
                )
            except Exception:
                # Each request looks its job up again, and reports what goes wrong then.
                active = set()
            for waiter in batch:
                if waiter.job in active:
                    self._schedule(waiter)
                else:
                    self._wake(waiter)

    @staticmethod
    def _wake(waiter: _Waiter) -> None:
        if not waiter.woken.done():
            waiter.woken.set_result(None)
