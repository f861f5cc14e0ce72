"""The `sysid` command. Each command imports what it needs when it runs, so help is quick."""

import typer

from app.cli import service

cli = typer.Typer(
    help="System identification as a service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.add_typer(service.commands)


def main() -> None:
    cli()
