"""The commands that run the service."""

import os
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from app import processes

commands = typer.Typer()

Host = Annotated[str, typer.Option(help="Any but a loopback address needs SYSID_API_KEYS.")]
Port = Annotated[int, typer.Option(min=0, max=65535)]
DataDir = Annotated[
    Path | None,
    typer.Option(help="Holds SQLite and the embedded broker.", show_default="./sysid-data"),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Runs at a time.", show_default="one a core, up to 8")
]


def _override(data_dir: Path | None, workers: int | None) -> None:
    """Put options into the environment, where every process of the service finds them."""
    for name, value in (("SYSID_DATA_DIR", data_dir), ("SYSID_WORKERS", workers)):
        if value is not None:
            os.environ[name] = str(value)


def _serve(host: str, port: int, with_worker: bool) -> None:
    from app.serve import serve
    from app.settings import load

    with processes.starting():
        serve(load(), host, port, with_worker)


def _become(module: str) -> NoReturn:
    command = processes.command(module)
    os.execve(command[0], command, processes.environment())


@commands.command()
def serve(
    host: Host = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None, workers: Workers = None
) -> None:
    """Run the API and a worker together."""
    _override(data_dir, workers)
    _serve(host, port, with_worker=True)


@commands.command()
def api(host: Host = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None) -> None:
    """Run the API alone."""
    _override(data_dir, None)
    _serve(host, port, with_worker=False)


@commands.command()
def worker(data_dir: DataDir = None, workers: Workers = None) -> None:
    """Run a worker alone."""
    _override(data_dir, workers)
    _become("worker")


@commands.command("compile")
def compile_kernels() -> None:
    """Compile the numerical code now, so that no first job waits for that."""
    _become("worker.warmup")


@commands.command()
def demo() -> None:
    """Start the service, and run PE, EM and MCMC through it."""
    from app.demo import main

    with processes.starting():
        main()
