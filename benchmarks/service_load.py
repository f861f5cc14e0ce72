"""One API process under load, on both stacks: status polls, long polls and small fits.

The clients run on the same machine, and their share of it counts against the service.
"""

import asyncio
import json
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

import harness
import uvloop

from tests.service.deployment import KEYS, STACKS, Deployment
from tests.service.harness import until
from tests.service.jobs import BJ, bj_plant, job

SECONDS = 4.0


class Connection:
    """A bare HTTP client, since a full one costs more than the server that it measures."""

    async def open(self, port: int) -> "Connection":
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    def send(self, request: str, body: str = "") -> None:
        key, size = f"Authorization: Bearer {KEYS['alice']}", f"Content-Length: {len(body)}"
        self.writer.write(f"{request} HTTP/1.1\r\n{key}\r\n{size}\r\n\r\n{body}".encode())

    async def ask(self, request: str, body: str = "", status: bytes = b"200") -> bytes:
        self.send(request, body)
        head = await self.reader.readuntil(b"\r\n\r\n")
        answer = await self.reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        assert head.split()[1] == status, answer
        return answer


async def rate(port: int, clients: int, once: Callable[[Connection], Awaitable[Any]]) -> float:
    async def repeat(connection: Connection) -> int:
        count = 0
        while time.perf_counter() < began + SECONDS:
            await once(connection)
            count += 1
        connection.writer.close()
        return count

    connections = [await Connection().open(port) for _ in range(clients)]
    began = time.perf_counter()
    return sum(await asyncio.gather(*map(repeat, connections))) / (time.perf_counter() - began)


async def fits(port: int, spec: dict[str, Any]) -> float:
    async def fit(connection: Connection) -> None:
        accepted = json.loads(await connection.ask("POST /v1/jobs", json.dumps(spec), b"202"))
        await connection.ask(f"GET /v1/jobs/{accepted['id']}/result?wait=60")

    return await rate(port, 8, fit)


async def polls(port: int, ids: list[str]) -> float:
    return await rate(port, 64, lambda c: c.ask(f"GET /v1/jobs/{random.choice(ids)}"))


async def status_times(port: int, waiting: list[str]) -> list[float]:
    """Return the sorted times of status requests, in ms, while a long poll waits on each job."""
    connections = [await Connection().open(port) for _ in waiting]
    for connection, one in zip(connections, waiting, strict=True):
        connection.send(f"GET /v1/jobs/{one}?wait=60")
    await asyncio.sleep(2)
    probe, times = await Connection().open(port), []
    for _ in range(300):
        began = time.perf_counter()
        await probe.ask(f"GET /v1/jobs/{waiting[0]}")
        times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(0.01)
    for connection in (probe, *connections):
        connection.writer.close()
    return sorted(times)


def copy_job(service: Deployment, model: str, numbers: range, status: str) -> list[str]:
    """Store copies of a job's row, with no runs, and return their IDs."""
    digits = "lpad(to_hex(k), 24, '0')" if service.postgres else "printf('%024x', k)"
    for start in numbers[::100_000]:
        with service.database.write() as connection:
            connection.exec_driver_sql(
                f"WITH RECURSIVE n(k) AS (SELECT {start} UNION ALL SELECT k + 1 FROM n "
                f"WHERE k < {min(start + 100_000, numbers.stop) - 1}) "
                "INSERT INTO jobs (id, owner, status, created, seconds, progress, spec) "
                f"SELECT {digits}, owner, '{status}', created, seconds, progress, spec "
                f"FROM n, jobs WHERE jobs.id = '{model}'"
            )
    return [f"{k:024x}" for k in numbers]


def measure(stack: str, seed: int, stored: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, stack) as service:
        spec = job(service.upload(bj_plant(1000, seed)), model=BJ)
        service.run(spec)
        port, model = service.port, service.last_job
        fitted = uvloop.run(fits(port, spec))
        few = uvloop.run(polls(port, copy_job(service, model, range(1000), "succeeded")))
        ids = copy_job(service, model, range(1000, stored), "succeeded")
        until(service.answers)
        many, still_fitted = uvloop.run(polls(port, ids)), uvloop.run(fits(port, spec))
        waiting = copy_job(service, model, range(stored, stored + 1000), "queued")
        times = uvloop.run(status_times(port, waiting))
    return [few, many, statistics.median(times), times[-3], fitted, still_fitted]


def main() -> None:
    args = harness.options(__doc__, stacks=",".join(STACKS), stored=1_000_000)
    random.seed(args.seed)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    stacks = args.stacks.split(",")
    targets = {
        "status polls a second, 64 clients": "2,000",
        f"the same with {args.stored:,} jobs stored": "2,000",
        "a status request beside 1,000 long polls, median, ms": "under 50",
        "the same, 99th percentile, ms": "under 50",
        "1,000-row BJ fits a second, 8 clients": "50",
        f"as many with {args.stored:,} jobs stored": "50",
    }
    columns = [measure(stack, args.seed, args.stored) for stack in stacks]
    rows = list(zip(targets, *columns, targets.values(), strict=True))
    harness.table(("measure", *stacks, "target"), rows)


if __name__ == "__main__":
    main()
