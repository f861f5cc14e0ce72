"""`sysid serve` from start to stop."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.service.deployment import Deployment
from tests.service.harness import PATIENCE, Service, alive, until
from tests.service.jobs import chain, endless, job, plant, stable


def sysid(folder, *words, **settings):
    return subprocess.run(
        [sys.executable, "-P", "-m", "app", *words],
        env=Service(folder, **settings).environment(),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_one_long_chain_outlives_every_way_of_stopping_the_service(tmp_path, local):
    def spec(dataset):
        return chain(dataset, 40_000, chains=2, thin=20, sampler="metropolis")

    def stop_after_progress(stop):
        before = service.job(running)["progress"]["draws"] or 0
        until(lambda: (service.job(running)["progress"]["draws"] or 0) > before, pause=0.01)
        (process,) = service.processes
        family = process.children(recursive=True)
        assert service.job(running)["status"] == "running"
        stop(process)
        code = process.wait()
        until(lambda: not any(map(alive, family)))
        service.kill()
        service.start()
        service.ready()
        return code

    # A user's own modules must not be taken for ours.
    for name in ("app.py", "worker.py", "core.py"):
        (tmp_path / name).write_text("raise SystemExit('shadowed')")
    with Service(tmp_path, slice_seconds=0.05, lease_seconds=2) as service:
        running = service.submit(spec(service.upload(plant(500))))
        stop_after_progress(lambda process: os.killpg(process.pid, signal.SIGKILL))
        stop_after_progress(lambda process: process.kill())
        assert stop_after_progress(lambda process: os.killpg(process.pid, signal.SIGINT)) == 0
        result, draws = service.result(running), service.samples(running)
    unbroken = local.run(spec(local.upload(plant(500))))
    assert stable(result)["parameters"]["b1"]["value"] == unbroken.parameters["b1"].value
    for name, values in draws.items():
        assert np.array_equal(values, local.fit(local.last_job).draws.column(name))


def test_it_replaces_what_dies_and_answers_long_polls_when_it_stops(tmp_path):
    with Service(tmp_path, workers=1, lease_seconds=2) as service, ThreadPoolExecutor() as pool:
        (process,) = service.processes
        dataset = service.upload(plant())
        assert not any("llvmlite" in mapped.path for mapped in process.memory_maps())
        assert (tmp_path / "data").stat().st_mode & 0o077 == 0
        for victim in (lambda: service.slots()[0], lambda: process.children()[0]):
            victim().kill()
            assert service.run(job(dataset))["converged"]
        poll = pool.submit(service.job, service.submit(endless(dataset)), wait=60)
        until(lambda: service.job(service.last_job)["progress"]["draws"])
        family = process.children(recursive=True)
        process.terminate()
        assert poll.result()["status"] == "running"
        assert process.wait() == 0
        until(lambda: not any(map(alive, family)))


@pytest.mark.parametrize(
    ("words", "settings", "message"),
    [
        (["serve", "--host", "0.0.0.0"], {}, "set SYSID_API_KEYS"),
        (["api", "--host", ""], {}, "set SYSID_API_KEYS"),
        (["serve"], {"api_keys": "a:one,s3cret"}, "SYSID_API_KEYS: Value error, entry 2"),
        (["serve"], {"api_keys": "a:s3cret,b:s3cret"}, "two owners"),
        (["worker"], {"database_url": "unknown://me:s3cret@/db"}, "SYSID_DATABASE_URL"),
    ],
    ids=str,
)
def test_it_says_why_it_will_not_start(tmp_path, words, settings, message):
    ended = sysid(tmp_path, *words, **settings)
    assert ended.returncode == 1
    assert message in ended.stderr
    assert "s3cret" not in ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_port_in_use_is_named(tmp_path, service):
    assert "--port" in sysid(tmp_path, "serve", f"--port={service.port}").stderr


def test_the_demo_runs_all_three_methods(tmp_path):
    ended = sysid(tmp_path, "demo")
    assert (ended.returncode, ended.stderr) == (0, "")
    rows = [line.split("│")[2:4] for line in ended.stdout.splitlines() if line.startswith("│")]
    expected, found = np.array(rows, float).T
    assert len(rows) == 8
    assert found == pytest.approx(expected, rel=0.2)
    assert not list(tmp_path.iterdir())


def test_an_api_and_a_worker_stop_when_another_release_migrates(stack, tmp_path):
    with Deployment(tmp_path, stack, (1,), preload=False) as service:
        with service.database.write() as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
        with contextlib.suppress(httpx.TransportError):
            assert service.http.get("/readyz").status_code == 503
        assert [process.wait(PATIENCE) for process in service.processes] == [1, 1]
        log = service.log.read_text()
    assert log.count("sysid: the database now has format 99") == 2
    assert "Traceback" not in log
