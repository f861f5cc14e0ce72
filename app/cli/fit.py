"""`sysid fit`: from a file to a model."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli import common
from app.cli.common import AsJson, Key

if TYPE_CHECKING:
    from sysid_client import Client, Job, Result

    from app.cli.recipes import Choice, Recipe

commands = typer.Typer()


def _option(*names: str, help: str = "", metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _order(meaning: str) -> Any:
    return _option(help=f"{meaning}, or auto.", metavar="N")


@commands.command(no_args_is_help=True)
def fit(
    file: Annotated[
        Path,
        typer.Argument(exists=True, dir_okay=False, help="A record, or a job in JSON or YAML."),
    ],
    inputs: Annotated[
        list[str] | None,
        _option("--input", "-i", help="A name, or a number from 1; repeatable.", metavar="COLUMN"),
    ] = None,
    outputs: Annotated[
        list[str] | None, _option("--output", "-o", help="Likewise.", metavar="COLUMN")
    ] = None,
    frequency: Annotated[
        str | None, _option(help="For a frequency response: its frequencies.", metavar="COLUMN")
    ] = None,
    frequency_unit: Annotated[str | None, _option(help="Hz (the default), rad/s, GHz, ...")] = None,
    responses: Annotated[
        list[str] | None,
        _option(
            "--response",
            help="A complex array, or as in decibels=gain,phase=angle; repeatable.",
            metavar="COLUMNS",
        ),
    ] = None,
    model: Annotated[
        str | None,
        _option(help="process, transfer_function, arx, state_space, ...; else it is chosen."),
    ] = None,
    method: Annotated[
        str | None, _option(help="pe (the default), em, mcmc, profile or spectrum.")
    ] = None,
    order: Annotated[str | None, _order("The number of states")] = None,
    na: Annotated[str | None, _order("The degree of A")] = None,
    nb: Annotated[str | None, _order("The number of coefficients of B")] = None,
    nc: Annotated[str | None, _order("The degree of C")] = None,
    nd: Annotated[str | None, _order("The degree of D")] = None,
    nf: Annotated[str | None, _order("The degree of F")] = None,
    nk: Annotated[str | None, _order("The delay in rows")] = None,
    lags: Annotated[str | None, _order("A process model's lags")] = None,
    poles: Annotated[str | None, _order("A transfer function's poles")] = None,
    zeros: Annotated[str | None, _order("A transfer function's zeros")] = None,
    dead_time: Annotated[
        bool | None, _option("--dead-time/--no-dead-time", help="Estimate a dead time.")
    ] = None,
    integrator: Annotated[bool, _option("--integrator", help="The process integrates.")] = False,
    continuous: Annotated[
        bool, _option("--continuous", help="State space in continuous time.")
    ] = False,
    rows: Annotated[
        str | None, _option(help="Estimate from these rows.", metavar="START:STOP")
    ] = None,
    validate: Annotated[
        str | None, _option(help="Score on these, as in 70%:", metavar="START:STOP")
    ] = None,
    resample: Annotated[bool, _option("--resample", help="Put the rows on an even grid.")] = False,
    sample_time: Annotated[float | None, _option(help="If the file does not give it.")] = None,
    read: Annotated[
        list[str] | None, _option(help="How to read the file, as in sheet=2.", metavar="NAME=VALUE")
    ] = None,
    job: Annotated[Path | None, _option(help="A job in JSON or YAML for this record.")] = None,
    folder: Annotated[
        Path | None, _option(help="Where the files that a job names lie; else beside it.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        _option("--set", help="Any field, as in method.draws=5000.", metavar="PATH=VALUE"),
    ] = None,
    tune: Annotated[
        str | None,
        _option(help="Then tune a controller; --set tune.FIELD=... adjusts it.", metavar="pi|pid"),
    ] = None,
    seed: Annotated[int | None, _option(help="Makes a random method repeatable.")] = None,
    report: Annotated[Path | None, _option(help="Save the report as HTML.")] = None,
    mat: Annotated[Path | None, _option(help="Save the fit for MATLAB.")] = None,
    samples: Annotated[Path | None, _option(help="Save draws: .csv, .json, .npz or .nc.")] = None,
    url: Annotated[
        str | None,
        typer.Option(envvar="SYSID_URL", help="A service; else a temporary one is started."),
    ] = None,
    key: Key = None,
    detach: Annotated[bool, _option("--detach", help="Print the job's ID; do not wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fit a model to a file, and print it.

    Exit codes: 0 done, 1 the job failed, 2 bad input, 3 no service, 4 the result is unusable.
    """
    from app.cli import recipes, tuning

    with common.reported(as_json):
        _check_targets(file, report, mat, samples)
        if detach and (not url or report or mat or samples):
            raise ValueError("--detach needs --url, and cannot save files.")
        recipe = recipes.load(file, job, folder)
        orders = {"order": order, "na": na, "nb": nb, "nc": nc, "nd": nd, "nf": nf, "nk": nk}
        orders |= {"lags": lags, "poles": poles, "zeros": zeros}
        fields = {"model.type": model, "method.type": method, "seed": seed}
        fields |= {"model.dead_time": dead_time, "model.integrator": integrator or None}
        fields |= {"model.continuous": continuous or None}
        fields |= {f"model.{name}": recipes.scalar(text) for name, text in orders.items() if text}
        fields |= {path: recipes.scalar(text) for path, text in common.pairs(settings, "--set")}
        recipe.apply(fields)
        then = tuning.method(tune, recipe.job.pop("tune", None))
        if then and detach:
            raise ValueError("--detach cannot tune, which needs the fit to have ended.")
        if then and report:
            _check_targets(file, tuning.report_beside(report), None, None)
        channels = [recipes.response(text) for text in responses or ()] or None
        lines = {"frequency": frequency, "frequency_unit": frequency_unit, "responses": channels}
        recipe.apply({f"data.{name}": value for name, value in lines.items()})
        reading = [*common.pairs(read, "--read"), ("sample_time", sample_time)]
        choice = recipes.Choice(inputs, outputs, rows, validate, resample, reading)
        with _submitted(recipe, choice, url, key) as (client, submitted):
            if detach:
                common.print_json(submitted.raw) if as_json else typer.echo(submitted.id)
                return
            if url:
                common.tell(f"Job {submitted.id}", "dim")
            shown = None if then and as_json else as_json
            result = _finish(submitted, report, mat, samples, shown, lasting=bool(url))
            if then:
                result = tuning.run(client, result, then, report, as_json, lasting=bool(url))
            common.exit_for(result)


