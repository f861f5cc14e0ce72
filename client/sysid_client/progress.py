"""Showing a job's progress on standard error."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from sysid_client import wording

Show = Callable[[Mapping[str, Any]], None]

# Where there is no terminal to redraw, as in a log, a line is written this often.
LINE_SECONDS = 5.0


@contextlib.contextmanager
def display() -> Iterator[Show]:
    console = Console(stderr=True, markup=False, highlight=False)
    if not (console.is_terminal or console.is_jupyter):
        yield _lines(console)
        return
    words = TextColumn("{task.description}", markup=False)
    columns = BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), words
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("queued", total=1)
        yield lambda job: bar.update(
            task, completed=job["progress"]["fraction"], description=wording.progress(job)
        )


def _lines(console: Console) -> Show:
    written = time.monotonic()

    def show(job: Mapping[str, Any]) -> None:
        nonlocal written
        if time.monotonic() - written >= LINE_SECONDS:
            written = time.monotonic()
            console.print(
                f"{job['progress']['fraction']:4.0%} {wording.progress(job)}", soft_wrap=True
            )

    return show
