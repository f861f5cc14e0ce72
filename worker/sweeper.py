"""The thread in a worker's main process that keeps its lease and recovers from faults.

It watches the slots from outside, so a step that holds the GIL for minutes keeps its lease, and a
slot that dies loses its run at once.
"""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from app.queue import BACKLOG, Queue
from app.settings import Settings
from app.store import discards, retention, runs, workers
from app.store.database import Database, Unavailable
from app.store.workers import Holding
from core.errors import JobError
from worker.relief import SPARE_STEP, Spare, Wait

PERIOD = 0.25
# How long a slot may go on with a step whose job has ended, or whose worker is stopping.
REVOKED_SECONDS, DRAIN_SECONDS = 1.0, 8.0
# What a slot holds beside a job's arrays: the interpreter, the compiler and kernels.
SLOT_BYTES = 2**30
# Three dead slots fail a job. The loss of a whole worker is less likely to be the job's fault.
SLOT_DIED, WORKER_LOST, DISPLACED = runs.STRIKES // 3, 1, 1

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(
        self, settings: Settings, database: Database, worker: str, pids: Callable[[], list[int]]
    ) -> None:
        self._settings, self._database, self._worker, self._pool = settings, database, worker, pids
        self._spare, self._wait = Spare(), Wait(settings.slice_seconds)
        self._queue = Queue(settings)
        self._reaches_broker = True
        # The pool's processes when a slot last started, and when one of them was last seen.
        self._proven: set[int] = set()
        self._sound = -math.inf
        self._renewed = (-1, 0.0)
        self._connected: float | None = None
        self._deadline: float | None = None
        self._frozen: dict[int, float] = {}
        self._seen: dict[Holding, float] = {}
        self._leasing = threading.Lock()
        self._finished = False

    def start(self) -> None:
        # After a crash and a restart, there is no need to wait for the old lease to run out.
        with suppress(Unavailable):
            for worker, pid, _ in workers.on_this_host(self._database):
                if pid == os.getpid() or not psutil.pid_exists(pid):
                    workers.renew(self._database, worker, 0, 0.0)
        # Each can be held up by something that another would cure, so each has a thread.
        duties = [self._guard, self._sweep, self._wake, self._clear]
        duties += [self._keep_spare] if self._settings.spare_slot else []
        for duty in duties + ([self._purge] if self._settings.retention_days else []):
            threading.Thread(target=self._repeat, args=[duty], daemon=True).start()

    def offer_slots(self) -> None:
        """Take note that a slot has started."""
        self._proven, self._sound = set(self._pool()), time.monotonic()

    def drain(self) -> None:
        """Have the slots commit what they have and take no more."""
        self._deadline = self._deadline or time.monotonic() + DRAIN_SECONDS
        self._signal(self._pids(), signal.SIGUSR2)

    def finish(self) -> None:
        """Hand back whatever the slots, which have gone, still hold, and give up the lease."""
        # The spare is not of the pool, which has waited only for its own.
        while self._in_spare() and not self._finished and self._deadline is not None:
            time.sleep(PERIOD / 5)
        with self._leasing, suppress(Unavailable):
            self._finished = True
            self._spare.dismiss()
            for holding in workers.holdings(self._database):
                if holding.claim.worker == self._worker:
                    runs.release(self._database, holding.claim)
            workers.renew(self._database, self._worker, 0, 0.0)

    def _repeat(self, duty: Callable[[], None]) -> None:
        failing = False
        while not self._finished:
            try:
                duty()
                failing = False
            except Unavailable as error:
                if not failing:
                    log.warning("the database is unavailable", extra={"cause": str(error)})
                failing = True
                if duty == self._sweep:
                    self._connected, self._seen = None, {}
            except Exception:
                log.exception("the sweeper failed")
            # Until it offers slots, a worker that starts is being waited for.
            awaited = self._renewed[0] <= 0 and self._reaches_broker and not failing
            time.sleep(PERIOD / 5 if awaited else PERIOD)

    def _guard(self) -> None:
        """Kill slots that are frozen, and so may hold a lock, or that outstay a shutdown."""
        now, pids = time.monotonic(), self._pids()
        stopped = (pid for pid in pids if self._status(pid) == psutil.STATUS_STOPPED)
        self._frozen = {pid: self._frozen.get(pid, now) for pid in stopped}
        for pid, since in self._frozen.items():
            if now - since > self._settings.lease_seconds:
                log.warning("killing a frozen slot", extra={"slot": pid})
                self._signal([pid], signal.SIGKILL)
        if self._deadline is not None and now > self._deadline:
            self._deadline = math.inf
            threading.Timer(2.0, os._exit, [0]).start()
            with self._leasing:
                self._finished = True
                self._signal(pids, signal.SIGKILL)
            self.finish()

    def _sweep(self) -> None:
        with self._leasing:
            if self._finished:
                return
            now, lease = time.monotonic(), self._settings.lease_seconds
            # Ages are by this process's clock, which stands still while a laptop sleeps.
            self._seen = {h: self._seen.get(h, now) for h in workers.holdings(self._database)}
            slots, lapsed = self._offer(now), not all(holding.leased for holding in self._seen)
            if lapsed or self._renewed[0] != slots or now - self._renewed[1] > lease / 5:
                # What ended this lease, an outage or a step of the clock, may have ended all.
                if not workers.renew(self._database, self._worker, slots, lease):
                    self._connected = now
                self._renewed = slots, now
            self._connected = self._connected or now
            for holding, since in self._seen.items():
                if holding.claim.worker == self._worker:
                    self._supervise(holding, now - since)
                # The others then need a moment to renew theirs.
                elif not holding.leased and now - self._connected > lease / 5 + PERIOD:
                    self._recover(holding, "a worker lost its lease", WORKER_LOST)
            if self._spare.pid and self._deadline is None:
                self._relieve(now)

    def _offer(self, now: float) -> int:
        """Return the number of slots to offer: none if they cannot start, or cannot be woken."""
        if self._deadline is not None or not self._reaches_broker:
            return 0
        if self._proven.intersection(self._pool()):
            self._sound = now
        return self._settings.workers if now - self._sound < self._settings.lease_seconds else 0

    def _keep_spare(self) -> None:
        # It would slow the start of the others.
        if self._proven:
            self._spare.keep_alive()

    def _in_spare(self) -> Holding | None:
        spare = self._worker, self._spare.pid
        return next((h for h in self._seen if (h.claim.worker, h.claim.pid) == spare), None)

    def _relieve(self, now: float) -> None:
        """Call the spare slot for an owner who is kept waiting; if need be, take it from a run."""
        held, first = self._in_spare(), runs.unserved(self._database)
        slots = {h.claim for h in self._seen if h.claim.worker == self._worker and h != held}
        if not self._wait.overdue(first, slots, held is not None, now):
            return
        if held is None:
            self._spare.call()
            return
        outstays = first and first.urgent and now - self._seen.get(held, now) > SPARE_STEP
        if outstays and runs.release(self._database, held.claim, DISPLACED):
            log.info("a long step gives up the spare slot", extra={"job_id": held.claim.job})
            self._signal([held.claim.pid], signal.SIGKILL)
            self._spare.call()

    def _supervise(self, holding: Holding, seconds: float) -> None:
        pid = holding.claim.pid
        if self._status(pid) in (None, psutil.STATUS_ZOMBIE):
            self._recover(holding, "a slot died", 0 if self._deadline else SLOT_DIED)
        elif holding.revoked:
            if seconds > REVOKED_SECONDS:
                self._signal([pid], signal.SIGKILL)
        elif error := self._excess(holding, seconds):
            log.warning("job failed", extra={"job_id": holding.claim.job, "cause": error.cause})
            runs.fail(self._database, holding.claim, error)
            self._signal([pid], signal.SIGKILL)

    def _excess(self, holding: Holding, seconds: float) -> JobError | None:
        remedy = "Use fewer rows, particles or states, or have the limit raised."
        if seconds > (most := self._settings.max_step_seconds):
            cause = f"One step took more than {most:g} s (SYSID_MAX_STEP_SECONDS)."
            return JobError("method", cause, remedy)
        limit = self._settings.max_memory_bytes
        with suppress(psutil.Error):
            if psutil.Process(holding.claim.pid).memory_info().rss > limit + SLOT_BYTES:
                cause = f"The job used over {limit.human_readable()} (SYSID_MAX_MEMORY_BYTES)."
                return JobError("method", cause, remedy)
        return None

    def _recover(self, holding: Holding, event: str, strikes: int) -> None:
        if not holding.revoked:
            log.warning(event, extra={"job_id": holding.claim.job, "run": holding.claim.branch})
        runs.release(self._database, holding.claim, strikes)

    def _wake(self) -> None:
        ready = workers.ready(self._database, BACKLOG)
        waiting = self._queue.length()
        self._reaches_broker = waiting is not None
        if waiting is not None:
            self._queue.wake(ready - waiting)

    def _clear(self) -> None:
        """Finish the deletions that their requests have not."""
        if discards.pending(self._database):
            # Two at it would leave other writers no gap.
            time.sleep(discards.REQUEST_SECONDS)
            discards.finish(self._database)
        else:
            time.sleep(1.0)

    def _purge(self) -> None:
        days = self._settings.retention_days
        assert days is not None
        if count := retention.purge(self._database, days):
            log.info("deleted old jobs and datasets", extra={"count": count})
        else:
            time.sleep(min(600.0, days * 86_400 / 10))

    def _pids(self) -> list[int]:
        return [pid for pid in (*self._pool(), self._spare.pid) if pid]

    def _status(self, pid: int) -> str | None:
        """Return the status of one of this worker's slots, or None if it is none."""
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.ppid() in (os.getpid(), self._spare.parent):
                return str(process.status())
        return None

    def _signal(self, pids: list[int], number: int) -> None:
        for pid in pids:
            if self._status(pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
