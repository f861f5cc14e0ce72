"""Deleting a job with `--gigabytes` of draws, while another owner submits and cancels jobs."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import numpy as np
import sqlalchemy as sa

from app.store import draws
from tests.service.deployment import STACKS, Deployment
from tests.service.harness import until
from tests.service.jobs import job, plant

SLICE = np.ones((2**18, 16))
SIZES = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "postgres": "SELECT pg_database_size(current_database())",
}


def measure(service: Deployment, gigabytes: float, seed: int) -> list[float]:
    def megabytes() -> float:
        return float(service.database.row(sa.text(SIZES[service.stack]))[0]) / 1e6

    def delete() -> float:
        began = time.perf_counter()
        service.http.delete(f"/v1/jobs/{large}").raise_for_status()
        until(lambda: not service.traces_of(large))
        return time.perf_counter() - began

    small = job(service.bob.upload(plant(seed=seed)))
    large = service.submit(job(service.upload(plant(seed=seed))))
    service.result(large)
    for k in range(round(gigabytes * 1e9 / SLICE.nbytes)):
        with service.database.write(durable=False) as connection:
            draws.append(connection, large, 0, k * len(SLICE), SLICE)
    before, waits = megabytes(), []
    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(delete)
        while not (waits and deleting.done()):
            seconds, submitted = harness.timed(service.bob.submit, small)
            waits += [seconds, harness.timed(service.bob.cancel, submitted)[0]]
            time.sleep(0.1)
    return [before, megabytes(), deleting.result(), float(np.median(waits)), max(waits)]


def main() -> None:
    args = harness.options(__doc__, stacks=",".join(STACKS), gigabytes=1.5)
    header = ["stack", "MB before", "MB after", "to free it, s", "a write, median, s", "worst, s"]
    harness.table(header, [], end="")
    for stack in args.stacks.split(","):
        with tempfile.TemporaryDirectory() as folder, Deployment(folder, stack, (1,)) as service:
            harness.row([stack, *measure(service, args.gigabytes, args.seed)])


if __name__ == "__main__":
    main()