def _check_targets(file: Path, report: Path | None, mat: Path | None, samples: Path | None) -> None:
    """Find out now, and not after the fit, that a file cannot be saved."""
    from sysid_client.jobs import draw_format

    if samples:
        draw_format(samples)
    for path in filter(None, (report, mat, samples)):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"{path} cannot be written. Name a file in a folder that exists.")
        if path.exists() and path.samefile(file):
            raise ValueError(f"Saving {path} would overwrite what is fitted. Name another file.")


@contextlib.contextmanager
def _submitted(
    recipe: "Recipe", choice: "Choice", url: str | None, key: str | None
) -> Iterator[tuple["Client", "Job"]]:
    """Yield the job on the service at `url`, or else on one that ends with the context."""
    from sysid_client import Client

    if url:
        with Client(url, key) as client:
            yield client, client.submit(recipe.completed(client, choice))
        return
    from app.temporary import temporary_service

    starting = common.console(stderr=True).status("Starting a temporary service")
    with contextlib.ExitStack() as stack:
        with starting:
            service = stack.enter_context(temporary_service(recipe.parallel))
        client = stack.enter_context(Client(service.url, service.key))
        job = client.submit(recipe.completed(client, choice))
        with starting:
            service.wait_for("/readyz")
        yield client, job


def _finish(
    job: "Job",
    report: Path | None,
    mat: Path | None,
    samples: Path | None,
    as_json: bool | None,
    lasting: bool,
) -> "Result":
    """Print the result, unless `as_json` is None, and save what was asked for, which for draws
    holds whatever happens."""
    sampled = job.raw["spec"]["method"]["type"] == "mcmc"
    if sampled and not lasting and not samples:
        common.tell("The draws end with this command. --samples or --url keeps them.", "dim")
    try:
        result = common.followed(job, lasting).result()
        if as_json is not None:
            common.print_result(result, as_json)
        if mat:
            common.tell(f"Saved {job.save_mat(mat)}", "dim")
    finally:
        if samples and sampled:
            common.tell(f"Saved {job.save_samples(samples)}", "dim")
        elif samples:
            common.tell(f"{samples} is not written: only --method mcmc has draws.", "yellow")
        if report and job.ended:
            common.tell(f"Saved {job.save_report(report)}", "dim")
    return result
