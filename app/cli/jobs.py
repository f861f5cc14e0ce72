"""The commands that look at the jobs of a running service."""

import itertools
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli import common
from app.cli.common import AsJson, Exit, JobId, Key, Url, connected, found

if TYPE_CHECKING:
    from sysid_client import Job

commands = typer.Typer()

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


def _print_jobs(shown: list["Job"]) -> None:
    from sysid_client import text, wording

    def row(job: "Job") -> list[str]:
        spec, began = job.raw["spec"], datetime.fromisoformat(job.raw["created_at"]).astimezone()
        state: str = job.status
        if job.status == "running":
            state = f"{job.raw['progress']['fraction']:.0%} {wording.progress(job.raw)}"
        elif job.status == "succeeded" and job.verdict:
            state += f", {job.verdict.level}"
        labels = [f"{name}={value}" for name, value in spec.get("labels", {}).items()]
        what = text.lines([wording.title(spec["model"], spec["method"]), *labels])
        return [job.id, f"{began:%m-%d %H:%M}", state, what]

    table = wording.Table(["job", "submitted", "status", "what"], [row(job) for job in shown])
    grid = text.drawn(table, most=None, left=4)
    grid.columns[0].no_wrap = True
    common.console().print(grid)


@commands.command()
def jobs(
    status: Annotated[Status | None, typer.Option(help="Only these.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with connected(url, key, as_json) as client:
        every = client.jobs(status, dict(common.pairs(label, "--label")))
        shown = list(itertools.islice(every, limit))
    if as_json:
        common.print_json({"items": [job.raw for job in shown]})
    elif shown:
        _print_jobs(shown)
    else:
        common.tell("There are no such jobs.")


@commands.command()
def status(
    job: JobId,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until it ends.")] = False,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Show how far a job has come."""
    from sysid_client.wording import printable

    with connected(url, key, as_json) as client:
        seen = found(client, job)
        if wait:
            common.followed(seen)
    common.print_json(seen.raw) if as_json else _print_jobs([seen])
    if error := seen.raw["error"]:
        common.stop(Exit.FAILED, printable("{field}: {cause} {remedy}".format_map(error)))
    if seen.status == "cancelled":
        raise typer.Exit(Exit.FAILED)
    raise typer.Exit(Exit.UNUSABLE if seen.verdict and seen.verdict.level == "unusable" else 0)


@commands.command()
def result(
    job: JobId,
    wait: Annotated[bool, typer.Option(help="Wait for it to end.")] = True,
    mat: Annotated[Path | None, typer.Option(help="Also save the fit for MATLAB.")] = None,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Print a job's result."""
    with connected(url, key, as_json) as client:
        seen = found(client, job)
        if not (wait or seen.ended):
            if as_json:
                common.print_json(seen.raw)
            common.stop(Exit.NOT_ENDED, f"The job is still {seen.status}.")
        outcome = common.followed(seen).result()
        common.print_result(outcome, as_json)
        if mat:
            common.tell(f"Saved {seen.save_mat(mat)}")
    common.exit_for(outcome)


@commands.command()
def samples(
    job: JobId,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .csv, .json, .npz or .nc file.", show_default="CSV"),
    ] = None,
    parameter: Annotated[list[str] | None, typer.Option(help="Only this; repeatable.")] = None,
    start: Annotated[int, typer.Option(min=0, help="The first draw.")] = 0,
    thin: Annotated[int, typer.Option(min=1, help="Keep one draw in this many.")] = 1,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Save or print the draws that an MCMC job has so far."""
    import shutil

    with connected(url, key, as_json) as client, tempfile.TemporaryDirectory() as folder:
        path = output or Path(folder, "draws.json" if as_json else "draws.csv")
        found(client, job).save_samples(path, parameter or (), start, thin)
        if output:
            _saved(output, as_json)
        else:
            with path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)


@commands.command()
def report(
    job: JobId,
    output: Annotated[Path | None, typer.Option("--output", "-o", show_default="JOB.html")] = None,
    browse: Annotated[bool, typer.Option("--open", help="Show it in a browser.")] = False,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a job to end, and save its report as one HTML page."""
    with connected(url, key, as_json) as client:
        seen = common.followed(found(client, job))
        _saved(path := seen.save_report(output or f"{seen.id}.html"), as_json)
    if browse:
        typer.launch(path.resolve().as_uri())


def _saved(path: Path, as_json: bool) -> None:
    common.print_json({"path": str(path)}) if as_json else typer.echo(f"Saved {path}")


@commands.command()
def cancel(job: JobId, url: Url = None, key: Key = None, as_json: AsJson = False) -> None:
    """Stop a job, and keep its draws."""
    with connected(url, key, as_json) as client:
        seen = found(client, job).cancel()
    common.print_json(seen.raw) if as_json else _print_jobs([seen])


@commands.command()
def extend(
    job: JobId,
    draws: Annotated[int, typer.Option(min=1, help="The new length of each chain.")],
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Continue an MCMC job that has ended."""
    with connected(url, key, as_json) as client:
        seen = found(client, job).extend(draws)
    common.print_json(seen.raw) if as_json else _print_jobs([seen])
