"""Chains on one slot and on two, a short job behind chains that fill both, and a cancel."""

import random
import statistics
import tempfile
import time

import harness

from tests.service.deployment import STACKS, Deployment
from tests.service.harness import until
from tests.service.jobs import BJ, chain, endless, job, plant


def four_chains(service: Deployment, dataset: str, draws: int) -> tuple[float, float]:
    """Return the seconds from submission to result, and the share of them not spent computing."""
    service.run(chain(dataset, sampler="metropolis"))
    seconds = service.timed(chain(dataset, draws, thin=20, sampler="metropolis"))
    return seconds, 1 - sum(service.result(service.last_job)["timing"].values()) / seconds


def measure(stack: str, seed: int, draws: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, stack, (1,)) as service:
        one, overhead = four_chains(service, service.upload(plant(1000, seed)), draws)
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, stack, (2,)) as service:
        dataset = service.upload(plant(1000, seed))
        two, _ = four_chains(service, dataset, draws)
        chains = service.submit(endless(dataset, chains=4))
        until(lambda: service.job(chains)["progress"]["draws"])
        waits = []
        for _ in range(20):
            time.sleep(random.uniform(0.1, 0.4))
            waits.append(service.timed(job(dataset, model=BJ)))
        began = time.perf_counter()
        service.cancel(chains)
        until(lambda: not service.busy_slots(), pause=0.005)
        cancel = time.perf_counter() - began
    return [one, 100 * overhead, one / two, statistics.median(waits), max(waits), cancel]


def main() -> None:
    args = harness.options(__doc__, stacks=",".join(STACKS), draws=160_000)
    random.seed(args.seed)
    stacks = args.stacks.split(",")
    targets = {
        "four chains on one slot, s": None,
        "of which queueing and checkpoints, %": "under 5",
        "speed-up on two slots": "1.8",
        "a short job behind chains, median, s": "under 0.5",
        "the same, worst of 20, s": "under 0.5",
        "from a cancel to idle slots, s": "under 2",
    }
    columns = [measure(stack, args.seed, args.draws) for stack in stacks]
    rows = list(zip(targets, *columns, targets.values(), strict=True))
    harness.table(("measure", *stacks, "target"), rows)


if __name__ == "__main__":
    main()
