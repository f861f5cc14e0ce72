"""Faults that must happen inside the service's processes. Python loads this from PYTHONPATH.

A job labelled `sabotage` kills, stalls or bloats the slot that claims it. While the file
`lose-answers` exists in the working directory, every third write commits and then raises.
While `slots-crash` does, no slot can start.
"""

import contextlib
import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

from app.store import database, runs

if Path("slots-crash").exists() and any("spawn_main" in word for word in sys.orig_argv):
    os._exit(1)

_checkpoints, _write, _writes = runs.checkpoints, database.Database.write, itertools.count()


def checkpoints(store, claim):
    spec = json.loads(runs.jobs.many(store, [claim.job])[claim.job].spec)
    match spec.get("labels", {}).get("sabotage"):
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "stall":
            time.sleep(600)
        case "bloat":
            _ballast = b"x" * (3 * 2**29)
            time.sleep(600)
        case "raise":
            raise ZeroDivisionError("a detail for the log alone")
    return _checkpoints(store, claim)


@contextlib.contextmanager
def write(self, durable=True):
    with _write(self, durable) as connection:
        yield connection
    broker = self.engine.url.database.endswith("broker.sqlite")
    if not broker and Path("lose-answers").exists() and next(_writes) % 3 == 0:
        raise database.Unavailable("timed out")


runs.checkpoints, database.Database.write = checkpoints, write
