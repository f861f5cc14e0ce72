"""One owner's small fits, submitted one after another while another's large job has the only slot.

Each large job is watched for `--seconds`, or to its end. Its longest step is the longest time for
which the slot kept one claim. `--no-spare` shows what the spare slot is for.
"""

import io
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import harness
import numpy as np

from app.store import workers
from tests.service.deployment import STACKS, Deployment
from tests.service.harness import body, until
from tests.service.jobs import BJ, bj_plant, job

TARGET_SECONDS = 2.0
Spec = dict[str, Any]


def new_equations(data: Spec, seed: int) -> Spec:
    """Return a fit of 40 coupled states, whose code no earlier run has left in the cache."""
    count, novelty = 40, 1 + time.time() % 1
    states = {
        f"x{i}": {
            "initial": "0",
            "next": f"a[{i}]*x{i} + 0.1*tanh({novelty}*x{(i + seed + 1) % count}) + b[{i}]*u",
        }
        for i in range(count)
    }
    model = {
        "type": "equations",
        "parameters": {"a": [0.5] * count, "b": [0.1] * count, "s": 1},
        "states": states,
        "outputs": {"y": f"normal({' + '.join(states)}, s)"},
    }
    return {"data": data, "model": model, "method": {"type": "pe"}}


def large_jobs(service: Deployment, seed: int) -> dict[str, Callable[[], Spec]]:
    file = io.BytesIO()
    np.savez(file, **bj_plant(1_000_000, seed))
    stored = service.http.post("/v1/datasets", files={"file": ("long.npz", file.getvalue())})
    whole = job(body(stored, 201)["id"], model=BJ)
    data = whole["data"]

    def rows(count: int, first: int = 0) -> Spec:
        return dict(data | {"rows": [first, first + count]})

    def report() -> Spec:
        fit = service.submit(whole | {"model": {"type": "state_space", "order": 4}})
        service.result(fit)
        model = {"type": "fitted", "job": fit}
        return {"data": data, "model": model, "method": {"type": "smooth"}}

    orders = dict.fromkeys(("nb", "nc", "nd", "nf"), 500)
    return {
        "1,000 experiments of 1,000 rows": lambda: (
            whole | {"data": [rows(1000, 1000 * k) for k in range(1000)]}
        ),
        "BJ of order 500": lambda: whole | {"data": rows(20_000), "model": BJ | orders},
        "A million rows, 10 states": lambda: (
            whole | {"model": {"type": "state_space", "order": 10}}
        ),
        "A result with a million rows of states": report,
        "auto, a million rows": lambda: {"data": data},
        "New equations": lambda: new_equations(rows(1000), seed),
    }


def behind(service: Deployment, spec: Spec, small: Spec, seconds: float) -> list[Any]:
    service.ready()
    large, waits, ended = service.submit(spec), [], threading.Event()
    spans: dict[object, list[float]] = {}

    def watch() -> None:
        while not ended.wait(0.1):
            for holding in workers.holdings(service.database):
                if holding.claim.job == large:
                    spans.setdefault(holding.claim, []).append(time.monotonic())

    (watcher := threading.Thread(target=watch)).start()
    until(lambda: service.job(large)["started_at"], pause=0.01)
    deadline = time.monotonic() + seconds
    while not waits or (time.monotonic() < deadline and not service.job(large)["finished_at"]):
        waits.append(service.bob.timed(small))
        time.sleep(0.5)
    ended.set()
    watcher.join()
    assert (last := service.cancel(large))["status"] != "failed", last["error"]
    longest = max((times[-1] - times[0] for times in spans.values()), default=0.0)
    return [longest, len(waits), float(np.median(waits)), max(waits)]


def main() -> None:
    args = harness.options(__doc__, stacks=",".join(STACKS), seconds=30.0, no_spare=False)
    header = ["stack", "behind", "its longest step, s", "small fits", "median, s", "worst, s"]
    harness.table(header, [], end="")
    worst = 0.0
    for stack in args.stacks.split(","):
        with (
            tempfile.TemporaryDirectory() as folder,
            Deployment(folder, stack, (1,), spare_slot=not args.no_spare) as service,
        ):
            small = job(service.bob.upload(bj_plant(1000, args.seed)), model=BJ)
            service.bob.run(small)
            until(lambda: args.no_spare or service.spares())
            for name, spec in large_jobs(service, args.seed).items():
                harness.row([stack, name, *(row := behind(service, spec(), small, args.seconds))])
                worst = max(worst, row[-1])
    raise SystemExit(worst > TARGET_SECONDS)


if __name__ == "__main__":
    main()
