"""Postgres and Redis of the tests' own, on loopback."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from app.temporary import free_port
from tests.service.harness import until


def _postgres_folder():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).parent


def missing():
    """Return why the production stack cannot be started here, or None."""
    if not (_postgres_folder() and shutil.which("redis-server")):
        return "Postgres and Redis are not both installed"
    return None


class Server:
    """A process that can be stopped and started again on the same port."""

    def __init__(self):
        self.port, self.process = free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix="sysid-test-"))
        self.options = {
            "cwd": self.folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }

    def start(self):
        self.process = subprocess.Popen(self.command(), **self.options)
        until(self.answers)

    def stop(self):
        """Stop at once, as in a crash."""
        self.process.send_signal(self.crash)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    crash = signal.SIGQUIT

    def __init__(self):
        super().__init__()
        # Postgres refuses to run as root.
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self.options["user"] = "nobody"
        initdb = [_postgres_folder() / "initdb", "-D", "data", "-U", "sysid", "-A", "trust"]
        subprocess.run(
            [*initdb, "-E", "UTF8", "--locale=C", "--no-sync"], check=True, **self.options
        )

    def command(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [_postgres_folder() / "postgres", "-D", "data", *address, "-N", "200"]

    def url(self, name):
        return f"postgresql://sysid@127.0.0.1:{self.port}/{name}"

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
        return False

    def new_database(self, options=""):
        name = f"sysid_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)


class Redis(Server):
    crash = signal.SIGKILL

    def __init__(self):
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def answers(self):
        with contextlib.suppress(redis.ConnectionError), redis.from_url(self.url) as client:
            return client.ping()
        return False

    def wipe(self):
        with redis.from_url(self.url) as client:
            client.flushall()
