"""The `sysid` command. Each command imports what it needs when it runs, so help is quick."""

from typing import Annotated

import typer

from app.cli import fit, jobs, service

cli = typer.Typer(
    help="System identification as a service.",
    no_args_is_help=True,
    add_completion=False,
    # Drawing the help with Rich would double the time that it takes.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (service, fit, jobs):
    cli.add_typer(module.commands)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"sysid {version('sysid')}")
        raise typer.Exit


@cli.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    cli()
