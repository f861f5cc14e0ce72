"""Reading a binary file in a process of its own.

A damaged or tightly packed file can crash its reader or fill the memory, and some readers hold the
GIL for seconds. The child writes lines of JSON, and after the last of them the columns' bytes.
"""

import contextlib
import dataclasses
import json
import os
import resource
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
from pydantic_core import to_json

from app import processes
from app.tables.finish import finish
from app.tables.record import Admit, Options, Record, unreadable
from core.errors import SpecError
from core.sampling import Clock
from core.spec.results import Message

CPU_SECONDS = 300
_AGAIN = "Save it again, or as CSV."


def read(kind: str, data: bytes, options: Options, admit: Admit, memory: int) -> Record:
    command = [*processes.command(__name__), kind, options.model_dump_json(), str(memory)]
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        with subprocess.Popen(
            command,
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=processes.environment(),
        ) as child:
            try:
                return _receive(child, kind, admit)
            finally:
                child.kill()


def _receive(child: subprocess.Popen[bytes], kind: str, admit: Admit) -> Record:
    assert child.stdout is not None
    for line in child.stdout:
        match json.loads(line):
            case ["admit", rows, columns]:
                admit(rows, columns)
            case ["refusal", *fault]:
                raise SpecError(*fault)
            case ["record", rows, fields]:
                read = child.stdout.read
                fields["columns"] = {n: np.frombuffer(read(8 * rows)) for n in fields["columns"]}
                fields["clock"] = fields["clock"] and Clock(**fields["clock"])
                fields["warnings"] = [Message(**warning) for warning in fields["warnings"]]
                if child.wait() == 0:
                    return Record(**fields)
    raise unreadable(f"The {kind} file is damaged, or too large once it is unpacked.", _AGAIN)


def _main(kind: str, query: str, memory: str) -> None:
    # What a library prints must not reach the parent.
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(*message: Any) -> None:
        out.write(to_json(message) + b"\n")
        out.flush()

    def admit(rows: int, columns: int) -> None:
        send("admit", int(rows), int(columns))

    for limit, most in ((resource.RLIMIT_DATA, int(memory)), (resource.RLIMIT_CPU, CPU_SECONDS)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))
    if kind in ("xlsx", "xls"):
        from app.tables.workbooks import read
    else:
        from app.tables.arrays import read
    options = Options.model_validate_json(query)
    try:
        record = finish(read(kind, sys.stdin.buffer.read(), options, admit), options)
    except SpecError as error:
        return send("refusal", *error.args)
    except MemoryError:
        return None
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


if __name__ == "__main__":
    _main(*sys.argv[1:])
