"""A slot: a process that claims a run, advances it for a slice and commits, over and over."""

import functools
import gc
import logging
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from app import logs
from app.queue import Queue
from app.settings import Settings
from app.store import discards, runs, workers
from app.store.database import Database, Full, Unavailable
from app.store.draws import StoredDraws
from app.store.jobs import Job
from app.store.migrate import of_this_format
from app.store.runs import Claim
from app.store.schema import LEAD
from app.store.source import StoredSource
from core.errors import JobError
from core.jobs.run import Run
from core.jobs.timing import stopwatch
from core.schema.job import JobSpec
from worker import warmup

# How often a slice looks for a cancel or for urgent work.
PROBE_SECONDS = 0.05
# A slice lasts at least this many times as long as it takes to load and to commit.
WORK_PER_OVERHEAD = 25
LONGEST_SLICE = 30.0
RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Paused:
    """A run in memory, which equals its checkpoint if the next claim is `successor`."""

    successor: Claim
    spec: str
    run: Run


class Slot:
    def __init__(self, settings: Settings, worker: str, spare: bool = False) -> None:
        self._settings, self._worker, self._spare = settings, worker, spare
        self._database, self._queue = of_this_format(Database.of(settings)), Queue(settings)
        self._paused: _Paused | None = None
        self._overhead = 0.0
        self._signals: set[int] = set()

    def stop(self, number: int, _: object) -> None:
        """Handle SIGUSR2, by which the worker retires this slot, or SIGTERM, which ends a task."""
        self._signals.add(number)

    def work(self, seconds: float = math.inf) -> None:
        """Run slices until none is ready, or `seconds` have passed. On return, the database has
        this slot holding nothing."""
        end = time.monotonic() + seconds
        # A service manager sends SIGTERM to every process, and the slice should survive that.
        handler = signal.signal(signal.SIGTERM, self.stop)
        try:
            while not self._signals and self._turn() and time.monotonic() < end:
                pass
        finally:
            self._paused = None
            signal.signal(signal.SIGTERM, handler)
            self._signals.discard(signal.SIGTERM)

    def _turn(self) -> bool:
        try:
            claimed = runs.claim(self._database, self._worker, os.getpid(), self._spare)
            if claimed:
                self._attempt(*claimed)
            return claimed is not None
        except Unavailable as error:
            # A claim may have been committed although no answer came.
            self._paused = None
            self._wait_out(error)
            with suppress(Unavailable):
                self._persist(self._release)
            return True

    def _attempt(self, claim: Claim, job: Job) -> None:
        token = logs.about.set({"job_id": job.id, "request_id": job.request_id})
        try:
            self._advance(claim, job)
        except Unavailable:
            raise
        except Exception as error:
            failure = _failure(error)
            self._persist(lambda: runs.fail(self._database, claim, failure))
        finally:
            logs.about.reset(token)

    def _advance(self, claim: Claim, job: Job) -> None:
        began = time.monotonic()
        with stopwatch() as spent:
            run = self._resume(claim, job) or self._load(claim, job)
            loaded = time.monotonic()
            piece = run.advance(self._pause(claim, job))
        advanced = time.monotonic()
        # The method's own measure, so that neither a busy machine nor a fresh slot counts.
        seconds = spent.working
        # A method that is given the limit as its `max_seconds` must have time to end by itself.
        allowance = 1.25 * self._settings.max_seconds + LONGEST_SLICE
        room = self._settings.max_owner_bytes
        if not self._persist(
            lambda: runs.commit(self._database, claim, piece, seconds, allowance, room),
            # A disk with room for small writes only must not look like a step that never ends.
            patience=self._settings.max_step_seconds / 10,
        ):
            return
        if piece.status == "paused":
            self._paused = _Paused(replace(claim, attempt=claim.attempt + 1), job.spec, run)
            self._overhead = loaded - began + time.monotonic() - advanced
        elif piece.status == "waiting":
            self._queue.wake(len(piece.branches) - 1)
        elif piece.result is not None:
            log.info("job succeeded", extra={"seconds": round(job.seconds + seconds, 3)})

    def _resume(self, claim: Claim, job: Job) -> Run | None:
        """Return the run that this slot paused last, if nobody has touched it since."""
        paused, self._paused = self._paused, None
        return (
            paused.run if paused and (paused.successor, paused.spec) == (claim, job.spec) else None
        )

    def _load(self, claim: Claim, job: Job) -> Run:
        checkpoint, branches = runs.checkpoints(self._database, claim)
        lead = claim.branch == LEAD
        names = job.draw_names if lead else None
        return Run(
            JobSpec.model_validate_json(job.spec),
            StoredSource(self._database, job.owner),
            checkpoint,
            branch=None if lead else claim.branch,
            branches=branches,
            draws=StoredDraws(self._database, job.id, names) if names else None,
        )

    def _pause(self, claim: Claim, job: Job) -> Callable[[], bool]:
        """Return the test of whether a slice that begins now should end."""
        began, usual = time.monotonic(), self._settings.slice_seconds
        end = began + usual * min(max(WORK_PER_OVERHEAD * self._overhead, 1.0), LONGEST_SLICE)
        # An urgent job is not cut short at once for the next urgent job.
        next_probe = began + max(PROBE_SECONDS, (runs.URGENT_SECONDS - job.seconds) / 2)

        def pause() -> bool:
            nonlocal next_probe
            now = time.monotonic()
            if self._signals or now > end:
                return True
            if now < next_probe:
                return False
            next_probe = now + PROBE_SECONDS
            try:
                held, urgent = runs.probe(self._database, claim)
            except Unavailable:
                return True
            return urgent or not held

        return pause

    def _release(self) -> None:
        for holding in workers.holdings(self._database):
            if (holding.claim.worker, holding.claim.pid) == (self._worker, os.getpid()):
                runs.release(self._database, holding.claim)

    def _persist(self, write: Callable[[], bool | None], patience: float = math.inf) -> bool | None:
        """Repeat a guarded write until the database takes it, or this slot must stop."""
        deadline = time.monotonic() + patience
        while True:
            try:
                return write()
            except Unavailable as error:
                if self._signals or time.monotonic() > deadline:
                    raise
                self._wait_out(error)

    def _wait_out(self, error: Unavailable) -> None:
        time.sleep(RETRY_SECONDS)
        if isinstance(error, Full):
            with suppress(Unavailable):
                workers.report_full(self._database, self._worker)
                # Trying again would take the room that a deletion needs to finish.
                while discards.pending(self._database) and not self._signals:
                    time.sleep(RETRY_SECONDS)
                    workers.report_full(self._database, self._worker)


def _failure(error: Exception) -> JobError:
    if isinstance(error, JobError):
        log.info("job failed", extra={"cause": str(error)})
        return error
    log.error("job failed", exc_info=error)
    if isinstance(error, MemoryError):
        return JobError("method", "The worker ran out of memory.", "Try a smaller job.")
    return JobError(
        "method",
        f"The job met a fault in sysid ({type(error).__name__}).",
        "Report it with the service's log, which has the details under this job's ID.",
    )


def warm_up(settings: Settings) -> None:
    """Load compiled code, so that a slot's first job is quick."""
    if settings.preload:
        warmup.preload()
    # Numba leaves so many objects that each full collection would stall a job for 50 ms.
    gc.freeze()


@functools.cache
def this_slot(worker: str) -> Slot:
    slot = Slot(settings := Settings(), worker)
    signal.signal(signal.SIGUSR2, slot.stop)
    warm_up(settings)
    return slot
