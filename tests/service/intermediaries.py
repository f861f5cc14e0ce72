"""What operators put between the service's parts: a connection pooler, TLS and a reverse proxy."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess

import pytest

from tests.service.servers import Server


def program(name):
    """Return the path of a program, which Debian may keep off a user's PATH, or skip the test."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return path or pytest.skip(f"{name} is not installed")


class Listener(Server):
    crash = signal.SIGKILL

    def answers(self):
        assert self.process.poll() is None, f"{self.process.args} has stopped"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


class PgBouncer(Listener):
    """Transaction mode, with fewer sessions than the service has connections, taken in turn."""

    def __init__(self, postgres):
        self.program, self.postgres = program("pgbouncer"), postgres
        super().__init__()
        (self.folder / "pgbouncer.ini").write_text(f"""
[databases]
* = host=127.0.0.1 port={postgres.port} user=sysid
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
""")
        # It refuses to run as root.
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self.options["user"] = "nobody"

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def new_database(self):
        return self.postgres.new_database().replace(f":{self.postgres.port}/", f":{self.port}/")


class TlsRedis(Listener):
    """Its certificate is signed by itself, and is for 127.0.0.1 but not for `localhost`."""

    PASSWORD = "a-password-for-redis"

    def __init__(self):
        self.program, openssl = program("redis-server"), program("openssl")
        super().__init__()
        self.certificate = self.folder / "certificate.pem"
        request = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
        )
        subprocess.run([openssl, *request.split()], check=True, **self.options)

    def command(self):
        options = (
            f"--bind 127.0.0.1 --port 0 --tls-port {self.port} --requirepass {self.PASSWORD} "
            "--tls-cert-file certificate.pem --tls-key-file key.pem --tls-auth-clients no"
        )
        return [self.program, *options.split(), "--save", ""]

    def url(self, host="127.0.0.1", query=""):
        return f"rediss://:{self.PASSWORD}@{host}:{self.port}/0{query}"


class Nginx(Listener):
    """Serves `locations`, the inside of a `server` block, and nothing else."""

    def __init__(self, locations):
        self.program = program("nginx")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(f"""
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
    server {{
        listen 127.0.0.1:{self.port};
        {locations}
    }}
}}
""")

    def command(self):
        return [self.program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
