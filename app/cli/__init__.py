"""The `sysid` command. Each command imports what it needs when it runs, so help is quick."""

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


def main() -> None:
    cli()
