"""Keeping one owner's long steps from holding up another's jobs.

A slot gives way only between steps, and no method can promise that its steps are short. So a
worker has one spare slot, which it calls when an owner who holds no slot is kept waiting.
"""

import logging
import os
import subprocess
import threading
import time
from contextlib import suppress

from app import processes
from app.store.runs import Claim, Unserved

IDENTITY = "SYSID_WORKER_ID"
# A slot that is in short steps gives way to an urgent run well within this time.
URGENT_WAIT = 0.2
# The spare keeps a run for at least this long, whoever else waits.
SPARE_STEP = 0.7

log = logging.getLogger(__name__)


class Wait:
    """For how long the same job has been first in line for the spare."""

    def __init__(self, slice_seconds: float) -> None:
        self._slice_seconds = slice_seconds
        self._job: str | None = None
        self._since = 0.0
        self._claims: set[Claim] = set()

    def overdue(
        self, first: Unserved | None, slots: set[Claim], spare_busy: bool, now: float
    ) -> bool:
        """Take note of who is `first` and of what the usual `slots` hold, and say whether they
        should have given way by now. A run that is not urgent waits while they take turns."""
        turned, self._claims = bool(slots - self._claims), slots
        if first is None:
            # The job that the spare holds keeps its place, unless the slots are free again.
            self._job = self._job if spare_busy and not turned else None
            return False
        if first.job != self._job or (turned and not first.urgent):
            self._job, self._since = first.job, now
        return now - self._since > URGENT_WAIT + (0 if first.urgent else self._slice_seconds)


class Spare:
    """The worker's end of `worker.spare`. `pid` is that of the slot, once there is one."""

    def __init__(self) -> None:
        self.pid: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._changing = threading.Lock()
        self._dismissed = False

    @property
    def parent(self) -> int | None:
        return self._process.pid if self._process else None

    def keep_alive(self) -> None:
        """Run it until it is dismissed."""
        command, pipe = processes.command("worker.spare"), subprocess.PIPE
        while True:
            with self._changing:
                if self._dismissed:
                    return
                process = self._process = subprocess.Popen(
                    command, bufsize=0, stdin=pipe, stdout=pipe, env=processes.environment()
                )
            assert process.stdin and process.stdout
            os.set_blocking(process.stdin.fileno(), False)
            with process:
                for line in process.stdout:
                    self.pid = int(line)
                    log.debug("the spare slot is ready", extra={"slot": self.pid})
                self.pid = None
            time.sleep(1.0)
            if not self._dismissed:
                log.warning("restarting the spare slot", extra={"exit_code": process.returncode})

    def call(self) -> None:
        if self.pid and self._process and self._process.stdin:
            # ValueError: the pipe has just been closed.
            with suppress(OSError, ValueError):
                self._process.stdin.write(b".")

    def dismiss(self) -> None:
        """End it, whatever it is doing. The slot follows when its calls end."""
        with self._changing:
            self._dismissed = True
            if self._process and self._process.stdin:
                self._process.kill()
                self._process.stdin.close()
