"""`sysid serve` from a first start and from a warm one, and one fit from submission to result."""

import statistics
import tempfile
import time
from pathlib import Path

import harness

from tests.service.harness import Service
from tests.service.jobs import BJ, bj_plant, job


def report(measure: str, value: float, most: float | None = None) -> None:
    print(f"| {measure} | {value:.3g} | {most or '-'} |", flush=True)


def main() -> None:
    args = harness.options(__doc__)
    record = bj_plant(1000, args.seed)
    print("| measure | sysid | at most |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        settings = {"cache_dir": Path(folder) / "cache"}
        began = time.perf_counter()
        with Service(folder, **settings) as service:
            spec = job(service.upload(record), model=BJ)
            service.run(spec)
            report("first result after a first start, s", time.perf_counter() - began, 30)
            service.processes[0].terminate()
            service.processes[0].wait()
        began = time.perf_counter()
        with Service(folder, **settings) as service:
            report("ready on a warm start, s", time.perf_counter() - began, 5)
            first, *times = [1000 * service.timed(spec) for _ in range(101)]
            report("first 1,000-row BJ fit after that, ms", first)
            report("warm 1,000-row BJ fit, median, ms", statistics.median(times), 50)
            report("the same, 95th percentile, ms", sorted(times)[94], 50)
            dataset = spec["data"]["dataset"]
            service.run(job(dataset, "em", {"type": "state_space", "order": 2}))
            service.run(job(dataset, "mcmc", BJ))
            time.sleep(3)
            idle = max(slot.memory_info().rss for slot in service.slots()) / 1e6
            report("an idle slot after compiling PE, EM and MCMC, MB", idle, 400)


if __name__ == "__main__":
    main()
