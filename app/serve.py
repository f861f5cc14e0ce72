"""Running the API, alone or with a worker that it keeps alive."""

import contextlib
import gc
import logging
import os
import resource
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator

from app import logs, processes
from app.settings import Settings, is_loopback

log = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int, with_worker: bool) -> None:
    """Serve until SIGINT or SIGTERM. Raise StartError if that cannot begin."""
    logs.configure(settings)
    listener = _listen(settings, host, port)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit)
    processes.when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    # The worker starts first, to load its libraries while this process loads its own.
    with _worker(settings) if with_worker else contextlib.nullcontext():
        _run_api(settings, listener)


def _exit(*_: object) -> None:
    raise SystemExit(0)


def _listen(settings: Settings, host: str, port: int) -> socket.socket:
    if not settings.api_keys and not is_loopback(host):
        raise processes.StartError(
            f"without keys, anyone who can reach {host or 'this machine'} could read and delete "
            "every job; set SYSID_API_KEYS=owner:key, or use --host 127.0.0.1"
        )
    # Each long poll holds a descriptor, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise processes.StartError(f"{error.strerror}; choose another --port or --host") from None


@contextlib.contextmanager
def _worker(settings: Settings) -> Iterator[None]:
    environment = processes.environment() | {processes.PARENT: str(os.getpid())}
    if len(set(settings.owners.values())) < 2:
        # It serves one owner while another holds the slots.
        environment["SYSID_SPARE_SLOT"] = "false"
    stopping, starting = threading.Event(), threading.Lock()

    def start() -> subprocess.Popen[bytes]:
        # The log is on standard error. Standard output has only Celery's banners.
        command, unused = processes.command("worker"), subprocess.DEVNULL
        return subprocess.Popen(command, env=environment, stdin=unused, stdout=unused)

    process = start()

    def keep_alive() -> None:
        nonlocal process
        while (code := process.wait()) is not None and not stopping.wait(1.0):
            with starting:
                if not stopping.is_set():
                    log.warning("restarting the worker", extra={"exit_code": code})
                    process = start()

    threading.Thread(target=keep_alive, name="worker", daemon=True).start()
    try:
        yield
    finally:
        with starting:
            stopping.set()
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()


def _run_api(settings: Settings, listener: socket.socket) -> None:
    import uvicorn

    from app.api import connections
    from app.api.main import create_app
    from app.store.migrate import when_superseded

    # A quarter of the descriptors are kept for the database, spools and children.
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < 3 * descriptors // 4 < settings.max_connections:
        settings = settings.model_copy(update={"max_connections": 3 * descriptors // 4})
    app = create_app(settings)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.services.watcher.close()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        http=connections.protocol(settings),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    host, port = listener.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    log.info("serving", extra={"url": address, "docs": f"{address}/docs"})
    # A full collection over all that has been imported would stall every request for 50 ms.
    gc.freeze()
    server = Server(config)
    explain = when_superseded(
        app.state.services.database, lambda: setattr(server, "should_exit", True)
    )
    server.run([listener])
    explain()
