"""A private service that lasts for one command."""

import contextlib
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator

import httpx

from app import processes
from app.processes import StartError

PATIENCE = 120.0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def temporary_service() -> Iterator[tuple[str, str]]:
    """Yield the URL and the key of a ready service, whose data are deleted afterwards."""
    port, key = free_port(), secrets.token_urlsafe(24)
    environment = os.environ | {
        "SYSID_DATABASE_URL": "",
        "SYSID_BROKER_URL": "",
        "SYSID_API_KEYS": f"local:{key}",
        "SYSID_LOG_LEVEL": "warning",
        processes.PARENT: str(os.getpid()),
    }
    with tempfile.TemporaryDirectory(prefix="sysid-") as folder:
        command = [*processes.command("app"), "serve", f"--port={port}", f"--data-dir={folder}"]
        # Ctrl-C must not reach it before the command has fetched what it wants to keep.
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
        ) as process:
            try:
                _await_ready(url := f"http://127.0.0.1:{port}", process)
                yield url, key
            finally:
                process.terminate()


def _await_ready(url: str, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE
    with httpx.Client(trust_env=False) as http:
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if http.get(f"{url}/readyz").is_success:
                    return
            time.sleep(0.05)
    raise StartError("the service did not start; its log is above")
