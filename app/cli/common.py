"""What the client commands share. Nothing heavy is imported until one of them runs."""

import contextlib
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from app.processes import StartError

if TYPE_CHECKING:
    from rich.console import Console
    from sysid_client import Client, Job, Result

Url = Annotated[
    str | None,
    typer.Option(envvar="SYSID_URL", help="The service's address.", show_default=False),
]
Key = Annotated[
    str | None,
    typer.Option(envvar="SYSID_API_KEY", help="Its API key, if it has keys.", show_default=False),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the service's JSON, and nothing else.")]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="An ID, or `last` for the newest job.")]

# In UTF-8: DEL, the C1 controls, and Unicode's line separators and overrides of direction.
_CONTROLS = rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]"


class Exit(IntEnum):
    FAILED = 1
    REFUSED = 2
    UNAVAILABLE = 3
    UNUSABLE = 4
    NOT_ENDED = 5
    INTERRUPTED = 130


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    # A pipe has no width, and folding a table to 80 columns would break its rows.
    width = None if Console(stderr=stderr).is_terminal else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def tell(words: str, style: str = "") -> None:
    """Write to standard error, which leaves standard output to the answer."""
    from sysid_client.text import safe

    console(stderr=True).print(safe(words, style), soft_wrap=True)


def print_json(value: Any) -> None:
    import orjson

    text = orjson.dumps(value)
    # JSON need not escape these, but a terminal obeys them, or turns the text around.
    typer.echo(re.sub(_CONTROLS, lambda found: b"\\u%04x" % ord(found[0].decode()), text))


def stop(code: Exit, words: str) -> NoReturn:
    for line in f"sysid: {words}".split("\n"):
        tell(line, "red")
    raise typer.Exit(code)


@contextlib.contextmanager
def reported(as_json: bool = False) -> Iterator[None]:
    """Turn what can go wrong into a message and an exit code."""
    from sysid_client import JobFailed, ServiceError, Unreachable

    try:
        yield
    except ServiceError as error:
        if as_json:
            print_json(error.problem)
        away = error.status in (401, 403, 429) or error.status >= 500 or error.field == "url"
        code = Exit.UNAVAILABLE if away else Exit.REFUSED
        stop(Exit.FAILED if isinstance(error, JobFailed) else code, f"{error}{_hint(error.field)}")
    except BrokenPipeError:
        raise
    except (Unreachable, StartError, OSError, ValueError) as error:
        if as_json:
            print_json({"detail": str(error)})
        away = isinstance(error, Unreachable | StartError)
        stop(Exit.UNAVAILABLE if away else Exit.REFUSED, str(error))


def _hint(field: str) -> str:
    reading = "Give such an option as --read NAME=VALUE."
    hints = {
        **dict.fromkeys(("body", "day_first", "time", "tags", "variables"), reading),
        "sample_time": f"Here that is --sample-time. {reading}",
        "data.resample": "Here those are --resample, --rows and --read time=none.",
        "Authorization": "Give it as --key, or in SYSID_API_KEY.",
    }
    return f"\n{hints[field]}" if field in hints else ""


@contextlib.contextmanager
def connected(url: str | None, key: str | None, as_json: bool = False) -> Iterator["Client"]:
    from sysid_client import Client

    with reported(as_json), Client(url, key) as client:
        yield client


def found(client: "Client", job: str) -> "Job":
    if job != "last":
        return client.job(job)
    if (newest := next(client.jobs(), None)) is None:
        raise ValueError("The service has no jobs.")
    return newest


def followed(job: "Job", lasting: bool = True) -> "Job":
    """Wait with live progress. Ctrl-C leaves the job running, and says how to go on."""
    try:
        return job.wait()
    except KeyboardInterrupt:
        how = f"The job goes on: `sysid result {job.id}` waits for it, and `sysid cancel` stops it."
        stop(Exit.INTERRUPTED, how if lasting else "Interrupted.")


def print_result(result: "Result", as_json: bool) -> None:
    from sysid_client import text

    if as_json:
        print_json(result.raw)
    else:
        text.show(console(), result.raw, result.job.raw["spec"]["method"])


def exit_for(result: "Result") -> NoReturn:
    # A service of an earlier release gives no verdict.
    unusable = result.verdict.level == "unusable" if result.verdict else result.converged is False
    raise typer.Exit(Exit.UNUSABLE if unusable else 0)


def pairs(items: list[str] | None, option: str) -> list[tuple[str, str]]:
    for item in items or ():
        if "=" not in item:
            raise ValueError(f"{option} {item}: write it as NAME=VALUE.")
    return [(name, value) for name, _, value in (item.partition("=") for item in items or ())]
