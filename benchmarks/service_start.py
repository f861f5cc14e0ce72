"""`sysid serve` from a first start and from a warm one, and one fit from submission to result."""

import statistics
import tempfile
import time
from pathlib import Path

import harness

from tests.service.harness import Service, until
from tests.service.jobs import BJ, bj_plant, job


def main() -> None:
    args = harness.options(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"cache_dir": Path(folder) / "cache"}
        began = time.perf_counter()
        with Service(folder, **settings) as service:
            spec = job(service.upload(bj_plant(1000, args.seed)), model=BJ)
            service.run(spec)
            first = time.perf_counter() - began
            service.processes[0].terminate()
            service.processes[0].wait()
        began = time.perf_counter()
        with Service(folder, **settings) as service:
            ready = time.perf_counter() - began
            until(lambda: service.metric("sysid_slots") == 2)
            times = [1000 * service.timed(spec) for _ in range(100)]
            for method in ("em", "mcmc"):
                model = {"type": "state_space", "order": 2} if method == "em" else BJ
                service.run(job(spec["data"]["dataset"], method, model))
            time.sleep(3)
            idle = max(slot.memory_info().rss for slot in service.slots()) / 1e6
    rows = [
        ("first result after a first start, s", first, 30),
        ("ready on a warm start, s", ready, 5),
        ("first 1,000-row BJ fit after that, ms", times[0], None),
        ("warm 1,000-row BJ fit, median, ms", statistics.median(times), 50),
        ("warm 1,000-row BJ fit, 95th percentile, ms", sorted(times)[94], 50),
        ("an idle slot after PE, EM and MCMC, MB", idle, 400),
    ]
    harness.table(("measure", "sysid", "at most"), rows)


if __name__ == "__main__":
    main()
