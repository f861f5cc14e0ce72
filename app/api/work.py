"""Answering a request whose cost shows only as it is worked on: vetting a job, or drawing a report.

It begins in a thread of the API. Before each step that could be costly it says how large the step
is, and if that is over what a thread may do, it begins again in a child process that has limits.
So it must store nothing before its last such step.
"""

import functools
import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastapi import Response
from pydantic import SecretStr

from app import children, logs
from app.api import errors
from app.settings import GIB, Settings
from app.store.database import Database
from app.store.migrate import of_this_format
from core.errors import SpecError

CPU_SECONDS = 60
# Beside `max_memory_bytes`, for the libraries.
_SPARE_BYTES = GIB


class TooCostly(Exception):
    """The work is not for a thread of the API."""


@dataclass(frozen=True)
class Work:
    """One owner's request, in the API or `apart` from it."""

    settings: Settings
    database: Database
    owner: str
    apart: bool = False

    def weigh(self, size: float, light: float) -> None:
        """Go on only if a `size` is at most what is `light` enough for the API, or if apart."""
        if size > light and not self.apart:
            raise TooCostly


# A function at the top of a module. It is given the `Work`, a body, and arguments that suit JSON.
Task = Callable[..., Response]


def apart(task: Task, work: Work, body: bytes, *arguments: Any) -> Response:
    """Return the task's answer, or its refusal, from a child."""
    settings = {
        name: value.get_secret_value() if isinstance(value, SecretStr) else value
        for name, value in work.settings
    }
    request = task.__module__, task.__name__, settings, work.owner, logs.about.get(), arguments
    memory = work.settings.max_memory_bytes + _SPARE_BYTES
    try:
        with children.asked(__name__, memory, request, body) as answer:
            if not (line := answer.readline()).endswith(b"\n"):
                raise children.Lost
            status, headers, size = json.loads(line)
            if len(content := answer.read(size)) < size:
                raise children.Lost
    except children.Lost as lost:
        if not lost.at_limit:
            raise
        raise SpecError(
            "model",
            f"Checking or showing the job takes over {CPU_SECONDS} s, or more memory than the job "
            "may have (SYSID_MAX_MEMORY_BYTES).",
            "Use a smaller model, or fewer channels or experiments.",
        ) from None
    return Response(content, status, headers)


@functools.lru_cache(1)
def _opened(settings: Settings) -> Database:
    logs.configure(settings)
    return of_this_format(Database.of(settings))


def _answer(request: Any, body: bytes, out: BinaryIO) -> None:
    module, name, fields, owner, about, arguments = request
    logs.about.set(about)
    settings, task = Settings(**fields), getattr(importlib.import_module(module), name)
    try:
        response = task(Work(settings, _opened(settings), owner, apart=True), body, *arguments)
    except MemoryError:
        raise
    except Exception as error:
        response = errors.respond(error)
    head = [response.status_code, dict(response.headers), len(response.body)]
    out.writelines([json.dumps(head).encode(), b"\n", response.body])


if __name__ == "__main__":
    children.serve(_answer, CPU_SECONDS, logs=True)
