"""The image that `make image` built with buildah, run as root by `make test-image`.

buildah has no read-only root, so commands run in a mount namespace and a chroot of their own, with
the image's settings and no capabilities. They share this machine's network.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
from ruamel.yaml import YAML

from tests.service.harness import Service, until
from tests.service.servers import Postgres, Redis
from tests.users.heater import CSV, GAIN, HEATER, ROOT, TEMP, job

IMAGE = os.environ.get("IMAGE", "sysid")
KEY = "a-key-for-the-image"
DOT_ENV = {"SYSID_API_KEYS": f"me:{KEY}", "POSTGRES_PASSWORD": "a-password-for-postgres"}


def buildah(*words):
    return subprocess.check_output(["buildah", *words], text=True).strip()


class Container:
    def __init__(self, name):
        self.root = Path(buildah("mount", name))
        self.config = json.loads(buildah("inspect", name))["OCIv1"]["config"]

    def command(self, *words, user=None, read_only=False, environment=()):
        root, user = shlex.quote(str(self.root)), user or self.config["User"]
        mounts = [
            f"mount --bind -o {'ro' if read_only else 'rw'} {root} {root}",
            f"mount -t proc proc {root}/proc",
            f"mount --rbind /dev {root}/dev",
            f"mount -t tmpfs tmpfs {root}/dev/shm",
            f"mount -t tmpfs tmpfs {root}/tmp",
        ]
        return [
            *("unshare", "--mount", "sh", "-ec", "; ".join([*mounts, 'exec "$@"']), "sh"),
            *("setpriv", "--no-new-privs", "chroot", f"--userspec={user}", "--groups=", self.root),
            *("env", "-i", "-C", self.config["WorkingDir"], *self.config["Env"], *environment),
            *words,
        ]

    def run(self, *words, **options):
        done = subprocess.run(self.command(*words, **options), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done


@pytest.fixture(scope="module")
def container():
    name = buildah("from", "--pull-never", IMAGE)
    yield Container(name)
    buildah("rm", name)


@pytest.mark.parametrize(("user", "read_only"), [(None, False), ("54321:54321", True)])
def test_the_demo(container, user, read_only):
    done = container.run("sysid", "demo", user=user, read_only=read_only)
    assert (done.stdout.count("Verdict: good"), done.stderr) == (3, "")
    cache = "/var/cache/sysid"
    assert not container.run("find", cache, "!", "-readable", user=user).stdout
    writable = container.run("find", cache, "-writable", user=user, read_only=read_only).stdout
    assert bool(writable) != read_only


@pytest.fixture
def stores():
    """The compose file's addresses, and those of servers here that take their places."""
    with Postgres() as postgres, Redis() as redis:
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
            connection.execute("CREATE DATABASE sysid")
            connection.execute(f"ALTER ROLE sysid PASSWORD '{DOT_ENV['POSTGRES_PASSWORD']}'")
            (postgres.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
            connection.execute("SELECT pg_reload_conf()")
        yield {
            "@postgres/": f"@127.0.0.1:{postgres.port}/",
            "//redis:6379": f"//127.0.0.1:{redis.port}",
        }


@pytest.fixture
def composed(container, stores, tmp_path):
    """The compose file's API and worker, on loopback, once their health checks pass."""
    service, text = Service(tmp_path, KEY), (ROOT / "docker-compose.yml").read_text()
    text = re.sub(r"\$\{(\w+):\?[^}]*\}", lambda found: DOT_ENV[found[1]], text)
    listening = {"0.0.0.0]": f"127.0.0.1, --port={service.port}]", ":8000/": f":{service.port}/"}
    for there, here in (stores | listening).items():
        text = text.replace(there, here)
    parts = YAML(typ="safe").load(text)["services"]

    def command(name, *words):
        environment = [f"{key}={value}" for key, value in parts[name]["environment"].items()]
        return container.command(*words, environment=environment)

    def healthy(name):
        assert all(process.poll() is None for process in service.processes), service.log.read_text()
        check = command(name, *parts[name]["healthcheck"]["test"][1:])
        return subprocess.run(check, capture_output=True).returncode == 0

    try:
        for name in ("api", "worker"):
            started = command(name, *container.config["Entrypoint"], *parts[name]["command"])
            with service.log.open("ab") as log:
                process = subprocess.Popen(started, stdout=log, stderr=log, process_group=0)
            service.processes.append(process)
        until(lambda: healthy("api") and healthy("worker"), pause=5)
        yield service
    finally:
        service.kill()


def test_the_compose_files_api_and_worker(composed, tmp_path):
    columns = {"heater": HEATER, "temp": TEMP}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "heater.parquet")
    scipy.io.savemat(tmp_path / "heater.mat", columns)
    for file in (CSV, tmp_path / "heater.parquet", tmp_path / "heater.mat"):
        dataset = composed.upload_file(file)
        gain = composed.run(job(dataset))["derived"]["gain[temp,heater]"]["value"]
        assert gain == pytest.approx(GAIN, rel=0.01)
    assert composed.run(job(dataset, "mcmc"))["verdict"]["level"] == "good"
    for route in ("report", "result.mat", "samples?format=netcdf"):
        assert composed.http.get(f"/v1/jobs/{composed.last_job}/{route}").status_code == 200
    assert composed.http.get("/static/swagger/swagger-ui.css").status_code == 200
    for process in composed.processes:
        process.terminate()
    assert [process.wait() for process in composed.processes] == [0, 0]
    assert not re.search('"level": ?"(warning|error)"|Traceback', composed.log.read_text())
