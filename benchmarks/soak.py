"""1,000 mixed jobs under 50 random faults, on each stack. It takes about five minutes a stack.

Every job must end once, with the result and the draws of an unbroken run. The time to resume runs
from the repair of a fault until every slot is back and a new job has finished. `--logs` names a
folder in which to keep the service's logs.
"""

import contextlib
import json
import random
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import harness
import httpx
import numpy as np

from core.local import Local
from tests.service import faults
from tests.service.deployment import STACKS, Deployment
from tests.service.harness import Caller, body, until
from tests.service.jobs import BJ, chain, job, long_jobs, plant, stable

SMALL, LARGE = 1000, 20_000


def kinds(small: str, large: str) -> list[dict[str, Any]]:
    """Return three short jobs and three long ones, each with three seeds."""
    em = job(small, "em", {"type": "state_space", "order": 2})
    specs = [job(small, model=BJ), em, chain(small, 2000), *long_jobs(large)]
    return [spec | {"seed": seed} for spec in specs for seed in range(3)]


def submit(caller: Caller, spec: dict[str, Any], key: str) -> str:
    """Submit as a careful client does: again with the same key, until there is an answer."""

    def attempt() -> str | None:
        with contextlib.suppress(httpx.TransportError):
            answer = caller.http.post("/v1/jobs", json=spec, headers={"Idempotency-Key": key})
            return None if answer.status_code == 503 else str(body(answer, 202)["id"])
        return None

    return str(until(attempt, pause=0.2))


def unbroken(seed: int) -> list[tuple[Any, Any]]:
    local, outcomes = Local(), []
    for spec in kinds(*(local.upload(plant(rows, seed)) for rows in (SMALL, LARGE))):
        result = stable(json.loads(local.run(spec).to_json()))
        draws = local.fits[local.last_job].draws
        outcomes.append((result, {n: draws.column(n) for n in draws.names} if draws else {}))
    return outcomes


def soak(service: Deployment, args: Any, expected: list[tuple[Any, Any]]) -> list[Any]:
    rng, callers = random.Random(args.seed), (service, service.bob)
    specs = [kinds(*(c.upload(plant(n, args.seed)) for n in (SMALL, LARGE))) for c in callers]
    plan = [
        (rng.randrange(2), rng.choices(range(18), [5] * 9 + [1] * 9)[0]) for _ in range(args.jobs)
    ]
    ids, resumed = [], []

    def send(k: int) -> str:
        time.sleep(0.03)
        return submit(callers[plan[k][0]], specs[plan[k][0]][plan[k][1]], f"job-{k}")

    with ThreadPoolExecutor(1) as sender:
        for turn, batch in enumerate(np.array_split(range(args.jobs), args.faults)):
            ids += [sender.submit(send, k) for k in batch]
            time.sleep(rng.uniform(0.2, 1))
            with (fault := rng.choice(faults.BY_STACK[service.stack]))(service):
                time.sleep(rng.uniform(0, 3))
            began = time.perf_counter()
            service.ready()
            service.result(submit(service, specs[0][0], f"probe-{turn}"))
            resumed.append((time.perf_counter() - began, fault.__name__))
            print(
                f"{service.stack} {turn + 1}: {fault.__name__}, {resumed[-1][0]:.1f} s", flush=True
            )
    right = 0
    for (owner, kind), one in zip(plan, (future.result() for future in ids), strict=True):
        caller, (result, draws) = callers[owner], expected[kind]
        if caller.ended(one)["status"] == "succeeded" and stable(caller.result(one)) == result:
            found = caller.samples(one) if draws else {}
            right += all(np.array_equal(found[name], draws[name]) for name in draws)
    ends = (
        int(service.metric("sysid_jobs_ended_total") + service.metric("sysid_jobs")) - args.faults
    )
    lost = int(service.metric("sysid_interruptions_total"))
    return [service.stack, args.jobs, ends, right, args.faults, lost, *max(resumed)]


def main() -> None:
    args = harness.options(__doc__, stacks=",".join(STACKS), jobs=1000, faults=50, logs="")
    expected, rows = unbroken(args.seed), []
    for stack in args.stacks.split(","):
        with (
            tempfile.TemporaryDirectory() as folder,
            Deployment(folder, stack, (1, 1), sabotage=True, spare_slot=True) as service,
        ):
            try:
                rows.append(soak(service, args, expected))
            finally:
                if args.logs:
                    shutil.copy(service.log, Path(args.logs) / f"soak-{stack}.log")
    header = ["stack", "jobs", "endings", "equal to unbroken", "faults", "slices lost"]
    harness.table([*header, "slowest to resume, s", "after"], rows)
    raise SystemExit(any(not row[1] == row[2] == row[3] for row in rows))


if __name__ == "__main__":
    main()
