"""The spare slot, which works only when `worker.relief` calls it.

This process loads the numerical code once, opens no connection and starts no thread. The slot is
a fork of it, so one that is killed is replaced at once. A byte on standard input is a call, and
the end of that input ends both. Each new slot's process ID goes to standard output.
"""

import os
import signal
import threading
import time

from app import logs
from app.settings import Settings
from worker import memory
from worker.relief import IDENTITY

_CALLS, _ANNOUNCEMENTS = 0, 1
_DISMISSED = 0
_RESTART_SECONDS = 0.05


def main() -> None:
    # These are sent to a whole process group, and it is for the worker to act on them.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    from worker.slot import Slot, warm_up

    logs.configure(settings := Settings())
    warm_up(settings)
    while child := os.fork():
        try:
            os.write(_ANNOUNCEMENTS, b"%d\n" % child)
        except BrokenPipeError:
            return
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == _DISMISSED:
            return
        time.sleep(_RESTART_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), _ANNOUNCEMENTS)
    slot, called = Slot(settings, os.environ[IDENTITY], spare=True), threading.Event()
    signal.signal(signal.SIGUSR2, slot.stop)
    threading.Thread(target=_listen, args=[called], daemon=True).start()
    while called.wait():
        called.clear()
        slot.work(seconds=settings.slice_seconds)
        if memory.idle_kib() > memory.IDLE_KIB:
            os._exit(os.EX_TEMPFAIL)


def _listen(called: threading.Event) -> None:
    while os.read(_CALLS, 4096):
        called.set()
    os._exit(_DISMISSED)


if __name__ == "__main__":
    main()
