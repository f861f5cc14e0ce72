"""Real services for tests and benchmarks, and a small way to talk to them."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from app.processes import PARENT
from app.temporary import free_port

# Generous, because a first job compiles its kernels on a machine that may be busy.
PATIENCE = 300.0


def until(condition, patience=PATIENCE, pause=0.05):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience} s for {condition}")
        time.sleep(pause)
    return value


def body(response, status):
    assert response.status_code == status, f"{response.status_code}: {response.text[:2000]}"
    return response.json()


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Caller:
    """One owner's requests. `upload`, `run` and `last_job` are those of `core.local.Local`."""

    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False)
        self.url, self.last_job = url, ""

    def upload(self, columns, sample_time=None, time=None):
        """Store arrays, with NaN for missing, and return the dataset's ID."""
        lists = {
            name: [None if v != v else v for v in np.asarray(values, float).tolist()]
            for name, values in columns.items()
        }
        sent = {"columns": lists, "sample_time": sample_time}
        options = {"time": time} if time else {}
        return body(self.http.post("/v1/datasets", json=sent, params=options), 201)["id"]

    def upload_file(self, path, **options):
        """Store a file as it is saved, and return the dataset's ID."""
        file = {"file": (Path(path).name, Path(path).read_bytes())}
        return body(self.http.post("/v1/datasets", files=file, params=options), 201)["id"]

    def submit(self, job):
        """Queue a job, with seed 0 by default, and return its ID."""
        self.last_job = body(self.http.post("/v1/jobs", json={"seed": 0, **job}), 202)["id"]
        return self.last_job

    def refusal(self, job):
        """Return the problem with which a job is refused."""
        return body(self.http.post("/v1/jobs", json=job), 422)

    def job(self, job, wait=0):
        return body(self.http.get(f"/v1/jobs/{job}", params={"wait": wait}), 200)

    def ended(self, job):
        """Wait for a job to end in any way, and return it."""
        until(lambda: self.job(job, wait=30)["finished_at"], pause=0)
        return self.job(job)

    def result(self, job):
        self.ended(job)
        return body(self.http.get(f"/v1/jobs/{job}/result"), 200)

    def run(self, job):
        """Submit a job, and return its result as a dict."""
        return self.result(self.submit(job))

    def extend(self, job, draws):
        body(self.http.post(f"/v1/jobs/{job}/extend", json={"draws": draws}), 202)
        return self.result(job)

    def cancel(self, job):
        return body(self.http.post(f"/v1/jobs/{job}/cancel"), 200)

    def timed(self, job):
        """Return the seconds from submitting a job to holding its result."""
        began, path = time.perf_counter(), f"/v1/jobs/{self.submit(job)}/result?wait=60"
        while (answer := self.http.get(path)).status_code == 202:
            pass
        body(answer, 200)
        return time.perf_counter() - began

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def samples(self, job, **query):
        """Return the draws by name, each (chains, draws)."""
        found = body(self.http.get(f"/v1/jobs/{job}/samples", params=query), 200)["samples"]
        return {name: np.array(values, float) for name, values in found.items()}


class Service(Caller):
    """The processes of one service, with its data and its log in `folder`.

    `settings` are those of `app.settings`. As a context, it runs `sysid serve` until the exit.
    """

    def __init__(self, folder, key=None, **settings):
        self.folder, self.port = Path(folder), free_port()
        super().__init__(f"http://127.0.0.1:{self.port}", key)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.settings = {"data_dir": self.folder / "data", "workers": 2, **settings}
        self.log = self.folder / "log"
        self.processes = []

    def environment(self, **settings):
        kept = {k: v for k, v in os.environ.items() if k[:6] != "SYSID_" or k == "SYSID_CACHE_DIR"}
        own = {f"SYSID_{k.upper()}": str(v) for k, v in (self.settings | settings).items()}
        return kept | own | {PARENT: str(os.getpid())}

    def start(self, command="serve", **settings):
        """Start `sysid serve`, `api` or `worker`, and return the process without waiting."""
        options = [] if command == "worker" else [f"--port={self.port}"]
        with self.log.open("ab") as log:
            process = psutil.Popen(
                [sys.executable, "-P", "-m", "app", command, *options],
                env=self.environment(**settings),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.processes.append(process)
        return process

    def answers(self, path="/readyz"):
        if not any(map(alive, self.processes)):
            raise RuntimeError(f"the service has stopped:\n{self.log.read_text()[-4000:]}")
        with contextlib.suppress(httpx.TransportError):
            return self.http.get(path).is_success
        return False

    def ready(self):
        until(self.answers)

    def slots(self):
        found = []
        for process in filter(alive, self.processes):
            for child in process.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
        return found + self.spares()

    def spares(self):
        """Each spare slot is a fork of the process that keeps it."""
        found = []
        for process in filter(alive, self.processes):
            for child in process.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    forked = "worker.spare" in set(child.cmdline()) & set(child.parent().cmdline())
                    found += [child] if forked else []
        return found

    def kill(self, *processes):
        """SIGKILL these processes, or all, with all that they started."""
        for process in processes or list(self.processes):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self.processes.remove(process)

    def __enter__(self):
        self.start()
        self.ready()
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()
