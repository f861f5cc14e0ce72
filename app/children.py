"""Work in another process, with limits on memory and processor time.

Such a child cannot crash the API, fill its memory or hold its GIL. A request is a line of JSON and
then some bytes. A child is kept for the next request if all went well, and ends when its input
does, and so with its parent.
"""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import IO, Any, BinaryIO

import psutil
from pydantic_core import to_json

from app import processes

Child = subprocess.Popen[bytes]

# A child that holds more than this after a request is not kept, nor are more than so many.
IDLE_BYTES, MOST_IDLE = 400 * 2**20, 2
_OUT_OF_MEMORY = 12

# By module and limit on memory.
_idle: defaultdict[tuple[str, int], list[Child]] = defaultdict(list)


class Lost(Exception):
    """A child ended before its answer did: crashed or, if `at_limit`, out of memory or time."""

    at_limit = False


@contextlib.contextmanager
def asked(module: str, memory: int, request: Any, data: bytes) -> Iterator[IO[bytes]]:
    """Yield the answer of a child that runs `module`. Raise `Lost` within if it is cut short."""
    child, idle = _child(module, memory), _idle[module, memory]
    assert child.stdin is not None and child.stdout is not None
    try:
        with contextlib.suppress(BrokenPipeError):
            child.stdin.writelines([to_json([request, len(data)]), b"\n", data])
            child.stdin.flush()
        yield child.stdout
    except BaseException as error:
        if isinstance(error, Lost):
            error.at_limit = child.wait() in (_OUT_OF_MEMORY, -signal.SIGPROF)
        _end(child)
        raise
    if len(idle) >= MOST_IDLE or psutil.Process(child.pid).memory_info().rss > IDLE_BYTES:
        _end(child)
    else:
        idle.append(child)


def _child(module: str, memory: int) -> Child:
    with contextlib.suppress(IndexError):
        while (child := _idle[module, memory].pop()).poll() is not None:
            _end(child)
        return child
    return subprocess.Popen(
        [*processes.command(module), str(int(memory))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=processes.environment(),
        pipesize=2**20,
    )


def _end(child: Child) -> None:
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()


def serve(answer: Callable[[Any, bytes, BinaryIO], None], seconds: float, logs: bool) -> None:
    """Be a child: `answer` each request within so many `seconds` of processor time."""
    # What a library prints must not reach the parent.
    out, nowhere = os.fdopen(os.dup(1), "wb"), os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1,) if logs else (1, 2):
        os.dup2(nowhere, descriptor)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
    try:
        for request, size in map(json.loads, sys.stdin.buffer):
            signal.setitimer(signal.ITIMER_PROF, seconds)
            answer(request, sys.stdin.buffer.read(size), out)
            out.flush()
    except MemoryError:
        os._exit(_OUT_OF_MEMORY)
    except BrokenPipeError:
        os._exit(0)
