"""Reading a binary file in a child process.

A damaged or tightly packed file can crash its reader or fill the memory, and some readers hold the
GIL for seconds. The answer is lines of JSON, and after the last of them the columns' bytes.
"""

import dataclasses
import json
from typing import IO, Any, BinaryIO

import numpy as np
from pydantic_core import to_json

from app import children
from app.tables.finish import finish
from app.tables.record import Admit, Options, Record, unreadable
from core.data.clocks import Clock
from core.errors import SpecError
from core.schema.results import Message

CPU_SECONDS = 300
_AGAIN = "Save it again, or as CSV."


def read(kind: str, data: bytes, options: Options, admit: Admit, memory: int) -> Record:
    with children.asked(__name__, memory, [kind, options], data) as answer:
        return _receive(answer, kind, admit)


def _receive(answer: IO[bytes], kind: str, admit: Admit) -> Record:
    for line in answer:
        match json.loads(line):
            case ["admit", rows, columns]:
                admit(rows, columns)
            case ["refusal", *fault]:
                raise SpecError(*fault)
            case ["record", rows, fields]:
                columns = {name: answer.read(8 * rows) for name in fields["columns"]}
                if all(len(data) == 8 * rows for data in columns.values()):
                    fields["columns"] = {name: np.frombuffer(x) for name, x in columns.items()}
                    fields["clock"] = fields["clock"] and Clock(**fields["clock"])
                    fields["warnings"] = [Message(**warning) for warning in fields["warnings"]]
                    return Record(**fields)
    raise unreadable(f"The {kind} file is damaged, or too large once it is unpacked.", _AGAIN)


def _answer(request: Any, data: bytes, out: BinaryIO) -> None:
    kind, options = request[0], Options(**request[1])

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
        record = finish(read(kind, data, options, admit), options, admit)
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


if __name__ == "__main__":
    children.serve(_answer, CPU_SECONDS, logs=False)
