"""Reading a binary file in another process, which is kept for the next file if all went well.

A damaged or tightly packed file can crash its reader or fill the memory, and some readers hold the
GIL for seconds. A request is a line of JSON and then the file. The answer is lines of JSON, and
after the last of them the columns' bytes.
"""

import contextlib
import dataclasses
import json
import os
import resource
import signal
import subprocess
import sys
from collections import defaultdict
from typing import Any, BinaryIO

import numpy as np
import psutil
from pydantic_core import to_json

from app import processes
from app.tables.finish import finish
from app.tables.record import Admit, Options, Record, unreadable
from core.data.clocks import Clock
from core.errors import SpecError
from core.schema.results import Message

Reader = subprocess.Popen[bytes]

CPU_SECONDS = 300
# A reader that holds more than this after a file is not kept.
IDLE_BYTES = 400 * 2**20
_AGAIN = "Save it again, or as CSV."

# By their limit on memory. Each ends when its input does, and so with this process.
_idle: defaultdict[int, list[Reader]] = defaultdict(list)


def read(kind: str, data: bytes, options: Options, admit: Admit, memory: int) -> Record:
    child = _reader(memory)
    assert child.stdin is not None
    try:
        with contextlib.suppress(BrokenPipeError):
            child.stdin.writelines([to_json([kind, options, len(data)]), b"\n", data])
            child.stdin.flush()
        record = _receive(child, kind, admit)
    except BaseException:
        _end(child)
        raise
    if psutil.Process(child.pid).memory_info().rss > IDLE_BYTES:
        _end(child)
    else:
        _idle[memory].append(child)
    return record


def _reader(memory: int) -> Reader:
    with contextlib.suppress(IndexError):
        while (child := _idle[memory].pop()).poll() is not None:
            _end(child)
        return child
    return subprocess.Popen(
        [*processes.command(__name__), str(int(memory))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=processes.environment(),
        pipesize=2**20,
    )


def _end(child: Reader) -> None:
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()


def _receive(child: Reader, kind: str, admit: Admit) -> Record:
    assert child.stdout is not None
    for line in child.stdout:
        match json.loads(line):
            case ["admit", rows, columns]:
                admit(rows, columns)
            case ["refusal", *fault]:
                raise SpecError(*fault)
            case ["record", rows, fields]:
                columns = {name: child.stdout.read(8 * rows) for name in fields["columns"]}
                if all(len(data) == 8 * rows for data in columns.values()):
                    fields["columns"] = {name: np.frombuffer(x) for name, x in columns.items()}
                    fields["clock"] = fields["clock"] and Clock(**fields["clock"])
                    fields["warnings"] = [Message(**warning) for warning in fields["warnings"]]
                    return Record(**fields)
    raise unreadable(f"The {kind} file is damaged, or too large once it is unpacked.", _AGAIN)


def _answer(kind: str, options: Options, size: int, out: BinaryIO) -> None:
    def send(*message: Any) -> None:
        out.write(to_json(message) + b"\n")
        out.flush()

    def admit(rows: int, columns: int) -> None:
        send("admit", int(rows), int(columns))

    if kind in ("xlsx", "xls"):
        from app.tables.workbooks import read
    else:
        from app.tables.arrays import read
    try:
        record = finish(read(kind, sys.stdin.buffer.read(size), options, admit), options, admit)
    except SpecError as error:
        return send("refusal", *error.args)
    except MemoryError:
        raise
    except Exception as error:
        # Each library has its own exceptions for a file that is not what it claims to be.
        cause = str(error)[:200].encode(errors="replace").decode().rstrip(".")
        return send("refusal", "body", f"The {kind} file cannot be read: {cause}.", _AGAIN)
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    rows = len(next(iter(record.columns.values())))
    send("record", rows, fields | {"columns": list(record.columns)})
    for values in record.columns.values():
        out.write(np.ascontiguousarray(values, float).data)
    return out.flush()


def _main(memory: int) -> None:
    # What a library prints must not reach the parent.
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    for kind, options, size in map(json.loads, sys.stdin.buffer):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        _answer(kind, Options(**options), size, out)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
